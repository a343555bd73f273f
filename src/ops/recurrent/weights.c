/* Describes each direction and part of a matrix as the B of a product, and packs it. */
#include "ops/recurrent/weights.h"

#include <string.h>

#include "engines/copy/copy.h"
#include "engines/gemm/integer_weights.h"

enum {
    LONGEST_BLOCK = 256, /* of bytes with a common scale, as the kernels take them */
    /* Rounding a shorter row to integers would take as long as multiplying it. */
    SHORTEST_ROUNDED_ROW = 24,
};

/* W or R as the model has it. */
typedef struct Gates {
    const Kernels *kernels;
    CellKind kind;
    bool optimize;
    const Tensor *values;
    const Tensor *scales, *zero_points; /* for each direction, or each of its columns; or NULL */
} Gates;

typedef struct Part {
    Tensor matrix;
    BlockQuantization blocks;
    TensorSource tensor;
} Part;

static int64_t part_count(const Gates *gates) {
    return gates->values->shape[0] * cell_part_count(gates->kind);
}

/* Errors would build up over the steps, so no option lowers the precision of floats. */
static void describe_floats(const Gates *gates, int64_t index, Part *part) {
    const Tensor *weights = gates->values;
    int number = (int)(index % cell_part_count(gates->kind));
    int64_t units = weights->shape[1] / cell_gate_count(gates->kind);
    int64_t depth = weights->shape[2];
    int64_t first = cell_part_start(gates->kind, number) * units;
    int64_t before = index / cell_part_count(gates->kind) * weights->shape[1] + first;
    part->matrix =
        matrix_of(weights->type, weights->data ? tensor_at(weights, before * depth) : NULL, depth,
                  cell_part_start(gates->kind, number + 1) * units - first, 1, depth);
    part->tensor = gemm_source(gates->kernels, &part->matrix, 1);
}

/* Whether the weights are bytes that stay bytes. Others are dequantised. */
static bool keeps_bytes(const Gates *gates) {
    return gates->scales && gates->optimize && gates->values->shape[1] >= SHORTEST_ROUNDED_ROW;
}

/* One direction of bytes, as it will lie in `staging`. */
static void describe_bytes(const Gates *gates, void *staging, Part *part) {
    const int64_t depth = gates->values->shape[1];
    const int64_t columns = gates->values->shape[2];
    part->matrix = matrix_of(ONNXRUN_FLOAT32, staging, depth, columns, columns, 1);
    part->tensor = gemm_source(gates->kernels, &part->matrix, 1);
    if (keeps_bytes(gates)) {
        const int64_t size = round_up(divide_up(depth, divide_up(depth, LONGEST_BLOCK)), 16);
        part->blocks = (BlockQuantization){8, size, ONNXRUN_FLOAT32, ONNXRUN_FLOAT32};
        part->tensor.source.quantization = &part->blocks;
        part->tensor.source.flags = GEMM_MAY_PACK_A | GEMM_MAY_ROUND_TO_INT16;
    }
}

/* The room that pack_parts needs. Floats take more than bytes with their padding and scales do. */
static int64_t staging_bytes(const Gates *gates) {
    return gates->scales ? tensor_count_between(gates->values, 1, 3) * (int64_t)sizeof(float) : 0;
}

typedef struct Parameters {
    float scale;
    int zero_point;
} Parameters;

static int64_t place_in(const Tensor *parameter, int64_t direction, int64_t column) {
    const int64_t count = tensor_count(parameter) / parameter->shape[0];
    return direction * count + (count > 1 ? column : 0);
}

static Parameters parameters_of(const Gates *gates, int64_t direction, int64_t column) {
    Parameters own = {0,
                      byte_at(gates->zero_points, place_in(gates->zero_points, direction, column))};
    memcpy(&own.scale, tensor_at(gates->scales, place_in(gates->scales, direction, column)),
           sizeof own.scale);
    return own;
}

