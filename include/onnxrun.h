/* onnxrun: load ONNX models and run them. This is the whole public interface.
 *
 * A model is immutable, and any number of threads and sessions may share it. A session serves one
 * thread at a time. The library never prints, never aborts and needs no global set-up.
 *
 * Every function that can fail returns a status and, when `error` is not NULL, describes the cause
 * there. Options may be NULL for the defaults. Otherwise zero the struct, set `size` to its sizeof
 * (which lets it grow in later versions) and set the fields you need; zero is always the default.
 */
#ifndef ONNXRUN_H
#define ONNXRUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ONNXRUN_VERSION "0.1.0"
#define ONNXRUN_API __attribute__((visibility("default")))

/* The version of the library that is linked. The string is static. */
ONNXRUN_API const char *onnxrun_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum onnxrun_status {
    ONNXRUN_OK = 0,
    ONNXRUN_INVALID_ARGUMENT, /* the call breaks a rule of this header */
    ONNXRUN_INVALID_MODEL,    /* the file is damaged, or breaks a rule of ONNX */
    ONNXRUN_INVALID_INPUT,    /* a type, shape or value does not fit the model or an operator */
    ONNXRUN_UNSUPPORTED,      /* valid ONNX that this build cannot run */
    ONNXRUN_LIMIT_EXCEEDED,   /* past one of the documented limits */
    ONNXRUN_OUT_OF_MEMORY,
    ONNXRUN_SYSTEM_ERROR, /* a file, a thread or the GPU could not be had */
    ONNXRUN_CANCELLED
} onnxrun_status;

/* Written only on failure. The message may quote names from the model, byte for byte. */
typedef struct onnxrun_error {
    onnxrun_status status;
    char message[2048];
} onnxrun_error;

/* ---- Values ---------------------------------------------------------------------------------- */

/* The numbers are those of ONNX's TensorProto.DataType. A bool is one byte, 0 or 1. The 6-, 4-
 * and 2-bit types take one byte per element, in its low bits, as in ml_dtypes. */
typedef enum onnxrun_type {
    ONNXRUN_UNDEFINED = 0,
    ONNXRUN_FLOAT32 = 1,
    ONNXRUN_UINT8 = 2,
    ONNXRUN_INT8 = 3,
    ONNXRUN_UINT16 = 4,
    ONNXRUN_INT16 = 5,
    ONNXRUN_INT32 = 6,
    ONNXRUN_INT64 = 7,
    ONNXRUN_STRING = 8, /* elements are onnxrun_string */
    ONNXRUN_BOOL = 9,
    ONNXRUN_FLOAT16 = 10,
    ONNXRUN_FLOAT64 = 11,
    ONNXRUN_UINT32 = 12,
    ONNXRUN_UINT64 = 13,
    ONNXRUN_COMPLEX64 = 14,
    ONNXRUN_COMPLEX128 = 15,
    ONNXRUN_BFLOAT16 = 16,
    ONNXRUN_FLOAT8_E4M3FN = 17,
    ONNXRUN_FLOAT8_E4M3FNUZ = 18,
    ONNXRUN_FLOAT8_E5M2 = 19,
    ONNXRUN_FLOAT8_E5M2FNUZ = 20,
    ONNXRUN_UINT4 = 21,
    ONNXRUN_INT4 = 22,
    ONNXRUN_FLOAT4_E2M1 = 23,
    ONNXRUN_FLOAT8_E8M0 = 24,
    ONNXRUN_UINT2 = 25,
    ONNXRUN_INT2 = 26,
    ONNXRUN_FLOAT6_E2M3 = 27,
    ONNXRUN_FLOAT6_E3M2 = 28
} onnxrun_type;

/* UTF-8 that may hold NULs and need not end in one. */
typedef struct onnxrun_string {
    const char *bytes;
    size_t length;
} onnxrun_string;

/* An optional that holds something is just that thing. */
typedef enum onnxrun_kind {
    ONNXRUN_TENSOR = 0,
    ONNXRUN_SEQUENCE, /* rank is 1, and data points to shape[0] onnxrun_value items */
    ONNXRUN_MAP,      /* like a sequence of two 1-D tensors: the keys, then the values */
    ONNXRUN_NONE      /* an empty optional */
} onnxrun_kind;

