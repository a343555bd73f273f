/* Runs a chain of convolutions by bands. Each thread goes down its own share of the last stage's
 * rows. A stage keeps the rows that the next band needs again, so only those where two shares meet
 * are computed twice. */
#include "ops/convolution/bands.h"

#include <math.h>
#include <string.h>

#include "ops/engines/copy/copy.h"

enum {
    /* For the rows in scratch and all the weights. */
    BAND_BYTES = 640 * 1024,
    /* In multiply-adds: for all threads to meet, to start a stage on a band, and to finish a
       vector. */
    BARRIER_COST = 8000,
    STAGE_COST = 1500,
    VECTOR_COST = 4,
    MAX_STAGE_INPUTS = INPUT_SHIFT + 1 + MAX_EXPRESSION_INPUTS,
};

/* ---- Planning -------------------------------------------------------------------------------- */

static bool can_be_stage(const Call *call, const Convolution *convolution, bool is_first) {
    const Filter *filter = &convolution->filter;
    /* Winograd's bits depend on where its tiles start. */
    bool any_boxes =
        filter->method != &dense_method || !filter_may_suit_winograd(call->node, filter);
    bool reads_own_rows = convolution->border == PAD_CONSTANT &&
                          convolution->repeats[convolution->batch_axis + 1] == 1;
    return any_boxes && (is_first || reads_own_rows) && !convolution->measures &&
           !filter->transposed && filter->packed;
}

bool bands_append(Bands *bands, Call *call) {
    Convolution *convolution = as_convolution(call);
    if (bands->count == MAX_BAND_STAGES ||
        !(convolution ? can_be_stage(call, convolution, bands->count == 0)
                      : call->op == &copy_operator)) {
        return false;
    }
    const Tensor *y = call->outputs[OUTPUT_Y];
    if (y->rank < 3 || y->shape[2] < 2 || tensor_count(y) == 0 || !type_in(y->type, TYPES_FLOAT) ||
        (!convolution && !tensor_same_shape(call->inputs[0], y))) {
        return false;
    }
    WindowAxis rows = convolution ? convolution->axes[convolution->batch_axis + 1]
                                  : (WindowAxis){y->shape[2], y->shape[2], 1, 1, 1};
    bands->stages[bands->count++] =
        (BandStage){call, convolution, rows, tensor_bytes(y) / y->shape[0] / rows.output};
    return true;
}

static const BandStage *last_stage(const Bands *bands) { return &bands->stages[bands->count - 1]; }

static int64_t image_count(const Bands *bands) {
    return last_stage(bands)->call->outputs[OUTPUT_Y]->shape[0];
}

/* The most rows of a stage's output that lie under so many of the last stage's. */
static int64_t rows_under(const Bands *bands, int stage, int64_t rows) {
    for (int later = bands->count - 1; later > stage; later--) {
        const WindowAxis *axis = &bands->stages[later].rows;
        rows = clamp(window_reach(axis, rows), 1, axis->input);
    }
    return rows;
}

static double footprint(const Bands *bands, int64_t band) {
    double bytes = 0;
    for (int index = 0; index < bands->count; index++) {
        const BandStage *stage = &bands->stages[index];
        const Filter *filter = stage->convolution ? &stage->convolution->filter : NULL;
        bytes += (filter ? (double)filter->groups * (double)filter->group_bytes : 0) +
                 (double)stage->row_bytes * (double)rows_under(bands, index, band);
    }
    return bytes;
}

/* The last stage's rows that each thread gets, counted through all images. */
static int64_t share_of_rows(const Bands *bands) {
    const BandStage *last = last_stage(bands);
    return divide_up(image_count(bands) * last->rows.output,
                     thread_pool_size(last->call->runtime->threads));
}

/* The tallest that fits, evened out; or 0. */
static int64_t choose_band(const Bands *bands) {
    int64_t rows = minimum(share_of_rows(bands), last_stage(bands)->rows.output);
    int64_t band = 0;
    for (int64_t step = 1 << 16; step > 0; step /= 2) {
        band += band + step <= rows && footprint(bands, band + step) <= BAND_BYTES ? step : 0;
    }
    return band ? divide_up(rows, divide_up(rows, band)) : 0;
}