static void stage_floats(const Gates *gates, int64_t direction, const Tensor *floats) {
    const int64_t count = tensor_count(floats);
    for (int64_t column = 0; column < floats->shape[1]; column++) {
        const Parameters own = parameters_of(gates, direction, column);
        for (int64_t at = column; at < count; at += floats->shape[1]) {
            const int code = byte_at(gates->values, direction * count + at);
            ((float *)floats->data)[at] = (float)(code - own.zero_point) * own.scale;
        }
    }
}

/* As MatMulNBits has them: unsigned codes, column by column, and a scale and a zero point for each
 * block. */
static void stage_bytes(const Gates *gates, int64_t direction, uint8_t *room, Part *part) {
    const int64_t depth = part->tensor.source.k;
    const int64_t columns = part->tensor.source.columns;
    const int64_t blocks = divide_up(depth, part->blocks.block_size);
    const int64_t length = blocks * part->blocks.block_size;
    const DataType type = gates->values->type;
    const uint32_t flip = type == ONNXRUN_INT8 ? 0x80808080 : 0;
    float *zeros = (float *)(room + columns * length);
    float *scales = zeros + columns * blocks;
    part->blocks.codes = room;
    part->blocks.zero_points = zeros;
    part->blocks.scales = scales;
    memset(room, 0, columns * length);
    const Tensor codes = matrix_of(type, room, depth, columns, 1, length);
    const Tensor given = matrix_of(type, tensor_at(gates->values, direction * depth * columns),
                                   depth, columns, columns, 1);
    copy_tensor(gates->kernels, NULL, &codes, &given);
    for (uint32_t *word = (uint32_t *)room; word < (uint32_t *)zeros; word++) {
        *word ^= flip;
    }
    for (int64_t at = 0; at < columns * blocks; at++) {
        const Parameters own = parameters_of(gates, direction, at / blocks);
        scales[at] = own.scale;
        zeros[at] = (float)(own.zero_point + (uint8_t)flip);
    }
}

/* Returns the size of the packed weights, and finds their parts in `memory` unless that is NULL.
 * With `staging`, it packs them there. */
static int64_t pack_parts(const Gates *gates, char *memory, void *staging, GateWeights *packed) {
    const int parts = cell_part_count(gates->kind);
    int64_t size = 0;
    for (int64_t index = 0; index < part_count(gates); index++) {
        Part part;
        gates->scales ? describe_bytes(gates, staging, &part)
                      : describe_floats(gates, index, &part);
        const GemmWeights weights = gemm_describe_weights(gates->kernels, &part.tensor.source);
        packed->kernel = weights.kernel;
        packed->parts[index / parts][index % parts] = memory ? memory + size : NULL;
        if (staging && keeps_bytes(gates) && tensor_count(gates->values) > 0) {
            stage_bytes(gates, index, staging, &part);
        } else if (staging && gates->scales && tensor_count(gates->values) > 0) {
            stage_floats(gates, index, &part.matrix);
        }
        if (staging) {
            weights.kernel->pack_b(&part.tensor.source, memory + size);
        }
        size = saturating_add(
            size, round_up(minimum(weights.layout.bytes, MAX_TENSOR_BYTES), MEMORY_ALIGNMENT));
    }
    return size;
}

static bool fits_columns(const Tensor *parameter, const Tensor *values) {
    return parameter && parameter->rank > 0 && parameter->shape[0] == values->shape[0] &&
           (tensor_count(parameter) == values->shape[0] ||
            tensor_count(parameter) == values->shape[0] * values->shape[2]);
}

static bool looks_right(const Gates *gates, bool is_quantized) {
    const Tensor *values = gates->values;
    if (!values || values->rank != 3 || tensor_count(values) == 0 || values->shape[0] > 2 ||
        values->shape[is_quantized ? 2 : 1] % cell_gate_count(gates->kind)) {
        return false;
    }
    return !is_quantized
               ? type_in(values->type, TYPES_FLOAT)
               : type_in(values->type, TYPES_BYTE) && fits_columns(gates->scales, values) &&
                     fits_columns(gates->zero_points, values) &&
                     gates->scales->type == ONNXRUN_FLOAT32 &&
                     gates->zero_points->type == values->type;
}