/* Where a model computes, or whose memory a tensor of numbers lies in. */
typedef enum onnxrun_device { ONNXRUN_DEVICE_CPU = 0, ONNXRUN_DEVICE_CUDA } onnxrun_device;

/* A description of memory that it does not own. Tensors are row-major, without gaps, and aligned to
 * their element size. */
typedef struct onnxrun_value {
    onnxrun_type type;
    int rank;
    const int64_t *shape;
    const void *data;
    onnxrun_kind kind;
    onnxrun_device
        device; /* of the data; the CPU or the model's. The shape is always on the CPU. */
} onnxrun_value;

/* The type's name as NumPy and ml_dtypes spell it (static), and its bytes per element. An unknown
 * type is "undefined" and has size 0. Thread-safe. */
ONNXRUN_API const char *onnxrun_type_name(onnxrun_type type);
ONNXRUN_API size_t onnxrun_type_size(onnxrun_type type);

/* Converts `count` numbers as ONNX's Cast does. The buffers must not overlap. Thread-safe. */
ONNXRUN_API onnxrun_status onnxrun_convert(void *to, onnxrun_type to_type, const void *from,
                                           onnxrun_type from_type, size_t count,
                                           onnxrun_error *error);

typedef enum onnxrun_proto {
    ONNXRUN_TENSOR_PROTO = 0,
    ONNXRUN_SEQUENCE_PROTO,
    ONNXRUN_OPTIONAL_PROTO
} onnxrun_proto;

/* Decodes a serialised ONNX value, as found in test data sets. The result owns a copy of all that
 * it points to; give it to onnxrun_value_release, which also accepts NULL. Thread-safe. */
ONNXRUN_API onnxrun_status onnxrun_value_parse(const void *bytes, size_t size, onnxrun_proto proto,
                                               onnxrun_value **value, onnxrun_error *error);
ONNXRUN_API void onnxrun_value_release(onnxrun_value *value);

/* ---- Memory ---------------------------------------------------------------------------------- */

/* Replaces the system allocator. `allocate` returns memory aligned to 64 bytes, or NULL. Both may
 * be called from any thread that uses the library, until all that they served is released. */
typedef struct onnxrun_allocator {
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *memory, size_t size);
    void *context;
} onnxrun_allocator;

/* ---- Custom operators ------------------------------------------------------------------------ */

/* One execution of a node. It and all that it lends last until `run` returns. */
typedef struct onnxrun_call onnxrun_call;

/* An operator that the library lacks. `run` is called on the thread that runs a session, so several
 * threads may be in it at once. Inputs are tensors, or ONNXRUN_NONE where the node leaves one out.
 * It makes each output with onnxrun_call_output, or writes `error->message` and returns a failure.
 */
typedef struct onnxrun_custom_operator {
    const char *domain, *name;
    onnxrun_status (*run)(void *context, onnxrun_call *call, const onnxrun_value *inputs,
                          size_t input_count, size_t output_count, onnxrun_error *error);
    void *context; /* must outlive the model */
} onnxrun_custom_operator;

/* Makes output `index` a tensor of numbers, and sets `data` to its uninitialised elements, which
 * the session owns. A failure is already described in the `error` that `run` was given. */
ONNXRUN_API onnxrun_status onnxrun_call_output(onnxrun_call *call, size_t index, onnxrun_type type,
                                               int rank, const int64_t *shape, void **data);

/* The node's attribute, or ONNXRUN_NONE. Numbers and strings come as int64, float32 or string
 * tensors, of rank 0 or, for a list, rank 1. The model owns them. */
ONNXRUN_API onnxrun_value onnxrun_call_attribute(const onnxrun_call *call, const char *name);

/* ---- Models ---------------------------------------------------------------------------------- */

typedef struct onnxrun_model onnxrun_model;

typedef enum onnxrun_precision {
    ONNXRUN_PRECISION_FLOAT32 = 0,
    ONNXRUN_PRECISION_BFLOAT16, /* matrix and convolution products in bf16, with f32 sums */
    ONNXRUN_PRECISION_TF32      /* the same in TF32 on a GPU, where bf16 also means this */
} onnxrun_precision;

