/* Gathers the rows of A for a paired product, scales each, sums its pairs, and sets aside those for
 * which pairs would not be accurate enough. */
#include "kernels/gemm/paired/paired.h"

#if defined(KERNELS_AVX512)

enum {
    ROW_LANES = LANES / MR,
    /* Longer rows would push each other out of the first-level cache. */
    MOST_PREFETCHED_K = 640,
};

/* Rows are packed MR at a time. The sum of each one's lanes ends in ROW_LANES of one vector. */
KERNEL_INLINE Vector sum_each(Vector *rows) {
    IntVector evens = 2 * vector_lane_numbers();
    UNROLLED
    for (int merge = 0; merge < MR - 1; merge++) {
        Vector left = rows[2 * merge % MR];
        Vector right = rows[(2 * merge + 1) % MR];
        rows[merge] =
            vector_permute_two(left, right, evens) + vector_permute_two(left, right, evens + 1);
    }
    return rows[MR - 2] + vector_swap_lanes(rows[MR - 2], 1);
}

/* Two running sums for each row. */
typedef struct RowSums {
    Vector values[MR], squares[MR];
} RowSums;

KERNEL_INLINE void gather_vectors(RowSums *sums, float *to, int64_t pitch, const float *const *rows,
                                  int64_t offset, const float *factors, int count) {
    Vector factor = vector_load_first(factors, count);
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector x = vector_load_first(rows[row] + offset, count) * factor;
        vector_store(to, x);
        sums->values[row] += magnitude_of(x);
        sums->squares[row] = vector_multiply_add(x, x, sums->squares[row]);
        to += pitch;
        KEEP_IN_REGISTER(to);
    }
}

/* The slice may start and end within taps. A row's last vector is filled up with zeros. */
KERNEL_INLINE RowNorms gather_rows(const GemmBlock *block, const Slice *slice,
                                   const float *const *rows, const float *factors, float *to) {
    const int64_t pitch = row_pitch(slice->k);
    const int64_t first = slice->first - block->b_row;
    RowSums sums = {0};
    int64_t tap = first ? first / block->k : 0;
    for (int64_t skipped = first - tap * block->k, left = slice->k; left > 0; tap++, skipped = 0) {
        const int64_t offset = (block->offsets ? block->offsets[tap] : 0) + skipped;
        const int64_t count = minimum(block->k - skipped, left);
        int64_t done = 0;
        for (; done + LANES <= count; done += LANES) {
            gather_vectors(&sums, to + done, pitch, rows, offset + done, factors + done, LANES);
        }
        if (done < count) {
            gather_vectors(&sums, to + done, pitch, rows, offset + done, factors + done,
                           (int)(count - done));
        }
        to += count;
        factors += count;
        left -= count;
    }
    return (RowNorms){sum_each(sums.values), sum_each(sums.squares)};
}

KERNEL_INLINE void scale_vectors(RowSums *sums, float *place, int64_t pitch, const Vector *inverses,
                                 int paired, uintptr_t upcoming) {
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector x = vector_load(place) * inverses[row];
        vector_store(place, x);
        __builtin_prefetch((const void *)(upcoming + row * CACHE_LINE));
        if (!__builtin_constant_p(paired) || paired > 0) {
            Vector product = x * vector_keep_first(vector_swap_lanes(x, 1), paired, (Vector){0});
            sums->values[row] += product;
            sums->squares[row] = vector_multiply_add(product, product, sums->squares[row]);
        }
        place += pitch;
        KEEP_IN_REGISTER(place);
    }
}

/* As much again is prefetched from `upcoming` on, since this reads nothing that is not near. */
KERNEL_INLINE void scale_rows(RowNorms *norms, Vector inverse, float *rows, int64_t k,
                              const float *upcoming) {
    Vector inverses[MR];
    UNROLLED
    for (int row = 0; row < MR; row++) {
        inverses[row] = vector_permute(inverse, row * ROW_LANES - (IntVector){0});
    }
    const int64_t pitch = row_pitch(k);
    const int64_t paired = paired_rows(k);
    const uintptr_t next = (uintptr_t)upcoming;
    const int64_t pace = k <= MOST_PREFETCHED_K ? MR * sizeof(float) : 0;
    RowSums sums = {0};
    int64_t done = 0;
    for (; done + LANES <= paired; done += LANES) {
        scale_vectors(&sums, rows + done, pitch, inverses, LANES, next + done * pace);
    }
    scale_vectors(&sums, rows + done, pitch, inverses, (int)(paired - done), next + done * pace);
    for (done += LANES; done < k; done += LANES) {
        scale_vectors(&sums, rows + done, pitch, inverses, 0, next + done * pace);
    }
    /* Both lanes of a pair have its product. */
    *norms = (RowNorms){norms->magnitudes * inverse, norms->squares * inverse * inverse,
                        -0.5F * sum_each(sums.values), 0.5F * sum_each(sums.squares)};
}

