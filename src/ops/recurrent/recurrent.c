/* RNN, GRU and LSTM: their shapes and weights. cell.c has the formulas, and walk.c the time loop.
 */
#include <string.h>

#include "ops/engines/copy.h"
#include "ops/recurrent/walk.h"

/* Errors would build up over the steps, so a lower precision does not apply. */
static const DotKernel *select_kernel(const Kernels *kernels, DataType type) {
    return dot_select(kernels, type, ONNXRUN_PRECISION_FLOAT32);
}

/* W or R, which is [directions, gates * units, depth], as a matrix for each direction and gate. */
typedef struct GateMatrices {
    const Kernels *kernels;
    const DotKernel *kernel;
    const Tensor *weights;
    int64_t count, units, bytes_each;
    char *packed;
} GateMatrices;

static GateMatrices gate_matrices(const Kernels *kernels, const Tensor *weights, int gate_count) {
    const DotKernel *kernel = select_kernel(kernels, weights->type);
    int64_t units = weights->shape[1] / gate_count;
    return (GateMatrices){kernels, kernel,
                          weights, weights->shape[0] * gate_count,
                          units,   dot_packed_bytes(kernel, weights->shape[2], units)};
}

static void pack_matrices(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const GateMatrices *matrices = context;
    int64_t depth = matrices->weights->shape[2];
    for (int64_t index = begin; depth && index < end; index++) {
        Tensor matrix = matrix_of(matrices->weights->type,
                                  tensor_at(matrices->weights, index * matrices->units * depth),
                                  depth, matrices->units, 1, depth);
        dot_pack(matrices->kernels, matrices->kernel,
                 matrices->packed + index * matrices->bytes_each, &matrix);
    }
}

/* node->packed is two pointers, to W and R, each NULL unless that input is a constant. */
static Status pack(Packing *packing) {
    const char **packed = store_allocate(packing->store, 2, sizeof *packed);
    if (!packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    packing->node->packed = packed;
    int gate_count = cell_gate_count(packing->node->op->variant);
    for (int index = 0; index < 2; index++) {
        const Tensor *weights = packing_constant(packing, IN_WEIGHTS + index);
        if (!weights || weights->rank != 3 || !type_in(weights->type, TYPES_FLOAT) ||
            tensor_count(weights) == 0 || weights->shape[0] > 2 || weights->shape[1] % gate_count) {
            continue;
        }
        GateMatrices matrices = gate_matrices(packing->kernels, weights, gate_count);
        matrices.packed = packing_allocate(packing, matrices.count, matrices.bytes_each);
        if (!matrices.packed) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        pack_matrices(&matrices, 0, matrices.count, 0);
        packed[index] = matrices.packed;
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
                          .kernel = select_kernel(call->runtime->kernels, x->type)};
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

static const char *packed_weights(const Call *call, int index) {
    const Recurrence *shape = call->state;
    const char *const *packed = call->node->packed;
    if (packed && packed[index]) {
        return packed[index];
    }
    GateMatrices matrices =
        gate_matrices(call->runtime->kernels, call->inputs[IN_WEIGHTS + index], shape->gate_count);
    matrices.packed = call_temporary(call, matrices.count, matrices.bytes_each);
    if (matrices.packed) {
        call_parallel(call, matrices.count, parallel_grain(matrices.bytes_each / 16), pack_matrices,
                      &matrices);
    }
    return matrices.packed;
}

static const char *padded_biases(const Call *call) {
    const Recurrence *shape = call->state;
    const Tensor *biases = call->inputs[IN_BIAS];
    DataType type = shape->kernel->type;
    if (shape->padded_units == shape->units) {
        return call_read_as(call, biases, type);
    }
    int64_t count = 2 * shape->direction_count * shape->gate_count;
    int64_t row_bytes = shape->padded_units * type_size(type);
    char *padded = call_temporary(call, count, row_bytes);
    for (int64_t row = 0; padded && row < count; row++) {
        memset(padded + row * row_bytes, 0, row_bytes);
        convert_elements(call->runtime->kernels, padded + row * row_bytes, type,
                         tensor_at(biases, row * shape->units), biases->type, shape->units);
    }
    return padded;
}

static Status run(Call *call) {
    const Recurrence *shape = call->state;
    TRY(check_lengths(call));
    const Tensor *peepholes = call->op->variant == CELL_LSTM ? call->inputs[IN_PEEPHOLES] : NULL;
    WalkOperands operands = {
        .packed = {packed_weights(call, 0), packed_weights(call, 1)},
        .biases = call->inputs[IN_BIAS] ? padded_biases(call) : NULL,
        .peepholes = peepholes ? call_read_as(call, peepholes, shape->kernel->type) : NULL};
    if (!operands.packed[0] || !operands.packed[1] || (call->inputs[IN_BIAS] && !operands.biases) ||
        (peepholes && !operands.peepholes)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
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
