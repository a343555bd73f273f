/* Dispatches a pooling operator to the algorithm that suits its window and its type. */
#include "ops/pool/pooling.h"

#include "engines/copy/copy.h"
#include "engines/pool/phases.h"
#include "engines/pool/sliding.h"
#include "engines/reduce/reduce.h"
#include "ops/pool/channels.h"

static Tensor *indices_of(const Call *call) {
    return call->output_count > 1 ? call->outputs[1] : NULL;
}

PoolParameters pooling_parameters(const Call *call) {
    const Pooling *state = call->state;
    return (PoolParameters){state->function, state->channel_axis, &state->window};
}

void pooling_set_outputs(const Call *call) {
    Pooling *state = call->state;
    const Tensor *input = call->inputs[0];
    Tensor view = *call->outputs[0];
    window_set_output_shape(&state->window, input->shape[0], input->shape[state->channel_axis],
                            &view);
    channels_restore(call->outputs[0], &view, state->channel_axis);
    if (indices_of(call)) {
        tensor_copy_shape(indices_of(call), call->outputs[0]);
    }
    state->separable = !indices_of(call) && pool_is_separable(input->type, &state->window);
}

void pooling_layouts(Call *call, Layout *wanted) {
    const Pooling *state = call->state;
    Tensor input = channels_first(call->inputs[0], state->channel_axis);
    Tensor output = channels_first(call->outputs[0], state->channel_axis);
    if (!state->separable) {
        tensor_set_layout(&output, LAYOUT_DENSE);
        channels_restore(call->outputs[0], &output, state->channel_axis);
    } else if (pool_keep_layout(&input, &output)) {
        wanted[0] = LAYOUT_ANY;
        channels_restore(call->outputs[0], &output, state->channel_axis);
    }
}

/* Takes the algorithm if it costs less than `*best`. */
static void consider(Pooling *state, PoolAlgorithm algorithm, double cost, double *best) {
    state->algorithm = cost < *best ? algorithm : state->algorithm;
    *best = fmin(cost, *best);
}

void pooling_plan(Call *call, Pooling *state, const Tensor *input, const Tensor *output) {
    const Kernels *kernels = call->runtime->kernels;
    const Window *window = &state->window;
    const double planes = (double)tensor_count_between(input, 0, 2);
    call->flops = (double)tensor_count(output) * (double)window_tap_count(window);
    double best = planes * pool_directly_cost(window);
    state->algorithm = POOL_DIRECTLY;
    if (state->separable) {
        pool_plan(&state->pool, kernels, state->function, window, input, output, false);
        consider(state, POOL_BY_TILES, state->pool.cost, &best);
        consider(state, POOL_BY_SLIDING, pool_sliding_cost(kernels, window, input), &best);
        consider(state, POOL_BY_PHASES, pool_phases_cost(kernels, window, input, output), &best);
    } else if (indices_of(call)) {
        consider(state, POOL_BY_SEARCH, planes * pool_search_cost(kernels, window, input), &best);
    }
    if (state->algorithm == POOL_BY_TILES) {
        call->kernel = state->pool.inner > 1           ? "separable pool, channels last"
                       : state->pool.transposed_planes ? "separable pool, transposed"
                                                       : "separable pool";
        call->scratch_size = state->pool.scratch_size;
    } else if (state->algorithm == POOL_BY_SLIDING) {
        call->kernel = "sliding pool";
        call->scratch_size = pool_sliding_scratch_size(kernels, window);
    } else if (state->algorithm == POOL_BY_PHASES) {
        call->kernel = "sliding pool, by phases";
        call->scratch_size = pool_phases_scratch_size(kernels, window);
    } else if (state->algorithm == POOL_BY_SEARCH) {
        call->kernel = "argmax pool";
        call->scratch_size = pool_search_scratch_size(window);
    } else {
        call->kernel = "direct pool";
        call->scratch_size = planes > 0 ? pool_directly_scratch_size(window, indices_of(call)) : 0;
    }
}

Status pooling_apply(const Call *call, const Pooling *state, const Tensor *input,
                     const Tensor *output) {
    if (state->algorithm == POOL_BY_SLIDING) {
        return pool_sliding(call, state->function, &state->window, input, output);
    }
    if (state->algorithm == POOL_BY_TILES) {
        pool_run(call, &state->pool, input->data, output->data);
    } else if (state->algorithm == POOL_BY_PHASES) {
        pool_phases(call, state->function, &state->window, input, output);
    } else {
        bool column_major = attribute_int(call->node, "storage_order", 0) == 1;
        DirectPool pool = {state->function, &state->window,   input,
                           output,          indices_of(call), column_major};
        (state->algorithm == POOL_BY_SEARCH ? pool_search : pool_directly)(call, &pool);
    }
    return ONNXRUN_OK;
}

