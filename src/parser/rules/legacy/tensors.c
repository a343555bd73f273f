/* Older opsets of the operators on tensors in general. Mostly, attributes have become inputs. */
#include <math.h>

#include "onnx/onnx-ml.pb-c.h"
#include "parser/lower/rewrite.h"

/* An absent attribute changes nothing. */
static void list_to_input(Rewrite *rewrite, const char *name, int index) {
    Attribute list = rewrite_take(rewrite, name, ATTRIBUTE_INTS);
    if (list.ints && rewrite_input(rewrite, index)) {
        rewrite_fail(rewrite, "'%s' is given both as an attribute and as an input", name);
    } else if (list.ints) {
        rewrite_set_input(rewrite, index,
                          rewrite_constant(rewrite, ONNXRUN_INT64, 1, list.count, list.ints));
    }
}

/* An empty list means all axes, as no list does. */
static void axes_to_input(Rewrite *rewrite) {
    if (attribute_get(rewrite->node, "axes", ATTRIBUTE_INTS).count == 0) {
        rewrite_take(rewrite, "axes", ATTRIBUTE_INTS);
    }
    list_to_input(rewrite, "axes", 1);
}

static void lower_unsqueeze(Rewrite *rewrite) { list_to_input(rewrite, "axes", 1); }

static void lower_reshape(Rewrite *rewrite) { list_to_input(rewrite, "shape", 1); }

static void lower_slice(Rewrite *rewrite) {
    list_to_input(rewrite, "starts", 1);
    list_to_input(rewrite, "ends", 2);
    list_to_input(rewrite, "axes", 3);
}

static void lower_split(Rewrite *rewrite) {
    if (rewrite->opset == 1 && rewrite_input(rewrite, 1)) {
        rewrite_set_input(rewrite, 1,
                          rewrite_cast(rewrite, rewrite_input(rewrite, 1), ONNXRUN_INT64));
    }
    list_to_input(rewrite, "split", 1);
}

static void lower_pad(Rewrite *rewrite) {
    list_to_input(rewrite, rewrite->opset == 1 ? "paddings" : "pads", 1);
    float value = rewrite_take_float(rewrite, "value", 0);
    if (value != 0 || signbit(value)) {
        rewrite_set_input(rewrite, 2,
                          rewrite_number_like(rewrite, value, rewrite_input(rewrite, 0)));
    }
}

static void lower_top_k(Rewrite *rewrite) {
    Attribute k = rewrite_take(rewrite, "k", ATTRIBUTE_INT);
    if (k.count) {
        rewrite_set_input(rewrite, 1, INTS(rewrite, k.ints[0]));
    }
}

static void lower_dft(Rewrite *rewrite) {
    rewrite_set_input(rewrite, 2, rewrite_int(rewrite, rewrite_take_int(rewrite, "axis", 1)));
}

static void lower_concat(Rewrite *rewrite) {
    rewrite_set_int(rewrite, "axis", rewrite_take_int(rewrite, "axis", 1));
}

static void lower_scatter(Rewrite *rewrite) { rewrite->node->type = "ScatterElements"; }

static void lower_cast(Rewrite *rewrite) {
    const char *name = rewrite_take_text(rewrite, "to", "");
    const ProtobufCEnumValue *type = protobuf_c_enum_descriptor_get_value_by_name(
        &onnx__tensor_proto__data_type__descriptor, name);
    if (type) {
        rewrite_set_int(rewrite, "to", type->value);
    } else {
        rewrite_fail(rewrite, "'to' is '%.100s', which names no type", name);
    }
}

/* As many ones as `dimensions` has entries. */
static Value *emit_ones(Rewrite *rewrite, Value *dimensions) {
    Value *count = EMIT(rewrite, "Shape", dimensions);
    return EMIT(rewrite, "Expand", INTS(rewrite, 1), count);
}

static Value *emit_list_of_one(Rewrite *rewrite, Value *number) {
    Value *integer = rewrite_cast(rewrite, number, ONNXRUN_INT64);
    return EMIT(rewrite, "Reshape", integer, INTS(rewrite, 1));
}

