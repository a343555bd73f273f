/* The loops of the reduce engine. One body serves every fold and type: a Vector stands for the bits
 * of float32 or of 64-bit lanes. For float32 the compiler specialises it per fold.
 *
 * A float32 lane takes at most RUN terms before it joins a double, so sums do not drift. */
#include "kernels/reduce/reduce.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/vector/lanes.h"
#include "kernels/vector/maths.h"

enum { RUN = 32, CHAINS = 4, STRIP_WORDS = 1024, WIDE_LANES = LANES / 2 };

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

KERNEL_INLINE Integers reals_are_nan(Vector x) { return ~((Reals)x >= -INFINITY); }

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
    Integers wins = type == ONNXRUN_FLOAT64 ? ((Reals)high > (Reals)low) | reals_are_nan(a)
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
        IntVector match = type == ONNXRUN_FLOAT32 ? (x == centre) | ~(x >= -INFINITY)
                          : type == ONNXRUN_FLOAT64
                              ? (IntVector)(((Reals)x == (Reals)centre) | reals_are_nan(x))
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
    /* A masked load would wait for the masked store of the total before it. */
    bool single = __builtin_constant_p(count) && count == 1;
    Vector known =
        single ? splat_element(ONNXRUN_FLOAT64, totals, 0) : vector_load_first(totals, 2 * count);
    Vector joined = combine(fold, fold_total_type(fold, type), known, partial);
    if (single) {
        totals->natural = ((Naturals)joined)[0];
    } else {
        vector_store_first(totals, joined, 2 * count);
    }
}

/* WIDE_LANES floats, as doubles. */
KERNEL_INLINE Vector widen(const void *floats) {
    typedef float Half __attribute__((vector_size(VECTOR_BYTES / 2)));
    Half lanes;
    memcpy(&lanes, floats, sizeof lanes);
    return (Vector) __builtin_convertvector(lanes, Reals);
}

/* Folds `length` adjacent elements, at most RUN for each lane of each chain, into every lane. */
KERNEL_INLINE Vector fold_run(const FoldBlock *block, Fold fold, DataType type,
                              const float *elements, int64_t length, Vector centre) {
    DataType terms = term_type(fold, type);
    int words = words_of(type);
    int64_t end = length * words;
    Vector positions = __builtin_convertvector(vector_lane_numbers(), Vector);
    positions = words == 1 ? positions : widen(&positions);
    Vector step = splat_real(terms, LANES >> (words - 1));
    Vector nothing = identity(fold, terms);
    Vector chains[CHAINS] = {nothing, nothing, nothing, nothing};
    int64_t word = 0;
    for (; words == 1 && word + CHAINS * LANES <= end; word += CHAINS * LANES) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++) {
            Vector x = vector_load(elements + word + chain * LANES);
            chains[chain] =
                combine(fold, terms, term(block, fold, type, x, centre, positions), chains[chain]);
            positions += step;
        }
    }
    Vector result = word == 0 ? nothing
                              : combine(fold, terms, combine(fold, terms, chains[0], chains[1]),
                                        combine(fold, terms, chains[2], chains[3]));
    for (; words == 1 && word + LANES <= end; word += LANES, positions += step) {
        Vector x = vector_load(elements + word);
        result = combine(fold, terms, term(block, fold, type, x, centre, positions), result);
    }
    for (; word < end; word += LANES) {
        int count = (int)minimum(end - word, LANES);
        Vector x = vector_load_first(elements + word, count);
        Vector next = term(block, fold, type, x, centre, positions);
        result = combine(fold, terms, vector_keep_first(next, count, nothing), result);
        positions = words == 1 ? positions + step : (Vector)((Reals)positions + (Reals)step);
    }
    UNROLLED
    for (int bit = LANE_BITS - 1; bit >= 0; bit--) {
        if (bit > 0 || words == 1) {
            result = combine(fold, terms, result, vector_swap_lanes(result, 1 << bit));
        }
    }
    return words == 1 ? widen(&result) : result;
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

/* Up to RUN rows and STRIP_WORDS words of a block, with their partial results. */
typedef struct Strip {
    const float *elements, *centres;
    int64_t row_stride;
    int words;
    Vector *partials;
} Strip;

KERNEL_INLINE void fold_vector(const FoldBlock *block, Fold fold, DataType type, Strip strip,
                               int first_row, int rows, int word, int count) {
    DataType terms = term_type(fold, type);
    Vector centre = strip.centres ? vector_load_first(strip.centres + word, count) : (Vector){0};
    Vector partial = first_row ? strip.partials[word / LANES] : identity(fold, terms);
    UNROLLED
    for (int index = 0; index < rows; index++) {
        int row = first_row + index;
        Vector x = vector_load_first(strip.elements + row * strip.row_stride + word, count);
        partial = combine(fold, terms, term(block, fold, type, x, centre, splat_real(terms, row)),
                          partial);
    }
    strip.partials[word / LANES] = partial;
}

/* A few rows at a time, from end to end: that is what the processor's prefetcher can follow. */
KERNEL_INLINE void fold_strip(const FoldBlock *block, Fold fold, DataType type, Strip strip,
                              int rows) {
    int row = 0;
    for (; type == ONNXRUN_FLOAT32 && row + CHAINS <= rows; row += CHAINS) {
        int word = 0;
        for (; word + LANES <= strip.words; word += LANES) {
            fold_vector(block, fold, type, strip, row, CHAINS, word, LANES);
        }
        if (word < strip.words) {
            fold_vector(block, fold, type, strip, row, CHAINS, word, strip.words - word);
        }
    }
    for (; row < rows; row++) {
        for (int word = 0; word < strip.words; word += LANES) {
            fold_vector(block, fold, type, strip, row, 1, word,
                        (int)minimum(strip.words - word, LANES));
        }
    }
}

KERNEL_INLINE void fold_across(const FoldBlock *block, Fold fold, DataType type) {
    int words = words_of(type);
    Vector partials[STRIP_WORDS / LANES];
    for (int64_t first = 0; first < block->columns; first += STRIP_WORDS / words) {
        int columns = (int)minimum(block->columns - first, STRIP_WORDS / words);
        for (int64_t row = 0; row < block->rows; row += RUN) {
            const float *centres = block->centres;
            Strip strip = {(const float *)block->elements +
                               (row * block->row_stride + first) * words,
                           centres ? centres + first * words : NULL, block->row_stride * words,
                           columns * words, partials};
            fold_strip(block, fold, type, strip, (int)minimum(block->rows - row, RUN));
            for (int column = 0; column < columns; column += WIDE_LANES) {
                Vector partial = words == 2 ? partials[column / WIDE_LANES]
                                            : widen((const float *)partials + column);
                add_to_totals(fold, type, block->totals + first + column, partial,
                              (int)minimum(columns - column, WIDE_LANES), block->position + row);
            }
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
