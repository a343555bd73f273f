/* Rules, and the builder that they use.
 *
 * A rule either edits its node in place, or replaces it: it emits new nodes, in their newest form,
 * and names the results. After a failure the builder does nothing and returns NULL, so a rule reads
 * as the formula that it stands for:
 *
 *     Value *sum = EMIT(rewrite, "Add", rewrite_input(rewrite, 0), rewrite_input(rewrite, 1));
 *     rewrite_result(rewrite, 0, EMIT(rewrite, "Softmax", sum));
 */
#pragma once

#include "graph/graph.h"

typedef struct Rewrite {
    Graph *graph;
    Node *node;
    int opset;
    bool cann_strict;
    Status status;
    bool optimize; /* rules may then change how results are rounded */
    Node *current; /* what the `set` functions edit: `node`, then the last one emitted */
    bool replaced;
    int first_emitted; /* among the graph's nodes */
} Rewrite;

enum { NEWEST = INT32_MAX };

/* Each file in rules/ exports an array of these, and has a line in rule_lists.h. */
typedef struct Rule {
    const char *name;
    int first_opset, last_opset;
    void (*apply)(Rewrite *rewrite);
    bool only_form;     /* the operator has no record of its own: it is listed as lowered */
    const char *domain; /* NULL for ONNX's own */
} Rule;

#define MICROSOFT_RULE(name, apply)                                                                \
    { name, 1, NEWEST, apply, .only_form = true, .domain = "com.microsoft" }
#define LEARNING_RULE(name, apply)                                                                 \
    { name, 1, NEWEST, apply, .only_form = true, .domain = "ai.onnx.ml" }

/* Applies every rule that matches the node, in order, until one replaces it or fails. */
void rewrite_apply_rules(Rewrite *rewrite);

/* The first blames the file. The second is for a valid node that cannot be run, so that a host can
 * fall back. */
void rewrite_fail(Rewrite *rewrite, const char *format, ...) PRINTF_LIKE(2);
void rewrite_unsupported(Rewrite *rewrite, const char *format, ...) PRINTF_LIKE(2);

/* Zeroed memory of the model's, or NULL. */
void *rewrite_allocate(Rewrite *rewrite, size_t count, size_t item_size);

/* Keeps the first failure. True if there has been none. */
bool rewrite_check(Rewrite *rewrite, Status status);

/* ---- The node as the file has it ---- */

/* NULL if it is absent. */
Value *rewrite_input(const Rewrite *rewrite, int index);

/* The input's constant or default, for its shape: the data may not be aligned. Or NULL. */
const Tensor *rewrite_initializer(const Rewrite *rewrite, int index);

/* Whether anything reads that output. */
bool rewrite_needs(const Rewrite *rewrite, int index);

/* For a rule that replaces its node, which no operator record will check. Fails unless the first
 * `required` inputs are present, there are at most `inputs` and `outputs`, and no attribute is left
 * that the rule has not taken. */
bool rewrite_expect(Rewrite *rewrite, int required, int inputs, int outputs);

/* The same, for a rule that passes the attributes on. */
bool rewrite_expect_arity(Rewrite *rewrite, int required, int inputs, int outputs);

/* These remove an attribute and return it. An absent one has a NULL pointer, or is the fallback;
 * one of another kind fails. */
Attribute rewrite_take(Rewrite *rewrite, const char *name, AttributeKind kind);
int64_t rewrite_take_int(Rewrite *rewrite, const char *name, int64_t fallback);
float rewrite_take_float(Rewrite *rewrite, const char *name, float fallback);
const char *rewrite_take_text(Rewrite *rewrite, const char *name, const char *fallback);

/* These fail if the node asks for a variant that is not supported: by another value of the
 * attribute, which is removed, or by naming the output. */
void rewrite_expect_int(Rewrite *rewrite, const char *name, int64_t supported);
void rewrite_refuse_output(Rewrite *rewrite, int index, const char *name);

/* Sets an input of the node itself, with absent ones before it if need be. */
void rewrite_set_input(Rewrite *rewrite, int index, Value *value);

/* ---- New values and nodes ---- */

Value *rewrite_constant(Rewrite *rewrite, DataType type, int rank, int64_t count, const void *data);
Value *rewrite_float(Rewrite *rewrite, float number);
Value *rewrite_int(Rewrite *rewrite, int64_t number);

/* A 1-D int64 constant: INTS(rewrite, 0, -1). */
#define INTS(rewrite, ...)                                                                         \
    rewrite_constant(rewrite, ONNXRUN_INT64, 1, COUNT_OF(((int64_t[]){__VA_ARGS__})),              \
                     (int64_t[]){__VA_ARGS__})

/* Appends a node named N_Type, where N is the rule's node, and returns its output. A type in
 * another domain is written as "npu.Minimum". C leaves the order of a call's arguments open, so
 * nest at most one call that emits in another. */
Value *rewrite_emit(Rewrite *rewrite, const char *type, int count, Value *const *inputs);
#define EMIT(rewrite, type, ...)                                                                   \
    rewrite_emit(rewrite, type, COUNT_OF(((Value *[]){__VA_ARGS__})), (Value *[]){__VA_ARGS__})

/* Gives the last node one more output. */
Value *rewrite_next_output(Rewrite *rewrite);

/* Moves the attributes that have not been taken to the last node. */
void rewrite_pass_attributes(Rewrite *rewrite);

/* Renames the last node to N_suffix. */
void rewrite_name(Rewrite *rewrite, const char *suffix);

void rewrite_set(Rewrite *rewrite, Attribute attribute); /* its items are not copied */
void rewrite_set_int(Rewrite *rewrite, const char *name, int64_t number);
void rewrite_set_ints(Rewrite *rewrite, const char *name, int count, const int64_t *numbers);
void rewrite_set_float(Rewrite *rewrite, const char *name, float number);
void rewrite_set_text(Rewrite *rewrite, const char *name, const char *text);

/* Makes `value` the node's output `index`, if the node has that one, and drops the node. Later
 * nodes of the rule must read the value that is returned. */
Value *rewrite_result(Rewrite *rewrite, int index, Value *value);

/* ---- Idioms ---- */

/* A scalar with the type of `model`. */
Value *rewrite_number_like(Rewrite *rewrite, double number, Value *model);

/* An operator of two inputs, whose second is that scalar. */
Value *rewrite_with_number(Rewrite *rewrite, const char *type, Value *value, double number);

/* A list attribute as a float32 constant. */
Value *rewrite_floats(Rewrite *rewrite, Attribute list);

/* A matrix of `type` with a row for each vector along the last axis, even if there is only one. */
Value *rewrite_rows(Rewrite *rewrite, Value *value, DataType type);

/* The size of an axis, as a list of one; and the int64 numbers from 0 up to that size. */
Value *rewrite_dimension(Rewrite *rewrite, Value *value, int axis);
Value *rewrite_positions(Rewrite *rewrite, Value *value, int axis);

/* The sizes of the axes from `begin` up to `end`, and two such lists end to end. */
Value *rewrite_dimensions(Rewrite *rewrite, Value *value, int64_t begin, int64_t end);
Value *rewrite_join(Rewrite *rewrite, Value *first, Value *second);

Value *rewrite_cast(Rewrite *rewrite, Value *value, DataType type);

/* A value that is known to be f16 or bf16 as f32, so that a formula rounds only once; and a result
 * back to the type of such a value. Other values stay as they are. */
Value *rewrite_widen(Rewrite *rewrite, Value *value);
Value *rewrite_narrow(Rewrite *rewrite, Value *result, const Value *original);
