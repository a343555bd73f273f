/* Cast, CastLike and BitCast. */
#include <string.h>

#include "kernels/copy/convert.h"
#include "ops/elementwise/formula.h"
#include "ops/elementwise/text.h"

enum { CAST_TYPES = TYPES_REAL | TYPE_BIT(STRING), BIT_CAST_TYPES = TYPES_REAL | TYPES_COMPLEX };

/* The state is the conversion's options. */
static Status infer_cast(Call *call) {
    if (call->input_count == 1) {
        TRY(call_type_attribute(call, "to", ONNXRUN_UNDEFINED, CAST_TYPES,
                                &call->outputs[0]->type));
    }
    int mode = 0;
    TRY(call_choice(call, "round_mode", "up|down|nearest", &mode));
    int options = (const int[]){0, CONVERT_ROUND_DOWN, CONVERT_ROUND_NEAREST}[mode];
    options |= attribute_int(call->node, "saturate", 1) ? 0 : CONVERT_NO_SATURATION;
    *(int *)call->state = options;
    return infer_same_shape(call);
}

static bool express_cast(const Call *call, Expression *expression) {
    DataType from = call->inputs[0]->type;
    DataType to = call->outputs[0]->type;
    if (from == to || from == ONNXRUN_STRING || to == ONNXRUN_STRING) {
        return false;
    }
    int result = expression_cast(expression, expression_input(expression, 0, from), to);
    expression->terms[result].options = *(const int *)call->state;
    return true;
}

static bool view_same_bits(const Call *call, int output, int64_t *offset) {
    memcpy(call->outputs[output]->strides, call->inputs[0]->strides, sizeof(int64_t[MAX_RANK]));
    *offset = 0;
    return true;
}

static bool view_if_same_type(const Call *call, int output, int64_t *offset) {
    return call->inputs[0]->type == call->outputs[0]->type && view_same_bits(call, output, offset);
}

static Status run_cast(Call *call) { return cast_text(call, *(const int *)call->state); }

static Status infer_bit_cast(Call *call) {
    DataType from = call->inputs[0]->type;
    DataType *to = &call->outputs[0]->type;
    TRY(call_type_attribute(call, "to", ONNXRUN_UNDEFINED, BIT_CAST_TYPES, to));
    if (type_facts[from].bits != type_facts[*to].bits) {
        return call_fail(call, "%s and %s differ in width", type_name(from), type_name(*to));
    }
    return infer_same_shape(call);
}

/* A bool must be 0 or 1, whatever byte it came from. */
static bool express_bit_cast(const Call *call, Expression *expression) {
    if (call->outputs[0]->type != ONNXRUN_BOOL) {
        return false;
    }
    int x = formula_input(call, expression, 0);
    if (call->inputs[0]->type == ONNXRUN_FLOAT8_E8M0) {
        x = formula_with_number(expression, MAP_SUBTRACT, x, 0x1p-127); /* what a zero byte means */
    }
    return formula_finish(call, expression, x);
}

static DataType target_type(const Node *node, int output) {
    (void)output;
    return attribute_type(node, "to", ONNXRUN_UNDEFINED);
}

const Operator cast_operators[] = {
    {.name = "Cast",
     .since = 1,
     .signature = "T->N",
     .types = {CAST_TYPES},
     .attributes = "to:int! saturate:int round_mode:string",
     .state_size = sizeof(int),
     .output_type = target_type,
     .infer = infer_cast,
     .express = express_cast,
     .view = view_if_same_type,
     .run = run_cast},
    {.name = "CastLike",
     .since = 15,
     .signature = "T,U->U",
     .types = {CAST_TYPES, CAST_TYPES},
     .attributes = "saturate:int round_mode:string",
     .state_size = sizeof(int),
     .infer = infer_cast,
     .express = express_cast,
     .view = view_if_same_type,
     .run = run_cast},
    {.name = "BitCast",
     .since = 26,
     .signature = "T->N",
     .types = {BIT_CAST_TYPES},
     .attributes = "to:int!",
     .output_type = target_type,
     .infer = infer_bit_cast,
     .express = express_bit_cast,
     .view = view_same_bits},
    {0},
};
