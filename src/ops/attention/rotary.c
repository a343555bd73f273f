/* RotaryEmbedding: two element-wise formulas over the first and the second members of the pairs.
 * The usual form has a kernel, since decoding would spend longer on setting formulas up. */
#include <string.h>

#include "engines/attention/attend.h"
#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "kernels/attention/decoding.h"
#include "kernels/gemm/gemm.h"

enum { INPUT, COSINES, SINES, POSITIONS };

/* ONNX Runtime's own operator takes the sizes that are not given from the caches, and accepts the
 * first position alone. */
static bool is_sized_by_cache(const Call *call) {
    return attribute_int(call->node, "sized_by_cache", 0) && call->inputs[COSINES]->rank >= 2;
}

static int64_t cached_features(const Call *call) {
    return 2 * call->inputs[COSINES]->shape[call->inputs[COSINES]->rank - 1];
}

static int64_t head_count(const Call *call) {
    const Tensor *input = call->inputs[INPUT];
    int64_t heads = attribute_int(call->node, "num_heads", 0);
    return heads == 0 && is_sized_by_cache(call)
               ? input->shape[2] / maximum(cached_features(call), 1)
               : heads;
}

static Tensor heads_of(const Call *call, const Tensor *tensor) {
    return attention_heads(tensor, head_count(call));
}

static int64_t rotated_features(const Call *call, const Tensor *x) {
    int64_t count = attribute_int(call->node, "rotary_embedding_dim", 0);
    return count ? count : is_sized_by_cache(call) ? cached_features(call) : x->shape[3];
}

static bool has_first_position(const Call *call) {
    const Tensor *positions = call->inputs[POSITIONS];
    return is_sized_by_cache(call) && positions && positions->rank < 2 &&
           tensor_count(positions) == 1;
}

static Status check_tables(const Call *call, const Tensor *x) {
    const Tensor *cosines = call->inputs[COSINES];
    const Tensor *positions = call->inputs[POSITIONS];
    int rank = positions ? 2 : 3;
    TRY(call_expect_rank(call, COSINES, rank, rank));
    TRY(call_expect_shape(call, SINES, rank, cosines->shape));
    int64_t pairs = rotated_features(call, x) / 2;
    if (positions) {
        TRY(call_expect_shape(call, COSINES, 2, (int64_t[]){cosines->shape[0], pairs}));
    }
    if (has_first_position(call)) {
        return ONNXRUN_OK;
    }
    TRY(call_expect_rank(call, POSITIONS, 2, 2));
    /* One row of positions may serve the whole batch. */
    int64_t batch = (positions ? positions : cosines)->shape[0] == 1 ? 1 : x->shape[0];
    int64_t shape[] = {batch, x->shape[2], pairs};
    return positions ? call_expect_shape(call, POSITIONS, 2, shape)
                     : call_expect_shape(call, COSINES, 3, shape);
}

static Status infer(Call *call) {
    const Tensor *input = call->inputs[INPUT];
    TRY(call_expect_rank(call, INPUT, 3, 4));
    int64_t heads = head_count(call);
    if (input->rank == 3 && (heads < 1 || input->shape[2] % heads)) {
        return call_fail(call,
                         "an input of shape %s needs num_heads, which must divide its last axis",
                         shape_text(input).text);
    }
    Tensor x = heads_of(call, input);
    int64_t rotated = rotated_features(call, &x);
    if (rotated < 0 || rotated > x.shape[3] || rotated % 2) {
        return call_fail(call,
                         "cannot rotate %" PRId64 " of a head's %" PRId64 " features in pairs",
                         rotated, x.shape[3]);
    }
    TRY(check_tables(call, &x));
    return infer_same_shape(call);
}

static void choose_layouts(Call *call, Layout *wanted) {
    wanted[INPUT] = LAYOUT_ANY;
    tensor_order_like(call->outputs[0], call->inputs[INPUT]);
}

