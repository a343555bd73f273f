/* What the planner and the runner of the pooling engine agree on. */
#pragma once

#include "ops/engines/pool.h"

/* Floats around each buffer in scratch, which the gathering kernel may read. */
enum { POOL_MARGIN = 2 * MAX_POOL_LANES };

/* Whether pooling changes anything along an axis. */
static inline bool pool_has_pass(const WindowAxis *axis) {
    return axis->kernel > 1 || axis->stride > 1 || axis->pad_begin > 0 || axis->pad_end > 0;
}
