/* DequantizeBnb4(codes, scales) gives the [N, K] weights of com.microsoft's MatMulBnb4. A code of 4
 * bits, the high ones of a byte first, names a fraction of its block's largest magnitude. Blocks
 * run on from row to row. */
#include "engines/copy/copy.h"

enum { CODES, SCALES };
enum { FP4, NF4 };

/* The second are quantiles of the normal distribution. */
static const float fractions[][16] = {
    [FP4] = {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192,
             -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    [NF4] = {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F,
             0, 0.07958030F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F,
             0.72295684F, 1}};

static Status infer(Call *call) {
    const Node *node = call->node;
    Tensor *output = call->outputs[0];
    int64_t block = attribute_int(node, "block_size", 0);
    int64_t kind = attribute_int(node, "quant_type", 0);
    if (block < 1 || (kind != FP4 && kind != NF4)) {
        return call_fail(call, "block_size must be positive, and quant_type 0 or 1");
    }
    tensor_set_shape(output, 2,
                     (int64_t[]){attribute_int(node, "N", 0), attribute_int(node, "K", 0)});
    TRY(tensor_check_shape(output, call->runtime->error));
    int64_t count = tensor_count(output);
    if (tensor_count(call->inputs[CODES]) != divide_up(count, 2) ||
        tensor_count(call->inputs[SCALES]) != divide_up(count, block)) {
        return call_fail(call, "codes %s and scales %s do not fit weights of shape %s",
                         shape_text(call->inputs[CODES]).text,
                         shape_text(call->inputs[SCALES]).text, shape_text(output).text);
    }
    return ONNXRUN_OK;
}

static void decode_range(void *context, int64_t begin, int64_t end, int worker) {
    enum { MAX_RUN = 256 };
    (void)worker;
    const Call *call = context;
    const Tensor *output = call->outputs[0];
    const uint8_t *codes = call->inputs[CODES]->data;
    const float *table = fractions[attribute_int(call->node, "quant_type", 0)];
    int64_t block = attribute_int(call->node, "block_size", 0);
    for (int64_t first = begin, count = 0; first < end; first += count) {
        count = minimum(minimum(end - first, block - first % block), MAX_RUN);
        float scale = (float)call_number_at(call, call->inputs[SCALES], first / block);
        float run[MAX_RUN];
        for (int64_t at = first; at < first + count; at++) {
            run[at - first] = scale * table[at & 1 ? codes[at >> 1] & 15 : codes[at >> 1] >> 4];
        }
        convert_elements(call->runtime->kernels, tensor_at(output, first), output->type, run,
                         ONNXRUN_FLOAT32, count);
    }
}

static Status run(Call *call) {
    call_parallel(call, tensor_count(call->outputs[0]), parallel_grain(4), decode_range, call);
    return ONNXRUN_OK;
}

const Operator bitsandbytes_operators[] = {
    {.name = "DequantizeBnb4",
     .since = 1,
     .signature = "T,U->U",
     .types = {TYPE_BIT(UINT8), TYPES_SINGLE_OR_HALF},
     .attributes = "K:int! N:int! block_size:int! quant_type:int!",
     .flags = OPERATOR_INTERNAL,
     .infer = infer,
     .run = run},
    {0},
};
