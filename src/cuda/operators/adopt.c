/* Decides which calls run on the GPU. */
#include <string.h>

#include "cuda/operators/operators.h"
#include "cuda/operators/walks.h"

static const Implementation *const implementations[] = {
    &cuda_map,     &cuda_masked_relu, &cuda_copy,        &cuda_concat,        &cuda_pad,
    &cuda_resize,  &cuda_pool,        &cuda_reduction,   &cuda_instance_norm, &cuda_softmax,
    &cuda_product, &cuda_layer_norm,  &cuda_convolution,
};

static const Implementation *find_implementation(const Operator *op) {
    for (size_t index = 0; index < COUNT_OF(implementations); index++) {
        for (const char *const *name = implementations[index]->names; *name; name++) {
            if (strcmp(*name, op->name) == 0) {
                return implementations[index];
            }
        }
    }
    return NULL;
}

bool operators_read_weights(const Node *node) { return find_implementation(node->op) != NULL; }

bool call_is(const Call *call, const char *name) { return strcmp(call->op->name, name) == 0; }

bool holds_floats(const Tensor *tensor) {
    return type_in(tensor->type, TYPES_SINGLE_OR_HALF) && tensor_count(tensor) > 0;
}

bool is_worth_moving(const Call *call) {
    DataType type = call->outputs[0]->type;
    bool is_there = false;
    for (int index = 0; index < call->input_count; index++) {
        is_there |= call->inputs[index] && call->inputs[index]->on_device;
    }
    return type_in(type, TYPES_SINGLE_OR_HALF) ||
           (is_there && type_in(type, TYPES_NUMERIC | TYPE_BIT(BOOL)));
}

void layouts_like_input(Call *call, Layout *wanted) {
    wanted[0] = LAYOUT_ANY;
    tensor_order_like(call->outputs[0], call->inputs[0]);
}

static bool all_fit(Tensor *const *tensors, int count) {
    for (int index = 0; index < count; index++) {
        if (tensors[index] && !walk_fits(tensors[index])) {
            return false;
        }
    }
    return true;
}

static bool may_accept(const Implementation *candidate, const Call *call) {
    bool fits =
        all_fit(call->inputs, call->input_count) && all_fit(call->outputs, call->output_count);
    return call->outputs[0] && tensor_count(call->outputs[0]) > 0 &&
           (fits || candidate->takes_any_size) && (!call->expression || candidate->takes_chain);
}

Status operators_adopt(Call *call) {
    const Implementation *candidate = find_implementation(call->op);
    if (!candidate || !may_accept(candidate, call)) {
        return ONNXRUN_OK;
    }
    Operator *op = call_allocate(call, 1, sizeof *op);
    void *state = call_allocate(call, 1, candidate->state_size);
    if (!op || !state) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (candidate->accepts(call, state)) {
        *op = (Operator){.name = call->op->name,
                         .signature = call->op->signature,
                         .shape_inputs = call->op->shape_inputs,
                         .flags = candidate->flags | OPERATOR_ON_DEVICE,
                         .layouts =
                             candidate->has_cpu_layouts ? call->op->layouts : candidate->layouts,
                         .prepare = candidate->prepare,
                         .run = candidate->run};
        call->op = op;
        call->state = state;
        call->kernel = candidate->kernel;
        call->scratch_size = 0;
    }
    return ONNXRUN_OK;
}
