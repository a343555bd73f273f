/* DequantizeBlocks(codes, scales, zero points): the [N, K] weights of com.microsoft's MatMulNBits.
 * Each row has whole blocks of codes, packed with the low bits first. Its zero points are packed in
 * the same way or are floats; without them, they lie in the middle of the range. */
#include "ops/engines/copy/copy.h"

enum { INPUT_CODES, INPUT_SCALES, INPUT_ZEROS };

enum { LARGEST_BLOCK = 1024 };

typedef struct Blocks {
    int bits;
    int64_t block, per_row;
} Blocks;

static bool packs_zeros(const Call *call) {
    return call->inputs[INPUT_ZEROS] && call->inputs[INPUT_ZEROS]->type == ONNXRUN_UINT8;
}

static int64_t zeros_per_row(const Call *call) {
    const Blocks *blocks = call->state;
    return packs_zeros(call) ? divide_up(blocks->per_row * blocks->bits, 8) : blocks->per_row;
}

static Status expect_per_row(const Call *call, int input, const char *name, int64_t per_row) {
    const Tensor *tensor = call->inputs[input];
    int64_t count = saturating_multiply(call->outputs[0]->shape[0], per_row);
    if (tensor && tensor_count(tensor) != count) {
        return call_fail(call, "the %s have shape %s, but need %" PRId64 " elements", name,
                         shape_text(tensor).text, count);
    }
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    Blocks *blocks = call->state;
    int64_t bits = attribute_int(call->node, "bits", 4);
    int64_t block = attribute_int(call->node, "block_size", 0);
    if ((bits != 2 && bits != 4 && bits != 8) || block < 8 || block > LARGEST_BLOCK || block % 8) {
        return call_fail(call, "bits must be 2, 4 or 8, and block_size a multiple of 8 up to %d",
                         LARGEST_BLOCK);
    }
    int64_t shape[] = {attribute_int(call->node, "N", 0), attribute_int(call->node, "K", 0)};
    tensor_set_shape(call->outputs[0], 2, shape);
    TRY(tensor_check_shape(call->outputs[0], call->runtime->error));
    *blocks = (Blocks){(int)bits, block, divide_up(shape[1], block)};
    TRY(expect_per_row(call, INPUT_CODES, "weights", blocks->per_row * block * bits / 8));
    TRY(expect_per_row(call, INPUT_SCALES, "scales", blocks->per_row));
    return expect_per_row(call, INPUT_ZEROS, "zero points", zeros_per_row(call));
}

static int unpack(const uint8_t *bytes, int64_t index, int bits) {
    return bytes[index * bits >> 3] >> (index * bits & 7) & ((1 << bits) - 1);
}

static float zero_point_of(const Call *call, int64_t row, int64_t index) {
    const Blocks *blocks = call->state;
    const Tensor *zeros = call->inputs[INPUT_ZEROS];
    int64_t first = row * zeros_per_row(call);
    if (packs_zeros(call)) {
        return (float)unpack(tensor_at(zeros, first), index, blocks->bits);
    }
    return (float)(zeros ? call_number_at(call, zeros, first + index) : 1 << (blocks->bits - 1));
}

static void expand_blocks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Blocks *blocks = call->state;
    const Tensor *output = call->outputs[0];
    float numbers[LARGEST_BLOCK];
    for (int64_t block = begin; block < end; block++) {
        int64_t row = block / blocks->per_row;
        int64_t column = block % blocks->per_row * blocks->block;
        float scale = (float)call_number_at(call, call->inputs[INPUT_SCALES], block);
        float zero_point = zero_point_of(call, row, block % blocks->per_row);
        const uint8_t *codes =
            tensor_at(call->inputs[INPUT_CODES], block * blocks->block * blocks->bits / 8);
        for (int64_t index = 0; index < blocks->block; index++) {
            numbers[index] = ((float)unpack(codes, index, blocks->bits) - zero_point) * scale;
        }
        convert_elements(call->runtime->kernels, tensor_at(output, row * output->shape[1] + column),
                         output->type, numbers, ONNXRUN_FLOAT32,
                         minimum(blocks->block, output->shape[1] - column));
    }
}

static Status run(Call *call) {
    const Blocks *blocks = call->state;
    call_parallel(call, tensor_count(call->inputs[INPUT_SCALES]), parallel_grain(blocks->block),
                  expand_blocks, call);
    return ONNXRUN_OK;
}

const Operator dequantize_blocks_operators[] = {
    {.name = "DequantizeBlocks",
     .signature = "U,T,V?->T",
     .types = {TYPES_SINGLE_OR_HALF, TYPE_BIT(UINT8), TYPES_SINGLE_OR_HALF | TYPE_BIT(UINT8)},
     .attributes = "K:int! N:int! bits:int block_size:int!",
     .flags = OPERATOR_INTERNAL,
     .state_size = sizeof(Blocks),
     .infer = infer,
     .run = run},
    {0},
};
