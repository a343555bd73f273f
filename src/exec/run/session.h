/* A session: everything that changes while a model runs. */
#pragma once

#include "base/float_mode.h"
#include "exec/load/model.h"
#include "exec/plan/plan.h"
#include "kernels/gemm/gemm.h"

/* The state of one graph. No graph is ever entered twice at once, so one frame each is enough. */
typedef struct Frame {
    const Graph *graph;
    Tensor *slots;      /* by value: inputs, and results that cross between segments */
    Operand **operands; /* by value: the planner's working space */
    Plan **plans;       /* by the node at which they begin */
    Region region;      /* for the call of a dynamic node */
    /* By value, in the main graph: where the caller wants it written, or NULL. */
    const onnxrun_buffer **destinations;
    /* By output and by value, in the main graph, if only some outputs are wanted. Otherwise NULL.
     */
    const bool *wanted;
    const int *last_uses;
    /* In a main graph with a KV cache or with state, and otherwise NULL: see caches.c. */
    bool *unplanned; /* by node: it runs between segments */
    bool *strided;   /* by value: its slot may have gaps, where a state has room to grow */
    struct CacheValue *cache_values;
} Frame;

static inline bool frame_wants(const Frame *frame, int output) {
    return !frame->wanted || frame->wanted[output];
}

typedef struct Profile {
    bool enabled;
    double start_seconds;
    Region region;
    onnxrun_profile result;
    Tally tally;
} Profile;

struct onnxrun_session {
    Runtime runtime; /* first, so that run_graph can find its session */
    Model *model;
    Region region;     /* the session itself, and its frames */
    Region run_region; /* strings, and descriptions of the outputs */
    Frame *frames;     /* by the graph's index */
    Frame *main_frame;
    struct State *states;
    char *arena;
    size_t arena_size;
    /* For give_back.c: the tables of all plans; and the tables and the scratch of this run. */
    size_t table_bytes, needed_table_bytes, needed_scratch;
    uint64_t run_count;
    bool separate_allocations, device_outputs;
    double time_limit; /* of a run, or 0 */
    Poll poll;
    Tensor *outputs;     /* of the last run */
    Tensor *old_outputs; /* of the run before, while they may be inputs of this one */
    Profile profile;
    SavedFloatMode callers_float_mode;    /* from session_begin to session_end */
    struct Selection *selections;         /* of outputs: see select.c */
    const onnxrun_port *inferred_outputs; /* NULL until they are asked for */
    int recurrences;           /* about how many plans in a row it has had to make again */
    uint8_t seen_shapes[2048]; /* tags of the plans that it has made, by their hash */
};

typedef onnxrun_session Session;

static inline void session_note_scratch(Session *session, size_t size) {
    session->needed_scratch = size > session->needed_scratch ? size : session->needed_scratch;
}

/* shared_pool.c: gives the session the pool that its options name, or one of its own. */
Status session_find_threads(Session *session, const onnxrun_session_options *options, Error *error);

/* session.c: the steps of a public run call. Cancelling, the time limit and polling apply from the
 * start of the clock to its stop. */
Status session_check_call(const Session *session, const onnxrun_value *inputs, size_t input_count,
                          const onnxrun_value *outputs, size_t output_count, Error *error);
void session_start_clock(Session *session, Error *error);
void session_stop_clock(Session *session);
Status session_run(Session *session, const onnxrun_value *inputs, size_t input_count,
                   const onnxrun_buffer *buffers, onnxrun_value *outputs);

/* runner.c: runs a frame whose input slots are filled, and leaves all its slots released. */
Status frame_run(Session *session, Frame *frame, Tensor *outputs);
void frame_clear(Frame *frame);
Status run_subgraph(Runtime *runtime, const Graph *graph, Tensor *inputs, int given_count,
                    Tensor *outputs);

/* segment.c: the cached plan that begins at that node and fits the frame's slots, or NULL. */
Plan *segment_find_plan(const Session *session, Frame *frame, int begin);
Status segment_add_plan(Session *session, Frame *frame, int begin, Plan **plan);
Status segment_run(Session *session, Frame *frame, Plan *plan);
void session_release_plans(Session *session);

/* segment.c: releases the arena, and the plans with large tables that this run has not used. */
void session_shrink(Session *session);

/* inputs.c: checks the caller's values against the model, and puts them in the main frame. */
Status session_bind_inputs(Session *session, const onnxrun_value *inputs, size_t count);
Status session_bind_input(Session *session, int index, const onnxrun_value *value);
Status runtime_borrow(Runtime *runtime, const onnxrun_value *value, Tensor *tensor);

/* outputs.c: gives a tensor of a finished run memory that is its alone, on that side. */
Status session_own_tensor(Session *session, Tensor *tensor, bool on_device);

/* outputs.c: lets steps write straight to those buffers that overlap none of the bound inputs, or
 * are exactly the cache that the output continues. */
void frame_set_destinations(Frame *frame, const onnxrun_buffer *buffers);

/* outputs.c: makes session->outputs independent of the inputs, and describes them to the caller. */
Status session_deliver_outputs(Session *session, const onnxrun_buffer *buffers,
                               onnxrun_value *values);

/* profile.c: records a call that began at `start_seconds` and has just ended. */
void profile_begin(Profile *profile);
Status profile_record(Profile *profile, const Call *call, const NodeList *nodes,
                      double start_seconds);
