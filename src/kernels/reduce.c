/* The loops of the reduce engine. One body serves every fold and type: a Vector stands for the bits
 * of float32 or of 64-bit lanes. For float32 the compiler specialises it per fold.
 *
 * A float32 lane takes at most RUN terms before it joins a double, so sums do not drift. */
#include "kernels/reduce.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/lanes.h"
#include "kernels/maths.h"

enum { RUN = 32, CHAINS = 4, WIDE_LANES = LANES / 2 };

typedef double Reals __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t Integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Naturals __attribute__((vector_size(VECTOR_BYTES)));

/* The 32-bit words in a lane. */
KERNEL_INLINE int words_of(DataType type) { return type == ONNXRUN_FLOAT32 ? 1 : 2; }

/* What the lanes hold once elements have become terms. */
KERNEL_INLINE DataType term_type(Fold fold, DataType type) {
    return type == ONNXRUN_FLOAT32 ? type : fold_total_type(fold, type);
}

KERNEL_INLINE Vector splat_real(DataType type, double value) {
    return type == ONNXRUN_FLOAT32 ? vector_splat((float)value) : (Vector)(value - (Reals){0});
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
           : type == ONNXRUN_FLOAT64 ? (Vector)((Reals)a * (Reals)b)
                                     : (Vector)((Naturals)a * (Naturals)b);
}

KERNEL_INLINE Vector combine(Fold fold, DataType type, Vector a, Vector b) {
    if (fold < FOLD_PRODUCT) {
        return type == ONNXRUN_FLOAT32   ? a + b
               : type == ONNXRUN_FLOAT64 ? (Vector)((Reals)a + (Reals)b)
                                         : (Vector)((Naturals)a + (Naturals)b);
    }
    if (fold == FOLD_PRODUCT) {
        return multiply(type, a, b);
    }
    if (type == ONNXRUN_FLOAT32) {
        return keeps_larger(fold) ? vector_max(a, b) : vector_min(a, b);
    }
    Vector high = keeps_larger(fold) ? a : b;
    Vector low = keeps_larger(fold) ? b : a;
    Integers wins = type == ONNXRUN_FLOAT64 ? ((Reals)high > (Reals)low) | ((Reals)a != (Reals)a)
                    : type == ONNXRUN_INT64 ? (Integers)high > (Integers)low
                                            : (Naturals)high > (Naturals)low;
    return vector_select((IntVector)wins, a, b);
}

static Vector wide_term(const FoldBlock *block, Vector x, Vector centre) {
    DataType type = block->type;
    Vector d = type == ONNXRUN_FLOAT64 ? (Vector)((Reals)x - (Reals)centre) : x;
    if (block->fold == FOLD_SQUARES) {
        return multiply(type, d, d);
    }
    if (block->fold == FOLD_MAGNITUDES) {
        IntVector negative = (IntVector)((Integers)d < 0);
        return type == ONNXRUN_FLOAT64 ? (Vector)((Integers)d & INT64_MAX)
               : type == ONNXRUN_INT64 ? vector_select(negative, (Vector)(-(Naturals)d), d)
                                       : d;
    }
    Reals reals = (Reals)d;
    for (int lane = 0; lane < WIDE_LANES; lane++) {
        reals[lane] =
            block->fold == FOLD_POWERS ? pow(fabs(reals[lane]), block->power) : exp(reals[lane]);
    }
    return (Vector)reals;
}

KERNEL_INLINE Vector term(const FoldBlock *block, Fold fold, DataType type, Vector x, Vector centre,
                          Vector positions) {
    if (fold >= FOLD_FIRST_MATCH) {
        IntVector match = type == ONNXRUN_FLOAT32 ? (x == centre) | (x != x)
                          : type == ONNXRUN_FLOAT64
                              ? (IntVector)(((Reals)x == (Reals)centre) | ((Reals)x != (Reals)x))
                              : (IntVector)((Naturals)x == (Naturals)centre);
        return vector_select(match, positions, identity(fold, term_type(fold, type)));
    }
    if (fold == FOLD_SUM || fold >= FOLD_PRODUCT) {
        return x;
    }
    if (type != ONNXRUN_FLOAT32) {
        return wide_term(block, x, centre);
    }
    Vector d = x - centre;
    return fold == FOLD_SQUARES      ? d * d
           : fold == FOLD_MAGNITUDES ? (Vector)((IntVector)d & INT32_MAX)
                                     : vector_exp(d);
}

