/* Widens panels of halves: into memory, or on their way into the multiplier. */
#include "kernels/gemm/halves.h"

#include "kernels/vector.h"

#ifndef KERNELS_GENERIC

enum {
    PANEL = 2 * LANES,
    /* Read side by side: enough sums to hide the multiplier's latency. */
    GROUP_PANELS = 4,
    FETCH_AHEAD = 1024, /* elements */
    CHECKED_TOGETHER = 1024,
};

static DataType narrowest(const void *floats, int64_t count) {
    IntVector lost_by_float16 = {0};
    IntVector lost_by_bfloat16 = {0};
    for (int64_t done = 0; done < count; done += LANES) {
        Vector x = vector_load_as(ONNXRUN_FLOAT32, floats, done, (int)minimum(count - done, LANES));
        lost_by_float16 |= (IntVector)x ^ (IntVector)vector_from_float16(vector_to_float16(x));
        lost_by_bfloat16 |= (IntVector)x & UINT16_MAX;
        if (done % CHECKED_TOGETHER == 0 && mask_any(lost_by_float16 != 0) &&
            mask_any(lost_by_bfloat16 != 0)) {
            break;
        }
    }
    return !mask_any(lost_by_bfloat16 != 0)  ? ONNXRUN_BFLOAT16
           : !mask_any(lost_by_float16 != 0) ? ONNXRUN_FLOAT16
                                             : ONNXRUN_FLOAT32;
}

/* Of powers of two, or 0 for a row or column of zeros. */
static void invert(float *inverses, const float *scales, int64_t count) {
    for (int64_t done = 0; done < count; done += LANES) {
        Vector x = scales ? vector_load_first(scales + done, (int)minimum(count - done, LANES))
                          : vector_splat(1);
        vector_store(inverses + done, vector_select(x == 0, x, 1 / x));
    }
}

KERNEL_INLINE void widen_as(DataType type, float *panel, const uint16_t *halves, int64_t k,
                            int64_t width, const float *by_row, const float *by_column) {
    const Vector left = vector_load(by_column);
    const Vector right = vector_load(by_column + width - LANES);
    for (int64_t row = 0; row < k; row++, panel += width, halves += width) {
        Vector factor = vector_splat(by_row[row]);
        vector_store(panel, vector_load_as(type, halves, 0, LANES) * left * factor);
        vector_store(panel + width - LANES,
                     vector_load_as(type, halves, width - LANES, LANES) * right * factor);
    }
}

static void widen(float *panel, const uint16_t *halves, DataType type, int64_t k, int64_t width,
                  const PairedScales *scales) {
    float by_row[MAX_HALVES_DEPTH];
    float by_column[PANEL];
    invert(by_row, scales ? scales->factors : NULL, k);
    invert(by_column, scales ? scales->scales : NULL, width);
    if (type == ONNXRUN_FLOAT16) {
        widen_as(ONNXRUN_FLOAT16, panel, halves, k, width, by_row, by_column);
    } else {
        widen_as(ONNXRUN_BFLOAT16, panel, halves, k, width, by_row, by_column);
    }
}

/* One row by up to GROUP_PANELS panels. If there are fewer, the last is repeated. */
KERNEL_INLINE void multiply_group(DataType type, float *c, const float *a, const uint16_t *b,
                                  int64_t panels, const GemmBlock *block) {
    int64_t columns[GROUP_PANELS];
    Vector sums[GROUP_PANELS][2];
    UNROLLED
    for (int index = 0; index < 2 * GROUP_PANELS; index++) {
        columns[index / 2] = minimum(index / 2, panels - 1) * PANEL;
        const float *place = c + columns[index / 2] + index % 2 * LANES;
        sums[index / 2][index % 2] = block->accumulates ? vector_load(place) : (Vector){0};
    }
    for (int64_t step = 0; step < block->k; step++, b += PANEL) {
        UNROLLED
        for (int index = 0; index < 2 * GROUP_PANELS; index++) {
            int64_t offset = columns[index / 2] * block->k + index % 2 * LANES;
            if (index % 2 == 0) {
                __builtin_prefetch(b + offset + FETCH_AHEAD);
            }
            Vector *sum = &sums[index / 2][index % 2];
            *sum = vector_multiply_add(vector_splat(a[step]),
                                       vector_load_as(type, b, offset, LANES), *sum);
        }
    }
    UNROLLED
    for (int index = 0; index < 2 * GROUP_PANELS; index++) {
        vector_store(c + columns[index / 2] + index % 2 * LANES, sums[index / 2][index % 2]);
    }
}

static int64_t multiply(const GemmBlock *block, DataType type) {
    const int64_t panels = block->columns / PANEL;
    for (int64_t panel = 0; panel < panels; panel += GROUP_PANELS) {
        const uint16_t *b = (const uint16_t *)block->b + panel * PANEL * block->k;
        for (int64_t row = 0; row < block->rows; row++) {
            const float *a = (const float *)block->a + row * block->a_stride;
            float *c = (float *)block->c + row * block->c_stride + panel * PANEL;
            if (type == ONNXRUN_FLOAT16) {
                multiply_group(ONNXRUN_FLOAT16, c, a, b, panels - panel, block);
            } else {
                multiply_group(ONNXRUN_BFLOAT16, c, a, b, panels - panel, block);
            }
        }
    }
    return panels * PANEL;
}

const HalvesKernels KERNEL_NAME(halves_kernels) = {narrowest, widen, multiply};

#else

const HalvesKernels KERNEL_NAME(halves_kernels) = {0};

#endif
