/* Describes the windows of pools and convolutions to kernels. */
#pragma once

#include "cuda/kernels/window.h"
#include "engines/window.h"

/* Whether kernels can hold the window's positions in an int. It has up to three axes. */
bool window_fits(const Window *window, bool transposed);

/* Fills SLIDING_AXES axes, for tensors with channels on axis 1. */
void window_describe(SlidingAxis *axes, const Window *window, const Tensor *input,
                     const Tensor *output);
