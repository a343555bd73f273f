/* Quantising to bytes; and as shortcuts, the cheap functions of halves and of quantised models,
 * which would spend most of their time in separate casts. */
typedef float Lane;
typedef float WrappingLane;

#include "kernels/map/floats.h"

#define EACH_MIXED_KERNEL(X)                                                                       \
    X(MAP_QUANTIZE, quantize, 3, FLOAT32, INT8)                                                    \
    X(MAP_QUANTIZE, quantize, 3, FLOAT32, UINT8)                                                   \
    X(MAP_REQUANTIZE, requantize, 4, INT32, INT8)                                                  \
    X(MAP_REQUANTIZE, requantize, 4, INT32, UINT8)                                                 \
    X(MAP_REQUANTIZE, requantize, 4, FLOAT32, INT8)                                                \
    X(MAP_REQUANTIZE, requantize, 4, FLOAT32, UINT8)                                               \
    EACH_SHORTCUT(X)

#ifdef KERNELS_GENERIC
#define EACH_SHORTCUT(X)
#else
#define EACH_SHORTCUT(X)                                                                           \
    X(MAP_ADD, add, 2, FLOAT16, FLOAT16)                                                           \
    X(MAP_ADD, add, 2, BFLOAT16, BFLOAT16)                                                         \
    X(MAP_SUBTRACT, subtract, 2, FLOAT16, FLOAT16)                                                 \
    X(MAP_SUBTRACT, subtract, 2, BFLOAT16, BFLOAT16)                                               \
    X(MAP_MULTIPLY, multiply, 2, FLOAT16, FLOAT16)                                                 \
    X(MAP_MULTIPLY, multiply, 2, BFLOAT16, BFLOAT16)                                               \
    X(MAP_MULTIPLY, multiply, 2, INT32, FLOAT32)                                                   \
    X(MAP_MULTIPLY, multiply, 2, INT8, FLOAT32)                                                    \
    X(MAP_MULTIPLY, multiply, 2, UINT8, FLOAT32)                                                   \
    X(MAP_MULTIPLY_THEN_ADD, multiply_then_add, 3, INT32, FLOAT32)                                 \
    X(MAP_SUBTRACT_THEN_MULTIPLY, subtract_then_multiply, 3, INT8, FLOAT32)                        \
    X(MAP_SUBTRACT_THEN_MULTIPLY, subtract_then_multiply, 3, UINT8, FLOAT32)                       \
    X(MAP_EQUAL, equal, 2, FLOAT32, BOOL)                                                          \
    X(MAP_LESS, less, 2, FLOAT32, BOOL)                                                            \
    X(MAP_LESS_OR_EQUAL, less_or_equal, 2, FLOAT32, BOOL)                                          \
    X(MAP_NORMALIZE, normalize, 4, INT8, FLOAT32)                                                  \
    X(MAP_NORMALIZE, normalize, 4, UINT8, FLOAT32)
#endif

KERNEL_INLINE Form mixed_form(int arity, DataType first, DataType result) {
    return (Form){arity, 1, first == ONNXRUN_FLOAT32 ? AS_LANES : first,
                  is_half(result) ? result : AS_LANES,
                  result == ONNXRUN_FLOAT32 ? AS_LANES : result};
}

#define DEFINE_MIXED(function, name, arity, first, result)                                         \
    static void name##_##first##_##result(const MapPlane *planes, int64_t rows, int64_t columns,   \
                                          bool streams) {                                          \
        Form form = mixed_form(arity, ONNXRUN_##first, ONNXRUN_##result);                          \
        map_loop(planes, rows, columns, streams, form, name##_formula);                            \
    }
#define LIST_MIXED(function, name, arity, first, result)                                           \
    {function, ONNXRUN_##first, ONNXRUN_##result, name##_##first##_##result},

EACH_MIXED_KERNEL(DEFINE_MIXED)

const MixedKernel KERNEL_NAME(map_mixed)[] = {EACH_MIXED_KERNEL(LIST_MIXED){0}};
