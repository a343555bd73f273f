/* Weighted sums of scattered elements. */
#include "kernels/sampling/blend.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/isa/lanewise.h"

enum { ROW_VECTORS = 4, COLUMN_ROWS = 4 };

/* `vectors` whole vectors, or one of `count` lanes. */
KERNEL_INLINE void blend_span(const RowBlend *blend, const BlendTap *taps, float *to,
                              const float *from, bool largest, int vectors, int count) {
    Vector sums[ROW_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        sums[v] = blend->resume ? vector_load_first(to + v * LANES, count)
                                : vector_splat(largest ? -INFINITY : 0);
    }
    for (int64_t tap = 0; tap < blend->tap_count; tap++) {
        if (!largest && taps[tap].weight == 0) {
            continue;
        }
        Vector weight = vector_splat((float)taps[tap].weight);
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            Vector value = vector_load_first(from + taps[tap].offset + v * LANES, count);
            sums[v] = largest ? vector_max(sums[v], weight * value)
                              : vector_multiply_add(weight, value, sums[v]);
        }
    }
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        vector_store_first(to + v * LANES, sums[v], count);
    }
}

KERNEL_INLINE void blend_all_rows(RowBlend blend, bool largest) {
    const float *from = blend.from;
    for (int64_t output = 0; output < blend.outputs; output++) {
        const BlendTap *taps = blend.taps + output * blend.tap_count;
        float *to = (float *)blend.to + output * blend.width;
        int64_t at = 0;
        for (; at + ROW_VECTORS * LANES <= blend.width; at += ROW_VECTORS * LANES) {
            blend_span(&blend, taps, to + at, from + at, largest, ROW_VECTORS, LANES);
        }
        for (; at + LANES <= blend.width; at += LANES) {
            blend_span(&blend, taps, to + at, from + at, largest, 1, LANES);
        }
        if (at < blend.width) {
            blend_span(&blend, taps, to + at, from + at, largest, 1, (int)(blend.width - at));
        }
    }
}

static void blend_rows(const RowBlend *blend) {
    if (blend->largest) {
        blend_all_rows(*blend, true);
    } else {
        blend_all_rows(*blend, false);
    }
}

KERNEL_INLINE Vector vector_gather(const float *from, const int32_t *offsets, int count) {
    Vector values;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) {
        values[lane] = from[offsets[lane < count ? lane : 0]];
    }
    return values;
}

/* The outputs of one vector, and the stretch of a row that they read. */
typedef struct Columns {
    int64_t at;
    int count;
    int32_t first, reach;
} Columns;

KERNEL_INLINE Columns find_columns(const ColumnBlend *blend, int64_t at) {
    Columns columns = {at, (int)minimum(LANES, blend->width - at)};
    IntVector real = vector_lane_numbers() < columns.count;
    IntVector low = blend->offsets[at] + (IntVector){0};
    IntVector high = low;
    for (int64_t tap = 0; tap < blend->tap_count; tap++) {
        Vector offsets = vector_load_first(blend->offsets + tap * blend->width + at, columns.count);
        low = (IntVector)vector_select(real & ((IntVector)offsets < low), offsets, (Vector)low);
        high = (IntVector)vector_select((IntVector)offsets > high, offsets, (Vector)high);
    }
    int32_t first = INT32_MAX;
    int32_t last = 0;
    for (int lane = 0; lane < LANES; lane++) {
        first = low[lane] < first ? low[lane] : first;
        last = high[lane] > last ? high[lane] : last;
    }
    columns.first = first;
    columns.reach = last - first + 1;
    return columns;
}

/* When all that a vector reads lies within two vectors, a tap is one permutation. */
KERNEL_INLINE void blend_near(const ColumnBlend *blend, Columns columns, int64_t row, int rows) {
    Vector low[COLUMN_ROWS];
    Vector high[COLUMN_ROWS];
    Vector sums[COLUMN_ROWS];
    int low_count = (int)minimum(columns.reach, LANES);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        const float *from = blend->from + (row + r) * blend->from_stride + columns.first;
        low[r] = vector_load_first(from, low_count);
        high[r] =
            columns.reach > LANES ? vector_load_first(from + LANES, columns.reach - LANES) : low[r];
        sums[r] = (Vector){0};
    }
    for (int64_t tap = 0, at = columns.at; tap < blend->tap_count; tap++, at += blend->width) {
        IntVector lanes =
            (IntVector)vector_load_first(blend->offsets + at, columns.count) - columns.first;
        Vector weights = vector_load_first(blend->weights + at, columns.count);
        IntVector counts = weights != 0;
        UNROLLED
        for (int r = 0; r < rows; r++) {
            IntVector values = (IntVector)vector_permute_two(low[r], high[r], lanes) & counts;
            sums[r] = vector_multiply_add(weights, (Vector)values, sums[r]);
        }
    }
    UNROLLED
    for (int r = 0; r < rows; r++) {
        vector_store_first(blend->to + (row + r) * blend->to_stride + columns.at, sums[r],
                           columns.count);
    }
}

KERNEL_INLINE void blend_far(const ColumnBlend *blend, Columns columns, int64_t row) {
    const float *from = blend->from + row * blend->from_stride;
    Vector sum = {0};
    for (int64_t tap = 0, at = columns.at; tap < blend->tap_count; tap++, at += blend->width) {
        Vector weights = vector_load_first(blend->weights + at, columns.count);
        IntVector values =
            (IntVector)vector_gather(from, blend->offsets + at, columns.count) & (weights != 0);
        sum = vector_multiply_add(weights, (Vector)values, sum);
    }
    vector_store_first(blend->to + row * blend->to_stride + columns.at, sum, columns.count);
}

static void blend_columns(const ColumnBlend *given) {
    const ColumnBlend blend = *given;
    for (int64_t at = 0; at < blend.width; at += LANES) {
        Columns columns = find_columns(&blend, at);
        bool near = columns.reach <= 2 * LANES;
        int64_t row = 0;
        for (; near && row + COLUMN_ROWS <= blend.rows; row += COLUMN_ROWS) {
            blend_near(&blend, columns, row, COLUMN_ROWS);
        }
        for (; row < blend.rows; row++) {
            if (near) {
                blend_near(&blend, columns, row, 1);
            } else if (columns.count == LANES) {
                blend_far(&blend, (Columns){at, LANES}, row);
            } else {
                blend_far(&blend, columns, row);
            }
        }
    }
}

const BlendKernels KERNEL_NAME(blend_kernels) = {blend_rows, blend_columns};
