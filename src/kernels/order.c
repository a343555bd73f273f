/* The scans of the operators that sort and select. */
#include "kernels/order.h"

#include "base/arithmetic.h"
#include "kernels/doubles.h"

/* Negating, unlike inverting, keeps the low bits of a widened float zero for the radix sort. */
KERNEL_INLINE void make_keys(int64_t *elements, int count, int64_t flip) {
    Doubles values = doubles_load(elements, count);
    Longs negative = values < 0;
    Longs keys = (((Longs)values & INT64_MAX) ^ negative) - negative;
    Doubles nan_key = (Doubles)((Longs){0} + INT64_C(0x7ff8000000000000));
    keys = (Longs)doubles_select(values != values, nan_key, (Doubles)keys);
    doubles_store(elements, (Doubles)(keys ^ flip), count);
}

static void float_keys(int64_t *elements, int64_t count, int64_t flip) {
    int64_t at = 0;
    for (; at + DOUBLE_LANES <= count; at += DOUBLE_LANES) {
        make_keys(elements + at, DOUBLE_LANES, flip);
    }
    if (at < count) {
        make_keys(elements + at, (int)(count - at), flip);
    }
}

static int64_t first_below(const int64_t *keys, int64_t count, int64_t limit) {
    int64_t at = 0;
    for (; at + DOUBLE_LANES <= count; at += DOUBLE_LANES) {
        if (mask_any((IntVector)((Longs)doubles_load(keys + at, DOUBLE_LANES) < limit))) {
            break;
        }
    }
    while (at < count && keys[at] >= limit) {
        at++;
    }
    return at;
}

/* Lanes past the end load as boxes of no area, which overlap nothing. */
static bool overlaps(const float *box, const float *others, int64_t stride, int64_t count,
                     float limit) {
    for (int64_t at = 0; at < count; at += LANES) {
        int lanes = (int)minimum(LANES, count - at);
        Vector shared = vector_splat(1);
        UNROLLED
        for (int axis = 0; axis < 2; axis++) {
            Vector low = vector_load_first(others + (BOX_LOW + axis) * stride + at, lanes);
            Vector high = vector_load_first(others + (BOX_HIGH + axis) * stride + at, lanes);
            Vector length = vector_min(high, vector_splat(box[BOX_HIGH + axis])) -
                            vector_max(low, vector_splat(box[BOX_LOW + axis]));
            shared *= vector_max(length, (Vector){0});
        }
        Vector areas = box[BOX_AREA] + vector_load_first(others + BOX_AREA * stride + at, lanes);
        if (mask_any(shared / (areas - shared) > limit)) {
            return true;
        }
    }
    return false;
}

const OrderKernels KERNEL_NAME(order_kernels) = {float_keys, first_below, overlaps};
