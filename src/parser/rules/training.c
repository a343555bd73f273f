/* Losses and optimisers, as the formulas of their specifications. */
#include <string.h>

#include "parser/lower/rewrite.h"

#define TRAINING_DOMAIN "ai.onnx.preview.training"

static Value *emit_total(Rewrite *rewrite, const char *reduction, Value *values) {
    Value *total = EMIT(rewrite, reduction, values);
    rewrite_set_int(rewrite, "keepdims", 0);
    return total;
}

/* The log-probability of each target's class. Reshaping the targets refuses a shape that does not
 * fit, which GatherElements alone would not. */
static Value *emit_pick(Rewrite *rewrite, Value *log_probabilities, Value *targets) {
    Value *class_axis = INTS(rewrite, 1);
    Value *batch = rewrite_dimensions(rewrite, log_probabilities, 0, 1);
    Value *rest = rewrite_dimensions(rewrite, log_probabilities, 2, INT64_MAX);
    Value *shape = rewrite_join(rewrite, rewrite_join(rewrite, batch, class_axis), rest);
    Value *indices = EMIT(rewrite, "Reshape", targets, shape);
    rewrite_set_int(rewrite, "allowzero", 1);
    Value *picked = EMIT(rewrite, "GatherElements", log_probabilities, indices);
    rewrite_set_int(rewrite, "axis", 1);
    return EMIT(rewrite, "Squeeze", picked, class_axis);
}

/* The weighted mean is a ratio of means, which unlike sums cannot overflow f16. */
static Value *emit_reduction(Rewrite *rewrite, const char *reduction, Value *loss, Value *weights) {
    if (strcmp(reduction, "sum") == 0) {
        return emit_total(rewrite, "ReduceSum", loss);
    }
    if (strcmp(reduction, "mean") == 0) {
        loss = emit_total(rewrite, "ReduceMean", loss);
        return weights ? EMIT(rewrite, "Div", loss, emit_total(rewrite, "ReduceMean", weights))
                       : loss;
    }
    if (strcmp(reduction, "none") != 0) {
        rewrite_fail(rewrite, "'reduction' is '%.100s', not none, sum or mean", reduction);
    }
    return loss;
}

/* NegativeLogLikelihoodLoss, and SoftmaxCrossEntropyLoss, which has a LogSoftmax before it. */
static void lower_loss(Rewrite *rewrite) {
    bool has_softmax = strcmp(rewrite->node->type, "SoftmaxCrossEntropyLoss") == 0;
    const char *reduction = rewrite_take_text(rewrite, "reduction", "mean");
    Attribute ignored = rewrite_take(rewrite, "ignore_index", ATTRIBUTE_INT);
    rewrite_expect(rewrite, 2, 3, 1 + has_softmax);
    Value *scores = rewrite_input(rewrite, 0);
    if (has_softmax) {
        scores = EMIT(rewrite, "LogSoftmax", scores);
        rewrite_set_int(rewrite, "axis", 1);
        scores = rewrite_result(rewrite, 1, scores);
    }
    Value *targets = rewrite_cast(rewrite, rewrite_input(rewrite, 1), ONNXRUN_INT64);
    Value *skipped = NULL;
    if (ignored.count) {
        skipped = EMIT(rewrite, "Equal", targets, rewrite_int(rewrite, ignored.ints[0]));
        targets = EMIT(rewrite, "Where", skipped, rewrite_int(rewrite, 0), targets);
    }
    Value *loss = EMIT(rewrite, "Neg", emit_pick(rewrite, scores, targets));
    Value *weights = NULL;
    if (rewrite_input(rewrite, 2)) {
        weights = EMIT(rewrite, "Gather", rewrite_input(rewrite, 2), targets);
        loss = EMIT(rewrite, "Mul", loss, weights);
    }
    if (skipped) {
        Value *zero = rewrite_number_like(rewrite, 0, scores);
        weights = weights ? weights : rewrite_number_like(rewrite, 1, scores);
        weights = EMIT(rewrite, "Where", skipped, zero, weights);
        loss = EMIT(rewrite, "Where", skipped, zero, loss);
    }
    rewrite_result(rewrite, 0, emit_reduction(rewrite, reduction, loss, weights));
}

