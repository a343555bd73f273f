/* The formulas of the three cells, as programs of the map engine. */
#include "ops/recurrent/cell.h"

#include <math.h>
#include <strings.h>

enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_CANDIDATE_RECURRENCE };

/* The specification's f, g and h. */
enum { GATING, PROPOSING, EMITTING, MAX_ROLES };

typedef struct ActivationKind {
    const char *name; /* that of the ONNX operator, except in the first two rows */
    int parameter_count;
    float defaults[2]; /* alpha and beta */
} ActivationKind;

enum { AFFINE, SCALED_TANH };

static const ActivationKind activation_kinds[] = {
    [AFFINE] = {"Affine", 2, {1, 0}},
    [SCALED_TANH] = {"ScaledTanh", 2, {1, 1}},
    {"Relu"},
    {"Tanh"},
    {"Sigmoid"},
    {"LeakyRelu", 1, {0.01F}},
    {"ThresholdedRelu", 1, {1}},
    {"HardSigmoid", 2, {0.2F, 0.5F}},
    {"Elu", 1, {1}},
    {"Softsign"},
    {"Softplus"},
};

typedef struct Builder {
    const Call *call;
    DataType type;
    bool has_peepholes;
    int64_t parameters_used[2];
    Expression activations[MAX_ROLES];
    Expression formula;
} Builder;

/* Asks the operator of the same name for its formula. */
static void express_as_operator(const Builder *builder, const char *name, const float *parameters,
                                Expression *expression) {
    Attribute attributes[] = {{"alpha", ATTRIBUTE_FLOAT, 1, .floats = &parameters[0]},
                              {"beta", ATTRIBUTE_FLOAT, 1, .floats = &parameters[1]}};
    Node node = {.attribute_count = COUNT_OF(attributes), .attributes = attributes};
    Tensor scalar = {.type = builder->type};
    Tensor *operands[] = {&scalar};
    Call call = {.op = operator_find("", name),
                 .node = &node,
                 .runtime = builder->call->runtime,
                 .inputs = operands,
                 .outputs = operands,
                 .input_count = 1,
                 .output_count = 1};
    call.op->express(&call, expression);
}

static void express_activation(const Builder *builder, size_t kind, const float *parameters,
                               Expression *expression) {
    expression->count = 0;
    if (kind != AFFINE && kind != SCALED_TANH) {
        express_as_operator(builder, activation_kinds[kind].name, parameters, expression);
        return;
    }
    int x = expression_input(expression, 0, builder->type);
    int alpha = expression_constant(expression, parameters[0], builder->type);
    int beta = expression_constant(expression, parameters[1], builder->type);
    if (kind == AFFINE) {
        expression_apply(expression, MAP_MULTIPLY_ADD, 3, (int[]){x, alpha, beta});
    } else {
        int scaled = expression_binary(expression, MAP_MULTIPLY, x, beta);
        int squashed = expression_unary(expression, MAP_TANH, scaled);
        expression_binary(expression, MAP_MULTIPLY, squashed, alpha);
    }
}

/* Each function takes from the lists of alphas and betas only what it needs. */
static Status read_activation(Builder *builder, const char *name, Expression *expression) {
    size_t kind = 0;
    while (strcasecmp(name, activation_kinds[kind].name) != 0) {
        if (++kind == COUNT_OF(activation_kinds)) {
            return call_fail(builder->call, "'%.100s' is not a known activation", name);
        }
    }
    float parameters[2] = {0};
    for (int index = 0; index < activation_kinds[kind].parameter_count; index++) {
        Attribute list = attribute_get(
            builder->call->node, index ? "activation_beta" : "activation_alpha", ATTRIBUTE_FLOATS);
        int64_t *used = &builder->parameters_used[index];
        parameters[index] =
            *used < list.count ? list.floats[(*used)++] : activation_kinds[kind].defaults[index];
    }
    express_activation(builder, kind, parameters, expression);
    return ONNXRUN_OK;
}

static Status read_activations(Builder *builder, int direction, int direction_count) {
    const Call *call = builder->call;
    CellKind kind = call->op->variant;
    int roles = kind == CELL_LSTM ? 3 : kind == CELL_GRU ? 2 : 1;
    Attribute names = attribute_get(call->node, "activations", ATTRIBUTE_STRINGS);
    /* RNN's default has two entries, which exporters also write for a single direction. */
    bool is_pair = kind == CELL_RNN && names.count == 2;
    if (names.count != 0 && names.count != roles * direction_count && !is_pair) {
        return call_fail(call, "activations has %" PRId64 " entries, but must have %d", names.count,
                         roles * direction_count);
    }
    for (int role = 0; role < roles; role++) {
        const char *usual = role == GATING && kind != CELL_RNN ? "Sigmoid" : "Tanh";
        const char *name = names.count ? names.strings[direction * roles + role].bytes : usual;
        TRY(read_activation(builder, name, &builder->activations[role]));
    }
    return ONNXRUN_OK;
}

static int plane(Builder *builder, int index) {
    return expression_input(&builder->formula, index, builder->type);
}

static int constant(Builder *builder, double value) {
    return expression_constant(&builder->formula, value, builder->type);
}

static int binary(Builder *builder, MapFunction function, int a, int b) {
    return expression_binary(&builder->formula, function, a, b);
}