/* Fixes the size of the inputs' dynamic dimensions that have this name, or this denotation (such as
 * "DATA_BATCH", in either case). One that fits no dimension is ignored. */
typedef struct onnxrun_dimension {
    const char *name;
    int64_t size;
    bool by_denotation;
} onnxrun_dimension;

/* Nothing here needs to outlive the call to load, except the contexts of callbacks. */
typedef struct onnxrun_model_options {
    size_t size;
    bool no_optimize;   /* no rewrites after lowering */
    bool cann_strict;   /* lower Clip exactly as CANN's parser plugin does */
    bool describe_only; /* stop after lowering: the model has a graph to look at, and cannot run */
    onnxrun_precision precision;
    /* "generic", "avx2", "avx512" or "neon". Default: the best that the processor has. */
    const char *instruction_set;
    /* Where a model loaded from memory finds its external data. Without it, such data is refused.
     */
    const char *external_data_folder;
    /* Names of intermediate values to append to the outputs. */
    const char *const *extra_outputs;
    size_t extra_output_count;
    onnxrun_allocator allocator;
    size_t memory_limit; /* in bytes, for the weights. Default: 7/8 of the machine's memory. */
    const onnxrun_custom_operator *custom_operators;
    size_t custom_operator_count;
    onnxrun_device device; /* CUDA loads the optional back end */
    int gpu;               /* which, by CUDA's numbering */
    const onnxrun_dimension *dimensions;
    size_t dimension_count;
    /* Reads an opset past the newest that is known as that one, although operators may have changed
     * their meaning since. Default: such a model is ONNXRUN_UNSUPPORTED. */
    bool try_newer_opset;
    /* That read and pack the weights, and end with the load. Default: as for a session; but with
     * the host's allocator, which they would call, only the caller. */
    int threads;
    /* Keeps the prepared model there, and maps it: later loads take a few milliseconds, and
     * processes share its weights. The folder is made if need be. Results are the same bits. */
    const char *cache_folder;
    size_t cache_limit; /* in bytes, for all of this user's entries there. Default: 16 GiB. */
} onnxrun_model_options;

/* Loads a model. Afterwards it depends on neither the file nor `bytes`. Thread-safe. */
ONNXRUN_API onnxrun_status onnxrun_model_load(const char *path,
                                              const onnxrun_model_options *options,
                                              onnxrun_model **model, onnxrun_error *error);
ONNXRUN_API onnxrun_status onnxrun_model_load_memory(const void *bytes, size_t size,
                                                     const onnxrun_model_options *options,
                                                     onnxrun_model **model, onnxrun_error *error);

/* A cache that cannot be used fails no load. This says why the model is not mapped from its
 * `cache_folder`, or is NULL. The model owns the text. Thread-safe. */
ONNXRUN_API const char *onnxrun_model_cache_problem(const onnxrun_model *model);

/* Gives up the caller's reference. Sessions keep their model alive. Accepts NULL. Thread-safe. */
ONNXRUN_API void onnxrun_model_release(onnxrun_model *model);

/* An input or output as the model declares it. For a sequence, type and shape are its items'. */
typedef struct onnxrun_port {
    const char *name;
    onnxrun_kind kind;
    onnxrun_type type;                   /* ONNXRUN_UNDEFINED if not declared */
    int rank;                            /* -1 if not declared; an input of rank 0 takes any */
    const int64_t *shape;                /* -1 for a dynamic dimension */
    const char *const *dimension_names;  /* `rank` entries, NULL where there is no name */
    bool optional;                       /* has ONNX's optional type: it may be ONNXRUN_NONE */
    bool has_default;                    /* has an initializer, and may be left out */
    onnxrun_type key_type;               /* of a map */
    const struct onnxrun_port *contents; /* a sequence's items or a map's values; else NULL */
} onnxrun_port;

/* The inputs that must be given come first, in the model's order, then those with a default.
 * The model owns the ports. An index past the end gives NULL. Thread-safe. */
ONNXRUN_API size_t onnxrun_model_input_count(const onnxrun_model *model);
ONNXRUN_API size_t onnxrun_model_output_count(const onnxrun_model *model);
ONNXRUN_API const onnxrun_port *onnxrun_model_input(const onnxrun_model *model, size_t index);
ONNXRUN_API const onnxrun_port *onnxrun_model_output(const onnxrun_model *model, size_t index);

