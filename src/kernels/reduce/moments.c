/* Means and centred squares in one read, and normalisation.
 *
 * A block is summed in float32 as distances from a pivot, and merged in double. The pivot is the
 * mean of the block's first few numbers. Where that proves to be so far from the block's mean that
 * the squares would cancel, the block is summed once more, from cache, around its true mean. */
#include "kernels/reduce/moments.h"

#include <float.h>

#include "base/arithmetic.h"
#include "base/machine.h"
#include "kernels/vector/doubles.h"
#include "kernels/vector/lanes.h"
#include "kernels/vector/transpose.h"

enum {
    CHAINS = 4,          /* independent sums, to hide the latency of an addition */
    BLOCK_VECTORS = 256, /* so no float32 sum has more than 64 terms */
    BLOCK_LINES = 64,
    FEWEST_BLOCK_ROWS = 32,
    SHORT_ROW = 64,
};

/* Subtracting the mean may cancel this share of the sum of squares, which loses two bits. */
static const float most_cancelled = 0.75F;

typedef struct Sums {
    Vector distances, squares;
} Sums;

KERNEL_INLINE void sums_add(Sums *sums, Vector distance) {
    sums->distances += distance;
    sums->squares = vector_multiply_add(distance, distance, sums->squares);
}

/* Sums `count` vectors that lie `stride` bytes apart, and prefetches as many from
 * `prefetch_address` on: into the first-level cache if that is `near`. */
KERNEL_INLINE Sums sum_vectors(DataType type, const char *from, int64_t stride, int64_t count,
                               int lanes, Vector pivot, uintptr_t prefetch_address, bool near) {
    Sums chains[CHAINS] = {0};
    int64_t index = 0;
    for (; index + CHAINS <= count; index += CHAINS) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++) {
            if (chain * LANES * float_size(type) % CACHE_LINE == 0) {
                void *line =
                    (void *)(prefetch_address + (index + chain) * LANES * float_size(type));
                near ? __builtin_prefetch(line, 0, 3) : __builtin_prefetch(line, 0, 2);
            }
            Vector values = vector_load_as(type, from + (index + chain) * stride, 0, lanes);
            sums_add(&chains[chain], values - pivot);
        }
    }
    for (; index < count; index++) {
        sums_add(&chains[0], vector_load_as(type, from + index * stride, 0, lanes) - pivot);
    }
    return (Sums){
        (chains[0].distances + chains[1].distances) + (chains[2].distances + chains[3].distances),
        (chains[0].squares + chains[1].squares) + (chains[2].squares + chains[3].squares)};
}

/* For numbers whose squares overflow float32, and for infinities and NaN. */
KERNEL_OUTLINED void add_singly(Moments *moments, DataType type, const char *from, int64_t stride,
                                int64_t count) {
    int64_t index = 0;
    for (; index < count && !isnan(moments->mean); index++) {
        moments_merge(moments, (Moments){1, vector_load_as(type, from + index * stride, 0, 1)[0]});
    }
    moments->count += (double)(count - index);
}

/* `share` is 1 / count. */
KERNEL_INLINE Moments centre(int64_t count, double share, double pivot, double distances,
                             double squares) {
    double offset = distances * share;
    double centred = squares - distances * offset;
    return (Moments){(double)count, pivot + offset, centred > 0 ? centred : 0};
}

KERNEL_INLINE void add_run(DataType type, Moments *moments, const char *from, int64_t count,
                           int64_t prefetch_bytes) {
    const int64_t size = float_size(type);
    Vector first = vector_load_as(type, from, 0, count < 4 ? 1 : 4);
    float pivot = count < 4 ? first[0] : ((first[0] + first[1]) + (first[2] + first[3])) / 4;
    int rest = (int)(count % LANES);
    for (bool again = false;; again = true) {
        Sums sums = sum_vectors(type, from, LANES * size, count / LANES, LANES, vector_splat(pivot),
                                (uintptr_t)from + prefetch_bytes, true);
        if (rest) {
            Vector last = vector_load_as(type, from, count - rest, rest);
            sums_add(&sums, vector_keep_first(last - pivot, rest, (Vector){0}));
        }
        float distances = vector_sum_lanes(sums.distances)[0];
        float squares = vector_sum_lanes(sums.squares)[0];
        if (!isfinite(squares)) {
            add_singly(moments, type, from, size, count);
            return;
        }
        float offset = distances / (float)count;
        if (again || distances * offset <= most_cancelled * squares) {
            moments_merge(moments, centre(count, 1 / (double)count, pivot, distances, squares));
            return;
        }
        pivot += offset;
    }
}

