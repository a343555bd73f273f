/* Stages pieces of a convolution's input. Padding of any kind and upsampling are only tables of
 * where each line and pixel comes from, so they never reach the microkernel. */
#include <string.h>

#include "engines/convolution/patch.h"
#include "kernels/integer/integer.h"

/* For bfloat16 products, pixels that need more than rounding are first staged as floats, this many
 * at a time. */
enum { ROUNDED_FLOATS = 4096, ROUNDED_PIXELS = 256 };

static int64_t reach_size(const Reach *reach) {
    return saturating_multiply(reach->count, reach->runs);
}

/* Staging writes whole vectors, so the last pixel needs room after it. Then come the tables. */
static int64_t tables_offset(const Convolution *convolution, const Patch *patch) {
    int64_t elements = saturating_multiply(patch->strides[0], reach_size(&patch->reaches[0]));
    int64_t bytes = saturating_multiply(elements, type_size(convolution->filter.kernel->type));
    return round_up(minimum(bytes, MAX_TENSOR_BYTES), MEMORY_ALIGNMENT) + MEMORY_ALIGNMENT;
}

/* The room for those floats, which ends the patch. */
static int64_t floats_bytes(const Patch *patch) {
    int64_t bytes = maximum(patch->pitch, ROUNDED_FLOATS) * (int64_t)sizeof(float);
    return round_up(bytes, MEMORY_ALIGNMENT) + MEMORY_ALIGNMENT;
}

void patch_measure(const Convolution *convolution, Patch *patch) {
    int last = convolution->rank - 1;
    int64_t stride = patch->pitch;
    for (int axis = last; axis >= 0; axis--) {
        patch->strides[axis] = minimum(stride, MAX_TENSOR_BYTES);
        stride = saturating_multiply(stride, reach_size(&patch->reaches[axis]));
    }
    int64_t entries = reach_size(&patch->reaches[last]) + reach_size(&patch->reaches[last - 1]);
    patch->bytes = tables_offset(convolution, patch) +
                   round_up(entries * (int64_t)sizeof(int64_t), MEMORY_ALIGNMENT);
    if (convolution->filter.kernel->type == ONNXRUN_BFLOAT16) {
        patch->bytes += floats_bytes(patch);
    }
}

/* The offset of the input at `position` along an axis, or STAGE_ZERO. */
static inline int64_t locate(const Convolution *convolution, int axis, int64_t position) {
    const WindowAxis *window = &convolution->axes[axis];
    int64_t size = window->input;
    if (position < 0 || position >= size) {
        if (convolution->border == PAD_CONSTANT || position >= size + window->pad_end) {
            return STAGE_ZERO;
        }
        position = pad_source(convolution->border, position, size);
    }
    if (convolution->repeats[axis] > 1) {
        position /= convolution->repeats[axis];
    }
    return position * convolution->schedule.input_strides[axis];
}

static void fill_table(const Convolution *convolution, const Patch *patch, int axis, int64_t start,
                       int64_t *table) {
    const Reach reach = patch->reaches[axis];
    /* A double is staged as two floats. */
    int64_t words = convolution->filter.kernel->type == ONNXRUN_FLOAT64 ? 2 : 1;
    const int64_t stride = convolution->schedule.input_strides[axis] * words;
    const uint64_t plain = convolution->repeats[axis] == 1 ? convolution->axes[axis].input : 0;
    for (int64_t run = 0; run < reach.runs; run++) {
        for (int64_t index = 0; index < reach.count; index++) {
            int64_t position = start + run * reach.run_step + index * reach.step;
            if (__builtin_expect((uint64_t)position < plain, true)) {
                *table++ = position * stride;
                continue;
            }
            int64_t offset = locate(convolution, axis, position);
            *table++ = offset == STAGE_ZERO ? offset : offset * words;
        }
    }
}

