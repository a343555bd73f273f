/* ONNX Runtime's operators with quantised weights that are computed here in floats. */
#include "parser/lower/rewrite.h"

/* [directions, depth, 4 * hidden], with a scale and a zero point for each direction or column. */
static Value *emit_gate_weights(Rewrite *rewrite, int index, int scale_index) {
    static const int64_t swap_last[] = {0, 2, 1};
    Value *shape = INTS(rewrite, 0, 1, -1);
    Value *scale = EMIT(rewrite, "Reshape", rewrite_input(rewrite, scale_index), shape);
    Value *zero = EMIT(rewrite, "Reshape", rewrite_input(rewrite, scale_index + 1), shape);
    zero = rewrite_cast(rewrite, zero, ONNXRUN_FLOAT32);
    Value *weights = rewrite_cast(rewrite, rewrite_input(rewrite, index), ONNXRUN_FLOAT32);
    weights = EMIT(rewrite, "Mul", EMIT(rewrite, "Sub", weights, zero), scale);
    weights = EMIT(rewrite, "Transpose", weights);
    rewrite_set_ints(rewrite, "perm", COUNT_OF(swap_last), swap_last);
    return weights;
}

/* The inputs and states stay floats, so the result is closer to that of the original model. */
static void lower_lstm(Rewrite *rewrite) {
    enum { WEIGHTS = 1, RECURRENCE, FIRST_SCALE = 8, INPUT_COUNT = FIRST_SCALE + 4 };
    if (rewrite_expect_arity(rewrite, RECURRENCE + 1, INPUT_COUNT, 3)) {
        rewrite_set_input(rewrite, WEIGHTS, emit_gate_weights(rewrite, WEIGHTS, FIRST_SCALE));
        rewrite_set_input(rewrite, RECURRENCE,
                          emit_gate_weights(rewrite, RECURRENCE, FIRST_SCALE + 2));
        rewrite->node->input_count = (int)minimum(rewrite->node->input_count, FIRST_SCALE);
        rewrite->node->type = "LSTM";
        rewrite->node->domain = "";
    }
}

static void lower_bitsandbytes(Rewrite *rewrite) {
    bool transposes = rewrite_take_int(rewrite, "transB", 1) != 0;
    rewrite_take_int(rewrite, "training_mode", 0);
    rewrite_expect_arity(rewrite, 3, 3, 1);
    Value *weights =
        EMIT(rewrite, "DequantizeBnb4", rewrite_input(rewrite, 1), rewrite_input(rewrite, 2));
    rewrite_pass_attributes(rewrite);
    Value *y = EMIT(rewrite, "TransposedMatMul", rewrite_input(rewrite, 0), weights);
    rewrite_set_int(rewrite, "transB", transposes);
    rewrite_result(rewrite, 0, y);
}

const Rule microsoft_weight_rules[] = {
    MICROSOFT_RULE("DynamicQuantizeLSTM", lower_lstm),
    MICROSOFT_RULE("MatMulBnb4", lower_bitsandbytes),
    {0},
};
