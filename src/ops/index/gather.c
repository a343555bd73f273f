/* Gather, GatherElements and GatherND. */
#include <string.h>

#include "engines/copy/copy.h"
#include "ops/index/addresses.h"

static Status infer_gather(Call *call) {
    const Tensor *data = call->inputs[0];
    const Tensor *indices = call->inputs[1];
    Tensor *output = call->outputs[0];
    int *axis = call->state;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), data->rank, axis));
    TRY(call_check_rank(call, data->rank - 1 + indices->rank));
    tensor_set_shape(output, *axis, data->shape);
    for (int index = 0; index < indices->rank; index++) {
        output->shape[output->rank++] = indices->shape[index];
    }
    for (int index = *axis + 1; index < data->rank; index++) {
        output->shape[output->rank++] = data->shape[index];
    }
    return ONNXRUN_OK;
}

/* x[i] is one strided copy, so a transposed x is not made dense first. */
static void gather_layouts(Call *call, Layout *wanted) {
    if (tensor_count(call->inputs[1]) == 1) {
        wanted[0] = LAYOUT_ANY;
    }
}

static Status gather_one(const Call *call, int axis, IndexRun run) {
    int64_t position = 0;
    if (!call->runtime->kernels->index->add_positions(&run, &position)) {
        return index_check(call, run);
    }
    Tensor from = *call->inputs[0];
    from.data = tensor_at(&from, position * from.strides[axis]);
    from.shape[axis] = 1;
    Tensor to = tensor_of(from.type, from.rank, from.shape, call->outputs[0]->data);
    copy_tensor(call->runtime->kernels, call->runtime->threads, &to, &from);
    return ONNXRUN_OK;
}

static Status run_gather(Call *call) {
    const Tensor *data = call->inputs[0];
    int axis = *(const int *)call->state;
    IndexRun run = index_run(call->inputs[1], 0, tensor_count(call->inputs[1]), data->shape[axis]);
    if (run.count == 1) {
        return gather_one(call, axis, run);
    }
    int64_t *positions = call_temporary(call, run.count, sizeof(int64_t));
    if (!positions) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    memset(positions, 0, run.count * sizeof *positions);
    if (!call->runtime->kernels->index->add_positions(&run, positions)) {
        return index_check(call, run);
    }
    gather_along(call, call->outputs[0]->data, data, axis, positions, run.count);
    return ONNXRUN_OK;
}

static Status infer_addressed(Call *call) {
    return addresses_read(call, call->state, call->outputs[0]);
}

typedef struct Gathering {
    const Call *call;
    atomic_bool out_of_range;
} Gathering;

static void addressed_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    Gathering *gathering = context;
    const Addresses *addresses = gathering->call->state;
    const Tensor *output = gathering->call->outputs[0];
    for (int64_t first = begin; first < end; first += POSITION_BLOCK) {
        int64_t count = minimum(POSITION_BLOCK, end - first);
        _Alignas(MEMORY_ALIGNMENT) PositionBlock positions;
        if (!addresses_find(gathering->call, addresses, first, count, positions)) {
            gathering->out_of_range = true;
            return;
        }
        gather_items(tensor_at(output, first * addresses->item_length),
                     gathering->call->inputs[0]->data, positions, count,
                     addresses->item_length * type_size(output->type));
    }
}

static Status run_addressed(Call *call) {
    const Addresses *addresses = call->state;
    Gathering gathering = {call};
    call_parallel(call, addresses->count, parallel_grain(4 + addresses->item_length / 2),
                  addressed_task, &gathering);
    return gathering.out_of_range ? addresses_explain(call, addresses) : ONNXRUN_OK;
}

const Operator gather_operators[] = {
    {.name = "Gather",
     .since = 1,
     .signature = "T,I->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int",
     .state_size = sizeof(int),
     .flags = OPERATOR_SELECTS,
     .infer = infer_gather,
     .layouts = gather_layouts,
     .run = run_gather},
    {.name = "GatherElements",
     .since = 11,
     .signature = "T,I->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int",
     .variant = ADDRESS_ELEMENTS,
     .state_size = sizeof(Addresses),
     .flags = OPERATOR_SELECTS,
     .infer = infer_addressed,
     .run = run_addressed},
    {.name = "GatherND",
     .since = 11,
     .signature = "T,I->T",
     .types = {TYPES_ALL},
     .attributes = "batch_dims:int",
     .variant = ADDRESS_TUPLES,
     .state_size = sizeof(Addresses),
     .flags = OPERATOR_SELECTS,
     .infer = infer_addressed,
     .run = run_addressed},
    {0},
};
