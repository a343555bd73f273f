/* For passes that use the pattern matcher of graph/match.h and then check shapes. They run first,
 * while each step is still one node. */
#pragma once

#include "exec/plan/edit.h"
#include "graph/match.h"

/* If the step gives floats of at most 32 bits in that form, starts `match` with it. */
bool match_step(const Plan *plan, const Step *step, const Pattern *pattern, Match *match);

/* What is in a slot of the match, or NULL; and the result of one of its nodes. */
Operand *match_operand(const Match *match, int slot);
Operand *match_output(const Match *match, const Node *node);

/* Whether the operand, which may be NULL, is one known number, and exactly that. */
bool operand_is_number(const Plan *plan, const Operand *operand, double number);

/* Whether one step that reads `inputs`, some of which may be NULL, could stand in for the match,
 * whose result is that of `last`. */
bool match_is_replaceable(const Match *match, const Step *last, Operand *const *inputs, int count);

/* Hands the result of `last` to `step`, which has been added just before, and removes the match. */
Status match_replace(Plan *plan, const Match *match, Step *last, Step *step);
