/* What the fused normalisation shares with the pooling operators. */
#pragma once

#include "cuda/kernels/pool.h"
#include "engines/window.h"

/* Whether the window fits the pooling kernel, whose time grows with the taps. */
bool pool_takes(const Window *window);

/* Whether the channels, on axis 1, are innermost. */
bool has_channels_last(const Tensor *tensor);

/* For `layouts`: input 0 may have any strides, and output 0 gets the nearer of the two layouts. */
void layouts_by_channels(Call *call, Layout *wanted, int channel_axis);

/* Describes a job for tensors with channels on axis 1. Given `measures`, it is cut for gathering
 * statistics too if it can be, and that is set. */
void pool_describe(PoolingJob *job, const Window *window, const Tensor *input, const Tensor *output,
                   bool *measures);
