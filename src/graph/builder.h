/* The builder with which the parser's rules and the optimiser's rewrites replace a node: they emit
 * new nodes, and name the results. After a failure the builder does nothing and returns NULL, so a
 * rule reads as the formula that it stands for:
 *
 *     Value *sum = EMIT(rewrite, "Add", rewrite_input(rewrite, 0), rewrite_input(rewrite, 1));
 *     rewrite_result(rewrite, 0, EMIT(rewrite, "Softmax", sum));
 */
#pragma once

#include "graph/graph.h"

typedef struct Rewrite {
    Graph *graph;
    Node *node;
    void *context;
    int opset; /* this and the next are for the parser's rules */
    bool cann_strict;
    Status status;
    Node *current; /* what the `set` functions edit: `node`, then the last one emitted */
    bool replaced;
    int first_emitted; /* among the graph's nodes */
} Rewrite;

/* Offers each node of a sorted graph to `apply`, in order. Emitted nodes go before it, and are not
 * offered. Use counts stay as they were until the end, when they are made again. */
Status graph_rewrite(Graph *graph, void (*apply)(Rewrite *rewrite), void *context);

/* Zeroed memory of the model's, or NULL. */
void *rewrite_allocate(Rewrite *rewrite, size_t count, size_t item_size);

/* Keeps the first failure. True if there has been none. */
bool rewrite_check(Rewrite *rewrite, Status status);

/* An input of the node, or NULL if it is absent. */
Value *rewrite_input(const Rewrite *rewrite, int index);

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
