/* Expressions as the map kernel runs them. */
#pragma once

#include "cuda/kernels/map.h"
#include "engines/map/expression.h"
#include "runtime/call.h"

typedef struct Program {
    int count; /* 0 for a chain that changes nothing */
    Instruction instructions[MAX_INSTRUCTIONS];
    int input_count;
    uint8_t inputs[MAX_MAP_INPUTS]; /* the expression's number for each */
} Program;

/* compile.c: false if the kernel cannot run the expression. */
bool program_compile(Program *program, const Expression *expression);

/* map.c */

/* inputs[k] is the expression's input k. They broadcast to the output, which may be one of them. */
Status program_run(const Call *call, const Program *program, const Tensor *output,
                   const Tensor *const *inputs);

/* Converts `from` to `to`, whatever their strides. It may broadcast. */
Status assign_on_device(const Call *call, const Tensor *to, const Tensor *from);

/* What follows an operator's own result: `bias` is added, unless it is NULL, and
 * then comes call->expression, if there is one. */
bool chain_compile(Program *chain, const Call *call, const Tensor *bias);

/* From `result` to output 0, which may be the same tensor. */
Status chain_run(const Call *call, const Program *chain, const Tensor *result, const Tensor *bias);

/* For `layouts`: the chain's operands may have any strides. */
void chain_layouts(const Call *call, Layout *wanted);
