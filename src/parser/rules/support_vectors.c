/* Support vector machines, and distances between rows, as matrix products. Those are in float64,
 * since both a distance and a sum over support vectors cancel most of their digits. */
#include <string.h>

#include "parser/lower/rewrite.h"

/* a times the transpose of b. */
static Value *emit_products(Rewrite *rewrite, Value *a, Value *b) {
    Value *products = EMIT(rewrite, "Gemm", a, b);
    rewrite_set_int(rewrite, "transB", 1);
    return products;
}

static Value *emit_squared_distances(Rewrite *rewrite, Value *a, Value *b) {
    Value *own = EMIT(rewrite, "ReduceSumSquare", a, INTS(rewrite, 1));
    Value *others = EMIT(rewrite, "ReduceSumSquare", b, INTS(rewrite, 1));
    others = EMIT(rewrite, "Transpose", others);
    Value *sum = emit_products(rewrite, a, rewrite_with_number(rewrite, "Mul", b, -2));
    sum = EMIT(rewrite, "Add", sum, others);
    return EMIT(rewrite, "Relu", EMIT(rewrite, "Add", sum, own));
}

static void lower_distances(Rewrite *rewrite) {
    const char *metric = rewrite_take_text(rewrite, "metric", "sqeuclidean");
    bool is_squared = strcmp(metric, "sqeuclidean") == 0;
    if (!is_squared && strcmp(metric, "euclidean") != 0) {
        rewrite_unsupported(rewrite, "the metric '%.100s' is not supported", metric);
    }
    rewrite_expect(rewrite, 2, 2, 1);
    Value *a = rewrite_cast(rewrite, rewrite_input(rewrite, 0), ONNXRUN_FLOAT64);
    Value *b = rewrite_cast(rewrite, rewrite_input(rewrite, 1), ONNXRUN_FLOAT64);
    Value *distances = emit_squared_distances(rewrite, a, b);
    distances = is_squared ? distances : EMIT(rewrite, "Sqrt", distances);
    rewrite_result(rewrite, 0, EMIT(rewrite, "CastLike", distances, rewrite_input(rewrite, 0)));
}

/* A sum over the support vectors is a product of `terms`, which have a column for each, and a row
 * of coefficients. With a linear kernel, the terms are the examples themselves, and the
 * coefficients are first multiplied by the `vectors`, which loading folds. Without support vectors,
 * neither. */
typedef struct Machine {
    Value *terms, *vectors, *coefficients;
} Machine;

static Value *take_matrix(Rewrite *rewrite, const char *name, int64_t rows, int64_t columns) {
    Attribute list = rewrite_take(rewrite, name, ATTRIBUTE_FLOATS);
    if (rows < 1 || list.count == 0 || list.count % rows != 0 ||
        (columns > 0 && list.count / rows != columns)) {
        rewrite_fail(rewrite, "'%s' does not fit the numbers of classes and support vectors", name);
    }
    Value *numbers = rewrite_cast(rewrite, rewrite_floats(rewrite, list), ONNXRUN_FLOAT64);
    return EMIT(rewrite, "Reshape", numbers, INTS(rewrite, rows, -1));
}

/* The kernel's own function cancels nothing, so float32 is enough for it. */
static Value *emit_function(Rewrite *rewrite, const char *type, Value *x) {
    Value *y = EMIT(rewrite, type, rewrite_cast(rewrite, x, ONNXRUN_FLOAT32));
    return rewrite_cast(rewrite, y, ONNXRUN_FLOAT64);
}

static Value *emit_power(Rewrite *rewrite, Value *base, float degree) {
    enum { MOST_FACTORS = 8 };
    if (!(degree >= 1 && degree <= MOST_FACTORS && degree == (float)(int)degree)) {
        return rewrite_with_number(rewrite, "Pow", base, degree);
    }
    Value *power = base;
    for (int factors = 1; factors < (int)degree; factors++) {
        power = EMIT(rewrite, "Mul", power, base);
    }
    return power;
}

static Value *emit_kernel(Rewrite *rewrite, const char *kernel, const float *parameters, Value *x,
                          Value *vectors) {
    enum { GAMMA, OFFSET, DEGREE };
    if (strcmp(kernel, "RBF") == 0) {
        Value *distances = emit_squared_distances(rewrite, x, vectors);
        return emit_function(rewrite, "Exp",
                             rewrite_with_number(rewrite, "Mul", distances, -parameters[GAMMA]));
    }
    vectors = rewrite_with_number(rewrite, "Mul", vectors, parameters[GAMMA]);
    Value *base =
        rewrite_with_number(rewrite, "Add", emit_products(rewrite, x, vectors), parameters[OFFSET]);
    if (strcmp(kernel, "POLY") == 0) {
        return emit_power(rewrite, base, parameters[DEGREE]);
    }
    if (strcmp(kernel, "SIGMOID") != 0) {
        rewrite_fail(rewrite, "'kernel_type' is '%.100s', not LINEAR, POLY, RBF or SIGMOID",
                     kernel);
    }
    return emit_function(rewrite, "Tanh", base);
}