/* The cosines or the sines, as [batch, 1, position, pair]. */
static Status look_up(const Call *call, int input, int64_t length, Tensor *angles) {
    const Tensor *table = call->inputs[input];
    const Tensor *positions = call->inputs[POSITIONS];
    bool counts_up = has_first_position(call);
    int64_t batch = counts_up ? 1 : (positions ? positions : table)->shape[0];
    int64_t shape[] = {batch, 1, length, table->shape[table->rank - 1]};
    *angles = tensor_of(table->type, 4, shape, table->data);
    if (!positions) {
        return ONNXRUN_OK;
    }
    angles->data = call_temporary(call, tensor_bytes(angles), 1);
    if (!angles->data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t rows = table->shape[0];
    for (int64_t token = 0; token < batch * length; token++) {
        int64_t row = counts_up ? saturating_add(tensor_index_at(positions, 0), token)
                                : tensor_index_at(positions, token);
        if (row < -rows || row >= rows) {
            return call_fail(call,
                             "position %" PRId64 " is out of range for a cache of %" PRId64 " rows",
                             row, rows);
        }
        memcpy(tensor_at(angles, token * shape[3]),
               tensor_at(table, (row < 0 ? row + rows : row) * shape[3]),
               shape[3] * type_size(table->type));
    }
    return ONNXRUN_OK;
}

static Tensor features_of(const Tensor *heads, int64_t first, int64_t count, int64_t step) {
    Tensor part = *heads;
    part.data = tensor_at(heads, first * heads->strides[3]);
    part.shape[3] = count;
    part.strides[3] *= step;
    return part;
}

/* Inputs 0 to 3 give cosine * own + sine * partner. */
static Expression rotation(DataType type) {
    Expression formula = {0};
    int terms[4];
    for (int input = 0; input < 4; input++) {
        terms[input] =
            expression_cast(&formula, expression_input(&formula, input, type), ONNXRUN_FLOAT32);
    }
    int straight = expression_binary(&formula, MAP_MULTIPLY, terms[0], terms[1]);
    int crossed = expression_binary(&formula, MAP_MULTIPLY, terms[2], terms[3]);
    expression_cast(&formula, expression_binary(&formula, MAP_ADD, straight, crossed), type);
    return formula;
}

/* The first members take negated sines: the map engine joins a product with a sum, but not with a
 * difference, and the table is much smaller than the input. */
static Status negate(const Call *call, const Tensor *sines, Tensor *negated) {
    *negated = *sines;
    negated->data = call_temporary(call, tensor_bytes(sines), 1);
    Expression formula = {0};
    int sine =
        expression_cast(&formula, expression_input(&formula, 0, sines->type), ONNXRUN_FLOAT32);
    expression_cast(&formula, expression_unary(&formula, MAP_NEGATE, sine), sines->type);
    return negated->data ? map_tensors(call, &formula, negated, &sines) : ONNXRUN_OUT_OF_MEMORY;
}

/* All are [batch, head, position, feature]. */
typedef struct Operands {
    const DecodingKernels *kernels;
    Tensor x, y, cosines, sines;
} Operands;

static Status rotate_by_formula(const Call *call, const Operands *operands, int64_t step) {
    Tensor sines[] = {{0}, operands->sines};
    TRY(negate(call, &sines[1], &sines[0]));
    Expression formula = rotation(operands->x.type);
    int64_t pairs = operands->sines.shape[3];
    int64_t second = step == 2 ? 1 : pairs;
    for (int member = 0; member < 2; member++) {
        Tensor own = features_of(&operands->x, member * second, pairs, step);
        Tensor partner = features_of(&operands->x, (1 - member) * second, pairs, step);
        Tensor result = features_of(&operands->y, member * second, pairs, step);
        TRY(map_tensors(call, &formula, &result,
                        (const Tensor *[]){&operands->cosines, &own, &sines[member], &partner}));
    }
    return ONNXRUN_OK;
}

static float *token_of(const Tensor *tensor, int64_t token) {
    const int64_t batch = tensor->shape[0] > 1 ? token / tensor->shape[2] : 0;
    return tensor_at(tensor,
                     batch * tensor->strides[0] + token % tensor->shape[2] * tensor->strides[2]);
}

static void rotate_tokens(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Operands *all = context;
    for (int64_t token = begin; token < end; token++) {
        all->kernels->rotate(
            &(Rotation){token_of(&all->cosines, token), token_of(&all->sines, token),
                        token_of(&all->x, token), token_of(&all->y, token), all->x.shape[1],
                        all->x.strides[1], all->y.strides[1], all->sines.shape[3]});
    }
}

static Status run(Call *call) {
    const Kernels *kernels = call->runtime->kernels;
    const Tensor x = heads_of(call, call->inputs[INPUT]);
    const Tensor y = heads_of(call, call->outputs[0]);
    Operands operands = {kernels->decoding, x, y};
    TRY(look_up(call, COSINES, x.shape[2], &operands.cosines));
    TRY(look_up(call, SINES, x.shape[2], &operands.sines));
    const int64_t pairs = operands.sines.shape[3];
    const int64_t step = attribute_int(call->node, "interleaved", 0) ? 2 : 1;
    if (x.type == ONNXRUN_FLOAT32 && step == 1 && x.strides[3] == 1 && y.strides[3] == 1 &&
        pairs >= kernels->gemm->float32->lanes) {
        call_parallel(call, x.shape[0] * x.shape[2], parallel_grain(2 * pairs * x.shape[1]),
                      rotate_tokens, &operands);
    } else {
        TRY(rotate_by_formula(call, &operands, step));
    }
    if (2 * pairs < x.shape[3]) {
        Tensor from = features_of(&x, 2 * pairs, x.shape[3] - 2 * pairs, 1);
        Tensor to = features_of(&y, 2 * pairs, x.shape[3] - 2 * pairs, 1);
        copy_tensor(call->runtime->kernels, call->runtime->threads, &to, &from);
    }
    return ONNXRUN_OK;
}

const Operator rotary_operators[] = {
    {.name = "RotaryEmbedding",
     .since = 23,
     .signature = "T,T,T,L?->T",
     .types = {TYPES_SINGLE_OR_HALF},
     .attributes = "interleaved:int num_heads:int rotary_embedding_dim:int",
     .private_attributes = "sized_by_cache:int",
     .infer = infer,
     .layouts = choose_layouts,
     .run = run},
    {0},
};
