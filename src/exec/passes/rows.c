/* For a Slice or a Gather that takes a known range along one axis. Such a Gather, which is how
 * exporters take Q, K and V from one product, becomes a view.
 *
 * And if that range is all that is read of a result, only it is computed, as far back as each step
 * works row by row. A classifier reads one token, and so skips most of its last block. */
#include "engines/evaluate.h"
#include "engines/map/map.h"
#include "exec/passes/passes.h"

typedef struct Rows {
    int axis;
    int64_t first, count;
} Rows;

/* An output of lower rank drops the axis. */
static bool view_rows(const Call *call, int output, int64_t *offset) {
    const Rows *rows = call->state;
    const Tensor *whole = call->inputs[0];
    Tensor *view = call->outputs[output];
    *offset = rows->first * whole->strides[rows->axis];
    for (int axis = 0; axis < view->rank; axis++) {
        view->strides[axis] =
            whole->strides[axis + (view->rank < whole->rank && axis >= rows->axis)];
    }
    return true;
}

static const Operator rows_operator = {.name = "Rows",
                                       .signature = "T->T",
                                       .types = {TYPES_ALL},
                                       .flags = OPERATOR_INTERNAL,
                                       .state_size = sizeof(Rows),
                                       .view = view_rows};

static bool read_gather(const Step *step, Rows *rows) {
    const Tensor *whole = step->call.inputs[0];
    const Operand *index = step_input(step, 1);
    if (index->kind != OPERAND_KNOWN || index->tensor.rank > 0) {
        return false;
    }
    const int axis = (int)((attribute_int(step->call.node, "axis", 0) + whole->rank) % whole->rank);
    const int64_t first = tensor_index_at(&index->tensor, 0);
    *rows = (Rows){axis, first < 0 ? first + whole->shape[axis] : first, 1};
    return rows->first >= 0 && rows->first < whole->shape[axis];
}

static bool read_slice(const Step *step, Rows *rows) {
    const Tensor *whole = step->call.inputs[0];
    Tensor *part = step->call.outputs[0];
    int64_t offset = 0;
    int cuts = 0;
    bool fits = call_try_views(&step->call, &offset);
    for (int axis = 0; axis < whole->rank; axis++) {
        fits &= part->strides[axis] == whole->strides[axis];
        if (part->shape[axis] != whole->shape[axis]) {
            *rows = (Rows){axis, offset / whole->strides[axis], part->shape[axis]};
            cuts++;
        }
    }
    tensor_set_layout(part, LAYOUT_DENSE);
    return fits && cuts == 1;
}

/* Whether the step only takes a range of its input 0, which is computed. */
static bool read_rows(const Step *step, Rows *rows) {
    if (step->call.op == &rows_operator) {
        *rows = *(const Rows *)step->call.state;
        return true;
    }
    const bool slices = step_is(step, "Slice");
    return (slices || step_is(step, "Gather")) && step_input(step, 0)->kind == OPERAND_COMPUTED &&
           (slices ? read_slice(step, rows) : read_gather(step, rows));
}

static Status make_view(Plan *plan, Step *step, Rows rows) {
    step->call.op = &rows_operator;
    step->call.state = region_copy(&plan->region, &rows, 1, sizeof rows);
    return step->call.state ? ONNXRUN_OK : error_out_of_memory(plan->runtime->error);
}

/* Whether every reader takes the same rows, and so few as to repay the loss of an epilogue. */
static bool find_read_rows(const Operand *operand, Rows *rows) {
    bool same = operand && operand->uses && !operand->escapes;
    for (const Use *use = same ? operand->uses : NULL; same && use; use = use->next) {
        Rows own;
        same = step_input(use->step, 0) == operand && read_rows(use->step, &own);
        *rows = same && use == operand->uses ? own : *rows;
        same =
            same && own.axis == rows->axis && own.first == rows->first && own.count == rows->count;
    }
    return same && rows->count <= operand->tensor.shape[rows->axis] / 2;
}

