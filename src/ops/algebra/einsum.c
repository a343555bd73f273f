/* Einsum: planned as a short list of steps, each a sum over axes, an element-wise product or a
 * MatMul. Diagonals and transpositions are only strides. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "engines/reduce/reduce.h"
#include "ops/algebra/equation.h"
#include "ops/shape/reshape.h"

/* The cheapest pair is sought among this many factors, so that planning stays linear. */
enum { SEARCHED_FACTORS = 12 };

typedef enum StepKind { STEP_MAP, STEP_SUM, STEP_MATMUL } StepKind;

/* Data lies in slots: one for each input, then one for each step's result. */
typedef struct Step {
    StepKind kind;
    int operand_count;
    int sources[2];
    Tensor operands[2], result; /* without data */
    AxisSet axes;               /* of a sum */
    Call matmul;
} Step;

typedef struct Einsum {
    Equation equation;
    Step *steps; /* the last gives the output; with none, that is all zeros */
    int step_count;
} Einsum;

/* An input or a step's result. Labels of size 1 are left out. */
typedef struct Factor {
    int slot;
    DataType type;
    LabelSet set;
    Labels labels;                /* in the order of its axes */
    int64_t strides[LABEL_COUNT]; /* by label */
} Factor;

typedef struct Planner {
    Call *call;
    Einsum *einsum;
    DataType type; /* to compute in */
    /* How many factors have each label, counting the output as one. */
    int64_t holders[LABEL_COUNT];
} Planner;

static Status infer(Call *call) {
    Equation *equation = &((Einsum *)call->state)->equation;
    TRY(equation_read(call, equation));
    call->outputs[0]->rank = equation->output.count;
    for (int axis = 0; axis < equation->output.count; axis++) {
        call->outputs[0]->shape[axis] = equation->sizes[equation->output.at[axis]];
    }
    return ONNXRUN_OK;
}

static void choose_layouts(Call *call, Layout *wanted) {
    for (int index = 0; index < call->input_count; index++) {
        wanted[index] = LAYOUT_ANY;
    }
}

/* ---- Factors --------------------------------------------------------------------------------- */

/* Appends those of `order` that are in `wanted` and not there yet. */
static void append_labels(Labels *labels, const Labels *order, LabelSet wanted) {
    for (int index = 0; index < order->count; index++) {
        uint8_t label = order->at[index];
        if (wanted & label_bit(label) && !memchr(labels->at, label, labels->count)) {
            labels->at[labels->count++] = label;
        }
    }
}

/* A label that repeats walks along the diagonal. */
static Factor factor_of(int slot, const Tensor *tensor, const Labels *labels) {
    Factor factor = {.slot = slot, .type = tensor->type};
    for (int axis = 0; axis < labels->count; axis++) {
        if (tensor->shape[axis] != 1) {
            factor.set |= label_bit(labels->at[axis]);
            factor.strides[labels->at[axis]] += tensor->strides[axis];
        }
    }
    append_labels(&factor.labels, labels, factor.set);
    return factor;
}

/* A dense tensor with an axis for each label, of size 1 unless the label is in `set`. */
static Status tensor_over(const Planner *planner, const Labels *labels, LabelSet set, DataType type,
                          Tensor *tensor) {
    TRY(call_check_rank(planner->call, labels->count));
    *tensor = (Tensor){.type = type, .rank = labels->count};
    for (int axis = 0; axis < labels->count; axis++) {
        int label = labels->at[axis];
        tensor->shape[axis] = set & label_bit(label) ? planner->einsum->equation.sizes[label] : 1;
    }
    TRY(tensor_check_shape(tensor, planner->call->runtime->error));
    tensor_set_layout(tensor, LAYOUT_DENSE);
    return ONNXRUN_OK;
}

static Status view_of(const Planner *planner, const Factor *factor, const Labels *labels,
                      Tensor *view) {
    TRY(tensor_over(planner, labels, factor->set, factor->type, view));
    for (int axis = 0; axis < labels->count; axis++) {
        view->strides[axis] = factor->strides[labels->at[axis]];
    }
    return ONNXRUN_OK;
}

static double volume(const Planner *planner, LabelSet set) {
    double count = 1;
    for (; set; set &= set - 1) {
        count *= (double)planner->einsum->equation.sizes[__builtin_ctzll(set)];
    }
    return count;
}

