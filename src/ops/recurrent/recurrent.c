/* RNN, GRU and LSTM: their shapes and weights. cell.c has the formulas, and walk.c the time loop.
 */
#include "engines/copy/copy.h"
#include "ops/recurrent/walk.h"

/* Errors would build up over the steps, so a lower precision does not apply. */
/* One part of W or R, which is [directions, gates * units, depth], as the matrix B of a product. */
static Tensor part_matrix(const Tensor *weights, CellKind kind, int64_t index) {
    int part = (int)(index % cell_part_count(kind));
    int64_t units = weights->shape[1] / cell_gate_count(kind);
    int64_t depth = weights->shape[2];
    int64_t first = cell_part_start(kind, part) * units;
    int64_t before = index / cell_part_count(kind) * weights->shape[1] + first;
    return matrix_of(weights->type, weights->data ? tensor_at(weights, before * depth) : NULL,
                     depth, cell_part_start(kind, part + 1) * units - first, 1, depth);
}

/* Returns the size that the packed weights need, and finds their parts in `memory` unless that is
 * NULL. With `fills`, it packs them there. */
static int64_t pack_parts(const Kernels *kernels, const Tensor *weights, CellKind kind,
                          char *memory, bool fills, GateWeights *packed) {
    const GemmKernel *kernel = gemm_plain_kernel(kernels, weights->type);
    int parts = cell_part_count(kind);
    int64_t size = 0;
    for (int64_t index = 0; index < weights->shape[0] * parts; index++) {
        Tensor matrix = part_matrix(weights, kind, index);
        if (memory) {
            packed->parts[index / parts][index % parts] = memory + size;
        }
        if (fills) {
            gemm_pack(kernels, kernel, memory + size, &matrix);
        }
        size = saturating_add(size, gemm_packed_bytes(kernel, matrix.shape[0], matrix.shape[1]));
    }
    return size;
}

/* node->packed is the GateWeights of W and R, as far as those are constants. */
static Status pack(Packing *packing) {
    GateWeights *packed = store_allocate(packing->store, 2, sizeof *packed);
    if (!packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    packing->node->packed = packed;
    CellKind kind = packing->node->op->variant;
    for (int index = 0; index < 2; index++) {
        const Tensor *weights = packing_constant(packing, IN_WEIGHTS + index);
        if (!weights || weights->rank != 3 || !type_in(weights->type, TYPES_FLOAT) ||
            tensor_count(weights) == 0 || weights->shape[0] > 2 ||
            weights->shape[1] % cell_gate_count(kind)) {
            continue;
        }
        int64_t size = pack_parts(packing->kernels, weights, kind, NULL, false, NULL);
        char *memory = packing_allocate(packing, size, 1);
        if (!memory) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        pack_parts(packing->kernels, weights, kind, memory, !packing->is_replay, &packed[index]);
        packing->node->packed_inputs |= 1U << (IN_WEIGHTS + index);
    }
    return ONNXRUN_OK;
}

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
    *shape = (Recurrence){.direction = direction,
                          .batch_first = layout,
                          .direction_count = direction == BIDIRECTIONAL ? 2 : 1,
                          .gate_count = cell_gate_count(call->op->variant),
                          .length = x->shape[layout],
                          .batch = x->shape[1 - layout],
                          .features = x->shape[2],
                          .units = call->inputs[IN_RECURRENCE]->shape[2],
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
    TRY(call_expect_shape(call, IN_WEIGHTS, 3, (int64_t[]){directions, sums, shape->features}));
    TRY(call_expect_shape(call, IN_RECURRENCE, 3, (int64_t[]){directions, sums, units}));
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

static Status find_weights(const Call *call, int index, GateWeights *packed) {
    if (call->node->packed_inputs >> (IN_WEIGHTS + index) & 1) {
        *packed = ((const GateWeights *)call->node->packed)[index];
        return ONNXRUN_OK;
    }
    const Kernels *kernels = call->runtime->kernels;
    const Tensor *weights = call->inputs[IN_WEIGHTS + index];
    CellKind kind = call->op->variant;
    char *memory = call_temporary(call, pack_parts(kernels, weights, kind, NULL, false, NULL), 1);
    if (!memory) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    pack_parts(kernels, weights, kind, memory, true, packed);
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
    TRY(find_weights(call, 0, &operands.weights[0]));
    TRY(find_weights(call, 1, &operands.weights[1]));
    walks_run(call, &operands);
    return call_check_cancelled(call);
}

#define RECURRENT(own_attributes)                                                                  \
    .since = 1, .types = {TYPES_FLOAT, TYPE_BIT(INT32)},                                           \
    .attributes = "activation_alpha:floats activation_beta:floats activations:strings clip:float " \
                  "direction:string hidden_size:int layout:int" own_attributes,                    \
    .state_size = sizeof(Recurrence), .pack = pack, .infer = infer, .prepare = prepare, .run = run

const Operator recurrent_operators[] = {
    {"RNN", .signature = "T,T,T,T?,U?,T?->T?,T?", .variant = CELL_RNN, RECURRENT("")},
    {"GRU", .signature = "T,T,T,T?,U?,T?->T?,T?", .variant = CELL_GRU,
     RECURRENT(" linear_before_reset:int")},
    {"LSTM", .signature = "T,T,T,T?,U?,T?,T?,T?->T?,T?,T?", .variant = CELL_LSTM,
     RECURRENT(" input_forget:int")},
    {0},
};
