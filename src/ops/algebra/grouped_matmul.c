/* GroupedMatMul: each token is multiplied by the matrices of the groups (experts) that it selects.
 * The selections are sorted by group, so that a group's tokens share one GEMM.
 *
 * GroupedBlockQuantizedMatMul, which QMoE is lowered to, does the same with block-quantised
 * weights: codes [G, N, K * bits / 8], and for each block a scale and perhaps a zero point, as in
 * MatMulNBits. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/copy/index.h"
#include "engines/gemm/gemm.h"

enum { TOKENS, WEIGHTS, SELECTIONS, BIAS, SCALES, ZEROS, INPUT_COUNT };
enum { FLOATS, CODES };

/* A group with more tokens than this takes several GEMMs. */
enum { MAX_ROWS = 128 };

enum { LARGEST_BLOCK = 1024, ACCURACY_LEVEL_INT8 = 4 };

/* One group's B. */
typedef struct Group {
    Tensor floats; /* [K, N]; for codes, only the shape counts */
    GemmSource source;
    BlockQuantization quantization;
} Group;

static bool is_coded(const Node *node) { return node->op->variant == CODES; }

static const void *part_of_group(const Tensor *tensor, int64_t group) {
    return tensor && tensor->data
               ? tensor_at(tensor, group * tensor_count_between(tensor, 1, tensor->rank))
               : NULL;
}

/* For codes. `inputs` are the node's, and the weights have rank 3. */
static bool has_whole_blocks(const Node *node, const Tensor *const *inputs) {
    int64_t bits = attribute_int(node, "bits", 0);
    int64_t block = attribute_int(node, "block_size", 0);
    const int64_t *shape = inputs[WEIGHTS]->shape;
    if ((bits != 2 && bits != 4 && bits != 8) || block < 16 || block > LARGEST_BLOCK ||
        block % 16 || shape[2] * 8 / bits % block) {
        return false;
    }
    int64_t blocks = shape[2] * 8 / bits / block;
    const Tensor *zeros = inputs[ZEROS];
    int64_t zeros_per_row =
        zeros && zeros->type == ONNXRUN_UINT8 ? divide_up(blocks * bits, 8) : blocks;
    Tensor scales =
        tensor_of(inputs[SCALES]->type, 3, (int64_t[]){shape[0], shape[1], blocks}, NULL);
    Tensor points =
        tensor_of(ONNXRUN_UINT8, 3, (int64_t[]){shape[0], shape[1], zeros_per_row}, NULL);
    return tensor_same_shape(inputs[SCALES], &scales) &&
           (!zeros || tensor_same_shape(zeros, &points));
}

static void describe_group(const Node *node, const Tensor *const *inputs, int64_t index,
                           Group *group) {
    const Tensor *weights = inputs[WEIGHTS];
    const void *data = part_of_group(weights, index);
    int bits = is_coded(node) ? (int)attribute_int(node, "bits", 0) : 8;
    int64_t rows = weights->shape[1];
    int64_t columns = weights->shape[2] * 8 / bits;
    group->floats = is_coded(node) || attribute_int(node, "transB", 0)
                        ? matrix_of(weights->type, data, columns, rows, 1, columns)
                        : matrix_of(weights->type, data, rows, columns, columns, 1);
    if (is_coded(node)) {
        group->quantization =
            (BlockQuantization){bits,
                                attribute_int(node, "block_size", 0),
                                inputs[SCALES]->type,
                                inputs[ZEROS] ? inputs[ZEROS]->type : ONNXRUN_UNDEFINED,
                                data,
                                part_of_group(inputs[SCALES], index),
                                part_of_group(inputs[ZEROS], index)};
        group->source = (GemmSource){inputs[SCALES]->type, ONNXRUN_FLOAT32,     1, columns, rows,
                                     GEMM_MAY_PACK_A,      &group->quantization};
    }
}

/* Whether the weights, with any scales and zero points, are constants that make sense. */
static bool find_constants(const Packing *packing, const Tensor **inputs) {
    const Node *node = packing->node;
    for (int index = WEIGHTS; index < minimum(node->input_count, INPUT_COUNT); index++) {
        bool is_packed = node->inputs[index] && index != SELECTIONS && index != BIAS;
        inputs[index] = is_packed ? packing_constant(packing, index) : NULL;
        if (is_packed &&
            (!inputs[index] || inputs[index]->rank != 3 || tensor_count(inputs[index]) == 0)) {
            return false;
        }
    }
    if (!is_coded(node)) {
        return type_in(inputs[WEIGHTS]->type, TYPES_FLOAT);
    }
    const TypeSet *types = node->op->types;
    return type_in(inputs[WEIGHTS]->type, types[1]) && type_in(inputs[SCALES]->type, types[2]) &&
           (!inputs[ZEROS] || type_in(inputs[ZEROS]->type, types[3])) &&
           has_whole_blocks(node, inputs);
}

