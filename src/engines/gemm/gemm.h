/* The dot engine: packs operands for the microkernel (kernels/gemm/gemm.h) and tiles products over
 * it.
 *
 * To multiply a block on the calling thread, fill a GemmBlock and call kernel->multiply. For a
 * whole product of any types and strides, with threads and a fused chain, use a GemmProduct. */
#pragma once

#include "engines/gemm/epilogue.h"
#include "kernels/gemm/paired.h"

/* The kernel for operands that are stored as `type`, one of TYPES_FLOAT. */
const GemmKernel *gemm_select(const Kernels *kernels, DataType type, onnxrun_precision precision);

static inline int64_t gemm_panel_columns(const GemmKernel *kernel) { return 2 * kernel->lanes; }

/* A tensor of rank 2 over memory that it does not own. */
Tensor matrix_of(DataType type, const void *data, int64_t rows, int64_t columns, int64_t row_stride,
                 int64_t column_stride);

Tensor matrix_part(const Tensor *matrix, int64_t row, int64_t column, int64_t rows,
                   int64_t columns);

/* Copies between matrices of one shape and any real types and strides, on the calling thread. */
void matrix_convert(const Kernels *kernels, const Tensor *to, const Tensor *from);

/* The size of a packed matrix; it saturates. If `columns` is a multiple of gemm_panel_columns, it
 * is also where that column's panel starts in a wider matrix. */
int64_t gemm_packed_bytes(const GemmKernel *kernel, int64_t k, int64_t columns);

/* Packs B, of any real type, strides and alignment, on the calling thread. Its last two axes are
 * K, which is padded with zeros to the kernel's group, and the columns. Any axes before
 * them are taps. */
void gemm_pack(const Kernels *kernels, const GemmKernel *kernel, void *packed, const Tensor *b);

/* Applies the block's finish to sums that C already holds. */
void gemm_finish(const GemmKernel *kernel, GemmBlock block);

/* A packed B. Unless either of the last two is set, it is as gemm_pack left it; otherwise it is in
 * slices of K, each packed as a matrix of its own. */
typedef struct GemmWeights {
    const void *panels;
    const PairedScales *slices; /* for paired products (kernels/gemm/paired.h) */
    DataType halves;            /* the type of 16 bits that it is stored in without loss */
} GemmWeights;

/* For the kernel that gemm_select gives at the model's precision. `b` has no gaps. */
Status gemm_pack_weights(Packing *packing, const Tensor *b, const GemmWeights **result);

/* With fewer rows than this, the time goes to reading B, which a lone paired tile cannot fetch. */
enum { MIN_PAIRED_ROWS = 9 };

/* Whether the options, the processor and the kernel allow paired products. */
bool gemm_can_pair(const Packing *packing, const GemmKernel *kernel);

/* Uninitialised scales for `count` matrices of that size, or NULL with the error set. */
PairedScales *gemm_allocate_scales(const Packing *packing, int64_t count, int64_t k,
                                   int64_t columns);

/* C = A B + bias, and then the chain. */
typedef struct GemmProduct {
    const GemmKernel *kernel;
    Tensor a, b, c;           /* matrices; planning does not look at their data */
    GemmWeights weights;      /* without panels, `b` is packed block by block */
    const void *bias;         /* of the kernel's c_type, one per column, or NULL */
    const Epilogue *epilogue; /* or NULL */
    int64_t first_row;        /* which of the epilogue's rows is the first of C */
    /* For a B that is neither: multiplies the block by the panel from (k0, column) on. The scratch
     * has room for that panel. */
    void (*multiply_panel)(const Call *call, const struct GemmProduct *product, GemmBlock *block,
                           int64_t k0, int64_t column, void *scratch);

    /* Set by gemm_product_plan. */
    int64_t block_rows, block_columns, block_k;
    int64_t task_count;
    size_t scratch_size;
} GemmProduct;

/* Splits the product into tasks: enough for `threads` if it is large. The split changes no bit. */
void gemm_product_plan(GemmProduct *product, int threads);

/* For callers that spread several products over the threads: call the first before them all, and
 * the second for each task. A worker keeps the rows of A that it has staged for its next task. */
void gemm_product_begin(const Call *call, const GemmProduct *product);
void gemm_product_task(const Call *call, const GemmProduct *product, int64_t task, void *scratch);

/* All tasks, on the session's threads. call->scratch_size must cover product->scratch_size. */
void gemm_product_run(const Call *call, const GemmProduct *product);
