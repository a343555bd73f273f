/* Element types, and the sets of them that operators accept. */
#pragma once

#include "onnxrun.h"

typedef onnxrun_type DataType;
typedef onnxrun_string String;

enum { TYPE_COUNT = ONNXRUN_FLOAT6_E3M2 + 1 };

/* One bit per type. */
typedef uint32_t TypeSet;

#define TYPE_BIT(name) (1 << ONNXRUN_##name)

enum {
    TYPES_SINGLE_OR_HALF = TYPE_BIT(FLOAT32) | TYPE_BIT(FLOAT16) | TYPE_BIT(BFLOAT16),
    TYPES_FLOAT = TYPES_SINGLE_OR_HALF | TYPE_BIT(FLOAT64),
    TYPES_SIGNED = TYPE_BIT(INT8) | TYPE_BIT(INT16) | TYPE_BIT(INT32) | TYPE_BIT(INT64),
    TYPES_UNSIGNED = TYPE_BIT(UINT8) | TYPE_BIT(UINT16) | TYPE_BIT(UINT32) | TYPE_BIT(UINT64),
    TYPES_INTEGER = TYPES_SIGNED | TYPES_UNSIGNED,
    TYPES_NUMERIC = TYPES_FLOAT | TYPES_INTEGER,
    TYPES_BYTE = TYPE_BIT(INT8) | TYPE_BIT(UINT8),
    TYPES_INDEX = TYPE_BIT(INT32) | TYPE_BIT(INT64),
    TYPES_FLOAT8 = TYPE_BIT(FLOAT8_E4M3FN) | TYPE_BIT(FLOAT8_E4M3FNUZ) | TYPE_BIT(FLOAT8_E5M2) |
                   TYPE_BIT(FLOAT8_E5M2FNUZ),
    TYPES_SUB_BYTE_FLOAT = TYPE_BIT(FLOAT6_E2M3) | TYPE_BIT(FLOAT6_E3M2) | TYPE_BIT(FLOAT4_E2M1),
    TYPES_TINY_FLOAT = TYPES_FLOAT8 | TYPE_BIT(FLOAT8_E8M0) | TYPES_SUB_BYTE_FLOAT,
    TYPES_TINY_INTEGER = TYPE_BIT(INT4) | TYPE_BIT(UINT4) | TYPE_BIT(INT2) | TYPE_BIT(UINT2),
    TYPES_COMPLEX = TYPE_BIT(COMPLEX64) | TYPE_BIT(COMPLEX128),
    /* Everything that Cast converts without text. */
    TYPES_REAL = TYPES_NUMERIC | TYPES_TINY_FLOAT | TYPES_TINY_INTEGER | TYPE_BIT(BOOL),
    TYPES_ALL = TYPES_REAL | TYPES_COMPLEX | TYPE_BIT(STRING),
};

static inline bool type_in(DataType type, TypeSet set) {
    return (unsigned)type < TYPE_COUNT && (set >> type & 1);
}

typedef struct TypeFacts {
    const char *name;
    uint8_t size; /* bytes per element in memory */
    uint8_t bits; /* bits per element in an ONNX file */
    /* What arithmetic is done in: float32, float64, int32, int64 or uint64. */
    DataType compute;
} TypeFacts;

extern const TypeFacts type_facts[TYPE_COUNT];

/* These take a type below TYPE_COUNT. Check numbers from outside with type_in first. */
static inline int64_t type_size(DataType type) { return type_facts[type].size; }
static inline const char *type_name(DataType type) { return type_facts[type].name; }
static inline DataType type_compute(DataType type) { return type_facts[type].compute; }