/* node->packed lists the GemmWeights of each group. */
static Status pack(Packing *packing) {
    Node *node = packing->node;
    const Tensor *inputs[INPUT_COUNT] = {0};
    if (!find_constants(packing, inputs)) {
        return ONNXRUN_OK;
    }
    const GemmWeights **packed =
        store_allocate(packing->store, inputs[WEIGHTS]->shape[0], sizeof(const GemmWeights *));
    if (!packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    bool quantizes =
        packing->optimize && attribute_int(node, "accuracy_level", 0) == ACCURACY_LEVEL_INT8;
    for (int64_t index = 0; index < inputs[WEIGHTS]->shape[0]; index++) {
        Group group = {0};
        describe_group(node, inputs, index, &group);
        group.source.flags |= quantizes ? GEMM_MAY_QUANTIZE_A : 0;
        TRY(is_coded(node) ? gemm_pack_weights(packing, &group.source, &packed[index])
                           : gemm_pack_float_weights(packing, &group.floats, &packed[index]));
    }
    node->packed = (const void *)packed;
    for (int index = 0; index < INPUT_COUNT; index++) {
        node->packed_inputs |= inputs[index] ? 1U << index : 0;
    }
    return ONNXRUN_OK;
}

static const Tensor *const *inputs_of(const Call *call) {
    return (const Tensor *const *)call->inputs;
}

static Status infer(Call *call) {
    TRY(call_expect_rank(call, WEIGHTS, 3, 3));
    TRY(call_expect_rank(call, SELECTIONS, 2, 2));
    if (is_coded(call->node) && !has_whole_blocks(call->node, inputs_of(call))) {
        return call_fail(call,
                         "weights %s and scales %s are not whole blocks of codes of 2, 4 or 8 "
                         "bits, or the zero points do not fit them",
                         shape_text(call->inputs[WEIGHTS]).text,
                         shape_text(call->inputs[SCALES]).text);
    }
    Group group;
    describe_group(call->node, inputs_of(call), 0, &group);
    const int64_t *b = group.floats.shape;
    const int64_t *selections = call->inputs[SELECTIONS]->shape;
    TRY(call_expect_shape(call, TOKENS, 2, (int64_t[]){selections[0], b[0]}));
    TRY(call_expect_shape(call, BIAS, 2, (int64_t[]){call->inputs[WEIGHTS]->shape[0], b[1]}));
    tensor_set_shape(call->outputs[0], 3, (int64_t[]){selections[0], selections[1], b[1]});
    call->flops = 2 * (double)tensor_count(call->inputs[SELECTIONS]) * (double)b[0] * (double)b[1];
    return ONNXRUN_OK;
}

/* Codes that are not constants are still to be packed. */
static GemmProduct describe_product(const Call *call, int64_t index, Group *group) {
    const Kernels *kernels = call->runtime->kernels;
    const GemmWeights *const *packed = (const GemmWeights *const *)call->node->packed;
    DataType type = call->inputs[TOKENS]->type;
    describe_group(call->node, inputs_of(call), index, group);
    const int64_t *b = group->floats.shape;
    GemmProduct product = {.a = matrix_of(type, NULL, 0, b[0], b[0], 1),
                           .b = group->floats,
                           .c = matrix_of(type, NULL, 0, b[1], b[1], 1),
                           .packs_b = !packed && !is_coded(call->node)};
    product.weights = packed            ? *packed[index]
                      : product.packs_b ? (GemmWeights){gemm_plain_kernel(kernels, type)}
                                        : gemm_describe_weights(kernels, &group->source);
    return product;
}

static void plan_rows(const Call *call, GemmProduct *product, int64_t rows) {
    product->a.shape[0] = product->c.shape[0] = rows;
    gemm_product_plan(product, thread_pool_size(call->runtime->threads));
}

/* Any group may get any number of rows, and each has the format that its values suit. */
static Status prepare(Call *call) {
    int64_t most = minimum(tensor_count(call->inputs[SELECTIONS]), MAX_ROWS);
    int64_t groups = tensor_count(call->outputs[0]) ? call->inputs[WEIGHTS]->shape[0] : 0;
    const GemmKernel *last = NULL;
    for (int64_t index = 0; index < (call->node->packed ? groups : minimum(groups, 1)); index++) {
        Group group;
        GemmProduct product = describe_product(call, index, &group);
        for (int64_t rows = 1; rows <= most && product.weights.kernel != last; rows++) {
            plan_rows(call, &product, rows);
            call->scratch_size =
                maximum((int64_t)call->scratch_size, (int64_t)product.scratch_size);
        }
        last = product.weights.kernel;
        call->kernel = last->name;
    }
    return ONNXRUN_OK;
}

/* Chains the selections of each group together: from first[group], through `next`, to -1. */
static Status chain_selections(const Call *call, int64_t *first, int64_t *next) {
    int64_t groups = call->inputs[WEIGHTS]->shape[0];
    memset(first, -1, groups * sizeof *first);
    for (int64_t index = tensor_count(call->inputs[SELECTIONS]) - 1; index >= 0; index--) {
        int64_t group = tensor_index_at(call->inputs[SELECTIONS], index);
        if (group < 0 || group >= groups) {
            return call_fail(call, "index %" PRId64 " is out of range for %" PRId64 " groups",
                             group, groups);
        }
        next[index] = first[group];
        first[group] = index;
    }
    return ONNXRUN_OK;
}

typedef struct Workspace {
    const int64_t *next; /* see chain_selections */
    const char *biases;  /* in the type that is summed in, or NULL */
    char *staging;       /* for MAX_ROWS of A and of C */
    void *packed;        /* for one group of codes that are not constants, once that is needed */
} Workspace;

static void multiply_selections(const Call *call, GemmProduct *product, const int64_t *selections,
                                int64_t rows, char *staging) {
    plan_rows(call, product, rows);
    product->a.data = staging;
    product->c.data = staging + tensor_bytes(&product->a);
    int64_t tokens[MAX_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        tokens[row] = selections[row] / call->inputs[SELECTIONS]->shape[1];
    }
    if (product->a.shape[1] > 0) {
        gather_items(staging, call->inputs[TOKENS]->data, tokens, rows,
                     tensor_bytes(&product->a) / rows);
    }
    gemm_product_run(call, product);
    scatter_items(call->outputs[0]->data, product->c.data, selections, rows,
                  tensor_bytes(&product->c) / rows);
}

static Status multiply_group(const Call *call, Workspace *work, int64_t index, int64_t selection) {
    Group group;
    GemmProduct product = describe_product(call, index, &group);
    if (!product.packs_b && !product.weights.packed) {
        work->packed =
            work->packed ? work->packed : call_temporary(call, product.weights.layout.bytes, 1);
        if (!work->packed) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        product.weights.kernel->pack_b(&group.source, work->packed);
        product.weights.packed = work->packed;
    }
    product.b.data = product.b.data ? product.b.data : work->staging; /* it is not read */
    int64_t bias_bytes = product.c.shape[1] * type_size(type_compute(product.c.type));
    product.bias = work->biases ? work->biases + index * bias_bytes : NULL;
    while (selection >= 0) {
        int64_t selections[MAX_ROWS];
        int64_t rows = 0;
        for (; selection >= 0 && rows < MAX_ROWS; selection = work->next[selection]) {
            selections[rows++] = selection;
        }
        multiply_selections(call, &product, selections, rows, work->staging);
    }
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    const Tensor *tokens = call->inputs[TOKENS];
    int64_t groups = call->inputs[WEIGHTS]->shape[0];
    int64_t count = tensor_count(call->inputs[SELECTIONS]);
    int64_t *first = call_temporary(call, groups + count, sizeof *first);
    int64_t width = tokens->shape[1] + call->outputs[0]->shape[2];
    const Tensor *bias = groups ? call->inputs[BIAS] : NULL;
    Workspace work = {
        .biases = bias ? call_read_as(call, bias, type_compute(bias->type)) : NULL,
        .staging = call_temporary(call, minimum(count, MAX_ROWS) * width, type_size(tokens->type))};
    if (!first || !work.staging || (bias && !work.biases)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(chain_selections(call, first, first + groups));
    work.next = first + groups;
    for (int64_t group = 0; group < groups; group++) {
        TRY(first[group] >= 0 ? multiply_group(call, &work, group, first[group]) : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

const Operator grouped_matmul_operators[] = {
    {.name = "GroupedMatMul",
     .since = 29,
     .signature = "T,T,I,T?->T",
     .types = {TYPES_FLOAT},
     .attributes = "transB:int",
     .variant = FLOATS,
     .pack = pack,
     .infer = infer,
     .prepare = prepare,
     .run = run},
    {.name = "GroupedBlockQuantizedMatMul",
     .signature = "T,U,I,T?,V,W?->T",
     .types = {TYPES_SINGLE_OR_HALF, TYPE_BIT(UINT8), TYPES_SINGLE_OR_HALF,
               TYPE_BIT(UINT8) | TYPE_BIT(FLOAT32)},
     .attributes = "accuracy_level:int bits:int! block_size:int!",
     .flags = OPERATOR_INTERNAL,
     .variant = CODES,
     .pack = pack,
     .infer = infer,
     .prepare = prepare,
     .run = run},
    {0},
};
