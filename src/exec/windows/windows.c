/* onnxrun_run_windows: cuts the inputs into windows, runs each, and hands its outputs to the slabs.
 */
#include "engines/copy/copy.h"
#include "exec/run/session.h"
#include "exec/windows/slab.h"

/* An input as the caller gave it, and the part that the next run gets. */
typedef struct Source {
    Tensor whole, window;
    bool slides, has_examples;
} Source;

typedef struct Sliding {
    Session *session;
    onnxrun_window_options options;
    Region region;
    Grid grid;
    int64_t examples; /* along axis 0, where the model takes one at a time */
    int input_count, output_count;
    Source *sources;
    onnxrun_value *inputs, *outputs; /* of one window */
    Slab *slabs;                     /* by output; one that is not selected has no runtime */
    Tensor *earlier;                 /* the last run's outputs, which may be among the inputs */
} Sliding;

static Status check_options(onnxrun_window_options *options, Error *error) {
    if (options->rank < 1 || options->rank > GRID_AXES) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a window has 1 to %d axes, not %d",
                         GRID_AXES, options->rank);
    }
    for (int axis = 0; axis < options->rank; axis++) {
        if (options->shape[axis] < 1) {
            return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a window's sizes must be positive");
        }
    }
    if (!(options->overlap >= 0 && options->overlap < 1)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "the overlap must be at least 0 and below 1, not %g", options->overlap);
    }
    return ONNXRUN_OK;
}

/* The slab is thinnest, for what it covers, along the axis that is most windows long. */
static Grid make_grid(const Tensor *input, const onnxrun_window_options *options) {
    Grid grid = {.rank = options->rank};
    double longest = 0;
    for (int axis = 0; axis < GRID_AXES; axis++) {
        int back = GRID_AXES - axis;
        bool is_real = back <= grid.rank;
        grid.axes[axis] =
            grid_axis(is_real ? input->shape[input->rank - back] : 1,
                      is_real ? options->shape[grid.rank - back] : 1, options->overlap);
        double length = (double)grid.axes[axis].size / (double)grid.axes[axis].window;
        grid.slab_axis = length > longest ? axis : grid.slab_axis;
        longest = length > longest ? length : longest;
    }
    return grid;
}

static bool covers_grid(const Tensor *tensor, const Grid *grid) {
    bool covers = tensor->rank >= grid->rank && type_in(tensor->type, TYPES_REAL);
    for (int back = 1; covers && back <= grid->rank; back++) {
        covers = tensor->shape[tensor->rank - back] == grid->axes[GRID_AXES - back].size;
    }
    return covers;
}

/* Whether there are several along an axis that is not the grid's, and the model takes one. */
static bool has_examples(const Sliding *sliding, int index) {
    const Tensor *whole = &sliding->sources[index].whole;
    const onnxrun_port *port = onnxrun_model_input(sliding->session->model, index);
    return whole->rank > sliding->grid.rank + 1 && port->rank == whole->rank &&
           port->shape[0] == 1 && whole->shape[0] > 1;
}

/* Padding is the same in every window, so the zeros that its memory starts with stay. */
static Status open_source(Sliding *sliding, int index) {
    Source *source = &sliding->sources[index];
    Error *error = sliding->session->runtime.error;
    Tensor *window = &source->window;
    *window = source->whole;
    source->slides = covers_grid(window, &sliding->grid);
    source->has_examples =
        source->slides && has_examples(sliding, index) && window->shape[0] == sliding->examples;
    if (source->slides) {
        window->shape[0] = source->has_examples ? 1 : window->shape[0];
        for (int back = 1; back <= sliding->grid.rank; back++) {
            window->shape[window->rank - back] = sliding->grid.axes[GRID_AXES - back].window;
        }
        TRY(tensor_check_shape(window, error));
        tensor_set_layout(window, LAYOUT_DENSE);
        window->data = region_allocate(&sliding->region, tensor_bytes(window), 1);
        TRY(window->data ? ONNXRUN_OK : error_out_of_memory(error));
    }
    sliding->inputs[index] =
        (onnxrun_value){window->type, window->rank, window->shape, window->data, window->kind};
    return ONNXRUN_OK;
}

