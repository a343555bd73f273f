/* What Conv and ConvTranspose mean; and IntegerConv(x, weights, bias, x's zero point, the weights'
 * zero points), which ConvInteger and QLinearConv are lowered to. */
#include "engines/convolution/convolution.h"
#include "engines/gemm/epilogue.h"

static int64_t entry_or_one(const Node *node, const char *name, int index) {
    const Attribute list = attribute_get(node, name, ATTRIBUTE_INTS);
    return index < list.count ? clamp(list.ints[index], 1, MAX_WINDOW_SIZE) : 1;
}

/* What the node says before any input is known. `error` may be NULL. */
static Status read_parameters(const Node *node, const Tensor *weights,
                              ConvolutionParameters *parameters, Error *error) {
    if (weights->rank < 3) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the weights %s need two channel axes and a spatial one",
                         shape_text(weights).text);
    }
    /* The parser says `depthwise` where it cannot know the number of channels. */
    const int64_t groups =
        attribute_int(node, "depthwise", 0) ? weights->shape[0] : attribute_int(node, "group", 1);
    if (groups < 1 || weights->shape[0] % groups != 0) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the weights %s cannot be split into %" PRId64 " groups",
                         shape_text(weights).text, groups);
    }
    const bool transposed = node->op->variant;
    const int64_t sides[] = {weights->shape[0] / groups, weights->shape[1]};
    *parameters = (ConvolutionParameters){
        transposed, groups, sides[!transposed], sides[transposed], {weights->rank - 2}};
    for (int axis = 0; axis < weights->rank - 2; axis++) {
        parameters->window.axes[axis] =
            (WindowAxis){.kernel = weights->shape[axis + 2],
                         .stride = entry_or_one(node, "strides", axis),
                         .dilation = entry_or_one(node, "dilations", axis)};
    }
    return ONNXRUN_OK;
}

static Status pack(Packing *packing) {
    const Tensor *weights = packing_constant(packing, INPUT_WEIGHTS);
    ConvolutionParameters parameters;
    const bool is_valid = weights && type_in(weights->type, packing->node->op->types[0]) &&
                          read_parameters(packing->node, weights, &parameters, NULL) == ONNXRUN_OK;
    return is_valid ? convolution_pack(packing, &parameters) : ONNXRUN_OK;
}

static Status infer(Call *call) {
    const Tensor *x = call->inputs[INPUT_X];
    const Tensor *weights = call->inputs[INPUT_WEIGHTS];
    Window window;
    ConvolutionParameters parameters;
    TRY((call->op->variant ? window_read_transposed : window_read)(call, x, weights, &window));
    TRY(read_parameters(call->node, weights, &parameters, call->runtime->error));
    if (saturating_multiply(parameters.groups, parameters.inputs) != x->shape[1]) {
        return call_fail(call,
                         "the input %s has %" PRId64 " channels, but the weights %s take %" PRId64
                         " in each of %" PRId64 " groups",
                         shape_text(x).text, x->shape[1], shape_text(weights).text,
                         parameters.inputs, parameters.groups);
    }
    const int64_t channels = saturating_multiply(parameters.groups, parameters.outputs);
    TRY(call_expect_shape(call, INPUT_BIAS, 1, &channels));
    window_set_output_shape(&window, x->shape[0], channels, call->outputs[OUTPUT_Y]);
    parameters.window = window;
    return convolution_start(call, &parameters);
}

static Status infer_integers(Call *call) {
    const Tensor *zeros = call->inputs[INPUT_WEIGHT_ZERO_POINTS];
    call->outputs[OUTPUT_Y]->type = ONNXRUN_INT32;
    TRY(infer(call));
    TRY(call_expect_scalar(call, INPUT_X_ZERO_POINT));
    const bool has_many = zeros && tensor_count(zeros) != 1;
    return has_many ? call_expect_shape(call, INPUT_WEIGHT_ZERO_POINTS, 1,
                                        call->inputs[INPUT_WEIGHTS]->shape)
                    : ONNXRUN_OK;
}

static bool fuses(const Call *call, const Tensor *operand) {
    return epilogue_accepts(call, operand, 1);
}

#define WINDOW_ATTRIBUTES                                                                          \
    "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints"
#define ENGINE_HOOKS                                                                               \
    .pack = pack, .fuses = fuses, .layouts = convolution_layouts, .prepare = convolution_prepare,  \
    .run = convolution_run
#define FLOAT_FIELDS                                                                               \
    .since = 1, .signature = "T,T,T?->T", .types = {TYPES_FLOAT},                                  \
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES, .infer = infer, ENGINE_HOOKS

const Operator convolution_operators[] = {
    {.name = "Conv",
     .attributes = WINDOW_ATTRIBUTES,
     .private_attributes = "depthwise:int",
     FLOAT_FIELDS},
    {.name = "ConvTranspose",
     .attributes = WINDOW_ATTRIBUTES " output_padding:ints output_shape:ints",
     .variant = true,
     FLOAT_FIELDS},
    {.name = "IntegerConv",
     .signature = "T,U,V?,T?,U?->N",
     .types = {TYPES_BYTE, TYPES_BYTE, TYPE_BIT(INT32)},
     .attributes = WINDOW_ATTRIBUTES,
     .flags = OPERATOR_INTERNAL | OPERATOR_WRITES_SLICES | OPERATOR_FUSES_CASTS,
     .infer = infer_integers,
     ENGINE_HOOKS},
    {0},
};
