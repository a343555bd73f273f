/* Lets the producers of a Concat's inputs write straight into its output. */
#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "exec/passes/passes.h"

static bool follows_any_strides(const Step *step) {
    return step->call.op == &map_operator || step->call.op == &copy_operator;
}

/* Whether `slice` has gaps, but is otherwise laid out as the part is: what
 * OPERATOR_WRITES_SLICES promises to handle. */
static bool only_adds_gaps(const Tensor *part, const Tensor *slice) {
    Tensor compact = *part;
    tensor_order_like(&compact, slice);
    for (int axis = 0; axis < part->rank; axis++) {
        if (part->shape[axis] > 1 && part->strides[axis] == 1 && slice->strides[axis] != 1) {
            return false;
        }
    }
    return tensor_same_strides(part, &compact);
}

static bool reads_as_slice(const Step *step, const Operand *part) {
    bool possible = step->reads_slices;
    for (int index = 1; index < step->call.input_count; index++) {
        possible = possible && step_input(step, index) != part;
    }
    return possible;
}

static bool can_have_gaps(const Step *concat, const Operand *part, const Tensor *slice) {
    const Step *producer = part->producer;
    bool writable =
        follows_any_strides(producer) ||
        ((producer->call.op->flags & OPERATOR_WRITES_SLICES) && step_output(producer, 0) == part);
    for (const Use *use = part->uses; writable && use; use = use->next) {
        writable = use->step == concat || follows_any_strides(use->step) ||
                   reads_as_slice(use->step, part);
    }
    return writable && !part->hosts_slices && only_adds_gaps(&part->tensor, slice);
}

static bool try_as_slice(Step *concat, Operand *part, int64_t offset) {
    if (!part->producer || part->base || part->exported_as) {
        return false;
    }
    Operand *whole = step_output(concat, 0);
    Tensor slice = whole->tensor;
    tensor_copy_shape(&slice, &part->tensor);
    if (!tensor_same_strides(&part->tensor, &slice)) {
        if (!can_have_gaps(concat, part, &slice)) {
            return false;
        }
        for (int axis = 0; axis < slice.rank; axis++) {
            part->tensor.strides[axis] = slice.strides[axis];
        }
    }
    part->base = whole;
    part->offset = offset * type_size(slice.type);
    whole->hosts_slices = true;
    return true;
}

Status concatenate_in_place(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (!step_is(step, "Concat")) {
            continue;
        }
        const Tensor *whole = step->call.outputs[0];
        int axis = 0;
        TRY(call_axis(&step->call, attribute_int(step->call.node, "axis", 0), whole->rank, &axis));
        bool all_in_place = true;
        int64_t start = 0;
        for (int index = 0; index < step->call.input_count; index++) {
            Operand *part = step_input(step, index);
            if (tensor_count(&part->tensor) > 0) {
                all_in_place &= try_as_slice(step, part, start * whole->strides[axis]);
                start += part->tensor.shape[axis];
            }
        }
        step->is_view = all_in_place;
    }
    return ONNXRUN_OK;
}
