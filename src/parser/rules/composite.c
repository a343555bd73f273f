/* Operators that are a few others put together. Fusion turns element-wise chains back into a pass,
 * and the planner folds what is computed from shapes. */
#include "parser/rules/composite.h"

#include <math.h>
#include <string.h>

static bool expect_variadic(Rewrite *rewrite) {
    int count = rewrite->node->input_count;
    return rewrite_expect(rewrite, (int)maximum(count, 1), count, 1);
}

static void lower_extreme(Rewrite *rewrite) {
    const char *type = strcmp(rewrite->node->type, "Min") == 0 ? "npu.Minimum" : "npu.Maximum";
    expect_variadic(rewrite);
    Value *result = rewrite_input(rewrite, 0);
    for (int index = 1; index < rewrite->node->input_count; index++) {
        result = EMIT(rewrite, type, result, rewrite_input(rewrite, index));
    }
    rewrite_result(rewrite, 0, result);
}

/* Sum and Mean. Halves are added in f32, where a partial sum neither rounds nor overflows. */
static void lower_sum(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    if (!expect_variadic(rewrite)) {
        return;
    }
    bool is_mean = strcmp(node->type, "Mean") == 0;
    bool widens = is_mean || node->input_count > 2;
    for (int index = 1; index < node->input_count; index++) {
        widens &= node->inputs[index]->type == node->inputs[0]->type;
    }
    Value *sum = NULL;
    for (int index = 0; index < node->input_count; index++) {
        Value *term = widens ? rewrite_widen(rewrite, node->inputs[index]) : node->inputs[index];
        sum = index == 0 ? term : EMIT(rewrite, "Add", sum, term);
    }
    if (is_mean) {
        sum = rewrite_with_number(rewrite, "Div", sum, node->input_count);
    }
    rewrite_result(rewrite, 0, widens ? rewrite_narrow(rewrite, sum, node->inputs[0]) : sum);
}

/* NULL if the attribute is absent. */
static Value *take_axes(Rewrite *rewrite) {
    Attribute axes = rewrite_take(rewrite, "axes", ATTRIBUTE_INTS);
    return axes.ints ? rewrite_constant(rewrite, ONNXRUN_INT64, 1, axes.count, axes.ints) : NULL;
}

/* The variance comes from centred values. */
static void lower_mean_variance(Rewrite *rewrite) {
    Value *axes = take_axes(rewrite);
    axes = axes ? axes : INTS(rewrite, 0, 2, 3);
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-9F);
    rewrite_expect(rewrite, 1, 1, 1);
    Value *x = rewrite_widen(rewrite, rewrite_input(rewrite, 0));
    Value *centred = EMIT(rewrite, "Sub", x, EMIT(rewrite, "ReduceMean", x, axes));
    Value *variance = EMIT(rewrite, "ReduceMean", EMIT(rewrite, "Mul", centred, centred), axes);
    Value *deviation = EMIT(rewrite, "Sqrt", variance);
    deviation = rewrite_with_number(rewrite, "Add", deviation, epsilon);
    Value *y = EMIT(rewrite, "Div", centred, deviation);
    rewrite_result(rewrite, 0, rewrite_narrow(rewrite, y, rewrite_input(rewrite, 0)));
}

/* Negative pads crop. Div rounds toward zero, which leaves the odd element at the end both ways. */
static void lower_center_crop_pad(Rewrite *rewrite) {
    Value *axes = take_axes(rewrite);
    rewrite_expect(rewrite, 2, 2, 1);
    Value *x = rewrite_input(rewrite, 0);
    Value *sizes = EMIT(rewrite, "Shape", x);
    sizes = axes ? EMIT(rewrite, "Gather", sizes, axes) : sizes;
    Value *wanted = rewrite_cast(rewrite, rewrite_input(rewrite, 1), ONNXRUN_INT64);
    wanted = EMIT(rewrite, "Reshape", wanted, EMIT(rewrite, "Shape", sizes));
    Value *total = EMIT(rewrite, "Sub", wanted, sizes);
    Value *before = EMIT(rewrite, "Div", total, rewrite_int(rewrite, 2));
    Value *pads = rewrite_join(rewrite, before, EMIT(rewrite, "Sub", total, before));
    rewrite_result(rewrite, 0, EMIT(rewrite, "Pad", x, pads, NULL, axes));
}

/* w[n] = terms[0] + terms[1] cos(2 pi n / N) + terms[2] cos(4 pi n / N) + ..., in f64. */
static void lower_window(Rewrite *rewrite, const double *terms, int count) {
    bool periodic = rewrite_take_int(rewrite, "periodic", 1) != 0;
    int64_t type = rewrite_take_int(rewrite, "output_datatype", ONNXRUN_FLOAT32);
    rewrite_expect(rewrite, 1, 1, 1);
    Value *size = rewrite_cast(rewrite, rewrite_input(rewrite, 0), ONNXRUN_FLOAT64);
    Value *one = rewrite_number_like(rewrite, 1, size);
    Value *positions = EMIT(rewrite, "Range", rewrite_number_like(rewrite, 0, size), size, one);
    Value *period = periodic ? size : EMIT(rewrite, "Sub", size, one);
    Value *turns = EMIT(rewrite, "Div", positions, period);
    Value *window = rewrite_number_like(rewrite, terms[0], size);
    for (int index = 1; index < count; index++) {
        Value *angle = rewrite_with_number(rewrite, "Mul", turns, 2 * M_PI * index);
        Value *wave =
            rewrite_with_number(rewrite, "Mul", EMIT(rewrite, "Cos", angle), terms[index]);
        window = EMIT(rewrite, "Add", window, wave);
    }
    window = EMIT(rewrite, "Cast", window);
    rewrite_set_int(rewrite, "to", type);
    rewrite_result(rewrite, 0, window);
}

