/* Holds nodes and calls to the `signature` and `attributes` of their operator's record. */
#pragma once

#include "runtime/call.h"

/* How many inputs and outputs the signature names. */
typedef struct Arity {
    int inputs, outputs;
} Arity;

Arity signature_arity(const Operator *op);
bool signature_output_is_optional(const Operator *op, int index);

/* At load time: the numbers of inputs and outputs, and the names and kinds of attributes. */
Status signature_check_node(const Node *node, Error *error);

/* Checks the inputs' kinds and types, and sets the outputs' types where they follow. */
Status signature_bind_types(Call *call);
