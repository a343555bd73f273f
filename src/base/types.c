/* The table of element types. */
#include "base/types.h"

const TypeFacts type_facts[TYPE_COUNT] = {
    [ONNXRUN_UNDEFINED] = {"undefined", 0, 0, ONNXRUN_UNDEFINED},
    [ONNXRUN_FLOAT32] = {"float32", 4, 32, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT64] = {"float64", 8, 64, ONNXRUN_FLOAT64},
    [ONNXRUN_FLOAT16] = {"float16", 2, 16, ONNXRUN_FLOAT32},
    [ONNXRUN_BFLOAT16] = {"bfloat16", 2, 16, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, 8, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, 8, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT8_E5M2] = {"float8_e5m2", 1, 8, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, 8, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT8_E8M0] = {"float8_e8m0fnu", 1, 8, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT6_E2M3] = {"float6_e2m3fn", 1, 6, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT6_E3M2] = {"float6_e3m2fn", 1, 6, ONNXRUN_FLOAT32},
    [ONNXRUN_FLOAT4_E2M1] = {"float4_e2m1fn", 1, 4, ONNXRUN_FLOAT32},
    [ONNXRUN_BOOL] = {"bool", 1, 8, ONNXRUN_INT32},
    [ONNXRUN_INT2] = {"int2", 1, 2, ONNXRUN_INT32},
    [ONNXRUN_UINT2] = {"uint2", 1, 2, ONNXRUN_INT32},
    [ONNXRUN_INT4] = {"int4", 1, 4, ONNXRUN_INT32},
    [ONNXRUN_UINT4] = {"uint4", 1, 4, ONNXRUN_INT32},
    [ONNXRUN_INT8] = {"int8", 1, 8, ONNXRUN_INT32},
    [ONNXRUN_UINT8] = {"uint8", 1, 8, ONNXRUN_INT32},
    [ONNXRUN_INT16] = {"int16", 2, 16, ONNXRUN_INT32},
    [ONNXRUN_UINT16] = {"uint16", 2, 16, ONNXRUN_INT32},
    [ONNXRUN_INT32] = {"int32", 4, 32, ONNXRUN_INT32},
    [ONNXRUN_UINT32] = {"uint32", 4, 32, ONNXRUN_INT64},
    [ONNXRUN_INT64] = {"int64", 8, 64, ONNXRUN_INT64},
    [ONNXRUN_UINT64] = {"uint64", 8, 64, ONNXRUN_UINT64},
    [ONNXRUN_COMPLEX64] = {"complex64", 8, 64, ONNXRUN_UNDEFINED},
    [ONNXRUN_COMPLEX128] = {"complex128", 16, 128, ONNXRUN_UNDEFINED},
    [ONNXRUN_STRING] = {"string", sizeof(String), 0, ONNXRUN_UNDEFINED},
};

const char *onnxrun_type_name(onnxrun_type type) {
    return type_name(type_in(type, TYPES_ALL) ? type : ONNXRUN_UNDEFINED);
}

size_t onnxrun_type_size(onnxrun_type type) {
    return type_in(type, TYPES_ALL) ? (size_t)type_size(type) : 0;
}
