/* Chooses the form in which a convolution's weights are kept, and packs them. */
#include "engines/convolution/convolution.h"
#include "engines/copy/copy.h"

/* The first that suits is taken. */
static const Method *const methods[] = {&depthwise_method, &phases_method, &transposed_method,
                                        &narrow_method, &dense_method};

enum { FEWEST_NARROWED_CHANNELS = 16, FEWEST_NARROWED_PRODUCTS = 24, MOST_WINOGRAD_CHANNELS = 512 };

/* Thin layers have float32 methods of their own. Winograd's starts from float32 weights too, and
 * saves more than narrowing does: in three dimensions, and in two until its larger weights tell. */
static bool gains_by_narrowing(const Node *node, const Tensor *weights) {
    int64_t channels = minimum(weights->shape[0], weights->shape[1]);
    Attribute strides = attribute_get(node, "strides", ATTRIBUTE_INTS);
    Attribute dilations = attribute_get(node, "dilations", ATTRIBUTE_INTS);
    bool has_unit_strides = strides.count == 0 || strides.ints[strides.count - 1] == 1;
    bool suits_winograd = weights->rank > 3 && !node->op->variant;
    for (int axis = 2; axis < weights->rank; axis++) {
        suits_winograd &= weights->shape[axis] == 3 &&
                          (axis - 2 >= strides.count || strides.ints[axis - 2] == 1) &&
                          (axis - 2 >= dilations.count || dilations.ints[axis - 2] == 1);
    }
    /* A strided first layer. */
    bool is_deep = !node->op->variant && weights->shape[0] >= FEWEST_NARROWED_CHANNELS &&
                   weights->shape[1] > 1 && !has_unit_strides &&
                   tensor_count_between(weights, 1, weights->rank) >= FEWEST_NARROWED_PRODUCTS;
    return (channels >= FEWEST_NARROWED_CHANNELS || is_deep) &&
           !(suits_winograd && (weights->rank > 4 || channels <= MOST_WINOGRAD_CHANNELS));
}

bool filter_may_suit_winograd(const Node *node, const Filter *filter) {
    Attribute strides = attribute_get(node, "strides", ATTRIBUTE_INTS);
    return filter->width >= 3 && (strides.count == 0 || strides.ints[strides.count - 1] == 1);
}

Status filter_describe(const Node *node, const Tensor *weights, const Kernels *kernels,
                       onnxrun_precision precision, Filter *filter, Error *error) {
    /* The parser says `depthwise` where it cannot know the number of channels. */
    int64_t groups =
        attribute_int(node, "depthwise", 0) ? weights->shape[0] : attribute_int(node, "group", 1);
    if (weights->rank < 3) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the weights %s need two channel axes and a spatial one",
                         shape_text(weights).text);
    }
    if (groups < 1 || weights->shape[0] % groups != 0) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the weights %s cannot be split into %" PRId64 " groups",
                         shape_text(weights).text, groups);
    }
    bool transposed = node->op->variant;
    precision = gains_by_narrowing(node, weights) ? precision : ONNXRUN_PRECISION_FLOAT32;
    *filter = (Filter){.kernel = gemm_select(kernels, weights->type, precision),
                       .transposed = transposed,
                       .has_phases = transposed && phases_suit(node, weights),
                       .groups = groups,
                       .inputs = transposed ? weights->shape[0] / groups : weights->shape[1],
                       .outputs = transposed ? weights->shape[1] : weights->shape[0] / groups,
                       .taps = tensor_count_between(weights, 2, weights->rank),
                       .width = weights->shape[weights->rank - 1]};
    depthwise_join_groups(kernels, weights->type, filter);
    for (size_t index = 0; !filter->method; index++) {
        filter->method = methods[index]->suits(filter, node) ? methods[index] : NULL;
    }
    filter->group_bytes = filter->method->group_bytes(filter);
    return ONNXRUN_OK;
}

void filter_pack(const Kernels *kernels, const Filter *filter, char *packed,
                 const Tensor *weights) {
    int64_t shape[] = {filter->taps, filter_fan_in(filter), filter->outputs};
    Tensor part = tensor_of(weights->type, 3, shape, NULL);
    part.strides[0] = 1;
    part.strides[1] = filter->taps * (filter->transposed ? filter->outputs : 1);
    part.strides[2] = filter->taps * (filter->transposed ? 1 : filter_fan_in(filter));
    for (int64_t group = 0; filter->group_bytes && group < filter->groups; group++) {
        part.data = tensor_at(weights, group * tensor_count(&part));
        filter->method->pack(kernels, filter, packed + group * filter->group_bytes, &part);
    }
}

int64_t filter_matrix_bytes(const Filter *filter) {
    return gemm_packed_bytes(filter->kernel, filter->taps * filter_depth(filter), filter->outputs);
}

void filter_pack_matrix(const Kernels *kernels, const Filter *filter, void *packed,
                        const Tensor *weights) {
    gemm_pack(kernels, filter->kernel, packed, weights);
}

/* No single stride describes the columns, so they go one by one. */
void filter_pack_taps_as_columns(const Kernels *kernels, const Filter *filter, void *packed,
                                 const Tensor *weights, int64_t width) {
    const GemmKernel *kernel = filter->kernel;
    int64_t lines = filter->taps / width;
    int64_t columns = width * filter->outputs;
    int64_t panel = gemm_panel_columns(kernel);
    Tensor all =
        tensor_of(kernel->type, 1, (int64_t[]){filter->group_bytes / sizeof(float)}, packed);
    fill_tensor(kernels, NULL, &all, &(float){0});
    for (int64_t column = 0; column < columns; column++) {
        int64_t first = column / panel * panel;
        int64_t pitch = round_up(minimum(columns - first, panel), kernel->lanes);
        Tensor to = matrix_of(kernel->type,
                              tensor_at(&all, first * lines * filter->inputs + column - first),
                              lines, filter->inputs, filter->inputs * pitch, pitch);
        int64_t offset = column / filter->outputs * weights->strides[0] +
                         column % filter->outputs * weights->strides[2];
        Tensor from = matrix_of(weights->type, tensor_at(weights, offset), lines, filter->inputs,
                                width * weights->strides[0], weights->strides[1]);
        matrix_convert(kernels, &to, &from);
    }
}