static Machine take_machine(Rewrite *rewrite, int64_t vector_count, int64_t coefficient_rows) {
    const char *kernel = rewrite_take_text(rewrite, "kernel_type", "LINEAR");
    Attribute parameters = rewrite_take(rewrite, "kernel_params", ATTRIBUTE_FLOATS);
    if (parameters.count != 0 && parameters.count != 3) {
        rewrite_fail(rewrite, "'kernel_params' must hold gamma, coef0 and the degree");
    }
    Machine machine = {rewrite_rows(rewrite, rewrite_input(rewrite, 0), ONNXRUN_FLOAT64)};
    machine.coefficients = take_matrix(rewrite, "coefficients", coefficient_rows, vector_count);
    if (vector_count == 0) {
        rewrite_take(rewrite, "support_vectors", ATTRIBUTE_FLOATS);
        return machine;
    }
    machine.vectors = take_matrix(rewrite, "support_vectors", vector_count, 0);
    if (strcmp(kernel, "LINEAR") != 0) {
        const float *numbers = parameters.count == 3 ? parameters.floats : (float[3]){0};
        machine.terms = emit_kernel(rewrite, kernel, numbers, machine.terms, machine.vectors);
        machine.vectors = NULL;
    }
    return machine;
}

static Value *emit_range(Rewrite *rewrite, Value *matrix, int axis, int64_t begin, int64_t end) {
    Value *starts = INTS(rewrite, begin);
    Value *ends = INTS(rewrite, end);
    return EMIT(rewrite, "Slice", matrix, starts, ends, INTS(rewrite, axis));
}

/* Over the support vectors from `begin` up to `end`: a column for each row of coefficients. */
static Value *emit_sums(Rewrite *rewrite, Machine machine, int64_t begin, int64_t end) {
    Value *weights = emit_range(rewrite, machine.coefficients, 1, begin, end);
    if (!machine.vectors) {
        return emit_products(rewrite, emit_range(rewrite, machine.terms, 1, begin, end), weights);
    }
    Value *vectors = emit_range(rewrite, machine.vectors, 0, begin, end);
    return emit_products(rewrite, machine.terms, EMIT(rewrite, "MatMul", weights, vectors));
}

/* Over all of them, plus the one offset. */
static Value *emit_scores(Rewrite *rewrite, Machine machine) {
    Attribute offsets = rewrite_take(rewrite, "rho", ATTRIBUTE_FLOATS);
    if (offsets.count == 0) {
        rewrite_fail(rewrite, "'rho' is missing");
        return NULL;
    }
    Value *sums = emit_sums(rewrite, machine, 0, INT64_MAX);
    return rewrite_cast(rewrite, rewrite_with_number(rewrite, "Add", sums, offsets.floats[0]),
                        ONNXRUN_FLOAT32);
}

/* The node keeps its other attributes, and only turns `scores` into its outputs. */
static void finish_as(Rewrite *rewrite, const char *type, Value *scores) {
    rewrite_set_input(rewrite, 0, scores);
    rewrite->node->type = type;
}

static void lower_regressor(Rewrite *rewrite) {
    rewrite_expect_arity(rewrite, 1, 1, 1);
    int64_t vector_count = rewrite_take_int(rewrite, "n_supports", 0);
    Value *scores = emit_scores(rewrite, take_machine(rewrite, vector_count, 1));
    if (rewrite_take_int(rewrite, "one_class", 0)) {
        Value *is_inside = rewrite_with_number(rewrite, "Greater", scores, 0);
        Value *one = rewrite_float(rewrite, 1);
        scores = EMIT(rewrite, "Where", is_inside, one, rewrite_float(rewrite, -1));
    }
    finish_as(rewrite, "RegressionScores", scores);
}

static void lower_classifier(Rewrite *rewrite) {
    rewrite_expect_arity(rewrite, 1, 1, 2);
    const Node *node = rewrite->node;
    int64_t classes = attribute_get(node, "classlabels_ints", ATTRIBUTE_INTS).count +
                      attribute_get(node, "classlabels_strings", ATTRIBUTE_STRINGS).count;
    Attribute counts = rewrite_take(rewrite, "vectors_per_class", ATTRIBUTE_INTS);
    int64_t total = 0;
    for (int64_t index = 0; index < counts.count; index++) {
        total = saturating_add(total, counts.ints[index] < 0 ? INT64_MAX : counts.ints[index]);
    }
    if (total == 0) {
        rewrite_take(rewrite, "prob_a", ATTRIBUTE_FLOATS);
        rewrite_take(rewrite, "prob_b", ATTRIBUTE_FLOATS);
        finish_as(rewrite, "ClassScores", emit_scores(rewrite, take_machine(rewrite, 0, classes)));
        return;
    }
    if (counts.count != classes) {
        rewrite_fail(rewrite, "'vectors_per_class' needs an entry for each class label");
    }
    Machine machine = take_machine(rewrite, total, classes - 1);
    Value **sums = rewrite_allocate(rewrite, classes, sizeof *sums);
    for (int64_t index = 0, first = 0; sums && index < classes; first += counts.ints[index++]) {
        sums[index] = emit_sums(rewrite, machine, first, first + counts.ints[index]);
    }
    Value *joined = rewrite_emit(rewrite, "Concat", (int)classes, sums);
    rewrite_set_int(rewrite, "axis", 1);
    finish_as(rewrite, "PairVotes", joined);
}

const Rule support_vector_rules[] = {
    LEARNING_RULE("SVMClassifier", lower_classifier),
    LEARNING_RULE("SVMRegressor", lower_regressor),
    MICROSOFT_RULE("CDist", lower_distances),
    {0},
};
