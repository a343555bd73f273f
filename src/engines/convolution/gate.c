/* Squeeze-and-excitation ends by multiplying each channel by a gate, and a pointwise convolution
 * follows. For a single image that is the same as multiplying the weights, which are fewer.
 * Paired products multiply their inputs by a number for each channel anyway. */
#include "engines/convolution/convolution.h"

/* Pixels for each output channel, from which the weights are clearly less work than the image. */
enum { FEWEST_GATED_PIXELS = 2 };

/* A gate that is not finite would spoil the zeros there. */
static bool has_padding(const Convolution *convolution) {
    bool found = false;
    for (int axis = 0; axis < convolution->rank; axis++) {
        found |= convolution->axes[axis].pad_begin > 0 || convolution->axes[axis].pad_end > 0;
    }
    return found;
}

bool gate_suits(const Call *call) {
    const Convolution *convolution = call->state;
    const Filter *filter = &convolution->filter;
    const Tensor *x = call->inputs[INPUT_X];
    bool by_weights = filter->method == &dense_method && filter->groups == 1 &&
                      filter->kernel->type == ONNXRUN_FLOAT32 && x->shape[0] == 1 &&
                      tensor_count_between(x, 2, x->rank) >= FEWEST_GATED_PIXELS * filter->outputs;
    return filter->taps == 1 && tensor_count(x) > 0 && !has_padding(convolution) &&
           (by_weights || filter->method == &paired_method);
}

Status gate_weights(const Call *call, const char **weights) {
    const Filter *filter = &((const Convolution *)call->state)->filter;
    float *gated = call_temporary(call, filter->group_bytes, 1);
    if (!gated) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Expression product = {0};
    int weight = expression_input(&product, 0, ONNXRUN_FLOAT32);
    expression_binary(&product, MAP_MULTIPLY, weight,
                      expression_input(&product, 1, ONNXRUN_FLOAT32));
    Tensor gate = tensor_of(ONNXRUN_FLOAT32, 2, (int64_t[]){filter->inputs, 1},
                            call->inputs[INPUT_GATE]->data);
    int64_t columns = round_up(filter->outputs, filter->kernel->lanes);
    /* The whole panels, and then the narrow one that may follow. */
    for (int64_t column = 0; column < columns;) {
        int64_t width = minimum(gemm_panel_columns(filter->kernel), columns - column);
        int64_t shape[] = {(columns - column) / width, filter->inputs, width};
        Tensor from =
            tensor_of(ONNXRUN_FLOAT32, 3, shape, (float *)*weights + column * filter->inputs);
        Tensor to = tensor_of(ONNXRUN_FLOAT32, 3, shape, gated + column * filter->inputs);
        TRY(map_tensors(call, &product, &to, (const Tensor *[]){&from, &gate}));
        column += shape[0] * width;
    }
    *weights = (const char *)gated;
    return ONNXRUN_OK;
}
