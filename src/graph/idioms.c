/* Nodes and short runs of nodes that many rules need. */
#include "graph/builder.h"

Value *rewrite_number_like(Rewrite *rewrite, double number, Value *model) {
    DataType type = model ? model->type : ONNXRUN_UNDEFINED;
    if (type == ONNXRUN_FLOAT32) {
        return rewrite_float(rewrite, (float)number);
    }
    Value *wide = rewrite_constant(rewrite, ONNXRUN_FLOAT64, 0, 1, &number);
    return type == ONNXRUN_FLOAT64 ? wide : EMIT(rewrite, "CastLike", wide, model);
}

Value *rewrite_with_number(Rewrite *rewrite, const char *type, Value *value, double number) {
    return EMIT(rewrite, type, value, rewrite_number_like(rewrite, number, value));
}

Value *rewrite_floats(Rewrite *rewrite, Attribute list) {
    return rewrite_constant(rewrite, ONNXRUN_FLOAT32, 1, list.count, list.floats);
}

Value *rewrite_rows(Rewrite *rewrite, Value *value, DataType type) {
    Value *rows = EMIT(rewrite, "Flatten", value);
    rewrite_set_int(rewrite, "axis", -1);
    return rewrite_cast(rewrite, rows, type);
}

Value *rewrite_dimension(Rewrite *rewrite, Value *value, int axis) {
    return EMIT(rewrite, "Gather", EMIT(rewrite, "Shape", value), INTS(rewrite, axis));
}

Value *rewrite_positions(Rewrite *rewrite, Value *value, int axis) {
    Value *size = EMIT(rewrite, "Squeeze", rewrite_dimension(rewrite, value, axis));
    return EMIT(rewrite, "Range", rewrite_int(rewrite, 0), size, rewrite_int(rewrite, 1));
}

Value *rewrite_dimensions(Rewrite *rewrite, Value *value, int64_t begin, int64_t end) {
    Value *dimensions = EMIT(rewrite, "Shape", value);
    rewrite_set_int(rewrite, "start", begin);
    rewrite_set_int(rewrite, "end", end);
    return dimensions;
}

Value *rewrite_join(Rewrite *rewrite, Value *first, Value *second) {
    Value *joined = EMIT(rewrite, "Concat", first, second);
    rewrite_set_int(rewrite, "axis", 0);
    return joined;
}

Value *rewrite_cast(Rewrite *rewrite, Value *value, DataType type) {
    Value *cast = EMIT(rewrite, "Cast", value);
    rewrite_set_int(rewrite, "to", type);
    return cast;
}

static bool is_half(const Value *value) {
    return value && (value->type == ONNXRUN_FLOAT16 || value->type == ONNXRUN_BFLOAT16);
}

Value *rewrite_widen(Rewrite *rewrite, Value *value) {
    return is_half(value) ? rewrite_cast(rewrite, value, ONNXRUN_FLOAT32) : value;
}

Value *rewrite_narrow(Rewrite *rewrite, Value *result, const Value *original) {
    return is_half(original) ? rewrite_cast(rewrite, result, original->type) : result;
}
