/* A vector holds either adjacent elements of one line, or one element each of adjacent lines. The
 * passes are the same both ways; only the first needs the lanes to be joined in between. */
#include "kernels/reduce/lines.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/vector/double_maths.h"
#include "kernels/vector/lanes.h"
#include "kernels/vector/maths.h"

/* One line, or up to LANES of them side by side, as a series of vectors. */
typedef struct Strip {
    const float *from;
    float *to;
    bool along;
    int64_t stride;
    int64_t whole, vectors; /* those after the whole ones have only `rest` lanes */
    int rest;
} Strip;

/* Runs the statement for each vector, with `index`, `at` and `lanes`. Writing it out twice makes
 * `lanes` a constant for the whole vectors. */
#define FOR_EACH_VECTOR(strip, ...)                                                                \
    for (int64_t index = 0, at = 0; index < (strip).whole; index++, at += (strip).stride) {        \
        const int lanes = LANES;                                                                   \
        __VA_ARGS__                                                                                \
    }                                                                                              \
    for (int64_t index = (strip).whole; index < (strip).vectors; index++) {                        \
        const int64_t at = index * (strip).stride;                                                 \
        const int lanes = (strip).rest;                                                            \
        __VA_ARGS__                                                                                \
    }

KERNEL_INLINE Strip strip_along(const float *from, float *to, int64_t length) {
    return (Strip){from, to, true, LANES, length / LANES, divide_up(length, LANES), length % LANES};
}

KERNEL_INLINE Strip strip_at(const Lines *lines, int64_t line) {
    const float *from = (const float *)lines->from + line * lines->line_stride;
    float *to = (float *)lines->to + line * lines->line_stride;
    if (lines->step == 1) {
        return strip_along(from, to, lines->length);
    }
    int lanes = (int)minimum(lines->count - line, LANES);
    int64_t whole = lanes == LANES ? lines->length : 0;
    return (Strip){from, to, false, lines->step, whole, lines->length, lanes};
}

/* A sum that does not drift: short runs join the total by Kahan's method. */
typedef struct Sum {
    Vector run, total;
} Sum;

enum {
    RUN = 64,
    GROUPED_ELEMENTS = 1024, /* of the short lines that a softmax takes together */
    TOGETHER = 4, /* lines that go through a pass together, which hides each one's waits */
};

/* Call it after each term. */
KERNEL_INLINE void sums_carry(Sum *sums, const int count, int64_t index) {
    if (__builtin_expect((index & (RUN - 1)) == RUN - 1, 0)) {
        UNROLLED
        for (Sum *sum = sums; sum < sums + count; sum++) {
            Vector total = sum->total + sum->run;
            Vector lost = sum->run - (total - sum->total);
            sum->run = vector_select(total < INFINITY, lost, (Vector){0});
            sum->total = total;
        }
    }
}

KERNEL_INLINE void sum_add(Sum *sum, int64_t index, Vector term, int lanes) {
    sum->run += vector_keep_first(term, lanes, (Vector){0});
    sums_carry(sum, 1, index);
}

KERNEL_INLINE Vector sum_end(Sum sum, Strip strip) {
    return strip.along ? vector_sum_lanes(sum.total + sum.run) : sum.total + sum.run;
}

/* A NaN is passed over here, and still spoils the sum of the powers. */
KERNEL_INLINE Vector raise_peak(Vector peak, Vector x, int lanes) {
    return vector_larger(vector_keep_first(x, lanes, peak), peak);
}

KERNEL_INLINE Vector find_peak(Strip strip) {
    Vector peak = vector_splat(-INFINITY);
    /* Pairs halve the chain of maxima, and the count of loop instructions. */
    for (; strip.whole >= 2; strip.whole -= 2, strip.vectors -= 2, strip.from += 2 * strip.stride) {
        Vector first = vector_larger(vector_load(strip.from), vector_splat(-INFINITY));
        peak = vector_larger(vector_larger(vector_load(strip.from + strip.stride), first), peak);
    }
    FOR_EACH_VECTOR(strip,
                    peak = raise_peak(peak, vector_load_first(strip.from + at, lanes), lanes);)
    return peak;
}

/* 2^64 e^x for x <= 0. The factor, which the sum divides out again, keeps it from being subnormal
 * wherever the quotient is not zero; so its exponent can be set in one step. */
KERNEL_INLINE Vector raised_exp(Vector x) {
    const float rounder = 0x1.8p23F + 127 + 64;
    const Vector one = vector_splat(1);
    x = vector_at_least(x, -130);
    Vector sum = vector_multiply_add(x, vector_splat((float)M_LOG2E), vector_splat(rounder));
    Vector r = exp_rest(x, sum - rounder);
    return vector_multiply_add(vector_multiply_add(exp_series(r), r, one), r, one) *
           power_of_two(sum);
}

