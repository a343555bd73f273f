/* What the quantised operators share. */
#pragma once

#include "ops/engines/map/expression.h"

enum { TYPES_BYTE = TYPE_BIT(INT8) | TYPE_BIT(UINT8) };

/* Clips a float term to the range of an integer type of up to 16 bits, and casts it to that. */
int expression_saturate(Expression *expression, int term, DataType type);
