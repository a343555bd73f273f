/* A memo of what has been computed while tracing. Exporters spell out the same arithmetic on shapes
 * in every layer, often more nodes than the layer has otherwise; each repeat then costs a look-up.
 */
#pragma once

#include "exec/plan/plan.h"

enum { MEMO_SLOTS = 256, MAX_KEY_WORDS = 64 };

/* All that decides the result of a node: its operator, attributes and inputs. */
typedef struct MemoKey {
    int length; /* past MAX_KEY_WORDS if it cannot be put into words */
    uint64_t hash;
    uint64_t words[MAX_KEY_WORDS];
} MemoKey;

/* It starts zeroed. Of two entries that want the same slot, the later one stays. */
typedef struct Memo {
    struct MemoEntry *slots[MEMO_SLOTS];
} Memo;

/* Fills in the key, and returns the known operand that it leads to, or NULL. `operands` is by
 * value. */
Operand *memo_find(const Memo *memo, const Node *node, Operand *const *operands, MemoKey *key);

Status memo_add(Memo *memo, Plan *plan, const MemoKey *key, Operand *result);
