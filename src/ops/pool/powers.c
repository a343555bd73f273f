/* LpPool and LRN: a power of each element, a sum over a window, and a formula of that sum. */
#include "engines/map/map.h"
#include "ops/pool/pooling.h"

typedef struct Powers {
    Pooling pooling;
    Tensor terms, sums; /* as the pool sees the two temporaries, without data */
    Expression before;  /* of the input */
    Expression after;   /* of the sums and the input */
} Powers;

static int constant_like(Expression *expression, int term, double value) {
    return expression_constant(expression, value, expression->terms[term].type);
}

static int power_of(Expression *expression, int base, double exponent) {
    if (exponent == 1) {
        return base;
    }
    if (exponent == 0.5) {
        return expression_unary(expression, MAP_SQRT, base);
    }
    /* LRN's default, for which two roots are much faster than a logarithm and an exponential. */
    if (exponent == 0.75) {
        int root = expression_unary(expression, MAP_SQRT, base);
        return expression_binary(expression, MAP_MULTIPLY, root,
                                 expression_unary(expression, MAP_SQRT, root));
    }
    return exponent == 2 ? expression_binary(expression, MAP_MULTIPLY, base, base)
                         : expression_binary(expression, MAP_POWER, base,
                                             constant_like(expression, base, exponent));
}

static int computed_input(Expression *expression, int input, DataType type) {
    return expression_cast(expression, expression_input(expression, input, type),
                           type_compute(type));
}

static void plan_sums(Call *call, const Tensor *input, const Tensor *output, int64_t power) {
    Powers *state = call->state;
    DataType type = type_compute(input->type);
    int term = computed_input(&state->before, 0, input->type);
    power_of(&state->before, expression_unary(&state->before, MAP_ABSOLUTE, term), (double)power);
    state->terms = tensor_of(type, input->rank, input->shape, NULL);
    state->sums = tensor_of(type, output->rank, output->shape, NULL);
    state->pooling.function = POOL_SUM;
    state->pooling.separable = pool_is_separable(type, &state->pooling.window);
    pooling_plan(call, &state->pooling, &state->terms, &state->sums);
}

static Status infer_lp_pool(Call *call) {
    Powers *state = call->state;
    const Tensor *input = call->inputs[0];
    if (attribute_int(call->node, "p", 2) < 1) {
        return call_fail(call, "p must be at least 1");
    }
    TRY(window_read(call, input, NULL, &state->pooling.window));
    window_set_output_shape(&state->pooling.window, input->shape[0], input->shape[1],
                            call->outputs[0]);
    TRY(tensor_check_shape(call->outputs[0], call->runtime->error));
    call->flops =
        (double)tensor_count(call->outputs[0]) * (double)window_tap_count(&state->pooling.window);
    return ONNXRUN_OK;
}

static Status prepare_lp_pool(Call *call) {
    Powers *state = call->state;
    int64_t power = attribute_int(call->node, "p", 2);
    plan_sums(call, call->inputs[0], call->outputs[0], power);
    int sum = expression_input(&state->after, 0, state->sums.type);
    expression_cast(&state->after, power_of(&state->after, sum, 1 / (double)power),
                    call->outputs[0]->type);
    return ONNXRUN_OK;
}

static Status infer_lrn(Call *call) {
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    if (attribute_int(call->node, "size", 0) < 1) {
        return call_fail(call, "size must be at least 1");
    }
    call->flops = (double)tensor_count(call->inputs[0]) *
                  (double)minimum(attribute_int(call->node, "size", 0), call->inputs[0]->shape[1]);
    return infer_same_shape(call);
}

static void lrn_layouts(Call *call, Layout *wanted) {
    if (tensor_has_layout(call->inputs[0], LAYOUT_CHANNELS_LAST)) {
        wanted[0] = LAYOUT_CHANNELS_LAST;
        tensor_set_layout(call->outputs[0], LAYOUT_CHANNELS_LAST);
    }
}

/* The window slides along the channels, wherever in memory those are. */
static Status prepare_lrn(Call *call) {
    Powers *state = call->state;
    const Tensor *input = call->inputs[0];
    int64_t channels = input->shape[1];
    int64_t inner =
        tensor_has_layout(input, LAYOUT_DENSE) ? tensor_count_between(input, 2, input->rank) : 1;
    int64_t size = attribute_int(call->node, "size", 0);
    int64_t before = minimum((size - 1) / 2, channels - 1);
    int64_t after = minimum(size / 2, channels - 1);
    Window *window = &state->pooling.window;
    *window =
        (Window){inner > 1 ? 2 : 1,
                 {{channels, 0, before + 1 + after, 1, 1, before, after}, {inner, 0, 1, 1, 1}}};
    TRY(window_resolve(call, window, WINDOW_EXPLICIT, false));
    int64_t shape[] = {tensor_count(input) / channels / inner, 1, channels, inner};
    Tensor view = tensor_of(input->type, window->rank + 2, shape, NULL);
    plan_sums(call, &view, &view, 2);

    Expression *formula = &state->after;
    int sum = expression_input(formula, 0, state->sums.type);
    int operands[] = {sum, 0, 0};
    operands[1] =
        constant_like(formula, sum, attribute_float(call->node, "alpha", 1e-4F) / (double)size);
    operands[2] = constant_like(formula, sum, attribute_float(call->node, "bias", 1));
    int base = expression_apply(formula, MAP_MULTIPLY_ADD, 3, operands);
    int divisor = power_of(formula, base, attribute_float(call->node, "beta", 0.75F));
    int quotient =
        expression_binary(formula, MAP_DIVIDE, computed_input(formula, 1, input->type), divisor);
    expression_cast(formula, quotient, input->type);
    return ONNXRUN_OK;
}

/* The memory of `pooled` with the shape and strides of `model`, which is compact. */
static Tensor seen_like(const Tensor *pooled, const Tensor *model) {
    Tensor view = tensor_of(pooled->type, model->rank, model->shape, pooled->data);
    tensor_order_like(&view, model);
    return view;
}

static Status run_powers(Call *call) {
    const Powers *state = call->state;
    const Tensor *input = call->inputs[0];
    Tensor terms = state->terms;
    Tensor sums = state->sums;
    terms.data = call_temporary(call, tensor_count(&terms), type_size(terms.type));
    sums.data = call_temporary(call, tensor_count(&sums), type_size(sums.type));
    if (!terms.data || !sums.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Tensor view = seen_like(&terms, input);
    TRY(tensor_count(input) > 0 ? map_tensors(call, &state->before, &view, &input) : ONNXRUN_OK);
    TRY(pooling_apply(call, &state->pooling, &terms, &sums));
    view = seen_like(&sums, call->outputs[0]);
    return map_tensors(call, &state->after, call->outputs[0], (const Tensor *[]){&view, input});
}

const Operator powers_operators[] = {
    {.name = "LpPool",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = POOL_ATTRIBUTES " p:int",
     .state_size = sizeof(Powers),
     .infer = infer_lp_pool,
     .prepare = prepare_lp_pool,
     .run = run_powers},
    {.name = "LRN",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = "alpha:float beta:float bias:float size:int!",
     .state_size = sizeof(Powers),
     .infer = infer_lrn,
     .layouts = lrn_layouts,
     .prepare = prepare_lrn,
     .run = run_powers},
    {0},
};
