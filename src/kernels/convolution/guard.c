/* Measures the inputs of Winograd's tiles, and compares their error with their outputs' own terms.
 */
#include "kernels/convolution/guard.h"

#include <math.h>

#include "kernels/gemm/powers.h"

/* Pixels are measured so many at a time, which fills a vector with their two sums. */
enum { PIXELS = LANES / 2 };

/* Stands for the least window of a tile that has none. */
static const float no_window = 1e30F;

/* Lanes with that bit clear get sums of `clear`'s lanes, and the others of `set`'s. */
KERNEL_INLINE Vector merge_sums(Vector clear, Vector set, const int bit) {
    const IntVector is_set = (vector_lane_numbers() & bit) != 0;
    return vector_select(is_set, set, clear) +
           vector_swap_lanes(vector_select(is_set, clear, set), bit);
}

static void measure_pixels(const float *pixels, int64_t count, int64_t pitch, int64_t channels,
                           const float *factors, PixelMaps maps) {
    for (int64_t first = 0; first < count; first += PIXELS) {
        Vector magnitudes[PIXELS] = {0};
        Vector squares[PIXELS] = {0};
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            const Vector factor = vector_load(factors + channel);
            UNROLLED
            for (int pixel = 0; pixel < PIXELS; pixel++) {
                const float *from = pixels + minimum(first + pixel, count - 1) * pitch + channel;
                const Vector size = magnitude_of(vector_load(from)) * factor;
                magnitudes[pixel] += size;
                squares[pixel] = vector_multiply_add(size, size, squares[pixel]);
            }
        }
        Vector sums[PIXELS];
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            sums[pixel] = merge_sums(magnitudes[pixel], squares[pixel], PIXELS);
        }
        UNROLLED
        for (int level = 0; level < LANE_BITS - 1; level++) {
            UNROLLED
            for (int pair = 0; pair < PIXELS >> (level + 1); pair++) {
                sums[pair] = merge_sums(sums[2 * pair], sums[2 * pair + 1], 1 << level);
            }
        }
        /* Squares that have underflowed must not look like zeros. */
        const Vector swapped = vector_swap_lanes(sums[0], PIXELS);
        vector_store(maps.magnitudes + first, sums[0]);
        vector_store(maps.squares + first,
                     swapped + vector_smaller(sums[0], vector_splat(0x1p-100F)));
    }
}

/* In place: each of the first `count` becomes the sum of `taps` that are `step` apart. */
static void sum_windows(float *map, int64_t count, int64_t taps, int64_t step) {
    for (int64_t first = 0; taps > 1 && first < count; first += LANES) {
        Vector sum = vector_load(map + first);
        for (int64_t tap = 1; tap < taps; tap++) {
            sum += vector_load(map + first + tap * step);
        }
        vector_store(map + first, sum);
    }
}

/* One line of tiles, reduced over their planes and lines but not yet along the line. */
typedef struct TileLine {
    float *least, *concentrations, *squares;
} TileLine;

static void reduce_lines(PixelMaps maps, const GuardAxis *axes, int64_t plane, int64_t line,
                         int64_t width, TileLine to) {
    for (int64_t x = 0; x < width; x += LANES) {
        Vector least = vector_splat(no_window);
        Vector concentration = {0};
        Vector total = {0};
        for (int64_t z = plane; z < plane + axes[0].tile; z++) {
            for (int64_t y = line; y < line + axes[1].tile * axes[1].interleaved;
                 y += axes[1].interleaved) {
                const int64_t offset = (z * axes[1].pixels + y) * axes[2].pixels + x;
                const Vector magnitudes = vector_load(maps.magnitudes + offset);
                const Vector squares = vector_load(maps.squares + offset);
                total += squares;
                if (z < axes[0].outputs && y < axes[1].outputs) {
                    least = vector_smaller(magnitudes, least);
                    concentration =
                        vector_larger(squares / (magnitudes * magnitudes), concentration);
                }
            }
        }
        vector_store(to.least + x, least);
        vector_store(to.concentrations + x, concentration);
        vector_store(to.squares + x, total);
    }
}

