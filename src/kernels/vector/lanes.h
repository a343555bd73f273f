/* Work across the lanes of one vector, and over the last, partial vector of a row. */
#pragma once

#include "kernels/isa/lanewise.h"

/* Lane i gets lane i ^ distance. Halving the distance from LANES / 2 to 1 meets every lane. */
KERNEL_INLINE Vector vector_swap_lanes(Vector vector, int distance) {
    return vector_permute(vector, vector_lane_numbers() ^ distance);
}

enum { LANE_BITS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };

/* These two give their result in every lane. The second is for lanes that are not NaN. */
KERNEL_INLINE Vector vector_sum_lanes(Vector vector) {
    UNROLLED
    for (int bit = LANE_BITS - 1; bit >= 0; bit--) {
        vector += vector_swap_lanes(vector, 1 << bit);
    }
    return vector;
}

KERNEL_INLINE Vector vector_max_lanes(Vector vector) {
    UNROLLED
    for (int bit = LANE_BITS - 1; bit >= 0; bit--) {
        vector = vector_larger(vector, vector_swap_lanes(vector, 1 << bit));
    }
    return vector;
}

/* The first `count` lanes of `vector`, then those of `rest`. */
KERNEL_INLINE Vector vector_keep_first(Vector vector, int count, Vector rest) {
    bool whole = __builtin_constant_p(count) && count == LANES;
    return whole ? vector : vector_select(vector_lane_numbers() < count, vector, rest);
}