/* Stores the powers, or for the logarithm their exponents, and returns their sum. The logarithm
 * leaves the peak's 1 out of that, where it would round the small powers away: they are all that
 * the peak's own result is made of. */
KERNEL_INLINE Vector sum_powers(Strip strip, Vector peak, int64_t ahead, bool logarithm) {
    Sum sum = {0};
    IntVector peaks = {0}; /* negated */
    FOR_EACH_VECTOR(strip, {
        /* This pass is slow enough to hide the fetching of the next lines. */
        __builtin_prefetch((const void *)((uintptr_t)(strip.from + at) + ahead));
        Vector shifted = vector_load_first(strip.from + at, lanes) - peak;
        Vector power = raised_exp(shifted);
        if (logarithm) {
            IntVector is_peak = vector_keep_first(shifted, lanes, power) == 0;
            peaks += is_peak;
            power = vector_select(is_peak, (Vector){0}, power);
        }
        sum_add(&sum, index, power, lanes);
        vector_store_first(strip.to + at, logarithm ? shifted : power, lanes);
    })
    Vector total = sum_end(sum, strip);
    if (logarithm) {
        Vector ties = __builtin_convertvector(peaks, Vector);
        total = total * 0x1p-64F - ((strip.along ? vector_sum_lanes(ties) : ties) + 1);
    }
    return total;
}

/* The division, or the logarithm. */
KERNEL_INLINE Vector softmax_ends(Vector totals, bool logarithm) {
    return logarithm ? -vector_log1p(totals) : 1 / totals;
}

KERNEL_INLINE void finish_softmax(Strip strip, Vector end, bool logarithm) {
    const Vector factor = logarithm ? vector_splat(1) : end;
    const Vector shift = logarithm ? end : (Vector){0};
    FOR_EACH_VECTOR(strip, {
        Vector x = vector_load_first(strip.to + at, lanes);
        vector_store_first(strip.to + at, vector_multiply_add(x, factor, shift), lanes);
    })
}

/* Takes lines of adjacent elements through each pass in turn, so that their waits overlap, and
 * gives each a lane for its end. */
static void softmax_along(const float *from, float *to, int64_t stride, int count, int64_t length,
                          bool logarithm) {
    Vector peaks[LANES];
    for (int line = 0; line < count; line++) {
        peaks[line] = vector_max_lanes(find_peak(strip_along(from + line * stride, NULL, length)));
    }
    Vector totals = vector_splat(1);
    for (int line = 0; line < count; line++) {
        const Strip strip = strip_along(from + line * stride, to + line * stride, length);
        const int64_t ahead = count * strip.vectors * VECTOR_BYTES;
        totals = vector_select(vector_lane_numbers() == line,
                               sum_powers(strip, peaks[line], ahead, logarithm), totals);
    }
    const Vector ends = softmax_ends(totals, logarithm);
    for (int line = 0; line < count; line++) {
        finish_softmax(strip_along(NULL, to + line * stride, length),
                       vector_permute(ends, line + (IntVector){0}), logarithm);
    }
}

static void softmax(const Lines *lines, bool logarithm) {
    const int64_t most =
        LANES > 4 ? clamp(GROUPED_ELEMENTS / maximum(lines->length, 1), 1, LANES) : 1;
    for (int64_t line = 0; line < lines->count; line += lines->step == 1 ? most : LANES) {
        const Strip strip = strip_at(lines, line);
        if (LANES > 4 && strip.along) {
            softmax_along(strip.from, strip.to, lines->line_stride,
                          (int)minimum(lines->count - line, most), lines->length, logarithm);
        } else {
            const Vector peak = strip.along ? vector_max_lanes(find_peak(strip)) : find_peak(strip);
            const Vector totals = sum_powers(strip, peak, CACHE_LINE, logarithm);
            finish_softmax(strip, softmax_ends(totals, logarithm), logarithm);
        }
    }
}

/* Gives each lane the sum, or the largest, of all. */
KERNEL_INLINE Doubles join_doubles(Doubles x, bool sums) {
    double joined = x[0];
    UNROLLED
    for (int lane = 1; lane < DOUBLE_LANES; lane++) {
        joined = sums ? joined + x[lane] : x[lane] > joined ? x[lane] : joined;
    }
    return doubles_splat(joined);
}

/* The same three passes in float64, where a plain sum is precise enough. `width` lines go side by
 * side, or it is 0 for a single one of adjacent elements. */