static void count_holder(Planner *planner, const Labels *labels, int change) {
    for (int index = 0; index < labels->count; index++) {
        planner->holders[labels->at[index]] += change;
    }
}

/* The labels that exactly that many hold. */
static LabelSet held_by(const Planner *planner, int64_t count) {
    LabelSet set = 0;
    for (int label = 0; label < LABEL_COUNT; label++) {
        set |= planner->holders[label] == count ? label_bit(label) : 0;
    }
    return set;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

/* Appends the step, and makes `factor` its result, which `result` shows with those labels. */
static Status add_step(Planner *planner, const Step *step, const Tensor *result,
                       const Labels *labels, Factor *factor) {
    Einsum *einsum = planner->einsum;
    Step *steps =
        region_grow(planner->call->region, einsum->steps, einsum->step_count, sizeof *step);
    if (!steps) {
        return error_out_of_memory(planner->call->runtime->error);
    }
    einsum->steps = steps;
    steps[einsum->step_count] = *step;
    *factor = factor_of(planner->call->input_count + einsum->step_count++, result, labels);
    return ONNXRUN_OK;
}

/* Copies `factor`, times `other` if that is not NULL, to a dense one of that order and type. */
static Status add_map(Planner *planner, Factor *factor, const Factor *other, const Labels *order,
                      DataType type) {
    Step step = {STEP_MAP, other ? 2 : 1, {factor->slot, other ? other->slot : 0}};
    TRY(view_of(planner, factor, order, &step.operands[0]));
    if (other) {
        TRY(view_of(planner, other, order, &step.operands[1]));
    }
    TRY(tensor_over(planner, order, factor->set | (other ? other->set : 0), type, &step.result));
    return add_step(planner, &step, &step.result, order, factor);
}

static Status add_sum(Planner *planner, Factor *factor, LabelSet summed) {
    Labels labels = factor->labels;
    Step step = {STEP_SUM, 1, {factor->slot}};
    for (int axis = 0; axis < labels.count; axis++) {
        step.axes |= summed & label_bit(labels.at[axis]) ? 1U << axis : 0;
    }
    if (!step.axes) {
        return ONNXRUN_OK;
    }
    TRY(view_of(planner, factor, &labels, &step.operands[0]));
    step.result = reduce_result(&step.operands[0], step.axes, planner->type);
    planner->call->flops += volume(planner, factor->set);
    return add_step(planner, &step, &step.result, &labels, factor);
}

/* How a MatMul sees a tensor: axes for the batch, then two groups of axes that each become one. */
typedef struct Grouping {
    Labels labels;
    int batch_rank, second_group;
} Grouping;

static Grouping group_labels(const Labels *batch, const Labels *first, const Labels *second) {
    Grouping grouping = {*batch, batch->count, batch->count + first->count};
    append_labels(&grouping.labels, first, UINT64_MAX);
    append_labels(&grouping.labels, second, UINT64_MAX);
    return grouping;
}

static bool fold_groups(const Tensor *view, const Grouping *grouping, Tensor *matrices) {
    *matrices = *view;
    matrices->rank = grouping->batch_rank + 2;
    matrices->shape[grouping->batch_rank] =
        tensor_count_between(view, grouping->batch_rank, grouping->second_group);
    matrices->shape[grouping->batch_rank + 1] =
        tensor_count_between(view, grouping->second_group, view->rank);
    return reshape_strides(matrices, view);
}

/* Copies the factor first if its type or strides do not fit. */
static Status matrices_of(Planner *planner, Factor *factor, const Grouping *grouping,
                          Tensor *matrices) {
    Tensor view;
    TRY(view_of(planner, factor, &grouping->labels, &view));
    if (factor->type != planner->type || !fold_groups(&view, grouping, matrices)) {
        TRY(add_map(planner, factor, NULL, &grouping->labels, planner->type));
        TRY(view_of(planner, factor, &grouping->labels, &view));
        fold_groups(&view, grouping, matrices);
    }
    return ONNXRUN_OK;
}

/* The call of a MatMul step, on tensors that `slots` points to. */
static Call matmul_call(const Step *step, Tensor **slots) {
    Call call = step->matmul;
    call.inputs = slots;
    call.outputs = slots + 2;
    return call;
}

/* MatMul follows any strides here: a batch label is in both operands, so it has no rows to stack.
 */
static Status prepare_matmul(Call *owner, Step *step) {
    static const Node plain_node = {0};
    const Operator *op = operator_find("", "MatMul");
    step->matmul = (Call){.op = op,
                          .node = &plain_node,
                          .runtime = owner->runtime,
                          .region = owner->region,
                          .input_count = 2,
                          .output_count = 1,
                          .state = call_allocate(owner, 1, op->state_size)};
    if (!step->matmul.state) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Tensor *slots[] = {&step->operands[0], &step->operands[1], &step->result};
    Call call = matmul_call(step, slots);
    TRY(op->infer(&call));
    TRY(op->prepare(&call));
    owner->scratch_size = maximum((int64_t)owner->scratch_size, (int64_t)call.scratch_size);
    owner->flops += call.flops;
    owner->kernel = call.kernel;
    return ONNXRUN_OK;
}

static Status add_matmul(Planner *planner, Factor *a, Factor *b, LabelSet summed) {
    Labels batch = {0};
    Labels rows = {0};
    Labels depth = {0};
    Labels columns = {0};
    append_labels(&batch, &a->labels, b->set & ~summed);
    append_labels(&rows, &a->labels, ~b->set);
    append_labels(&columns, &b->labels, ~a->set);
    /* If the two orders differ, it is the smaller operand that gets copied. */
    bool follows_a = volume(planner, a->set) >= volume(planner, b->set);
    append_labels(&depth, follows_a ? &a->labels : &b->labels, summed);
    Grouping groupings[] = {group_labels(&batch, &rows, &depth),
                            group_labels(&batch, &depth, &columns),
                            group_labels(&batch, &rows, &columns)};
    TRY(call_check_rank(planner->call, batch.count + 2));
    Step step = {STEP_MATMUL, 2};
    TRY(matrices_of(planner, a, &groupings[0], &step.operands[0]));
    TRY(matrices_of(planner, b, &groupings[1], &step.operands[1]));
    step.sources[0] = a->slot;
    step.sources[1] = b->slot;
    Tensor result;
    TRY(tensor_over(planner, &groupings[2].labels, UINT64_MAX, planner->type, &result));
    fold_groups(&result, &groupings[2], &step.result);
    TRY(prepare_matmul(planner->call, &step));
    return add_step(planner, &step, &result, &groupings[2].labels, a);
}

/* ---- The order of the steps ------------------------------------------------------------------ */

/* Replaces `a` by its product with `b`, summed over the labels that nothing else holds. */
static Status contract(Planner *planner, Factor *a, Factor *b) {
    const Labels *output = &planner->einsum->equation.output;
    LabelSet summed = a->set & b->set & held_by(planner, 2);
    count_holder(planner, &a->labels, -1);
    count_holder(planner, &b->labels, -1);
    if (summed && a->set != b->set) {
        /* B gives the columns, which had best be the output's innermost axis. */
        if (output->count && a->set & ~b->set & label_bit(output->at[output->count - 1])) {
            Factor first = *a;
            *a = *b;
            *b = first;
        }
        TRY(add_matmul(planner, a, b, summed));
    } else {
        Labels order = {0};
        append_labels(&order, summed ? &a->labels : output, a->set | b->set);
        append_labels(&order, &a->labels, a->set);
        append_labels(&order, &b->labels, b->set);
        planner->call->flops += volume(planner, a->set | b->set);
        TRY(add_map(planner, a, b, &order, planner->type));
        TRY(add_sum(planner, a, summed));
    }
    count_holder(planner, &a->labels, 1);
    return ONNXRUN_OK;
}

/* Contracts the pair that takes the least work, which leaves one factor fewer. */
static Status contract_cheapest(Planner *planner, Factor *factors, int count) {
    int best[2] = {count - 2, count - 1};
    for (int first = (int)maximum(count - SEARCHED_FACTORS, 0); first < count; first++) {
        for (int second = first + 1; second < count; second++) {
            if (volume(planner, factors[first].set | factors[second].set) <
                volume(planner, factors[best[0]].set | factors[best[1]].set)) {
                best[0] = first;
                best[1] = second;
            }
        }
    }
    TRY(contract(planner, &factors[best[0]], &factors[best[1]]));
    factors[best[1]] = factors[count - 1];
    return ONNXRUN_OK;
}

/* The last step writes the output itself if its result has the output's type and order. */
static Status add_output(Planner *planner, Factor *factor) {
    const Labels *labels = &planner->einsum->equation.output;
    DataType type = planner->call->outputs[0]->type;
    Tensor view;
    TRY(view_of(planner, factor, labels, &view));
    bool done = planner->einsum->step_count && factor->type == type &&
                tensor_has_layout(&view, LAYOUT_DENSE);
    return done ? ONNXRUN_OK : add_map(planner, factor, NULL, labels, type);
}

static Status prepare(Call *call) {
    Einsum *einsum = call->state;
    Planner planner = {call, einsum, type_compute(call->inputs[0]->type)};
    Factor *factors = call_allocate(call, call->input_count, sizeof *factors);
    if (!factors) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    count_holder(&planner, &einsum->equation.output, 1);
    for (int index = 0; index < call->input_count; index++) {
        if (tensor_count(call->inputs[index]) == 0) {
            return ONNXRUN_OK;
        }
        factors[index] = factor_of(index, call->inputs[index], &einsum->equation.inputs[index]);
        count_holder(&planner, &factors[index].labels, 1);
    }
    for (int index = 0; index < call->input_count; index++) {
        TRY(add_sum(&planner, &factors[index], held_by(&planner, 1)));
    }
    for (int count = call->input_count; count > 1; count--) {
        TRY(contract_cheapest(&planner, factors, count));
    }
    return add_output(&planner, &factors[0]);
}

/* ---- Running --------------------------------------------------------------------------------- */

static Status run_map(const Call *call, int operand_count, Tensor *const *slots) {
    if (operand_count == 1 && slots[0]->type == slots[2]->type) {
        copy_tensor(call->runtime->kernels, call->runtime->threads, slots[2], slots[0]);
        return ONNXRUN_OK;
    }
    DataType type = type_compute(slots[2]->type);
    Expression formula = {0};
    int terms[2] = {0};
    for (int index = 0; index < operand_count; index++) {
        int input = expression_input(&formula, index, slots[index]->type);
        terms[index] = operand_count == 2 ? expression_cast(&formula, input, type) : input;
    }
    int result = operand_count == 2 ? expression_apply(&formula, MAP_MULTIPLY, 2, terms) : terms[0];
    expression_cast(&formula, result, slots[2]->type);
    return map_tensors(call, &formula, slots[2], (const Tensor *const *)slots);
}

static Status run_step(const Call *call, const Step *step, void *const *data, void *result) {
    Tensor tensors[] = {step->operands[0], step->operands[1], step->result};
    Tensor *slots[] = {&tensors[0], &tensors[1], &tensors[2]};
    tensors[0].data = data[step->sources[0]];
    tensors[1].data = data[step->sources[1]];
    tensors[2].data = result;
    if (step->kind == STEP_MAP) {
        return run_map(call, step->operand_count, slots);
    }
    if (step->kind == STEP_SUM) {
        Reduction sum = {.fold = FOLD_SUM,
                         .axes = step->axes,
                         .type = reduce_exact_type(FOLD_SUM, tensors[2].type)};
        return reduce_into(call, &sum, &tensors[0], &tensors[2]);
    }
    Call matmul = matmul_call(step, slots);
    return matmul.op->run(&matmul);
}

static Status run(Call *call) {
    const Einsum *einsum = call->state;
    if (einsum->step_count == 0) {
        memset(call->outputs[0]->data, 0, tensor_bytes(call->outputs[0]));
        return ONNXRUN_OK;
    }
    void **data = call_temporary(call, call->input_count + einsum->step_count, sizeof *data);
    if (!data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < call->input_count; index++) {
        data[index] = call->inputs[index]->data;
    }
    for (int index = 0; index < einsum->step_count; index++) {
        const Step *step = &einsum->steps[index];
        void **result = &data[call->input_count + index];
        *result = index + 1 == einsum->step_count
                      ? call->outputs[0]->data
                      : call_temporary(call, tensor_bytes(&step->result), 1);
        TRY(*result ? run_step(call, step, data, *result) : ONNXRUN_OUT_OF_MEMORY);
    }
    return ONNXRUN_OK;
}

const Operator einsum_operators[] = {
    {"Einsum", .since = 12, .signature = "T*->T", .types = {TYPES_NUMERIC},
     .attributes = "equation:string!", .state_size = sizeof(Einsum), .infer = infer,
     .layouts = choose_layouts, .prepare = prepare, .run = run},
    {0},
};
