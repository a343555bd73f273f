/* What the algorithms on integers share. */
#pragma once

#include "engines/convolution/algorithms/implicit_gemm.h"
#include "engines/gemm/integer_weights.h"
#include "kernels/integer/integer.h"

/* Moves X's zero point into the padding and the bias. */
Status integer_begin(ConvolutionRun *run);

/* Multiplies the windows of an ImplicitGemm, and requantises if that is the epilogue. */
void integer_compute(const Work *work);

/* One plane of that, with its operands. */
GemmBlock integer_plane(const Work *work, int64_t plane);

/* Moves the work on past its columns, which are of bytes. */
static inline void integer_skip_columns(Work *work) {
    work->column += work->columns;
    work->sums += work->columns;
    work->bias += work->columns * sizeof(int32_t);
}
