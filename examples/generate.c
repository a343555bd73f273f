/* Greedy decoding over token ids, with the KV cache kept in the session:
 *
 *     generate MODEL HEAD_SIZE COUNT TOKEN...
 *
 * It takes a float32 or quantised model from onnxruntime-genai's builder, whose genai_config.json
 * gives the head size, and prints the COUNT tokens that follow the given ones. */
#include <inttypes.h>
#include <onnxrun.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 8192, MAX_PORTS = 512, POSITION_AXIS = 2 };

/* The builder lists input_ids, attention_mask and then the pasts; logits, and then the presents. */
static onnxrun_status keep_caches(const onnxrun_model *model, onnxrun_session *session,
                                  int64_t head_size, onnxrun_error *error) {
    size_t count = onnxrun_model_input_count(model);
    if (count > MAX_PORTS || onnxrun_model_output_count(model) + 1 != count) {
        strcpy(error->message, "the model must have two inputs and one output beside its caches");
        return ONNXRUN_UNSUPPORTED;
    }
    onnxrun_status status = ONNXRUN_OK;
    for (size_t input = 2; status == ONNXRUN_OK && input < count; input++) {
        const onnxrun_port *port = onnxrun_model_input(model, input);
        int64_t shape[] = {1, port->rank == 4 ? port->shape[1] : 0, 0, head_size};
        onnxrun_value empty = {port->type, 4, shape};
        status =
            onnxrun_session_keep_state(session, input, input - 1, POSITION_AXIS, &empty, error);
    }
    return status;
}

static int64_t likeliest_next(const onnxrun_value *logits) {
    int64_t size = logits->shape[2];
    const float *last = (const float *)logits->data + (logits->shape[1] - 1) * size;
    int64_t best = 0;
    for (int64_t token = 1; token < size; token++) {
        best = last[token] > last[best] ? token : best;
    }
    return best;
}

int main(int count, char **arguments) {
    static int64_t tokens[MAX_TOKENS], mask[MAX_TOKENS];
    int64_t length = count - 4;
    int64_t wanted = count > 4 ? atoi(arguments[3]) : -1;
    if (wanted < 0 || length + wanted > MAX_TOKENS) {
        fprintf(stderr, "usage: %s MODEL HEAD_SIZE COUNT TOKEN...\n", arguments[0]);
        return 2;
    }
    for (int64_t index = 0; index < length + wanted; index++) {
        tokens[index] = index < length ? atoi(arguments[4 + index]) : 0;
        mask[index] = 1;
    }

    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    onnxrun_error error;
    bool failed = onnxrun_model_load(arguments[1], NULL, &model, &error) ||
                  onnxrun_session_create(model, NULL, &session, &error) ||
                  keep_caches(model, session, atoi(arguments[2]), &error);
    /* The first run takes the prompt, and each later one the token that was just chosen. */
    for (int64_t cached = 0; !failed && wanted-- > 0; cached = length++) {
        onnxrun_value inputs[] = {
            {ONNXRUN_INT64, 2, (int64_t[]){1, length - cached}, tokens + cached},
            {ONNXRUN_INT64, 2, (int64_t[]){1, length}, mask}};
        onnxrun_value outputs[MAX_PORTS];
        failed =
            onnxrun_run(session, inputs, 2, outputs, onnxrun_model_output_count(model), &error);
        if (!failed) {
            tokens[length] = likeliest_next(&outputs[0]);
            printf("%" PRId64 "%s", tokens[length], wanted ? " " : "\n");
        }
    }
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    onnxrun_session_release(session);
    onnxrun_model_release(model);
    return failed;
}
