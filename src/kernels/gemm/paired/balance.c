/* Brings the rows and columns of a packed B to a size of about 1, if it suits pairing. */
#include "kernels/gemm/paired/parts.h"

#if defined(KERNELS_AVX512)

enum {
    /* B is measured in bands this deep, which are read in the order of memory. */
    BAND_ROWS = 32,
    /* Of the weights, one in so many may be negligible: of a row's or a column's, and of all. */
    LINE_TOLERANCE = 4,
    MATRIX_TOLERANCE = 16,
    /* And one in so many exactly zero, as rounding to float16 leaves them. More were put there to
     * shut out an input however large, which a zero in a pair does not do. */
    ZERO_TOLERANCE = 4096,
};

/* The power of two nearest to the root mean square of normal numbers with that mean magnitude. */
KERNEL_INLINE Vector typical_size(Vector total, int64_t count) {
    Vector mean = total * (1.77F / (float)count);
    return vector_select(total == 0, total, power_below(vector_at_least(mean, 0x1p-60F)));
}

KERNEL_INLINE Vector magnitude_of(Vector x) { return (Vector)((IntVector)x & INT32_MAX); }

/* One vector of columns of a packed matrix. */
typedef struct Strip {
    float *first;
    int64_t stride;
} Strip;

KERNEL_INLINE Strip strip_at(float *packed, int64_t k, int64_t columns, int64_t column) {
    int64_t panel = column / PANEL * PANEL;
    return (Strip){packed + panel * k + column - panel, columns - panel > LANES ? PANEL : LANES};
}

static bool measure_columns(float *packed, int64_t k, int64_t columns, float *scales) {
    Vector fractions = {0};
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, k, columns, column);
        Vector total = {0};
        for (int64_t row = 0; row < k; row++) {
            Vector size = magnitude_of(vector_load(strip.first + row * strip.stride));
            total += size;
            fractions += magnitude_of(size - vector_round(size));
        }
        if (mask_any(~(total < 0x1p50F))) {
            return false;
        }
        vector_store(scales + column, typical_size(total, k));
    }
    return mask_any(fractions > 0);
}

/* Finds the sizes of `count` rows. Then counts the weights that are far below the size of their row
 * and column, by column in scales->corrections, and adds those that are 0 to `zeros`. A whole row
 * or column of zeros has no size, and so does not count. False if a row has too many. */
static bool measure_band(float *packed, int64_t k, int64_t columns, const PairedScales *scales,
                         int64_t first, int count, double *zeros) {
    Vector totals[BAND_ROWS] = {0};
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, k, columns, column);
        Vector inverse = power_inverse(vector_load(scales->scales + column));
        for (int row = 0; row < count; row++) {
            Vector weights = vector_load(strip.first + (first + row) * strip.stride);
            totals[row] = vector_multiply_add(magnitude_of(weights), inverse, totals[row]);
        }
    }
    float *factors = scales->factors + first;
    for (int row = 0; row < count; row++) {
        factors[row] = typical_size(vector_sum_lanes(totals[row]), columns)[0];
        totals[row] = (Vector){0};
    }
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, k, columns, column);
        Vector bound = vector_load(scales->scales + column) * 0x1p-8F;
        Vector exact = {0};
        Vector total = first ? vector_load(scales->corrections + column) : (Vector){0};
        for (int row = 0; row < count; row++) {
            Vector weights = vector_load(strip.first + (first + row) * strip.stride);
            Vector negligible = vector_select(magnitude_of(weights) < bound * factors[row],
                                              vector_splat(1), (Vector){0});
            total += negligible;
            totals[row] += negligible;
            exact += vector_select(weights == 0, negligible, (Vector){0});
        }
        *zeros += vector_sum_lanes(exact)[0];
        vector_store(scales->corrections + column, total);
    }
    bool dense = true;
    for (int row = 0; row < count; row++) {
        dense &= vector_sum_lanes(totals[row])[0] * LINE_TOLERANCE <= (float)columns;
    }
    return dense;
}

/* Returns the largest factor, or 0 if too many weights are negligible. Every other pair has a
 * negative factor, so that the corrections of positive inputs cancel instead of growing with the
 * depth. */
static float measure_rows(float *packed, int64_t k, int64_t columns, const PairedScales *scales) {
    double zeros = 0;
    for (int64_t first = 0; first < k; first += BAND_ROWS) {
        int count = (int)minimum(k - first, BAND_ROWS);
        if (!measure_band(packed, k, columns, scales, first, count, &zeros) ||
            zeros * ZERO_TOLERANCE > (double)(k * columns)) {
            return 0;
        }
    }
    int64_t negligible = 0;
    for (int64_t column = 0; k && column < columns; column++) {
        int64_t count = (int64_t)scales->corrections[column];
        if (count * LINE_TOLERANCE > k) {
            return 0;
        }
        negligible += count;
    }
    float largest = 0;
    for (int64_t row = 0; row < k; row++) {
        largest = scales->factors[row] > largest ? scales->factors[row] : largest;
        scales->factors[row] *= row % 4 == 3 ? -1 : 1;
    }
    return negligible * MATRIX_TOLERANCE <= k * columns ? largest : 0;
}

bool KERNEL_NAME(paired_balance)(float *packed, int64_t k, int64_t columns,
                                 const PairedScales *scales) {
    bool suits = measure_columns(packed, k, columns, scales->scales);
    float largest = suits ? measure_rows(packed, k, columns, scales) : 0;
    if (largest == 0) {
        return false;
    }
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, k, columns, column);
        Vector scale = vector_load(scales->scales + column);
        Vector correction = {0};
        Vector previous = {0};
        for (int64_t row = 0; row < k; row++) {
            float *place = strip.first + row * strip.stride;
            Vector weights = vector_load(place) * power_inverse(scale) *
                             power_inverse(vector_splat(scales->factors[row]));
            vector_store(place, weights);
            if (row % 2 == 1 && row < paired_depth(k)) {
                correction = vector_multiply_add(-previous, weights, correction);
            }
            previous = weights;
        }
        vector_store(scales->corrections + column, correction);
        vector_store(scales->scales + column, scale * largest);
    }
    /* With no factor above 1, staging cannot overflow. */
    for (int64_t row = 0; row < k; row++) {
        scales->factors[row] /= largest;
    }
    return true;
}

#endif
