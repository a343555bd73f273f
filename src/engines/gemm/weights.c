/* A constant B: chooses its form, packs it once for a model, and multiplies blocks by it. */
#include "engines/gemm/weights.h"
#include "base/machine.h"
#include "engines/copy/copy.h"
#include "kernels/gemm/halves.h"

enum {
    /* Of a slice: whole vectors, and whole groups of three. */
    SLICE_UNIT = 48,
    /* In a smaller matrix, staging a row of A or finishing its sums costs what pairing saves. */
    MIN_PAIRED_DEPTH = 48,
    MIN_PAIRED_COLUMNS = 96,
    /* A model with more weights than this reads them from memory in each run. Halves take half as
     * long to read, while widening them costs as much as six rows of A for each block of it. */
    MOST_CACHED_WEIGHTS = 1 << 24,
    /* Balancing needs a whole slice in float32, which for a vocabulary would outweigh the saving.
     */
    MAX_BALANCED_HALVES_COLUMNS = 1 << 14,
    /* Otherwise this many columns at a time pass through float32 on their way to halves. */
    NARROWED_COLUMNS = 128,
    /* Up to so many rows of A, halves are widened again for each. */
    MAX_SEPARATE_ROWS = 4,
};

int64_t gemm_slice_depth(int64_t k) {
    return round_up(divide_up(k, divide_up(k, MAX_HALVES_DEPTH)), SLICE_UNIT);
}

/* ---- Packing ---- */

static DataType choose_halves(const Packing *packing, const GemmKernel *kernel, const Tensor *b) {
    const HalvesKernels *halves = packing->kernels->halves;
    if (!packing->optimize || !halves->narrowest || kernel->type != ONNXRUN_FLOAT32 ||
        packing->weight_count <= MOST_CACHED_WEIGHTS) {
        return ONNXRUN_UNDEFINED;
    }
    DataType type =
        b->type == ONNXRUN_FLOAT32 ? halves->narrowest(b->data, tensor_count(b)) : b->type;
    return type == ONNXRUN_FLOAT32 ? ONNXRUN_UNDEFINED : type;
}

bool gemm_can_pair(const Packing *packing, const GemmKernel *kernel) {
    return packing->optimize && packing->kernels->paired->multiply &&
           machine_has(CPU_SEPARATE_ADDERS) && kernel->type == ONNXRUN_FLOAT32;
}

static bool suits_pairing(const Packing *packing, const GemmKernel *kernel, const Tensor *b,
                          const GemmWeights *weights) {
    return gemm_can_pair(packing, kernel) && b->shape[0] >= MIN_PAIRED_DEPTH &&
           b->shape[1] >= MIN_PAIRED_COLUMNS &&
           (!weights->halves || b->shape[1] <= MAX_BALANCED_HALVES_COLUMNS);
}

PairedScales *gemm_allocate_scales(const Packing *packing, int64_t count, int64_t k,
                                   int64_t columns) {
    int64_t width = round_up(columns, packing->kernels->lanes);
    PairedScales *scales = packing_allocate(packing, count, sizeof *scales);
    float *terms = packing_allocate(packing, count * (2 * width + k), sizeof *terms);
    if (!scales || !terms) {
        return NULL;
    }
    for (int64_t index = 0; index < count; index++, terms += 2 * width + k) {
        scales[index] = (PairedScales){terms + 2 * width, terms, terms + width};
    }
    return scales;
}

