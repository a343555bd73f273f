/* Rules, which take a node as its file has it to the canonical form. A rule either edits its node
 * in place, or replaces it by nodes in their newest form, with the builder of graph/builder.h. */
#pragma once

#include "graph/builder.h"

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

/* ---- The node as the file has it ---- */

/* The input's constant or default, for its shape: the data may not be aligned. Or NULL. */
const Tensor *rewrite_initializer(const Rewrite *rewrite, int index);

/* Whether anything reads that output. */
bool rewrite_needs(const Rewrite *rewrite, int index);

/* For a rule that replaces its node, which no operator record will check. Fails unless the first
 * `required` inputs are present, there are at most `inputs` and `outputs`, and no attribute is left
 * that the rule has not taken. Those two count as unsupported: ONNX Runtime adds to its operators
 * without a new opset. */
bool rewrite_expect(Rewrite *rewrite, int required, int inputs, int outputs);

/* The same, for a rule that passes the attributes on. */
bool rewrite_expect_arity(Rewrite *rewrite, int required, int inputs, int outputs);

/* These remove an attribute and return it. An absent one has a NULL pointer, or is the fallback;
 * one of another kind fails. */
Attribute rewrite_take(Rewrite *rewrite, const char *name, AttributeKind kind);
int64_t rewrite_take_int(Rewrite *rewrite, const char *name, int64_t fallback);
float rewrite_take_float(Rewrite *rewrite, const char *name, float fallback);
const char *rewrite_take_text(Rewrite *rewrite, const char *name, const char *fallback);

/* Removes the attribute, and fails as unsupported if it has another value. */
void rewrite_expect_int(Rewrite *rewrite, const char *name, int64_t supported);

/* Sets an input of the node itself, with absent ones before it if need be. */
void rewrite_set_input(Rewrite *rewrite, int index, Value *value);