/* node->packed is the GateWeights of W and R, as far as those are constants. */
Status gates_pack(Packing *packing) {
    Node *node = packing->node;
    GateWeights *packed = store_allocate(packing->store, 2, sizeof *packed);
    if (!packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    node->packed = packed;
    for (int matrix = 0; matrix < 2; matrix++) {
        const Gates gates = {packing->kernels,
                             node->op->variant,
                             packing->optimize,
                             packing_constant(packing, IN_WEIGHTS + matrix),
                             packing_constant(packing, IN_FIRST_SCALE + 2 * matrix),
                             packing_constant(packing, IN_FIRST_SCALE + 2 * matrix + 1)};
        if (!looks_right(&gates, gates_are_quantized(node))) {
            continue;
        }
        char *memory =
            packing_allocate(packing, pack_parts(&gates, NULL, NULL, &packed[matrix]), 1);
        void *staging = packing->is_replay
                            ? NULL
                            : region_allocate(&packing->scratch, staging_bytes(&gates) + 1, 1);
        if (!memory || (!staging && !packing->is_replay)) {
            return memory ? error_out_of_memory(packing->store->error) : ONNXRUN_OUT_OF_MEMORY;
        }
        pack_parts(&gates, memory, staging, &packed[matrix]);
        node->packed_inputs |= 1U << (IN_WEIGHTS + matrix);
    }
    return ONNXRUN_OK;
}

static Gates gates_of(const Call *call, int matrix) {
    Gates gates = {call->runtime->kernels, call->op->variant, call->runtime->optimize,
                   call->inputs[IN_WEIGHTS + matrix]};
    if (gates_are_quantized(call->node)) {
        gates.scales = call->inputs[IN_FIRST_SCALE + 2 * matrix];
        gates.zero_points = call->inputs[IN_FIRST_SCALE + 2 * matrix + 1];
    }
    return gates;
}

Status gates_check(const Call *call, int matrix, int64_t directions, int64_t sums, int64_t depth) {
    const Gates gates = gates_of(call, matrix);
    TRY(call_expect_shape(call, IN_WEIGHTS + matrix, 3,
                          gates.scales ? (int64_t[]){directions, depth, sums}
                                       : (int64_t[]){directions, sums, depth}));
    if (gates.scales && !(fits_columns(gates.scales, gates.values) &&
                          fits_columns(gates.zero_points, gates.values))) {
        return call_fail(call,
                         "weights of shape %s need a scale and a zero point for each direction or "
                         "column, but those have shapes %s and %s",
                         shape_text(gates.values).text, shape_text(gates.scales).text,
                         shape_text(gates.zero_points).text);
    }
    return ONNXRUN_OK;
}

static bool is_packed(const Call *call, int matrix) {
    return call->node->packed_inputs >> (IN_WEIGHTS + matrix) & 1;
}

GateWeights gates_describe(const Call *call, int matrix) {
    if (is_packed(call, matrix)) {
        return ((const GateWeights *)call->node->packed)[matrix];
    }
    Tensor shape = *call->inputs[IN_WEIGHTS + matrix];
    Gates gates = gates_of(call, matrix);
    shape.data = NULL;
    gates.values = &shape;
    GateWeights weights = {0};
    pack_parts(&gates, NULL, NULL, &weights);
    return weights;
}

Status gates_find(const Call *call, int matrix, GateWeights *packed) {
    if (is_packed(call, matrix)) {
        *packed = gates_describe(call, matrix);
        return ONNXRUN_OK;
    }
    const Gates gates = gates_of(call, matrix);
    char *memory = call_temporary(call, pack_parts(&gates, NULL, NULL, packed), 1);
    void *staging = memory ? call_temporary(call, staging_bytes(&gates), 1) : NULL;
    if (!staging) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    pack_parts(&gates, memory, staging, packed);
    return ONNXRUN_OK;
}