/* What a model says about itself, such as the names of its classes. Absent texts are empty, and
 * each ends at its first NUL. */
typedef struct onnxrun_metadata {
    const char *producer, *domain, *description, *graph_name;
    int64_t version;
    size_t property_count;
    const char *const *keys, *const *values; /* of ONNX's metadata_props, in their order */
    const char *graph_description;
} onnxrun_metadata;

/* The model owns it. Thread-safe. */
ONNXRUN_API const onnxrun_metadata *onnxrun_model_metadata(const onnxrun_model *model);

/* ---- Thread pools ---------------------------------------------------------------------------- */

/* Worker threads that sessions of any models may share, and run on at the same time. A session that
 * finds them busy computes on its caller's thread until they are free, with the same results. */
typedef struct onnxrun_thread_pool onnxrun_thread_pool;

typedef struct onnxrun_thread_pool_options {
    size_t size;
    int threads; /* counting the caller of a run. Default: as for a session. */
    onnxrun_allocator allocator;
} onnxrun_thread_pool_options;

/* Releasing gives up the caller's reference, and accepts NULL. Sessions keep their pool alive. All
 * three are thread-safe. */
ONNXRUN_API onnxrun_status onnxrun_thread_pool_create(const onnxrun_thread_pool_options *options,
                                                      onnxrun_thread_pool **pool,
                                                      onnxrun_error *error);
ONNXRUN_API void onnxrun_thread_pool_release(onnxrun_thread_pool *pool);
ONNXRUN_API int onnxrun_thread_pool_size(const onnxrun_thread_pool *pool);

/* ---- Sessions -------------------------------------------------------------------------------- */

typedef struct onnxrun_session onnxrun_session;

typedef struct onnxrun_session_options {
    size_t size;
    int threads;  /* Default: the physical cores within the affinity mask and cgroup quota. */
    bool profile; /* time every step: see onnxrun_session_profile */
    /* One allocation per value instead of an arena, so that sanitizers can see overruns. */
    bool separate_allocations;
    onnxrun_allocator allocator; /* Default: the model's. */
    size_t memory_limit;         /* in bytes. Default: 7/8 of the machine's, less the weights. */
    bool device_outputs;         /* leave tensors of numbers in the memory of the model's device */
    bool runs_once; /* a hint: prepare nothing that only later runs would repay. Same results. */
    /* Makes the session's runs repeatable where random operators have no seed of their own.
     * Default: they draw from the system. */
    uint64_t seed;
    onnxrun_thread_pool *thread_pool; /* in place of `threads`. Default: a pool of its own. */
} onnxrun_session_options;

/* Thread-safe. Releasing accepts NULL, and ends the life of outputs that were not kept. */
ONNXRUN_API onnxrun_status onnxrun_session_create(onnxrun_model *model,
                                                  const onnxrun_session_options *options,
                                                  onnxrun_session **session, onnxrun_error *error);
ONNXRUN_API void onnxrun_session_release(onnxrun_session *session);

/* Runs the model. inputs[i] feeds input i and is only borrowed for the call. An input with a
 * default may be left off the end, or be a tensor of type ONNXRUN_UNDEFINED. `output_count` is the
 * model's. The session owns what `outputs` point to until its next run ends, so they may be fed to
 * that run. After a failure the session is still usable. A GPU starts after the work that is queued
 * on CUDA's default stream, and has finished when this returns. */
ONNXRUN_API onnxrun_status onnxrun_run(onnxrun_session *session, const onnxrun_value *inputs,
                                       size_t input_count, onnxrun_value *outputs,
                                       size_t output_count, onnxrun_error *error);

/* Makes later runs compute only the outputs i with wanted[i] set, and only the nodes that those
 * need. The others come back as ONNXRUN_NONE, and their buffers are left alone. `count` is the
 * model's output count; NULL selects all again. Changing between a few selections keeps their
 * plans. */
ONNXRUN_API onnxrun_status onnxrun_session_select_outputs(onnxrun_session *session,
                                                          const bool *wanted, size_t count,
                                                          onnxrun_error *error);