KERNEL_INLINE void add_rows_of(DataType type, Moments *moments, const Samples *samples) {
    const int64_t block = BLOCK_VECTORS * LANES;
    for (int64_t row = 0; row < samples->rows; row++) {
        for (int64_t column = 0; column < samples->columns; column += block) {
            int64_t offset = row * samples->row_stride + column;
            add_run(type, &moments[row], (const char *)samples->data + offset * float_size(type),
                    minimum(block, samples->columns - column), samples->prefetch_bytes);
        }
    }
}

/* Here the strides of `strip` are in bytes. */
KERNEL_OUTLINED void merge_strip(Moments *moments, const Samples *strip, const Vector *vectors) {
    const int64_t count = strip->rows * strip->lines;
    const double share = 1 / (double)count;
    const float *pivots = (const float *)&vectors[0];
    const float *distances = (const float *)&vectors[1];
    const float *squares = (const float *)&vectors[2];
    for (int lane = 0; lane < strip->columns; lane++) {
        if (isfinite(squares[lane])) {
            moments_merge(&moments[lane],
                          centre(count, share, pivots[lane], distances[lane], squares[lane]));
            continue;
        }
        const char *from = (const char *)strip->data + lane * float_size(strip->type);
        for (int64_t line = 0; line < strip->lines; line++) {
            add_singly(&moments[lane], strip->type, from + line * strip->line_stride,
                       strip->row_stride, strip->rows);
        }
    }
}

/* Up to a vector of columns. Strides are in bytes. */
KERNEL_INLINE void add_strip(DataType type, Moments *moments, const char *from, int64_t stride,
                             int64_t rows, int64_t line_stride, int64_t lines, int lanes,
                             uintptr_t prefetch_address) {
    Vector pivot = vector_load_as(type, from, 0, lanes);
    if (rows >= 4) {
        pivot += vector_load_as(type, from + stride, 0, lanes);
        pivot += vector_load_as(type, from + 2 * stride, 0, lanes) +
                 vector_load_as(type, from + 3 * stride, 0, lanes);
        pivot /= 4;
    }
    Sums sums;
    for (bool again = false;; again = true) {
        sums = (Sums){0};
        for (int64_t line = 0; line < lines; line++) {
            Sums part = sum_vectors(type, from + line * line_stride, stride, rows, lanes, pivot,
                                    prefetch_address, false);
            sums = (Sums){sums.distances + part.distances, sums.squares + part.squares};
        }
        Vector offset = sums.distances / (float)(rows * lines);
        IntVector cancels = sums.distances * offset > most_cancelled * sums.squares;
        if (again || !mask_any(cancels)) {
            break;
        }
        pivot = vector_select(cancels, pivot + offset, pivot);
    }
    merge_strip(moments, &(Samples){from, type, rows, lanes, stride, lines, line_stride},
                (Vector[]){pivot, sums.distances, sums.squares});
}

/* Each strip of columns walks down a block of rows. Hardware prefetchers follow that badly, so the
 * strips prefetch the next block in the order of memory. */