/* An optimiser's inputs are the rate and the step, then groups of `count` tensors: the parameters,
 * their gradients, and each kind of state. Its outputs are the same groups without the gradients.
 * Numbers that are the same for all elements are worked out in f64. */
typedef struct Optimizer {
    int count;
    float regularization;
    Value *rate, *step;
} Optimizer;

static Optimizer read_optimizer(Rewrite *rewrite, int state_count) {
    int input_count = rewrite->node->input_count;
    Optimizer optimizer = {(input_count - 2) / (2 + state_count),
                           rewrite_take_float(rewrite, "norm_coefficient", 0)};
    if (optimizer.count < 1 || (input_count - 2) % (2 + state_count) != 0) {
        rewrite_fail(rewrite, "it needs 2 inputs, and %d more for each tensor", 2 + state_count);
    }
    rewrite_expect(rewrite, input_count, input_count, optimizer.count * (1 + state_count));
    optimizer.rate = rewrite_cast(rewrite, rewrite_input(rewrite, 0), ONNXRUN_FLOAT64);
    optimizer.step = rewrite_cast(rewrite, rewrite_input(rewrite, 1), ONNXRUN_FLOAT64);
    return optimizer;
}

static Value *member(const Rewrite *rewrite, const Optimizer *optimizer, int group, int index) {
    return rewrite_input(rewrite, 2 + group * optimizer->count + index);
}

/* Multiplies by a number in f64. */
static Value *emit_scaled(Rewrite *rewrite, Value *value, Value *factor) {
    return EMIT(rewrite, "Mul", value, EMIT(rewrite, "CastLike", factor, value));
}

static Value *emit_gradient(Rewrite *rewrite, const Optimizer *optimizer, int index) {
    Value *x = member(rewrite, optimizer, 0, index);
    return EMIT(rewrite, "Add", rewrite_with_number(rewrite, "Mul", x, optimizer->regularization),
                member(rewrite, optimizer, 1, index));
}

/* x - rate * direction / (sqrt(squares) + epsilon) */
static Value *emit_adaptive_step(Rewrite *rewrite, Value *x, Value *rate, Value *direction,
                                 Value *squares, float epsilon) {
    Value *root = rewrite_with_number(rewrite, "Add", EMIT(rewrite, "Sqrt", squares), epsilon);
    Value *change = EMIT(rewrite, "Div", emit_scaled(rewrite, direction, rate), root);
    return EMIT(rewrite, "Sub", x, change);
}

static void lower_adagrad(Rewrite *rewrite) {
    float decay = rewrite_take_float(rewrite, "decay_factor", 0);
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-6F);
    Optimizer optimizer = read_optimizer(rewrite, 1);
    Value *slowing = rewrite_with_number(
        rewrite, "Add", rewrite_with_number(rewrite, "Mul", optimizer.step, decay), 1);
    Value *rate = EMIT(rewrite, "Div", optimizer.rate, slowing);
    for (int index = 0; index < optimizer.count; index++) {
        Value *gradient = emit_gradient(rewrite, &optimizer, index);
        Value *squares = EMIT(rewrite, "Add", member(rewrite, &optimizer, 2, index),
                              EMIT(rewrite, "Mul", gradient, gradient));
        squares = rewrite_result(rewrite, optimizer.count + index, squares);
        Value *x = member(rewrite, &optimizer, 0, index);
        rewrite_result(rewrite, index,
                       emit_adaptive_step(rewrite, x, rate, gradient, squares, epsilon));
    }
}

/* 1 - base ** step */
static Value *emit_correction(Rewrite *rewrite, float base, Value *step) {
    Value *power = EMIT(rewrite, "Pow", rewrite_number_like(rewrite, base, step), step);
    return EMIT(rewrite, "Sub", rewrite_number_like(rewrite, 1, step), power);
}

static Value *emit_average(Rewrite *rewrite, Value *old, Value *fresh, float weight) {
    Value *kept = rewrite_with_number(rewrite, "Mul", old, weight);
    return EMIT(rewrite, "Add", kept, rewrite_with_number(rewrite, "Mul", fresh, 1.0 - weight));
}