typedef struct onnxrun_buffer {
    void *data;
    size_t size;
    onnxrun_device device;
} onnxrun_buffer;

/* As onnxrun_run, but output i is written to buffers[i] unless its data is NULL. Buffers are for
 * tensors of numbers, are aligned to the element size, and do not overlap each other. One that is
 * too small is an error that states the size needed. On the CPU one may overlap an input, which the
 * model still reads as it was; a GroupQueryAttention whose past is its present copies nothing. */
ONNXRUN_API onnxrun_status onnxrun_run_into(onnxrun_session *session, const onnxrun_value *inputs,
                                            size_t input_count, const onnxrun_buffer *buffers,
                                            onnxrun_value *outputs, size_t output_count,
                                            onnxrun_error *error);

typedef struct onnxrun_window_options {
    size_t size;
    int rank;         /* 1 to 3: the window slides over so many of the last axes */
    int64_t shape[3]; /* its first `rank` entries */
    double overlap;   /* the share that neighbours have in common: from 0, and below 1 */
    bool argmax;      /* drop the channel axis, and give the index of the largest channel */
    /* Called after each window, on the thread that runs. Of the session it may only cancel. */
    void (*progress)(void *context, int64_t done, int64_t total);
    void *context;
} onnxrun_window_options;

/* As onnxrun_run, but runs the model on windows of input 0, and of all inputs whose last axes have
 * its sizes, and blends their outputs with Gaussian weights. Inputs and outputs are tensors on the
 * CPU. The last axes of each output must be the window's, or a multiple or whole fraction of them.
 * Cancelling and the time limit apply to the whole call. */
ONNXRUN_API onnxrun_status onnxrun_run_windows(onnxrun_session *session,
                                               const onnxrun_value *inputs, size_t input_count,
                                               const onnxrun_window_options *options,
                                               onnxrun_value *outputs, size_t output_count,
                                               onnxrun_error *error);

/* Keeps the data (not the shape) of an output of the last run alive, without a copy, past later
 * runs and past the session. For a sequence or map, that is the data of all its items. Gives NULL
 * for a tensor of strings and for an output in the caller's buffer. The caller may then write to
 * that data. Any thread may release it; NULL is accepted. */
typedef struct onnxrun_kept onnxrun_kept;
ONNXRUN_API onnxrun_kept *onnxrun_output_keep(onnxrun_session *session, size_t index);
ONNXRUN_API void onnxrun_kept_release(onnxrun_kept *kept);

/* Makes the run in progress end soon with ONNXRUN_CANCELLED; no later run is affected. This is the
 * one session function that another thread, or a signal handler, may call at any time. */
ONNXRUN_API void onnxrun_session_cancel(onnxrun_session *session);

/* Cancels each later run that takes longer than `seconds`, give or take 10 ms. 0 lifts the limit.
 */
ONNXRUN_API void onnxrun_session_limit_time(onnxrun_session *session, double seconds);

/* Has each later run call `should_cancel` every 20 ms or so, on the thread that called the run, and
 * end with ONNXRUN_CANCELLED if that returns true. One that is slow is called less often, down to
 * twice a second. It may use other sessions, but of this one only cancel. NULL ends the polling. */
ONNXRUN_API void onnxrun_session_poll(onnxrun_session *session,
                                      bool (*should_cancel)(void *context), void *context);

/* Returns plans, the arena and the last outputs to the allocator. The next run rebuilds them. */
ONNXRUN_API void onnxrun_session_trim(onnxrun_session *session);

/* ---- State ----------------------------------------------------------------------------------- */

enum { ONNXRUN_NO_AXIS = -1 };

/* From now on the session keeps that output of each run, and feeds it to that input of the next.
 * Runs leave the input out, as one with a default, and the output comes back as ONNXRUN_NONE. A run
 * that fails or is cancelled leaves all state as it was.
 *
 * `axis` is the one along which it grows, as a KV cache does; with ONNXRUN_NO_AXIS it keeps its
 * shape. `initial` is a tensor of numbers on the CPU, and is copied; with NULL data it is all
 * zeros. A second call for the same pair only replaces the value. The first selects all outputs
 * again.
 *
 * GroupQueryAttention's float32 keys and values may both be given float16 values. They are then
 * rounded to that as they join the cache, which halves it and changes the results. */
