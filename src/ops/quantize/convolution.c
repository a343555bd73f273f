/* IntegerConv(x, weights, bias, x's zero point, the weights' zero points), which ConvInteger and
 * QLinearConv are lowered to. It is the direct convolution on an integer kernel. */
#include "ops/quantize/convolution.h"

#include <string.h>

#include "ops/quantize/linear.h"
#include "ops/quantize/weights.h"

/* Staging interleaves this many separate channels itself; more get a transposition first. */
enum { MAX_INTERLEAVED_CHANNELS = 4 };

/* Gives a described filter the method that suits it, on `kernel` or on its depthwise twin. */
static void use_integers(const Kernels *kernels, const GemmKernel *kernel, Filter *filter) {
    filter->kernel = kernel;
    filter->method = &integer_dense_method;
    if (filter->groups > 1 && filter->inputs == 1 && filter->outputs == 1 && filter->taps > 0) {
        filter->kernel = &integer_gemm_of(kernels, kernel->type)->by_channel;
        filter->method = &integer_depthwise_method;
        filter->inputs = filter->outputs = filter->groups;
        filter->groups = filter->multiplier = filter->members = 1;
    }
    filter->group_bytes = filter->method->group_bytes(filter);
}

static Status pack(Packing *packing) {
    Tensor weights;
    Filter filter;
    const GemmKernel *kernel = NULL;
    TRY(integer_weights_read(packing, INPUT_WEIGHT_ZEROS, 0, &packing->scratch, &weights, &kernel));
    if (!kernel || filter_describe(packing->node, &weights, packing->kernels,
                                   ONNXRUN_PRECISION_FLOAT32, &filter, NULL) != ONNXRUN_OK) {
        return ONNXRUN_OK;
    }
    use_integers(packing->kernels, kernel, &filter);
    Filter *kept = packing_allocate(packing, 1, sizeof *kept);
    char *packed = packing_allocate(packing, filter.groups, filter.group_bytes);
    if (!kept || !packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    filter_pack(packing->kernels, &filter, packed, &weights);
    *kept = filter;
    kept->packed = packed;
    packing->node->packed = kept;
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
        const Kernels *kernels = call->runtime->kernels;
        use_integers(kernels, integer_kernel_for(kernels, weights->type, zeros != NULL),
                     &convolution->filter);
    }
    call->outputs[OUTPUT_Y]->type = ONNXRUN_INT32;
    return ONNXRUN_OK;
}

static bool fuses(const Call *call, const Tensor *operand) {
    return epilogue_accepts(call, operand, 1);
}

static void choose_layouts(Call *call, Layout *wanted) {
    const Tensor *x = call->inputs[INPUT_X];
    wanted[INPUT_X] = x->strides[1] == 1 || x->shape[1] <= MAX_INTERLEAVED_CHANNELS
                          ? LAYOUT_ANY
                          : LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[OUTPUT_Y], LAYOUT_CHANNELS_LAST);
    epilogue_layouts(call, 1, wanted);
}

static Status pack_now(const Call *call, Filter *filter) {
    IntegerWeights weights = {*call->inputs[INPUT_WEIGHTS], call->inputs[INPUT_WEIGHT_ZEROS], 0};
    char *packed = call_temporary(call, filter->groups, filter->group_bytes);
    int16_t *room = call_temporary(call, tensor_count(&weights.values), sizeof *room);
    if (!packed || !room) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    integer_weights_centre(&weights, room);
    filter_pack(call->runtime->kernels, filter, packed, &weights.values);
    filter->packed = packed;
    return ONNXRUN_OK;
}

/* The input's zero point as the kernel sees it. A pass may have changed the input's type. */
static int staged_zero_point(const Call *call, const GemmKernel *kernel) {
    const Tensor *zero_point = call->inputs[INPUT_X_ZERO];
    DataType stored = call->inputs[INPUT_X]->type;
    return byte_at(zero_point, 0) + integer_shift(zero_point ? zero_point->type : stored, stored) +
           integer_shift(stored, kernel->type);
}

/* Runs the ordinary driver on a copy of the call that has this run's weights, bias and padding. */
static Status run(Call *call) {
    Convolution convolution = *(const Convolution *)call->state;
    Filter *filter = &convolution.filter;
    TRY(filter->packed ? ONNXRUN_OK : pack_now(call, filter));
    convolution.padding = staged_zero_point(call, filter->kernel);
    int64_t channels = call->outputs[OUTPUT_Y]->shape[1];
    Tensor bias =
        tensor_of(ONNXRUN_INT32, 1, &channels, call_temporary(call, channels, sizeof(int32_t)));
    if (!bias.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const Tensor *given = call->inputs[INPUT_BIAS];
    for (int64_t group = 0; group < filter->groups; group++) {
        int64_t first = group * filter->outputs;
        integer_fold_bias(tensor_at(&bias, first), given ? tensor_at(given, first) : NULL,
                          integer_sums(filter->packed + group * filter->group_bytes,
                                       filter->group_bytes, filter->outputs),
                          convolution.padding, filter->outputs);
    }
    Tensor *inputs[INTEGER_CONV_INPUTS + MAX_EXPRESSION_INPUTS] = {0};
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
     .layouts = choose_layouts,
     .prepare = convolution_prepare,
     .run = run},
    {0},
};
