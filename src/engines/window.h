/* The geometry of a sliding window of any rank, for every convolution and pool. */
#pragma once

#include "runtime/call.h"

enum { MAX_WINDOW_RANK = MAX_RANK - 2 };

/* Tap t of output o is input o * stride + t * dilation - pad_begin. In a transposed window that
 * formula leads from an input to an output instead.
 *
 * The extent, the stride and the pads are at most MAX_WINDOW_SIZE. The pads are those that the
 * model asks for: the last window may end before pad_end does, or after it in ceil mode. A window
 * may hold nothing but padding. */
typedef struct WindowAxis {
    int64_t input, output;
    int64_t kernel, stride, dilation;
    int64_t pad_begin, pad_end;
} WindowAxis;

/* Axis k of the window is axis k + 2 of a tensor [N, C, ...]. */
typedef struct Window {
    int rank;
    WindowAxis axes[MAX_WINDOW_RANK];
} Window;

/* In the order of ONNX's auto_pad. */
typedef enum WindowPadding {
    WINDOW_EXPLICIT,
    WINDOW_VALID,
    WINDOW_SAME_UPPER,
    WINDOW_SAME_LOWER,
} WindowPadding;

/* For `infer`: reads and validates kernel_shape, strides, dilations, pads, auto_pad and ceil_mode,
 * over an input [N, C, ...]. `weights` is [_, _, kernel...], or NULL for a pool. */
Status window_read(const Call *call, const Tensor *input, const Tensor *weights, Window *window);

/* The same for a transposed window, which has output_padding and output_shape too. Outputs past the
 * last tap exist, and receive nothing. */
Status window_read_transposed(const Call *call, const Tensor *input, const Tensor *weights,
                              Window *window);

/* For operators with attributes of their own: validates a window that has all but its outputs, and
 * sets those, and the pads unless they are explicit. */
Status window_resolve(const Call *call, Window *window, WindowPadding padding, bool ceil_mode);

/* Gives `output` the shape [batch, channels, outputs...]. */
void window_set_output_shape(const Window *window, int64_t batch, int64_t channels, Tensor *output);

/* The window with axes of size 1 put in front, up to `rank`: 3-D code then serves 1-D and 2-D. */
Window window_widen(const Window *window, int rank);

/* The number of taps; it saturates. */
int64_t window_tap_count(const Window *window);

typedef struct Span {
    int64_t begin, end; /* begin <= end */
} Span;

static inline int64_t window_extent(const WindowAxis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

static inline int64_t window_position(const WindowAxis *axis, int64_t output, int64_t tap) {
    return output * axis->stride + tap * axis->dilation - axis->pad_begin;
}

/* Those k below `count` for which 0 <= start + k * step < size. */
static inline Span span_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    int64_t begin = start >= 0 ? 0 : minimum(divide_up(-start, step), count);
    if (start + (count - 1) * step < size) {
        return (Span){begin, count};
    }
    return (Span){begin, start >= size ? begin : maximum(begin, divide_up(size - start, step))};
}

/* The taps of one output that are not padding. */
static inline Span window_taps_inside(const WindowAxis *axis, int64_t output) {
    return span_inside(window_position(axis, output, 0), axis->dilation, axis->kernel, axis->input);
}

/* The outputs for which one tap is not padding. */
static inline Span window_outputs_inside(const WindowAxis *axis, int64_t tap) {
    return span_inside(window_position(axis, 0, tap), axis->stride, axis->output, axis->input);
}

/* The outputs that touch no padding. */
static inline Span window_interior(const WindowAxis *axis) {
    return span_inside(-axis->pad_begin, axis->stride, axis->output,
                       axis->input - window_extent(axis) + 1);
}

/* How many inputs, padding included, lie under `outputs` neighbouring windows. */
static inline int64_t window_reach(const WindowAxis *axis, int64_t outputs) {
    return (outputs - 1) * axis->stride + window_extent(axis);
}
