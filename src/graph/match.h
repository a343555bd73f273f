/* The pattern matcher. It finds a formula that an exporter spelled out node by node, by walking
 * back from the formula's result. A pattern reads as the formula does; this is x * sigmoid(x):
 *
 *     static const Pattern *const silu = NODE("Mul", NODE("Sigmoid", ANY(X)), ANY(X));
 *
 * X is a slot, in which the match keeps what it has found. A part of a pattern that has matched is
 * not tried in another way later, so put the more particular alternative first. */
#pragma once

#include "graph/graph.h"

enum { MAX_MATCH_NODES = 24, MAX_MATCH_SLOTS = 16 };

typedef struct Pattern {
    enum {
        PATTERN_NODE,
        PATTERN_NAMED,
        PATTERN_NUMBER,
        PATTERN_EXACTLY,
        PATTERN_SCALED,
        PATTERN_EITHER
    } kind;
    int slot;
    const struct Pattern *parts[3];
    const char *type;
    double number;
} Pattern;

/* The only output of an ONNX operator whose first inputs match, in either order for Add and Mul. */
#define NODE(name, ...) (&(const Pattern){PATTERN_NODE, .parts = {__VA_ARGS__}, .type = (name)})
/* Keeps the value in a slot. Where that slot occurs again, it must be the same value. */
#define NAMED(name, part) (&(const Pattern){PATTERN_NAMED, (name), {part}})
#define ANY(name) NAMED(name, NULL)
/* A known tensor of one element: any number, which is kept in the slot; or just that number. */
#define NUMBER(name) (&(const Pattern){PATTERN_NUMBER, (name)})
#define EXACTLY(value) (&(const Pattern){PATTERN_EXACTLY, .number = (value)})
/* `part`, then any multiplications and divisions by numbers, whose product joins the slot's. */
#define SCALED(name, part) (&(const Pattern){PATTERN_SCALED, (name), {part}})
#define EITHER(...) (&(const Pattern){PATTERN_EITHER, .parts = {__VA_ARGS__}})

/* What the matcher needs to know of a value. A plan knows more than the graph does: shapes make
 * more values constant, and show that some nodes change nothing. */
typedef struct ValueFacts {
    const Value *value;     /* the earliest one that is the same */
    const Node *producer;   /* NULL if it is not to be looked into */
    const Tensor *contents; /* NULL unless they are known */
    int use_count;
} ValueFacts;

/* It starts zeroed, or with only `facts_of` and `context`. To try something, work on a copy. */
typedef struct Match {
    ValueFacts (*facts_of)(const void *context, const Value *value); /* NULL: the graph's own */
    const void *context;
    int node_count;
    const Node *nodes[MAX_MATCH_NODES];
    const Value *values[MAX_MATCH_SLOTS];
    uint32_t filled_slots; /* a bit for each of those that is not NULL */
    double numbers[MAX_MATCH_SLOTS];
    /* The highest rank among the numbers, to which they broadcast what they meet. */
    int number_rank;
    DataType number_type; /* of the last one */
} Match;

/* Whether `value`, which may be NULL, has that form. Only then is the match extended. */
bool match_pattern(Match *match, const Pattern *pattern, const Value *value);

/* Whether the node is among those that have matched. */
bool match_contains(const Match *match, const Node *node);

/* Whether `result` is the only output of those nodes that anything else reads. */
bool match_is_closed(const Match *match, const Value *result);