ONNXRUN_API onnxrun_status onnxrun_session_keep_state(onnxrun_session *session, size_t input,
                                                      size_t output, int axis,
                                                      const onnxrun_value *initial,
                                                      onnxrun_error *error);

/* Keeps only the first `length` positions of every state. It changes nothing, and fails, if one is
 * shorter than that or has no axis. */
ONNXRUN_API onnxrun_status onnxrun_session_rewind(onnxrun_session *session, int64_t length,
                                                  onnxrun_error *error);

/* The state that feeds that input. The session owns it, until the next call that runs or changes
 * state. A cache has to move to be dense, so this is not for every token. */
ONNXRUN_API onnxrun_status onnxrun_session_read_state(onnxrun_session *session, size_t input,
                                                      onnxrun_value *value, onnxrun_error *error);

/* ---- Looking inside -------------------------------------------------------------------------- */

typedef struct onnxrun_graph onnxrun_graph;

typedef struct onnxrun_node {
    const char *name;
    const char *op;
    const char *domain; /* "" for ONNX's own */
    bool supported;
    size_t input_count, output_count, subgraph_count;
    const char *const *inputs; /* "" for an absent one */
    const char *const *outputs;
    const onnxrun_graph *subgraphs;
} onnxrun_node;

struct onnxrun_graph {
    const char *name; /* for a subgraph, the attribute that holds it */
    size_t node_count;
    const onnxrun_node *nodes; /* in execution order */
    uint64_t parameter_count, parameter_bytes;
};

/* The graph as the parser lowered it, owned by the model. NULL unless the model was loaded with
 * describe_only. Thread-safe. */
ONNXRUN_API const onnxrun_graph *onnxrun_model_graph(const onnxrun_model *model);

typedef struct onnxrun_step {
    const char *nodes;  /* the names of the ONNX nodes that it computes, joined by " + " */
    const char *op;     /* their operators, likewise */
    const char *kernel; /* the implementation that was chosen */
    double start_seconds, seconds;
    double flops, bytes; /* the work by the operator's definition; the size of its operands */
} onnxrun_step;

typedef struct onnxrun_profile {
    size_t step_count;
    const onnxrun_step *steps; /* in the order they ran; empty without the profile option */
    size_t arena_bytes;        /* the memory planned for intermediate values */
} onnxrun_profile;

/* Describes the last run. The session owns the steps until its next run starts. */
ONNXRUN_API onnxrun_profile onnxrun_session_profile(const onnxrun_session *session);

typedef struct onnxrun_plan {
    size_t arena_bytes;
    bool complete; /* false if it ends at control flow, or at a shape that depends on data */
} onnxrun_plan;

/* Plans a run on these inputs as far as that is possible without running, and keeps the plan for
 * later runs. It reads the data only of inputs with at most 128 elements. */
ONNXRUN_API onnxrun_status onnxrun_session_plan(onnxrun_session *session,
                                                const onnxrun_value *inputs, size_t input_count,
                                                onnxrun_plan *plan, onnxrun_error *error);

/* An output as the model declares it, with the type, rank, sizes and dimension names that it leaves
 * open filled in where they follow from the inputs' declarations. They are found by tracing shapes
 * for several sizes of the dynamic dimensions, up to control flow or shapes that depend on data.
 * The session owns the port. */
ONNXRUN_API onnxrun_status onnxrun_session_infer_output(onnxrun_session *session, size_t index,
                                                        const onnxrun_port **port,
                                                        onnxrun_error *error);

typedef struct onnxrun_operator {
    const char *domain, *name;
    int first_opset, last_opset;
    uint32_t types; /* bit 1 << type for each type of its main operand; 0 if `lowered` decides */
    bool lowered;   /* the parser rewrites it into other operators */
} onnxrun_operator;

/* Lists the supported operators, in no particular order: false past the last one. The strings are
 * static. Thread-safe. */
ONNXRUN_API bool onnxrun_operator_at(size_t index, onnxrun_operator *entry);

#ifdef __cplusplus
}
#endif

#endif
