/* Running sums and products. The compiler vectorises the loop across neighbouring lines. */
#include "kernels/reduce/cumulate.h"

#include "base/arithmetic.h"
#include "kernels/vector.h"

enum { STRIP_LINES = 1024, FEWEST_STRIP_LINES = 8 };

/* Only the member that suits the type is used. */
typedef struct Totals {
    double *real;
    uint64_t *natural;
    uint32_t *word;
} Totals;

KERNEL_INLINE void advance(Cumulation how, Lines lines, int64_t at, Totals totals) {
    if (how.type == ONNXRUN_UINT32) {
        uint32_t before = *totals.word;
        uint32_t x = ((const uint32_t *)lines.from)[at];
        *totals.word = how.product ? before * x : before + x;
        ((uint32_t *)lines.to)[at] = how.exclusive ? before : *totals.word;
        return;
    }
    if (how.type == ONNXRUN_UINT64) {
        uint64_t before = *totals.natural;
        uint64_t x = ((const uint64_t *)lines.from)[at];
        *totals.natural = how.product ? before * x : before + x;
        ((uint64_t *)lines.to)[at] = how.exclusive ? before : *totals.natural;
        return;
    }
    double before = *totals.real;
    double x = how.type == ONNXRUN_FLOAT32 ? ((const float *)lines.from)[at]
                                           : ((const double *)lines.from)[at];
    *totals.real = how.product ? before * x : before + x;
    double result = how.exclusive ? before : *totals.real;
    if (how.type == ONNXRUN_FLOAT32) {
        ((float *)lines.to)[at] = (float)result;
    } else {
        ((double *)lines.to)[at] = result;
    }
}

/* Follows one line, from its element at `at`. */
KERNEL_INLINE void cumulate_line(Cumulation how, Lines lines, int64_t at, int64_t step) {
    double real = how.product;
    uint64_t natural = how.product;
    uint32_t word = how.product;
    for (int64_t index = 0; index < lines.length; index++, at += step) {
        advance(how, lines, at, (Totals){&real, &natural, &word});
    }
}

/* The same for `count` adjacent lines. */
KERNEL_INLINE void cumulate_strip(Cumulation how, Lines lines, int64_t at, int64_t step,
                                  int64_t count) {
    double reals[STRIP_LINES];
    uint64_t naturals[STRIP_LINES];
    uint32_t words[STRIP_LINES];
    for (int64_t line = 0; line < count; line++) {
        reals[line] = how.product;
        naturals[line] = how.product;
        words[line] = how.product;
    }
    for (int64_t index = 0; index < lines.length; index++, at += step) {
        for (int64_t line = 0; line < count; line++) {
            advance(how, lines, at + line, (Totals){reals + line, naturals + line, words + line});
        }
    }
}

KERNEL_INLINE void cumulate(Cumulation how, Lines lines) {
    const int64_t step = how.reverse ? -lines.step : lines.step;
    const bool in_strips = lines.line_stride == 1 && lines.count >= FEWEST_STRIP_LINES;
    int64_t start = how.reverse ? (lines.length - 1) * lines.step : 0;
    for (int64_t set = 0; set < lines.sets; set++, start += lines.length * lines.step) {
        for (int64_t line = 0; !in_strips && line < lines.count; line++) {
            cumulate_line(how, lines, start + line * lines.line_stride, step);
        }
        for (int64_t line = 0; in_strips && line < lines.count; line += STRIP_LINES) {
            cumulate_strip(how, lines, start + line, step,
                           minimum(STRIP_LINES, lines.count - line));
        }
    }
}

/* Plain sums get loops of their own; the other forms test their flags as they go. */
KERNEL_INLINE void cumulate_as(DataType type, Cumulation how, const Lines *lines) {
    how.type = type;
    if (how.product || how.exclusive) {
        cumulate(how, *lines);
    } else {
        cumulate((Cumulation){type, .reverse = how.reverse}, *lines);
    }
}

static void cumulate_lines(const Lines *lines, const Cumulation *how) {
    if (how->type == ONNXRUN_FLOAT32) {
        cumulate_as(ONNXRUN_FLOAT32, *how, lines);
    } else if (how->type == ONNXRUN_FLOAT64) {
        cumulate_as(ONNXRUN_FLOAT64, *how, lines);
    } else if (type_size(how->type) == 4) {
        cumulate_as(ONNXRUN_UINT32, *how, lines);
    } else {
        cumulate_as(ONNXRUN_UINT64, *how, lines);
    }
}

const CumulateKernels KERNEL_NAME(cumulate_kernels) = {cumulate_lines};
