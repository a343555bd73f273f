/* The two formats of paired products (paired/paired.h): on float32 weights, and on 16-bit ones. */
#include "kernels/gemm/paired/paired.h"

#include <math.h>

#include "base/machine.h"

#if defined(KERNELS_AVX512)

extern const GemmKernel KERNEL_NAME(gemm_float32), KERNEL_NAME(gemm_half_weights);

enum {
    /* With no more rows, the time goes to reading B, which a lone paired tile cannot prefetch. */
    GEMV_ROWS = 8,
    /* In multiply-adds, what pairing adds for each row, each vector of it, and each of results. */
    ROW_COST = 20,
    PACK_COST = 10,
    RESULT_COST = 3,
    /* A wider matrix is a vocabulary, which meets one row at a time. */
    MAX_HALF_COLUMNS = 1 << 14,
};

/* Measured: three quarters of the third that pairs should save. */
#define MULTIPLY_COST 0.75F

static bool accepts(const GemmSource *source) {
    const unsigned needed = GEMM_MAY_PACK_A | GEMM_MAY_REARRANGE;
    const int64_t rows = panels_rows(source, 1);
    /* A panel of one vector saves nothing. */
    const int64_t vectors = divide_up(source->columns, LANES);
    const double saving = (1 - MULTIPLY_COST) * (double)rows * (double)(vectors - vectors % 2);
    const double packed = (double)source->taps * (double)divide_up(source->k, LANES);
    return (source->flags & needed) == needed && type_in(source->a_type, TYPES_SINGLE_OR_HALF) &&
           machine_has(CPU_SEPARATE_ADDERS) && rows <= GEMM_RUN * GEMM_FAN &&
           saving > ROW_COST + PACK_COST * packed + RESULT_COST * (double)vectors;
}

static bool accepts_half(const GemmSource *source) {
    return accepts(source) && KERNEL_NAME(gemm_half_weights).accepts(source) &&
           source->columns <= MAX_HALF_COLUMNS;
}

static GemmLayout measure_as(const GemmSource *source, bool is_half) {
    const int64_t rows = panels_rows(source, 1);
    const int64_t unit = slice_unit(rows);
    const int64_t scratch = is_half ? MAX_SLICE_K * PANEL : packed_slice_floats(GEMV_ROWS, unit);
    return (GemmLayout){slices_offset(rows, source->columns, is_half) +
                            divide_up(rows, unit) * slice_bytes(rows, source->columns),
                        unit, scratch * (int64_t)sizeof(float)};
}

/* Scales one vector of columns, if it is float32, and returns its share of the noise. */
static Vector correct_columns(const ProfiledRows *weights, const Slice *slice, int64_t column) {
    const int64_t panel = column / PANEL * PANEL;
    const int64_t width = panel_width(weights->columns, panel, LANES);
    const Vector inverse = power_inverse(vector_load(slice->profile.scales + column));
    int64_t offset =
        panel_offset(weights->rows, weights->columns, LANES, slice->first, panel) + column - panel;
    Vector correction = {0};
    Vector squares = {0};
    Vector previous = {0};
    for (int64_t row = 0; row < slice->k; row++, offset += width) {
        const Vector scaled = vector_load_as(weights->type, weights->panels, offset, LANES) *
                              inverse * power_inverse(vector_splat(slice->profile.factors[row]));
        if (weights->type == ONNXRUN_FLOAT32) {
            vector_store((float *)weights->panels + offset, scaled);
        }
        if (row % 2 == 1 && row < paired_rows(slice->k)) {
            correction = vector_multiply_add(-previous, scaled, correction);
            squares = vector_multiply_add(previous * scaled, previous * scaled, squares);
        }
        previous = scaled;
    }
    vector_store(slice->corrections + column, correction);
    return correction * correction * (1.0F / 3) + squares;
}

static void raise_to(float *bound, Vector values) {
    *bound = fmaxf(*bound, vector_max_lanes(values)[0]);
}

/* False if not even an ordinary row, of normal numbers behind a ReLU, could go in pairs. */
static bool pack_slice(ProfiledRows weights, const Slice *slice) {
    const WeightProfile *profile = &slice->profile;
    SliceBounds *bounds = slice->bounds;
    weights.first = slice->first;
    weights.channels = slice->k;
    KERNEL_NAME(profile_weights)(&weights, profile);
    /* With these signs, the corrections of positive numbers cancel instead of growing with K. */
    for (int64_t row = 3; row < slice->k; row += 4) {
        profile->factors[row] = -profile->factors[row];
    }
    *bounds = (SliceBounds){0};
    for (int64_t column = 0; column < weights.columns; column += LANES) {
        raise_to(&bounds->noise, correct_columns(&weights, slice, column));
        raise_to(&bounds->spread, vector_load(profile->spreads + column));
        for (int level = 0; level < PROFILE_LEVELS; level++) {
            raise_to(&bounds->deficits[level], vector_load(profile->deficits[level] + column));
        }
    }
    const Vector k = vector_splat((float)slice->k);
    return rows_are_accurate(bounds, slice->k, (RowNorms){0.56F * k, k, {0}, k / 3})[0];
}

