/* What the quantised operators share. */
#pragma once

#include "base/types.h"

enum { TYPES_BYTE = TYPE_BIT(INT8) | TYPE_BIT(UINT8) };

/* The range of an integer type of up to 16 bits. */
static inline int quantized_lowest(DataType type) {
    bool is_signed = type_in(type, TYPES_SIGNED | TYPE_BIT(INT4) | TYPE_BIT(INT2));
    return is_signed ? -(1 << (type_facts[type].bits - 1)) : 0;
}

static inline int quantized_highest(DataType type) {
    return quantized_lowest(type) + (1 << type_facts[type].bits) - 1;
}
