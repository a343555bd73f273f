/* One use of an operator on concrete shapes, and the services that operators rely on. */
#pragma once

#include <inttypes.h>

#include "base/os/thread.h"
#include "base/thread_pool.h"
#include "kernels/kernels.h"
#include "runtime/operator.h"

/* The host's function that is asked now and then whether to cancel a run. */
typedef struct Poll {
    bool (*should_cancel)(void *context); /* NULL outside a run, and if there is none */
    void *context;
    Thread thread; /* that called `run`; no other touches the fields below */
    double next_seconds;
    bool is_suspended;
} Poll;

/* What a session lends to its calls. Only the thread that called `run` may allocate or fail: tasks
 * of parallel_for report through their context. */
typedef struct Runtime {
    const Kernels *kernels;
    ThreadPool *threads;
    struct Device *device; /* NULL for a model on the CPU */
    BufferPool *buffers;
    Store *store; /* the model's, for derived weights */
    Error *error;
    onnxrun_precision precision;
    bool optimize;       /* so arithmetic may be rearranged, within the promise of accuracy */
    struct Tally *tally; /* of the current step, while profiling; otherwise NULL */
    bool runs_once;      /* so weights are not worth deriving where that is optional */
    atomic_bool cancelled;
    double deadline; /* on the monotonic clock: then it counts as cancelled; 0 for none */
    Poll poll;
    Region *strings;                 /* for the bytes of new strings; it outlives the run */
    Region *lasting;                 /* as long as the session */
    struct SeededNode *seeded_nodes; /* those that have drawn in this session */
    uint64_t seed; /* advances with each draw of the other nodes; 0 if the system seeds them */
    Buffer *temporaries;
    char *scratch;
    size_t scratch_stride;
    /* Runs a subgraph, for a dynamic operator. Inputs are dense, and either have a buffer or
     * outlive the run. The first `given_count` are released as it starts, so that it may work in
     * their memory. On success the caller owns the outputs, and releases them. */
    Status (*run_graph)(struct Runtime *runtime, const Graph *graph, Tensor *inputs,
                        int given_count, Tensor *outputs);
} Runtime;

/* For the executor: starts the clock of `poll`, whose function and context are set. */
void runtime_start_polling(Runtime *runtime, Poll poll);

/* For the executor: makes room for a call's scratch, and frees what calls left behind. */
Status runtime_reserve_scratch(Runtime *runtime, size_t size);
void runtime_release_scratch(Runtime *runtime);
void runtime_release_temporaries(Runtime *runtime);

struct Call {
    const Operator *op;
    const Node *node;
    Runtime *runtime;
    Region *region; /* lives as long as the call: for tables made by `infer` and `prepare` */
    /* Absent ones are NULL. Both arrays reach at least as far as the signature does. */
    Tensor **inputs;
    Tensor **outputs;
    int input_count, output_count;
    void *state;

    /* The epilogue that was fused behind output 0, or NULL. Its input 0 is the operator's own
     * result, and its input k is inputs[first_operand + k - 1]. Output 0 is then the epilogue's
     * result, which has the same shape and, without OPERATOR_FUSES_CASTS, type. For the map
     * engine's own operator, input k is inputs[k]. */
    const Expression *expression;
    int first_operand;

    /* Set by `infer` or `prepare`. */
    size_t scratch_size; /* bytes for each worker: see call_scratch */
    const char *kernel;  /* names the implementation, for profiles */
    double flops;
};

/* Fails the call; the executor puts the node's name before the message. */
Status call_fail(const Call *call, const char *format, ...) PRINTF_LIKE(2);
Status call_unsupported(const Call *call, const char *format, ...) PRINTF_LIKE(2);

/* Whether an optional input is there and has elements: exporters write an empty tensor for one that
 * they do not use. */
static inline bool call_is_given(const Call *call, int index) {
    return call->inputs[index] && tensor_count(call->inputs[index]) > 0;
}

/* Turns an axis in [-rank, rank) into one in [0, rank), or fails. */
Status call_axis(const Call *call, int64_t axis, int rank, int *result);

/* Fails unless input `index` has a rank from `lowest` to `highest`. An absent input passes. */
Status call_expect_rank(const Call *call, int index, int lowest, int highest);

/* Fails unless input `index` has exactly that shape, or one element. An absent input passes. */
Status call_expect_shape(const Call *call, int index, int rank, const int64_t *shape);
Status call_expect_scalar(const Call *call, int index);

/* Fails if a rank that the model asks for is past MAX_RANK. */
Status call_check_rank(const Call *call, int64_t rank);