KERNEL_INLINE TileNorms reduce_tile(TileLine line, const GuardAxis *axis, int64_t x, float share) {
    TileNorms norms = {no_window};
    for (int64_t left = axis->tile; left > 0; left--, x += axis->interleaved) {
        norms.typical += line.squares[x];
        if (x < axis->outputs) {
            norms.least = line.least[x] < norms.least ? line.least[x] : norms.least;
            norms.concentration = line.concentrations[x] > norms.concentration
                                      ? line.concentrations[x]
                                      : norms.concentration;
        }
    }
    return (TileNorms){norms.least, sqrtf(norms.concentration), sqrtf(norms.typical * share)};
}

static void measure_tiles(PixelMaps maps, const GuardAxis axes[3], float *lines, TileNorms *tiles) {
    int64_t count = axes[0].pixels * axes[1].pixels * axes[2].pixels;
    for (int64_t axis = 2, stride = 1; axis >= 0; stride *= axes[axis--].pixels) {
        const int64_t step = axes[axis].dilation * stride;
        count -= (axes[axis].read_taps - 1) * step;
        sum_windows(maps.magnitudes, count, axes[axis].taps, step);
        sum_windows(maps.squares, count, axes[axis].read_taps, step);
    }
    const int64_t block = axes[2].tile * axes[2].interleaved;
    const int64_t width = round_up(axes[2].outputs, block);
    const TileLine line = {lines, lines + width + LANES, lines + 2 * (width + LANES)};
    const float share = 1 / (float)(axes[0].tile * axes[1].tile * axes[2].tile);
    for (int64_t z = 0; z < axes[0].outputs; z += axes[0].tile) {
        for (int64_t y = 0; y < guard_tile_count(&axes[1]); y++) {
            reduce_lines(maps, axes, z, guard_tile_start(&axes[1], y), width, line);
            for (int64_t x = 0; x < width; x += block) {
                for (int64_t phase = 0; phase < axes[2].interleaved; phase++) {
                    *tiles++ = reduce_tile(line, &axes[2], x + phase, share);
                }
            }
        }
    }
}

/* The error follows the larger of two sizes. One is what independent terms would add up to. The
 * other is what they did add up to: mostly the range of the outputs, since the transforms magnify
 * the error of a common level only a sixth as much. An output is itself a bound on its terms. A NaN
 * fails. */
KERNEL_INLINE IntVector columns_are_accurate(const GuardCheck *check, TileNorms tile,
                                             int64_t column, int64_t place) {
    const WeightProfile *profile = &check->profile;
    const Vector scales = vector_load(profile->scales + column);
    Vector share = {0};
    UNROLLED
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        const Vector deficits = vector_load(profile->deficits[level] + column);
        share = vector_larger(
            profile_threshold(level) * (PROFILE_KEPT_SHARE - deficits * tile.concentration), share);
    }
    const Vector terms = share * tile.least;
    const IntVector accurate =
        check->error * tile.typical * vector_load(profile->spreads + column) <= terms;
    if (!check->highs) {
        return accurate;
    }
    const Vector high = vector_load(check->highs + place);
    const Vector low = vector_load(check->lows + place);
    const Vector size = (high - low) * (1.0F / 4) + magnitude_of(high + low) * (1.0F / 12);
    return accurate &
           (check->error * size <= vector_larger(vector_larger(low, -high), terms * scales));
}

static int64_t check_tiles(const GuardCheck *check, bool *accurate) {
    const int64_t width = round_up(check->columns, LANES);
    int64_t count = 0;
    for (int64_t tile = 0; tile < check->count && (accurate || count == 0); tile++) {
        IntVector all = ~(IntVector){0};
        for (int64_t column = 0; column < width; column += LANES) {
            all &= columns_are_accurate(check, check->tiles[tile], check->column + column,
                                        tile * width + column);
        }
        count += !mask_any(~all);
        if (accurate) {
            accurate[tile] = !mask_any(~all);
        }
    }
    return count;
}

const GuardKernels KERNEL_NAME(guard_kernels) = {KERNEL_NAME(profile_weights), measure_pixels,
                                                 measure_tiles, check_tiles};
