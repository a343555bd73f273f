/* The element-wise functions that expressions are made of. */
#pragma once

typedef enum MapFunction {
    MAP_INPUT,
    MAP_CONSTANT,
    MAP_CAST,
    MAP_ADD,
    MAP_SUBTRACT,
    MAP_MULTIPLY,
    MAP_DIVIDE,
    MAP_MULTIPLY_ADD, /* a * b + c */
    MAP_MINIMUM,
    MAP_MAXIMUM,
    MAP_CLIP, /* minimum(maximum(x, low), high) */
    MAP_RELU,
    MAP_SIGMOID,
    MAP_TANH,
    MAP_FUNCTION_COUNT,
} MapFunction;