static void lower_hann(Rewrite *rewrite) { lower_window(rewrite, (double[]){0.5, -0.5}, 2); }

static void lower_hamming(Rewrite *rewrite) {
    double terms[] = {25.0 / 46, -21.0 / 46};
    if (rewrite->opset >= 29) {
        terms[0] = rewrite_take_float(rewrite, "alpha", 0.54F);
        terms[1] = -rewrite_take_float(rewrite, "beta", 0.46F);
    }
    lower_window(rewrite, terms, 2);
}

static void lower_blackman(Rewrite *rewrite) {
    lower_window(rewrite, (double[]){0.42, -0.5, 0.08}, 3);
}

/* A depthwise Conv over the past state, or zeros, followed by the input. */
void emit_causal_conv(Rewrite *rewrite, Value *x, Value *past, Value **results) {
    const char *activation = rewrite_take_text(rewrite, "activation", "none");
    bool swishes = strcmp(activation, "silu") == 0 || strcmp(activation, "swish") == 0;
    if (!swishes && strcmp(activation, "none") != 0) {
        rewrite_fail(rewrite, "'activation' is '%.100s', not none, silu or swish", activation);
    }
    int64_t dilation = rewrite_take_int(rewrite, "dilation", 1);
    if (dilation < 1 || dilation > INT32_MAX) {
        rewrite_fail(rewrite, "'dilation' must be positive, and under 2^31");
    }
    rewrite_expect(rewrite, 2, 4, 2);
    Value *weight = rewrite_input(rewrite, 1);
    Value *time_axis = INTS(rewrite, 2);
    Value *taps = rewrite_dimensions(rewrite, weight, 2, 3);
    Value *history = EMIT(rewrite, "Sub", taps, INTS(rewrite, 1));
    history = EMIT(rewrite, "Mul", history, INTS(rewrite, dilation));
    Value *padded = NULL;
    if (past) {
        Value *shape = rewrite_join(rewrite, rewrite_dimensions(rewrite, x, 0, 2), history);
        past = EMIT(rewrite, "Reshape", past, shape); /* refuses a state of another length */
        rewrite_set_int(rewrite, "allowzero", 1);
        padded = EMIT(rewrite, "Concat", past, x);
        rewrite_set_int(rewrite, "axis", 2);
    } else {
        Value *pads = rewrite_join(rewrite, history, INTS(rewrite, 0));
        padded = EMIT(rewrite, "Pad", x, pads, NULL, time_axis);
    }
    /* Conv refuses an input that is shorter than its window, unless it is empty. */
    Value *length = rewrite_dimensions(rewrite, x, 2, 3);
    Value *end = EMIT(rewrite, "Mul", EMIT(rewrite, "Sign", length), INTS(rewrite, INT64_MAX));
    Value *read = EMIT(rewrite, "Slice", padded, INTS(rewrite, 0), end, time_axis);
    Value *y = EMIT(rewrite, "Conv", read, weight, rewrite_input(rewrite, 2));
    rewrite_set_ints(rewrite, "dilations", 1, &dilation);
    rewrite_set_int(rewrite, "depthwise", 1);
    results[0] = swishes ? EMIT(rewrite, "Swish", y) : y;
    results[1] = EMIT(rewrite, "Slice", padded, length, INTS(rewrite, INT64_MAX), time_axis);
}

static void lower_causal_conv(Rewrite *rewrite) {
    Value *results[2];
    emit_causal_conv(rewrite, rewrite_input(rewrite, 0), rewrite_input(rewrite, 3), results);
    rewrite_result(rewrite, 1, results[1]);
    rewrite_result(rewrite, 0, results[0]);
}

const Rule composite_rules[] = {
    {"Min", 1, NEWEST, lower_extreme, .only_form = true},
    {"Max", 1, NEWEST, lower_extreme, .only_form = true},
    {"Sum", 1, NEWEST, lower_sum, .only_form = true},
    {"Mean", 1, NEWEST, lower_sum, .only_form = true},
    {"MeanVarianceNormalization", 9, NEWEST, lower_mean_variance, .only_form = true},
    {"CenterCropPad", 18, NEWEST, lower_center_crop_pad, .only_form = true},
    {"HannWindow", 17, NEWEST, lower_hann, .only_form = true},
    {"HammingWindow", 17, NEWEST, lower_hamming, .only_form = true},
    {"BlackmanWindow", 17, NEWEST, lower_blackman, .only_form = true},
    {"CausalConvWithState", 27, NEWEST, lower_causal_conv, .only_form = true},
    {0},
};