/* Joins up to WIDE_LANES partial results to their totals. Their positions count from `position`. */
KERNEL_INLINE void add_to_totals(Fold fold, DataType type, Total *totals, Vector partial, int count,
                                 int64_t position) {
    if (fold >= FOLD_FIRST_MATCH) {
        partial = (Vector)((Reals)partial + (double)position);
    }
    Vector known = vector_load_first(totals, 2 * count);
    vector_store_first(totals, combine(fold, fold_total_type(fold, type), known, partial),
                       2 * count);
}

/* The first or the second half of the lanes, as doubles. */
KERNEL_INLINE Vector widen(Vector vector, int half) {
    typedef float Half __attribute__((vector_size(VECTOR_BYTES / 2)));
    Half lanes;
    memcpy(&lanes, (const char *)&vector + half * sizeof lanes, sizeof lanes);
    return (Vector) __builtin_convertvector(lanes, Reals);
}

/* Folds `length` adjacent elements, at most RUN for each lane of each chain, into every lane. */
KERNEL_INLINE Vector fold_run(const FoldBlock *block, Fold fold, DataType type,
                              const float *elements, int64_t length, Vector centre) {
    DataType terms = term_type(fold, type);
    int words = words_of(type);
    int64_t end = length * words;
    Vector positions = __builtin_convertvector(vector_lane_numbers(), Vector);
    positions = words == 1 ? positions : widen(positions, 0);
    Vector step = splat_real(terms, LANES >> (words - 1));
    Vector nothing = identity(fold, terms);
    Vector chains[CHAINS] = {nothing, nothing, nothing, nothing};
    int64_t word = 0;
    for (; words == 1 && word + CHAINS * LANES <= end; word += CHAINS * LANES) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++) {
            Vector x = vector_load(elements + word + chain * LANES);
            chains[chain] =
                combine(fold, terms, chains[chain], term(block, fold, type, x, centre, positions));
            positions += step;
        }
    }
    Vector result = combine(fold, terms, combine(fold, terms, chains[0], chains[1]),
                            combine(fold, terms, chains[2], chains[3]));
    for (; word < end; word += LANES) {
        int count = (int)minimum(end - word, LANES);
        Vector x = vector_load_first(elements + word, count);
        Vector next = term(block, fold, type, x, centre, positions);
        result = combine(fold, terms, result, vector_keep_first(next, count, nothing));
        positions = words == 1 ? positions + step : (Vector)((Reals)positions + (Reals)step);
    }
    UNROLLED
    for (int bit = LANE_BITS - 1; bit >= 0; bit--) {
        if (bit > 0 || words == 1) {
            result = combine(fold, terms, result, vector_swap_lanes(result, 1 << bit));
        }
    }
    return words == 1 ? widen(result, 0) : result;
}

KERNEL_INLINE void fold_along(const FoldBlock *block, Fold fold, DataType type) {
    const int64_t run_length = RUN * CHAINS * LANES;
    for (int64_t row = 0; row < block->rows; row++) {
        Vector centre = block->centres ? splat_element(type, block->centres, row) : (Vector){0};
        for (int64_t column = 0; column < block->columns; column += run_length) {
            const float *elements = block->elements;
            elements += (row * block->row_stride + column) * words_of(type);
            Vector partial = fold_run(block, fold, type, elements,
                                      minimum(block->columns - column, run_length), centre);
            add_to_totals(fold, type, block->totals + row, partial, 1, block->position + column);
        }
    }
}