static Status allocate_slices(const Packing *packing, const Tensor *b, GemmWeights *weights) {
    int64_t k = gemm_slice_depth(b->shape[0]);
    weights->slices = gemm_allocate_scales(packing, divide_up(b->shape[0], k), k, b->shape[1]);
    return weights->slices ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

/* `floats` has room for `step` columns, and is left with the last of them. */
static void pack_halves(const Kernels *kernels, uint16_t *halves, DataType type,
                        const Tensor *slice, float *floats, int64_t step) {
    int64_t k = slice->shape[0];
    for (int64_t column = 0; column < slice->shape[1]; column += step) {
        Tensor part = matrix_part(slice, 0, column, k, minimum(slice->shape[1] - column, step));
        gemm_pack(kernels, kernels->gemm_float32, floats, &part);
        convert_elements(kernels, halves + column * k, type, floats, ONNXRUN_FLOAT32,
                         k * round_up(part.shape[1], kernels->lanes));
    }
}

/* Sets weights->slices to NULL if one of them cannot be balanced. Halves are stored unscaled. */
static Status pack_slices(Packing *packing, const Tensor *b, void *panels, GemmWeights *weights) {
    const Kernels *kernels = packing->kernels;
    int64_t k = gemm_slice_depth(b->shape[0]);
    int64_t width = round_up(b->shape[1], kernels->lanes);
    int64_t step = weights->slices ? width : NARROWED_COLUMNS;
    float *floats =
        weights->halves ? region_allocate(&packing->scratch, k * step, sizeof *floats) : panels;
    if (!floats) {
        return error_out_of_memory(packing->store->error);
    }
    for (int64_t first = 0; first < b->shape[0]; first += k) {
        Tensor slice = matrix_part(b, first, 0, minimum(b->shape[0] - first, k), b->shape[1]);
        if (weights->halves) {
            pack_halves(kernels, (uint16_t *)panels + first * width, weights->halves, &slice,
                        floats, step);
        } else if (weights->slices) {
            floats = (float *)panels + first * width;
            gemm_pack(kernels, kernels->gemm_float32, floats, &slice);
        }
        if (weights->slices && !kernels->paired->balance(floats, slice.shape[0], b->shape[1],
                                                         &weights->slices[first / k])) {
            weights->slices = NULL;
        }
    }
    return ONNXRUN_OK;
}

Status gemm_pack_weights(Packing *packing, const Tensor *b, const GemmWeights **result) {
    const GemmKernel *kernel = gemm_select(packing->kernels, b->type, packing->precision);
    DataType halves = choose_halves(packing, kernel, b);
    int64_t size = gemm_packed_bytes(kernel, b->shape[0], b->shape[1]) / (halves ? 2 : 1);
    GemmWeights *weights = store_allocate(packing->store, 1, sizeof *weights);
    void *panels = packing_allocate(packing, size, 1);
    if (!weights || !panels) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *weights = (GemmWeights){.panels = panels, .halves = halves};
    TRY(suits_pairing(packing, kernel, b, weights) ? allocate_slices(packing, b, weights)
                                                   : ONNXRUN_OK);
    TRY(gemm_is_sliced(weights) ? pack_slices(packing, b, panels, weights) : ONNXRUN_OK);
    if (!gemm_is_sliced(weights)) {
        gemm_pack(packing->kernels, kernel, panels, b);
    }
    *result = weights;
    return ONNXRUN_OK;
}

/* ---- Multiplying ---- */

static void multiply_whole(const GemmProduct *product, GemmBlock block, int64_t k0,
                           int64_t column) {
    const GemmKernel *kernel = product->kernel;
    int64_t k = product->a.shape[1];
    block.b = (const char *)product->weights.panels + gemm_packed_bytes(kernel, k, column);
    block.b_rows = round_up(k, kernel->group);
    block.b_row = k0;
    block.b_upcoming =
        (const char *)block.b +
        (k0 + block.k < k ? gemm_packed_bytes(kernel, k0 + block.k, gemm_panel_columns(kernel))
                          : gemm_packed_bytes(kernel, k, block.columns));
    kernel->multiply(&block);
}

/* The panel of that column in the slice that starts at `k0`, or NULL past the last column. */
static const void *find_panel(const GemmProduct *product, int64_t k0, int64_t column) {
    int64_t width = round_up(product->c.shape[1], product->kernel->lanes);
    int64_t k = minimum(product->a.shape[1] - k0, product->block_k);
    int64_t size = product->weights.halves ? sizeof(uint16_t) : sizeof(float);
    return column < product->c.shape[1]
               ? (const char *)product->weights.panels + (k0 * width + column * k) * size
               : NULL;
}

static PairedScales scales_at(const GemmProduct *product, int64_t k0, int64_t column) {
    const PairedScales *slice = &product->weights.slices[k0 / product->block_k];
    return (PairedScales){slice->factors, slice->scales + column, slice->corrections + column};
}

static void multiply_halves(const Kernels *kernels, const GemmProduct *product, GemmBlock block,
                            int64_t k0, int64_t column, float *scratch) {
    const GemmKernel *kernel = product->kernel;
    const DataType type = product->weights.halves;
    int64_t done = 0;
    if (product->c.shape[0] <= MAX_SEPARATE_ROWS) {
        done = kernels->halves->multiply(&block, type);
        gemm_finish(kernel, gemm_columns(kernel, &block, 0, done));
    }
    for (; done < block.columns; done += gemm_panel_columns(kernel)) {
        GemmBlock panel = gemm_columns(kernel, &block, done, gemm_panel_columns(kernel));
        bool pairs = product->weights.slices;
        PairedScales scales = pairs ? scales_at(product, k0, column + done) : (PairedScales){0};
        kernels->halves->widen(scratch, find_panel(product, k0, column + done), type, block.k,
                               round_up(panel.columns, kernel->lanes), pairs ? &scales : NULL);
        panel.b = scratch;
        if (done + panel.columns < block.columns) {
            panel.b_upcoming = find_panel(product, k0, column + done + panel.columns);
        }
        if (pairs) {
            kernels->paired->multiply(&panel, &scales, false);
        } else {
            kernel->multiply(&panel);
        }
    }
}

void gemm_multiply_weights(const Kernels *kernels, const GemmProduct *product, GemmBlock block,
                           int64_t k0, int64_t column, void *scratch) {
    if (!gemm_is_sliced(&product->weights)) {
        multiply_whole(product, block, k0, column);
        return;
    }
    block.b = find_panel(product, k0, column);
    block.b_upcoming = k0 + block.k < product->a.shape[1]
                           ? find_panel(product, k0 + block.k, column)
                           : find_panel(product, 0, column + block.columns);
    if (product->weights.halves) {
        multiply_halves(kernels, product, block, k0, column, scratch);
        return;
    }
    PairedScales scales = scales_at(product, k0, column);
    kernels->paired->multiply(&block, &scales, product->c.shape[0] < MIN_PAIRED_ROWS);
}
