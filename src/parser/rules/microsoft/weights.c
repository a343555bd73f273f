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

/* Codes that share bytes along the last axis, with the low bits first. */
static Value *emit_unpacked(Rewrite *rewrite, Value *bytes, int bits) {
    const uint8_t shifts[] = {0, bits, 2 * bits, 3 * bits};
    if (bits == 8) {
        return bytes;
    }
    Value *outer = rewrite_dimensions(rewrite, bytes, 0, -1);
    Value *length = rewrite_dimension(rewrite, bytes, -1);
    length = EMIT(rewrite, "Mul", length, INTS(rewrite, 8 / bits));
    Value *codes = EMIT(rewrite, "Unsqueeze", bytes, INTS(rewrite, -1));
    codes = EMIT(rewrite, "BitShift", codes,
                 rewrite_constant(rewrite, ONNXRUN_UINT8, 1, 8 / bits, shifts));
    rewrite_set_text(rewrite, "direction", "RIGHT");
    codes = rewrite_with_number(rewrite, "BitwiseAnd", codes, (1 << bits) - 1);
    codes = EMIT(rewrite, "Reshape", codes, rewrite_join(rewrite, outer, length));
    rewrite_set_int(rewrite, "allowzero", 1);
    return codes;
}

/* Without any, they lie in the middle of the range. The last byte of a row may be half empty. */
static Value *emit_unpacked_zeros(Rewrite *rewrite, Value *zeros, Value *scales, int bits) {
    if (!zeros) {
        Value *middle = rewrite_constant(rewrite, ONNXRUN_UINT8, 0, 1, &(uint8_t){1 << (bits - 1)});
        return EMIT(rewrite, "Expand", middle, EMIT(rewrite, "Shape", scales));
    }
    zeros = emit_unpacked(rewrite, zeros, bits);
    Value *start = INTS(rewrite, 0);
    Value *end = rewrite_dimension(rewrite, scales, -1);
    return EMIT(rewrite, "Slice", zeros, start, end, INTS(rewrite, -1));
}

/* Only the rows that are asked for are dequantised. */
static void lower_gather(Rewrite *rewrite) {
    enum { CODES, INDICES, SCALES, ZEROS };
    const Tensor *table = rewrite_initializer(rewrite, CODES);
    int64_t bits = rewrite_take_int(rewrite, "bits", 4);
    int64_t block_size = rewrite_take_int(rewrite, "block_size", 128);
    int64_t axis = rewrite_take_int(rewrite, "quantize_axis", 1);
    rewrite_expect_int(rewrite, "gather_axis", 0);
    rewrite_expect(rewrite, ZEROS, ZEROS + 1, 1);
    if (!table || table->rank < 2 || (axis != -1 && axis != table->rank - 1) ||
        (bits != 2 && bits != 4 && bits != 8)) {
        rewrite_fail(rewrite, "it needs a constant table of 2, 4 or 8 bits, with its blocks along "
                              "the last of several axes");
        return;
    }
    Value *rows[ZEROS + 1] = {0};
    for (int index = CODES; index <= ZEROS; index++) {
        if (index != INDICES && rewrite_input(rewrite, index)) {
            rows[index] = EMIT(rewrite, "Gather", rewrite_input(rewrite, index),
                               rewrite_input(rewrite, INDICES));
        }
    }
    if (table->type == ONNXRUN_UINT8) {
        rows[CODES] = emit_unpacked(rewrite, rows[CODES], (int)bits);
        rows[ZEROS] = emit_unpacked_zeros(rewrite, rows[ZEROS], rows[SCALES], (int)bits);
    }
    Value *result = EMIT(rewrite, "DequantizeLinear", rows[CODES], rows[SCALES], rows[ZEROS]);
    rewrite_set_int(rewrite, "axis", -1);
    rewrite_set_int(rewrite, "block_size", block_size);
    rewrite_result(rewrite, 0, result);
}

const Rule microsoft_weight_rules[] = {
    MICROSOFT_RULE("DynamicQuantizeLSTM", lower_lstm),
    MICROSOFT_RULE("GatherBlockQuantized", lower_gather),
    {0},
};
