/* DeformConv: for a block of outputs, each tap's channels are interpolated at its displaced
 * position, and those rows are multiplied by the weights. Input and output have their channels
 * last. */
#include "base/machine.h"
#include "engines/blend.h"
#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"
#include "engines/window.h"

enum { IN_X, IN_WEIGHTS, IN_OFFSETS, IN_BIAS, IN_MASK };
enum { MAX_BLOCK_TILES = 4 };

typedef struct Deformation {
    Window window;
    int64_t groups, offset_groups, channels, taps, positions, block_rows;
    int64_t *tap_offsets; /* in a row of samples */
    const GemmKernel *kernel;
} Deformation;

typedef struct DeformOperands {
    const Call *call;
    Tensor input, output;
    const char *offsets, *mask, *bias, *packed;
} DeformOperands;

static int64_t group_bytes(const GemmKernel *kernel, const Tensor *weights, int64_t groups) {
    return gemm_packed_bytes(kernel, tensor_count_between(weights, 1, weights->rank),
                             weights->shape[0] / groups);
}

static void pack_groups(const Kernels *kernels, const Tensor *weights, int64_t groups, char *to) {
    const GemmKernel *kernel = gemm_plain_kernel(kernels, weights->type);
    int64_t taps = tensor_count_between(weights, 2, weights->rank);
    Tensor group = {.type = weights->type,
                    .rank = 3,
                    .shape = {taps, weights->shape[1], weights->shape[0] / groups},
                    .strides = {1, taps, taps * weights->shape[1]}};
    for (int64_t index = 0; index < groups && tensor_count(&group); index++) {
        group.data = tensor_at(weights, index * tensor_count(&group));
        gemm_pack(kernels, kernel, to + index * group_bytes(kernel, weights, groups), &group);
    }
}

static Status pack(Packing *packing) {
    const Tensor *weights = packing_constant(packing, IN_WEIGHTS);
    int64_t groups = attribute_int(packing->node, "group", 1);
    if (!weights || weights->rank < 3 || !type_in(weights->type, TYPES_FLOAT) ||
        tensor_count(weights) == 0 || groups < 1 || weights->shape[0] % groups) {
        return ONNXRUN_OK;
    }
    const GemmKernel *kernel = gemm_plain_kernel(packing->kernels, weights->type);
    char *packed = packing_allocate(packing, groups, group_bytes(kernel, weights, groups));
    if (!packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (!packing->is_replay) {
        pack_groups(packing->kernels, weights, groups, packed);
    }
    packing->node->packed = packed;
    packing->node->packed_inputs = 1 << IN_WEIGHTS;
    return ONNXRUN_OK;
}

static Status read_groups(const Call *call, Deformation *shape) {
    const Tensor *weights = call->inputs[IN_WEIGHTS];
    shape->groups = attribute_int(call->node, "group", 1);
    shape->offset_groups = attribute_int(call->node, "offset_group", 1);
    if (shape->groups < 1 || weights->shape[0] % shape->groups ||
        saturating_multiply(weights->shape[1], shape->groups) != shape->channels) {
        return call_fail(call, "group = %" PRId64 " does not fit the input %s and the weights %s",
                         shape->groups, shape_text(call->inputs[IN_X]).text,
                         shape_text(weights).text);
    }
    if (shape->offset_groups < 1 || shape->channels % shape->offset_groups) {
        return call_fail(call, "offset_group = %" PRId64 " does not divide %" PRId64 " channels",
                         shape->offset_groups, shape->channels);
    }
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    Deformation *shape = call->state;
    const Tensor *x = call->inputs[IN_X];
    const Tensor *weights = call->inputs[IN_WEIGHTS];
    TRY(window_read(call, x, weights, &shape->window));
    shape->channels = x->shape[1];
    shape->taps = window_tap_count(&shape->window);
    TRY(read_groups(call, shape));
    Tensor *output = call->outputs[0];
    window_set_output_shape(&shape->window, x->shape[0], weights->shape[0], output);
    TRY(tensor_check_shape(output, call->runtime->error));
    shape->positions = tensor_count_between(output, 2, output->rank);
    Tensor per_tap = *output;
    per_tap.shape[1] = saturating_multiply(shape->offset_groups, shape->taps);
    TRY(call_expect_shape(call, IN_MASK, per_tap.rank, per_tap.shape));
    per_tap.shape[1] = saturating_multiply(per_tap.shape[1], shape->window.rank);
    TRY(call_expect_shape(call, IN_OFFSETS, per_tap.rank, per_tap.shape));
    call->flops = 2 * (double)tensor_count(output) * (double)(weights->shape[1] * shape->taps);
    return call_expect_shape(call, IN_BIAS, 1, weights->shape);
}

static void choose_layouts(Call *call, Layout *wanted) {
    wanted[IN_X] = LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[0], LAYOUT_CHANNELS_LAST);
}

