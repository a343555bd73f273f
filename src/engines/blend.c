/* Sends weighted sums to the vector kernel, or for float64 to its plain definition. */
#include "engines/blend.h"

#include "engines/copy/copy.h"
#include "engines/map/map.h"

static void blend_double_row(const Kernels *kernels, const RowBlend *blend, const BlendTap *taps,
                             double *to) {
    MapKernel *multiply_add = map_find_kernel(kernels, ONNXRUN_FLOAT64, MAP_MULTIPLY_ADD);
    for (int64_t column = 0; !blend->resume && column < blend->width; column++) {
        to[column] = blend->largest ? -INFINITY : 0;
    }
    for (int64_t tap = 0; tap < blend->tap_count; tap++) {
        double weight = taps[tap].weight;
        const double *from = (const double *)blend->from + taps[tap].offset;
        for (int64_t column = 0; blend->largest && column < blend->width; column++) {
            double term = weight * from[column];
            to[column] = term > to[column] || isnan(term) ? term : to[column];
        }
        if (!blend->largest && weight != 0) {
            multiply_add(
                (MapPlane[]){{to, 0, 1}, {(void *)from, 0, 1}, {&weight, 0, 0}, {to, 0, 1}}, 1,
                blend->width, false);
        }
    }
}

/* Setting up the loops over a row would take longer than so few sums do. */
static inline __attribute__((always_inline)) void blend_narrow_rows(RowBlend blend,
                                                                    int64_t tap_count) {
    for (int64_t column = 0; column < blend.width; column++) {
        const double *from = (const double *)blend.from + column;
        double *to = (double *)blend.to + column;
        for (const BlendTap *taps = blend.taps; taps < blend.taps + blend.outputs * tap_count;
             taps += tap_count, to += blend.width) {
            double sum = blend.resume ? *to : 0;
#pragma GCC unroll 2
            for (int64_t tap = 0; tap < tap_count; tap++) {
                sum += taps[tap].weight == 0 ? 0 : taps[tap].weight * from[taps[tap].offset];
            }
            *to = sum;
        }
    }
}

void blend_rows(const Kernels *kernels, DataType type, const RowBlend *blend) {
    if (type == ONNXRUN_FLOAT32) {
        kernels->blend->rows(blend);
    } else if (blend->width < MIN_BLEND_WIDTH && !blend->largest && blend->tap_count > 0) {
        blend->tap_count == 2 ? blend_narrow_rows(*blend, 2)
                              : blend_narrow_rows(*blend, blend->tap_count);
    } else {
        for (int64_t output = 0; output < blend->outputs; output++) {
            blend_double_row(kernels, blend, blend->taps + output * blend->tap_count,
                             (double *)blend->to + output * blend->width);
        }
    }
}

Status blend_operands(const Call *call, Layout layout, Tensor *input, Tensor *output) {
    DataType type = blend_type(call->inputs[0]->type);
    *input = *call->inputs[0];
    *output = *call->outputs[0];
    input->data = (void *)call_read_as(call, call->inputs[0], type);
    output->data = call_write_as(call, call->outputs[0], type);
    input->type = output->type = type;
    tensor_set_layout(input, layout);
    tensor_set_layout(output, layout);
    return input->data && output->data ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}