static double row_cost(const BandStage *stage) {
    const Filter *filter = stage->convolution ? &stage->convolution->filter : NULL;
    double steps = filter ? (double)filter->taps * (double)filter_fan_in(filter) : 0;
    return (double)stage->row_bytes / sizeof(float) / stage->call->runtime->kernels->lanes *
           (steps + VECTOR_COST);
}

double bands_saving(const Bands *bands) {
    const int64_t band = choose_band(bands);
    if (band == 0) {
        return -INFINITY;
    }
    const int64_t share = share_of_rows(bands);
    const int64_t rows = last_stage(bands)->rows.output;
    const double threads = thread_pool_size(last_stage(bands)->call->runtime->threads);
    double saving = 0;
    for (int index = 0; index < bands->count; index++) {
        const BandStage *stage = &bands->stages[index];
        double own_share = (double)(image_count(bands) * stage->rows.output) / threads;
        double computed = (double)(share / rows * stage->rows.output) +
                          (double)(share % rows ? rows_under(bands, index, share % rows) : 0);
        saving -=
            (computed - own_share) * row_cost(stage) + STAGE_COST * (double)divide_up(share, band);
        if (index < bands->count - 1) {
            double bytes = own_share * (double)stage->row_bytes;
            saving += traffic_cost(bytes, bytes) - traffic_cost(bytes, 0) +
                      (threads > 1 ? BARRIER_COST : 0);
        }
    }
    return saving;
}

static Status name_kernels(Call *call, const Bands *bands) {
    call->kernel = region_format(call->region, "bands of %" PRId64 " rows", bands->band);
    for (int index = 0; call->kernel && index < bands->count; index++) {
        const BandStage *stage = &bands->stages[index];
        if (stage->convolution) {
            call->kernel = region_format(call->region, "%s; %s", call->kernel, stage->call->kernel);
        }
    }
    return call->kernel ? ONNXRUN_OK : error_out_of_memory(call->runtime->error);
}