static void lower_adam(Rewrite *rewrite) {
    float alpha = rewrite_take_float(rewrite, "alpha", 0.9F);
    float beta = rewrite_take_float(rewrite, "beta", 0.999F);
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-6F);
    float shrinkage = rewrite_take_float(rewrite, "norm_coefficient_post", 0);
    Optimizer optimizer = read_optimizer(rewrite, 2);
    Value *rate = EMIT(rewrite, "Sqrt", emit_correction(rewrite, beta, optimizer.step));
    rate = EMIT(rewrite, "Mul", optimizer.rate, rate);
    rate = EMIT(rewrite, "Div", rate, emit_correction(rewrite, alpha, optimizer.step));
    rate = EMIT(rewrite, "Where", rewrite_with_number(rewrite, "Greater", optimizer.step, 0), rate,
                optimizer.rate);
    for (int index = 0; index < optimizer.count; index++) {
        Value *gradient = emit_gradient(rewrite, &optimizer, index);
        Value *mean = emit_average(rewrite, member(rewrite, &optimizer, 2, index), gradient, alpha);
        mean = rewrite_result(rewrite, optimizer.count + index, mean);
        Value *squares = emit_average(rewrite, member(rewrite, &optimizer, 3, index),
                                      EMIT(rewrite, "Mul", gradient, gradient), beta);
        squares = rewrite_result(rewrite, 2 * optimizer.count + index, squares);
        Value *x = member(rewrite, &optimizer, 0, index);
        x = emit_adaptive_step(rewrite, x, rate, mean, squares, epsilon);
        rewrite_result(rewrite, index, rewrite_with_number(rewrite, "Mul", x, 1.0 - shrinkage));
    }
}

static void lower_momentum(Rewrite *rewrite) {
    if (!attribute_find(rewrite->node, "alpha") || !attribute_find(rewrite->node, "beta")) {
        rewrite_fail(rewrite, "the attributes 'alpha' and 'beta' are required");
    }
    float alpha = rewrite_take_float(rewrite, "alpha", 0);
    float beta = rewrite_take_float(rewrite, "beta", 0);
    const char *mode = rewrite_take_text(rewrite, "mode", "");
    bool nesterov = strcmp(mode, "nesterov") == 0;
    if (!nesterov && strcmp(mode, "standard") != 0) {
        rewrite_fail(rewrite, "'mode' is '%.100s', not standard or nesterov", mode);
    }
    Optimizer optimizer = read_optimizer(rewrite, 1);
    Value *started = rewrite_with_number(rewrite, "Greater", optimizer.step, 0);
    Value *later = rewrite_number_like(rewrite, beta, optimizer.step);
    Value *share = EMIT(rewrite, "Where", started, later, rewrite_number_like(rewrite, 1, later));
    for (int index = 0; index < optimizer.count; index++) {
        Value *gradient = emit_gradient(rewrite, &optimizer, index);
        Value *speed =
            rewrite_with_number(rewrite, "Mul", member(rewrite, &optimizer, 2, index), alpha);
        speed = EMIT(rewrite, "Add", speed, emit_scaled(rewrite, gradient, share));
        speed = rewrite_result(rewrite, optimizer.count + index, speed);
        if (nesterov) {
            speed =
                EMIT(rewrite, "Add", gradient, rewrite_with_number(rewrite, "Mul", speed, alpha));
        }
        Value *change = emit_scaled(rewrite, speed, optimizer.rate);
        rewrite_result(rewrite, index,
                       EMIT(rewrite, "Sub", member(rewrite, &optimizer, 0, index), change));
    }
}

const Rule training_rules[] = {
    {"NegativeLogLikelihoodLoss", 12, NEWEST, lower_loss, .only_form = true},
    {"SoftmaxCrossEntropyLoss", 12, NEWEST, lower_loss, .only_form = true},
    {"Adagrad", 1, NEWEST, lower_adagrad, .only_form = true, TRAINING_DOMAIN},
    {"Adam", 1, NEWEST, lower_adam, .only_form = true, TRAINING_DOMAIN},
    {"Momentum", 1, NEWEST, lower_momentum, .only_form = true, TRAINING_DOMAIN},
    {0},
};
