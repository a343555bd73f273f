/* RNN, GRU, LSTM and ONNX Runtime's DynamicQuantizeLSTM: their shapes. cell.c has the formulas,
 * weights.c the packing, and walk.c the time loop. */
#include "engines/copy/copy.h"
#include "ops/recurrent/walk.h"

static Status read_sizes(const Call *call, Recurrence *shape) {
    TRY(call_expect_rank(call, IN_X, 3, 3));
    TRY(call_expect_rank(call, IN_RECURRENCE, 3, 3));
    int direction = FORWARD;
    TRY(call_choice(call, "direction", "forward|reverse|bidirectional", &direction));
    int64_t layout = attribute_int(call->node, "layout", 0);
    if (layout != 0 && layout != 1) {
        return call_fail(call, "layout is %" PRId64 ", but must be 0 or 1", layout);
    }
    const Tensor *x = call->inputs[IN_X];
    *shape = (Recurrence){
        .direction = direction,
        .batch_first = layout,
        .direction_count = direction == BIDIRECTIONAL ? 2 : 1,
        .gate_count = cell_gate_count(call->op->variant),
        .length = x->shape[layout],
        .batch = x->shape[1 - layout],
        .features = x->shape[2],
        .units = call->inputs[IN_RECURRENCE]->shape[gates_are_quantized(call->node) ? 1 : 2],
        .kernel = gemm_plain_kernel(call->runtime->kernels, x->type)};
    int64_t stated = attribute_int(call->node, "hidden_size", shape->units);
    if (stated != shape->units) {
        return call_fail(call, "hidden_size is %" PRId64 ", but R has shape %s", stated,
                         shape_text(call->inputs[IN_RECURRENCE]).text);
    }
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    Recurrence *shape = call->state;
    TRY(read_sizes(call, shape));
    bool is_lstm = call->op->variant == CELL_LSTM;
    int64_t directions = shape->direction_count;
    int64_t units = shape->units;
    int64_t sums = shape->gate_count * units;
    int64_t state[] = {directions, directions, units};
    state[!shape->batch_first] = shape->batch;
    TRY(gates_check(call, 0, directions, sums, shape->features));
    TRY(gates_check(call, 1, directions, sums, units));
    TRY(call_expect_shape(call, IN_BIAS, 2, (int64_t[]){directions, 2 * sums}));
    TRY(call_expect_shape(call, IN_LENGTHS, 1, &shape->batch));
    TRY(call_expect_shape(call, IN_HIDDEN, 3, state));
    if (is_lstm) {
        TRY(call_expect_shape(call, IN_CELL, 3, state));
        TRY(call_expect_shape(call, IN_PEEPHOLES, 2,
                              (int64_t[]){directions, PEEPHOLE_COUNT * units}));
    }
    if (call->outputs[OUT_Y]) {
        tensor_set_shape(call->outputs[OUT_Y], 4,
                         shape->batch_first
                             ? (int64_t[]){shape->batch, shape->length, directions, units}
                             : (int64_t[]){shape->length, directions, shape->batch, units});
    }
    for (int index = OUT_HIDDEN; index < call->output_count; index++) {
        if (call->outputs[index]) {
            tensor_set_shape(call->outputs[index], 3, state);
        }
    }
    call->flops = 2.0 * (double)(directions * sums) * (double)(shape->features + units) *
                  (double)(shape->length * shape->batch);
    return cells_build(call, shape->direction_count, is_lstm && call->inputs[IN_PEEPHOLES],
                       shape->cells);
}

static Status prepare(Call *call) {
    walks_plan(call);
    return ONNXRUN_OK;
}

static Status check_lengths(const Call *call) {
    const Recurrence *shape = call->state;
    for (int64_t row = 0; call->inputs[IN_LENGTHS] && row < shape->batch; row++) {
        int64_t length = tensor_index_at(call->inputs[IN_LENGTHS], row);
        if (length < 0 || length > shape->length) {
            return call_fail(call, "sequence_lens holds %" PRId64 ", but X has %" PRId64 " steps",
                             length, shape->length);
        }
    }
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    DataType type = ((const Recurrence *)call->state)->kernel->type;
    TRY(check_lengths(call));
    const Tensor *biases = call->inputs[IN_BIAS];
    const Tensor *peepholes = call->op->variant == CELL_LSTM ? call->inputs[IN_PEEPHOLES] : NULL;
    WalkOperands operands = {.biases = biases ? call_read_as(call, biases, type) : NULL,
                             .peepholes = peepholes ? call_read_as(call, peepholes, type) : NULL};
    if ((biases && !operands.biases) || (peepholes && !operands.peepholes)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(gates_find(call, 0, &operands.weights[0]));
    TRY(gates_find(call, 1, &operands.weights[1]));
    walks_run(call, &operands);
    return call_check_cancelled(call);
}

#define RECURRENT(own_attributes)                                                                  \
    .since = 1, .types = {TYPES_FLOAT, TYPE_BIT(INT32), TYPES_BYTE, TYPES_BYTE},                   \
    .attributes = "activation_alpha:floats activation_beta:floats activations:strings clip:float " \
                  "direction:string hidden_size:int layout:int" own_attributes,                    \
    .state_size = sizeof(Recurrence), .pack = gates_pack, .infer = infer, .prepare = prepare,      \
    .run = run

const Operator recurrent_operators[] = {
    {"RNN", .signature = "T,T,T,T?,U?,T?->T?,T?", .variant = CELL_RNN, RECURRENT("")},
    {"GRU", .signature = "T,T,T,T?,U?,T?->T?,T?", .variant = CELL_GRU,
     RECURRENT(" linear_before_reset:int")},
    {"LSTM", .signature = "T,T,T,T?,U?,T?,T?,T?->T?,T?,T?", .variant = CELL_LSTM,
     RECURRENT(" input_forget:int")},
    {"DynamicQuantizeLSTM", "com.microsoft", .signature = "F,V,W,F?,U?,F?,F?,F?,F,V,F,W->F?,F?,F?",
     .variant = CELL_LSTM, RECURRENT(" input_forget:int")},
    {0},
};
