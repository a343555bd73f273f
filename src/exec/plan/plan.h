/* A plan: how one segment of a graph runs on inputs of particular shapes.
 *
 * A segment is the longest run of nodes whose shapes follow from what is known when it starts. It
 * is built in stages: trace, the passes, layout, prepare, the memory plan. */
#pragma once

#include "runtime/call.h"

typedef struct Step Step;

typedef enum OperandKind {
    OPERAND_COMPUTED, /* by a step; an empty one may have none */
    OPERAND_KNOWN,    /* a weight, or worked out while planning: it has its data */
    OPERAND_INCOMING, /* a graph input, or a result of an earlier segment */
} OperandKind;

typedef struct Use {
    Step *step;
    struct Use *next;
} Use;

/* A tensor of a plan. Every Tensor that a step's call points to is the start of one. */
typedef struct Operand {
    Tensor tensor;
    OperandKind kind;
    const Value *value; /* NULL for one that the planner added */
    Step *producer;
    Use *uses; /* one for each input of a step that is this operand */
    int use_count;
    bool escapes; /* it is a graph output, or a later segment reads it */
    /* How many steps deep its contents could be computed while planning; -1 if they cannot. */
    int knowable_depth;
    struct Operand *copies[LAYOUT_ANY]; /* of itself, in the layouts that steps asked for */
    struct Operand *twin;               /* the same between the CPU and the device */
    /* A view lies `offset` bytes from the start of its base. One without a base is a root. */
    struct Operand *base;
    int64_t offset;
    bool hosts_slices;        /* producers write into parts of it, so its strides are final */
    const Value *exported_as; /* for a computed root: the value that it leaves the segment as */
    /* For one that leaves: an incoming operand whose buffer it takes over, in the runs in which
     * nothing else holds that. */
    const struct Operand *donor;
    size_t arena_offset;       /* for one that does not */
    int first_step, last_step; /* the liveness of a root */
    struct Operand *next;
} Operand;

/* The nodes that a step stands for, in the order of the graph. Profiles name them. */
typedef struct NodeList {
    const Node *node;
    struct NodeList *next;
} NodeList;

struct Step {
    Call call; /* passes edit its inputs and outputs only through plan/edit.h */
    NodeList *nodes;
    bool is_view;      /* it needs no running */
    bool reads_slices; /* input 0 may still gain gaps */
    Step *previous, *next;
};

/* What must hold of an incoming value for the plan to apply. */
typedef struct Guard {
    const Value *value;
    const Tensor *expected;
    const void *contents; /* NULL unless some shape depends on them */
} Guard;

/* A value that outlives the segment. Its operand is dense. */
typedef struct Export {
    const Value *value;
    Operand *operand;
} Export;

typedef struct Plan {
    Region region;
    Runtime *runtime;
    int begin, end;       /* the graph's nodes that it covers */
    const int *last_uses; /* those of the request that it was built for */
    Step *first_step, *last_step;
    bool may_have_dead_steps;
    Operand *operands;
    Operand *const *operands_by_value; /* while it is being built */
    int guard_count, export_count, external_count;
    Guard *guards;
    Export *exports;
    /* The operands whose memory differs from run to run; roots come before their views. */
    Operand **externals;
    size_t arena_size, device_arena_size, scratch_size;
    char *arena, *device_arena; /* the addresses that the other operands were last pointed into */
    Buffer *resources;          /* on the device */
    size_t bytes;               /* about what it holds */
    size_t table_bytes;         /* of that, what grows with the input, such as Resize's indices */
    uint64_t last_run;          /* of its session, in which it was asked for */
    bool recurs;                /* it is likely to be needed again, and worth keeping */
    struct Plan *next;          /* among the plans for this segment, most recently used first */
} Plan;

/* What planning needs to see of a run in progress. */
typedef struct PlanRequest {
    Runtime *runtime;
    const Graph *graph;
    int begin;
    const Tensor *slots; /* by value: what earlier segments left */
    Operand **operands;  /* by value: working space, all NULL before and after */
    /* By value, if only some outputs are wanted: stands in for Value.last_use. Otherwise NULL. */
    const int *last_uses;
    const bool *unplanned, *strided; /* as in Frame; they may be NULL */
    bool optimize;
    bool separate_allocations;
    bool profile;
} PlanRequest;

static inline Operand *operand_of(const Tensor *tensor) { return (Operand *)tensor; }

static inline Operand *operand_root(Operand *operand) {
    while (operand->base) {
        operand = operand->base;
    }
    return operand;
}

static inline int value_last_use(const Value *value, const int *last_uses) {
    return last_uses ? last_uses[value->index] : value->last_use;
}

/* Whether only some outputs are wanted, and none of them needs the node. */
bool node_is_skipped(const Node *node, const int *last_uses);

/* Whether the node has to run on its own, between segments. `slots` holds the values that were
 * computed before the node at `begin`. */
bool node_is_dynamic(const Node *node, const Tensor *slots, int begin);

/* The node at request->begin must be neither dynamic nor skipped. */
Status plan_build(const PlanRequest *request, Plan **plan);
void plan_release(Plan *plan);

/* The stages of plan_build. */
Status plan_trace(Plan *plan, const PlanRequest *request);
/* After the passes, or a failure. It leaves request->operands all NULL. */
void plan_forget_values(const Plan *plan, const PlanRequest *request);
Status plan_choose_layouts(Plan *plan);
Status plan_memory(Plan *plan, bool separate_allocations);

/* A part of plan_memory, once liveness is known. */
void plan_work_in_place(const Plan *plan, int step_count);

/* Fails, naming the stage, if that has left the steps and the operands inconsistent. */
Status plan_verify(const Plan *plan, const char *stage);

/* Gives a copy of `source` on the same side, made before `before` (NULL: last) unless it exists. */
Status plan_copy_in_layout(Plan *plan, Step *before, const Node *node, Operand *source,
                           Layout layout, Operand **copy);

/* Points the intermediate results of that side into an arena of the size that the plan asks for. */
void plan_point_into(Plan *plan, char *arena, bool on_device);
