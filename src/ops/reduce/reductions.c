/* Reduce*, ArgMax, ArgMin and the global pools: each is a fold, a finish and a way to name axes. */
#include "ops/reduce/reductions.h"

typedef enum Kind {
    SUM,
    MEAN,
    PRODUCT,
    LARGEST,
    SMALLEST,
    L1,
    L2,
    SUM_SQUARE,
    LOG_SUM,
    LOG_SUM_EXP,
    LP,
    ARG_MAX,
    ARG_MIN,
} Kind;

/* LOG_SUM_EXP, ARG_MAX and ARG_MIN take the extreme first, and then fold around it. */
static const Reduction formulas[] = {
    [SUM] = {FOLD_SUM},
    [MEAN] = {FOLD_SUM, FINISH_MEAN},
    [PRODUCT] = {FOLD_PRODUCT},
    [LARGEST] = {FOLD_MAXIMUM},
    [SMALLEST] = {FOLD_MINIMUM},
    [L1] = {FOLD_MAGNITUDES},
    [L2] = {FOLD_SQUARES, FINISH_ROOT},
    [SUM_SQUARE] = {FOLD_SQUARES},
    [LOG_SUM] = {FOLD_SUM, FINISH_LOGARITHM},
    [LP] = {FOLD_POWERS, FINISH_ROOT},
    [LOG_SUM_EXP] = {FOLD_EXPONENTIALS, FINISH_LOGARITHM},
    [ARG_MAX] = {FOLD_FIRST_MATCH},
    [ARG_MIN] = {FOLD_FIRST_MATCH},
};

const Reduction *reduction_parameters(const Call *call) { return call->state; }

static Status settle(Call *call, Kind kind, AxisSet axes) {
    Reduction *reduction = call->state;
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    *reduction = formulas[kind];
    reduction->axes = axes;
    reduction->type = reduce_exact_type(reduction->fold, input->type);
    bool needs_reals = reduction->finish == FINISH_ROOT || reduction->finish == FINISH_LOGARITHM;
    if (kind == LP || (needs_reals && !type_in(input->type, TYPES_FLOAT))) {
        reduction->type = ONNXRUN_FLOAT64;
    }
    bool keep = attribute_int(call->node, "keepdims", 1) != 0;
    output->rank = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        if (keep || !(axes >> axis & 1)) {
            output->shape[output->rank++] = axes >> axis & 1 ? 1 : input->shape[axis];
        }
    }
    call->flops = (double)tensor_count(input);
    return ONNXRUN_OK;
}

static Status infer_reduce(Call *call) {
    int rank = call->inputs[0]->rank;
    const Tensor *list = call->inputs[1];
    TRY(call_expect_rank(call, 1, 0, 1));
    AxisSet axes = 0;
    for (int64_t index = 0; list && index < tensor_count(list); index++) {
        int axis = 0;
        TRY(call_axis(call, tensor_index_at(list, index), rank, &axis));
        axes |= 1U << axis;
    }
    if (!axes && !attribute_int(call->node, "noop_with_empty_axes", 0)) {
        axes = axes_between(0, rank);
    }
    return settle(call, call->op->variant, axes);
}

static Status infer_position(Call *call) {
    const Tensor *input = call->inputs[0];
    int axis = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), input->rank, &axis));
    TRY(settle(call, call->op->variant, 1U << axis));
    if (input->shape[axis] == 0 && tensor_count(call->outputs[0]) > 0) {
        return call_fail(call, "axis %d of shape %s is empty, so it has no extreme", axis,
                         shape_text(input).text);
    }
    if (attribute_int(call->node, "select_last_index", 0)) {
        ((Reduction *)call->state)->fold = FOLD_LAST_MATCH;
    }
    return ONNXRUN_OK;
}

