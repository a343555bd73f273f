/* Blocks of lines are used in place where vectors can be filled that way. Otherwise they are
 * converted in scratch, and transposed there: short lines side by side, and a few long ones that
 * interleave end to end. */
#include "engines/reduce/lines.h"

#include "engines/copy/copy.h"

enum {
    BLOCK_ELEMENTS = 4096,
    STREAMED_LINES = 1024, /* lines in a block, so that each row is a run long enough for the
                              hardware prefetcher */
    SHORT = 8,       /* a run of adjacent elements up to here would leave vectors half empty */
    SHORT_LINE = 24, /* up to here, the horizontal reduction is most of a line's work */
    LONG_LINE = 64,
    COLLIDING_STRIDE = 512, /* puts a line's elements in a few sets of the cache, so it is staged */
    SMALL_BLOCK = 256,      /* such a block is mostly overhead, so several are gathered */
    LINES_TOGETHER = 4,     /* in the kernels */
    MIN_LINES = 16,         /* the fewest in a block: a vector, and a cache line, of float32 */
};

AxisSet lines_axes(const Call *call) {
    const LinePlan *plan = call->state;
    return axes_between(plan->begin, plan->end);
}

void lines_layouts(Call *call, Layout *wanted) {
    const LinePlan *plan = call->state;
    const Tensor *input = call->inputs[0];
    bool usable = plan->end == plan->begin + 1 && tensor_is_compact(input);
    for (int axis = 0; axis < input->rank; axis++) {
        usable &= input->strides[axis] > 0 || input->shape[axis] == 1;
    }
    if (usable) {
        wanted[0] = LAYOUT_ANY;
        tensor_order_like(call->outputs[0], input);
    }
}

static int64_t stage_bytes(const LinePlan *plan) {
    int64_t elements = plan->outer_tile * plan->length * plan->inner_tile;
    return round_up(elements * (int64_t)sizeof(double), MEMORY_ALIGNMENT);
}

static void choose_direction(LinePlan *plan, bool converts) {
    if (plan->single_pass && !converts) {
        plan->along = plan->inner == 1;
        plan->transposed = false;
        return;
    }
    if (plan->inner == 1) {
        bool is_cheap = plan->single_pass || plan->type == ONNXRUN_FLOAT64;
        plan->along = plan->length > (is_cheap ? SHORT : SHORT_LINE) || plan->outer < SHORT;
        plan->transposed = !plan->along;
        return;
    }
    plan->along = !plan->single_pass && plan->inner < MIN_LINES && plan->length >= LONG_LINE;
    bool is_small = plan->inner <= SHORT || plan->inner * plan->length < SMALL_BLOCK;
    bool collides =
        !plan->single_pass && plan->inner % COLLIDING_STRIDE == 0 && plan->length > SHORT;
    plan->transposed = plan->along || collides || (is_small && plan->outer > 1);
}

Status lines_prepare(Call *call) {
    LinePlan *plan = call->state;
    const Tensor *input = call->inputs[0];
    if (tensor_count(input) == 0) {
        return ONNXRUN_OK;
    }
    plan->length = tensor_count_between(input, plan->begin, plan->end);
    plan->inner = plan->end == plan->begin + 1 && plan->length > 1
                      ? input->strides[plan->begin]
                      : tensor_count_between(input, plan->end, input->rank);
    plan->outer = tensor_count(input) / plan->length / plan->inner;
    bool converts = input->type != plan->type || call->outputs[0]->type != plan->type;
    choose_direction(plan, converts);
    plan->staged = plan->transposed || converts;
    int64_t lines = divide_up(BLOCK_ELEMENTS, plan->length);
    lines = lines > 1 ? round_up(lines, LINES_TOGETHER) : lines;
    lines = plan->along ? maximum(lines, plan->inner) : round_up(lines, MIN_LINES);
    if (plan->single_pass && !plan->staged && !plan->along) {
        lines = maximum(lines, STREAMED_LINES);
    }
    plan->inner_tile = minimum(plan->inner, lines);
    plan->outer_tile = plan->along || plan->staged || plan->single_pass
                           ? minimum(lines / plan->inner_tile, plan->outer)
                           : 1;
    call->scratch_size = plan->staged ? 2 * stage_bytes(plan) : 0;
    call->kernel = plan->along ? "along lines" : "across lines";
    return ONNXRUN_OK;
}

