/* Turns the attributes of convolutions and pools into validated windows. */
#include "engines/window.h"

/* Copies a list of `count` numbers. An absent or empty list stands for `fallback` everywhere. */
static Status read_list(const Call *call, const char *name, int count, int64_t fallback,
                        int64_t *values) {
    Attribute list = attribute_get(call->node, name, ATTRIBUTE_INTS);
    if (list.count != 0 && list.count != count) {
        return call_fail(call, "%s has %" PRId64 " entries, but the input's rank calls for %d",
                         name, list.count, count);
    }
    for (int index = 0; index < count; index++) {
        values[index] = list.count ? list.ints[index] : fallback;
    }
    return ONNXRUN_OK;
}

static Status read_kernel(const Call *call, int rank, const Tensor *weights, int64_t *kernel) {
    TRY(read_list(call, "kernel_shape", rank, 0, kernel));
    bool stated = attribute_get(call->node, "kernel_shape", ATTRIBUTE_INTS).count != 0;
    if (!weights) {
        return stated ? ONNXRUN_OK : call_fail(call, "kernel_shape must be given");
    }
    if (weights->rank != rank + 2) {
        return call_fail(call, "the weights %s must have the input's rank, %d",
                         shape_text(weights).text, rank + 2);
    }
    for (int axis = 0; axis < rank; axis++) {
        if (stated && kernel[axis] != weights->shape[axis + 2]) {
            return call_fail(call, "kernel_shape disagrees with the weights %s",
                             shape_text(weights).text);
        }
        kernel[axis] = weights->shape[axis + 2];
    }
    return ONNXRUN_OK;
}

static Status read_attributes(const Call *call, const Tensor *input, const Tensor *weights,
                              Window *window, WindowPadding *padding) {
    int rank = input->rank - 2;
    if (rank < 1) {
        return call_fail(call, "the input %s needs a batch, a channel and a spatial axis",
                         shape_text(input).text);
    }
    int64_t kernel[MAX_WINDOW_RANK];
    int64_t strides[MAX_WINDOW_RANK];
    int64_t dilations[MAX_WINDOW_RANK];
    int64_t pads[2 * MAX_WINDOW_RANK];
    TRY(read_kernel(call, rank, weights, kernel));
    TRY(read_list(call, "strides", rank, 1, strides));
    TRY(read_list(call, "dilations", rank, 1, dilations));
    TRY(read_list(call, "pads", 2 * rank, 0, pads));
    int choice = WINDOW_EXPLICIT;
    /* Some exporters write an empty string for NOTSET. */
    if (*attribute_text(call->node, "auto_pad", "")) {
        TRY(call_choice(call, "auto_pad", "NOTSET|VALID|SAME_UPPER|SAME_LOWER", &choice));
    }
    *padding = (WindowPadding)choice;
    window->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        bool explicit = choice == WINDOW_EXPLICIT;
        window->axes[axis] = (WindowAxis){.input = input->shape[axis + 2],
                                          .kernel = kernel[axis],
                                          .stride = strides[axis],
                                          .dilation = dilations[axis],
                                          .pad_begin = explicit ? pads[axis] : 0,
                                          .pad_end = explicit ? pads[rank + axis] : 0};
    }
    return ONNXRUN_OK;
}

static Status check_size(const Call *call, const char *what, int64_t size, int64_t lowest) {
    if (size < lowest || size > MAX_WINDOW_SIZE) {
        return call_fail(call, "%s is %" PRId64 ", but must be from %" PRId64 " to %d", what, size,
                         lowest, MAX_WINDOW_SIZE);
    }
    return ONNXRUN_OK;
}

static Status check_axis(const Call *call, const WindowAxis *axis) {
    TRY(check_size(call, "a kernel size", axis->kernel, 1));
    TRY(check_size(call, "a stride", axis->stride, 1));
    TRY(check_size(call, "a dilation", axis->dilation, 1));
    TRY(check_size(call, "a dilated kernel size", window_extent(axis), 1));
    TRY(check_size(call, "a pad", axis->pad_begin, 0));
    return check_size(call, "a pad", axis->pad_end, 0);
}

static void share_padding(WindowAxis *axis, int64_t total, bool more_at_end) {
    total = maximum(total, 0);
    axis->pad_begin = more_at_end ? total / 2 : total - total / 2;
    axis->pad_end = total - axis->pad_begin;
}

static int64_t count_windows(const WindowAxis *axis, bool ceil_mode) {
    int64_t slack = axis->input + axis->pad_begin + axis->pad_end - window_extent(axis);
    slack += ceil_mode ? axis->stride - 1 : 0;
    int64_t count = slack < 0 ? 0 : slack / axis->stride + 1;
    /* In ceil mode, a last window that would start in the padding at the end does not exist. */
    return count - (ceil_mode && count > 0 && window_position(axis, count - 1, 0) >= axis->input);
}