/* Tile(input, tiles, axis) repeated along one axis. */
static void lower_tile(Rewrite *rewrite) {
    if (rewrite_input(rewrite, 2) && rewrite_expect(rewrite, 3, 3, 1)) {
        Value *input = rewrite_input(rewrite, 0);
        Value *ones = emit_ones(rewrite, EMIT(rewrite, "Shape", input));
        Value *tiles = emit_list_of_one(rewrite, rewrite_input(rewrite, 1));
        Value *axis = emit_list_of_one(rewrite, rewrite_input(rewrite, 2));
        Value *repeats = EMIT(rewrite, "ScatterElements", ones, axis, tiles);
        rewrite_result(rewrite, 0, EMIT(rewrite, "Tile", input, repeats));
    }
}

/* Gives input 1 trailing axes of size 1, so that its first axis lines up with `axis` of input 0.
 * Ranks are not known here: the planner folds these nodes away. */
static void align_second_input(Rewrite *rewrite, int64_t axis) {
    Value *first = rewrite_input(rewrite, 0);
    Value *second = rewrite_input(rewrite, 1);
    if (!first || !second) {
        return;
    }
    Value *ones = emit_ones(rewrite, rewrite_dimensions(rewrite, first, axis, INT64_MAX));
    Value *longer = rewrite_join(rewrite, EMIT(rewrite, "Shape", second), ones);
    Value *rank = EMIT(rewrite, "npu.Maximum", EMIT(rewrite, "Shape", ones), INTS(rewrite, 1));
    Value *shape = EMIT(rewrite, "Slice", longer, INTS(rewrite, 0), rank);
    rewrite_set_input(rewrite, 1, EMIT(rewrite, "Reshape", second, shape));
    rewrite_set_int(rewrite, "allowzero", 1);
}

/* Without an axis, the old broadcasting is a special case of NumPy's. */
static void lower_broadcast(Rewrite *rewrite) {
    bool broadcasts = rewrite_take_int(rewrite, "broadcast", 0) != 0;
    Attribute axis = rewrite_take(rewrite, "axis", ATTRIBUTE_INT);
    if (broadcasts && axis.count) {
        align_second_input(rewrite, axis.ints[0]);
    }
}

/* A list of slopes had one for each channel. */
static void lower_prelu(Rewrite *rewrite) {
    const Tensor *known = rewrite_initializer(rewrite, 1);
    if (known && known->rank == 1 && known->shape[0] > 1) {
        align_second_input(rewrite, 1);
    }
}

const Rule legacy_tensor_rules[] = {
    {"Add", 1, 6, lower_broadcast},
    {"And", 1, 6, lower_broadcast},
    {"Div", 1, 6, lower_broadcast},
    {"Equal", 1, 6, lower_broadcast},
    {"Gemm", 1, 6, lower_broadcast},
    {"Greater", 1, 6, lower_broadcast},
    {"Less", 1, 6, lower_broadcast},
    {"Mul", 1, 6, lower_broadcast},
    {"Or", 1, 6, lower_broadcast},
    {"Pow", 1, 6, lower_broadcast},
    {"Sub", 1, 6, lower_broadcast},
    {"Xor", 1, 6, lower_broadcast},
    {"PRelu", 1, 6, lower_prelu},

    {"ReduceL1", 1, 17, axes_to_input},
    {"ReduceL2", 1, 17, axes_to_input},
    {"ReduceLogSum", 1, 17, axes_to_input},
    {"ReduceLogSumExp", 1, 17, axes_to_input},
    {"ReduceMax", 1, 17, axes_to_input},
    {"ReduceMean", 1, 17, axes_to_input},
    {"ReduceMin", 1, 17, axes_to_input},
    {"ReduceProd", 1, 17, axes_to_input},
    {"ReduceSum", 1, 12, axes_to_input},
    {"ReduceSumSquare", 1, 17, axes_to_input},
    {"Squeeze", 1, 12, axes_to_input},

    {"Cast", 1, 5, lower_cast},
    {"Concat", 1, 3, lower_concat},
    {"DFT", 17, 19, lower_dft},
    {"Pad", 1, 10, lower_pad},
    {"Reshape", 1, 4, lower_reshape},
    {"Scatter", 9, NEWEST, lower_scatter, .only_form = true},
    {"Slice", 1, 9, lower_slice},
    {"Split", 1, 12, lower_split},
    {"Tile", 1, 5, lower_tile},
    {"TopK", 1, 9, lower_top_k},
    {"Unsqueeze", 1, 12, lower_unsqueeze},
    {0},
};