KERNEL_INLINE void add_columns_of(DataType type, Moments *moments, const Samples *samples) {
    int64_t line_stride = samples->line_stride * float_size(type);
    const int64_t size = float_size(type);
    int64_t columns = samples->columns;
    int64_t stride = samples->row_stride * size;
    int64_t cached_bytes = machine()->l2_bytes / 4; /* a block may have to be read again */
    int64_t block =
        clamp(cached_bytes / maximum(columns * size, 1), FEWEST_BLOCK_ROWS, BLOCK_VECTORS);
    for (int64_t row = 0; row < samples->rows; row += block) {
        int64_t rows = minimum(block, samples->rows - row);
        const char *from = (const char *)samples->data + row * stride;
        uintptr_t prefetch_address = (uintptr_t)from + (rows == block ? rows * stride : 0);
        for (int64_t column = 0; column < columns; column += LANES) {
            const char *strip = from + column * size;
            uintptr_t next = prefetch_address + column * size * rows;
            if (column + LANES <= columns) {
                add_strip(type, moments + column, strip, stride, rows, line_stride, samples->lines,
                          LANES, next);
            } else {
                add_strip(type, moments + column, strip, stride, rows, line_stride, samples->lines,
                          columns - column, next);
            }
        }
    }
}

static void add_columns(Moments *moments, const Samples *samples) {
    Samples part = *samples;
    int64_t lines = maximum(samples->lines, 1);
    for (int64_t line = 0; line < lines; line += BLOCK_LINES) {
        part.data = (const char *)samples->data + line * part.line_stride * float_size(part.type);
        part.lines = minimum(lines - line, BLOCK_LINES);
        FOR_FLOAT_TYPE(part.type, add_columns_of, moments, &part);
    }
}

/* Transposes up to LANES rows into the columns of `transposed`. */
KERNEL_INLINE void transpose_rows(DataType type, Vector *transposed, const Samples *samples,
                                  int64_t first, int64_t rows) {
    for (int64_t column = 0; column < samples->columns; column += LANES) {
        int count = (int)minimum(samples->columns - column, LANES);
        Vector square[LANES];
        UNROLLED
        for (int row = 0; row < LANES; row++) {
            int64_t offset = (first + minimum(row, rows - 1)) * samples->row_stride + column;
            square[row] = vector_load_as(type, samples->data, offset, count);
        }
        vectors_transpose(square);
        UNROLLED
        for (int row = 0; row < LANES; row++) {
            transposed[column + row] = square[row];
        }
    }
}

/* Summing across the lanes would be most of a short row's work, so each gets a lane instead. */
static void add_rows(Moments *moments, const Samples *samples) {
    if (samples->columns > SHORT_ROW) {
        FOR_FLOAT_TYPE(samples->type, add_rows_of, moments, samples);
        return;
    }
    for (int64_t row = 0; row < samples->rows; row += LANES) {
        Vector transposed[SHORT_ROW];
        int64_t rows = minimum(samples->rows - row, LANES);
        samples->type == ONNXRUN_FLOAT32
            ? transpose_rows(ONNXRUN_FLOAT32, transposed, samples, row, rows)
            : transpose_rows(samples->type, transposed, samples, row, rows);
        add_columns(moments + row,
                    &(Samples){transposed, ONNXRUN_FLOAT32, samples->columns, rows, LANES});
    }
}

enum { FIELDS = sizeof(Moments) / sizeof(double) };

/* One field of each of the Moments that lie in `loaded`. */
KERNEL_INLINE Doubles pick_field(const Vector loaded[FIELDS], size_t offset) {
    IntVector lanes = vector_lane_numbers();
    IntVector sources = lanes / 2 * (2 * FIELDS) + lanes % 2 + (int)(offset / sizeof(float));
    Vector picked = vector_permute(loaded[0], sources);
    UNROLLED
    for (int index = 1; index < FIELDS; index++) {
        picked =
            vector_select(sources >= index * LANES, vector_permute(loaded[index], sources), picked);
    }
    return (Doubles)picked;
}

/* Rounds to the precision of a float. GCC 12 would drop a conversion of vectors to float and back.
 */
KERNEL_INLINE Doubles shortened(Doubles values) {
    typedef uint64_t Bits __attribute__((vector_size(VECTOR_BYTES)));
    const uint64_t unit = UINT64_C(1) << (DBL_MANT_DIG - FLT_MANT_DIG);
    return (Doubles)(((Bits)values + unit / 2) & -unit);
}