static Status borrow_source(Sliding *sliding, int index, const onnxrun_value *value) {
    Runtime *runtime = &sliding->session->runtime;
    if (value->device || value->kind == ONNXRUN_SEQUENCE || value->kind == ONNXRUN_MAP) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "with windows, it must be a tensor in the CPU's memory");
    }
    bool is_left_out = value->kind == ONNXRUN_TENSOR && value->type == ONNXRUN_UNDEFINED;
    Tensor *whole = &sliding->sources[index].whole;
    TRY(is_left_out ? ONNXRUN_OK : runtime_borrow(runtime, value, whole));
    if (index == 0) {
        if (whole->rank < sliding->options.rank || !type_in(whole->type, TYPES_REAL)) {
            return error_set(runtime->error, ONNXRUN_INVALID_INPUT,
                             "a window of %d axes cannot slide over %s %s", sliding->options.rank,
                             type_name(whole->type), shape_text(whole).text);
        }
        sliding->grid = make_grid(whole, &sliding->options);
        sliding->examples = has_examples(sliding, 0) ? whole->shape[0] : 1;
    }
    return open_source(sliding, index);
}

static void cut_window(const Sliding *sliding, const Source *source, int64_t example,
                       const int64_t *starts) {
    Tensor from = source->whole;
    Tensor to = source->window;
    from.data = tensor_at(&from, source->has_examples ? example * from.strides[0] : 0);
    for (int back = 1; back <= sliding->grid.rank; back++) {
        const GridAxis *axis = &sliding->grid.axes[GRID_AXES - back];
        int place = to.rank - back;
        to.shape[place] = minimum(axis->size, axis->window);
        to.data = tensor_at(&to, axis->padding * to.strides[place]);
        from.data = tensor_at(&from, starts[GRID_AXES - back] * from.strides[place]);
    }
    tensor_copy_shape(&from, &to);
    const Runtime *runtime = &sliding->session->runtime;
    if (tensor_count(&to) > 0) {
        copy_tensor(runtime->kernels, runtime->threads, &to, &from);
    }
}

static Status blend_output(Sliding *sliding, int index, bool is_first, const Slab *previous,
                           const int64_t *starts) {
    Runtime *runtime = &sliding->session->runtime;
    const Tensor *output = &sliding->session->outputs[index];
    Slab *slab = &sliding->slabs[index];
    if (output->kind == ONNXRUN_NONE && !slab->runtime) {
        return ONNXRUN_OK;
    }
    if (output->kind != ONNXRUN_TENSOR) {
        return error_set(runtime->error, ONNXRUN_INVALID_INPUT, "only a tensor can be blended");
    }
    if (is_first) {
        *slab = (Slab){runtime, &sliding->grid};
        TRY(slab_open(slab, &sliding->sources[0].window, output, previous, sliding->examples,
                      sliding->options.argmax, &sliding->region));
    }
    if (output->type != slab->window.type || !tensor_same_shape(output, &slab->window)) {
        return error_set(runtime->error, ONNXRUN_INVALID_INPUT,
                         "it has shape %s for one window, and %s for another",
                         shape_text(&slab->window).text, shape_text(output).text);
    }
    slab_add(slab, output->data, starts);
    return ONNXRUN_OK;
}