static Status infer_global_pool(Call *call) {
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    Kind kind = call->op->variant;
    int64_t power = attribute_int(call->node, "p", 2);
    if (power < 1) {
        return call_fail(call, "p is %" PRId64 ", but must be at least 1", power);
    }
    if (kind == LP && power <= 2) {
        kind = power == 1 ? L1 : L2;
    }
    TRY(settle(call, kind, axes_between(2, call->inputs[0]->rank)));
    ((Reduction *)call->state)->power = (double)power;
    return ONNXRUN_OK;
}

static void choose_layouts(Call *call, Layout *wanted) {
    AxisSet axes = reduction_parameters(call)->axes;
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    Tensor result = reduce_result(input, axes, output->type);
    wanted[0] = LAYOUT_ANY;
    for (int axis = 0, kept = 0; axis < input->rank; axis++) {
        if (output->rank == input->rank || !(axes >> axis & 1)) {
            output->strides[kept++] = result.strides[axis];
        }
    }
}

static Status run(Call *call) {
    Reduction reduction = *reduction_parameters(call);
    Kind kind = call->op->variant;
    if (kind == LOG_SUM_EXP || kind == ARG_MAX || kind == ARG_MIN) {
        Reduction extreme = {.fold = kind == ARG_MIN ? FOLD_MINIMUM : FOLD_MAXIMUM,
                             .axes = reduction.axes,
                             .type = reduction.type};
        Tensor centres;
        TRY(reduce_to_temporary(call, &extreme, call->inputs[0], &centres));
        reduction.centres = centres.data;
    }
    return reduce_into(call, &reduction, call->inputs[0], call->outputs[0]);
}

enum { TYPES_ORDERED = TYPES_NUMERIC | TYPE_BIT(BOOL) };

#define FOLDING(operator_name, kind, type_set)                                                     \
    .name = (operator_name), .since = 1, .types = {type_set}, .variant = (kind),                   \
    .state_size = sizeof(Reduction), .layouts = choose_layouts, .run = run

#define REDUCE(operator_name, kind, type_set)                                                      \
    {                                                                                              \
        FOLDING(operator_name, kind, type_set),                                                    \
            .signature = "T,L?->T", .attributes = "keepdims:int noop_with_empty_axes:int",         \
            .shape_inputs = 1 << 1, .infer = infer_reduce                                          \
    }

#define POSITION(operator_name, kind)                                                              \
    {                                                                                              \
        FOLDING(operator_name, kind, TYPES_NUMERIC),                                               \
            .signature = "T->L", .attributes = "axis:int keepdims:int select_last_index:int",      \
            .infer = infer_position                                                                \
    }

#define GLOBAL_POOL(operator_name, kind, attribute_list)                                           \
    {                                                                                              \
        FOLDING(operator_name, kind, TYPES_FLOAT),                                                 \
            .signature = "T->T", .attributes = (attribute_list), .infer = infer_global_pool        \
    }

const Operator reductions_operators[] = {
    REDUCE("ReduceSum", SUM, TYPES_ACCUMULATED),
    REDUCE("ReduceMean", MEAN, TYPES_ACCUMULATED),
    REDUCE("ReduceProd", PRODUCT, TYPES_ACCUMULATED),
    REDUCE("ReduceMax", LARGEST, TYPES_ORDERED),
    REDUCE("ReduceMin", SMALLEST, TYPES_ORDERED),
    REDUCE("ReduceL1", L1, TYPES_ACCUMULATED),
    REDUCE("ReduceL2", L2, TYPES_ACCUMULATED),
    REDUCE("ReduceSumSquare", SUM_SQUARE, TYPES_ACCUMULATED),
    REDUCE("ReduceLogSum", LOG_SUM, TYPES_ACCUMULATED),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP, TYPES_ACCUMULATED),
    POSITION("ArgMax", ARG_MAX),
    POSITION("ArgMin", ARG_MIN),
    GLOBAL_POOL("GlobalAveragePool", MEAN, NULL),
    GLOBAL_POOL("GlobalMaxPool", LARGEST, NULL),
    GLOBAL_POOL("GlobalLpPool", LP, "p:int"),
    {0},
};