static void set_scalings(const Normalization *how, int64_t entry, int64_t count,
                         const Moments *moments, double epsilon, const float *gamma,
                         const float *beta) {
    for (int64_t first = 0; first < count; first += DOUBLE_LANES) {
        int lanes = (int)minimum(count - first, DOUBLE_LANES);
        Vector loaded[FIELDS] = {0};
        UNROLLED
        for (int index = 0; index < FIELDS; index++) {
            int words = (int)minimum(2 * FIELDS * lanes - index * LANES, LANES);
            if (words > 0) {
                loaded[index] =
                    vector_load_first((const float *)&moments[first] + index * LANES, words);
            }
        }
        Doubles counts = pick_field(loaded, offsetof(Moments, count));
        Doubles squares = pick_field(loaded, offsetof(Moments, squares));
        Doubles exact_mean = pick_field(loaded, offsetof(Moments, mean));
        Doubles scale = doubles_from_floats(gamma + first, lanes) *
                        doubles_sqrt(counts / (squares + epsilon * counts));
        Doubles mean = shortened(exact_mean);
        /* What rounding took from the mean goes into the shift. */
        Doubles lost = doubles_select((scale == INFINITY) | (scale == -INFINITY), (Doubles){0},
                                      (exact_mean - mean) * scale);
        Doubles shift = doubles_from_floats(beta + first, lanes) - lost;
        /* Any NaN becomes the canonical one, whose low 16 bits are zero: see Normalization. */
        Longs fails = doubles_are_nan(scale) | doubles_are_nan(shift);
        int64_t at = entry + first;
        doubles_to_floats(how->mean + at, doubles_select(fails, (Doubles){0}, mean), lanes);
        doubles_to_floats(how->scale + at, doubles_select(fails, doubles_splat(NAN), scale), lanes);
        doubles_to_floats(how->shift + at, doubles_select(fails, doubles_splat(NAN), shift), lanes);
    }
}

/* `entry` is that of the first lane. Clamping between infinities costs less than a branch. */
KERNEL_INLINE Vector normalized(Vector values, const Normalization *how, int64_t entry,
                                bool periodic) {
    Vector mean = periodic ? vector_load(how->mean + entry) : vector_splat(how->mean[entry]);
    Vector scale = periodic ? vector_load(how->scale + entry) : vector_splat(how->scale[entry]);
    Vector shift = periodic ? vector_load(how->shift + entry) : vector_splat(how->shift[entry]);
    return vector_clamp_between(vector_multiply_add(values - mean, scale, shift),
                                vector_splat(how->low), vector_splat(how->high));
}

