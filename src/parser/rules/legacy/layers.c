/* Older opsets of the layers of networks, whose defaults or meanings have changed. */
#include <string.h>

#include "parser/lower/rewrite.h"

/* The input was coerced to two dimensions. The operator does that itself when it is told to, so
 * that the usual case, the last axis, stays one node that passes can match. */
static void lower_softmax(Rewrite *rewrite) {
    int64_t axis = rewrite_take_int(rewrite, "axis", 1);
    rewrite_set_int(rewrite, "axis", axis);
    if (axis != -1) {
        rewrite_set_int(rewrite, "through_last", 1);
    }
}

static void lower_selu(Rewrite *rewrite) {
    rewrite_set_float(rewrite, "alpha", rewrite_take_float(rewrite, "alpha", 1.6732F));
    rewrite_set_float(rewrite, "gamma", rewrite_take_float(rewrite, "gamma", 1.0507F));
}

/* Which outputs are named has always said the same. */
static void lower_recurrent(Rewrite *rewrite) { rewrite_take_int(rewrite, "output_sequence", 0); }

static void lower_lp_pool(Rewrite *rewrite) {
    float p = rewrite_take_float(rewrite, "p", 2);
    if (p >= 1 && p <= INT16_MAX && p == (float)(int)p) {
        rewrite_set_int(rewrite, "p", (int)p);
    } else {
        rewrite_unsupported(rewrite, "'p' is %g, but only positive whole numbers are supported", p);
    }
}

static void lower_roi_align(Rewrite *rewrite) {
    const char *name = "coordinate_transformation_mode";
    rewrite_set_text(rewrite, name, rewrite_take_text(rewrite, name, "output_half_pixel"));
}

/* "bilinear" and "bicubic" lost their prefix when they came to mean any rank. */
static void rename_mode(Rewrite *rewrite) {
    const char *mode = attribute_text(rewrite->node, "mode", "");
    if (strcmp(mode, "bilinear") == 0 || strcmp(mode, "bicubic") == 0) {
        rewrite_set_text(rewrite, "mode", mode + strlen("bi"));
    }
}

static Value *emit_resize(Rewrite *rewrite, Value *x, Value *scales, const char *mode,
                          const char *rounding) {
    Value *resized = EMIT(rewrite, "Resize", x, NULL, scales);
    rewrite_set_text(rewrite, "mode", mode);
    rewrite_set_text(rewrite, "coordinate_transformation_mode", "asymmetric");
    rewrite_set_text(rewrite, "nearest_mode", rounding);
    return resized;
}

static bool may_shrink(const Value *scales) {
    const Tensor *known = scales->constant ? &scales->constant->tensor : NULL;
    if (!known || known->type != ONNXRUN_FLOAT32 || tensor_count(known) > MAX_RANK) {
        return true;
    }
    bool shrinks = false;
    for (int64_t axis = 0; axis < tensor_count(known); axis++) {
        shrinks |= ((const float *)known->data)[axis] < 1;
    }
    return shrinks;
}

/* The nearest element was found by rounding down along axes that grow, and up along the others. */
static void lower_resize(Rewrite *rewrite) {
    rename_mode(rewrite);
    const char *mode = rewrite_take_text(rewrite, "mode", "nearest");
    if (!rewrite_expect(rewrite, 2, 2, 1)) {
        return;
    }
    Value *x = rewrite_input(rewrite, 0);
    Value *scales = rewrite_input(rewrite, 1);
    if (strcmp(rewrite->node->type, "Resize") == 0 && strcmp(mode, "nearest") == 0 &&
        may_shrink(scales)) {
        Value *one = rewrite_float(rewrite, 1);
        x = emit_resize(rewrite, x, EMIT(rewrite, "npu.Minimum", scales, one), mode, "ceil");
        scales = EMIT(rewrite, "npu.Maximum", scales, one);
    }
    rewrite_result(rewrite, 0, emit_resize(rewrite, x, scales, mode, "floor"));
}

static void lower_upsample_attributes(Rewrite *rewrite) {
    Attribute scales = rewrite_take(rewrite, "scales", ATTRIBUTE_FLOATS);
    float image_scales[] = {1, 1, rewrite_take_float(rewrite, "height_scale", 0),
                            rewrite_take_float(rewrite, "width_scale", 0)};
    if (!scales.floats) {
        scales = (Attribute){.count = COUNT_OF(image_scales), .floats = image_scales};
    }
    rewrite_set_input(rewrite, 1, rewrite_floats(rewrite, scales));
}

static bool is_false(const Value *value) {
    const Tensor *known = value->constant ? &value->constant->tensor : NULL;
    return known && known->type == ONNXRUN_BOOL && tensor_count(known) == 1 &&
           !*(const uint8_t *)known->data;
}

/* Unless it may be training, Dropout copies. Before opset 7, `is_test` was left to the runtime to
 * set, so a file's says nothing. The mask had the type of the data before opset 10. */
static void lower_dropout(Rewrite *rewrite) {
    const Value *training = rewrite_input(rewrite, 2);
    if (training && !is_false(training)) {
        return;
    }
    rewrite_take_int(rewrite, "is_test", 1);
    rewrite_take_int(rewrite, "seed", 0);
    rewrite_take_float(rewrite, "ratio", 0);
    rewrite_expect(rewrite, 1, 3, 2);
    Value *data = rewrite_input(rewrite, 0);
    rewrite_result(rewrite, 0, data);
    if (rewrite_needs(rewrite, 1)) {
        Value *one = rewrite->opset < 10
                         ? rewrite_number_like(rewrite, 1, data)
                         : rewrite_constant(rewrite, ONNXRUN_BOOL, 0, 1, &(uint8_t){1});
        rewrite_result(rewrite, 1, EMIT(rewrite, "Expand", one, EMIT(rewrite, "Shape", data)));
    }
}

