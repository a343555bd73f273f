/* Narrows the core's windows to those of the kernels. */
#include "cuda/operators/window.h"

bool window_fits(const Window *window, bool transposed) {
    bool fits = window->rank <= SLIDING_AXES;
    for (const WindowAxis *axis = window->axes; fits && axis < window->axes + window->rank;
         axis++) {
        int64_t padded = maximum(axis->input, axis->output) + axis->pad_begin + axis->pad_end;
        fits = padded <= MAX_WINDOW_SIZE &&
               window_reach(axis, transposed ? axis->input : axis->output) <= MAX_WINDOW_SIZE;
    }
    return fits;
}

void window_describe(SlidingAxis *axes, const Window *window, const Tensor *input,
                     const Tensor *output) {
    Window wide = window_widen(window, SLIDING_AXES);
    for (int index = 0; index < SLIDING_AXES; index++) {
        const WindowAxis *axis = &wide.axes[index];
        int own = input->rank - SLIDING_AXES + index;
        axes[index] = (SlidingAxis){axis->input,
                                    axis->output,
                                    axis->kernel,
                                    axis->stride,
                                    axis->dilation,
                                    axis->pad_begin,
                                    axis->pad_end,
                                    own >= 2 ? input->strides[own] : 0,
                                    own >= 2 ? output->strides[own] : 0};
    }
}
