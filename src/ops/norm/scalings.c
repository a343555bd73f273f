/* Turns the moments that a convolution has gathered into the scalings that normalise its output. */
#include "ops/norm/scalings.h"

#include "kernels/reduce/moments.h"

static Status run(Call *call) {
    const InstanceNorm *norm = call->state;
    const Moments *moments = call->inputs[0]->data;
    const float *gamma = call->inputs[1]->data;
    const float *beta = call->inputs[2]->data;
    int64_t channels = call->inputs[0]->shape[1];
    int64_t sharing = maximum(norm->sharing, 1);
    for (int64_t first = 0; first < tensor_count(call->outputs[0]); first += sharing) {
        Moments total = {0};
        for (int64_t index = first; index < first + sharing; index++) {
            moments_merge(&total, moments[index]);
        }
        for (int64_t index = first; index < first + sharing; index++) {
            Scaling scaling = moments_scaling(total, norm->epsilon, gamma[index % channels],
                                              beta[index % channels]);
            ((float *)call->outputs[0]->data)[index] = scaling.mean;
            ((float *)call->outputs[1]->data)[index] = scaling.scale;
            ((float *)call->outputs[2]->data)[index] = scaling.shift;
        }
    }
    return ONNXRUN_OK;
}

const Operator scalings_operator = {
    .name = "Scalings", .signature = "N,F,F->F,F,F", .flags = OPERATOR_INTERNAL, .run = run};
