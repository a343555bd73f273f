/* MatMulNBits. Its g_idx, which GPTQ writes when it orders the rows of B by their activations, puts
 * each row in a block of its own choosing. */
#include <string.h>

#include "parser/lower/rewrite.h"

enum { A, B, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };

typedef struct Sizes {
    int64_t k, n, bits, block, blocks;
} Sizes;

/* Whether the input is a constant of that type and size. Its data can then be read. */
static bool is_constant(Rewrite *rewrite, int index, DataType type, int64_t count) {
    Constant *constant = rewrite_input(rewrite, index)->constant;
    return constant && constant->tensor.type == type && tensor_count(&constant->tensor) == count &&
           rewrite_check(rewrite, constant_own(rewrite->graph->store, constant));
}

/* The order of B's rows that makes its blocks adjacent, or NULL unless they are of the usual sizes.
 */
static int64_t *sort_rows(Rewrite *rewrite, Sizes sizes) {
    const int32_t *groups = rewrite_input(rewrite, GROUP_INDICES)->constant->tensor.data;
    int64_t *order = rewrite_allocate(rewrite, sizes.k + sizes.blocks, sizeof *order);
    for (int64_t row = 0; order && row < sizes.k; row++) {
        int64_t group = groups[row];
        if (group < 0 || group >= sizes.blocks) {
            rewrite_fail(rewrite, "g_idx names block %d, which does not exist", groups[row]);
            return NULL;
        }
        int64_t *filled = order + sizes.k + group;
        int64_t place = group * sizes.block + *filled;
        if (++*filled > sizes.block || place >= sizes.k) {
            return NULL;
        }
        order[place] = row;
    }
    return order;
}

/* B with its rows in that order. */
static Value *emit_sorted_codes(Rewrite *rewrite, Sizes sizes, const int64_t *order) {
    const Tensor *codes = &rewrite_input(rewrite, B)->constant->tensor;
    Value *sorted = rewrite_constant(rewrite, ONNXRUN_UINT8, 1, tensor_count(codes), codes->data);
    int64_t stride = tensor_count(codes) / sizes.n;
    for (int64_t column = 0; sorted && column < sizes.n; column++) {
        const uint8_t *from = tensor_at(codes, column * stride);
        uint8_t *to = memset(tensor_at(&sorted->constant->tensor, column * stride), 0, stride);
        for (int64_t row = 0; row < sizes.k; row++) {
            int64_t source = order[row] * sizes.bits;
            int code = from[source >> 3] >> (source & 7) & ((1 << sizes.bits) - 1);
            to[row * sizes.bits >> 3] |= code << (row * sizes.bits & 7);
        }
    }
    return sorted;
}

/* An input as [N, count], in the type of the scales. Bytes are unpacked. */
static Value *emit_columns(Rewrite *rewrite, int index, Sizes sizes, int64_t count) {
    Value *x = rewrite_input(rewrite, index);
    bool is_packed = x->type == ONNXRUN_UINT8;
    x = EMIT(rewrite, "Reshape", x, INTS(rewrite, sizes.n, -1));
    if (is_packed) {
        x = EMIT(rewrite, "Unpack", x, rewrite_int(rewrite, count));
        rewrite_set_int(rewrite, "bits", sizes.bits);
    }
    return EMIT(rewrite, "CastLike", x, rewrite_input(rewrite, SCALES));
}

static Value *emit_for_each_row(Rewrite *rewrite, int index, Sizes sizes) {
    Value *x = EMIT(rewrite, "Gather", emit_columns(rewrite, index, sizes, sizes.blocks),
                    rewrite_input(rewrite, GROUP_INDICES));
    rewrite_set_int(rewrite, "axis", 1);
    return EMIT(rewrite, "Slice", x, INTS(rewrite, 0), INTS(rewrite, sizes.k), INTS(rewrite, 1));
}

