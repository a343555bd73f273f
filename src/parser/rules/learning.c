/* The operators of ai.onnx.ml that ordinary ones can compute. */
#include <string.h>

#include "parser/lower/rewrite.h"

/* A Gemm, after which the node only finishes the scores, if there is a `finisher`. */
static void lower_linear(Rewrite *rewrite, int64_t targets, const char *finisher) {
    Attribute weights = rewrite_take(rewrite, "coefficients", ATTRIBUTE_FLOATS);
    Attribute intercepts = rewrite_take(rewrite, "intercepts", ATTRIBUTE_FLOATS);
    Value *x = rewrite_input(rewrite, 0);
    if (!x || targets < 1 || weights.count == 0 || weights.count % targets != 0 ||
        (intercepts.count != 0 && intercepts.count != targets)) {
        rewrite_fail(rewrite, "it needs an input, and a row of coefficients and at most one "
                              "intercept for each class or target");
        return;
    }
    Value *bias = intercepts.count
                      ? rewrite_constant(rewrite, ONNXRUN_FLOAT32, 1, targets, intercepts.floats)
                      : rewrite_float(rewrite, 0);
    Value *list = rewrite_constant(rewrite, ONNXRUN_FLOAT32, 1, weights.count, weights.floats);
    Value *matrix = EMIT(rewrite, "Reshape", list, INTS(rewrite, targets, -1));
    Value *rows = EMIT(rewrite, "Flatten", x); /* a single example may come as a vector */
    rewrite_set_int(rewrite, "axis", -1);
    rows = EMIT(rewrite, "Cast", rows);
    rewrite_set_int(rewrite, "to", ONNXRUN_FLOAT32);
    Value *scores = EMIT(rewrite, "Gemm", rows, matrix, bias);
    rewrite_set_int(rewrite, "transB", 1);
    if (!finisher) {
        rewrite_expect(rewrite, 1, 1, 1);
        rewrite_result(rewrite, 0, scores);
        return;
    }
    rewrite_set_input(rewrite, 0, scores);
    rewrite->node->type = finisher;
}

static void lower_classifier(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    rewrite_take_int(rewrite, "multi_class", 0); /* tells how it was trained */
    int64_t labels = attribute_get(node, "classlabels_ints", ATTRIBUTE_INTS).count +
                     attribute_get(node, "classlabels_strings", ATTRIBUTE_STRINGS).count;
    /* Two classes may share one row, which only the number of intercepts shows. */
    int64_t intercepts = attribute_get(node, "intercepts", ATTRIBUTE_FLOATS).count;
    lower_linear(rewrite, intercepts ? intercepts : labels, "ClassScores");
}

static void lower_regressor(Rewrite *rewrite) {
    bool is_raw = strcmp(attribute_text(rewrite->node, "post_transform", "NONE"), "NONE") == 0;
    if (is_raw) {
        rewrite_take(rewrite, "post_transform", ATTRIBUTE_STRING);
    }
    lower_linear(rewrite, rewrite_take_int(rewrite, "targets", 1),
                 is_raw ? NULL : "RegressionScores");
}

/* A vector gives a matrix of one row, which exporters rely on. */
static void lower_extractor(Rewrite *rewrite) {
    rewrite_expect(rewrite, 2, 2, 1);
    Value *rows = EMIT(rewrite, "Expand", rewrite_input(rewrite, 0), INTS(rewrite, 1, 1));
    Value *indices = EMIT(rewrite, "Reshape", rewrite_input(rewrite, 1), INTS(rewrite, -1));
    Value *features = EMIT(rewrite, "Gather", rows, indices);
    rewrite_set_int(rewrite, "axis", -1);
    rewrite_result(rewrite, 0, features);
}

const Rule learning_rules[] = {
    {"ArrayFeatureExtractor", 1, NEWEST, lower_extractor, .only_form = true,
     .domain = "ai.onnx.ml"},
    {"LinearClassifier", 1, NEWEST, lower_classifier, .only_form = true, .domain = "ai.onnx.ml"},
    {"LinearRegressor", 1, NEWEST, lower_regressor, .only_form = true, .domain = "ai.onnx.ml"},
    {0},
};
