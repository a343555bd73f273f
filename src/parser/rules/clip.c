/* Lowers Clip as the ONNX parser plugin of Huawei's CANN does, into ClipByValue, Minimum or
 * Maximum.
 *
 * In three cases the plugin breaks valid models. There the default follows ONNX, and cann_strict
 * follows the plugin: no bounds at all, an old Clip of a type other than f32, and other opsets. */
#include "parser/lower/rewrite.h"

enum { FIRST_CANN_OPSET = 8, FIRST_WITH_BOUND_INPUTS = 11, LAST_CANN_OPSET = 18 };

#define DEFAULT_BOUND 3.402823e38F

/* Unlike CANN's operators, Clip never broadcasts x: the attribute has them check that. */
static Value *emit_clamp(Rewrite *rewrite, Value *x, Value *low, Value *high) {
    Value *clamped = low && high ? EMIT(rewrite, "npu.ClipByValue", x, low, high)
                     : low       ? EMIT(rewrite, "npu.Maximum", x, low)
                                 : EMIT(rewrite, "npu.Minimum", x, high);
    rewrite_set_int(rewrite, "scalar_bounds", 1);
    return clamped;
}

static Value *emit_cast(Rewrite *rewrite, Value *x, DataType type, const char *suffix) {
    Value *cast = rewrite_cast(rewrite, x, type);
    rewrite_name(rewrite, suffix);
    return cast;
}

static void lower_with_attributes(Rewrite *rewrite) {
    float low = rewrite_take_float(rewrite, "min", -DEFAULT_BOUND);
    float high = rewrite_take_float(rewrite, "max", DEFAULT_BOUND);
    if (!rewrite_expect(rewrite, 1, 1, 1)) {
        return;
    }
    Value *x = rewrite_input(rewrite, 0);
    DataType type = rewrite->cann_strict ? ONNXRUN_FLOAT32 : x->type;
    DataType working = type_in(type, TYPES_SINGLE_OR_HALF) ? ONNXRUN_FLOAT32 : type;
    /* Where the type is unknown, the bounds take that of x instead. Rounding is monotone, so for
     * f16 this gives the same bits as clipping in f32. */
    if (type != ONNXRUN_UNDEFINED) {
        x = emit_cast(rewrite, x, working, "cast");
    }
    Value *low_bound = rewrite_number_like(rewrite, low, x);
    Value *high_bound = rewrite_number_like(rewrite, high, x);
    Value *y = emit_clamp(rewrite, x, low_bound, high_bound);
    rewrite_result(rewrite, 0, type == working ? y : emit_cast(rewrite, y, type, "cast_back"));
}

static void check_bound(Rewrite *rewrite, const char *role, const Value *bound) {
    if (bound && bound->constant && tensor_count(&bound->constant->tensor) != 1) {
        rewrite_fail(rewrite,
                     "%s ('%.200s') must be a scalar or have one element, but has shape %s", role,
                     bound->name, shape_text(&bound->constant->tensor).text);
    }
}

static void lower_with_inputs(Rewrite *rewrite) {
    Value *x = rewrite_input(rewrite, 0);
    Value *low = rewrite_input(rewrite, 1);
    Value *high = rewrite_input(rewrite, 2);
    rewrite_expect(rewrite, 1, 3, 1);
    check_bound(rewrite, "min", low);
    check_bound(rewrite, "max", high);
    if (!low && !high && rewrite->cann_strict) {
        rewrite_fail(rewrite, "min or max must be given for CANN's parser");
    }
    rewrite_result(rewrite, 0, low || high ? emit_clamp(rewrite, x, low, high) : x);
}

static void lower_clip(Rewrite *rewrite) {
    int opset = rewrite->opset;
    if (rewrite->cann_strict && (opset < FIRST_CANN_OPSET || opset > LAST_CANN_OPSET)) {
        rewrite_fail(rewrite, "opset %d is outside %d to %d, which CANN's parser accepts", opset,
                     FIRST_CANN_OPSET, LAST_CANN_OPSET);
    } else if (opset < FIRST_WITH_BOUND_INPUTS) {
        lower_with_attributes(rewrite);
    } else {
        lower_with_inputs(rewrite);
    }
}

const Rule clip_rules[] = {{"Clip", 1, NEWEST, lower_clip, .only_form = true}, {0}};
