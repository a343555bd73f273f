/* The scans of the operators that sort and select. */
#include "kernels/reduce/order.h"

#include "base/arithmetic.h"
#include "kernels/vector/doubles.h"

/* Negating, unlike inverting, keeps the low bits of a widened float zero for the radix sort. */
KERNEL_INLINE void make_keys(int64_t *elements, int count, int64_t flip) {
    Doubles values = doubles_load(elements, count);
    Longs negative = values < 0;
    Longs keys = (((Longs)values & INT64_MAX) ^ negative) - negative;
    Doubles nan_key = (Doubles)((Longs){0} + INT64_C(0x7ff8000000000000));
    keys = (Longs)doubles_select(doubles_are_nan(values), nan_key, (Doubles)keys);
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

/* An insertion without branches: each rank from the new key's down takes the one above it. */
KERNEL_INLINE void rank_lanes(Ranking *ranking, Longs key, int64_t index, int64_t k, int line) {
    Doubles indices = (Doubles)((Longs){0} + index);
    int64_t rank = minimum(index, k - 1);
    Doubles held_key = doubles_load(&ranking->keys[rank][line], DOUBLE_LANES);
    Doubles held_index = doubles_load(&ranking->indices[rank][line], DOUBLE_LANES);
    Longs beaten = index < k ? ~(Longs){0} : key < (Longs)held_key;
    /* Early in a line, too many keys are among the best for this branch to be foreseen. */
    if (index >= 2 * DOUBLE_LANES * k && !mask_any((IntVector)beaten)) {
        return;
    }
    for (; rank >= 0; rank--) {
        held_key = doubles_select(beaten, (Doubles)key, held_key);
        held_index = doubles_select(beaten, indices, held_index);
        Doubles above_key = doubles_load(&ranking->keys[maximum(rank - 1, 0)][line], DOUBLE_LANES);
        Doubles above_index =
            doubles_load(&ranking->indices[maximum(rank - 1, 0)][line], DOUBLE_LANES);
        beaten = rank > 0 ? key < (Longs)above_key : (Longs){0};
        doubles_store(&ranking->keys[rank][line], doubles_select(beaten, above_key, held_key),
                      DOUBLE_LANES);
        doubles_store(&ranking->indices[rank][line],
                      doubles_select(beaten, above_index, held_index), DOUBLE_LANES);
        held_key = above_key;
        held_index = above_index;
    }
}

static void rank_keys(Ranking *ranking, const int64_t *keys, int64_t steps) {
    int64_t k = ranking->k;
    int64_t lines = ranking->lines;
    for (int64_t step = 0; step < steps; step++) {
        int64_t index = ranking->seen++;
        for (int line = 0; line < lines; line += DOUBLE_LANES) {
            rank_lanes(ranking,
                       (Longs)doubles_load(keys + step * RANKED_LINES + line, DOUBLE_LANES), index,
                       k, line);
        }
    }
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

const OrderKernels KERNEL_NAME(order_kernels) = {float_keys, first_below, rank_keys, overlaps};
