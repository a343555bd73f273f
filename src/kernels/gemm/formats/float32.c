/* Plain products of float32. */
#include "kernels/isa/accumulate.h"

#define ELEMENT_TYPE ONNXRUN_FLOAT32
typedef float Element;
typedef float Sum;
typedef Vector Sums;

#define sums_step vector_accumulate

KERNEL_INLINE Sums sums_clamp(Sums sums, Sums low, Sums high) {
    return vector_clamp_between(sums, low, high);
}

#include "kernels/gemm/microkernel.h"

static bool accepts(const GemmSource *source) {
    return type_in(source->a_type, TYPES_SINGLE_OR_HALF);
}

static void scale_b(void *to, const void *packed, int64_t rows, int64_t columns,
                    const float *scales) {
    const Vector *from = packed;
    Vector *scaled = to;
    for (int64_t column = 0; column < columns; column += 2 * LANES) {
        const bool is_wide = panel_width(columns, column, LANES) > LANES;
        for (int64_t row = 0; row < rows; row++) {
            *scaled++ = *from++ * scales[row];
            if (is_wide) {
                *scaled++ = *from++ * scales[row];
            }
        }
    }
}

static void read_column(const void *packed, int64_t rows, int64_t columns, int64_t column,
                        float *to) {
    const int64_t lane = column % (2 * LANES);
    for (int64_t row = 0; row < rows; row++) {
        to[row] =
            ((const float *)packed)[panel_offset(rows, columns, LANES, row, column - lane) + lane];
    }
}

const GemmKernel KERNEL_NAME(gemm_float32) = {"f32 GEMM",
                                              PLAIN_KERNEL,
                                              .c_type = ONNXRUN_FLOAT32,
                                              .accepts = accepts,
                                              .measure = measure_panels,
                                              .pack_b = pack_panels,
                                              .scale_b = scale_b,
                                              .read_column = read_column};
