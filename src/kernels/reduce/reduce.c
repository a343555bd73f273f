/* The loops of the reduce engine, which the compiler specialises for the commonest folds.
 *
 * A float32 lane takes at most RUN terms before it joins a double, so sums do not drift. */
#include "base/arithmetic.h"
#include "kernels/reduce/terms.h"

enum {
    RUN = 32,
    CHAINS = 4,
    STRIP_WORDS = MAX_GROUPED_BYTES / 4,
    SHORT_ROW = 6 * LANES, /* in words */
    /* Short rows are laid side by side up to this width, while so many rows remain. */
    WIDENED_COLUMNS = 64,
    FEWEST_WIDENED_ROWS = 16,
};

/* Joins up to DOUBLE_LANES partial results to their totals. Their positions count from `position`.
 */
KERNEL_INLINE void add_to_totals(Fold fold, DataType type, Total *totals, Vector partial, int count,
                                 int64_t position) {
    if (fold >= FOLD_FIRST_MATCH) {
        partial = (Vector)((Doubles)partial + (double)position);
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

/* Joins `count` totals that lie `stride` apart, in order, to each of `width` neighbouring ones. */
static void gather_totals(Fold fold, DataType type, Total *totals, int64_t width,
                          const Total *others, int64_t count, int64_t stride) {
    for (int64_t column = 0; column < width; column += DOUBLE_LANES) {
        int words = 2 * (int)minimum(width - column, DOUBLE_LANES);
        Vector joined = vector_load_first(totals + column, words);
        for (int64_t index = 0; index < count; index++) {
            joined = combine(fold, fold_total_type(fold, type),
                             vector_load_first(others + index * stride + column, words), joined);
        }
        vector_store_first(totals + column, joined, words);
    }
}

/* Folds `length` adjacent elements into the lanes. Each chain takes RUN vectors at most. */
KERNEL_INLINE Vector fold_run(const FoldBlock *block, Fold fold, DataType type, int chain_count,
                              const float *elements, int64_t length, Vector centre) {
    DataType terms = term_type(fold, type);
    int64_t end = length * words_of(type);
    Vector positions = first_positions(type);
    Vector nothing = identity(fold, terms);
    Vector result = nothing;
    int64_t word = 0;
    if (chain_count > 1 && end >= CHAINS * LANES) {
        Vector chains[CHAINS] = {nothing, nothing, nothing, nothing};
        for (; word + CHAINS * LANES <= end; word += CHAINS * LANES) {
            UNROLLED
            for (int chain = 0; chain < CHAINS; chain++) {
                Vector x = vector_load(elements + word + chain * LANES);
                Vector next = term(block, fold, type, x, centre, positions);
                chains[chain] = combine(fold, terms, next, chains[chain]);
                positions = next_positions(type, positions);
            }
        }
        result = combine(fold, terms, combine(fold, terms, chains[0], chains[1]),
                         combine(fold, terms, chains[2], chains[3]));
    }
    for (; word + LANES < end; word += LANES) {
        Vector x = vector_load(elements + word);
        result = combine(fold, terms, term(block, fold, type, x, centre, positions), result);
        positions = next_positions(type, positions);
    }
    int count = (int)(end - word);
    Vector x = vector_load_first(elements + word, count);
    Vector last = term(block, fold, type, x, centre, positions);
    return combine(fold, terms, vector_keep_first(last, count, nothing), result);
}

/* The centres of a row's interleaved lines, each in all the lanes of its line. */
KERNEL_OUTLINED Vector interleaved_centres(const FoldBlock *block, int64_t row) {
    const int words = words_of(block->type) << block->line_bits;
    return block->centres ? vector_permute(vector_load_first(
                                               (const float *)block->centres + row * words, words),
                                           vector_lane_numbers() & (words - 1))
                          : (Vector){0};
}

/* Joins the first lanes of a run that starts at `column` to the totals of their lines. */
KERNEL_OUTLINED Vector add_interleaved(const FoldBlock *block, Vector run, int64_t row,
                                       int64_t column) {
    const int lines = 1 << block->line_bits;
    Doubles partials = (Doubles)(block->type == ONNXRUN_FLOAT32 ? widen(run, 0) : run);
    if (block->fold >= FOLD_FIRST_MATCH) {
        partials = (partials - (Doubles)first_positions(ONNXRUN_FLOAT64) + (double)column) /
                       (double)lines +
                   (double)block->position;
    }
    gather_totals(block->fold, block->type, block->totals + row * lines, lines,
                  (const Total *)&partials, 1, 0);
    return run;
}

KERNEL_INLINE void fold_long_rows(const FoldBlock *block, Fold fold, DataType type, int chains) {
    const int64_t run_length = RUN * chains * LANES;
    const int line_bits = LANES > 4 ? block->line_bits : 0;
    for (int64_t row = 0; row < block->rows; row++) {
        Vector centre = has_centres(fold) && line_bits ? interleaved_centres(block, row)
                                                       : centre_of(block, fold, type, row);
        for (int64_t column = 0; column < block->columns; column += run_length) {
            const float *elements = block->elements;
            elements += (row * block->row_stride + column) * words_of(type);
            Vector run = fold_run(block, fold, type, chains, elements,
                                  minimum(block->columns - column, run_length), centre);
            UNROLLED
            for (int bit = LANE_BITS - 1; bit >= 0; bit--) {
                if (bit >= line_bits + words_of(type) - 1) {
                    run =
                        combine(fold, term_type(fold, type), run, vector_swap_lanes(run, 1 << bit));
                }
            }
            if (line_bits) {
                add_interleaved(block, run, row, column);
                continue;
            }
            run = type == ONNXRUN_FLOAT32 ? splat_real(ONNXRUN_FLOAT64, run[0]) : run;
            add_to_totals(fold, type, block->totals + row, run, 1, block->position + column);
        }
    }
}

/* The words of some rows that one vector holds. */
typedef struct Stripe {
    const float *words;
    int count;
    Vector positions;
} Stripe;

KERNEL_INLINE Vector fold_stripe(const FoldBlock *block, Fold fold, DataType type, Stripe *stripe,
                                 int64_t row, Vector run) {
    DataType terms = term_type(fold, type);
    Vector next = term(block, fold, type, vector_load_first(stripe->words, stripe->count),
                       centre_of(block, fold, type, row), stripe->positions);
    stripe->words += block->row_stride * words_of(type);
    KEEP_IN_REGISTER(stripe->words);
    return combine(fold, terms, run, vector_keep_first(next, stripe->count, identity(fold, terms)));
}

/* Each round packs two half-folded vectors into one. */
KERNEL_INLINE Vector fold_pair(Fold fold, DataType type, const Vector *pair) {
    IntVector lanes = vector_lane_numbers();
    IntVector evens = 2 * lanes - (lanes & (words_of(type) - 1));
    return combine(fold, term_type(fold, type), vector_permute_two(pair[0], pair[1], evens),
                   vector_permute_two(pair[0], pair[1], evens + words_of(type)));
}

/* Folds as many rows as there are lanes, into one lane each. Folding their lanes together takes
 * three operations for each row. */
KERNEL_INLINE Vector fold_rows(const FoldBlock *block, Fold fold, DataType type, bool unrolls,
                               int64_t first_row) {
    const int words = words_of(type);
    const int rows = LANES / words;
    Vector runs[2 * LANES];
    UNROLLED
    for (int row = 0; row < LANES; row++) {
        runs[row] = identity(fold, term_type(fold, type));
    }
    Vector positions = first_positions(type);
    for (int64_t word = 0; word < block->columns * words; word += LANES) {
        Stripe stripe = {(const float *)block->elements + first_row * block->row_stride * words +
                             word,
                         (int)minimum(block->columns * words - word, LANES), positions};
        if (unrolls) {
            UNROLLED
            for (int row = 0; row < rows; row++) {
                runs[row] = fold_stripe(block, fold, type, &stripe, first_row + row, runs[row]);
            }
        }
        for (int row = 0; !unrolls && row < rows; row++) {
            runs[row] = fold_stripe(block, fold, type, &stripe, first_row + row, runs[row]);
        }
        positions = next_positions(type, positions);
    }
    if (unrolls) {
        UNROLLED
        for (int pair = 0; pair < rows - 1; pair++) {
            runs[rows + pair] = fold_pair(fold, type, runs + 2 * pair);
        }
    }
    for (int pair = 0; !unrolls && pair < rows - 1; pair++) {
        runs[rows + pair] = fold_pair(fold, type, runs + 2 * pair);
    }
    return runs[2 * rows - 2];
}

/* The last rows overlap those before them, which then count for nothing. */
KERNEL_INLINE void fold_short_rows(const FoldBlock *given, Fold fold, DataType type, bool unrolls) {
    const FoldBlock block = *given; /* which the stores cannot be suspected of changing */
    const int words = words_of(type);
    for (int64_t next = 0; next < block.rows; next += LANES / words) {
        int64_t row = minimum(next, block.rows - LANES / words);
        Vector folded =
            vector_keep_first(identity(fold, term_type(fold, type)), (int)(next - row) * words,
                              fold_rows(&block, fold, type, unrolls, row));
        add_to_totals(fold, type, block.totals + row, words == 1 ? widen(folded, 0) : folded,
                      DOUBLE_LANES, block.position);
        if (words == 1) {
            add_to_totals(fold, type, block.totals + row + DOUBLE_LANES, widen(folded, 1),
                          DOUBLE_LANES, block.position);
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

/* Takes `rows` rows, but for those past `last_row`, which repeat that. */
KERNEL_INLINE void fold_vector(const FoldBlock *block, Fold fold, DataType type, Strip strip,
                               int first_row, int rows, int last_row, int word, int count) {
    DataType terms = term_type(fold, type);
    Vector centre = strip.centres ? vector_load_first(strip.centres + word, count) : (Vector){0};
    Vector partial = first_row ? strip.partials[word / LANES] : identity(fold, terms);
    UNROLLED
    for (int index = 0; index < rows; index++) {
        int row = (int)minimum(first_row + index, last_row);
        Vector x = vector_load_first(strip.elements + row * strip.row_stride + word, count);
        partial = combine(fold, terms, term(block, fold, type, x, centre, splat_real(terms, row)),
                          partial);
    }
    strip.partials[word / LANES] = partial;
}

/* A few rows at a time, from end to end: that is what the processor's prefetcher can follow. An
 * extreme or a match may meet a row twice, so it needs no loop for the rows that are left over. */
KERNEL_INLINE void fold_strip(const FoldBlock *block, Fold fold, DataType type, Strip strip,
                              int rows, int chains) {
    const bool may_repeat = __builtin_constant_p(fold) && fold >= FOLD_MAXIMUM;
    const bool has_several = chains > 1 || (__builtin_constant_p(fold) && type == ONNXRUN_FLOAT64 &&
                                            fold < FOLD_PRODUCT);
    const int last_row = may_repeat ? rows - 1 : INT32_MAX;
    int row = 0;
    for (; may_repeat ? row < rows : has_several && row + CHAINS <= rows; row += CHAINS) {
        int word = 0;
        for (; chains > 1 && word + LANES <= strip.words; word += LANES) {
            fold_vector(block, fold, type, strip, row, CHAINS, last_row, word, LANES);
        }
        for (; word < strip.words; word += LANES) {
            fold_vector(block, fold, type, strip, row, CHAINS, last_row, word,
                        (int)minimum(strip.words - word, LANES));
        }
    }
    for (; !may_repeat && row < rows; row++) {
        for (int word = 0; word < strip.words; word += LANES) {
            fold_vector(block, fold, type, strip, row, 1, last_row, word,
                        (int)minimum(strip.words - word, LANES));
        }
    }
}

/* Each vector is stored whole, and what lies past its group is overwritten by the next. */
KERNEL_INLINE void fold_groups(const FoldBlock *block, Fold fold, DataType type, Strip strip,
                               int rows) {
    DataType terms = term_type(fold, type);
    const int width = (int)block->group_columns * words_of(type);
    const int64_t stride = block->group_stride * words_of(type);
    for (int start = 0; start < strip.words; start += width, strip.elements += stride) {
        for (int word = 0; word < width; word += LANES) {
            int count = (int)minimum(width - word, LANES);
            Vector centre = strip.centres ? vector_load_first(strip.centres + start + word, count)
                                          : (Vector){0};
            Vector partial = identity(fold, terms);
            for (int row = 0; row < rows; row++) {
                Vector x = vector_load_first(strip.elements + row * strip.row_stride + word, count);
                partial = combine(fold, terms, partial,
                                  term(block, fold, type, x, centre, splat_real(terms, row)));
            }
            vector_store((float *)strip.partials + start + word, partial);
        }
    }
}

KERNEL_INLINE void add_partials(Fold fold, DataType type, Total *totals, const Vector *partials,
                                int columns, int64_t position) {
    for (int column = 0; column < columns; column += DOUBLE_LANES) {
        Vector partial = words_of(type) == 2
                             ? partials[column / DOUBLE_LANES]
                             : (Vector)doubles_load_floats((const float *)partials + column);
        add_to_totals(fold, type, totals + column, partial,
                      (int)minimum(columns - column, DOUBLE_LANES), position);
    }
}

KERNEL_INLINE void fold_across(const FoldBlock *block, Fold fold, DataType type, int chains) {
    int words = words_of(type);
    Vector partials[STRIP_WORDS / LANES + 1];
    for (int64_t first = 0; first < block->columns; first += STRIP_WORDS / words) {
        int columns = (int)minimum(block->columns - first, STRIP_WORDS / words);
        for (int64_t row = 0; row < block->rows; row += RUN) {
            const float *centres = block->centres;
            Strip strip = {(const float *)block->elements +
                               (row * block->row_stride + first) * words,
                           centres ? centres + first * words : NULL, block->row_stride * words,
                           columns * words, partials};
            int rows = (int)minimum(block->rows - row, RUN);
            block->group_columns ? fold_groups(block, fold, type, strip, rows)
                                 : fold_strip(block, fold, type, strip, rows, chains);
            add_partials(fold, type, block->totals + first, partials, columns,
                         block->position + row);
        }
    }
}

/* Specialised loops are unrolled into CHAINS independent chains; the general one has one. */
KERNEL_INLINE void fold_as(const FoldBlock *block, Fold fold, DataType type, int chains,
                           bool is_along) {
    bool has_short_rows =
        block->columns * words_of(type) <= SHORT_ROW && block->rows >= LANES && !block->line_bits;
    if (is_along && has_short_rows &&
        (chains > 1 ? LANES > 4 : LANES > 8 && !__builtin_constant_p(fold))) {
        fold_short_rows(block, fold, type, chains > 1);
    } else if (is_along) {
        fold_long_rows(block, fold, type, chains);
    } else {
        fold_across(block, fold, type, chains);
    }
}

/* Types of 64 bits wait for memory, so one chain is enough for them. */
static void fold_block(const FoldBlock *block, bool is_along) {
#define SPECIALISE(its_fold, its_type, pays)                                                       \
    if ((pays) && block->fold == (its_fold) && block->type == (its_type)) {                        \
        fold_as(block, its_fold, its_type, (its_type) == ONNXRUN_FLOAT32 ? CHAINS : 1, is_along);  \
        return;                                                                                    \
    }
    SPECIALISE(FOLD_SUM, ONNXRUN_FLOAT32, true)
#ifndef KERNELS_GENERIC
    SPECIALISE(FOLD_MAXIMUM, ONNXRUN_FLOAT32, true)
    SPECIALISE(FOLD_SQUARES, ONNXRUN_FLOAT32, true)
#endif
    SPECIALISE(FOLD_MINIMUM, ONNXRUN_FLOAT32, LANES > 4)
    SPECIALISE(FOLD_FIRST_MATCH, ONNXRUN_FLOAT32, LANES > 4)
    SPECIALISE(FOLD_SUM, ONNXRUN_FLOAT64, LANES > 4)
    SPECIALISE(FOLD_SQUARES, ONNXRUN_FLOAT64, LANES > 4)
    SPECIALISE(FOLD_PRODUCT, ONNXRUN_FLOAT64, LANES > 4)
    SPECIALISE(FOLD_MAXIMUM, ONNXRUN_FLOAT64, LANES > 4)
    SPECIALISE(FOLD_MINIMUM, ONNXRUN_FLOAT64, LANES > 4)
    SPECIALISE(FOLD_FIRST_MATCH, ONNXRUN_FLOAT64, LANES > 4)
    SPECIALISE(FOLD_SUM, ONNXRUN_INT64, LANES > 4)
    SPECIALISE(FOLD_MAXIMUM, ONNXRUN_INT64, LANES > 4)
    SPECIALISE(FOLD_MINIMUM, ONNXRUN_INT64, LANES > 4)
#undef SPECIALISE
    if (block->type == ONNXRUN_FLOAT32) {
        fold_as(block, block->fold, ONNXRUN_FLOAT32, 1, is_along);
    } else {
        fold_as(block, block->fold, block->type, 1, is_along);
    }
}

static void start(Fold fold, DataType type, Total *totals, int64_t count) {
    Vector nothing = identity(fold, fold_total_type(fold, type));
    for (int64_t index = 0; index < count; index += DOUBLE_LANES) {
        vector_store_first(totals + index, nothing, 2 * (int)minimum(count - index, DOUBLE_LANES));
    }
}

static void along(const FoldBlock *block) { fold_block(block, true); }

/* Takes every `copies` adjacent rows as one. Returns the rows that are left over. */
static FoldBlock fold_widened(const FoldBlock *block, int64_t copies) {
    int64_t row_bytes = block->columns * words_of(block->type) * 4;
    Total totals[WIDENED_COLUMNS];
    Total centres[WIDENED_COLUMNS];
    for (int64_t copy = 0; block->centres && copy < copies; copy++) {
        memcpy((char *)centres + copy * row_bytes, block->centres, row_bytes);
    }
    FoldBlock wide = *block;
    wide.rows = block->rows / copies;
    wide.columns = wide.row_stride = copies * block->columns;
    wide.centres = block->centres ? centres : NULL;
    wide.position = 0;
    wide.totals = totals;
    start(block->fold, block->type, totals, wide.columns);
    fold_block(&wide, false);
    for (int64_t copy = 0; block->fold >= FOLD_FIRST_MATCH && copy < copies; copy++) {
        for (int64_t column = 0; column < block->columns; column++) {
            Total *total = &totals[copy * block->columns + column];
            total->real = total->real * (double)copies + (double)(block->position + copy);
        }
    }
    gather_totals(block->fold, block->type, block->totals, block->columns, totals, copies,
                  block->columns);
    FoldBlock rest = *block;
    rest.elements = (const char *)block->elements + wide.rows * copies * row_bytes;
    rest.rows -= wide.rows * copies;
    rest.position += wide.rows * copies;
    return rest;
}

static void across(const FoldBlock *block) {
    bool widens = !block->group_columns && block->row_stride == block->columns &&
                  2 * block->columns <= WIDENED_COLUMNS && block->rows >= 4 * FEWEST_WIDENED_ROWS;
    FoldBlock rest = widens ? fold_widened(block, minimum(WIDENED_COLUMNS / block->columns,
                                                          block->rows / FEWEST_WIDENED_ROWS))
                            : *block;
    fold_block(&rest, false);
}

static void merge(Fold fold, DataType type, Total *totals, int64_t count, int64_t lists) {
    gather_totals(fold, type, totals, count, totals + count, lists - 1, count);
}

static void divide(Total *totals, int64_t count, double divisor) {
    for (int64_t index = 0; index < count; index += DOUBLE_LANES) {
        int lanes = (int)minimum(count - index, DOUBLE_LANES);
        doubles_store(totals + index, doubles_load(totals + index, lanes) / divisor, lanes);
    }
}

static void take_square_roots(Total *totals, int64_t count) {
    for (int64_t index = 0; index < count; index += DOUBLE_LANES) {
        int lanes = (int)minimum(count - index, DOUBLE_LANES);
        doubles_store(totals + index, doubles_sqrt(doubles_load(totals + index, lanes)), lanes);
    }
}

const ReduceKernels KERNEL_NAME(reduce_kernels) = {start, along,  across,
                                                   merge, divide, take_square_roots};
