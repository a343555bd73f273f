/* Tile, DepthToSpace and SpaceToDepth: each is one strided copy, once its axes are split in two. */
#include "engines/copy/copy.h"
#include "engines/copy/remap.h"
#include "ops/shape/lists.h"

static Status infer_tile(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    TRY(expect_length(call, 1, "repeats", input->rank));
    output->rank = input->rank;
    int split_rank = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t repeats = tensor_index_at(call->inputs[1], axis);
        if (repeats < 0) {
            return call_fail(call, "'repeats' has the negative count %" PRId64, repeats);
        }
        output->shape[axis] = saturating_multiply(input->shape[axis], repeats);
        split_rank += (repeats > 1) + (input->shape[axis] > 1);
    }
    return call_check_rank(call, split_rank);
}

static void tile_layouts(Call *call, Layout *wanted) {
    wanted[0] = LAYOUT_ANY;
    tensor_order_like(call->outputs[0], call->inputs[0]);
}

static void add_axis(Tensor *to, Tensor *from, int64_t size, int64_t to_stride,
                     int64_t from_stride) {
    if (size > 1) {
        to->shape[to->rank] = from->shape[from->rank] = size;
        to->strides[to->rank++] = to_stride;
        from->strides[from->rank++] = from_stride;
    }
}

/* Fills the output from `start` on, as far as `reach` says along each axis, with copies. */
static void repeat_into(const Call *call, const Tensor *source, void *start, const int64_t *reach) {
    const Tensor *output = call->outputs[0];
    Tensor to = {.type = output->type, .data = start};
    Tensor from = {.type = output->type, .data = source->data};
    for (int axis = 0; axis < output->rank; axis++) {
        int64_t size = source->shape[axis];
        add_axis(&to, &from, reach[axis] / size, size * output->strides[axis], 0);
        add_axis(&to, &from, size, output->strides[axis], source->strides[axis]);
    }
    copy_tensor(call->runtime->kernels, call->runtime->threads, &to, &from);
}

/* The inner axes are tiled first. The outer ones then repeat what is there already, in long runs.
 */
static Status run_tile(Call *call) {
    const int64_t long_run = 256;
    const Tensor *output = call->outputs[0];
    Tensor done = *output;
    for (int axis = 0; axis < output->rank; axis++) {
        bool is_inner = output->strides[axis] * call->inputs[0]->shape[axis] < long_run;
        done.shape[axis] = is_inner || output->strides[axis] == 1 ? output->shape[axis]
                                                                  : call->inputs[0]->shape[axis];
    }
    repeat_into(call, call->inputs[0], output->data, done.shape);
    for (int axis = output->rank - 1; axis >= 0; axis--) {
        Tensor rest = done;
        rest.shape[axis] = output->shape[axis] - done.shape[axis];
        if (rest.shape[axis] > 0) {
            repeat_into(call, &done, tensor_at(output, done.shape[axis] * output->strides[axis]),
                        rest.shape);
        }
        done.shape[axis] = output->shape[axis];
    }
    return ONNXRUN_OK;
}

enum { DEPTH_TO_SPACE, SPACE_TO_DEPTH };

typedef struct Blocks {
    int64_t size;
    bool channel_first; /* in the depth, the channel varies more slowly than the place in the block
                         */
} Blocks;

static Status infer_blocks(Call *call) {
    TRY(call_expect_rank(call, 0, 4, 4));
    int mode = 0;
    TRY(call_choice(call, "mode", "DCR|CRD", &mode));
    int64_t size = attribute_int(call->node, "blocksize", 0);
    int64_t area = saturating_multiply(size, size);
    const int64_t *shape = call->inputs[0]->shape;
    bool to_space = call->op->variant == DEPTH_TO_SPACE;
    if (size < 1 || (to_space ? shape[1] % area : shape[2] % size + shape[3] % size) != 0) {
        return call_fail(call, "blocks of size %" PRId64 " do not fit shape %s", size,
                         shape_text(call->inputs[0]).text);
    }
    Tensor *output = call->outputs[0];
    tensor_copy_shape(output, call->inputs[0]);
    output->shape[1] = to_space ? shape[1] / area : saturating_multiply(shape[1], area);
    for (int axis = 2; axis < 4; axis++) {
        output->shape[axis] =
            to_space ? saturating_multiply(shape[axis], size) : shape[axis] / size;
    }
    *(Blocks *)call->state = (Blocks){size, mode == 1};
    return ONNXRUN_OK;
}

static void blocks_layouts(Call *call, Layout *wanted) {
    keep_layout(call, wanted);
    wanted[0] = LAYOUT_ANY;
}

static Status run_blocks(Call *call) {
    const Blocks *blocks = call->state;
    bool to_space = call->op->variant == DEPTH_TO_SPACE;
    const Tensor *deep = to_space ? call->inputs[0] : call->outputs[0];
    const Tensor *wide = to_space ? call->outputs[0] : call->inputs[0];
    Tensor depth = {.type = deep->type, .data = deep->data};
    Tensor space = {.type = wide->type, .data = wide->data};
    int64_t size = blocks->size;
    int64_t channel_stride = deep->strides[1] * (blocks->channel_first ? size * size : 1);
    int64_t place_stride = deep->strides[1] * (blocks->channel_first ? 1 : wide->shape[1]);
    add_axis(&depth, &space, wide->shape[0], deep->strides[0], wide->strides[0]);
    add_axis(&depth, &space, wide->shape[1], channel_stride, wide->strides[1]);
    for (int axis = 2; axis < 4; axis++) {
        add_axis(&depth, &space, deep->shape[axis], deep->strides[axis],
                 wide->strides[axis] * size);
        add_axis(&depth, &space, size, place_stride * (axis == 2 ? size : 1), wide->strides[axis]);
    }
    copy_tensor(call->runtime->kernels, call->runtime->threads, to_space ? &space : &depth,
                to_space ? &depth : &space);
    return ONNXRUN_OK;
}

const Operator blocks_operators[] = {
    {.name = "Tile",
     .since = 1,
     .signature = "T,L->T",
     .types = {TYPES_ALL},
     .shape_inputs = 1 << 1,
     .flags = OPERATOR_SELECTS | OPERATOR_WRITES_SLICES,
     .infer = infer_tile,
     .layouts = tile_layouts,
     .run = run_tile},
    {.name = "DepthToSpace",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_ALL},
     .attributes = "blocksize:int! mode:string",
     .flags = OPERATOR_SELECTS | OPERATOR_WRITES_SLICES,
     .variant = DEPTH_TO_SPACE,
     .state_size = sizeof(Blocks),
     .infer = infer_blocks,
     .layouts = blocks_layouts,
     .run = run_blocks},
    {.name = "SpaceToDepth",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_ALL},
     .attributes = "blocksize:int! mode:string",
     .flags = OPERATOR_SELECTS | OPERATOR_WRITES_SLICES,
     .variant = SPACE_TO_DEPTH,
     .state_size = sizeof(Blocks),
     .infer = infer_blocks,
     .layouts = blocks_layouts,
     .run = run_blocks},
    {0},
};
