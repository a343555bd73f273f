/* Running maxima and sums within blocks of taps, forwards and backwards, and windows made of them.
 */
#include "kernels/pool/taps.h"

enum { RUN = 64 };

/* A running maximum, or a running sum that does not drift: it is the total of the earlier runs of
 * taps, which join it by Kahan's method, plus the current one. */
typedef struct Scan {
    Vector run, total;
} Scan;

KERNEL_INLINE Vector scan_add(Mode mode, Scan *scan, Vector tap) {
    scan->run = combine(mode, tap, scan->run);
    return mode == SUM ? scan->total + scan->run : scan->run;
}

KERNEL_INLINE void scan_end_run(Scan *scan) {
    Vector total = scan->total + scan->run;
    Vector lost = scan->run - (total - scan->total);
    scan->run = vector_select((total < INFINITY) & (total > -INFINITY), lost, (Vector){0});
    scan->total = total;
}

/* Scans `taps` vectors that lie `step` floats apart. The two directions hide each other's latency.
 */
KERNEL_INLINE void scan_block(Mode mode, PoolSlide slide, int64_t first, int64_t step,
                              int64_t taps) {
    int64_t last = first + (taps - 1) * step;
    Scan prefix = {nothing(mode)};
    Scan suffix = {nothing(mode)};
    for (int64_t tap = 0; tap < taps; tap++, first += step, last -= step) {
        vector_store(slide.prefixes + first,
                     scan_add(mode, &prefix, vector_load(slide.rows + first)));
        vector_store(slide.suffixes + last,
                     scan_add(mode, &suffix, vector_load(slide.rows + last)));
        if (mode == SUM && tap % RUN == RUN - 1) {
            scan_end_run(&prefix);
            scan_end_run(&suffix);
        }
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