static Status prepare(Call *call) {
    Bands *bands = call->state;
    bands->band = choose_band(bands);
    int64_t band = bands->band;
    int64_t slack = 0;
    size_t own_scratch = 0;
    for (int index = bands->count - 1; index >= 0; index--) {
        BandStage *stage = &bands->stages[index];
        if (index < bands->count - 1) {
            stage->capacity = rows_under(bands, index, bands->band);
            stage->offset = bands->stage_offset;
            bands->stage_offset += round_up(stage->capacity * stage->row_bytes, MEMORY_ALIGNMENT);
            slack = maximum(slack, stage->capacity * stage->row_bytes);
        }
        if (index > 0) {
            stage->call->inputs[INPUT_X]->strides[0] = 0;
        }
        if (stage->convolution) {
            stage->convolution->band = band;
            TRY(convolution_prepare(stage->call));
        }
        band = minimum(saturating_multiply(band, stage->rows.stride), stage->rows.input);
        own_scratch = maximum((int64_t)own_scratch, (int64_t)stage->call->scratch_size);
        call->flops += stage->call->flops;
    }
    /* Staging takes the inputs of a whole box even where a band cuts that short. */
    call->scratch_size = bands->stage_offset + maximum((int64_t)own_scratch, slack);
    return name_kernels(call, bands);
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct BandsRun {
    const Call *call;
    ConvolutionRun stages[MAX_BAND_STAGES];
} BandsRun;

/* One thread's way down one image. */
typedef struct Descent {
    const BandsRun *run;
    char *scratch;
    int64_t image;
    Span held[MAX_BAND_STAGES]; /* each stage's rows that are in scratch */
} Descent;

/* A stage's whole output, of which only the rows that are held exist. */
static Tensor held_output(const Descent *descent, const BandStage *stages, int index) {
    Tensor output = *stages[index].call->outputs[OUTPUT_Y];
    output.data = (void *)((uintptr_t)(descent->scratch + stages[index].offset) -
                           descent->held[index].begin * stages[index].row_bytes);
    return output;
}

static Tensor rows_of(Tensor tensor, int64_t image, Span rows) {
    tensor.data = tensor_at(&tensor, image * tensor.strides[0] + rows.begin * tensor.strides[2]);
    tensor.shape[0] = 1;
    tensor.shape[2] = rows.end - rows.begin;
    return tensor;
}

static void run_stage(const Descent *descent, int index, Span rows) {
    const Bands *bands = descent->run->call->state;
    Call call = *bands->stages[index].call;
    Tensor *inputs[MAX_STAGE_INPUTS] = {0};
    memcpy(inputs, call.inputs, call.input_count * sizeof *inputs);
    Tensor x = index > 0 ? held_output(descent, bands->stages, index - 1) : *inputs[INPUT_X];
    Tensor y = index < bands->count - 1 ? held_output(descent, bands->stages, index)
                                        : *call.outputs[OUTPUT_Y];
    if (!bands->stages[index].convolution) {
        x = rows_of(x, descent->image, rows);
        y = rows_of(y, descent->image, rows);
        copy_tensor(call.runtime->kernels, NULL, &y, &x);
        return;
    }
    inputs[INPUT_X] = &x;
    call.inputs = inputs;
    call.outputs = (Tensor *[]){&y, call.output_count > 1 ? call.outputs[1] : NULL};
    ConvolutionRun run = descent->run->stages[index];
    run.call = &call;
    convolution_run_band(&run, descent->image, rows, descent->scratch + bands->stage_offset);
}

/* Moves those of the `needed` rows that the stage holds to the front, and returns the others. */
static Span make_room(Descent *descent, int index, Span needed) {
    const BandStage *stage = &((const Bands *)descent->run->call->state)->stages[index];
    Span *held = &descent->held[index];
    char *rows = descent->scratch + stage->offset;
    if (held->end > needed.begin) {
        memmove(rows, rows + (needed.begin - held->begin) * stage->row_bytes,
                (held->end - needed.begin) * stage->row_bytes);
    }
    Span missing = {maximum(held->end, needed.begin), needed.end};
    *held = needed;
    return missing;
}

static void run_band(Descent *descent, Span band) {
    const Bands *bands = descent->run->call->state;
    Span rows[MAX_BAND_STAGES];
    int index = bands->count - 1;
    for (rows[index] = band; index > 0 && rows[index].begin < rows[index].end; index--) {
        const WindowAxis *axis = &bands->stages[index].rows;
        int64_t begin = window_position(axis, rows[index].begin, 0);
        int64_t end = begin + window_reach(axis, rows[index].end - rows[index].begin);
        rows[index - 1] = make_room(
            descent, index - 1, (Span){clamp(begin, 0, axis->input), clamp(end, 0, axis->input)});
    }
    for (; index < bands->count; index++) {
        if (rows[index].begin < rows[index].end) {
            run_stage(descent, index, rows[index]);
        }
    }
}

static void run_rows(void *context, int64_t begin, int64_t end, int worker) {
    const BandsRun *run = context;
    const Bands *bands = run->call->state;
    const int64_t rows = last_stage(bands)->rows.output;
    for (int64_t image = begin / rows; image * rows < end; image++) {
        Descent descent = {run, call_scratch(run->call, worker), image};
        const int64_t last = minimum(end - image * rows, rows);
        for (int64_t row = maximum(begin - image * rows, 0);
             row < last && !call_is_cancelled(run->call); row += bands->band) {
            run_band(&descent, (Span){row, minimum(row + bands->band, last)});
        }
    }
}

static Status run(Call *call) {
    const Bands *bands = call->state;
    BandsRun all = {call};
    for (int index = 0; index < bands->count; index++) {
        const BandStage *stage = &bands->stages[index];
        TRY(stage->convolution ? convolution_begin(stage->call, &all.stages[index]) : ONNXRUN_OK);
    }
    call_parallel(call, image_count(bands) * last_stage(bands)->rows.output, share_of_rows(bands),
                  run_rows, &all);
    return ONNXRUN_OK;
}

const Operator bands_operator = {.name = "ConvBands",
                                 .signature = "N*->N*",
                                 .flags = OPERATOR_INTERNAL,
                                 .state_size = sizeof(Bands),
                                 .prepare = prepare,
                                 .run = run};
