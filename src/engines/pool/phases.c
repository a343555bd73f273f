/* The sliding kernel gives each line a lane, so a single line would leave the others idle. Here a
 * line is cut into vectors as it lies, and a lane holds one phase: every Lth element, for L lanes.
 * With a window of q L + r taps, the kernel pools q of each phase,
 *
 *   y[i] = x[i] + x[i + L] + ... + x[i + (q - 1) L],
 *
 * and a result is then L neighbours of y, and the r elements of x that are left. */
#include "engines/pool/phases.h"

#include <string.h>

#include "engines/copy/copy.h"
#include "kernels/copy/copy.h"

enum {
    /* A stretch advances by so many inputs, or by two windows, which bounds what is read twice. */
    SHORTEST_ADVANCE = 2048,
    /* Of a vector, in the unit of Pool.cost, besides the taps of its result. */
    VECTOR_COST = 12,
    BUFFERS = 4,
};

typedef struct Phases {
    const Call *call;
    PoolFunction function;
    const WindowAxis *along;
    const Tensor *input, *output;
} Phases;

static const WindowAxis *last_axis(const Window *window) { return &window->axes[window->rank - 1]; }

static int64_t stretch_outputs(const WindowAxis *along) {
    int64_t advance = maximum(2 * along->kernel, SHORTEST_ADVANCE);
    return clamp(divide_up(advance, along->stride), 1, along->output);
}

/* The vectors that hold a stretch of that many outputs, with room for whole ones of y. */
static int64_t stretch_vectors(const WindowAxis *along, int64_t outputs, int64_t lanes) {
    return window_reach(along, outputs) / lanes + 2;
}

double pool_phases_cost(const Kernels *kernels, const Window *window, const Tensor *input,
                        const Tensor *output) {
    const WindowAxis *along = last_axis(window);
    const int64_t lanes = kernels->lanes;
    bool suits = along->dilation == 1 && along->kernel >= 2 * lanes && tensor_count(input) > 0 &&
                 tensor_count(output) > 0 && tensor_has_layout(input, LAYOUT_DENSE) &&
                 tensor_has_layout(output, LAYOUT_DENSE);
    for (const WindowAxis *other = window->axes; other < along; other++) {
        suits &= pool_changes_nothing(other);
    }
    if (!suits) {
        return INFINITY;
    }
    const int64_t outputs = stretch_outputs(along);
    const int64_t stretches =
        tensor_count(output) / along->output * divide_up(along->output, outputs);
    return (double)stretches * (double)stretch_vectors(along, outputs, lanes) *
           (double)(VECTOR_COST + lanes + along->kernel % lanes);
}

static int64_t buffer_vectors(const WindowAxis *along, int64_t lanes) {
    return stretch_vectors(along, stretch_outputs(along), lanes) + 1;
}

size_t pool_phases_scratch_size(const Kernels *kernels, const Window *window) {
    return buffer_vectors(last_axis(window), kernels->lanes) *
           (sizeof(float) * BUFFERS * kernels->lanes + sizeof(SlidingWindow));
}

/* Writes `count` elements of a line from `start` on, with the identity for padding. */
static void stage_inputs(const Phases *phases, int64_t line, int64_t start, int64_t count,
                         float *to) {
    const Kernels *kernels = phases->call->runtime->kernels;
    const Span inside = span_inside(start, 1, count, phases->along->input);
    const float nothing = phases->function == POOL_MAX ? -INFINITY : 0;
    for (int64_t at = 0; at < inside.begin; at++) {
        to[at] = nothing;
    }
    for (int64_t at = inside.end; at < count; at++) {
        to[at] = nothing;
    }
    if (inside.begin < inside.end) {
        convert_elements(
            kernels, to + inside.begin, ONNXRUN_FLOAT32,
            tensor_at(phases->input, line * phases->along->input + start + inside.begin),
            phases->input->type, inside.end - inside.begin);
    }
}

