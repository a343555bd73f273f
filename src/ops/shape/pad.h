/* What a Pad does, for passes that fold it into its consumer. */
#pragma once

#include "engines/border.h"
#include "runtime/call.h"

/* A negative amount crops, and that comes first. The constant is input 2, or else zero. */
typedef struct PadAmounts {
    PadMode mode;
    int64_t before[MAX_RANK], after[MAX_RANK];
} PadAmounts;

/* Of a Pad, after `infer`. */
const PadAmounts *pad_amounts(const Call *call);
