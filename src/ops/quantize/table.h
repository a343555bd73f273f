/* The operator that the pass tabulate_bytes makes. */
#pragma once

#include "runtime/operator.h"

/* Looks up the bytes of input 0 in the 256 of input 1. Only a pass makes it. */
extern const Operator byte_table_operator;
