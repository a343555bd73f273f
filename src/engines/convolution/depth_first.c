/* Runs a chain of convolutions by bands. Each thread goes down its own share of the last stage's
 * rows. A stage keeps the rows that the next band needs again, so only those where two shares meet
 * are computed twice. */
#include "engines/convolution/depth_first.h"

#include <math.h>
#include <string.h>

#include "engines/convolution/algorithm.h"
#include "engines/copy/copy.h"

enum {
    /* In multiply-adds: for all threads to meet, to start a stage on a band, and to finish a
       vector. */
    BARRIER_COST = 12000,
    STAGE_COST = 3000,
    VECTOR_COST = 4,
    MAX_STAGE_INPUTS = CONVOLUTION_INPUT_COUNT + MAX_EXPRESSION_INPUTS,
};

/* ---- Planning -------------------------------------------------------------------------------- */

static bool can_be_stage(const Call *call, const Convolution *convolution, bool is_first) {
    bool reads_own_rows = convolution->border == PAD_CONSTANT &&
                          convolution->repeats[convolution->batch_axis + 1] == 1;
    return (is_first || reads_own_rows) && convolution_can_fuse(call, &(Fusion){FUSE_DEPTH_FIRST});
}

bool bands_append(Bands *bands, Call *call) {
    Convolution *convolution = convolution_parameters(call) ? call->state : NULL;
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

void bands_start(Call *call, const Bands *bands) { *(Bands *)call->state = *bands; }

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

/* The last stage's rows that each thread gets, counted through all images. */
static int64_t share_of_rows(const Bands *bands) {
    const BandStage *last = last_stage(bands);
    return divide_up(image_count(bands) * last->rows.output,
                     thread_pool_size(last->call->runtime->threads));
}

/* Weights need to stay in cache only if a thread has more than one band. */
static double footprint(const Bands *bands, int64_t band) {
    double bytes = 0;
    for (int index = 0; index < bands->count; index++) {
        const BandStage *stage = &bands->stages[index];
        bytes += (double)stage->row_bytes * (double)rows_under(bands, index, band);
        if (stage->convolution && band < share_of_rows(bands)) {
            const Filter *filter = &stage->convolution->filter;
            bytes += (double)filter->groups * (double)filter->group_bytes;
        }
    }
    return bytes;
}

/* The tallest that fits, evened out; or 0. */
static int64_t choose_band(const Bands *bands) {
    int64_t rows = minimum(share_of_rows(bands), last_stage(bands)->rows.output);
    int64_t band = footprint(bands, rows) <= (double)cached_bytes() ? rows : 0;
    for (int64_t step = 1 << 16; step > 0; step /= 2) {
        band += band + step <= rows && footprint(bands, band + step) <= (double)cached_bytes()
                    ? step
                    : 0;
    }
    return band ? divide_up(rows, divide_up(rows, band)) : 0;
}

static double row_cost(const BandStage *stage) {
    const Filter *filter = stage->convolution ? &stage->convolution->filter : NULL;
    double steps = filter ? (double)filter->taps * (double)filter->parameters->inputs : 0;
    return (double)stage->row_bytes / sizeof(float) / stage->call->runtime->kernels->lanes *
           (steps + VECTOR_COST);
}

/* What it takes to pass a thread's rows on to the next stage, if that runs as a step of its own:
 * they leave the cache, the threads meet, and each needs a few rows from another's cache. */
static double handover_cost(const Bands *bands, int index, double rows) {
    const BandStage *stage = &bands->stages[index];
    const WindowAxis *next = &stage[1].rows;
    double bytes = rows * (double)stage->row_bytes;
    double cost = traffic_cost(bytes, bytes) - traffic_cost(bytes, 0);
    if (share_of_rows(bands) % last_stage(bands)->rows.output != 0) {
        cost +=
            (double)(stage->row_bytes * clamp(window_extent(next) - next->stride, 0, next->input));
    }
    return cost + (thread_pool_size(stage->call->runtime->threads) > 1 ? BARRIER_COST : 0);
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
        int64_t computed = share / rows * stage->rows.output +
                           (share % rows ? rows_under(bands, index, share % rows) : 0);
        saving -= ((double)computed - own_share) * row_cost(stage) +
                  STAGE_COST * (double)divide_up(share, band);
        saving += index < bands->count - 1 ? handover_cost(bands, index, own_share) : 0;
    }
    return saving;
}

/* Staging takes the inputs of a whole tile even where the band cuts that short, and so may read
 * this many bytes past the rows that are held. They must lie in scratch, though nothing comes of
 * them.
 */
static int64_t overshoot(const BandStage *stage) {
    const Convolution *convolution = stage->convolution;
    int64_t rows = divide_up(convolution->schedule.tile[convolution->schedule.band_axis],
                             convolution->schedule.band_unit);
    return minimum((rows - 1) * stage->rows.stride, stage->rows.input) * stage[-1].row_bytes;
}