/* Whole vectors from `begin` to `end`. Returns the entry that comes next. */
KERNEL_INLINE int64_t normalize_vectors(DataType from_type, DataType to_type, bool periodic,
                                        bool streams, char *to, const char *from, int64_t begin,
                                        int64_t end, int64_t entry, const Normalization *how) {
    int64_t step = !periodic ? 0 : how->period > LANES ? LANES : LANES % how->period;
    int64_t last = how->period - step; /* from here, a step wraps around */
    /* With narrow vectors, the loop's own instructions and the clamp would set the pace. */
    const bool is_plain =
        LANES == 8 && from_type == ONNXRUN_FLOAT32 && !periodic && !streams && !how->clamps;
    for (; is_plain && begin + CHAINS * LANES <= end; begin += CHAINS * LANES) {
        UNROLLED
        for (int64_t at = 0; at < CHAINS * VECTOR_BYTES; at += VECTOR_BYTES) {
            const char *own = from + begin * sizeof(float) + at;
            if (at % CACHE_LINE == 0) {
                __builtin_prefetch((void *)((uintptr_t)own + how->prefetch_bytes));
            }
            vector_store(to + begin * sizeof(float) + at,
                         vector_multiply_add(vector_load(own) - *how->mean,
                                             vector_splat(*how->scale), vector_splat(*how->shift)));
        }
    }
    for (int64_t done = begin; done < end; done += LANES) {
        __builtin_prefetch(
            (void *)((uintptr_t)from + done * float_size(from_type) + how->prefetch_bytes));
        Vector values =
            normalized(vector_load_as(from_type, from, done, LANES), how, entry, periodic);
        if (to_type == ONNXRUN_BFLOAT16) {
            /* No NaN here has low bits that rounding could carry out of, so none needs care. */
            BitsVector bits = (BitsVector)values;
            HalfVector halves = halves_narrow((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
            streams ? halves_stream(to + 2 * done, halves)
                    : halves_store_first(to + 2 * done, halves, LANES);
        } else if (streams) {
            vector_stream_as(to_type, to, done, values);
        } else {
            vector_store_as(to_type, to, done, values, LANES);
        }
        entry += periodic && entry >= last ? -last : step;
    }
    return entry;
}

KERNEL_INLINE void normalize_row(DataType from_type, DataType to_type, bool periodic, char *to,
                                 const char *from, int64_t count, Normalization how) {
    /* Stores cannot alias these copies, which therefore stay in registers. */
    float mean = how.mean[0], scale = how.scale[0], shift = how.shift[0];
    if (!periodic) {
        how.mean = &mean, how.scale = &scale, how.shift = &shift;
    }
    /* A long row first steps to an aligned address, which non-temporal stores need, and which makes
     * ordinary ones faster. */
    int64_t misaligned = (int64_t)(-(uintptr_t)to / float_size(to_type) % LANES);
    int64_t done = count >= 8 * LANES ? misaligned : 0;
    bool streams = how.streams && count >= 8 * LANES;
    int64_t entry = 0;
    if (done) {
        Vector values = vector_load_as(from_type, from, 0, (int)done);
        vector_store_as(to_type, to, 0, normalized(values, &how, 0, periodic), (int)done);
        entry = periodic ? done % how.period : 0;
    }
    int64_t end = count - (count - done) % LANES;
    entry = streams ? normalize_vectors(from_type, to_type, periodic, true, to, from, done, end,
                                        entry, &how)
                    : normalize_vectors(from_type, to_type, periodic, false, to, from, done, end,
                                        entry, &how);
    done = end;
    if (done < count) {
        int rest = (int)(count - done);
        Vector values = vector_load_as(from_type, from, done, rest);
        vector_store_as(to_type, to, done, normalized(values, &how, entry, periodic), rest);
    }
}

KERNEL_INLINE void normalize_rows(DataType from_type, DataType to_type, char *to,
                                  int64_t row_stride, const Samples *samples, Normalization how) {
    how.low = how.clamps ? how.low : -INFINITY;
    how.high = how.clamps ? how.high : INFINITY;
    for (int64_t row = 0; row < samples->rows; row++) {
        char *target = to + row * row_stride * float_size(to_type);
        const char *source =
            (const char *)samples->data + row * samples->row_stride * float_size(from_type);
        if (how.period > 1) {
            normalize_row(from_type, to_type, true, target, source, samples->columns, how);
        } else {
            normalize_row(from_type, to_type, false, target, source, samples->columns, how);
        }
        how.mean += how.row_step, how.scale += how.row_step, how.shift += how.row_step;
    }
}

KERNEL_INLINE void normalize_from(DataType from_type, void *to, DataType type, int64_t row_stride,
                                  const Samples *samples, const Normalization *how) {
    if (from_type == ONNXRUN_FLOAT32 || type == ONNXRUN_FLOAT32) {
        normalize_rows(from_type, ONNXRUN_FLOAT32, to, row_stride, samples, *how);
    } else {
        normalize_rows(from_type, from_type, to, row_stride, samples, *how);
    }
}

static void normalize(void *to, DataType type, int64_t row_stride, const Samples *samples,
                      const Normalization *normalization) {
    FOR_FLOAT_TYPE(samples->type, normalize_from, to, type, row_stride, samples, normalization);
    if (normalization->streams) {
        vector_stream_fence();
    }
}

const MomentKernels KERNEL_NAME(moment_kernels) = {add_rows, add_columns, set_scalings, normalize};