typedef struct LineWalk {
    const Call *call;
    LineTransform *transform;
    const void *context;
} LineWalk;

/* A block of `tensor` as [length][outer][inner], which puts its lines side by side. */
static Tensor block_view(const LinePlan *plan, const Tensor *tensor, int64_t offset,
                         const int64_t *shape) {
    Tensor view = tensor_of(tensor->type, 3, shape, tensor_at(tensor, offset));
    view.strides[0] = plan->inner;
    view.strides[1] = plan->length * plan->inner;
    return view;
}

static void transform_staged(const LineWalk *walk, Lines lines, int64_t offset,
                             const int64_t *shape, char *scratch) {
    const LinePlan *plan = walk->call->state;
    const Kernels *kernels = walk->call->runtime->kernels;
    Tensor input = block_view(plan, walk->call->inputs[0], offset, shape);
    Tensor output = block_view(plan, walk->call->outputs[0], offset, shape);
    Tensor stored = tensor_of(input.type, 3, shape, scratch);
    if (plan->along) {
        stored.strides[0] = 1;
        stored.strides[1] = plan->length * shape[2];
        stored.strides[2] = plan->length;
    }
    int64_t count = tensor_count(&stored);
    bool converts = input.type != plan->type || output.type != plan->type;
    bool copies = plan->transposed || !plan->along;
    lines.from = lines.to = converts ? scratch + stage_bytes(plan) : scratch;
    lines.step = plan->along ? 1 : lines.count;
    if (copies) {
        copy_tensor(kernels, NULL, &stored, &input);
    }
    if (converts) {
        convert_elements(kernels, lines.to, plan->type, copies ? scratch : input.data, input.type,
                         count);
    }
    walk->transform(walk->call, &lines, walk->context);
    if (converts) {
        convert_elements(kernels, copies ? scratch : output.data, output.type, lines.to, plan->type,
                         count);
    }
    if (copies) {
        stored.type = output.type;
        copy_tensor(kernels, NULL, &output, &stored);
    }
}

static void transform_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const LineWalk *walk = context;
    const Call *call = walk->call;
    const LinePlan *plan = call->state;
    int64_t inner_tiles = divide_up(plan->inner, plan->inner_tile);
    for (int64_t block = begin; block < end; block++) {
        int64_t outer = block / inner_tiles * plan->outer_tile;
        int64_t inner = block % inner_tiles * plan->inner_tile;
        int64_t shape[] = {plan->length, minimum(plan->outer - outer, plan->outer_tile),
                           minimum(plan->inner - inner, plan->inner_tile)};
        int64_t offset = outer * plan->length * plan->inner + inner;
        Lines lines = {.from = tensor_at(call->inputs[0], offset),
                       .to = tensor_at(call->outputs[0], offset),
                       .count = shape[1] * shape[2],
                       .length = plan->length,
                       .line_stride = plan->along ? plan->length : 1,
                       .step = plan->inner,
                       .sets = 1,
                       .first = outer};
        if (!plan->staged && !plan->along) {
            lines.count = shape[2];
            lines.sets = shape[1];
        }
        if (plan->staged) {
            transform_staged(walk, lines, offset, shape, call_scratch(call, worker));
        } else {
            walk->transform(call, &lines, walk->context);
        }
    }
}

void lines_run(const Call *call, LineTransform *transform, const void *context) {
    const LinePlan *plan = call->state;
    LineWalk walk = {call, transform, context};
    int64_t blocks =
        divide_up(plan->outer, plan->outer_tile) * divide_up(plan->inner, plan->inner_tile);
    int64_t elements = plan->outer_tile * plan->length * plan->inner_tile;
    call_parallel(call, blocks, parallel_grain(2 * elements), transform_blocks, &walk);
}