static bool pack_b_as(const GemmSource *source, void *packed, bool is_half) {
    const int64_t rows = panels_rows(source, 1);
    const ProfiledRows weights = {is_half ? half_panels(packed) : packed,
                                  is_half ? source->type : ONNXRUN_FLOAT32, rows, source->columns,
                                  .taps = 1};
    bool suits = (is_half ? KERNEL_NAME(gemm_half_weights) : KERNEL_NAME(gemm_float32))
                     .pack_b(source, packed);
    for (int64_t first = 0; suits && first < rows; first += slice_unit(rows)) {
        const Slice slice = slice_at(packed, rows, source->columns, first, is_half);
        suits = pack_slice(weights, &slice);
    }
    return suits;
}

static int64_t packed_a_bytes(int64_t rows, int64_t k) {
    const int64_t slices = divide_up(k, MAX_SLICE_K);
    return slices * packed_slice_floats(rows, slice_unit(k)) * (int64_t)sizeof(float);
}

typedef enum Stages { PACK = 1, MULTIPLY = 2 } Stages;

/* Takes each slice of the block through those stages. With both, its rows are multiplied plainly.
 */
static void run_slices(const GemmBlock *block, float *packed, Stages stages, bool is_half) {
    const int64_t end = block->b_row + gemm_block_k(block);
    GemmBlock part = *block;
    for (int64_t first = block->b_row; first < end; part.accumulates = true) {
        const Slice slice = slice_at(block->b, block->b_rows, block->b_columns, first, is_half);
        first += slice.k;
        part.epilogue = first < end ? (GemmEpilogue){0} : block->epilogue;
        if (stages & PACK) {
            KERNEL_NAME(paired_pack_a)(block, &slice, packed, stages & MULTIPLY);
        }
        if (stages & MULTIPLY) {
            KERNEL_NAME(paired_multiply)(&part, &slice, packed, is_half);
        }
        packed += stages == (PACK | MULTIPLY) ? 0 : packed_slice_floats(block_rows(block), slice.k);
    }
}

static void gemv_float(const GemmBlock *block) {
    run_slices(block, block->scratch, PACK | MULTIPLY, false);
}

/* 16-bit weights are stored unscaled, so their own format can read them. */
static void gemv_half(const GemmBlock *block) {
    const GemmKernel *plain = &KERNEL_NAME(gemm_half_weights);
    (block->rows <= plain->gemv_rows ? plain->gemv : plain->multiply)(block);
}

#define DEFINE_FORMAT(kernel, label, storage, is_half, accepts_it, takes_scales)                   \
    static GemmLayout measure_##storage(const GemmSource *source) {                                \
        return measure_as(source, is_half);                                                        \
    }                                                                                              \
    static bool pack_b_##storage(const GemmSource *source, void *packed) {                         \
        return pack_b_as(source, packed, is_half);                                                 \
    }                                                                                              \
    static void pack_a_##storage(const GemmBlock *block, void *packed) {                           \
        run_slices(block, packed, PACK, is_half);                                                  \
    }                                                                                              \
    static void multiply_##storage(const GemmBlock *block) {                                       \
        run_slices(block, (float *)block->a, MULTIPLY, is_half);                                   \
    }                                                                                              \
    const GemmKernel KERNEL_NAME(kernel) = {label,                                                 \
                                            .type = ONNXRUN_FLOAT32,                               \
                                            .c_type = ONNXRUN_FLOAT32,                             \
                                            .group = 1,                                            \
                                            .lanes = LANES,                                        \
                                            .mr = MR,                                              \
                                            .accepts = (accepts_it),                               \
                                            .measure = measure_##storage,                          \
                                            .pack_b = pack_b_##storage,                            \
                                            .multiply = multiply_##storage,                        \
                                            .packed_a_bytes = packed_a_bytes,                      \
                                            .pack_a = pack_a_##storage,                            \
                                            .multiply_cost = MULTIPLY_COST,                        \
                                            .pack_a_cost = PACK_COST,                              \
                                            .gemv_rows = GEMV_ROWS,                                \
                                            .gemv = gemv_##storage,                                \
                                            .scales_a = (takes_scales)};

DEFINE_FORMAT(gemm_paired, "paired GEMM", float, false, accepts, true)
DEFINE_FORMAT(gemm_paired_half_weights, "paired GEMM, 16-bit weights", half, true, accepts_half,
              false)

#else

const GemmKernel KERNEL_NAME(gemm_paired) = {0};
const GemmKernel KERNEL_NAME(gemm_paired_half_weights) = {0};

#endif
