/* What the quantised operators share. */
#pragma once

#include "ops/engines/map/expression.h"
#include "ops/operator.h"

enum { TYPES_BYTE = TYPE_BIT(INT8) | TYPE_BIT(UINT8) };

/* Clips a float term to the range of an integer type of up to 16 bits, and casts it to that. */
int expression_saturate(Expression *expression, int term, DataType type);

/* Looks up the bytes of input 0 in the 256 of input 1. Only a pass makes it. */
extern const Operator byte_table_operator;
