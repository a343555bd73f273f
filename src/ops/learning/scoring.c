/* From raw scores to labels and probabilities. */
#include <math.h>

#include "engines/copy/copy.h"
#include "kernels/map/map.h"
#include "ops/learning/learning.h"

/* The inverse of the normal distribution function, by Newton's method on log(P(x)). That is
 * concave, so the steps approach the root from below, where sqrt(-2 log p) starts them. */
static double probit(double chance) {
    double tail = fmin(chance, 1 - chance);
    if (!(tail > 0) || chance == 0.5) {
        return tail > 0 ? 0 : (tail == 0 ? copysign(INFINITY, chance - 0.5) : NAN);
    }
    double x = -sqrt(-2 * log(tail));
    for (int step = 0; step < 6; step++) {
        double below = erfc(-x * M_SQRT1_2) / 2;
        x -= log(below / tail) * below * sqrt(2 * M_PI) / exp(-x * x / 2);
    }
    return copysign(x, chance - 0.5);
}

static void apply(const Call *call, MapFunction function, double *scores, int64_t count) {
    MapPlane all = {scores, 0, 1};
    call->runtime->kernels->map->functions[ONNXRUN_FLOAT64][function]((MapPlane[]){all, all}, 1,
                                                                      count, false);
}

static void subtract_highest(double *scores, int64_t count, bool keeps_zeros) {
    double highest = -INFINITY;
    for (int64_t index = 0; index < count; index++) {
        double score = keeps_zeros && scores[index] == 0 ? -INFINITY : scores[index];
        highest = score > highest ? score : highest;
    }
    for (int64_t index = 0; index < count; index++) {
        scores[index] = keeps_zeros && scores[index] == 0 ? -INFINITY : scores[index] - highest;
    }
}

static void divide_by_sum(double *scores, int64_t count) {
    double sum = 0;
    for (int64_t index = 0; index < count; index++) {
        sum += scores[index];
    }
    double scale = sum == 0 ? 0 : 1 / sum;
    for (int64_t index = 0; index < count; index++) {
        scores[index] *= scale;
    }
}

/* Rows are short, so the exponentials of all of them are taken together. */
static void transform(const Call *call, const Scoring *scoring, double *scores, int64_t count) {
    int kind = scoring->transform;
    if (kind == TRANSFORM_SOFTMAX || kind == TRANSFORM_SOFTMAX_ZERO) {
        for (int64_t at = 0; at < count; at += scoring->width) {
            subtract_highest(scores + at, scoring->width, kind == TRANSFORM_SOFTMAX_ZERO);
        }
        apply(call, MAP_EXP, scores, count);
        for (int64_t at = 0; at < count; at += scoring->width) {
            divide_by_sum(scores + at, scoring->width);
        }
    } else if (kind == TRANSFORM_PROBIT) {
        for (int64_t at = 0; at < count; at++) {
            scores[at] = probit(scores[at]);
        }
    } else if (kind != TRANSFORM_NONE) {
        apply(call, MAP_SIGMOID, scores, count);
    }
}

void scoring_write_label(const Call *call, const Scoring *scoring, const double *merits,
                         int64_t row) {
    const Tensor *labels = &scoring->labels;
    int64_t best = 0;
    for (int64_t index = 1; index < labels->shape[0]; index++) {
        /* Compared as the output will show them, so that a tie there goes to the first class. */
        best = (float)merits[index] > (float)merits[best] ? index : best;
    }
    if (labels->type == ONNXRUN_STRING) {
        ((String *)call->outputs[0]->data)[row] = ((const String *)labels->data)[best];
    } else {
        ((int64_t *)call->outputs[0]->data)[row] = ((const int64_t *)labels->data)[best];
    }
}

void scoring_write_scores(const Call *call, const Scoring *scoring, double *scores, int64_t first,
                          int64_t rows) {
    transform(call, scoring, scores, rows * scoring->width);
    const Tensor *output = call->outputs[scoring->labels.shape[0] > 0];
    convert_elements(call->runtime->kernels, tensor_at(output, first * scoring->width),
                     output->type, scores, ONNXRUN_FLOAT64, rows * scoring->width);
}

void scoring_finish(const Call *call, const Scoring *scoring, double *scores, int64_t first,
                    int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        double *own = scores + row * scoring->width;
        if (scoring->is_binary) {
            own[0] = scoring->is_chance ? 1 - own[1] : -own[1];
        }
        if (scoring->labels.shape[0] > 0) {
            scoring_write_label(call, scoring, own, first + row);
        }
    }
    scoring_write_scores(call, scoring, scores, first, rows);
}

Status scoring_infer(const Call *call, Scoring *scoring, int64_t rows) {
    bool classifies = call->output_count > 1 && call->outputs[1];
    scoring->labels = attribute_list(call->node, classifies ? LABEL_NAMES : "");
    if (classifies) {
        if (scoring->labels.shape[0] != scoring->width || scoring->width == 0) {
            return call_fail(call, "there are %" PRId64 " class labels for %" PRId64 " scores",
                             scoring->labels.shape[0], scoring->width);
        }
        call->outputs[0]->type = scoring->labels.type;
        tensor_set_shape(call->outputs[0], 1, &rows);
    }
    tensor_set_shape(call->outputs[classifies], 2, (int64_t[]){rows, scoring->width});
    return ONNXRUN_OK;
}