/* The position of a string attribute among `choices`, as in "constant|reflect|edge". The first is
 * the default; another word fails. */
Status call_choice(const Call *call, const char *name, const char *choices, int *result);

/* An attribute that names an element type, which must be among `allowed`. */
Status call_type_attribute(const Call *call, const char *name, DataType fallback, TypeSet allowed,
                           DataType *result);

/* Widens the shape of `result` so that `operand` broadcasts to it, as NumPy does, or fails. */
Status call_broadcast(const Call *call, Tensor *result, const Tensor *operand);

/* Two common `infer` hooks: output 0 has the shape of input 0, or of all inputs broadcast. */
Status infer_same_shape(Call *call);
Status infer_broadcast(Call *call);

/* A common `output_type` hook: the attribute "dtype", or else the type of input 0, or float32. */
DataType output_type_by_dtype(const Node *node, int output);

/* Zeroed memory that lives as long as the call, or NULL with the error set. For `infer`, `prepare`
 * and dynamic operators. */
void *call_allocate(const Call *call, int64_t count, size_t item_size);

/* Uninitialised, aligned memory that lives until `run` returns, or NULL with the error set. */
void *call_temporary(const Call *call, int64_t count, size_t item_size);

/* The worker's own scratch_size bytes, aligned and uninitialised. */
static inline void *call_scratch(const Call *call, int worker) {
    static _Alignas(MEMORY_ALIGNMENT) char nothing[1]; /* C forbids adding even 0 to NULL */
    char *scratch = call->runtime->scratch;
    return scratch ? scratch + worker * call->runtime->scratch_stride : nothing;
}

/* For a dynamic operator: gives an output that has its type and shape dense data. */
Status call_allocate_output(const Call *call, int index);

/* For loops whose length the inputs' sizes do not bound: fails once the run is cancelled. */
Status call_check_cancelled(const Call *call);

/* The same question for such a loop inside a task, which then just stops. */
bool call_is_cancelled(const Call *call);

/* parallel_for on the session's threads. Ranges that have not begun are skipped once the run is
 * cancelled, so what follows must not rely on their results to stay within bounds. */
void call_parallel(const Call *call, int64_t count, int64_t grain, ParallelTask *task,
                   void *context);

/* Whether input `index` is one of the model's constants. Its data can then be read from `infer` on,
 * unless `pack` has replaced it. */
bool call_input_is_constant(const Call *call, int index);

/* Weights that depend on the plan, such as transformed filters. They belong to the model: `fill` is
 * called, on uninitialised memory, only the first time any session asks for this node and key. */
Status call_derive_weights(Call *call, uint64_t key, size_t size,
                           void (*fill)(Call *call, void *weights), const void **weights);

/* Whether such weights exist already, or all of the model's would stay within `budget` bytes
 * and may serve more than one run. */
bool call_can_derive(const Call *call, uint64_t key, size_t size, size_t budget);

/* What `pack` works with. The constants' data may be misaligned, and their shapes have not been
 * validated: leave alone what looks wrong, and `infer` will explain it. Nodes with large weights
 * are packed on several threads at once, so `pack` changes nothing but its node and its own inputs.
 *
 * A model that comes from a cache calls `pack` again, to rebuild the small structs that point to
 * packed bytes. In such a replay, the inputs that it replaces have no data, and packing_allocate
 * gives memory that is filled already, and read-only. */
struct Packing {
    Node *node; /* set node->packed, and node->packed_inputs to let the originals go */
    Store *store;
    const Kernels *kernels;
    onnxrun_precision precision;
    bool optimize;
    int64_t weight_count; /* the elements of all the model's constants */
    Region scratch;       /* released when `pack` returns */
    bool is_replay;
    ThreadPool *threads; /* NULL while other nodes keep them busy */

    /* For runtime/weights.c. */
    struct Slab *slab;
    struct KeptWeights **log; /* where the next record is, or goes */
    bool lacks_memory;
};

/* The node's input if it is a constant, or NULL. */
const Tensor *packing_constant(const Packing *packing, int index);

/* Uninitialised, aligned memory for packed weights, which lives as long as the model; or NULL with
 * the error set. A cache keeps it, so it must hold no pointers. */
void *packing_allocate(Packing *packing, int64_t count, size_t item_size);

/* For what `pack` learns from the values of weights: gives `finding` back. A replay cannot look at
 * them, so there it ignores its argument, and gives what was found the first time. */
int packing_remember(Packing *packing, int finding);
