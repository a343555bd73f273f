/* The element-wise functions that expressions are made of. */
#pragma once

#include "base/types.h"
#include "kernels/copy/plane.h"

/* All operands of a function, called a, b, c and d here, have the type of its result. Truth is 1,
 * and falsehood 0. Integers wrap. */
typedef enum MapFunction {
    MAP_INPUT,
    MAP_CONSTANT,
    MAP_CAST,

    /* For every compute type. */
    MAP_ADD,
    MAP_SUBTRACT,
    MAP_MULTIPLY,
    MAP_DIVIDE,       /* integers truncate, and give 0 for a divisor of 0 */
    MAP_REMAINDER,    /* with the sign of a */
    MAP_MODULO,       /* with the sign of b */
    MAP_MULTIPLY_ADD, /* a * b + c, rounded once in float32 where the processor can */
    MAP_POWER,
    MAP_NEGATE,
    MAP_ABSOLUTE,
    MAP_SIGN,
    MAP_MINIMUM,
    MAP_MAXIMUM,
    MAP_CLIP, /* minimum(maximum(a, b), c) */
    MAP_RELU,
    MAP_LEAKY_RELU, /* a < 0 ? a * b : a */
    MAP_EQUAL,
    MAP_LESS,
    MAP_LESS_OR_EQUAL,
    MAP_SELECT, /* a != 0 ? b : c */

    /* For integers. */
    MAP_AND,
    MAP_OR,
    MAP_XOR,
    MAP_SHIFT_LEFT,  /* a distance that is negative, or the width or more, shifts all bits out */
    MAP_SHIFT_RIGHT, /* copies the sign */

    /* For floats. */
    MAP_MULTIPLY_THEN_ADD,      /* a * b + c, rounded twice */
    MAP_SUBTRACT_THEN_MULTIPLY, /* (a - b) * c */
    MAP_NORMALIZE,              /* (a - b) * c + d, rounded three times */
    MAP_QUANTIZE, /* round(a / b) + c; from float32, also saturated to a result of int8 or uint8 */
    /* round(a * b + d) + c, with a * b + d as in MAP_MULTIPLY_ADD. `a` is int32 or float32, the
       others are float32, and the result saturates to int8 or uint8. */
    MAP_REQUANTIZE,
    MAP_PASS_ABOVE,   /* a > b ? a : 0 */
    MAP_PASS_BETWEEN, /* 0 if a <= c or a >= d, else b */
    MAP_FLOOR,
    MAP_CEILING,
    MAP_ROUND, /* ties to even */
    MAP_SQRT,
    MAP_EXP,
    MAP_EXP_MINUS_ONE,
    MAP_LOG,
    MAP_LOG_ONE_PLUS,
    MAP_ERF,
    MAP_SIN,
    MAP_COS,
    MAP_TAN,
    MAP_ASIN,
    MAP_ACOS,
    MAP_ATAN,
    MAP_SINH,
    MAP_COSH,
    MAP_TANH,
    MAP_ASINH,
    MAP_ACOSH,
    MAP_ATANH,
    MAP_SIGMOID,
    MAP_SOFTPLUS,
    MAP_SILU,         /* a * sigmoid(a), with the bits of those two steps */
    MAP_HARD_SIGMOID, /* clip(a * b + c, 0, 1) */
    MAP_HARD_SWISH,   /* a * hard_sigmoid(a, b, c), with the bits of those two steps */
    MAP_GELU,
    MAP_GELU_TANH,

    /* For float32: the gates of recurrent cells, with the bits of their steps. */
    MAP_GATED_TANH, /* sigmoid(a) * tanh(b) */
    MAP_GATED_ADD,  /* sigmoid(a) * b + c, as in MAP_MULTIPLY_ADD */
    MAP_FUNCTION_COUNT,
    MAP_INTEGER_FUNCTION_COUNT = MAP_SHIFT_RIGHT + 1,
} MapFunction;

/* planes[0] is the result, with adjacent columns. The operands follow, with a column stride of 0 or
 * 1. The result may be the very same plane as an operand. With `streams` it may bypass the
 * cache, in rows that start on a cache line. */
typedef void MapKernel(const MapPlane *planes, int64_t rows, int64_t columns, bool streams);

/* A function of float32 with casts built in. It casts its first operand from
 * `first`; and if `result` is a byte, it clips to that type's range and casts to it. A bool is only
 * cast to. If `result` is a half, so are all operands. */
typedef struct MixedKernel {
    MapFunction function;
    DataType first, result;
    MapKernel *kernel;
} MixedKernel;

/* Indexed by type, then by function; either may be NULL, and the table of an integer type ends
 * with its functions. Besides the compute types, a few storage
 * types have kernels that give what casting up, computing and casting back would. Unsigned
 * integers lack those that the signed ones of their width can serve: see map_find_kernel. */
typedef struct MapKernels {
    MapKernel *const *functions[TYPE_COUNT];
    const MixedKernel *mixed; /* ends with {0} */
} MapKernels;