/* The axis of an input that lies along that axis of the output, or -1 if it is broadcast there. */
static int matching_axis(const Step *step, int input, int axis) {
    const Tensor *tensor = step->call.inputs[input];
    const int own = tensor ? axis - (step->call.outputs[0]->rank - tensor->rank) : -1;
    return own >= 0 && tensor->shape[own] > 1 ? own : -1;
}

/* How many of the step's leading inputs have a row for each of the output's, and for it alone. */
static int count_row_inputs(const Step *step, int axis) {
    const Call *call = &step->call;
    const int rank = call->outputs[0]->rank;
    if (call->op == &map_operator) {
        /* Products that read or give bytes are only fast with the steps around them. */
        bool fits = type_in(call->outputs[0]->type, TYPES_FLOAT);
        for (int input = 0; input < call->input_count; input++) {
            fits &= !call->inputs[input] || type_size(call->inputs[input]->type) > 1;
        }
        return fits ? call->input_count : 0;
    }
    const bool has_one_zero_point =
        step_is(step, "MatMulInteger") && (!call->inputs[2] || call->inputs[2]->rank == 0);
    if (step_is(step, "MatMul") || has_one_zero_point) {
        return call->inputs[1]->rank == 2 && axis < rank - 1;
    }
    const bool is_norm = step_is(step, "LayerNormalization") || step_is(step, "RMSNormalization");
    return is_norm && call->output_count == 1 &&
                   axis < (attribute_int(call->node, "axis", -1) + rank) % rank
               ? call->input_count
               : 0;
}

static Status take_rows(Plan *plan, Step *reader, int input, Rows rows) {
    Operand *whole = step_input(reader, input);
    Tensor part = whole->tensor;
    part.shape[rows.axis] = rows.count;
    Operand *view = NULL;
    Step *step = NULL;
    TRY(plan_add_operand(plan, part.type, part.rank, part.shape, &view));
    TRY(plan_add_step(plan, reader, &rows_operator, reader->call.node, &step));
    *(Rows *)step->call.state = rows;
    TRY(step_set_input(plan, step, 0, whole));
    TRY(step_set_output(plan, step, 0, view));
    return step_set_input(plan, reader, input, view);
}

/* The result now has only the rows that its readers took. A view in between would hinder fusion. */
static Status read_directly(Plan *plan, Operand *result, Rows rows) {
    for (const Use *use = result->uses, *next = NULL; use; use = next) {
        next = use->next;
        Step *reader = use->step;
        Operand *view = step_output(reader, 0);
        TRY(make_view(plan, reader, (Rows){rows.axis, 0, rows.count}));
        while (view->uses && view->tensor.rank == result->tensor.rank) {
            Step *later = view->uses->step;
            for (int index = 0; index < later->call.input_count; index++) {
                TRY(step_input(later, index) == view ? step_set_input(plan, later, index, result)
                                                     : ONNXRUN_OK);
            }
        }
    }
    return ONNXRUN_OK;
}

static Status narrow(Plan *plan, Step *step) {
    Operand *result = step_output(step, 0);
    Rows rows = {0};
    const int inputs = find_read_rows(result, &rows) ? count_row_inputs(step, rows.axis) : 0;
    if (inputs == 0) {
        return ONNXRUN_OK;
    }
    for (int input = 0; input < inputs; input++) {
        const int axis = matching_axis(step, input, rows.axis);
        TRY(axis < 0 ? ONNXRUN_OK
                     : take_rows(plan, step, input, (Rows){axis, rows.first, rows.count}));
    }
    result->tensor.shape[rows.axis] = rows.count;
    tensor_set_layout(&result->tensor, LAYOUT_DENSE);
    TRY(step->call.op->infer ? call_infer(&step->call) : ONNXRUN_OK);
    return read_directly(plan, result, rows);
}

Status compute_only_read_rows(Plan *plan) {
    for (Step *step = plan->last_step; step; step = step->previous) {
        Rows rows;
        TRY(step_is(step, "Gather") && read_rows(step, &rows) ? make_view(plan, step, rows)
                                                              : ONNXRUN_OK);
        TRY(narrow(plan, step));
    }
    return ONNXRUN_OK;
}
