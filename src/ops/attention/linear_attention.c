/* LinearAttention. Each head of the values carries a matrix S from token to token:
 *
 *   S = diag(e^g) S,   u = beta (v - k S) or just v,   S += k^T u,   output = scale q S
 *
 * Adjacent heads of the queries may share a state, or adjacent states a head of queries and keys.
 */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"
#include "kernels/gemm/gemv.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA, INPUT_COUNT };
enum { OUTPUT, PRESENT_STATE, TRAJECTORY };

typedef struct Sizes {
    int64_t batch, tokens, query_heads, key_heads, heads, output_heads, key_size, value_size;
    float scale;
} Sizes;

static Status infer_sizes(const Call *call, Sizes *sizes) {
    for (int input = QUERY; input <= VALUE; input++) {
        TRY(call_expect_rank(call, input, 3, 3));
    }
    const int64_t *query = call->inputs[QUERY]->shape;
    int64_t heads = attribute_int(call->node, "kv_num_heads", 0);
    *sizes = (Sizes){query[0], query[1], attribute_int(call->node, "q_num_heads", 0), heads, heads};
    if (heads < 1 || sizes->query_heads < 1 || query[2] < sizes->query_heads ||
        query[2] % sizes->query_heads) {
        return call_fail(call, "q_num_heads must divide the last axis of the query, and both they "
                               "and kv_num_heads must be positive");
    }
    sizes->key_size = query[2] / sizes->query_heads;
    int64_t value_heads = attribute_int(call->node, "v_num_heads", 0);
    if (value_heads < 0 || value_heads % heads || (value_heads && sizes->query_heads != heads)) {
        return call_fail(call, "v_num_heads must be 0, or a multiple of kv_num_heads, which must "
                               "then equal q_num_heads");
    }
    sizes->heads = value_heads ? value_heads : heads;
    if (attribute_int(call->node, "counts_key_heads", 0)) {
        sizes->key_heads = maximum(call->inputs[KEY]->shape[2] / sizes->key_size, 1);
    }
    sizes->output_heads = maximum(sizes->heads, sizes->query_heads);
    if (sizes->output_heads % sizes->heads || sizes->output_heads % sizes->query_heads ||
        sizes->heads % sizes->key_heads) {
        return call_fail(
            call, "q_num_heads and kv_num_heads do not form groups, or the keys do not fit them");
    }
    sizes->value_size = call->inputs[VALUE]->shape[2] / sizes->heads;
    float scale = attribute_float(call->node, "scale", 0);
    sizes->scale = scale != 0 ? scale : 1 / sqrtf((float)sizes->key_size);
    return ONNXRUN_OK;
}

/* The input is [batch, token, width], or has the other width if it says so. */
static Status expect_tokens(const Call *call, int input, int64_t width, int64_t other_width) {
    const Sizes *sizes = call->state;
    TRY(call_expect_rank(call, input, 3, 3));
    if (call->inputs[input] && call->inputs[input]->shape[2] == other_width) {
        width = other_width;
    }
    return call_expect_shape(call, input, 3, (int64_t[]){sizes->batch, sizes->tokens, width});
}

static Status infer(Call *call) {
    enum { GATED_DELTA, GATED, DELTA, LINEAR };
    Sizes *sizes = call->state;
    int rule = 0;
    TRY(call_choice(call, "update_rule", "gated_delta|gated|delta|linear", &rule));
    if ((rule == GATED_DELTA || rule == GATED) != (call->inputs[DECAY] != NULL) ||
        (rule == GATED_DELTA || rule == DELTA) != (call->inputs[BETA] != NULL)) {
        return call_fail(call, "decay goes with the gated update rules and beta with the delta "
                               "ones, and each with no other");
    }
    TRY(infer_sizes(call, sizes));
    TRY(expect_tokens(call, KEY, sizes->key_heads * sizes->key_size, -1));
    TRY(expect_tokens(call, VALUE, sizes->heads * sizes->value_size, -1));
    TRY(expect_tokens(call, DECAY, saturating_multiply(sizes->heads, sizes->key_size),
                      sizes->heads));
    TRY(expect_tokens(call, BETA, sizes->heads, 1));
    int64_t state[] = {sizes->batch, sizes->heads, sizes->key_size, sizes->value_size};
    TRY(call_expect_shape(call, PAST_STATE, 4, state));
    tensor_copy_shape(call->outputs[OUTPUT], call->inputs[QUERY]);
    call->outputs[OUTPUT]->shape[2] = saturating_multiply(sizes->output_heads, sizes->value_size);
    tensor_set_shape(call->outputs[PRESENT_STATE], 4, state);
    call->outputs[PRESENT_STATE]->type =
        call->inputs[call->inputs[PAST_STATE] ? PAST_STATE : QUERY]->type;
    if (call->outputs[TRAJECTORY]) {
        tensor_set_shape(call->outputs[TRAJECTORY], 5,
                         (int64_t[]){state[0], sizes->tokens, state[1], state[2], state[3]});
        call->outputs[TRAJECTORY]->type = call->outputs[PRESENT_STATE]->type;
    }
    call->flops = 6 * (double)tensor_count(call->inputs[QUERY]) * (double)sizes->value_size;
    call->scratch_size = (2 * sizes->key_size + sizes->value_size) * sizeof(float);
    return ONNXRUN_OK;
}

typedef struct StateScan {
    const Call *call;
    const float *inputs[INPUT_COUNT];
    float *output, *states;
} StateScan;

