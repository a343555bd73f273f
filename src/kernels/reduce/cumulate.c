/* Running sums and products: of one line, or of adjacent lines with a lane each. */
#include "kernels/reduce/cumulate.h"

#include "base/arithmetic.h"
#include "kernels/isa/lanewise.h"
#include "kernels/vector/doubles.h"

enum {
    STRIP_VECTORS = 8192 / VECTOR_BYTES,
    PREFETCHED_BYTES = 2048,
    ROWS_TOGETHER = 4, /* few enough for the processor's prefetcher to follow */
    FEWEST_STRIP_LINES = 8,
    FEWEST_MASKED_LINES = 5,
};

typedef uint64_t Naturals __attribute__((vector_size(VECTOR_BYTES)));

KERNEL_INLINE int64_t words_of(DataType type) {
    return type == ONNXRUN_FLOAT32 || type == ONNXRUN_UINT32 ? 1 : 2;
}

/* Follows one line, from its element at `at`. */
KERNEL_INLINE void cumulate_line(Cumulation how, Lines lines, int64_t at, int64_t step) {
    const bool narrow = words_of(how.type) == 1;
    double real = how.product;
    uint64_t natural = how.product;
    for (int64_t index = 0; index < lines.length; index++, at += step) {
        if (how.type == ONNXRUN_FLOAT32 || how.type == ONNXRUN_FLOAT64) {
            const double x =
                narrow ? ((const float *)lines.from)[at] : ((const double *)lines.from)[at];
            const double before = real;
            real = how.product ? before * x : before + x;
            const double result = how.exclusive ? before : real;
            narrow ? (void)(((float *)lines.to)[at] = (float)result)
                   : (void)(((double *)lines.to)[at] = result);
        } else {
            const uint64_t x =
                narrow ? ((const uint32_t *)lines.from)[at] : ((const uint64_t *)lines.from)[at];
            const uint64_t before = natural;
            natural = how.product ? before * x : before + x;
            const uint64_t result = how.exclusive ? before : natural;
            narrow ? (void)(((uint32_t *)lines.to)[at] = (uint32_t)result)
                   : (void)(((uint64_t *)lines.to)[at] = result);
        }
    }
}

/* The words of elements that one vector of totals takes. Those of float32 are doubles. */
KERNEL_INLINE int span_of(DataType type) { return type == ONNXRUN_FLOAT32 ? DOUBLE_LANES : LANES; }

KERNEL_INLINE Vector start_totals(Cumulation how) {
    return how.type == ONNXRUN_UINT32   ? (Vector)((uint32_t)how.product + (BitsVector){0})
           : how.type == ONNXRUN_UINT64 ? (Vector)((uint64_t)how.product + (Naturals){0})
                                        : (Vector)doubles_splat(how.product);
}

#define JOINED(Lanes) (Vector)(how.product ? (Lanes)totals * (Lanes)x : (Lanes)totals + (Lanes)x)

/* Takes `count` words down some rows, which are `step` words apart. */
KERNEL_INLINE Vector cumulate_vector(Cumulation how, Vector totals, float *to, const float *from,
                                     int64_t step, int64_t rows, int count) {
    for (int64_t at = 0; rows > 0; rows--, at += step) {
        if (words_of(how.type) == 1) {
            __builtin_prefetch((const void *)((uintptr_t)(from + at) + PREFETCHED_BYTES));
            __builtin_prefetch((const void *)((uintptr_t)(to + at) + PREFETCHED_BYTES));
        }
        const Vector before = totals;
        const Vector x = how.type == ONNXRUN_FLOAT32 ? (Vector)doubles_from_floats(from + at, count)
                                                     : vector_load_first(from + at, count);
        totals = how.type == ONNXRUN_UINT32   ? JOINED(BitsVector)
                 : how.type == ONNXRUN_UINT64 ? JOINED(Naturals)
                                              : JOINED(Doubles);
        const Vector results = how.exclusive ? before : totals;
        how.type == ONNXRUN_FLOAT32 ? doubles_to_floats(to + at, (Doubles)results, count)
                                    : vector_store_first(to + at, results, count);
    }
    return totals;
}