/* With spatial = 0, each element of a sample is a channel of its own. */
static void normalize_each_activation(Rewrite *rewrite) {
    enum { INPUT_COUNT = 5 };
    Value *x = rewrite_input(rewrite, 0);
    Value *flat[INPUT_COUNT] = {EMIT(rewrite, "Flatten", x)};
    for (int index = 1; index < INPUT_COUNT; index++) {
        flat[index] = EMIT(rewrite, "Reshape", rewrite_input(rewrite, index), INTS(rewrite, -1));
    }
    Value *y = rewrite_emit(rewrite, "BatchNormalization", INPUT_COUNT, flat);
    rewrite_pass_attributes(rewrite);
    rewrite_result(rewrite, 0, EMIT(rewrite, "Reshape", y, EMIT(rewrite, "Shape", x)));
}

/* The saved statistics are those of the batch, which the running ones become without momentum. */
static void train_with_saved_statistics(Rewrite *rewrite) {
    enum { INPUT_COUNT = 5, OUTPUT_COUNT = 5 };
    if (!rewrite_expect_arity(rewrite, INPUT_COUNT, INPUT_COUNT, OUTPUT_COUNT)) {
        return;
    }
    Value *results[OUTPUT_COUNT];
    results[0] = rewrite_emit(rewrite, "BatchNormalization", INPUT_COUNT, rewrite->node->inputs);
    results[1] = rewrite_next_output(rewrite);
    results[2] = rewrite_next_output(rewrite);
    rewrite_pass_attributes(rewrite);
    rewrite_set_int(rewrite, "training_mode", 1);
    rewrite_emit(rewrite, "BatchNormalization", INPUT_COUNT, rewrite->node->inputs);
    results[3] = rewrite_next_output(rewrite);
    results[4] = rewrite_next_output(rewrite);
    rewrite_set_float(rewrite, "momentum", 0);
    rewrite_set_int(rewrite, "training_mode", 1);
    for (int index = 0; index < OUTPUT_COUNT; index++) {
        rewrite_result(rewrite, index, results[index]);
    }
}

/* More outputs than one meant training. The last two, the saved statistics, no longer exist. */
static void lower_batch_normalization(Rewrite *rewrite) {
    Node *node = rewrite->node;
    bool is_test = rewrite_take_int(rewrite, "is_test", 0) != 0;
    bool is_spatial = rewrite_take_int(rewrite, "spatial", 1) != 0;
    bool training = false;
    for (int index = 1; index < node->output_count; index++) {
        training |= node->outputs[index] && !is_test;
    }
    if (training && is_spatial && (rewrite_needs(rewrite, 3) || rewrite_needs(rewrite, 4))) {
        train_with_saved_statistics(rewrite);
        return;
    }
    int kept = training && is_spatial ? 3 : 1;
    for (; node->output_count > kept; node->output_count--) {
        if (rewrite_needs(rewrite, node->output_count - 1)) {
            rewrite_unsupported(rewrite, "output %d of opset %d is not supported in this mode",
                                node->output_count - 1, rewrite->opset);
        }
    }
    if (training) {
        rewrite_set_int(rewrite, "training_mode", 1);
    }
    /* MXNet wrote spatial = 0 on ordinary layers. */
    const Tensor *known = rewrite_initializer(rewrite, 1);
    if (!is_spatial && !(known && known->rank == 1)) {
        normalize_each_activation(rewrite);
    }
}

/* The scale and the bias were per group, and are now per channel. */
static void lower_group_normalization(Rewrite *rewrite) {
    int64_t groups = attribute_int(rewrite->node, "num_groups", 0);
    Value *x = rewrite_input(rewrite, 0);
    if (groups < 1 || !x || !rewrite_input(rewrite, 1) || !rewrite_input(rewrite, 2)) {
        return;
    }
    Value *channels = rewrite_dimensions(rewrite, x, 1, 2);
    Value *group_size = EMIT(rewrite, "Div", channels, INTS(rewrite, groups));
    for (int index = 1; index <= 2; index++) {
        Value *column =
            EMIT(rewrite, "Reshape", rewrite_input(rewrite, index), INTS(rewrite, groups, 1));
        Value *matrix = EMIT(rewrite, "Expand", column, group_size);
        rewrite_set_input(rewrite, index, EMIT(rewrite, "Reshape", matrix, INTS(rewrite, -1)));
    }
}

const Rule legacy_layer_rules[] = {
    {"BatchNormalization", 1, 13, lower_batch_normalization},
    {"Dropout", 1, NEWEST, lower_dropout},
    {"GlobalLpPool", 1, 1, lower_lp_pool},
    {"GridSample", 1, 19, rename_mode},
    {"GroupNormalization", 18, 20, lower_group_normalization},
    {"GRU", 1, 6, lower_recurrent},
    {"Hardmax", 1, 12, lower_softmax},
    {"LogSoftmax", 1, 12, lower_softmax},
    {"LpPool", 1, 1, lower_lp_pool},
    {"LSTM", 1, 6, lower_recurrent},
    {"Resize", 10, 10, lower_resize},
    {"RNN", 1, 6, lower_recurrent},
    {"RoiAlign", 10, 15, lower_roi_align},
    {"Selu", 1, 5, lower_selu},
    {"Softmax", 1, 12, lower_softmax},
    {"Upsample", 1, 8, lower_upsample_attributes},
    {"Upsample", 1, NEWEST, lower_resize, .only_form = true},
    {0},
};