/* Folds up to RUN rows of `vectors` vectors of `count` words each, starting at `word`. */
KERNEL_INLINE void fold_strip(const FoldBlock *block, Fold fold, DataType type, int64_t first_row,
                              int64_t word, int vectors, int count) {
    DataType terms = term_type(fold, type);
    int words = words_of(type);
    const float *known = block->centres;
    Vector centres[CHAINS];
    Vector partials[CHAINS];
    UNROLLED
    for (int chain = 0; chain < vectors; chain++) {
        centres[chain] =
            known ? vector_load_first(known + word + chain * LANES, count) : (Vector){0};
        partials[chain] = identity(fold, terms);
    }
    for (int row = 0; row < minimum(block->rows - first_row, RUN); row++) {
        const float *elements = block->elements;
        elements += (first_row + row) * block->row_stride * words + word;
        UNROLLED
        for (int chain = 0; chain < vectors; chain++) {
            /* The processor does not follow this many rows by itself. */
            __builtin_prefetch(elements + (chain + CHAINS) * LANES);
            Vector x = vector_load_first(elements + chain * LANES, count);
            Vector next = term(block, fold, type, x, centres[chain], splat_real(terms, row));
            partials[chain] = combine(fold, terms, partials[chain], next);
        }
    }
    UNROLLED
    for (int chain = 0; chain < vectors; chain++) {
        Total *totals = block->totals + (word + chain * LANES) / words;
        int64_t position = block->position + first_row;
        if (words == 2) {
            add_to_totals(fold, type, totals, partials[chain], count / 2, position);
            continue;
        }
        int first = count < WIDE_LANES ? count : WIDE_LANES;
        add_to_totals(fold, type, totals, widen(partials[chain], 0), first, position);
        add_to_totals(fold, type, totals + first, widen(partials[chain], 1), count - first,
                      position);
    }
}

KERNEL_INLINE void fold_across(const FoldBlock *block, Fold fold, DataType type) {
    int64_t end = block->columns * words_of(type);
    for (int64_t row = 0; row < block->rows; row += RUN) {
        int64_t word = 0;
        for (; type == ONNXRUN_FLOAT32 && word + CHAINS * LANES <= end; word += CHAINS * LANES) {
            fold_strip(block, fold, type, row, word, CHAINS, LANES);
        }
        for (; word < end; word += LANES) {
            fold_strip(block, fold, type, row, word, 1, (int)minimum(end - word, LANES));
        }
    }
}

KERNEL_INLINE void fold_as(const FoldBlock *block, Fold fold, DataType type, bool is_along) {
    if (is_along) {
        fold_along(block, fold, type);
    } else {
        fold_across(block, fold, type);
    }
}

KERNEL_INLINE void fold_block(const FoldBlock *block, bool is_along) {
    if (block->type != ONNXRUN_FLOAT32) {
        fold_as(block, block->fold, block->type, is_along);
        return;
    }
#define SPECIALISE(fold)                                                                           \
    case fold:                                                                                     \
        fold_as(block, fold, ONNXRUN_FLOAT32, is_along);                                           \
        break
    switch (block->fold) {
        SPECIALISE(FOLD_SUM);
        SPECIALISE(FOLD_SQUARES);
        SPECIALISE(FOLD_MAXIMUM);
    default:
        fold_as(block, block->fold, ONNXRUN_FLOAT32, is_along);
    }
#undef SPECIALISE
}

static void along(const FoldBlock *block) { fold_block(block, true); }

static void across(const FoldBlock *block) { fold_block(block, false); }

static void start(Fold fold, DataType type, Total *totals, int64_t count) {
    Vector nothing = identity(fold, fold_total_type(fold, type));
    for (int64_t index = 0; index < count; index += WIDE_LANES) {
        vector_store_first(totals + index, nothing, 2 * (int)minimum(count - index, WIDE_LANES));
    }
}

static void merge(Fold fold, DataType type, Total *totals, const Total *others, int64_t count) {
    for (int64_t index = 0; index < count; index += WIDE_LANES) {
        int lanes = (int)minimum(count - index, WIDE_LANES);
        add_to_totals(fold, type, totals + index, vector_load_first(others + index, 2 * lanes),
                      lanes, 0);
    }
}

const ReduceKernels KERNEL_NAME(reduce_kernels) = {start, along, across, merge};
