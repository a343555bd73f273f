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
    Value *bias =
        intercepts.count ? rewrite_floats(rewrite, intercepts) : rewrite_float(rewrite, 0);
    Value *list = rewrite_floats(rewrite, weights);
    Value *matrix = EMIT(rewrite, "Reshape", list, INTS(rewrite, targets, -1));
    Value *rows = rewrite_rows(rewrite, x, ONNXRUN_FLOAT32);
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

/* Each input is cut, or padded with zeros, to its stated width. */
static void lower_feature_vectorizer(Rewrite *rewrite) {
    int count = rewrite->node->input_count;
    Attribute widths = rewrite_take(rewrite, "inputdimensions", ATTRIBUTE_INTS);
    if (widths.count != count || count == 0) {
        rewrite_fail(rewrite, "inputdimensions needs an entry for each input");
    }
    rewrite_expect(rewrite, count, count, 1);
    Value **parts = rewrite_allocate(rewrite, count, sizeof *parts);
    for (int index = 0; parts && index < count; index++) {
        Value *rows = EMIT(rewrite, "Expand", rewrite_input(rewrite, index), INTS(rewrite, 1, 1));
        rows = rewrite_cast(rewrite, EMIT(rewrite, "Flatten", rows), ONNXRUN_FLOAT32);
        Value *width = rewrite_dimensions(rewrite, rows, 1, 2);
        Value *missing = EMIT(rewrite, "Sub", INTS(rewrite, widths.ints[index]), width);
        Value *pads = EMIT(rewrite, "Mul", missing, INTS(rewrite, 0, 0, 0, 1));
        parts[index] = EMIT(rewrite, "Pad", rows, pads);
    }
    Value *features = rewrite_emit(rewrite, "Concat", count, parts);
    rewrite_set_int(rewrite, "axis", 1);
    rewrite_result(rewrite, 0, features);
}

static void lower_cast_map(Rewrite *rewrite) {
    const char *name = rewrite_take_text(rewrite, "cast_to", "TO_FLOAT");
    DataType type = strcmp(name, "TO_STRING") == 0  ? ONNXRUN_STRING
                    : strcmp(name, "TO_INT64") == 0 ? ONNXRUN_INT64
                                                    : ONNXRUN_FLOAT32;
    if (type == ONNXRUN_FLOAT32 && strcmp(name, "TO_FLOAT") != 0) {
        rewrite_fail(rewrite, "'cast_to' is '%.100s', not TO_FLOAT, TO_STRING or TO_INT64", name);
    }
    rewrite_expect_arity(rewrite, 1, 1, 1);
    Value *values = EMIT(rewrite, "MapValues", rewrite_input(rewrite, 0));
    rewrite_pass_attributes(rewrite);
    rewrite_result(rewrite, 0, rewrite_cast(rewrite, values, type));
}

/* LabelEncoder of opset 1 mapped strings to their positions in a list, or back. */
static void lower_label_encoder(Rewrite *rewrite) {
    Attribute classes = rewrite_take(rewrite, "classes_strings", ATTRIBUTE_STRINGS);
    int64_t *positions = rewrite_allocate(rewrite, classes.count, sizeof *positions);
    for (int64_t index = 0; positions && index < classes.count; index++) {
        positions[index] = index;
    }
    rewrite->node->type = "CategoryMapper";
    classes.name = "cats_strings";
    rewrite_set(rewrite, classes);
    rewrite_set(rewrite, (Attribute){"cats_int64s", ATTRIBUTE_INTS, classes.count, {positions}});
}

const Rule learning_rules[] = {
    LEARNING_RULE("ArrayFeatureExtractor", lower_extractor),
    LEARNING_RULE("CastMap", lower_cast_map),
    LEARNING_RULE("FeatureVectorizer", lower_feature_vectorizer),
    LEARNING_RULE("LinearClassifier", lower_classifier),
    LEARNING_RULE("LinearRegressor", lower_regressor),
    {"LabelEncoder", 1, 1, lower_label_encoder, .domain = "ai.onnx.ml"},
    {0},
};
