/* Takes the zero points out of integer weights. */
#include "engines/gemm/integer_weights.h"

static bool has_offset(const IntegerWeights *weights) {
    bool offset = weights->values.type != ONNXRUN_INT8;
    int64_t count = weights->zero_points ? tensor_count(weights->zero_points) : 0;
    for (int64_t index = 0; index < count; index++) {
        offset |= byte_at(weights->zero_points, index) != 0;
    }
    return offset;
}

bool integer_weights_centre(IntegerWeights *weights, int16_t *room) {
    if (!has_offset(weights)) {
        return true;
    }
    const Tensor *values = &weights->values;
    const Tensor *zero_points = weights->zero_points;
    int64_t channels = zero_points ? tensor_count(zero_points) : 1;
    int64_t count = tensor_count(values);
    int64_t run =
        channels == 1 ? count : tensor_count_between(values, weights->axis + 1, values->rank);
    const uint8_t *bytes = values->data;
    int flip = values->type == ONNXRUN_INT8 ? 0x80 : 0;
    unsigned spread = 0;
    for (int64_t first = 0, channel = 0; first < count; first += run) {
        int zero_point = byte_at(zero_points, channel) + flip;
        for (int64_t index = first; index < first + run; index++) {
            room[index] = (int16_t)((bytes[index] ^ flip) - zero_point);
            spread |= room[index] - INT8_MIN;
        }
        channel = channel + 1 < channels ? channel + 1 : 0;
    }
    weights->values = tensor_of(ONNXRUN_INT16, values->rank, values->shape, room);
    return spread <= UINT8_MAX;
}

Status integer_weights_read(Packing *packing, int zero_point_input, int axis, Tensor *values,
                            DataType *type) {
    const Node *node = packing->node;
    const Tensor *given = packing_constant(packing, 1);
    bool has_zero_points = zero_point_input < node->input_count && node->inputs[zero_point_input];
    const Tensor *zeros = has_zero_points ? packing_constant(packing, zero_point_input) : NULL;
    *type = ONNXRUN_UNDEFINED;
    if (!given || !type_in(given->type, TYPES_BYTE) || given->rank < 2 || !tensor_count(given) ||
        (has_zero_points &&
         (!zeros || zeros->type != given->type ||
          (tensor_count(zeros) != 1 && tensor_count(zeros) != given->shape[axis])))) {
        return ONNXRUN_OK;
    }
    IntegerWeights weights = {*given, zeros, axis};
    bool fits_bytes = true;
    if (!packing->is_replay && has_offset(&weights)) {
        int16_t *room = region_allocate(&packing->scratch, tensor_count(given), sizeof *room);
        if (!room) {
            return error_out_of_memory(packing->store->error);
        }
        fits_bytes = integer_weights_centre(&weights, room);
    }
    *values = weights.values;
    *type = packing_remember(packing, fits_bytes) ? ONNXRUN_INT8 : ONNXRUN_INT16;
    return ONNXRUN_OK;
}

int integer_shift(DataType type, DataType to) {
    if (to == type || to == ONNXRUN_INT16) {
        return 0;
    }
    return type == ONNXRUN_INT8 ? 128 : -128;
}

void integer_fold_bias(int32_t *result, const int32_t *bias, const int32_t *sums, int zero_point,
                       int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        uint32_t own = bias ? bias[index] : 0;
        result[index] = (int32_t)(own - (uint32_t)zero_point * (uint32_t)sums[index]);
    }
}
