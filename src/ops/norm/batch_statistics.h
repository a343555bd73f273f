/* The statistics of each channel over a whole batch, for BatchNormalization in training mode. */
#pragma once

#include "runtime/call.h"

/* Input 0, which is dense or channels-last, as it lies in memory. */
typedef struct Batch {
    int64_t rows, channels, inner;
} Batch;

/* Planes this small leave vectors half empty, so each of their elements counts as a column. */
static inline bool batch_has_small_planes(Batch batch) {
    return batch.inner <= 64 && batch.rows >= 16;
}

Status batch_measure(const Call *call, Batch batch, double *means, double *variances);