Status window_resolve(const Call *call, Window *window, WindowPadding padding, bool ceil_mode) {
    for (int index = 0; index < window->rank; index++) {
        WindowAxis *axis = &window->axes[index];
        if (padding != WINDOW_EXPLICIT) {
            axis->pad_begin = axis->pad_end = 0;
        }
        TRY(check_axis(call, axis));
        if (padding == WINDOW_SAME_UPPER || padding == WINDOW_SAME_LOWER) {
            axis->output = divide_up(axis->input, axis->stride);
            share_padding(axis, window_reach(axis, axis->output) - axis->input,
                          padding == WINDOW_SAME_UPPER);
        } else {
            axis->output = count_windows(axis, ceil_mode && padding == WINDOW_EXPLICIT);
        }
        if (axis->output == 0 && axis->input > 0) {
            return call_fail(call,
                             "the window spans %" PRId64 " elements of spatial axis %d, which has "
                             "only %" PRId64 " with its padding, so there is no output",
                             window_extent(axis), index,
                             axis->input + axis->pad_begin + axis->pad_end);
        }
    }
    return ONNXRUN_OK;
}

Status window_read(const Call *call, const Tensor *input, const Tensor *weights, Window *window) {
    WindowPadding padding = WINDOW_EXPLICIT;
    TRY(read_attributes(call, input, weights, window, &padding));
    return window_resolve(call, window, padding, attribute_int(call->node, "ceil_mode", 0) != 0);
}

/* `wanted` is the output's size, or NULL if that follows from the padding. */
static Status resolve_transposed(const Call *call, WindowAxis *axis, WindowPadding padding,
                                 int64_t extra, const int64_t *wanted) {
    TRY(check_axis(call, axis));
    TRY(check_size(call, "an output_padding", extra, 0));
    int64_t spread = saturating_multiply(axis->input, axis->stride);
    if (spread > MAX_TENSOR_BYTES) {
        return call_fail(call, "a stride of %" PRId64 " makes the output too large", axis->stride);
    }
    int64_t whole = window_reach(axis, axis->input) + extra;
    bool same = padding == WINDOW_SAME_UPPER || padding == WINDOW_SAME_LOWER;
    axis->output = wanted ? *wanted : same ? spread : whole - axis->pad_begin - axis->pad_end;
    if (axis->output < 0 || (axis->output == 0 && axis->input > 0)) {
        return call_fail(call, "the output would have a size of %" PRId64, axis->output);
    }
    if (wanted || same) {
        share_padding(axis, whole - axis->output, padding == WINDOW_SAME_UPPER);
    }
    return check_axis(call, axis);
}

Status window_read_transposed(const Call *call, const Tensor *input, const Tensor *weights,
                              Window *window) {
    WindowPadding padding = WINDOW_EXPLICIT;
    TRY(read_attributes(call, input, weights, window, &padding));
    int64_t extra[MAX_WINDOW_RANK];
    TRY(read_list(call, "output_padding", window->rank, 0, extra));
    /* Exporters write output_shape both with and without the batch and the channels. */
    Attribute shape = attribute_get(call->node, "output_shape", ATTRIBUTE_INTS);
    if (shape.count != 0 && shape.count != window->rank && shape.count != input->rank) {
        return call_fail(call, "output_shape has %" PRId64 " entries for %d spatial axes",
                         shape.count, window->rank);
    }
    for (int axis = 0; axis < window->rank; axis++) {
        const int64_t *wanted = shape.count ? &shape.ints[shape.count - window->rank + axis] : NULL;
        TRY(resolve_transposed(call, &window->axes[axis], padding, extra[axis], wanted));
    }
    return ONNXRUN_OK;
}

void window_set_output_shape(const Window *window, int64_t batch, int64_t channels,
                             Tensor *output) {
    int64_t shape[MAX_RANK] = {batch, channels};
    for (int axis = 0; axis < window->rank; axis++) {
        shape[axis + 2] = window->axes[axis].output;
    }
    tensor_set_shape(output, window->rank + 2, shape);
}

Window window_widen(const Window *window, int rank) {
    const WindowAxis unit = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
    Window wide = {.rank = (int)maximum(rank, window->rank)};
    int added = wide.rank - window->rank;
    for (int axis = 0; axis < wide.rank; axis++) {
        wide.axes[axis] = axis < added ? unit : window->axes[axis - added];
    }
    return wide;
}

int64_t window_tap_count(const Window *window) {
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        count = saturating_multiply(count, window->axes[axis].kernel);
    }
    return count;
}
