/* Every limit on what a model, an input or a file may ask for. docs/limits.md explains them to
 * users. It holds only numbers, so the command may include it too. */
#pragma once

#include <stdint.h>

enum {
    MAX_RANK = 16,
    MAX_THREADS = 256,
    /* Protobuf messages inside each other, as in ONNX's own loader. */
    MAX_MESSAGE_DEPTH = 100,
    /* If, Loop and Scan bodies inside each other, after functions are inlined. */
    MAX_GRAPH_DEPTH = 32,
    MAX_FUNCTION_DEPTH = 32,
    /* In all graphs together, after inlining and lowering. */
    MAX_NODES = 1000000,
    MAX_ATTRIBUTES = 64, /* of one node */
    /* Sequences and maps inside each other, in a value that a caller passes. */
    MAX_VALUE_DEPTH = 8,
    /* A tensor up to this size may be computed while planning, or join a plan's cache key. */
    MAX_PLAN_TIME_ELEMENTS = 128,
    /* Groups inside each other in a regular expression, and the steps of backtracking that each
     * byte of text may cost before a method with bounded time takes over. */
    MAX_REGEX_DEPTH = 64,
    MAX_REGEX_STEPS_PER_BYTE = 32,
    /* A pattern's length, and its classes such as (?i)\p{Lu}, each of which takes milliseconds. */
    MAX_REGEX_BYTES = 1 << 17,
    MAX_REGEX_FOLDED_PROPERTIES = 32,
    /* Plans kept for each segment of a graph; the least recently used one goes first. */
    MAX_CACHED_PLANS = 8,
    /* A longer stretch of a graph is planned in pieces, which keeps planning linear. */
    MAX_SEGMENT_STEPS = 2048,
    /* The dilated size, the stride and each pad of a convolution or pool, along one axis. */
    MAX_WINDOW_SIZE = 1 << 30,
    /* Input elements behind one point of GridSample: cubic in 6 dimensions, or linear in 12. */
    MAX_GRID_TAPS = 4096,
    /* RoiAlign's sampling_ratio. */
    MAX_ROI_SAMPLES = 256,
};

/* For a single dimension and for the bytes of a tensor. It leaves room to add a few such numbers,
 * or to scale one by an element size, without overflow. */
#define MAX_TENSOR_BYTES ((int64_t)1 << 46)

/* What constant folding may add to a model, and compute, beyond the size of its own weights. */
#define MAX_FOLDED_BYTES ((int64_t)64 << 20)
#define MAX_FOLDED_FLOPS 1e9

/* Protobuf's own limit: for a model without its weights, and for all that is read from a pipe. */
#define MAX_MESSAGE_BYTES ((int64_t)INT32_MAX)

/* The decoded form of a model may take this much, plus so many bytes for each byte of the file. */
#define MAX_DECODED_BYTES ((int64_t)16 << 20)
#define MAX_DECODED_RATIO 64

/* The size of function bodies, without their weights, counted once for each call. */
#define MAX_INLINED_BYTES ((int64_t)128 << 20)
/* The memory that inlining takes, which can be many times more. */
#define MAX_INLINING_MEMORY ((int64_t)512 << 20)

/* Sparse tensors together may expand to this much, plus so many bytes for each byte of values. */
#define MAX_SPARSE_BYTES ((int64_t)64 << 20)
#define MAX_SPARSE_RATIO 256

/* For all entries in a cache folder, unless an option says otherwise. */
#define DEFAULT_CACHE_BYTES ((int64_t)16 << 30)

/* The files that the command reads. */
enum {
    MAX_ARRAY_RANK = 64, /* NumPy's own */
    MAX_NPY_HEADER_BYTES = 1 << 16,
    MAX_NPZ_MEMBERS = 1 << 20,
    MAX_SUITE_BYTES = 4 << 20,
    /* libyaml takes quadratic time in both of these. */
    MAX_SUITE_DEPTH = 8,
    MAX_SUITE_ANCHORS = 256,
};
