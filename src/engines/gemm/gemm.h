/* The GEMM engine: chooses a kernel (kernels/gemm/gemm.h) for a matrix, feeds it the matrix to
 * pack, and tiles whole products over it.
 *
 * To multiply a block on the calling thread, fill a GemmBlock and call kernel->multiply. For a
 * whole product of any types and strides, with threads and an epilogue, use a GemmProduct. */
#pragma once

#include "engines/gemm/epilogue.h"
#include "engines/gemm/matrix.h"

/* NR. */
static inline int64_t gemm_panel_columns(const GemmKernel *kernel) { return 2 * kernel->lanes; }

/* ---- Plain kernels, for operands that change in every run ------------------------------------ */

/* For operands that are stored as `type`, one of TYPES_FLOAT. */
static inline const GemmKernel *gemm_plain_kernel(const Kernels *kernels, DataType type) {
    return type == ONNXRUN_FLOAT64 ? kernels->gemm->float64 : kernels->gemm->float32;
}

/* The size of a packed matrix; it saturates. */
int64_t gemm_packed_bytes(const GemmKernel *kernel, int64_t k, int64_t columns);

/* Packs B on the calling thread. It is as for gemm_source, with one axis of columns. */
void gemm_pack(const Kernels *kernels, const GemmKernel *kernel, void *packed, const Tensor *b);

/* ---- Any kernel, for weights ----------------------------------------------------------------- */

typedef struct TensorSource {
    GemmSource source;
    const Kernels *kernels;
    const Tensor *b;
    int column_axes;
    ThreadPool *threads; /* that share the writing of panels, or NULL */
} TensorSource;

/* B may have any real type, strides and alignment, and must outlive the result. Its last one or two
 * axes are the columns, the one before is k, and any others are taps. A is taken to have B's type,
 * and no flag is set. */
TensorSource gemm_source(const Kernels *kernels, const Tensor *b, int column_axes);

/* What the options permit for constant weights. */
unsigned gemm_flags(const Packing *packing);

/* The first kernel that accepts the source; or, unless that is NULL, the first behind `after`. */
const GemmKernel *gemm_choose(const Kernels *kernels, const GemmSource *source,
                              const GemmKernel *after);

typedef struct GemmWeights {
    const GemmKernel *kernel;
    GemmLayout layout;
    const void *packed;
} GemmWeights;

/* Chooses and measures, but leaves the packing to the caller. */
GemmWeights gemm_describe_weights(const Kernels *kernels, const GemmSource *source);

/* For `pack`: packs the source into the model's memory, in the best format that it suits. */
Status gemm_pack_weights(Packing *packing, const GemmSource *source, const GemmWeights **result);

/* The same for a matrix of floats without gaps, from the node's input 1, as MatMul's is. */
Status gemm_pack_float_weights(Packing *packing, const Tensor *b, const GemmWeights **result);

/* ---- Whole products -------------------------------------------------------------------------- */

/* C = A B + bias, and then the epilogue. */
typedef struct GemmProduct {
    Tensor a, b, c;      /* matrices; planning does not look at their data */
    GemmWeights weights; /* `packed` is not needed for planning either */
    bool packs_b;        /* `b` is packed on the way, and `weights` only names a plain kernel */
    const void *bias;    /* of the kernel's c_type, one per column, or NULL */
    const Epilogue *epilogue; /* or NULL */
    int64_t first_row;        /* which of the epilogue's rows is the first of C */

    /* Set by gemm_product_plan. */
    int64_t block_rows, block_columns, block_k;
    int64_t task_count;
    int64_t packed_a_offset, c_offset, totals_offset, kernel_offset; /* in scratch */
    size_t scratch_size;
} GemmProduct;

/* Splits the product into tasks: enough for `threads` if it is large. The split changes no bit. */
void gemm_product_plan(GemmProduct *product, int threads);

/* For `prepare`: takes the call's chain as the epilogue, plans, and sets the call's scratch and
 * label. `has_bias` is as for epilogue_prepare. */
Status gemm_product_prepare(Call *call, GemmProduct *product, bool has_bias, int threads);

/* All tasks, on the session's threads. call->scratch_size must cover product->scratch_size. */
void gemm_product_run(const Call *call, const GemmProduct *product);

/* The same for `count` products of one plan. `select` points a copy of it at one's operands. */
typedef void GemmSelector(const void *context, int64_t index, GemmProduct *product);
void gemm_product_run_batch(const Call *call, const GemmProduct *product, int64_t count,
                            GemmSelector *select, const void *context);
