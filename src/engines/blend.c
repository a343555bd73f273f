/* Sends weighted sums to the vector kernel, or for float64 to its plain definition. */
#include "engines/blend.h"

#include "engines/copy/copy.h"

static void blend_double_row(const RowBlend *blend, const BlendTap *taps, double *to) {
    for (int64_t column = 0; !blend->resume && column < blend->width; column++) {
        to[column] = blend->largest ? -INFINITY : 0;
    }
    for (int64_t tap = 0; tap < blend->tap_count; tap++) {
        double weight = taps[tap].weight;
        if (weight == 0 && !blend->largest) {
            continue;
        }
        const double *from = (const double *)blend->from + taps[tap].offset;
        for (int64_t column = 0; column < blend->width; column++) {
            double term = weight * from[column];
            if (blend->largest) {
                to[column] = term > to[column] || isnan(term) ? term : to[column];
            } else {
                to[column] += term;
            }
        }
    }
}

void blend_rows(const Kernels *kernels, DataType type, const RowBlend *blend) {
    if (type == ONNXRUN_FLOAT32) {
        kernels->blend->rows(blend);
        return;
    }
    for (int64_t output = 0; output < blend->outputs; output++) {
        blend_double_row(blend, blend->taps + output * blend->tap_count,
                         (double *)blend->to + output * blend->width);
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
