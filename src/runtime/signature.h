/* Holds nodes and calls to the `signature` and `attributes` of their operator's record. */
#pragma once

#include "runtime/call.h"

/* How many inputs and outputs the signature names. */
typedef struct Arity {
    int inputs, outputs;
} Arity;

Arity signature_arity(const Operator *op);
bool signature_output_is_optional(const Operator *op, int index);

/* The letter of an input or an output, or 0 past the last. */
char signature_input_letter(const Operator *op, int index);
char signature_output_letter(const Operator *op, int index);

static inline bool letter_is_variable(char letter) { return letter >= 'T' && letter <= 'W'; }

/* At load time: sets the types of the node's outputs, as far as they follow from what is known. */
void signature_infer_types(const Node *node);

/* At load time: the numbers of inputs and outputs, and the names and kinds of attributes. */
Status signature_check_node(const Node *node, Error *error);

/* Checks the inputs' kinds and types, and sets the outputs' types where they follow. */
Status signature_bind_types(Call *call);
