/* Chooses strides: turns rearranging steps into views, and adds a copy wherever a step, or whoever
 * reads a result after the segment, needs another layout than it would get. With a device, this is
 * also where each step gets its side. */
#include "engines/copy/copy.h"
#include "engines/evaluate.h"
#include "engines/map/map.h"
#include "exec/device/device.h"
#include "exec/plan/edit.h"

Status plan_copy_in_layout(Plan *plan, Step *before, const Node *node, Operand *source,
                           Layout layout, Operand **copy) {
    if (!source->copies[layout]) {
        const Tensor *tensor = &source->tensor;
        Step *step = NULL;
        TRY(plan_add_operand(plan, tensor->type, tensor->rank, tensor->shape, copy));
        tensor_set_layout(&(*copy)->tensor, layout);
        (*copy)->tensor.on_device = tensor->on_device;
        source->copies[layout] = *copy;
        if (tensor_count(tensor) > 0) {
            TRY(plan_add_step(plan, before, &copy_operator, node, &step));
            TRY(step_set_input(plan, step, 0, source));
            TRY(step_set_output(plan, step, 0, *copy));
            TRY(tensor->on_device ? plan->runtime->device->backend->adopt(&step->call)
                                  : ONNXRUN_OK);
        }
    }
    *copy = source->copies[layout];
    return ONNXRUN_OK;
}

static bool is_on_wrong_side(const Step *step, int index) {
    const Operator *op = step->call.op;
    const Tensor *input = step->call.inputs[index];
    return input && !operator_reads_contents(op, index) &&
           input->on_device != ((op->flags & OPERATOR_ON_DEVICE) != 0);
}

static Status require_layout(Plan *plan, Step *step, int index, Layout layout) {
    Operand *input = step_input(step, index);
    Operand *copy = NULL;
    if (step->call.op->flags & OPERATOR_ON_DEVICE && is_on_wrong_side(step, index)) {
        TRY(plan_settle_on_device(plan, input, layout, &copy));
    } else if (input && !tensor_has_layout(&input->tensor, layout)) {
        TRY(plan_copy_in_layout(plan, step, step->call.node, input, layout, &copy));
    }
    return copy ? step_set_input(plan, step, index, copy) : ONNXRUN_OK;
}

/* Known inputs go to the device later, once it is clear in which layout. */
static Status choose_side(Plan *plan, Step *step) {
    TRY(plan->runtime->device->backend->adopt(&step->call));
    bool on_device = step->call.op->flags & OPERATOR_ON_DEVICE;
    for (int index = 0; index < step->call.input_count; index++) {
        Operand *input = step_input(step, index);
        if (is_on_wrong_side(step, index) && input->kind != OPERAND_KNOWN) {
            TRY(plan_bring_to_side(plan, step, on_device, &input));
            TRY(step_set_input(plan, step, index, input));
        }
    }
    for (int index = 0; index < step->call.output_count; index++) {
        if (step->call.outputs[index]) {
            step->call.outputs[index]->on_device = on_device;
        }
    }
    return ONNXRUN_OK;
}

static Status try_views(Plan *plan, Step *step) {
    Call *call = &step->call;
    int64_t *offsets = plan_allocate(plan, call->output_count, sizeof *offsets);
    if (!offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    step->is_view = call_try_views(call, offsets);
    if (!step->is_view) {
        TRY(require_layout(plan, step, 0, LAYOUT_DENSE));
        step->is_view = call_try_views(call, offsets);
    }
    for (int index = 0; step->is_view && index < call->output_count; index++) {
        Operand *output = step_output(step, index);
        if (output) {
            output->base = step_input(step, 0);
            output->tensor.on_device = output->base->tensor.on_device;
            output->offset = offsets[index] * type_size(output->tensor.type);
        }
    }
    return ONNXRUN_OK;
}

static Status choose_step_layouts(Plan *plan, Step *step) {
    TRY(step->call.op->view ? try_views(plan, step) : ONNXRUN_OK);
    if (step->is_view) {
        return ONNXRUN_OK;
    }
    TRY(plan->runtime->device ? choose_side(plan, step) : ONNXRUN_OK);
    const Layout *wanted = call_choose_layouts(&step->call);
    if (!wanted) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    step->reads_slices = (step->call.op->flags & OPERATOR_READS_SLICES) && wanted[0] == LAYOUT_ANY;
    for (int index = 0; index < step->call.input_count; index++) {
        TRY(require_layout(plan, step, index, wanted[index]));
    }
    if (step->call.op == &map_operator && step_output(step, 0)->escapes) {
        /* It writes any strides, which saves the copy that would follow. */
        tensor_set_layout(step->call.outputs[0], LAYOUT_DENSE);
    }
    return ONNXRUN_OK;
}

/* A result leaves the segment in the memory of its root, if it fills that densely. */
static Status choose_export_layout(Plan *plan, Export *export) {
    Operand *root = operand_root(export->operand);
    const Tensor *tensor = &export->operand->tensor;
    if (root->kind == OPERAND_KNOWN || !tensor_has_layout(tensor, LAYOUT_DENSE) ||
        tensor_bytes(tensor) != tensor_bytes(&root->tensor)) {
        TRY(plan_copy_in_layout(plan, NULL, export->value->producer, export->operand, LAYOUT_DENSE,
                                &export->operand));
        root = export->operand;
        root->escapes = true;
    }
    if (root->kind == OPERAND_COMPUTED) {
        root->exported_as = export->value;
    }
    return ONNXRUN_OK;
}

Status plan_choose_layouts(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        TRY(choose_step_layouts(plan, step));
    }
    for (int index = 0; index < plan->export_count; index++) {
        TRY(choose_export_layout(plan, &plan->exports[index]));
    }
    return ONNXRUN_OK;
}