static int64_t samples_bytes(const Deformation *shape, int64_t rows) {
    int64_t row_bytes =
        saturating_multiply(shape->taps * type_size(shape->kernel->type), shape->channels);
    return round_up(minimum(row_bytes, MAX_TENSOR_BYTES) * rows, MEMORY_ALIGNMENT);
}

static Status prepare(Call *call) {
    Deformation *shape = call->state;
    if (tensor_count(call->outputs[0]) == 0) {
        return ONNXRUN_OK;
    }
    shape->kernel = gemm_plain_kernel(call->runtime->kernels, call->inputs[IN_X]->type);
    int tile = shape->kernel->mr;
    int64_t cached_bytes = machine()->l2_bytes / 4;
    shape->block_rows =
        clamp(cached_bytes / maximum(samples_bytes(shape, tile), 1), 1, MAX_BLOCK_TILES) * tile;
    shape->tap_offsets = call_allocate(call, shape->taps, sizeof(int64_t));
    if (!shape->tap_offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t tap = 0; tap < shape->taps; tap++) {
        shape->tap_offsets[tap] = tap * shape->channels;
    }
    int64_t corners = saturating_multiply(shape->taps * shape->offset_groups,
                                          (int64_t)sizeof(BlendTap) << shape->window.rank);
    call->scratch_size = saturating_add(samples_bytes(shape, shape->block_rows), corners);
    return ONNXRUN_OK;
}

static double number_at(const DeformOperands *operands, const char *numbers, int64_t index) {
    return operands->input.type == ONNXRUN_FLOAT32 ? ((const float *)numbers)[index]
                                                   : ((const double *)numbers)[index];
}

/* Splits each of `count` corners between the two neighbours of `coordinate`. One that is outside
 * the input gets weight zero, and so is never read. */
static inline void split_corners(BlendTap *corners, int count, double coordinate, int64_t size,
                                 int64_t stride) {
    coordinate = coordinate > -1 && coordinate < (double)size ? coordinate : -2;
    int64_t below = floor_to_integer(coordinate);
    double fraction = coordinate - (double)below;
    double weight_below = below >= 0 ? 1 - fraction : 0;
    double weight_above = below + 1 < size ? fraction : 0;
    for (int index = 0; index < count; index++) {
        BlendTap corner = corners[index];
        int64_t offset = corner.offset + below * stride;
        corners[index] = (BlendTap){offset, corner.weight * weight_below};
        corners[count + index] = (BlendTap){offset + stride, corner.weight * weight_above};
    }
}

/* Fills `samples`, as [tap][channel], for one output position. */
static inline __attribute__((always_inline)) void sample_taps(const DeformOperands *operands,
                                                              int64_t row, char *samples,
                                                              BlendTap *corners, const int rank) {
    const Deformation *shape = operands->call->state;
    const WindowAxis *axes = shape->window.axes;
    int64_t image = row / shape->positions;
    int64_t position = row % shape->positions;
    int64_t outputs[MAX_WINDOW_RANK];
    int64_t taps[MAX_WINDOW_RANK] = {0};
    for (int64_t axis = rank - 1, rest = position; axis >= 0; rest /= axes[axis--].output) {
        outputs[axis] = rest % axes[axis].output;
    }
    RowBlend blend = {.to = samples,
                      .from = operands->input.data,
                      .taps = corners,
                      .tap_count = 1 << rank,
                      .outputs = shape->taps * shape->offset_groups,
                      .width = shape->channels / shape->offset_groups};
    for (int64_t tap = 0; tap < shape->taps; tap++) {
        for (int64_t group = 0; group < shape->offset_groups; group++, corners += 1 << rank) {
            int64_t plane = (image * shape->offset_groups + group) * shape->taps + tap;
            double mask = operands->mask ? number_at(operands, operands->mask,
                                                     plane * shape->positions + position)
                                         : 1;
            corners[0] = (BlendTap){image * operands->input.strides[0] + group * blend.width, 1};
#pragma GCC unroll 2
            for (int axis = 0; axis < rank; axis++) {
                int64_t at = (plane * rank + axis) * shape->positions + position;
                double coordinate =
                    (double)window_position(&axes[axis], outputs[axis], taps[axis]) +
                    number_at(operands, operands->offsets, at);
                split_corners(corners, 1 << axis, coordinate, axes[axis].input,
                              operands->input.strides[2 + axis]);
            }
            for (int index = 0; operands->mask && index < 1 << rank; index++) {
                corners[index].weight *= corners[index].weight != 0 ? mask : 0;
            }
        }
        for (int axis = rank - 1; axis >= 0 && ++taps[axis] == axes[axis].kernel; axis--) {
            taps[axis] = 0;
        }
    }
    blend_rows(operands->call->runtime->kernels, operands->input.type, &blend);
}