/* `results` are those of a stride of 1, and were weighted as if there were no padding. */
static void store_outputs(const Phases *phases, int64_t line, Span outputs, float *results,
                          float *spare) {
    const Kernels *kernels = phases->call->runtime->kernels;
    const WindowAxis *along = phases->along;
    const int64_t count = outputs.end - outputs.begin;
    if (along->stride > 1) {
        kernels->copy->plane(&(MapPlane){spare, count, 1}, &(MapPlane){results, 0, along->stride},
                             1, count, sizeof(float));
        results = spare;
    }
    const Span interior = window_interior(along);
    const bool averages = phases->function != POOL_MAX && phases->function != POOL_SUM;
    for (int64_t output = outputs.begin; averages && output < outputs.end; output++) {
        if (output >= interior.begin && output < interior.end) {
            output = interior.end - 1;
        } else {
            results[output - outputs.begin] *=
                (float)((double)along->kernel * pool_weight(phases->function, along, output));
        }
    }
    convert_elements(kernels, tensor_at(phases->output, line * along->output + outputs.begin),
                     phases->output->type, results, ONNXRUN_FLOAT32, count);
}

static void pool_stretch(const Phases *phases, int64_t line, Span outputs, float *scratch) {
    const Kernels *kernels = phases->call->runtime->kernels;
    const WindowAxis *along = phases->along;
    const int64_t lanes = kernels->lanes;
    const int64_t floats = buffer_vectors(along, lanes) * lanes;
    const int64_t vectors = stretch_vectors(along, outputs.end - outputs.begin, lanes);
    const int64_t taps = along->kernel / lanes; /* of each phase */
    float *inputs = scratch + floats;
    SlidingWindow *windows = (SlidingWindow *)(scratch + BUFFERS * floats);
    const PoolSlide slide = {.sums = phases->function != POOL_MAX,
                             .rows = scratch,
                             .prefixes = scratch + 2 * floats,
                             .suffixes = scratch + 3 * floats,
                             .length = vectors,
                             .columns = lanes,
                             .kernel = taps,
                             .dilation = 1,
                             .windows = windows,
                             .count = vectors - taps + 1};
    for (int64_t row = 0, next_block = 0; row < slide.count; row++) {
        windows[row] = (SlidingWindow){row == next_block ? vectors : row, row + taps - 1, 1};
        next_block += row == next_block ? taps : 0;
    }
    stage_inputs(phases, line, window_position(along, outputs.begin, 0), vectors * lanes, inputs);
    memcpy(slide.rows, inputs, vectors * lanes * sizeof(float));
    kernels->pool->slide(&slide);
    int64_t offsets[2 * MAX_POOL_LANES];
    for (int64_t lane = 0; lane < lanes; lane++) {
        offsets[lane] = lane;
        offsets[lanes + lane] = floats + taps * lanes + lane;
    }
    const bool averages = slide.sums && phases->function != POOL_SUM;
    kernels->pool->fold(
        &(PoolSweep){.sums = slide.sums,
                     .type = ONNXRUN_FLOAT32,
                     .from = slide.rows,
                     .to = slide.prefixes,
                     .outer = {1},
                     .inner = {1},
                     .columns = (outputs.end - outputs.begin - 1) * along->stride + 1,
                     .taps = lanes + along->kernel % lanes,
                     .offsets = offsets,
                     .weight = averages ? 1 / (float)along->kernel : 1});
    store_outputs(phases, line, outputs, slide.prefixes, slide.suffixes);
}

static void pool_stretches(void *context, int64_t begin, int64_t end, int worker) {
    const Phases *phases = context;
    const int64_t outputs = stretch_outputs(phases->along);
    const int64_t stretches = divide_up(phases->along->output, outputs);
    for (int64_t item = begin; item < end; item++) {
        const int64_t first = item % stretches * outputs;
        pool_stretch(phases, item / stretches,
                     (Span){first, minimum(first + outputs, phases->along->output)},
                     call_scratch(phases->call, worker));
    }
}

void pool_phases(const Call *call, PoolFunction function, const Window *window, const Tensor *input,
                 const Tensor *output) {
    const WindowAxis *along = last_axis(window);
    const int64_t outputs = stretch_outputs(along);
    call_parallel(call, tensor_count(output) / along->output * divide_up(along->output, outputs),
                  parallel_grain(2 * window_reach(along, outputs)), pool_stretches,
                  &(Phases){call, function, along, input, output});
}