static void softmax_strip_of_doubles(const Lines *lines, int64_t line, int width, bool logarithm) {
    const double *from = (const double *)lines->from + line * lines->line_stride;
    double *to = (double *)lines->to + line * lines->line_stride;
    const int64_t stride = width ? lines->step : DOUBLE_LANES;
    const int64_t end = lines->length * lines->step;
    Doubles peak = doubles_splat(-INFINITY);
    for (int64_t at = 0; at < end; at += stride) {
        int lanes = width ? width : (int)minimum(end - at, DOUBLE_LANES);
        Doubles x = (Doubles)vector_keep_first((Vector)doubles_load(from + at, lanes), 2 * lanes,
                                               (Vector)peak);
        peak = doubles_select(x > peak, x, peak);
    }
    peak = width ? peak : join_doubles(peak, false);
    Doubles total = {0};
    Doubles peaks = {0};
    for (int64_t at = 0; at < end; at += stride) {
        int lanes = width ? width : (int)minimum(end - at, DOUBLE_LANES);
        Doubles shifted = doubles_load(from + at, lanes) - peak;
        Doubles power = doubles_exp(shifted);
        Doubles term = (Doubles)vector_keep_first((Vector)power, 2 * lanes, (Vector){0});
        Doubles one = logarithm ? doubles_select(shifted == 0, term, (Doubles){0}) : (Doubles){0};
        peaks += one;
        total += term - one;
        doubles_store(to + at, logarithm ? shifted : power, lanes);
    }
    total = width ? total : join_doubles(total, true);
    peaks = width ? peaks : join_doubles(peaks, true);
    for (int lane = 0; logarithm && lane < DOUBLE_LANES; lane++) {
        total[lane] = lane == 0 || lane < width ? log1p(peaks[lane] - 1 + total[lane]) : total[0];
    }
    for (int64_t at = 0; at < end; at += stride) {
        int lanes = width ? width : (int)minimum(end - at, DOUBLE_LANES);
        Doubles x = doubles_load(to + at, lanes);
        doubles_store(to + at, logarithm ? x - total : x / total, lanes);
    }
}

static void softmax_doubles(const Lines *lines, bool logarithm) {
    for (int64_t line = 0; line < lines->count; line += lines->step == 1 ? 1 : DOUBLE_LANES) {
        int width = lines->step == 1 ? 0 : (int)minimum(lines->count - line, DOUBLE_LANES);
        softmax_strip_of_doubles(lines, line, width, logarithm);
    }
}

/* Replaces the scores with their logits, and returns the largest in each lane. */
KERNEL_INLINE Vector make_logits(ScoreRow row, Logits logits) {
    Strip strip = strip_along(row.scores, row.scores, row.length);
    for (int64_t at = 0; logits.softcap > 0 && at < row.length; at += LANES) {
        int lanes = (int)minimum(row.length - at, LANES);
        Vector x = vector_load_first(row.scores + at, lanes) * (logits.scale / logits.softcap);
        vector_store_first(row.scores + at, vector_tanh(x), lanes);
    }
    float scale = logits.softcap > 0 ? logits.softcap : logits.scale;
    Vector peak = vector_splat(-INFINITY);
    FOR_EACH_VECTOR(strip, {
        Vector z = vector_load_first(row.scores + at, lanes) * scale;
        if (row.mask) {
            Vector mask = vector_load_first(row.mask + at, lanes);
            z = logits.mask_selects
                    ? vector_select(mask == logits.blocking, vector_splat(logits.fill), z)
                    : z + mask;
        }
        vector_store_first(row.scores + at, z, lanes);
        peak = raise_peak(peak, z, lanes);
    })
    return peak;
}

KERNEL_INLINE float exponentiate_scores(ScoreRow row, float peak, float factor) {
    Strip strip = strip_along(row.scores, row.scores, row.length);
    Sum sum = {0};
    FOR_EACH_VECTOR(strip, {
        Vector power =
            vector_exp_weight((vector_load_first(row.scores + at, lanes) - peak) * factor);
        sum_add(&sum, index, power, lanes);
        vector_store_first(row.scores + at, power, lanes);
    })
    return sum_end(sum, strip)[0];
}

/* A few rows go through each pass together, which hides the wait for a row's peak. */
static void softmax_scores(const ScoreRow *rows, int64_t count, const Logits *logits, float *sums) {
    /* A positive scale alone keeps the order of the scores, so it can wait for the second pass. */
    bool only_scaled = !rows->mask && !(logits->softcap > 0) && logits->scale > 0;
    float factor = only_scaled ? logits->scale : 1;
    for (int64_t first = 0; first < count; first += TOGETHER) {
        int64_t end = minimum(first + TOGETHER, count);
        for (int64_t row = first; row < end; row++) {
            Strip strip = strip_along(rows[row].scores, NULL, rows[row].length);
            float peak = vector_max_lanes(only_scaled ? find_peak(strip)
                                                      : make_logits(rows[row], *logits))[0];
            sums[row] = peak == -INFINITY ? 0 : peak;
        }
        for (int64_t row = first; row < end; row++) {
            float peak = sums[row];
            sums[row] = exponentiate_scores(rows[row], peak, factor);
            if (logits->sink) {
                sums[row] += expf(*logits->sink - peak * factor);
            }
        }
    }
}

