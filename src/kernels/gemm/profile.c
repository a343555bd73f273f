/* Measures a weight matrix: see profile.h. */
#include <math.h>

#include "kernels/gemm/panels.h"
#include "kernels/gemm/powers.h"

/* Channels are measured this many at a time, so that the panels are read in the order of memory. */
enum { BAND_CHANNELS = 32 };

/* Columns are measured in blocks of about so many weights, which a second pass finds in cache. */
enum { BLOCK_WEIGHTS = 1 << 16 };

/* So many weights of a column are compared with their neighbours. */
enum { REPEAT_SAMPLES = 64 };

/* Under a factor this small, x' could underflow where the product with a weight does not. */
static const float least_factor = 0x1p-44F;

/* In a convolution, the shortfalls of a channel and those of a tap are taken to meet the inputs in
 * the worst way. What is left of each weight's counts as random, at so many standard deviations. */
static const float random_deviations = 5;

/* One vector of columns. `beside` leads to the panel's second vector, or is 0 if it has none. */
typedef struct Strip {
    const void *panels;
    DataType type;
    int64_t offset, channel_stride, tap_stride, beside;
} Strip;

KERNEL_INLINE Strip strip_at(DataType type, const ProfiledRows *weights, int64_t column) {
    const int64_t panel = column / (2 * LANES) * (2 * LANES);
    const int64_t width = panel_width(weights->columns, panel, LANES);
    const int64_t offset =
        panel_offset(weights->rows, weights->columns, LANES, weights->first, panel);
    return (Strip){weights->panels,           type,         offset + column - panel, width,
                   weights->channels * width, width - LANES};
}

KERNEL_INLINE Vector strip_read(const Strip *strip, int64_t tap, int64_t channel) {
    const int64_t offset =
        strip->offset + tap * strip->tap_stride + channel * strip->channel_stride;
    return magnitude_of(vector_load_as(strip->type, strip->panels, offset, LANES));
}

KERNEL_INLINE Vector strip_read_beside(const Strip *strip, int64_t tap, int64_t channel) {
    Strip second = *strip;
    second.offset += strip->beside;
    return strip_read(&second, tap, channel);
}

/* The power of two nearest to the root mean square of normal numbers with that mean magnitude. */
KERNEL_INLINE Vector typical_size(Vector total, int64_t count) {
    Vector mean = total * (1.77F / (float)maximum(count, 1));
    return vector_select(total == 0, total, power_below(vector_at_least(mean, 0x1p-100F)));
}

/* Sets the scales of a panel from the mean magnitudes of its columns' `count` weights, with each
 * channel's multiplied by its inverse factor, or without any, by 1. False if they are huge. */
KERNEL_INLINE bool scale_panel(DataType type, const ProfiledRows *weights, const float *inverses,
                               int64_t count, int64_t column, float *scales) {
    const Strip strip = strip_at(type, weights, column);
    Vector totals[2] = {0};
    Vector others[2] = {0}; /* rows take turns, so that none waits for the sum before it */
    for (int64_t tap = 0; tap < weights->taps; tap++) {
        for (int64_t channel = 0; channel < weights->channels; channel++) {
            const Vector inverse = vector_splat(inverses ? inverses[channel] : 1);
            const Vector sums[] = {
                vector_multiply_add(strip_read(&strip, tap, channel), inverse, others[0]),
                vector_multiply_add(strip_read_beside(&strip, tap, channel), inverse, others[1])};
            others[0] = totals[0], others[1] = totals[1];
            totals[0] = sums[0], totals[1] = sums[1];
        }
    }
    totals[0] += others[0], totals[1] += others[1];
    vector_store(scales + column, typical_size(totals[0], count));
    vector_store(scales + column + strip.beside, typical_size(totals[1], count));
    return !mask_any(~(totals[0] + totals[1] < 0x1p40F));
}

/* Adds the magnitudes in some columns, each divided by its scale, to the factors of a band. */
KERNEL_INLINE void measure_band(DataType type, const ProfiledRows *weights,
                                const WeightProfile *profile, int64_t begin, int64_t end,
                                int64_t first) {
    const int count = (int)minimum(weights->channels - first, BAND_CHANNELS);
    Vector totals[BAND_CHANNELS] = {0};
    for (int64_t column = begin; column < end; column += 2 * LANES) {
        const Strip strip = strip_at(type, weights, column);
        const float *scales = profile->scales + column;
        const Vector inverses[] = {power_inverse(vector_load(scales)),
                                   strip.beside ? power_inverse(vector_load(scales + LANES))
                                                : (Vector){0}};
        for (int64_t tap = 0; tap < weights->taps; tap++) {
            for (int index = 0; index < count; index++) {
                totals[index] = vector_multiply_add(
                    strip_read(&strip, tap, first + index), inverses[0],
                    vector_multiply_add(strip_read_beside(&strip, tap, first + index), inverses[1],
                                        totals[index]));
            }
        }
    }
    for (int index = 0; index < count; index++) {
        profile->factors[first + index] += vector_sum_lanes(totals[index])[0];
    }
}

