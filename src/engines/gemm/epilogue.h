/* The element-wise chain that was fused behind a product or a convolution.
 *
 * Output 0 is seen as a matrix: one of its axes gives the columns, and all others, in row-major
 * order, the rows. A chain that only adds a bias, adds a tensor and clamps runs in the kernel's
 * registers. Any other runs on each finished block while it is in cache. */
#pragma once

#include "engines/map/map.h"
#include "kernels/gemm/gemm.h"

typedef struct Epilogue {
    const MapProgram *program; /* NULL if there is no chain, or the registers do all of it */
    const struct Requantization
        *requantization; /* in place of a program, behind an integer product */
    int input_count;
    MapPlane strides[MAX_EXPRESSION_INPUTS]; /* of the chain's inputs, without data */
    int bias, addend;                        /* inputs of the chain, or 0 */
    bool clamps;
    float low, high;
} Epilogue;

/* For `fuses`: takes an operand that is the same in all rows, or has rows of its own throughout. */
bool epilogue_accepts(const Call *call, const Tensor *operand, int column_axis);

/* For `layouts`: asks for the operands in layouts whose rows are evenly spaced. `column_axis` is
 * either 1 or the last. */
void epilogue_layouts(const Call *call, int column_axis, Layout *wanted);

/* Whether there is a chain, and all it does is clamp between constants. For halves, clamping before
 * the result is rounded gives the same bits. */
bool epilogue_is_clamp(const Call *call, float *low, float *high);

/* Whether the chain, on float32, amounts to multiplying negative numbers by `slope` and clamping.
 * No chain at all does too. */
bool epilogue_is_activation(const Call *call, float *slope, float *low, float *high);

/* For `prepare`, with or without a chain. `has_bias` says that the operator needs GemmEpilogue.bias
 * for itself. */
Status epilogue_prepare(const Call *call, int column_axis, bool has_bias, Epilogue *epilogue);

/* For a block that starts at (row, column): completes what the kernel does in registers. */
void epilogue_in_registers(const Call *call, const Epilogue *epilogue, int64_t row, int64_t column,
                           GemmEpilogue *fused);

/* Does the rest: turns the kernel's `sums` into that `block` of the output, whose rows are every
 * `row_step`th of the whole. The two may be the same memory. */
void epilogue_finish(const Call *call, const Epilogue *epilogue, const Tensor *block,
                     const Tensor *sums, int64_t row, int64_t row_step, int64_t column);

/* The chain's input of that number, from 1 on. */
static inline const Tensor *chain_input(const Call *call, int input) {
    return call->inputs[call->first_operand + input - 1];
}

/* Two hooks for an operator whose columns are the last axis of its output. */
bool epilogue_fuses_by_rows(const Call *call, const Tensor *operand);
void epilogue_layouts_by_rows(Call *call, Layout *wanted);
