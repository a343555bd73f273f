/* Lets an output take over the memory of an input that dies with its step, where the operator
 * allows that. A chain of such steps then works in one buffer, which stays in cache, and a scatter
 * touches only the elements that it changes. */
#include "exec/plan/edit.h"

static bool is_same_view(const Operand *a, const Operand *b) {
    return a->tensor.type == b->tensor.type && a->offset == b->offset &&
           tensor_same_shape(&a->tensor, &b->tensor) && tensor_same_strides(&a->tensor, &b->tensor);
}

/* Whether the step reads the root only through inputs that allow it, and each element only at the
 * place where it writes that of the output. */
static bool reads_in_step(const Step *step, const Operand *root) {
    for (int index = 0; index < step->call.input_count; index++) {
        Operand *input = step_input(step, index);
        bool is_allowed = index < 32 && step->call.op->in_place_inputs >> index & 1;
        if (input && operand_root(input) == root &&
            !(is_allowed && is_same_view(input, step_output(step, 0)))) {
            return false;
        }
    }
    return true;
}

static bool outlives_segment(const Plan *plan, const Operand *root) {
    bool outlives =
        root->kind == OPERAND_INCOMING && value_last_use(root->value, plan->last_uses) >= plan->end;
    for (int index = 0; root->kind == OPERAND_INCOMING && index < plan->export_count; index++) {
        outlives |= operand_root(plan->exports[index].operand) == root;
    }
    return outlives || root->exported_as;
}

static void try_in_place(const Plan *plan, const Step *step, int position) {
    Operand *output = step_output(step, 0);
    Operand *target = operand_root(output);
    int64_t bytes = tensor_bytes(&output->tensor);
    if (target->first_step != position || tensor_bytes(&target->tensor) != bytes ||
        output->tensor.type == ONNXRUN_STRING) {
        return;
    }
    for (int index = 0; index < step->call.input_count; index++) {
        Operand *root = step_input(step, index) ? operand_root(step_input(step, index)) : NULL;
        if (!root || root->kind == OPERAND_KNOWN || root->last_step != position ||
            tensor_bytes(&root->tensor) != bytes || !reads_in_step(step, root) ||
            outlives_segment(plan, root)) {
            continue;
        }
        if (root->kind == OPERAND_COMPUTED) {
            /* The input moves into the output's memory, since that may have to leave the segment.
             */
            root->base = target;
            target->first_step = root->first_step;
            target->donor = NULL;
            return;
        }
        target->donor = target->exported_as ? root : NULL;
    }
}

/* Backwards, so that a whole chain ends up in the memory of its last result. */
void plan_work_in_place(const Plan *plan, int step_count) {
    int position = step_count - 1;
    for (const Step *step = plan->last_step; step; step = step->previous, position--) {
        if (step->call.op->in_place_inputs) {
            try_in_place(plan, step, position);
        }
    }
}