static Value *multiply_as_floats(Rewrite *rewrite, Sizes sizes) {
    Value *b = emit_columns(rewrite, B, sizes, sizes.blocks * sizes.block);
    b = EMIT(rewrite, "Slice", b, INTS(rewrite, 0), INTS(rewrite, sizes.k), INTS(rewrite, 1));
    Value *zeros = rewrite_input(rewrite, ZERO_POINTS)
                       ? emit_for_each_row(rewrite, ZERO_POINTS, sizes)
                       : rewrite_number_like(rewrite, 1 << (sizes.bits - 1), b);
    b = EMIT(rewrite, "Sub", b, zeros);
    b = EMIT(rewrite, "Mul", b, emit_for_each_row(rewrite, SCALES, sizes));
    Value *y = EMIT(rewrite, "TransposedMatMul", rewrite_input(rewrite, A), b);
    rewrite_set_int(rewrite, "transB", 1);
    return y;
}

static Value *multiply_as_codes(Rewrite *rewrite, Value *a, Value *codes) {
    Value *y = EMIT(rewrite, "BlockQuantizedMatMul", a, codes, rewrite_input(rewrite, SCALES),
                    rewrite_input(rewrite, ZERO_POINTS));
    rewrite_pass_attributes(rewrite);
    return y;
}

/* If the rows can be sorted into blocks, the columns of A follow them, and B stays quantised. */
static Value *multiply_in_groups(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    Sizes sizes = {attribute_int(node, "K", 0), attribute_int(node, "N", 0),
                   attribute_int(node, "bits", 4), attribute_int(node, "block_size", 0)};
    if (sizes.k < 1 || sizes.n < 1 || sizes.block < 1 || (sizes.k | sizes.n | sizes.block) >> 30 ||
        (sizes.bits != 2 && sizes.bits != 4 && sizes.bits != 8) || sizes.block * sizes.bits % 8) {
        rewrite_fail(rewrite, "K, N and block_size must be positive and under 2^30, and a block be "
                              "whole bytes of codes of 2, 4 or 8 bits");
        return NULL;
    }
    sizes.blocks = divide_up(sizes.k, sizes.block);
    bool is_known = is_constant(rewrite, GROUP_INDICES, ONNXRUN_INT32, sizes.k) &&
                    is_constant(rewrite, B, ONNXRUN_UINT8,
                                sizes.blocks * sizes.block * sizes.bits / 8 * sizes.n);
    const int64_t *order = is_known ? sort_rows(rewrite, sizes) : NULL;
    if (!order) {
        return multiply_as_floats(rewrite, sizes);
    }
    Value *codes = emit_sorted_codes(rewrite, sizes, order);
    Value *a = EMIT(rewrite, "Gather", rewrite_input(rewrite, A),
                    rewrite_constant(rewrite, ONNXRUN_INT64, 1, sizes.k, order));
    rewrite_set_int(rewrite, "axis", -1);
    return multiply_as_codes(rewrite, a, codes);
}

static void lower_matmul_bits(Rewrite *rewrite) {
    rewrite_expect_int(rewrite, "weight_prepacked", 0);
    const Tensor *codes = rewrite_initializer(rewrite, B);
    if (codes && tensor_count(codes) == 0 && attribute_int(rewrite->node, "K", 0) > 0 &&
        attribute_int(rewrite->node, "N", 0) > 0) {
        rewrite_unsupported(rewrite, "empty weights, which stand for zeros, are not supported");
    }
    if (!rewrite_expect_arity(rewrite, 3, BIAS + 1, 1)) {
        return;
    }
    Value *y =
        rewrite_input(rewrite, GROUP_INDICES)
            ? multiply_in_groups(rewrite)
            : multiply_as_codes(rewrite, rewrite_input(rewrite, A), rewrite_input(rewrite, B));
    Value *bias = rewrite_input(rewrite, BIAS);
    rewrite_result(rewrite, 0, bias ? EMIT(rewrite, "Add", y, bias) : y);
}

const Rule microsoft_matmul_bits_rules[] = {MICROSOFT_RULE("MatMulNBits", lower_matmul_bits), {0}};