/* Packs MR rows, and returns a bit for each lane of those that can go in pairs. */
KERNEL_INLINE uint32_t pack_rows(const GemmBlock *block, const Slice *slice,
                                 const float *const *rows, const float *factors, float *to,
                                 const float *upcoming) {
    RowNorms norms = gather_rows(block, slice, rows, factors, to);
    const IntVector is_zero = norms.magnitudes == 0;
    const IntVector in_range = (norms.squares > 0x1p-60F) & (norms.squares < 0x1p60F);
    /* Halving the exponent takes the root. Other rows only move away from the ends of the range. */
    const BitsVector means = (BitsVector)(norms.squares * (1 / (float)slice->k));
    Vector scales = vector_select(norms.squares < 1, vector_splat(0x1p-60F), vector_splat(0x1p30F));
    scales = vector_select(in_range, power_below((Vector)((means + (128U << 23)) >> 1)), scales);
    scales = vector_select(is_zero, (Vector){0}, scales);
    scale_rows(&norms, power_inverse(scales), to, slice->k, upcoming);
    float ends[LANES];
    vector_store(ends, vector_select((vector_lane_numbers() & 1) == 0, norms.corrections, scales));
    const int64_t pitch = row_pitch(slice->k);
    UNROLLED
    for (int row = 0; row < MR; row++) {
        memcpy(terms_of(to + row * pitch, pitch), ends + row * ROW_LANES, 2 * sizeof *ends);
    }
    return mask_bits(is_zero | (in_range & rows_are_accurate(slice->bounds, slice->k, norms)));
}

/* Moves the rows without a bit to just before `aside`, closes the gaps, and returns how many stay.
 */
static int set_aside(float *rows, int count, uint32_t accurate, float **aside, int64_t pitch) {
    for (int row = count - 1; row >= 0; row--) {
        if (!(accurate >> row * ROW_LANES & 1)) {
            memcpy(*aside -= pitch, rows + row * pitch, pitch * sizeof *rows);
            memmove(rows + row * pitch, rows + --count * pitch, pitch * sizeof *rows);
        }
    }
    return count;
}

void KERNEL_NAME(paired_pack_a)(const GemmBlock *block, const Slice *slice, float *packed,
                                bool plainly) {
    const int64_t pitch = row_pitch(slice->k);
    const float *factors = slice->profile.factors;
    float scaled[MAX_SLICE_K];
    for (int64_t row = 0; block->a_scales && row < slice->k; row++) {
        scaled[row] = factors[row] * block->a_scales[slice->first + row];
    }
    factors = block->a_scales ? scaled : factors;
    float *aside = packed + packed_slice_floats(block_rows(block), slice->k);
    int64_t kept = 0;
    RowTerms next = {0};
    for (int64_t left = block_rows(block); left > 0; left -= MR) {
        const int count = (int)minimum(left, MR);
        float *to = packed + LANES + kept * pitch;
        const float *rows[MR + 1];
        for (int row = 0; row <= MR; row++) {
            rows[row] = (const float *)block->a + next.line * block->a_line_stride +
                        next.row * block->a_stride;
            if (row < MR) {
                *terms_of(to + row * pitch, pitch) = next;
            }
            /* The block's last row is repeated. */
            if (row < minimum(left - 1, MR) && ++next.row == block->rows) {
                next = (RowTerms){.line = next.line + 1};
            }
        }
        const uint32_t accurate = pack_rows(block, slice, rows, factors, to, rows[MR]);
        kept += set_aside(to, count, plainly ? 0 : accurate, &aside, pitch);
    }
    *(int64_t *)packed = kept;
    gemm_tally(block->tally, plainly ? 0 : block_rows(block),
               plainly ? 0 : block_rows(block) - kept);
}

#endif