/* Finds the factors, by way of first scales. False if weights are huge or not finite. */
KERNEL_INLINE bool measure_channels(DataType type, const ProfiledRows *weights,
                                    const WeightProfile *profile) {
    const int64_t rows = weights->taps * weights->channels;
    const int64_t block = round_up(BLOCK_WEIGHTS / (rows + 1) + 1, 2 * LANES);
    for (int64_t begin = 0; begin < weights->columns; begin += block) {
        const int64_t end = minimum(begin + block, weights->columns);
        for (int64_t column = begin; column < end; column += 2 * LANES) {
            if (!scale_panel(type, weights, NULL, rows, column, profile->scales)) {
                return false;
            }
        }
        for (int64_t first = 0; first < weights->channels; first += BAND_CHANNELS) {
            measure_band(type, weights, profile, begin, end, first);
        }
    }
    for (int64_t channel = 0; channel < weights->channels; channel += LANES) {
        float *factors = profile->factors + channel;
        vector_store(factors, typical_size(vector_load(factors), weights->taps * weights->columns));
    }
    return true;
}

static void invert_factors(const WeightProfile *profile, int64_t channels) {
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        float *factors = profile->factors + channel;
        vector_store(factors, power_inverse(vector_load(factors)));
    }
}

/* Returns the number of channels that are not all zeros. */
static int64_t normalize_factors(float *factors, int64_t channels) {
    float largest = 0;
    int64_t live = 0;
    for (int64_t channel = 0; channel < channels; channel++) {
        largest = fmaxf(largest, factors[channel]);
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        live += factors[channel] != 0;
        factors[channel] =
            factors[channel] == 0 ? 0 : fmaxf(factors[channel] / largest, least_factor);
    }
    return live;
}

/* Sums over one vector of columns. */
typedef struct Shortfalls {
    Vector by_channel; /* the squares of what each channel's mean exceeds 1/4 by */
    Vector squares, by_tap[MAX_PROFILED_TAPS];
} Shortfalls;

typedef struct Census {
    Shortfalls levels[PROFILE_LEVELS];
    Vector squares;
} Census;

/* Some channels, and the sums of their shortfalls over the taps. */
typedef struct Band {
    int64_t first, count;
    const float *inverses; /* of their factors */
    Vector totals[BAND_CHANNELS][PROFILE_LEVELS];
} Band;

KERNEL_INLINE void count_tap(Census *census, const Strip *strip, Band *band, int64_t tap,
                             Vector inverse) {
    Vector balanced_squares = {0};
    Vector sums[PROFILE_LEVELS] = {0};
    Vector squares[PROFILE_LEVELS] = {0};
    for (int64_t index = 0, count = band->count; index < count; index++) {
        if (band->inverses[index] == 0) {
            continue;
        }
        const Vector balanced =
            strip_read(strip, tap, band->first + index) * (inverse * band->inverses[index]);
        balanced_squares = vector_multiply_add(balanced, balanced, balanced_squares);
        UNROLLED
        for (int level = 0; level < PROFILE_LEVELS; level++) {
            Vector shortfall = vector_at_least(
                vector_multiply_add(balanced, vector_splat(-1 / profile_threshold(level)),
                                    vector_splat(1)),
                0);
            band->totals[index][level] += shortfall;
            sums[level] += shortfall;
            squares[level] = vector_multiply_add(shortfall, shortfall, squares[level]);
        }
    }
    census->squares += balanced_squares;
    UNROLLED
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        census->levels[level].by_tap[tap] += sums[level];
        census->levels[level].squares += squares[level];
    }
}

/* Leaves the band's totals at zero, as it finds them. */
KERNEL_INLINE void count_band(Census *census, const Strip *strip, Band *band, int64_t taps,
                              Vector inverse) {
    for (int64_t tap = 0; tap < taps; tap++) {
        count_tap(census, strip, band, tap, inverse);
    }
    Vector sums[PROFILE_LEVELS] = {0};
    for (int64_t index = 0; index < band->count; index++) {
        UNROLLED
        for (int level = 0; level < PROFILE_LEVELS; level++) {
            Vector *total = &band->totals[index][level];
            Vector excess =
                vector_at_least(*total * (1 / (float)taps) - (1 - PROFILE_KEPT_SHARE), 0);
            sums[level] = vector_multiply_add(excess, excess, sums[level]);
            *total = (Vector){0};
        }
    }
    UNROLLED
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        census->levels[level].by_channel += sums[level];
    }
}