static int64_t locate_plane(const Convolution *convolution, const Patch *patch,
                            const int64_t *start, int64_t plane) {
    int64_t offset = 0;
    for (int axis = convolution->rank - 3; axis >= 0; axis--) {
        const Reach *reach = &patch->reaches[axis];
        int64_t index = plane % reach_size(reach);
        int64_t part = locate(convolution, axis,
                              start[axis] + index / reach->count * reach->run_step +
                                  index % reach->count * reach->step);
        if (part == STAGE_ZERO) {
            return part;
        }
        offset += part;
        plane /= reach_size(reach);
    }
    return offset;
}

static Prologue prologue_of(const Work *work) {
    const Convolution *convolution = work->convolution;
    Tensor *const *inputs = work->call->inputs;
    Prologue prologue = convolution->activation;
    if (has_fused(convolution, FUSE_NORM)) {
        int64_t first = work->begin[convolution->batch_axis] * inputs[INPUT_X]->shape[1] +
                        work->group * convolution->filter.inputs;
        prologue.mean = tensor_at(inputs[INPUT_MEAN], first);
        prologue.scale = tensor_at(inputs[INPUT_SCALE], first);
        prologue.shift = tensor_at(inputs[INPUT_SHIFT], first);
    }
    return prologue;
}

static void stage_rounded(const Kernels *kernels, const Staging *plane, void *floats) {
    if (plane->type == ONNXRUN_FLOAT32 && (plane->channel_stride == 1 || plane->pitch == 4) &&
        !plane->prologue.mean) {
        kernels->convolution->stage_bfloat16(plane);
        return;
    }
    int64_t places[ROUNDED_PIXELS];
    int64_t most = clamp(ROUNDED_FLOATS / plane->channels, 1, ROUNDED_PIXELS);
    for (int64_t pixel = 0; pixel < most; pixel++) {
        places[pixel] = pixel * plane->channels;
    }
    Staging part = *plane;
    part.to = floats;
    part.pitch = plane->channels;
    part.line_count = 1;
    Staging rounding = {floats, ONNXRUN_FLOAT32, plane->channels,      1, places, places,
                        1,      .to = plane->to, .pitch = plane->pitch};
    for (part.lines = plane->lines; part.lines < plane->lines + plane->line_count; part.lines++) {
        for (int64_t pixel = 0; pixel < plane->pixel_count; pixel += most) {
            part.pixels = plane->pixels + pixel;
            rounding.pixel_count = part.pixel_count = minimum(plane->pixel_count - pixel, most);
            kernels->convolution->stage(&part);
            kernels->convolution->stage_bfloat16(&rounding);
            rounding.to = (uint16_t *)rounding.to + part.pixel_count * plane->pitch;
        }
    }
}

void patch_fill(const Work *work, const Patch *patch, const int64_t *start, char *scratch) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Tensor *x = work->call->inputs[INPUT_X];
    int last = convolution->rank - 1;
    int64_t words = x->type == ONNXRUN_FLOAT64 ? 2 : 1;
    int64_t *lines = (int64_t *)(scratch + tables_offset(convolution, patch));
    int64_t *pixels = lines + reach_size(&patch->reaches[last - 1]);
    fill_table(convolution, patch, last - 1, start[last - 1], lines);
    fill_table(convolution, patch, last, start[last], pixels);
    Staging staging = {.type = words == 2 ? ONNXRUN_FLOAT32 : x->type,
                       .channels = filter->inputs * words,
                       .channel_stride = filter->inputs > 1 ? x->strides[1] : 1,
                       .lines = lines,
                       .pixels = pixels,
                       .line_count = pixels - lines,
                       .pixel_count = reach_size(&patch->reaches[last]),
                       .prologue = prologue_of(work),
                       .pitch = patch->pitch * words};
    int64_t planes = 1;
    for (int axis = 0; axis < last - 1; axis++) {
        planes *= reach_size(&patch->reaches[axis]);
    }
    int64_t plane_bytes = patch->strides[last - 2] * type_size(filter->kernel->type);
    for (int64_t plane = 0; plane_bytes && plane < planes; plane++) {
        int64_t offset = locate_plane(convolution, patch, start, plane);
        staging.to = scratch + plane * plane_bytes;
        staging.from = offset == STAGE_ZERO
                           ? NULL
                           : tensor_at(x, offset + work->group * filter->inputs * x->strides[1]);
        if (filter->kernel->c_type == ONNXRUN_INT32) {
            filter->kernels->integer->stage(&staging, filter->kernel->type, work->run->padding);
        } else if (offset == STAGE_ZERO) {
            memset(staging.to, 0, plane_bytes);
        } else if (filter->kernel->type == ONNXRUN_BFLOAT16) {
            stage_rounded(filter->kernels, &staging, scratch + patch->bytes - floats_bytes(patch));
        } else {
            filter->kernels->convolution->stage(&staging);
        }
    }
}

