/* Measures a weight matrix: see profile.h. */
#include <math.h>

#include "kernels/gemm/panels.h"
#include "kernels/gemm/powers.h"

/* Channels are measured this many at a time, so that the panels are read in the order of memory. */
enum { BAND_CHANNELS = 32 };

/* So many weights of a column are compared with their neighbours. */
enum { REPEAT_SAMPLES = 64 };

/* Under a factor this small, x' could underflow where the product with a weight does not. */
static const float least_factor = 0x1p-44F;

/* In a convolution, the shortfalls of a channel and those of a tap are taken to meet the inputs in
 * the worst way. What is left of each weight's counts as random, at so many standard deviations. */
static const float random_deviations = 5;

/* One vector of columns. */
typedef struct Strip {
    const void *panels;
    DataType type;
    int64_t offset, channel_stride, tap_stride;
} Strip;

KERNEL_INLINE Strip strip_at(DataType type, const ProfiledRows *weights, int64_t column) {
    const int64_t panel = column / (2 * LANES) * (2 * LANES);
    const int64_t width = panel_width(weights->columns, panel, LANES);
    const int64_t offset =
        panel_offset(weights->rows, weights->columns, LANES, weights->first, panel);
    return (Strip){weights->panels, type, offset + column - panel, width,
                   weights->channels * width};
}

KERNEL_INLINE Vector strip_read(const Strip *strip, int64_t tap, int64_t channel) {
    const int64_t offset =
        strip->offset + tap * strip->tap_stride + channel * strip->channel_stride;
    return magnitude_of(vector_load_as(strip->type, strip->panels, offset, LANES));
}

/* The power of two nearest to the root mean square of normal numbers with that mean magnitude. */
KERNEL_INLINE Vector typical_size(Vector total, int64_t count) {
    Vector mean = total * (1.77F / (float)maximum(count, 1));
    return vector_select(total == 0, total, power_below(vector_at_least(mean, 0x1p-100F)));
}

/* The sum of each column's magnitudes, with each channel's divided by its factor. */
KERNEL_INLINE Vector sum_columns(const Strip *strip, const ProfiledRows *weights,
                                 const float *inverses) {
    Vector totals[2] = {0};
    for (int64_t tap = 0; tap < weights->taps; tap++) {
        for (int64_t channel = 0; channel < weights->channels; channel++) {
            Vector size = strip_read(strip, tap, channel);
            Vector total = vector_multiply_add(size, vector_splat(inverses[channel]), totals[0]);
            totals[0] = totals[1];
            totals[1] = total;
        }
    }
    return totals[0] + totals[1];
}

KERNEL_INLINE void measure_band(DataType type, const ProfiledRows *weights,
                                const WeightProfile *profile, int64_t first, int count) {
    Vector totals[BAND_CHANNELS] = {0};
    for (int64_t column = 0; column < weights->columns; column += LANES) {
        const Strip strip = strip_at(type, weights, column);
        const Vector inverse = power_inverse(vector_load(profile->scales + column));
        for (int64_t tap = 0; tap < weights->taps; tap++) {
            for (int index = 0; index < count; index++) {
                totals[index] = vector_multiply_add(strip_read(&strip, tap, first + index), inverse,
                                                    totals[index]);
            }
        }
    }
    for (int index = 0; index < count; index++) {
        profile->factors[first + index] =
            typical_size(vector_sum_lanes(totals[index]), weights->taps * weights->columns)[0];
    }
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

KERNEL_INLINE void count_channel(Census *census, const Strip *strip, int64_t taps, int64_t channel,
                                 Vector inverse) {
    Vector totals[PROFILE_LEVELS] = {0};
    for (int64_t tap = 0; tap < taps; tap++) {
        const Vector balanced = strip_read(strip, tap, channel) * inverse;
        census->squares = vector_multiply_add(balanced, balanced, census->squares);
        UNROLLED
        for (int level = 0; level < PROFILE_LEVELS; level++) {
            Shortfalls *own = &census->levels[level];
            Vector shortfall = vector_at_least(
                vector_multiply_add(balanced, vector_splat(-1 / profile_threshold(level)),
                                    vector_splat(1)),
                0);
            totals[level] += shortfall;
            own->by_tap[tap] += shortfall;
            own->squares = vector_multiply_add(shortfall, shortfall, own->squares);
        }
    }
    UNROLLED
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        Vector excess =
            vector_at_least(totals[level] * (1 / (float)taps) - (1 - PROFILE_KEPT_SHARE), 0);
        Vector *sum = &census->levels[level].by_channel;
        *sum = vector_multiply_add(excess, excess, *sum);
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
    const Vector scale = typical_size(sum_columns(&strip, weights, profile->factors), taps * live);
    const Vector inverse = power_inverse(scale);
    Census census;
    census.squares = (Vector){0};
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        memset(&census.levels[level], 0, offsetof(Shortfalls, by_tap) + taps * sizeof(Vector));
    }
    for (int64_t channel = 0; channel < weights->channels; channel++) {
        if (profile->factors[channel] != 0) {
            count_channel(&census, &strip, taps, channel, inverse * profile->factors[channel]);
        }
    }
    const IntVector unfit = find_unfit(&strip, taps * weights->channels, scale != 0);
    vector_store(profile->scales + column, scale);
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
    fill(profile->factors, channels, 1);
    bool in_range = true;
    for (int64_t column = 0; column < weights->columns; column += LANES) {
        const Strip strip = strip_at(type, weights, column);
        const Vector total = sum_columns(&strip, weights, profile->factors);
        in_range = in_range && !mask_any(~(total < 0x1p40F));
        vector_store(profile->scales + column, typical_size(total, weights->taps * channels));
    }
    if (!in_range) {
        fill(profile->scales, profile->deficits[0] - profile->scales, 1);
        fill(profile->deficits[0], PROFILE_LEVELS * (profile->spreads - profile->scales),
             PROFILE_UNFIT);
        return;
    }
    for (int64_t first = 0; first < channels; first += BAND_CHANNELS) {
        measure_band(type, weights, profile, first, (int)minimum(channels - first, BAND_CHANNELS));
    }
    const int64_t live = normalize_factors(profile->factors, channels);
    invert_factors(profile, channels);
    for (int64_t column = 0; column < weights->columns; column += LANES) {
        measure_strip(type, weights, profile, live, column);
    }
    invert_factors(profile, channels);
}

void KERNEL_NAME(profile_weights)(const ProfiledRows *weights, const WeightProfile *profile) {
    /* Only paired products, which need AVX-512, profile 16-bit weights. */
    profile_as(VECTOR_BYTES == 64 ? weights->type : ONNXRUN_FLOAT32, weights, profile);
}