static Status run_window(Sliding *sliding, int64_t example, int64_t number) {
    Session *session = sliding->session;
    Error *error = session->runtime.error;
    bool is_first = example == 0 && number == 0;
    int64_t starts[GRID_AXES];
    for (int turn = GRID_AXES - 1; turn >= 0; turn--) {
        int axis = (sliding->grid.slab_axis + turn) % GRID_AXES;
        starts[axis] =
            grid_start(&sliding->grid.axes[axis], number % sliding->grid.axes[axis].count);
        number /= sliding->grid.axes[axis].count;
    }
    for (int index = 0; index < sliding->input_count; index++) {
        if (sliding->sources[index].slides) {
            cut_window(sliding, &sliding->sources[index], example, starts);
        }
    }
    TRY(call_check_cancelled(&(Call){.runtime = &session->runtime}));
    Status status =
        session_run(session, sliding->inputs, sliding->input_count, NULL, sliding->outputs);
    TRY(status == ONNXRUN_INVALID_INPUT ? error_prefix(error, status, "in a window") : status);
    const Slab *previous = NULL;
    for (int index = 0; index < sliding->output_count; index++) {
        TRY(error_prefix(error, blend_output(sliding, index, is_first, previous, starts),
                         "output '%.200s'", onnxrun_model_output(session->model, index)->name));
        previous = sliding->slabs[index].runtime ? &sliding->slabs[index] : previous;
    }
    return ONNXRUN_OK;
}

static Status slide(Sliding *sliding, const onnxrun_value *inputs) {
    Session *session = sliding->session;
    for (int index = 0; index < sliding->input_count; index++) {
        TRY(error_prefix(session->runtime.error, borrow_source(sliding, index, &inputs[index]),
                         "input '%.200s'", onnxrun_model_input(session->model, index)->name));
    }
    const GridAxis *axes = sliding->grid.axes;
    const int64_t count = axes[0].count * axes[1].count * axes[2].count;
    for (int64_t example = 0; example < sliding->examples; example++) {
        for (int64_t number = 0; number < count; number++) {
            TRY(run_window(sliding, example, number));
            if (sliding->options.progress) {
                sliding->options.progress(sliding->options.context, example * count + number + 1,
                                          sliding->examples * count);
            }
        }
        for (int index = 0; index < sliding->output_count; index++) {
            if (sliding->slabs[index].runtime) {
                slab_finish(&sliding->slabs[index]);
            }
        }
    }
    return ONNXRUN_OK;
}

/* The results take the place of the last window's outputs, so that the session owns them. */
static Status slide_and_deliver(Sliding *sliding, const onnxrun_value *inputs) {
    Session *session = sliding->session;
    for (int index = 0; index < sliding->output_count; index++) {
        tensor_share(&sliding->earlier[index], &session->outputs[index]);
    }
    Status status = slide(sliding, inputs);
    for (int index = 0; index < sliding->output_count; index++) {
        Slab *slab = &sliding->slabs[index];
        tensor_release(&session->outputs[index]);
        if (status == ONNXRUN_OK && slab->runtime) {
            tensor_share(&session->outputs[index], &slab->result);
        }
        tensor_release(&slab->result);
        tensor_release(&sliding->earlier[index]);
    }
    return status == ONNXRUN_OK ? session_deliver_outputs(session, NULL, sliding->outputs) : status;
}

Status onnxrun_run_windows(Session *session, const onnxrun_value *inputs, size_t input_count,
                           const onnxrun_window_options *options, onnxrun_value *outputs,
                           size_t output_count, Error *error) {
    TRY(session_check_call(session, inputs, input_count, outputs, output_count, error));
    Sliding sliding = {session, .region = {.allocator = session->region.allocator},
                       .input_count = (int)input_count, .output_count = (int)output_count,
                       .outputs = outputs};
    TRY(options_copy(&sliding.options, sizeof sliding.options, options, error));
    TRY(check_options(&sliding.options, error));
    if (input_count == 0) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "there is no input to slide over");
    }
    sliding.sources = region_allocate(&sliding.region, input_count, sizeof(Source));
    sliding.inputs = region_allocate(&sliding.region, input_count, sizeof(onnxrun_value));
    sliding.slabs = region_allocate(&sliding.region, output_count, sizeof(Slab));
    sliding.earlier = region_allocate(&sliding.region, output_count, sizeof(Tensor));
    bool device_outputs = session->device_outputs;
    session->device_outputs = false;
    session_start_clock(session, error);
    Status status = sliding.sources && sliding.inputs && sliding.slabs && sliding.earlier
                        ? slide_and_deliver(&sliding, inputs)
                        : error_out_of_memory(error);
    session_stop_clock(session);
    session->device_outputs = device_outputs;
    region_release(&sliding.region);
    return status;
}
