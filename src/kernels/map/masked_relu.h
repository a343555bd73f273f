/* Relu with a mask of one bit per element, least significant first. */
#pragma once

#include "base/types.h"

/* `count` is a multiple of 8, and `type` a float or integer of 1 to 8 bytes. */
typedef void MaskedRelu(void *y, const void *x, uint8_t *mask, int64_t count, DataType type);

typedef struct MaskedReluKernels {
    MaskedRelu *forward;  /* y = max(x, 0), and the mask says where x > 0 */
    MaskedRelu *backward; /* y = x where the mask is set, and else 0 */
} MaskedReluKernels;
