/* What the operators that interpolate share: their arithmetic type, weights and sums. */
#pragma once

#include <math.h>

#include "kernels/sampling/blend.h"
#include "runtime/call.h"

/* Shorter rows are better served by the column kernel. */
enum { MIN_BLEND_WIDTH = 8 };

/* float32 if that holds every value of the type, and otherwise float64. */
static inline DataType blend_type(DataType type) {
    return type == ONNXRUN_FLOAT32 || type_size(type) <= 2 ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64;
}

/* The row kernel, for either of those types. */
void blend_rows(const Kernels *kernels, DataType type, const RowBlend *blend);

/* Input 0 and output 0, which are in `layout`, as tensors of the blend type. The caller ends with
 * call_write_back. */
Status blend_operands(const Call *call, Layout layout, Tensor *input, Tensor *output);

/* For a value within the range of int64. Baseline x86 has no instruction for floor. */
static inline int64_t floor_to_integer(double value) {
    int64_t truncated = (int64_t)value;
    return truncated - (value < (double)truncated);
}
