/* Remembers what has been computed while tracing. Exporters spell out the same arithmetic on shapes
 * in every layer, often more nodes than the layer has otherwise; each repeat then costs a look-up.
 */
#pragma once

#include "exec/plan/plan.h"

enum { RECALL_SLOTS = 256, MAX_QUESTION_WORDS = 64 };

/* All that decides the result of a node: its operator, attributes and inputs. */
typedef struct Question {
    int length; /* past MAX_QUESTION_WORDS if it cannot be put into words */
    uint64_t hash;
    uint64_t words[MAX_QUESTION_WORDS];
} Question;

/* It starts zeroed. Of two answers that want the same slot, the later one stays. */
typedef struct Recall {
    struct Answer *slots[RECALL_SLOTS];
} Recall;

/* Fills in the question, and returns the known operand that answers it, or NULL. `operands` is by
 * value. */
Operand *recall_find(const Recall *recall, const Node *node, Operand *const *operands,
                     Question *question);

Status recall_keep(Recall *recall, Plan *plan, const Question *question, Operand *result);
