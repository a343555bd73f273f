/* Takes the zero points out of integer weights, and sums them. */
#include "ops/quantize/weights.h"

#include <string.h>

#include "ops/quantize/linear.h"

static const GemmKernel *select_kernel(const Kernels *kernels, bool fits_bytes) {
    const IntegerGemm *bytes = fits_bytes ? kernels->integer->gemm_bytes() : NULL;
    return &(bytes ? bytes : kernels->integer->gemm_pairs)->dense;
}

const IntegerGemm *integer_gemm_of(const Kernels *kernels, DataType type) {
    return type == ONNXRUN_INT16 ? kernels->integer->gemm_pairs : kernels->integer->gemm_bytes();
}

const GemmKernel *integer_kernel_for(const Kernels *kernels, DataType type, bool has_zero_points) {
    return select_kernel(kernels, type == ONNXRUN_INT8 && !has_zero_points);
}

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

Status integer_weights_read(const Packing *packing, int zero_point_input, int axis, Region *region,
                            Tensor *values, const GemmKernel **kernel) {
    const Node *node = packing->node;
    const Tensor *given = packing_constant(packing, 1);
    bool has_zero_points = zero_point_input < node->input_count && node->inputs[zero_point_input];
    const Tensor *zeros = has_zero_points ? packing_constant(packing, zero_point_input) : NULL;
    *kernel = NULL;
    if (!given || !type_in(given->type, TYPES_BYTE) || given->rank < 2 || !tensor_count(given) ||
        (has_zero_points &&
         (!zeros || zeros->type != given->type ||
          (tensor_count(zeros) != 1 && tensor_count(zeros) != given->shape[axis])))) {
        return ONNXRUN_OK;
    }
    IntegerWeights weights = {*given, zeros, axis};
    bool fits_bytes = true;
    if (has_offset(&weights)) {
        int16_t *room = region_allocate(region, tensor_count(given), sizeof *room);
        if (!room) {
            return error_out_of_memory(packing->store->error);
        }
        fits_bytes = integer_weights_centre(&weights, room);
    }
    *values = weights.values;
    *kernel = select_kernel(packing->kernels, fits_bytes);
    return ONNXRUN_OK;
}

/* The sums are the product with a row of ones. */
void integer_pack(const Kernels *kernels, const GemmKernel *kernel, void *packed, const Tensor *b) {
    enum { WORDS = 256 };
    uint32_t ones[WORDS];
    for (int word = 0; word < WORDS; word++) {
        ones[word] = kernel->type == ONNXRUN_INT16 ? 0x00010001 : 0x01010101;
    }
    gemm_pack(kernels, kernel, packed, b);
    GemmBlock block = {.rows = 1, .columns = b->shape[b->rank - 1], .a = ones, .b = packed};
    block.b_rows =
        tensor_count_between(b, 0, b->rank - 2) * round_up(b->shape[b->rank - 2], kernel->group);
    block.c = (char *)packed + gemm_packed_bytes(kernel, block.b_rows, block.columns);
    block.accumulates = true;
    memset(block.c, 0, block.columns * sizeof(int32_t));
    for (; block.b_row < block.b_rows; block.b_row += block.k) {
        block.k = minimum(block.b_rows - block.b_row, WORDS * kernel->group);
        kernel->multiply(&block);
    }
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
