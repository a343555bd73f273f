/* ONNX Runtime's operators with quantised weights that are computed here in floats. */
#include "parser/lower/rewrite.h"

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
    MICROSOFT_RULE("MatMulBnb4", lower_bitsandbytes),
    {0},
};
