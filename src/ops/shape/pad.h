/* What a Pad does, for passes that fold it into its consumer. */
#pragma once

#include "ops/call.h"

typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

/* A negative amount crops, and that comes first. The constant is input 2, or else zero. */
typedef struct PadAmounts {
    PadMode mode;
    int64_t before[MAX_RANK], after[MAX_RANK];
} PadAmounts;

/* After `infer`. NULL if the call is not a Pad. */
const PadAmounts *pad_amounts(const Call *call);

/* The element that a mode other than PAD_CONSTANT puts at any position of an axis of size > 0. */
static inline int64_t pad_source(PadMode mode, int64_t position, int64_t size) {
    if (mode == PAD_EDGE || size == 1) {
        return clamp(position, 0, size - 1);
    }
    int64_t period = mode == PAD_WRAP ? size : 2 * size - 2;
    int64_t phase = position % period;
    phase += phase < 0 ? period : 0;
    return phase < size ? phase : period - phase;
}
