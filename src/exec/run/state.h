/* What lasts from one run to the next: the state that a session keeps, and the KV caches that it or
 * its caller keeps. All of this concerns the main graph only. */
#pragma once

#include "exec/run/session.h"

/* An output that feeds an input of the next run. */
typedef struct State {
    int input, output; /* positions among the graph's */
    int axis;          /* along which it grows, or ONNXRUN_NO_AXIS */
    /* It either has a buffer and is dense, or lies in `storage`, with the strides of a tensor that
     * has `capacity` positions along the axis. */
    Tensor tensor;
    void *storage;
    size_t storage_size;
    int64_t capacity;
    Tensor next;        /* what it becomes if the run in progress succeeds */
    bool grew_in_place; /* in that run */
    struct State *link;
} State;

/* What is known of one value. */
typedef struct CacheValue {
    State *state;      /* that it is the input or the output of */
    const Value *past; /* an input whose memory it may continue in; or NULL */
    int readers;       /* of its elements, the graph's outputs included */
    bool is_output, needs_dense;
} CacheValue;

/* state.c. A run binds each state, stages the new values, and then commits or drops them. */
void state_bind(State *state, Tensor *slot);
Status states_stage(Session *session);
void states_finish(Session *session, bool commit);
void states_release(Session *session);

/* Gives the state storage for `length` positions, and keeps its contents. */
Status state_reserve(Session *session, State *state, int64_t length);

/* caches.c: fills the main frame's `unplanned`, `strided` and `cache_values`. It leaves them NULL
 * if the graph has no cache, unless `always` is set. False if memory runs out. */
bool session_find_caches(Session *session, bool always);

/* Whether only one node reads that input and writes that output, and can do so in float16. */
bool cache_may_be_float16(const Frame *frame, const Value *past, const Value *present);

/* Runs the opened call of an unplanned node. */
Status run_unplanned(Session *session, Frame *frame, Call *call);

static inline State *frame_state(const Frame *frame, const Value *value) {
    return frame->cache_values ? frame->cache_values[value->index].state : NULL;
}
