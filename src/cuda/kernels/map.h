/* Element-wise formulas. One kernel interprets them all, so that nothing is compiled at run time.
 * Each instruction works on MAP_BATCH elements of a thread at once, which hides its decoding. */
#pragma once

#include "cuda/kernels/walk.h"
#include "kernels/map/map.h"

enum { MAX_INSTRUCTIONS = 96, MAX_SLOTS = 6, MAX_MAP_INPUTS = 8, MAP_BATCH = 16 };

/* What values can be loaded from, rounded to and stored as. A float32 holds each exactly. */
enum { MAP_TYPES = TYPES_SINGLE_OR_HALF | TYPE_BIT(BOOL) | TYPE_BIT(UINT8) | TYPE_BIT(INT8) };

/* The functions are those of MapFunction, and these. */
enum {
    MAP_TAKE = MAP_FUNCTION_COUNT, /* the operand */
    MAP_SAVE,                      /* to the slot `index` */
    MAP_SUBTRACT_FROM,             /* the operand */
    /* To `first` and then `second`, which are not NaN. Only with an `index` does -0 become +0. */
    MAP_CLAMP,
    MAP_OTHERWISE, /* after MAP_SELECT: the operand where the condition failed */
};

/* Of the functions with one or two operands. Most of those left out are for integers. MAP_RELU has
 * to become a MAP_CLAMP. */
static inline bool map_kernel_has(MapFunction function) {
    switch (function) {
    // clang-format off
    case MAP_CAST: case MAP_ADD: case MAP_SUBTRACT: case MAP_MULTIPLY: case MAP_DIVIDE:
    case MAP_REMAINDER: case MAP_POWER: case MAP_NEGATE: case MAP_ABSOLUTE: case MAP_SIGN:
    case MAP_MINIMUM: case MAP_MAXIMUM: case MAP_RELU: case MAP_LEAKY_RELU: case MAP_EQUAL:
    case MAP_LESS: case MAP_LESS_OR_EQUAL: case MAP_PASS_ABOVE: case MAP_FLOOR: case MAP_CEILING:
    case MAP_ROUND: case MAP_SQRT: case MAP_EXP: case MAP_EXP_MINUS_ONE: case MAP_LOG: case MAP_ERF:
    case MAP_SIN: case MAP_COS: case MAP_TAN: case MAP_ASIN: case MAP_ACOS: case MAP_ATAN:
    case MAP_SINH: case MAP_COSH: case MAP_TANH: case MAP_ASINH: case MAP_ACOSH: case MAP_ATANH:
    case MAP_SIGMOID: case MAP_SOFTPLUS: case MAP_GELU: case MAP_GELU_TANH:
        // clang-format on
        return true;
    default:
        return false;
    }
}

enum { SOURCE_NONE, SOURCE_CONSTANT, SOURCE_INPUT, SOURCE_SLOT };

/* accumulator = function(accumulator, operand). A function of more than two operands has `first`
 * and `second` as its last two. */
typedef struct Instruction {
    uint8_t function;
    uint8_t source;
    uint8_t index; /* of the input or the slot; for MAP_CAST, the type */
    float first;   /* also the operand, if that is a constant */
    float second;
} Instruction;

/* How the elements of each packet lie in a tensor. */
typedef enum Access { ACCESS_SCATTERED, ACCESS_ADJACENT, ACCESS_REPEATED } Access;

typedef struct MapOperand {
    void *data;
    DataType type;
    Access access;
    Walk walk;
} MapOperand;

/* The first instruction is a MAP_TAKE. The output may be the very same tensor as an input. */
typedef struct MapJob {
    uint32_t count;
    int packet; /* 4 or 8 elements */
    int instruction_count;
    Instruction instructions[MAX_INSTRUCTIONS];
    MapOperand output, inputs[MAX_MAP_INPUTS];
} MapJob;

LAUNCHER launch_map(const MapJob *job, cudaStream_t stream);
