/* PairVotes finishes SVMClassifier, which has a machine for each pair of classes.
 *
 * An example's input is [classes, classes - 1]: what the support vectors of one class add to the
 * decision between it and each of the others. The label is the class that wins most pairs. The
 * scores are the decisions, or with prob_a and prob_b, a probability for each class. */
#include <math.h>
#include <string.h>

#include "ops/learning/learning.h"

enum { BLOCK_NUMBERS = 2048, LEAST_SWEEPS = 100 };

typedef struct Contest {
    Scoring scoring;
    int64_t classes, pairs, block_rows;
    const float *offsets, *slopes, *intercepts; /* by pair; the last two may be NULL */
} Contest;

/* A worker's room for one example. */
typedef struct Tally {
    double *decisions; /* by pair */
    double *wins, *gradient;
    double *form; /* [classes, classes] */
} Tally;

static void decide_pairs(const Contest *contest, const double *sums, Tally tally) {
    int64_t classes = contest->classes;
    memset(tally.wins, 0, classes * sizeof *tally.wins);
    for (int64_t first = 0, pair = 0; first < classes; first++) {
        for (int64_t second = first + 1; second < classes; second++, pair++) {
            tally.decisions[pair] = sums[first * (classes - 1) + second - 1] +
                                    sums[second * (classes - 1) + first] + contest->offsets[pair];
            tally.wins[tally.decisions[pair] > 0 ? first : second]++;
        }
    }
}

/* With r the chance that class i beats j, the form is the sum of ((1 - r) p[i] - r p[j])^2. */
static void build_form(const Contest *contest, Tally tally) {
    const double least = 1e-7;
    int64_t classes = contest->classes;
    memset(tally.form, 0, classes * classes * sizeof *tally.form);
    for (int64_t first = 0, pair = 0; first < classes; first++) {
        for (int64_t second = first + 1; second < classes; second++, pair++) {
            double odds =
                exp(tally.decisions[pair] * contest->slopes[pair] + contest->intercepts[pair]);
            double chance = 1 / (1 + odds);
            chance = chance < least ? least : chance > 1 - least ? 1 - least : chance;
            tally.form[first * (classes + 1)] += (1 - chance) * (1 - chance);
            tally.form[second * (classes + 1)] += chance * chance;
            tally.form[first * classes + second] = chance * (chance - 1);
            tally.form[second * classes + first] = chance * (chance - 1);
        }
    }
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t index = 0; index < count; index++) {
        sum += a[index] * b[index];
    }
    return sum;
}

/* Minimises the form over probabilities p, by method 2 of Wu, Lin and Weng (2004). At the minimum,
 * each entry of the gradient equals the form's value. It stops where LIBSVM does, so that the
 * result is the one that scikit-learn gives. */
static void couple(const Call *call, int64_t classes, Tally tally, double *p) {
    for (int64_t index = 0; index < classes; index++) {
        p[index] = 1 / (double)classes;
    }
    for (int64_t sweep = 0; sweep < maximum(classes, LEAST_SWEEPS); sweep++) {
        for (int64_t index = 0; index < classes; index++) {
            tally.gradient[index] = dot(tally.form + index * classes, p, classes);
        }
        double value = dot(p, tally.gradient, classes);
        bool has_converged = true;
        for (int64_t index = 0; index < classes; index++) {
            has_converged &= fabs(tally.gradient[index] - value) < 0.005 / (double)classes;
        }
        if (has_converged || call_is_cancelled(call)) {
            return;
        }
        for (int64_t moved = 0; moved < classes; moved++) {
            const double *row = tally.form + moved * classes;
            double step = (value - tally.gradient[moved]) / row[moved];
            double shrink = 1 / (1 + step);
            value =
                (value + step * (step * row[moved] + 2 * tally.gradient[moved])) * shrink * shrink;
            p[moved] += step;
            for (int64_t index = 0; index < classes; index++) {
                tally.gradient[index] = (tally.gradient[index] + step * row[index]) * shrink;
                p[index] *= shrink;
            }
        }
    }
}

static void vote_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Contest *contest = call->state;
    int64_t width = contest->scoring.width;
    double *scores = call_scratch(call, worker);
    Tally tally = {scores + contest->block_rows * width};
    tally.wins = tally.decisions + contest->pairs;
    tally.gradient = tally.wins + contest->classes;
    tally.form = tally.gradient + contest->classes;
    for (int64_t row = begin; row < end; row++) {
        double *own = scores + (row - begin) * width;
        decide_pairs(contest, tensor_at(call->inputs[0], row * 2 * contest->pairs), tally);
        scoring_write_label(call, &contest->scoring, tally.wins, row);
        if (contest->slopes) {
            build_form(contest, tally);
            couple(call, contest->classes, tally, own);
        } else {
            own[0] = -tally.decisions[0]; /* stays if two classes share their one decision */
            memcpy(own + width - contest->pairs, tally.decisions, contest->pairs * sizeof *own);
        }
    }
    scoring_write_scores(call, &contest->scoring, scores, begin, end - begin);
}

static Status infer_votes(Call *call) {
    Contest *contest = call->state;
    Scoring *scoring = &contest->scoring;
    Attribute offsets = attribute_get(call->node, "rho", ATTRIBUTE_FLOATS);
    Attribute slopes = attribute_get(call->node, "prob_a", ATTRIBUTE_FLOATS);
    Attribute intercepts = attribute_get(call->node, "prob_b", ATTRIBUTE_FLOATS);
    int64_t rows = call->inputs[0]->shape[0];
    int64_t classes = attribute_list(call->node, LABEL_NAMES).shape[0];
    int64_t pairs = classes * (classes - 1) / 2;
    TRY(call_expect_shape(call, 0, 2, (int64_t[]){rows, 2 * pairs}));
    if (offsets.count != pairs || slopes.count != intercepts.count ||
        (slopes.count != 0 && slopes.count != pairs)) {
        return call_fail(call,
                         "rho, and any prob_a and prob_b, need a number for each of the %" PRId64
                         " pairs of classes",
                         pairs);
    }
    *contest = (Contest){{.width = classes},
                         classes,
                         pairs,
                         divide_up(BLOCK_NUMBERS, 2 * pairs),
                         offsets.floats,
                         slopes.count ? slopes.floats : NULL,
                         intercepts.floats};
    TRY(call_choice(call, "post_transform", TRANSFORM_NAMES, &scoring->transform));
    TRY(scoring_infer(call, scoring, rows));
    scoring->width = call->outputs[1]->shape[1] = slopes.count ? classes : maximum(pairs, 2);
    call->scratch_size =
        (contest->block_rows * scoring->width + pairs + (2 + classes) * classes) * sizeof(double);
    return ONNXRUN_OK;
}

static Status run_votes(Call *call) {
    const Contest *contest = call->state;
    call_parallel(call, call->inputs[0]->shape[0], contest->block_rows, vote_rows, call);
    return ONNXRUN_OK;
}

const Operator vote_operators[] = {
    {"PairVotes", LEARNING_DOMAIN, 1, .signature = "T->N,F", .types = {TYPE_BIT(FLOAT64)},
     .attributes = "classlabels_ints:ints classlabels_strings:strings post_transform:string "
                   "prob_a:floats prob_b:floats rho:floats!",
     .flags = OPERATOR_INTERNAL | OPERATOR_NOT_FOLDED, .state_size = sizeof(Contest),
     .infer = infer_votes, .run = run_votes},
    {0},
};
