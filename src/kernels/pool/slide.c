/* Running maxima and sums within blocks of taps, forwards and backwards, and windows made of them.
 */
#include "kernels/pool/taps.h"

/* Scans `taps` vectors that lie `step` floats apart. The two directions hide each other's latency.
 */
KERNEL_INLINE void scan_block(Mode mode, PoolSlide slide, int64_t first, int64_t step,
                              int64_t taps) {
    int64_t last = first + (taps - 1) * step;
    Vector prefix = nothing(mode);
    Vector suffix = nothing(mode);
    for (int64_t distance = 0; distance <= last - first; distance += step) {
        prefix = combine(mode, vector_load(slide.rows + first + distance), prefix);
        suffix = combine(mode, suffix, vector_load(slide.rows + last - distance));
        vector_store(slide.prefixes + first + distance, prefix);
        vector_store(slide.suffixes + last - distance, suffix);
    }
}

KERNEL_INLINE void slide_in_mode(Mode mode, PoolSlide slide) {
    const int64_t columns = slide.columns;
    for (int64_t phase = 0; phase < minimum(slide.dilation, slide.length); phase++) {
        int64_t taps = divide_up(slide.length - phase, slide.dilation);
        for (int64_t tap = 0; tap < taps; tap += slide.kernel) {
            for (int64_t column = 0; column < columns; column += LANES) {
                scan_block(mode, slide, (phase + tap * slide.dilation) * columns + column,
                           slide.dilation * columns, minimum(slide.kernel, taps - tap));
            }
        }
    }
    for (int64_t column = 0; column < columns; column += LANES) {
        vector_store(slide.prefixes + slide.length * columns + column, nothing(mode));
        vector_store(slide.suffixes + slide.length * columns + column, nothing(mode));
    }
    for (int64_t output = 0; output < slide.count; output++) {
        SlidingWindow window = slide.windows[output];
        for (int64_t column = 0; column < columns; column += LANES) {
            Vector result =
                combine(mode, vector_load(slide.prefixes + window.prefix_row * columns + column),
                        vector_load(slide.suffixes + window.suffix_row * columns + column));
            vector_store(slide.rows + output * columns + column,
                         mode == SUM ? result * window.weight : result);
        }
    }
}

void KERNEL_NAME(pool_slide)(const PoolSlide *slide) {
    slide->sums ? slide_in_mode(SUM, *slide) : slide_in_mode(CAREFUL_MAX, *slide);
}
