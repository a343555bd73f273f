/* Running sums and products along lines. Totals are doubles, so that they do not drift, or
 * wrapping integers. */
#pragma once

#include "base/types.h"
#include "kernels/reduce/lines.h"

typedef struct Cumulation {
    DataType type; /* float32, float64, or an integer of 32 or 64 bits */
    bool product, exclusive, reverse;
} Cumulation;

typedef struct CumulateKernels {
    void (*lines)(const Lines *lines, const Cumulation *cumulation);
} CumulateKernels;