static void divide(float *sums, int64_t rows, int64_t columns, int64_t row_stride,
                   const float *divisors) {
    for (int64_t row = 0; row < rows; row++) {
        Strip strip = strip_along(sums + row * row_stride, sums + row * row_stride, columns);
        float factor = 1 / divisors[row];
        FOR_EACH_VECTOR(strip, {
            vector_store_first(strip.to + at, vector_load_first(strip.from + at, lanes) * factor,
                               lanes);
        })
    }
}

KERNEL_INLINE Vector parameter_at(Strip strip, const float *parameters, int64_t index, int lanes) {
    return strip.along ? vector_load_first(parameters + index * LANES, lanes)
                       : vector_splat(parameters[index]);
}

/* Runs the statement for each `one` of a group of strips. */
#define FOR_EACH_STRIP                                                                             \
    UNROLLED                                                                                       \
    for (int one = 0; one < together; one++)

/* Two passes for the statistics. The second also measures what rounding left in the first mean.
 * The strip stands for `together` of them, that far apart. */
KERNEL_INLINE void standardize_strips(Strip strip, const int together, int64_t distance,
                                      float share, Standardization settings) {
    Vector x[TOGETHER];
    Vector mean[TOGETHER];
    Vector excess[TOGETHER];
    Vector factor[TOGETHER];
    Sum sums[TOGETHER];
    Sum squares[TOGETHER];
    FOR_EACH_STRIP { sums[one] = (Sum){0}; }
    if (settings.centred) {
        FOR_EACH_VECTOR(strip, {
            FOR_EACH_STRIP {
                x[one] = vector_load_first(strip.from + one * distance + at, lanes);
                sums[one].run += x[one];
            }
            sums_carry(sums, together, index);
        })
    }
    FOR_EACH_STRIP {
        mean[one] = sum_end(sums[one], strip) * share;
        sums[one] = squares[one] = (Sum){0};
    }
    FOR_EACH_VECTOR(strip, {
        FOR_EACH_STRIP {
            x[one] = vector_load_first(strip.from + one * distance + at, lanes) - mean[one];
            x[one] = vector_keep_first(x[one], lanes, (Vector){0});
            sums[one].run += x[one];
            squares[one].run = vector_multiply_add(x[one], x[one], squares[one].run);
        }
        sums_carry(sums, together, index);
        sums_carry(squares, together, index);
    })
    FOR_EACH_STRIP {
        excess[one] = settings.centred ? sum_end(sums[one], strip) * share : (Vector){0};
        Vector variance = sum_end(squares[one], strip) * share - excess[one] * excess[one];
        factor[one] = 1 / vector_sqrt(vector_at_least(variance, 0) + settings.epsilon);
        if (settings.means) {
            const int count = strip.along ? 1 : strip.rest;
            vector_store_first(settings.means + one * count, mean[one] + excess[one], count);
            vector_store_first(settings.factors + one * count, factor[one], count);
        }
    }
    FOR_EACH_VECTOR(strip, {
        Vector scale = parameter_at(strip, settings.scale, index, lanes);
        Vector bias =
            settings.bias ? parameter_at(strip, settings.bias, index, lanes) : vector_splat(-0.F);
        FOR_EACH_STRIP {
            x[one] = vector_load_first(strip.from + one * distance + at, lanes) - mean[one];
        }
        FOR_EACH_STRIP {
            Vector unit = (x[one] - excess[one]) * factor[one];
            vector_store_first(strip.to + one * distance + at,
                               vector_multiply_add(unit, scale, bias), lanes);
        }
    })
}

KERNEL_INLINE Standardization settings_at(Standardization settings, int64_t line) {
    settings.factors = settings.means ? settings.factors + line : NULL;
    settings.means = settings.means ? settings.means + line : NULL;
    return settings;
}

static void standardize(const Lines *lines, const Standardization *standardization) {
    const float share = 1 / (float)lines->length;
    const int width = lines->step == 1 ? 1 : LANES;
    const int64_t distance = width * lines->line_stride;
    int64_t line = 0;
#if !defined(KERNELS_GENERIC)
    for (; line + TOGETHER * width <= lines->count; line += TOGETHER * width) {
        standardize_strips(strip_at(lines, line), TOGETHER, distance, share,
                           settings_at(*standardization, lines->first + line));
    }
#endif
    for (; line < lines->count; line += width) {
        standardize_strips(strip_at(lines, line), 1, distance, share,
                           settings_at(*standardization, lines->first + line));
    }
}

const LineKernels KERNEL_NAME(line_kernels) = {softmax, softmax_doubles, standardize,
                                               softmax_scores, divide};