static void read_state(const StateScan *scan, float *result, const float *vector,
                       const float *state) {
    const Sizes *sizes = scan->call->state;
    scan->call->runtime->kernels->gemv->floats(&(Gemv){.vector = vector,
                                                       .matrix = state,
                                                       .result = result,
                                                       .k = sizes->key_size,
                                                       .count = sizes->value_size,
                                                       .k_stride = sizes->value_size,
                                                       .count_stride = 1,
                                                       .result_stride = 1});
}

/* `token` counts through the whole batch. */
static void advance(const StateScan *scan, int64_t token, int64_t head, float *state,
                    float *scratch) {
    const Call *call = scan->call;
    const Sizes sizes = *(const Sizes *)call->state;
    int64_t slot = token * sizes.heads + head;
    int64_t sharers = sizes.heads / sizes.key_heads;
    const float *key = scan->inputs[KEY] + slot / sharers * sizes.key_size;
    const float *value = scan->inputs[VALUE] + slot * sizes.value_size;
    const float *gates = scan->inputs[DECAY];
    float *decay = scratch;
    float *probe = decay + sizes.key_size;
    float *correction = probe + sizes.key_size;
    bool per_feature = gates && call->inputs[DECAY]->shape[2] != sizes.heads;
    float shared = gates && !per_feature ? expf(gates[slot]) : 1;
    for (int64_t index = 0; index < sizes.key_size; index++) {
        decay[index] = per_feature ? expf(gates[slot * sizes.key_size + index]) : shared;
        probe[index] = decay[index] * key[index];
    }
    if (scan->inputs[BETA]) {
        float beta = scan->inputs[BETA][call->inputs[BETA]->shape[2] == 1 ? token : slot];
        read_state(scan, correction, probe, state);
        for (int64_t index = 0; index < sizes.value_size; index++) {
            correction[index] = beta * (value[index] - correction[index]);
        }
        value = correction;
    }
    call->runtime->kernels->gemv->update(state, decay, key, value, sizes.key_size,
                                         sizes.value_size);
    int64_t group = sizes.output_heads / sizes.heads;
    for (int64_t output = slot * group; output < (slot + 1) * group; output++) {
        const float *query = scan->inputs[QUERY] +
                             output / (sizes.output_heads / sizes.query_heads) * sizes.key_size;
        for (int64_t index = 0; index < sizes.key_size; index++) {
            probe[index] = sizes.scale * query[index];
        }
        read_state(scan, scan->output + output * sizes.value_size, probe, state);
    }
    const Tensor *trajectory = call->outputs[TRAJECTORY];
    int64_t size = sizes.key_size * sizes.value_size;
    if (trajectory) {
        convert_elements(call->runtime->kernels, tensor_at(trajectory, slot * size),
                         trajectory->type, state, ONNXRUN_FLOAT32, size);
    }
}

static void run_heads(void *context, int64_t begin, int64_t end, int worker) {
    const StateScan *scan = context;
    const Sizes *sizes = scan->call->state;
    int64_t size = sizes->key_size * sizes->value_size;
    for (int64_t index = begin; index < end; index++) {
        float *state = scan->states + index * size;
        if (scan->inputs[PAST_STATE]) {
            memcpy(state, scan->inputs[PAST_STATE] + index * size, size * sizeof *state);
        } else {
            memset(state, 0, size * sizeof *state);
        }
        for (int64_t token = 0; token < sizes->tokens && !call_is_cancelled(scan->call); token++) {
            advance(scan, index / sizes->heads * sizes->tokens + token, index % sizes->heads, state,
                    call_scratch(scan->call, worker));
        }
    }
}

static Status run(Call *call) {
    const Sizes *sizes = call->state;
    StateScan scan = {.call = call,
                      .output = call_write_as(call, call->outputs[OUTPUT], ONNXRUN_FLOAT32),
                      .states = call_write_as(call, call->outputs[PRESENT_STATE], ONNXRUN_FLOAT32)};
    bool has_memory = scan.states && (scan.output || sizes->tokens == 0);
    for (int input = 0; input < INPUT_COUNT; input++) {
        if (call->inputs[input] && tensor_count(call->inputs[input])) {
            scan.inputs[input] = call_read_as(call, call->inputs[input], ONNXRUN_FLOAT32);
            has_memory &= scan.inputs[input] != NULL;
        }
    }
    if (!has_memory) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t cost = saturating_multiply(sizes->tokens, sizes->key_size * sizes->value_size);
    call_parallel(call, sizes->batch * sizes->heads, parallel_grain(cost), run_heads, &scan);
    call_write_back(call, call->outputs[OUTPUT], ONNXRUN_FLOAT32, scan.output);
    call_write_back(call, call->outputs[PRESENT_STATE], ONNXRUN_FLOAT32, scan.states);
    return ONNXRUN_OK;
}

const Operator linear_attention_operators[] = {
    {.name = "LinearAttention",
     .since = 27,
     .signature = "T,T,T,U?,T?,T?->T,U,U?",
     .types = {TYPES_SINGLE_OR_HALF, TYPES_SINGLE_OR_HALF},
     .attributes =
         "chunk_size:int kv_num_heads:int! q_num_heads:int! scale:float update_rule:string "
         "v_num_heads:int",
     /* In ONNX Runtime's operator, kv_num_heads are those of the values; the keys may have fewer.
      */
     .private_attributes = "counts_key_heads:int",
     .state_size = sizeof(Sizes),
     .infer = infer,
     .run = run},
    {0},
};
