/* Describes each direction and part of a matrix as the B of a product, and packs it. */
#include "ops/recurrent/weights.h"

#include <string.h>

#include "base/machine.h"

enum {
    /* Rounding a shorter row to integers would take as long as multiplying it. */
    SHORTEST_ROUNDED_ROW = 24,
    LONGEST_ROUNDED_ROW = 1 << 15,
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
    ColumnQuantization bytes;
    TensorSource tensor;
} Part;

static int64_t part_count(const Gates *gates) {
    return gates->values->shape[0] * cell_part_count(gates->kind);
}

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
    const int64_t depth = gates->values->shape[1];
    return gates->optimize && depth >= SHORTEST_ROUNDED_ROW && depth <= LONGEST_ROUNDED_ROW;
}

/* The room that describe_bytes needs. */
static int64_t staging_bytes(const Gates *gates) {
    return gates->scales && !keeps_bytes(gates)
               ? tensor_count_between(gates->values, 1, 3) * (int64_t)sizeof(float)
               : 0;
}

static int step_of(const Tensor *parameter) {
    return tensor_count(parameter) > parameter->shape[0];
}

static const void *direction_of(const Tensor *tensor, int64_t direction) {
    return tensor_at(tensor, direction * tensor_count_between(tensor, 1, tensor->rank));
}

static void dequantize(const ColumnQuantization *bytes, DataType type, const Tensor *floats) {
    const int flip = type == ONNXRUN_INT8 ? 0x80 : 0;
    const int64_t count = tensor_count(floats);
    for (int64_t column = 0; column < floats->shape[1]; column++) {
        const int zero_point = bytes->zero_points[column * bytes->zero_step] ^ flip;
        float scale = 0;
        memcpy(&scale, bytes->scales + column * bytes->scale_step * sizeof scale, sizeof scale);
        for (int64_t at = column; at < count; at += floats->shape[1]) {
            ((float *)floats->data)[at] = (float)((bytes->codes[at] ^ flip) - zero_point) * scale;
        }
    }
}

/* Without `staging`, no weight is read. */
static void describe_bytes(const Gates *gates, int64_t direction, void *staging, Part *part) {
    const Tensor *values = gates->values;
    const int64_t columns = values->shape[2];
    part->matrix = matrix_of(ONNXRUN_FLOAT32, staging, values->shape[1], columns, columns, 1);
    part->tensor = gemm_source(gates->kernels, &part->matrix, 1);
    if (keeps_bytes(gates)) {
        part->tensor.source.type = values->type;
        part->tensor.source.by_column = &part->bytes;
    }
    if (staging && tensor_count(values) > 0) {
        part->bytes = (ColumnQuantization){direction_of(values, direction),
                                           direction_of(gates->zero_points, direction),
                                           direction_of(gates->scales, direction),
                                           step_of(gates->scales), step_of(gates->zero_points)};
        if (!keeps_bytes(gates)) {
            dequantize(&part->bytes, values->type, &part->matrix);
        }
    }
}

/* Returns the place of that part among the packed ones. */
static GemmWeights *describe_part(const Gates *gates, int64_t index, void *staging, Part *part,
                                  GateWeights *packed) {
    const int parts = cell_part_count(gates->kind);
    gates->scales ? describe_bytes(gates, index, staging, part)
                  : describe_floats(gates, index, part);
    return &packed->parts[index / parts][index % parts];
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

static Status pack_constants(Packing *packing, const Gates *gates, int matrix,
                             GateWeights *packed) {
    void *staging =
        packing->is_replay ? NULL : region_allocate(&packing->scratch, staging_bytes(gates) + 1, 1);
    if (!staging && !packing->is_replay) {
        return error_out_of_memory(packing->store->error);
    }
    for (int64_t index = 0; index < part_count(gates); index++) {
        Part part;
        GemmWeights *place = describe_part(gates, index, staging, &part, packed);
        /* Errors would build up over the steps, so no option lowers the precision of floats. */
        GemmSource *source = &part.tensor.source;
        source->flags = gemm_flags(packing) & (GEMM_MAY_PACK_A | GEMM_MAY_REARRANGE);
        const GemmWeights *weights = NULL;
        TRY(gemm_pack_weights(packing, source, &weights));
        *place = *weights;
        /* A format's way with a few rows is slower than the plain one while R is in cache. */
        if (matrix == 1 && weights->kernel->gemv &&
            weights->layout.bytes < 2 * machine()->l2_bytes) {
            const int parts = cell_part_count(gates->kind);
            source->flags = 0;
            TRY(gemm_pack_weights(packing, source, &weights));
            packed->plain[index / parts][index % parts] = *weights;
        }
    }
    return ONNXRUN_OK;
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
        if (looks_right(&gates, gates_are_quantized(node))) {
            TRY(pack_constants(packing, &gates, matrix, &packed[matrix]));
            node->packed_inputs |= 1U << (IN_WEIGHTS + matrix);
        }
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
    for (int64_t index = 0; index < part_count(&gates); index++) {
        Part part;
        GemmWeights *place = describe_part(&gates, index, NULL, &part, &weights);
        *place = gemm_describe_weights(gates.kernels, &part.tensor.source);
    }
    return weights;
}

Status gates_find(const Call *call, int matrix, GateWeights *packed) {
    *packed = gates_describe(call, matrix);
    if (is_packed(call, matrix)) {
        return ONNXRUN_OK;
    }
    const Gates gates = gates_of(call, matrix);
    void *staging = call_temporary(call, staging_bytes(&gates), 1);
    for (int64_t index = 0; index < part_count(&gates); index++) {
        Part part;
        GemmWeights *weights = describe_part(&gates, index, staging, &part, packed);
        void *memory = staging ? call_temporary(call, weights->layout.bytes, 1) : NULL;
        if (!memory) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        weights->kernel->pack_b(&part.tensor.source, memory);
        weights->packed = memory;
    }
    return ONNXRUN_OK;
}