static Status name_kernels(Call *call, const Bands *bands) {
    call->kernel =
        region_format(call->region, "depth-first, bands of %" PRId64 " rows", bands->band);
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
    int64_t own_scratch = 0;
    for (int index = bands->count - 1; index >= 0; index--) {
        BandStage *stage = &bands->stages[index];
        if (index < bands->count - 1) {
            stage->capacity = rows_under(bands, index, bands->band);
            stage->offset = bands->stage_offset;
            bands->stage_offset += round_up(stage->capacity * stage->row_bytes, MEMORY_ALIGNMENT);
        }
        if (index > 0) {
            stage->call->inputs[INPUT_X]->strides[0] = 0;
        }
        if (stage->convolution) {
            convolution_fuse(stage->call, &(Fusion){FUSE_DEPTH_FIRST});
            stage->convolution->schedule.band = band;
            TRY(convolution_prepare(stage->call));
            own_scratch = maximum(own_scratch, index > 0 ? overshoot(stage) : 0);
        }
        band = minimum(saturating_multiply(band, stage->rows.stride), stage->rows.input);
        own_scratch = maximum(own_scratch, (int64_t)stage->call->scratch_size);
        call->flops += stage->call->flops;
    }
    call->scratch_size = bands->stage_offset + own_scratch;
    return name_kernels(call, bands);
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct BandsRun {
    const Call *call;
    ConvolutionRun stages[MAX_BAND_STAGES];
} BandsRun;

/* A thread's own copy of a stage. An inner tensor keeps its whole shape, but only the rows that are
 * held exist, and its data points to where row 0 would be. */
typedef struct StageCopy {
    const BandStage *stage;
    Call call;
    Tensor *inputs[MAX_STAGE_INPUTS], *outputs[CONVOLUTION_OUTPUT_COUNT];
    Tensor output;
    ConvolutionRun run;
    Span held;
} StageCopy;

static void copy_stage(const BandsRun *run, int index, StageCopy *copies) {
    const Bands *bands = run->call->state;
    const Call *call = bands->stages[index].call;
    StageCopy *copy = &copies[index];
    *copy = (StageCopy){&bands->stages[index], *call, .output = *call->outputs[OUTPUT_Y],
                        .run = run->stages[index]};
    memcpy(copy->inputs, call->inputs, call->input_count * sizeof *call->inputs);
    memcpy(copy->outputs, call->outputs, call->output_count * sizeof *call->outputs);
    copy->inputs[INPUT_X] = index > 0 ? &copies[index - 1].output : call->inputs[INPUT_X];
    copy->outputs[OUTPUT_Y] = &copy->output;
    copy->call.inputs = copy->inputs;
    copy->call.outputs = copy->outputs;
    copy->run.call = &copy->call;
}

static Tensor rows_of(Tensor tensor, int64_t image, Span rows) {
    tensor.data = tensor_at(&tensor, image * tensor.strides[0] + rows.begin * tensor.strides[2]);
    tensor.shape[0] = 1;
    tensor.shape[2] = rows.end - rows.begin;
    return tensor;
}

static void run_stage(StageCopy *copy, int64_t image, Span rows, char *scratch) {
    if (copy->stage->convolution) {
        convolution_run_band(&copy->run, image, rows, scratch);
        return;
    }
    Tensor to = rows_of(copy->output, image, rows);
    Tensor from = rows_of(*copy->inputs[0], image, rows);
    copy_tensor(copy->call.runtime->kernels, NULL, &to, &from);
}

/* Moves those of the `needed` rows that the stage holds to the front, and returns the others. */
static Span make_room(StageCopy *copy, Span needed, char *scratch) {
    const int64_t row_bytes = copy->stage->row_bytes;
    const Span held = copy->held;
    char *rows = scratch + copy->stage->offset;
    if (held.end > needed.begin) {
        memmove(rows, rows + (needed.begin - held.begin) * row_bytes,
                (held.end - needed.begin) * row_bytes);
    }
    copy->held = needed;
    copy->output.data = (void *)((uintptr_t)rows - needed.begin * row_bytes);
    return (Span){maximum(held.end, needed.begin), needed.end};
}

static void run_band(const Bands *bands, StageCopy *copies, int64_t image, Span band,
                     char *scratch) {
    Span rows[MAX_BAND_STAGES];
    int index = bands->count - 1;
    for (rows[index] = band; index > 0 && rows[index].begin < rows[index].end; index--) {
        const WindowAxis *axis = &bands->stages[index].rows;
        int64_t begin = window_position(axis, rows[index].begin, 0);
        int64_t end = begin + window_reach(axis, rows[index].end - rows[index].begin);
        Span needed = {clamp(begin, 0, axis->input), clamp(end, 0, axis->input)};
        rows[index - 1] = make_room(&copies[index - 1], needed, scratch);
    }
    for (; index < bands->count; index++) {
        if (rows[index].begin < rows[index].end) {
            run_stage(&copies[index], image, rows[index], scratch + bands->stage_offset);
        }
    }
}

static void run_rows(void *context, int64_t begin, int64_t end, int worker) {
    const BandsRun *run = context;
    const Bands *bands = run->call->state;
    const int64_t rows = last_stage(bands)->rows.output;
    for (int64_t image = begin / rows; image * rows < end; image++) {
        StageCopy copies[MAX_BAND_STAGES];
        for (int index = 0; index < bands->count; index++) {
            copy_stage(run, index, copies);
        }
        const int64_t last = minimum(end - image * rows, rows);
        for (int64_t row = maximum(begin - image * rows, 0);
             row < last && !call_is_cancelled(run->call); row += bands->band) {
            run_band(bands, copies, image, (Span){row, minimum(row + bands->band, last)},
                     call_scratch(run->call, worker));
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
