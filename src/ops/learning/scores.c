/* The parser turns a linear model into a Gemm, and one of these two operators to finish it. */
#include "ops/learning/learning.h"

static int64_t rows_per_block(const Scoring *scoring) {
    return divide_up(2048, maximum(scoring->width, 1));
}

static Status infer_scores(Call *call) {
    Scoring *scoring = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_rank(call, 0, 2, 2));
    TRY(call_choice(call, "post_transform", TRANSFORM_NAMES, &scoring->transform));
    scoring->is_binary =
        input->shape[1] == 1 && attribute_list(call->node, LABEL_NAMES).shape[0] == 2;
    scoring->width = input->shape[1] + scoring->is_binary;
    call->scratch_size = rows_per_block(scoring) * scoring->width * sizeof(double);
    return scoring_infer(call, scoring, input->shape[0]);
}

static void finish_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Scoring *scoring = call->state;
    int64_t raw_width = call->inputs[0]->shape[1];
    const float *raw = tensor_at(call->inputs[0], begin * raw_width);
    double *scores = call_scratch(call, worker);
    for (int64_t index = 0; index < (end - begin) * raw_width; index++) {
        scores[scoring->is_binary ? 2 * index + 1 : index] = raw[index];
    }
    scoring_finish(call, scoring, scores, begin, end - begin);
}

static Status run_scores(Call *call) {
    call_parallel(call, call->inputs[0]->shape[0], rows_per_block(call->state), finish_rows, call);
    return ONNXRUN_OK;
}

const Operator score_operators[] = {
    {"ClassScores", LEARNING_DOMAIN, 1, .signature = "F->N,F",
     .attributes = "classlabels_ints:ints classlabels_strings:strings post_transform:string",
     .flags = OPERATOR_INTERNAL | OPERATOR_NOT_FOLDED, .state_size = sizeof(Scoring),
     .infer = infer_scores, .run = run_scores},
    {"RegressionScores", LEARNING_DOMAIN, 1, .signature = "F->F",
     .attributes = "post_transform:string", .flags = OPERATOR_INTERNAL | OPERATOR_NOT_FOLDED,
     .state_size = sizeof(Scoring), .infer = infer_scores, .run = run_scores},
    {0},
};