static Vector deficit_of(const Shortfalls *shortfalls, int64_t taps, int64_t channels) {
    const Vector of_channels = vector_sqrt(shortfalls->by_channel * (float)taps);
    if (taps == 1) {
        return of_channels;
    }
    Vector mean = {0};
    Vector of_taps = {0};
    for (int64_t tap = 0; tap < taps; tap++) {
        mean += shortfalls->by_tap[tap] / (float)taps;
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        Vector excess = vector_at_least(shortfalls->by_tap[tap] - mean, 0);
        of_taps = vector_multiply_add(excess, excess, of_taps);
    }
    return of_channels + vector_sqrt(of_taps / (float)channels) +
           random_deviations * vector_sqrt(shortfalls->squares / (float)(taps * channels));
}

/* Among the `live` columns: those that have only whole numbers, or mostly repeat the weight before.
 */
KERNEL_INLINE IntVector find_unfit(const Strip *strip, int64_t rows, IntVector live) {
    IntVector whole = live;
    for (int64_t row = 0; row < rows && mask_any(whole); row++) {
        whole &= strip_read(strip, 0, row) == vector_round(strip_read(strip, 0, row));
    }
    IntVector balance = {0}; /* one for each repeat, less three for each change */
    for (int64_t row = 1; row < rows; row += divide_up(rows, REPEAT_SAMPLES) | 1) {
        const Vector size = strip_read(strip, 0, row);
        balance += (size != 0) & (((size == strip_read(strip, 0, row - 1)) & 4) - 3);
    }
    return whole | (balance > 0);
}

/* The profile's factors are inverted meanwhile. */
KERNEL_INLINE void measure_strip(DataType type, const ProfiledRows *weights,
                                 const WeightProfile *profile, int64_t live, int64_t column) {
    const Strip strip = strip_at(type, weights, column);
    const int64_t taps = weights->taps;
    const Vector scale = vector_load(profile->scales + column);
    const Vector inverse = power_inverse(scale);
    Census census;
    census.squares = (Vector){0};
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        memset(&census.levels[level], 0, offsetof(Shortfalls, by_tap) + taps * sizeof(Vector));
    }
    for (Band band = {0}; band.first < weights->channels; band.first += BAND_CHANNELS) {
        band.count = minimum(weights->channels - band.first, BAND_CHANNELS);
        band.inverses = profile->factors + band.first;
        count_band(&census, &strip, &band, taps, inverse);
    }
    const IntVector unfit = find_unfit(&strip, taps * weights->channels, scale != 0);
    vector_store(profile->spreads + column,
                 vector_sqrt(census.squares / (float)maximum(taps * live, 1)));
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        Vector deficit = deficit_of(&census.levels[level], taps, maximum(live, 1));
        deficit = vector_select(unfit, vector_splat(PROFILE_UNFIT), deficit);
        vector_store(profile->deficits[level] + column, vector_select(scale == 0, scale, deficit));
    }
}

static void fill(float *to, int64_t count, float value) {
    for (int64_t index = 0; index < count; index++) {
        to[index] = value;
    }
}

KERNEL_INLINE void profile_as(DataType type, const ProfiledRows *weights,
                              const WeightProfile *profile) {
    const int64_t channels = weights->channels;
    memset(profile->factors, 0, weight_profile_bytes(channels, weights->columns));
    if (!measure_channels(type, weights, profile)) {
        fill(profile->factors, channels, 1);
        fill(profile->scales, profile->deficits[0] - profile->scales, 1);
        fill(profile->deficits[0], PROFILE_LEVELS * (profile->spreads - profile->scales),
             PROFILE_UNFIT);
        return;
    }
    const int64_t live = normalize_factors(profile->factors, channels);
    invert_factors(profile, channels);
    for (int64_t column = 0; column < weights->columns; column += LANES) {
        if (column % (2 * LANES) == 0) {
            scale_panel(type, weights, profile->factors, weights->taps * live, column,
                        profile->scales);
        }
        measure_strip(type, weights, profile, live, column);
    }
    invert_factors(profile, channels);
}

void KERNEL_NAME(profile_weights)(const ProfiledRows *weights, const WeightProfile *profile) {
    /* Only paired products, which need AVX-512, profile 16-bit weights. */
    profile_as(VECTOR_BYTES == 64 ? weights->type : ONNXRUN_FLOAT32, weights, profile);
}
