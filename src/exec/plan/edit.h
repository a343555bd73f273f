/* Looks at and edits a plan's steps, keeping producers and uses right. This is what passes use.
 *
 * Before layouts are chosen, all strides are dense and mean nothing. Only a known operand has
 * data, and even that is NULL for a weight that its reader has packed. */
#pragma once

#include "exec/plan/plan.h"

/* NULL for an absent one, and past the last. */
Operand *step_input(const Step *step, int index);
Operand *step_output(const Step *step, int index);

/* Whether `step`, which may be NULL, runs the operator of that name. Element-wise nodes all run
 * map_operator: look at call.expression, or at call.node->type before chains are fused. */
bool step_is(const Step *step, const char *name);

/* The one step that reads the operand, however often; NULL if anything else needs it too. */
Step *operand_sole_consumer(const Operand *operand);

/* The float16 operand that this one is only the float32 form of; or else itself. */
Operand *operand_before_widening(Operand *operand);

/* Zeroed memory that lives as long as the plan, or NULL with the error set. */
void *plan_allocate(Plan *plan, size_t count, size_t item_size);

/* A computed operand without a producer yet. */
Status plan_add_operand(Plan *plan, DataType type, int rank, const int64_t *shape,
                        Operand **operand);

/* Makes an operand known, with zeroed data for the caller to fill. */
Status plan_make_known(Plan *plan, Operand *operand);

/* A step of `op` with zeroed state and no inputs or outputs, placed before `before` (NULL: last).
 * `node` supplies attributes, and is named in errors. `infer` is the caller's to call, if needed.
 */
Status plan_add_step(Plan *plan, Step *before, const Operator *op, const Node *node, Step **step);

/* A node of `op` without attributes, for a step that errors and profiles take for `like`. */
Status plan_add_node(Plan *plan, const Operator *op, const Node *like, Node **node);

/* A step of such a node on `inputs`, with one new operand as its output. */
Status plan_add_inferred_step(Plan *plan, Step *before, const Node *node, Operand *const *inputs,
                              int count, Step **step);

/* Lists a step whose call is complete, as the last one. */
Status plan_append_step(Plan *plan, Step *step);

/* These extend the step's inputs or outputs if need be. `operand` may be NULL. */
Status step_set_input(Plan *plan, Step *step, int index, Operand *operand);
Status step_set_output(Plan *plan, Step *step, int index, Operand *operand);

/* Gives the step a copy of the expression. */
Status step_set_expression(Plan *plan, Step *step, const Expression *expression);

/* Moves the operands of an epilogue, which stay last, behind that many inputs of the step's
 * own. The new ones are absent. */
Status step_make_room(Plan *plan, Step *step, int own_inputs);

void plan_move_step(Plan *plan, Step *step, Step *before);

/* The step keeps its `next`, so a loop over the steps can go on from it. */
void plan_remove_step(Plan *plan, Step *step);

/* Removes `absorbed`, whose work `step` now does; profiles will name both. */
void plan_absorb_step(Plan *plan, Step *step, Step *absorbed);

/* Removes the steps that nothing needs. It runs after every pass. */
void plan_remove_dead_steps(Plan *plan);
