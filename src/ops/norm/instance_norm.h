/* What the passes that fuse instance normalisation need to know of it. */
#pragma once

#include "engines/window.h"

/* What a call of InstanceNormalization, npu's InstanceNorm or GroupNormalization means. */
typedef struct NormParameters {
    int channel_axis;
    float epsilon;
    int64_t sharing;      /* GroupNormalization's channels in a group; 0 for the other two */
    const Window *window; /* of a max-pool that a pass has put behind the call, or NULL */
} NormParameters;

/* Of any of the three, after `infer`. */
const NormParameters *norm_parameters(const Call *call);

/* The same for an InstanceNormalization or InstanceNorm on float32 or halves; otherwise NULL. */
const NormParameters *as_instance_norm(const Call *call);

/* Has an inferred norm also do the max-pool that reads its result, unless it cannot. The caller
 * then gives it the pool's output. */
bool instance_norm_fuse_pool(Call *call, const Call *pool);

/* Whether `operand` broadcasts to `tensor` as one element for each channel, on axis 1. */
bool is_per_channel(const Tensor *operand, const Tensor *tensor);
