/* For passes that recognise a formula which an exporter spelled out node by node. They run before
 * element-wise chains are joined, while each step is still one ONNX node. */
#pragma once

#include "exec/plan/edit.h"

enum { MAX_MATCH_STEPS = 24 };

/* The steps found so far. To try something that may not work out, work on a copy. */
typedef struct Match {
    int count;
    Step *steps[MAX_MATCH_STEPS];
} Match;

/* Whether `step`, which may be NULL, is a single node of that type on float32 or halves. */
bool step_is_plain(const Step *step, const char *type);

/* Adds the step and returns it, if it is plain and of that type; or else returns NULL. */
Step *match_step(Match *match, Step *step, const char *type);

/* The same for the producer of an operand, and for its only consumer. `operand` may be NULL. */
Step *match_producer(Match *match, const Operand *operand, const char *type);
Step *match_consumer(Match *match, const Operand *operand, const char *type);

/* The other input of a step that has two. */
Operand *step_other_input(const Step *step, const Operand *input);

/* Whether the operand is one known number; and whether it is exactly `number`. */
bool operand_number(const Plan *plan, const Operand *operand, double *number);
bool operand_is_number(const Plan *plan, const Operand *operand, double number);

/* If the step combines an operand of its own shape with a known number, returns that operand. The
 * number must come second, unless the step is an Add or a Mul. `step` may be NULL. */
Operand *step_with_number(const Plan *plan, const Step *step, double *number);

/* Goes back through multiplications and divisions by numbers whose results nothing else reads, and
 * multiplies `factor` by what they amount to. */
Operand *match_scalings(const Plan *plan, Match *match, Operand *operand, double *factor);

/* A known operand with that type and shape, whose every element is `number`. */
Status plan_add_filled(Plan *plan, DataType type, int rank, const int64_t *shape, double number,
                       Operand **operand);

/* Whether `result` is the only value of the steps that anything else needs. */
bool match_is_closed(const Match *match, const Operand *result);

/* Calls `attempt` with a match of each plain step of that type, which it may extend and replace. */
Status match_each(Plan *plan, const char *type, Status (*attempt)(Plan *plan, Match *match));

/* What takes the place of a match. */
typedef struct Replacement {
    const Operator *op;
    Operand *inputs[4]; /* NULL where absent */
    Attribute attributes[2];
    Operand *result;
    const void *state; /* if not NULL, op->state_size bytes that stand in for calling `infer` */
} Replacement;

/* Does nothing unless the match is closed and the inputs come from outside it. What the attributes
 * point to is copied. */
Status match_replace(Plan *plan, const Match *match, const Replacement *replacement);
