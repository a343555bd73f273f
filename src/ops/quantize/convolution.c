/* IntegerConv(x, weights, bias, x's zero point, the weights' zero points), which ConvInteger and
 * QLinearConv are lowered to. It is the direct convolution on an integer kernel. */
#include "ops/convolution/convolution.h"

#include <string.h>

#include "ops/quantize/linear.h"
#include "ops/quantize/weights.h"

enum { INPUT_X_ZERO = INPUT_BIAS + 1, INPUT_WEIGHT_ZEROS, OWN_INPUTS };

typedef struct IntegerFilter {
    Filter filter; /* first, since that is what the convolution takes node->packed for */
    int32_t *sums;
} IntegerFilter;

static void use_kernel(Filter *filter, const DotKernel *kernel) {
    if (filter->multiplier) {
        return;
    }
    filter->kernel = kernel;
    filter->method = &dense_method;
    filter->group_bytes = filter_matrix_bytes(filter);
}

static void pack_and_sum(const Kernels *kernels, IntegerFilter *integer, char *packed,
                         const Tensor *weights) {
    Filter *filter = &integer->filter;
    filter_pack(kernels, filter, packed, weights);
    filter->packed = packed;
    if (filter->multiplier) {
        depthwise_sum_weights(filter, integer->sums);
        return;
    }
    for (int64_t group = 0; group < filter->groups; group++) {
        integer_sum_columns(filter->kernel, packed + group * filter->group_bytes,
                            filter->taps * filter_depth(filter), filter->outputs,
                            integer->sums + group * filter->outputs);
    }
}

static Status pack(Packing *packing) {
    Tensor weights;
    Filter filter;
    const DotKernel *kernel = NULL;
    TRY(integer_weights_read(packing, INPUT_WEIGHT_ZEROS, 0, &packing->scratch, &weights, &kernel));
    if (!kernel || filter_describe(packing->node, &weights, packing->kernels,
                                   ONNXRUN_PRECISION_FLOAT32, &filter, NULL) != ONNXRUN_OK) {
        return ONNXRUN_OK;
    }
    use_kernel(&filter, kernel);
    IntegerFilter *integer = packing_allocate(packing, 1, sizeof *integer);
    int32_t *sums = packing_allocate(packing, weights.shape[0], sizeof *sums);
    char *packed = packing_allocate(packing, filter.groups, filter.group_bytes);
    if (!integer || !sums || !packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *integer = (IntegerFilter){filter, sums};
    pack_and_sum(packing->kernels, integer, packed, &weights);
    packing->node->packed = integer;
    packing->node->packed_inputs = 1U << INPUT_WEIGHTS;
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    Convolution *convolution = call->state;
    const Tensor *weights = call->inputs[INPUT_WEIGHTS];
    const Tensor *zeros = call->inputs[INPUT_WEIGHT_ZEROS];
    TRY(operator_find("", "Conv")->infer(call));
    TRY(call_expect_scalar(call, INPUT_X_ZERO));
    if (zeros && tensor_count(zeros) != 1) {
        TRY(call_expect_shape(call, INPUT_WEIGHT_ZEROS, 1, weights->shape));
    }
    if (!call->node->packed) {
        use_kernel(&convolution->filter,
                   integer_kernel_for(call->runtime->kernels, weights->type, zeros != NULL));
    }
    call->outputs[OUTPUT_Y]->type = ONNXRUN_INT32;
    return ONNXRUN_OK;
}

static bool fuses(const Call *call, const Tensor *operand) {
    return epilogue_accepts(call, operand, 1);
}

static void arrange(Call *call, Layout *wanted) {
    const Tensor *x = call->inputs[INPUT_X];
    wanted[INPUT_X] = x->strides[1] == 1 || x->shape[1] == 1 ? LAYOUT_ANY : LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[OUTPUT_Y], LAYOUT_CHANNELS_LAST);
    epilogue_arrange(call, 1, wanted);
}

static Status pack_now(const Call *call, IntegerFilter *integer) {
    IntegerWeights weights = {*call->inputs[INPUT_WEIGHTS], call->inputs[INPUT_WEIGHT_ZEROS], 0};
    integer->sums = call_temporary(call, weights.values.shape[0], sizeof *integer->sums);
    char *packed = call_temporary(call, integer->filter.groups, integer->filter.group_bytes);
    int16_t *room = call_temporary(call, tensor_count(&weights.values), sizeof *room);
    if (!integer->sums || !packed || !room) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (integer_weights_have_offset(&weights)) {
        integer_weights_centre(&weights, room);
    }
    pack_and_sum(call->runtime->kernels, integer, packed, &weights.values);
    return ONNXRUN_OK;
}

/* Runs the ordinary driver on a copy of the call that has this run's weights, bias and padding. */
static Status run(Call *call) {
    Convolution convolution = *(const Convolution *)call->state;
    IntegerFilter integer = {convolution.filter};
    if (call->node->packed) {
        integer.sums = ((const IntegerFilter *)call->node->packed)->sums;
    } else {
        TRY(pack_now(call, &integer));
    }
    convolution.filter = integer.filter;
    convolution.padding = byte_at(call->inputs[INPUT_X_ZERO], 0) +
                          integer_input_shift(integer.filter.kernel, call->inputs[INPUT_X]->type);
    int64_t channels = call->outputs[OUTPUT_Y]->shape[1];
    Tensor bias =
        tensor_of(ONNXRUN_INT32, 1, &channels, call_temporary(call, channels, sizeof(int32_t)));
    if (!bias.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const Tensor *given = call->inputs[INPUT_BIAS];
    integer_fold_bias(bias.data, given ? given->data : NULL, integer.sums, convolution.padding,
                      channels);
    Tensor *inputs[OWN_INPUTS + MAX_EXPRESSION_INPUTS] = {0};
    memcpy(inputs, call->inputs, call->input_count * sizeof *inputs);
    inputs[INPUT_BIAS] = &bias;
    Call derived = *call;
    derived.inputs = inputs;
    derived.state = &convolution;
    return convolution_run(&derived);
}

const Operator integer_convolution_operators[] = {
    {.name = "IntegerConv",
     .signature = "T,U,V?,T?,U?->N",
     .types = {TYPES_BYTE, TYPES_BYTE, TYPE_BIT(INT32)},
     .attributes =
         "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints",
     .flags = OPERATOR_INTERNAL | OPERATOR_WRITES_SLICES | OPERATOR_FUSES_CASTS,
     .state_size = sizeof(Convolution),
     .pack = pack,
     .infer = infer,
     .fuses = fuses,
     .arrange = arrange,
     .prepare = convolution_prepare,
     .run = run},
    {0},
};