static void convolve_block(void *context, int64_t begin, int64_t end, int worker) {
    const DeformOperands *operands = context;
    const Deformation *shape = operands->call->state;
    const Tensor *weights = operands->call->inputs[IN_WEIGHTS];
    int64_t size = type_size(operands->input.type);
    int64_t row_length = shape->taps * shape->channels;
    char *samples = call_scratch(operands->call, worker);
    BlendTap *corners = (BlendTap *)(samples + samples_bytes(shape, shape->block_rows));
    for (int64_t row = begin; row_length && row < end; row++) {
        char *to = samples + (row - begin) * row_length * size;
        /* With a constant rank, the loops over the corners unroll. */
        if (shape->window.rank == 2) {
            sample_taps(operands, row, to, corners, 2);
        } else {
            sample_taps(operands, row, to, corners, shape->window.rank);
        }
    }
    int64_t columns = weights->shape[0] / shape->groups;
    for (int64_t group = 0; group < shape->groups; group++) {
        shape->kernel->multiply(&(GemmBlock){
            .rows = end - begin,
            .columns = columns,
            .k = weights->shape[1],
            .a = samples + group * weights->shape[1] * size,
            .a_stride = row_length,
            .offsets = shape->tap_offsets,
            .tap_count = shape->taps,
            .b = operands->packed + group * group_bytes(shape->kernel, weights, shape->groups),
            .c = tensor_at(&operands->output, begin * weights->shape[0] + group * columns),
            .c_stride = weights->shape[0],
            .epilogue.bias = operands->bias ? operands->bias + group * columns * size : NULL});
    }
}

static Status read_input(const DeformOperands *operands, int index, const char **elements) {
    const Tensor *input = operands->call->inputs[index];
    *elements = input ? call_read_as(operands->call, input, operands->input.type) : NULL;
    return input && !*elements ? ONNXRUN_OUT_OF_MEMORY : ONNXRUN_OK;
}

static Status run(Call *call) {
    const Deformation *shape = call->state;
    DeformOperands operands = {call, .packed = call->node->packed};
    TRY(blend_operands(call, LAYOUT_CHANNELS_LAST, &operands.input, &operands.output));
    TRY(read_input(&operands, IN_OFFSETS, &operands.offsets));
    TRY(read_input(&operands, IN_MASK, &operands.mask));
    TRY(read_input(&operands, IN_BIAS, &operands.bias));
    if (!operands.packed) {
        const Tensor *weights = call->inputs[IN_WEIGHTS];
        char *packed =
            call_temporary(call, shape->groups, group_bytes(shape->kernel, weights, shape->groups));
        if (!packed) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        pack_groups(call->runtime->kernels, weights, shape->groups, packed);
        operands.packed = packed;
    }
    call_parallel(call, operands.output.shape[0] * shape->positions, shape->block_rows,
                  convolve_block, &operands);
    call_write_back(call, call->outputs[0], operands.output.type, operands.output.data);
    return ONNXRUN_OK;
}

const Operator deform_conv_operators[] = {
    {"DeformConv", .since = 19, .signature = "T,T,T,T?,T?->T", .types = {TYPES_FLOAT},
     .attributes =
         "dilations:ints group:int kernel_shape:ints offset_group:int pads:ints strides:ints",
     .state_size = sizeof(Deformation), .pack = pack, .infer = infer, .layouts = choose_layouts,
     .prepare = prepare, .run = run},
    {0},
};
