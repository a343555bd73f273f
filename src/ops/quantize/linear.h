/* What the quantised operators share. */
#pragma once

#include "engines/map/expression.h"
#include "runtime/operator.h"

/* Clips a float term to the range of an integer type of up to 16 bits, and casts it to that. */
int expression_saturate(Expression *expression, int term, DataType type);

/* Looks up the bytes of input 0 in the 256 of input 1. Only a pass makes it. */
extern const Operator byte_table_operator;
