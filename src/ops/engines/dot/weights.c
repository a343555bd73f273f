/* Packs a constant B once for a model, for paired products where those pay. */
#include "base/machine.h"
#include "ops/engines/dot/dot.h"

enum {
    /* In a smaller matrix, staging a row of A or finishing its sums costs what pairing saves. */
    MIN_PAIRED_DEPTH = 48,
    MIN_PAIRED_COLUMNS = 96,
};

static bool suits_pairing(const Packing *packing, const DotKernel *kernel, const Tensor *b) {
    return packing->optimize && packing->kernels->paired->multiply &&
           machine_has(CPU_SEPARATE_ADDERS) && kernel->type == ONNXRUN_FLOAT32 &&
           b->shape[0] >= MIN_PAIRED_DEPTH && b->shape[1] >= MIN_PAIRED_COLUMNS;
}

/* Leaves weights->slices NULL if one of them cannot be balanced. */
static Status pack_slices(const Packing *packing, const Tensor *b, char *panels,
                          DotWeights *weights) {
    const DotKernel *kernel = packing->kernels->dot_float32;
    int64_t depth = dot_slice_depth(b->shape[0]);
    int64_t count = divide_up(b->shape[0], depth);
    int64_t columns = round_up(b->shape[1], kernel->lanes);
    PairedScales *slices = packing_allocate(packing, count, sizeof *slices);
    float *terms = packing_allocate(packing, count * (2 * columns + depth), sizeof *terms);
    if (!slices || !terms) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t index = 0; index < count; index++, terms += 2 * columns + depth) {
        int64_t first = index * depth;
        Tensor slice = matrix_part(b, first, 0, minimum(b->shape[0] - first, depth), b->shape[1]);
        float *packed = (float *)(panels + dot_packed_bytes(kernel, first, columns));
        slices[index] = (PairedScales){terms + 2 * columns, terms, terms + columns};
        dot_pack(packing->kernels, kernel, packed, &slice);
        if (!packing->kernels->paired->balance(packed, slice.shape[0], b->shape[1],
                                               &slices[index])) {
            return ONNXRUN_OK;
        }
    }
    weights->slices = slices;
    return ONNXRUN_OK;
}

Status dot_pack_weights(const Packing *packing, const Tensor *b, const DotWeights **result) {
    const DotKernel *kernel = dot_select(packing->kernels, b->type, packing->precision);
    DotWeights *weights = store_allocate(packing->store, 1, sizeof *weights);
    char *panels = packing_allocate(packing, dot_packed_bytes(kernel, b->shape[0], b->shape[1]), 1);
    if (!weights || !panels) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(suits_pairing(packing, kernel, b) ? pack_slices(packing, b, panels, weights) : ONNXRUN_OK);
    if (!weights->slices) {
        dot_pack(packing->kernels, kernel, panels, b);
    }
    weights->panels = panels;
    *result = weights;
    return ONNXRUN_OK;
}
