/* Turns the moments that a convolution has gathered into the scalings that normalise its output. */
#include "ops/norm/scalings.h"

#include "kernels/reduce/moments.h"

enum { BLOCK_CHANNELS = 64 };

void scalings_start(Call *call, const NormParameters *parameters) {
    *(NormParameters *)call->state = *parameters;
}

static Status run(Call *call) {
    const NormParameters *norm = call->state;
    const Moments *moments = call->inputs[0]->data;
    const float *gamma = call->inputs[1]->data;
    const float *beta = call->inputs[2]->data;
    int64_t channels = call->inputs[0]->shape[1];
    int64_t sharing = maximum(norm->sharing, 1);
    Normalization how = {call->outputs[0]->data, call->outputs[1]->data, call->outputs[2]->data};
    Moments total = {0};
    for (int64_t first = 0, merged = 0; first < tensor_count(call->outputs[0]);) {
        int64_t channel = first % channels;
        int64_t count = minimum(BLOCK_CHANNELS, channels - channel);
        Moments totals[BLOCK_CHANNELS];
        for (int64_t index = 0; index < count; index++) {
            if (first + index == merged) {
                for (total = (Moments){0}; merged < first + index + sharing; merged++) {
                    moments_merge(&total, moments[merged]);
                }
            }
            totals[index] = total;
        }
        call->runtime->kernels->moments->set_scalings(&how, first, count, totals, norm->epsilon,
                                                      gamma + channel, beta + channel);
        first += count;
    }
    return ONNXRUN_OK;
}

const Operator scalings_operator = {.name = "Scalings",
                                    .signature = "N,F,F->F,F,F",
                                    .flags = OPERATOR_INTERNAL,
                                    .state_size = sizeof(NormParameters),
                                    .run = run};
