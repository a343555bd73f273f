/* What each fold does to a vector. One body serves every fold and type: a Vector stands for the
 * bits of float32 or of 64-bit lanes. */
#pragma once

#include <math.h>

#include "kernels/reduce/reduce.h"
#include "kernels/vector/double_maths.h"
#include "kernels/vector/lanes.h"
#include "kernels/vector/maths.h"

typedef uint64_t Naturals __attribute__((vector_size(VECTOR_BYTES)));

/* The 32-bit words in a lane. */
KERNEL_INLINE int words_of(DataType type) { return type == ONNXRUN_FLOAT32 ? 1 : 2; }

/* What the lanes hold once elements have become terms. */
KERNEL_INLINE DataType term_type(Fold fold, DataType type) {
    return type == ONNXRUN_FLOAT32 ? type : fold_total_type(fold, type);
}

KERNEL_INLINE Vector splat_real(DataType type, double value) {
    return type == ONNXRUN_FLOAT32 ? vector_splat((float)value) : (Vector)(value - (Doubles){0});
}

KERNEL_INLINE Vector splat_element(DataType type, const void *elements, int64_t index) {
    if (type == ONNXRUN_FLOAT32) {
        return vector_splat(((const float *)elements)[index]);
    }
    uint64_t bits = 0;
    memcpy(&bits, (const char *)elements + index * 8, 8);
    return (Vector)(bits + (Naturals){0});
}

KERNEL_INLINE bool keeps_larger(Fold fold) {
    return fold == FOLD_MAXIMUM || fold == FOLD_LAST_MATCH;
}

KERNEL_INLINE Vector identity(Fold fold, DataType type) {
    bool real = type == ONNXRUN_FLOAT32 || type == ONNXRUN_FLOAT64;
    if (fold < FOLD_PRODUCT) {
        return (Vector){0};
    }
    if (fold == FOLD_PRODUCT) {
        return real ? splat_real(type, 1) : (Vector)(1 + (Naturals){0});
    }
    if (real) {
        return splat_real(type, keeps_larger(fold) ? -INFINITY : INFINITY);
    }
    uint64_t lowest = type == ONNXRUN_INT64 ? (uint64_t)INT64_MIN : 0;
    return (Vector)((keeps_larger(fold) ? lowest : ~lowest) + (Naturals){0});
}

KERNEL_INLINE Vector multiply(DataType type, Vector a, Vector b) {
    return type == ONNXRUN_FLOAT32   ? a * b
           : type == ONNXRUN_FLOAT64 ? (Vector)((Doubles)a * (Doubles)b)
                                     : (Vector)((Naturals)a * (Naturals)b);
}

KERNEL_INLINE Vector combine(Fold fold, DataType type, Vector a, Vector b) {
    if (fold < FOLD_PRODUCT) {
        return type == ONNXRUN_FLOAT32   ? a + b
               : type == ONNXRUN_FLOAT64 ? (Vector)((Doubles)a + (Doubles)b)
                                         : (Vector)((Naturals)a + (Naturals)b);
    }
    if (fold == FOLD_PRODUCT) {
        return multiply(type, a, b);
    }
    if (type == ONNXRUN_FLOAT32 && fold >= FOLD_FIRST_MATCH) {
        return keeps_larger(fold) ? vector_larger(a, b) : vector_smaller(a, b); /* never NaN */
    }
    if (type == ONNXRUN_FLOAT32) {
        return keeps_larger(fold) ? vector_max(a, b) : vector_min(a, b);
    }
    if (type == ONNXRUN_FLOAT64) {
        return doubles_extreme(keeps_larger(fold), a, b);
    }
    Vector high = keeps_larger(fold) ? a : b;
    Vector low = keeps_larger(fold) ? b : a;
    Longs wins = type == ONNXRUN_INT64 ? (Longs)high > (Longs)low : (Naturals)high > (Naturals)low;
    return vector_select((IntVector)wins, a, b);
}

KERNEL_OUTLINED Vector wide_term(const FoldBlock *block, Vector d) {
    DataType type = block->type;
    if (block->fold == FOLD_MAGNITUDES) {
        IntVector negative = (IntVector)((Longs)d < 0);
        return type == ONNXRUN_FLOAT64 ? (Vector)((Longs)d & INT64_MAX)
               : type == ONNXRUN_INT64 ? vector_select(negative, (Vector)(-(Naturals)d), d)
                                       : d;
    }
    Doubles reals = (Doubles)d;
    if (block->fold == FOLD_EXPONENTIALS) {
        return (Vector)doubles_exp(reals);
    }
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        reals[lane] = pow(fabs(reals[lane]), block->power);
    }
    return (Vector)reals;
}

KERNEL_INLINE Vector term(const FoldBlock *block, Fold fold, DataType type, Vector x, Vector centre,
                          Vector positions) {
    if (fold >= FOLD_FIRST_MATCH) {
        IntVector match =
            type == ONNXRUN_FLOAT32 ? (x == centre) | ~(x >= -INFINITY)
            : type == ONNXRUN_FLOAT64
                ? (IntVector)(((Doubles)x == (Doubles)centre) | doubles_are_nan((Doubles)x))
                : (IntVector)((Naturals)x == (Naturals)centre);
        return vector_select(match, positions, identity(fold, term_type(fold, type)));
    }
    if (fold == FOLD_SUM || fold >= FOLD_PRODUCT) {
        return x;
    }
    Vector d = type == ONNXRUN_FLOAT32   ? x - centre
               : type == ONNXRUN_FLOAT64 ? (Vector)((Doubles)x - (Doubles)centre)
                                         : x;
    if (fold == FOLD_SQUARES) {
        return multiply(type, d, d);
    }
    if (type != ONNXRUN_FLOAT32) {
        return wide_term(block, d);
    }
    return fold == FOLD_MAGNITUDES ? (Vector)((IntVector)d & INT32_MAX) : vector_exp(d);
}

KERNEL_INLINE Vector widen(Vector floats, int half) {
    float lanes[LANES];
    vector_store(lanes, floats);
    return (Vector)doubles_load_floats(lanes + half * DOUBLE_LANES);
}

/* The positions of the first vector's elements, in the type that positions are folded in. */
KERNEL_INLINE Vector first_positions(DataType type) {
    Vector positions = __builtin_convertvector(vector_lane_numbers(), Vector);
    return type == ONNXRUN_FLOAT32 ? positions : widen(positions, 0);
}

KERNEL_INLINE Vector next_positions(DataType type, Vector positions) {
    return type == ONNXRUN_FLOAT32 ? positions + LANES
                                   : (Vector)((Doubles)positions + DOUBLE_LANES);
}

KERNEL_INLINE bool has_centres(Fold fold) {
    return fold != FOLD_SUM && (fold < FOLD_PRODUCT || fold >= FOLD_FIRST_MATCH);
}

KERNEL_INLINE Vector centre_of(const FoldBlock *block, Fold fold, DataType type, int64_t row) {
    return has_centres(fold) && block->centres ? splat_element(type, block->centres, row)
                                               : (Vector){0};
}