/* Follows adjacent lines that are so many words wide, from their elements at `at`. */
KERNEL_INLINE void cumulate_strip(Cumulation how, Lines lines, int64_t at, int64_t step,
                                  int64_t width) {
    const int64_t words = words_of(how.type);
    const int span = span_of(how.type);
    /* Long elements wait for memory, which is best read in order. */
    const int together = words == 1 ? ROWS_TOGETHER : 1;
    Vector kept[STRIP_VECTORS];
    for (int64_t row = 0; row < lines.length; row += together) {
        const int64_t rows = minimum(lines.length - row, together);
        const float *from = (const float *)lines.from + (at + row * step) * words;
        float *to = (float *)lines.to + (at + row * step) * words;
        Vector *totals = kept;
        for (int64_t word = 0; word < width; word += span, totals++) {
            const Vector start = row ? *totals : start_totals(how);
            *totals =
                word + span <= width
                    ? cumulate_vector(how, start, to + word, from + word, step * words, rows, span)
                    : cumulate_vector(how, start, to + word, from + word, step * words, rows,
                                      (int)(width - word));
        }
    }
}

KERNEL_INLINE void cumulate(Cumulation how, Lines lines, const bool in_strips) {
    const int64_t step = how.reverse ? -lines.step : lines.step;
    const int64_t words = words_of(how.type);
    const int64_t most = in_strips ? STRIP_VECTORS * span_of(how.type) / words : 1;
    int64_t start = how.reverse ? (lines.length - 1) * lines.step : 0;
    for (int64_t set = 0; set < lines.sets; set++, start += lines.length * lines.step) {
        for (int64_t line = 0; line < lines.count; line += most) {
            in_strips ? cumulate_strip(how, lines, start + line, step,
                                       minimum(most, lines.count - line) * words)
                      : cumulate_line(how, lines, start + line * lines.line_stride, step);
        }
    }
}

/* Plain sums get loops of their own; the other forms test their flags as they go. */
KERNEL_INLINE void cumulate_as(DataType type, Cumulation how, const Lines *lines, bool in_strips) {
    how.type = type;
    if (how.product || how.exclusive || (in_strips && LANES == 4)) {
        cumulate(how, *lines, in_strips);
    } else {
        cumulate((Cumulation){type, .reverse = how.reverse}, *lines, in_strips);
    }
}

KERNEL_INLINE void cumulate_any(const Lines *lines, const Cumulation *how, bool in_strips) {
    if (how->type == ONNXRUN_FLOAT32) {
        cumulate_as(ONNXRUN_FLOAT32, *how, lines, in_strips);
    } else if (how->type == ONNXRUN_FLOAT64) {
        cumulate_as(ONNXRUN_FLOAT64, *how, lines, in_strips);
    } else if (type_size(how->type) == 4) {
        cumulate_as(ONNXRUN_UINT32, *how, lines, in_strips);
    } else {
        cumulate_as(ONNXRUN_UINT64, *how, lines, in_strips);
    }
}

/* A function of its own, so that short single lines keep their counters in registers. */
static __attribute__((noinline)) void cumulate_strips(const Lines *lines, const Cumulation *how) {
    cumulate_any(lines, how, true);
}

static void cumulate_lines(const Lines *lines, const Cumulation *how) {
    const bool repays_masks = MASKS_ARE_FREE && lines->length >= FEWEST_STRIP_LINES;
    if (lines->line_stride == 1 &&
        lines->count >= (repays_masks ? FEWEST_MASKED_LINES : FEWEST_STRIP_LINES)) {
        cumulate_strips(lines, how);
    } else {
        cumulate_any(lines, how, false);
    }
}

const CumulateKernels KERNEL_NAME(cumulate_kernels) = {cumulate_lines};