static int multiply_add(Builder *builder, int a, int b, int c) {
    return expression_apply(&builder->formula, MAP_MULTIPLY_ADD, 3, (int[]){a, b, c});
}

static int activate(Builder *builder, int role, int term) {
    return expression_inline(&builder->formula, &builder->activations[role], &term);
}

/* `clip` bounds the gates' sums. As in ONNX Runtime, it leaves the cell state alone. */
static int activate_sum(Builder *builder, int role, int sum) {
    float bound = attribute_float(builder->call->node, "clip", INFINITY);
    if (bound != INFINITY) {
        int low = constant(builder, -bound);
        int high = constant(builder, bound);
        sum = expression_apply(&builder->formula, MAP_CLIP, 3, (int[]){sum, low, high});
    }
    return activate(builder, role, sum);
}

static int gate(Builder *builder, int role, int index) {
    return activate_sum(builder, role, plane(builder, PLANE_GATES + index));
}

/* Ends the formula, whose last term goes to the plane `target`. */
static Status finish_formula(Builder *builder, Phase *phase, int target) {
    phase->targets[phase->formula_count] = target;
    TRY(map_compile(builder->call, &builder->formula, &phase->formulas[phase->formula_count++]));
    builder->formula.count = 0;
    return ONNXRUN_OK;
}

static Phase *add_phase(Cell *cell, int first_part, int part_count, int source) {
    Phase *phase = &cell->phases[cell->phase_count++];
    *phase = (Phase){.first_part = first_part, .part_count = part_count, .source = source};
    return phase;
}

static Status build_rnn(Builder *builder, Cell *cell) {
    gate(builder, GATING, 0);
    return finish_formula(builder, add_phase(cell, 0, 1, PLANE_HIDDEN), PLANE_NEXT_HIDDEN);
}

static Status build_gru(Builder *builder, Cell *cell) {
    int reset = gate(builder, GATING, GRU_RESET);
    int candidate = 0;
    Phase *last = NULL;
    if (attribute_int(builder->call->node, "linear_before_reset", 0)) {
        last = add_phase(cell, 0, 2, PLANE_HIDDEN);
        last->keeps_apart = true;
        int recurrence = plane(builder, PLANE_GATES + GRU_CANDIDATE_RECURRENCE);
        int sum = plane(builder, PLANE_GATES + GRU_CANDIDATE);
        candidate = activate_sum(builder, PROPOSING, multiply_add(builder, reset, recurrence, sum));
    } else {
        binary(builder, MAP_MULTIPLY, reset, plane(builder, PLANE_HIDDEN));
        TRY(finish_formula(builder, add_phase(cell, 0, 1, PLANE_HIDDEN), PLANE_CELL));
        last = add_phase(cell, 1, 1, PLANE_CELL);
        candidate = gate(builder, PROPOSING, GRU_CANDIDATE);
    }
    int update = gate(builder, GATING, GRU_UPDATE);
    /* The shorter c + z (h - c) would round a state that is kept by the size of the candidate. */
    int rest = binary(builder, MAP_SUBTRACT, constant(builder, 1), update);
    int fresh = binary(builder, MAP_MULTIPLY, rest, candidate);
    multiply_add(builder, update, plane(builder, PLANE_HIDDEN), fresh);
    return finish_formula(builder, last, PLANE_NEXT_HIDDEN);
}

static int lstm_gate(Builder *builder, int index, int state) {
    int sum = plane(builder, PLANE_GATES + index);
    if (builder->has_peepholes) {
        sum = multiply_add(builder, plane(builder, PLANE_PEEPHOLES + index), state, sum);
    }
    return activate_sum(builder, GATING, sum);
}

static Status build_lstm(Builder *builder, Cell *cell) {
    Phase *phase = add_phase(cell, 0, 1, PLANE_HIDDEN);
    int state = plane(builder, PLANE_CELL);
    int input = lstm_gate(builder, LSTM_INPUT, state);
    int forget = attribute_int(builder->call->node, "input_forget", 0)
                     ? binary(builder, MAP_SUBTRACT, constant(builder, 1), input)
                     : lstm_gate(builder, LSTM_FORGET, state);
    int fresh = binary(builder, MAP_MULTIPLY, input, gate(builder, PROPOSING, LSTM_CANDIDATE));
    multiply_add(builder, forget, state, fresh);
    TRY(finish_formula(builder, phase, PLANE_CELL));

    state = plane(builder, PLANE_CELL);
    int output = lstm_gate(builder, LSTM_OUTPUT, state);
    binary(builder, MAP_MULTIPLY, output, activate(builder, EMITTING, state));
    return finish_formula(builder, phase, PLANE_NEXT_HIDDEN);
}

Status cells_build(const Call *call, int direction_count, bool has_peepholes, Cell *cells) {
    static Status (*const build[])(Builder *, Cell *) = {
        [CELL_RNN] = build_rnn, [CELL_GRU] = build_gru, [CELL_LSTM] = build_lstm};
    float bound = attribute_float(call->node, "clip", INFINITY);
    if (!(bound > 0)) {
        return call_fail(call, "clip is %g, but must be positive", bound);
    }
    Builder builder = {call, type_compute(call->inputs[0]->type), has_peepholes};
    for (int direction = 0; direction < direction_count; direction++) {
        TRY(read_activations(&builder, direction, direction_count));
        TRY(build[call->op->variant](&builder, &cells[direction]));
    }
    return ONNXRUN_OK;
}