/* The inputs, without padding and before they are repeated, under `count` outputs from `begin`. */
static Span inputs_under(const Convolution *convolution, int axis, int64_t begin, int64_t count) {
    const WindowAxis *window = &convolution->axes[axis];
    Span span = {window_position(window, begin, 0)};
    span.end = span.begin + window_reach(window, count);
    if (convolution->filter.parameters->transposed) {
        span.begin =
            (begin + window->pad_begin - window_extent(window) + window->stride) / window->stride;
        span.end = divide_up(begin + count + window->pad_begin, window->stride);
    }
    return (Span){clamp(span.begin, 0, window->input) / convolution->repeats[axis],
                  divide_up(clamp(span.end, 0, window->input), convolution->repeats[axis])};
}

void patch_prefetch(const Work *work, int64_t multiply_steps) {
    const Convolution *convolution = work->convolution;
    const Tensor *x = work->call->inputs[INPUT_X];
    int64_t start[MAX_RANK];
    int64_t counts[3];
    int64_t strides[3];
    int64_t bytes = convolution->filter.inputs * type_size(x->type);
    int64_t total = bytes;
    for (int axis = 0; axis < convolution->rank; axis++) {
        Span span = inputs_under(convolution, axis, work->begin[axis], work->size[axis]);
        int level = (int)maximum(axis - (convolution->rank - 3), 0);
        const WindowAxis *window = &convolution->axes[axis];
        int64_t step =
            window->kernel == 1 && !convolution->filter.parameters->transposed ? window->stride : 1;
        start[axis] = span.begin;
        counts[level] = divide_up(maximum(span.end - span.begin, 0), step);
        strides[level] = counts[level] > 1
                             ? step * convolution->schedule.input_strides[axis] * type_size(x->type)
                             : 0;
        total *= counts[level];
    }
    if (total > 0 && total <= most_prefetched_bytes() && (x->strides[1] == 1 || x->shape[1] == 1)) {
        prefetcher_start(work->prefetcher, PREFETCH_INPUTS, input_at(work, start), bytes, counts,
                         strides, multiply_steps);
    }
}

bool input_is_ready(const Call *call, const Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    const Tensor *x = call->inputs[INPUT_X];
    bool ready = x->type == filter->kernel->type && filter->inputs == filter_k(filter) &&
                 (x->strides[1] == 1 || filter->inputs == 1) && !has_fused(convolution, FUSE_NORM);
    for (int axis = 0; axis < convolution->rank; axis++) {
        ready = ready && convolution->repeats[axis] == 1;
    }
    return ready;
}

const char *input_at(const Work *work, const int64_t *position) {
    const Convolution *convolution = work->convolution;
    const Tensor *x = work->call->inputs[INPUT_X];
    int64_t offset = work->group * convolution->filter.inputs * x->strides[1];
    for (int axis = 0; axis < convolution->rank; axis++) {
        offset += position[axis] * convolution->schedule.input_strides[axis];
    }
    return tensor_at(x, offset);
}
