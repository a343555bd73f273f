/* What the passes that fuse instance normalisation need to know of it. */
#pragma once

#include "ops/engines/instances.h"

/* The state of a call of InstanceNormalization or of npu's InstanceNorm. */
typedef struct InstanceNorm {
    int channel_axis;
    float epsilon;
    const Window *window; /* of a max-pool that a pass has put behind the call, or NULL */
    Instances instances;
} InstanceNorm;

/* The state of an inferred call of either operator on float32 or halves; otherwise NULL. */
InstanceNorm *as_instance_norm(const Call *call);