/* The input as [N, C, outputs..., taps...], for windows that meet no padding. */
static Tensor windows_of(const Window *window, const Tensor *input) {
    Tensor view = *input;
    for (int index = 0; index < window->rank; index++) {
        const WindowAxis *axis = &window->axes[index];
        int64_t stride = input->strides[index + 2];
        view.shape[index + 2] = axis->output;
        view.strides[index + 2] = stride * (axis->output > 1 ? axis->stride : 1);
        view.shape[view.rank] = axis->kernel;
        view.strides[view.rank++] = stride;
    }
    return view;
}

/* Whether the reduce engine does better: one window covers each plane, or the windows are wide
 * along adjacent elements and overlap little. The output has to lie as a reduction leaves it. */
static bool is_reduction(const Pooling *state, const Tensor *input, const Tensor *output) {
    const int64_t wide = 32;
    const Window *window = &state->window;
    bool is_plain = state->separable && type_in(input->type, TYPES_FLOAT);
    bool is_whole = true;
    bool is_wide =
        window->axes[window->rank - 1].kernel > wide && input->strides[input->rank - 1] == 1;
    for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++) {
        is_plain &= axis->dilation == 1 && axis->pad_begin == 0 &&
                    window_reach(axis, axis->output) <= axis->input;
        is_whole &= axis->kernel == axis->input;
        is_wide &= axis->output == 1 || axis->kernel <= 4 * axis->stride;
    }
    if (!is_plain || !(is_whole || is_wide)) {
        return false;
    }
    Tensor view = windows_of(window, input);
    Tensor result = reduce_result(&view, axes_between(input->rank, view.rank), output->type);
    for (int axis = 0; axis < output->rank; axis++) {
        is_plain &= output->shape[axis] == 1 || output->strides[axis] == result.strides[axis];
    }
    return is_plain;
}

static Status reduce_windows(const Call *call, const Tensor *input, void *to) {
    const Pooling *state = call->state;
    bool largest = state->function == POOL_MAX;
    Tensor view = windows_of(&state->window, input);
    Reduction reduction = {largest ? FOLD_MAXIMUM : FOLD_SUM,
                           largest ? FINISH_NOTHING : FINISH_MEAN,
                           axes_between(input->rank, view.rank), ONNXRUN_FLOAT32};
    Tensor result = reduce_result(&view, reduction.axes, input->type);
    result.data = to;
    return reduce_into(call, &reduction, &view, &result);
}

Status pooling_prepare(Call *call) {
    Pooling *state = call->state;
    Tensor input = channels_first(call->inputs[0], state->channel_axis);
    Tensor output = channels_first(call->outputs[0], state->channel_axis);
    pooling_plan(call, state, &input, &output);
    if (is_reduction(state, &input, &output)) {
        state->algorithm = POOL_BY_REDUCTION;
        call->kernel = "reduction";
        call->scratch_size = 0;
    }
    return ONNXRUN_OK;
}

Status pooling_run(Call *call) {
    const Pooling *state = call->state;
    Tensor input = channels_first(call->inputs[0], state->channel_axis);
    Tensor output = channels_first(call->outputs[0], state->channel_axis);
    if (state->algorithm == POOL_BY_REDUCTION) {
        return reduce_windows(call, &input, output.data);
    }
    /* The search reads dense planes. */
    if (state->algorithm == POOL_BY_SEARCH && state->channel_axis != 1) {
        Tensor given = input;
        tensor_set_layout(&input, LAYOUT_DENSE);
        input.data = call_temporary(call, tensor_count(&input), type_size(input.type));
        if (!input.data) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        copy_tensor(call->runtime->kernels, call->runtime->threads, &input, &given);
    }
    return pooling_apply(call, state, &input, &output);
}

static bool has_empty_window(const WindowAxis *axis) {
    /* Between the ends, a window can miss the input only by straddling all of it. */
    Span first = window_taps_inside(axis, 0);
    Span last = window_taps_inside(axis, axis->output - 1);
    return first.begin == first.end || last.begin == last.end ||
           (axis->kernel > 1 && axis->dilation > axis->input);
}

const Window *pooling_selecting_window(const Call *call, int channel_axis) {
    const Pooling *state = call->state;
    if (call->op->run != pooling_run || state->function != POOL_MAX || !state->separable ||
        state->channel_axis != channel_axis) {
        return NULL;
    }
    for (int axis = 0; axis < state->window.rank; axis++) {
        if (has_empty_window(&state->window.axes[axis])) {
            return NULL;
        }
    }
    return &state->window;
}
