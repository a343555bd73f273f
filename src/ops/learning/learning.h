/* What the operators of classical machine learning share. */
#pragma once

#include "engines/attribute_lists.h"

#define LEARNING_DOMAIN "ai.onnx.ml"

enum { TYPES_FEATURE = TYPE_BIT(FLOAT32) | TYPE_BIT(FLOAT64) | TYPES_INDEX };

/* In the order of TreeEnsemble's numbers. */
typedef enum Transform {
    TRANSFORM_NONE,
    TRANSFORM_SOFTMAX,
    TRANSFORM_LOGISTIC,
    TRANSFORM_SOFTMAX_ZERO, /* a score of zero stays zero */
    TRANSFORM_PROBIT,
    TRANSFORM_COUNT,
} Transform;

#define TRANSFORM_NAMES "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT"

/* How the raw scores of a model become its outputs: for a classifier, labels and then scores. */
typedef struct Scoring {
    int transform;
    int64_t width;  /* scores per example, in the output */
    Tensor labels;  /* empty for a regressor */
    bool is_binary; /* only the second class has a raw score, s */
    bool is_chance; /* if so, the first gets 1 - s rather than -s */
} Scoring;

/* Reads the labels, and sets the outputs' shapes and types for `rows` examples. The transform and
 * the width must be set. */
Status scoring_infer(const Call *call, Scoring *scoring, int64_t rows);

/* Writes the outputs of `rows` examples, from `first` on. `scores` has their raw scores, `width`
 * for each, and is overwritten. */
void scoring_finish(const Call *call, const Scoring *scoring, double *scores, int64_t first,
                    int64_t rows);

/* Its two steps, for a model whose label is chosen by other `merits`, one for each class. */
void scoring_write_label(const Call *call, const Scoring *scoring, const double *merits,
                         int64_t row);
void scoring_write_scores(const Call *call, const Scoring *scoring, double *scores, int64_t first,
                          int64_t rows);

#define LABEL_NAMES "classlabels_strings classlabels_int64s classlabels_ints"
