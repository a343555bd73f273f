/* Gathers the rows of A for a paired product, scales each, and sums its pairs. */
#include <math.h>

#include "kernels/gemm/paired/parts.h"

#if defined(KERNELS_AVX512)

enum {
    ROW_LANES = LANES / MR,
    /* Deeper rows would push each other out of the first-level cache. */
    MOST_FETCHED_DEPTH = 640,
};

/* Rows are staged MR at a time. The sum of each one's lanes ends in ROW_LANES of one vector.
 */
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

KERNEL_INLINE void gather_vectors(Vector *squares, float *to, int64_t pitch,
                                  const float *const *rows, int64_t offset, const float *factors,
                                  int count) {
    Vector factor = vector_load_first(factors, count);
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector x = vector_load_first(rows[row] + offset, count) * factor;
        vector_store(to, x);
        squares[row] = vector_multiply_add(x, x, squares[row]);
        to += pitch;
        KEEP_IN_REGISTER(to);
    }
}

/* Returns the sums of the squares. A row's last vector is filled up with zeros. */
KERNEL_INLINE Vector gather_rows(const GemmBlock *block, const float *const *rows,
                                 const float *factors, float *to, int64_t pitch) {
    const int64_t k = block->k;
    Vector squares[MR] = {0};
    for (int64_t tap = 0; tap < block->tap_count; tap++, factors += k, to += k) {
        const int64_t offset = block->offsets[tap];
        int64_t done = 0;
        for (; done + LANES <= k; done += LANES) {
            gather_vectors(squares, to + done, pitch, rows, offset + done, factors + done, LANES);
        }
        if (done < k) {
            gather_vectors(squares, to + done, pitch, rows, offset + done, factors + done,
                           (int)(k - done));
        }
    }
    return sum_each(squares);
}

/* What is known of the rows that are being staged, in ROW_LANES for each. */
typedef struct RowTerms {
    Vector squares, scales, corrections;
} RowTerms;

KERNEL_INLINE IntVector squares_are_exact(Vector squares) {
    return (squares > 0x1p-60F) & (squares < 0x1p60F);
}

/* Brings rows whose squares have left the range of float32 back into it. One that is not finite
 * gets NaN for its correction. */
static __attribute__((noinline)) void rescue_rows(RowTerms *terms, float *rows, int64_t k) {
    IntVector exact = squares_are_exact(terms->squares);
    for (int lane = 0; lane < LANES; lane += ROW_LANES, rows += paired_pitch(k)) {
        if (exact[lane]) {
            continue;
        }
        float scale = terms->squares[lane] < 1 ? 0x1p-90F : 0x1p80F;
        Vector squares = {0};
        for (int64_t done = 0; done < k; done += LANES) {
            Vector x = vector_load(rows + done) * (1 / scale);
            vector_store(rows + done, x);
            squares = vector_multiply_add(x, x, squares);
        }
        float total = vector_sum_lanes(squares)[0];
        terms->squares[lane] = total > 0 && total < INFINITY ? total : 1;
        terms->scales[lane] = total == 0 ? 0 : scale;
        terms->corrections[lane] = total * 0;
    }
}

KERNEL_INLINE void scale_vectors(Vector *products, float *place, int64_t pitch,
                                 const Vector *inverses, int paired, uintptr_t upcoming) {
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector x = vector_load(place) * inverses[row];
        vector_store(place, x);
        __builtin_prefetch((const void *)(upcoming + row * CACHE_LINE));
        if (!__builtin_constant_p(paired) || paired > 0) {
            Vector partners = vector_keep_first(vector_swap_lanes(x, 1), paired, (Vector){0});
            products[row] = vector_multiply_add(x, partners, products[row]);
        }
        place += pitch;
        KEEP_IN_REGISTER(place);
    }
}

/* As much again is fetched from `upcoming` on, since this reads nothing that is not near. */
KERNEL_INLINE void scale_rows(RowTerms terms, float *rows, int64_t k, int64_t pitch,
                              const float *upcoming) {
    /* Halving the exponent takes the root. */
    BitsVector means = (BitsVector)(terms.squares * (1 / (float)k));
    Vector scales = power_below((Vector)((means + (128U << 23)) >> 1));
    Vector inverses[MR];
    UNROLLED
    for (int row = 0; row < MR; row++) {
        inverses[row] = vector_permute(power_inverse(scales), row * ROW_LANES - (IntVector){0});
    }
    const int64_t paired = paired_depth(k);
    const uintptr_t next = (uintptr_t)upcoming;
    const int64_t pace = k <= MOST_FETCHED_DEPTH ? MR * sizeof(float) : 0;
    Vector products[MR] = {0};
    int64_t done = 0;
    for (; done + LANES <= paired; done += LANES) {
        scale_vectors(products, rows + done, pitch, inverses, LANES, next + done * pace);
    }
    scale_vectors(products, rows + done, pitch, inverses, (int)(paired - done), next + done * pace);
    for (done += LANES; done < k; done += LANES) {
        scale_vectors(products, rows + done, pitch, inverses, 0, next + done * pace);
    }
    /* Both lanes of a pair have its product. */
    Vector corrections = terms.corrections - 0.5F * sum_each(products);
    float ends[LANES];
    vector_store(ends, vector_select((vector_lane_numbers() & 1) == 0, corrections,
                                     vector_swap_lanes(scales * terms.scales, 1)));
    UNROLLED
    for (int row = 0; row < MR; row++) {
        memcpy(rows + (row + 1) * pitch + ROW_CORRECTION, ends + row * ROW_LANES, 2 * sizeof *ends);
    }
}

void KERNEL_NAME(paired_stage)(const GemmBlock *block, const float *factors, float *staged) {
    const int64_t k = block->k * block->tap_count;
    const int64_t pitch = paired_pitch(k);
    const int64_t count = block->rows * maximum(block->line_count, 1);
    const float *line = block->a;
    for (int64_t first = 0, place = 0; first < count; first += MR) {
        const float *rows[MR];
        for (int row = 0; row < MR; row++) {
            rows[row] = line + place * block->a_stride;
            /* The last row is repeated. */
            if (first + row + 1 < count && ++place == block->rows) {
                place = 0;
                line += block->a_line_stride;
            }
        }
        float *to = staged + first * pitch;
        RowTerms terms = {gather_rows(block, rows, factors, to, pitch), vector_splat(1)};
        if (__builtin_expect(mask_any(~squares_are_exact(terms.squares)), false)) {
            rescue_rows(&terms, to, k);
        }
        scale_rows(terms, to, k, pitch, line + place * block->a_stride);
    }
}

#endif
