/* Runs tree ensembles.
 *
 * Walking one tree is a chain of dependent loads and unpredictable branches. So many walks, each of
 * one example through one tree, advance together a level at a time, without branching. */
#include <math.h>

#include "engines/copy/copy.h"
#include "ops/learning/forest.h"

enum { WALKS = 512, MOST_ROWS = 128, BLOCK_NUMBERS = 8192 };

typedef enum Aggregate { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

typedef struct ForestPlan {
    Scoring scoring;
    int aggregate;
    int64_t rows, row_size, block_rows;
} ForestPlan;

typedef struct Walk {
    Link link;
    uint16_t number;    /* where its leaf goes */
    uint16_t row_start; /* among the block's numbers; a longer row has a block to itself */
} Walk;

static bool is_member(const Forest *forest, const Branch *branch, double x) {
    if (isnan(x)) {
        return branch->count < 0;
    }
    const double *members = forest->members + branch->first;
    int32_t count = branch->count < 0 ? ~branch->count : branch->count;
    for (; count > 1; count -= count / 2) {
        members += members[count / 2] <= x ? count / 2 : 0;
    }
    return count > 0 && *members == x;
}

/* Finished walks are dropped from the list, so a shallow leaf does not wait for a deep one. */
static void find_leaves(const Forest *forest, const double *block, Walk *walks, int count,
                        Link *leaves) {
    const Branch *branches = forest->branches;
    while (count > 0) {
        int kept = 0;
        for (int index = 0; index < count; index++) {
            Walk walk = walks[index];
            const Branch *branch = &branches[walk.link];
            double x = block[(int64_t)walk.row_start + branch->feature];
            bool passes = __builtin_expect(branch->is_set, false)
                              ? is_member(forest, branch, x)
                              : (branch->low <= x) & (x <= branch->high);
            leaves[walk.number] = walk.link = branch->next[passes];
            walks[kept] = walk;
            kept += walk.link >= 0;
        }
        count = kept;
    }
}

static void add_votes(const Forest *forest, int aggregate, const Link *leaves, int64_t rows,
                      double *scores) {
    for (int64_t row = 0; row < rows; row++, scores += forest->target_count) {
        const int32_t *range = &forest->first_votes[~leaves[row]];
        for (const Vote *vote = forest->votes + range[0]; vote < forest->votes + range[1]; vote++) {
            double *score = &scores[vote->target];
            if (aggregate < AGGREGATE_MIN) {
                *score += vote->weight;
            } else {
                *score = (aggregate == AGGREGATE_MIN ? fmin : fmax)(*score, vote->weight);
            }
        }
    }
}

static void walk_trees(const Call *call, const double *block, int64_t rows, double *scores) {
    const Forest *forest = call->node->packed;
    const ForestPlan *plan = call->state;
    Walk walks[WALKS];
    Link leaves[WALKS];
    for (int64_t first = 0; first < forest->tree_count && !call_is_cancelled(call);
         first += WALKS / rows) {
        int64_t trees = minimum(WALKS / rows, forest->tree_count - first);
        int count = 0;
        for (int64_t tree = 0, number = 0; tree < trees; tree++) {
            Link root = forest->roots[first + tree];
            for (int64_t row = 0; row < rows; row++, number++) {
                leaves[number] = root;
                walks[count] = (Walk){root, (uint16_t)number, (uint16_t)(row * plan->row_size)};
                count += root >= 0;
            }
        }
        find_leaves(forest, block, walks, count, leaves);
        for (int64_t tree = 0; tree < trees; tree++) {
            add_votes(forest, plan->aggregate, leaves + tree * rows, rows, scores);
        }
    }
}

static void score_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Forest *forest = call->node->packed;
    const ForestPlan *plan = call->state;
    const Tensor *input = call->inputs[0];
    int64_t rows = end - begin;
    double *block = call_scratch(call, worker);
    double *scores = block + rows * plan->row_size;
    convert_elements(call->runtime->kernels, block, ONNXRUN_FLOAT64,
                     tensor_at(input, begin * plan->row_size), input->type, rows * plan->row_size);
    bool selects = plan->aggregate >= AGGREGATE_MIN; /* fmin and fmax take NaN as no vote yet */
    for (int64_t index = 0; index < rows * forest->target_count; index++) {
        scores[index] = selects ? NAN : 0;
    }
    walk_trees(call, block, rows, scores);
    double divisor =
        plan->aggregate == AGGREGATE_AVERAGE ? (double)maximum(forest->tree_count, 1) : 1;
    for (double *score = scores; score < scores + rows * forest->target_count;) {
        for (int64_t target = 0; target < forest->target_count; target++, score++) {
            *score = (selects && isnan(*score) ? 0 : *score / divisor) +
                     (forest->base_values ? forest->base_values[target] : 0);
        }
    }
    scoring_finish(call, &plan->scoring, scores, begin, rows);
}

static Status run_forest(Call *call) {
    const ForestPlan *plan = call->state;
    call_parallel(call, plan->rows, plan->block_rows, score_rows, call);
    return ONNXRUN_OK;
}

static Status plan_forest(Call *call) {
    const Forest *forest = call->node->packed;
    const Tensor *input = call->inputs[0];
    ForestPlan *plan = call->state;
    TRY(call_expect_rank(call, 0, 1, 2));
    plan->rows = input->rank == 2 ? input->shape[0] : 1;
    plan->row_size = input->shape[input->rank - 1];
    if (plan->row_size < forest->feature_count) {
        return call_fail(call, "the trees read feature %" PRId64 ", but the input has shape %s",
                         forest->feature_count - 1, shape_text(input).text);
    }
    int64_t numbers = plan->row_size + forest->target_count;
    plan->block_rows = clamp(BLOCK_NUMBERS / numbers, 1, MOST_ROWS);
    call->scratch_size = plan->block_rows * numbers * sizeof(double);
    Scoring *scoring = &plan->scoring;
    scoring->width = forest->target_count;
    scoring->is_binary = forest->is_binary;
    scoring->is_chance = forest->is_chance && (scoring->transform == TRANSFORM_NONE ||
                                               scoring->transform == TRANSFORM_PROBIT);
    return scoring_infer(call, scoring, plan->rows);
}

static Status infer_forest(Call *call) {
    ForestPlan *plan = call->state;
    int64_t aggregate = attribute_int(call->node, "aggregate_function", AGGREGATE_SUM);
    int64_t transform = attribute_int(call->node, "post_transform", TRANSFORM_NONE);
    if (aggregate < 0 || aggregate > AGGREGATE_MAX || transform < 0 ||
        transform >= TRANSFORM_COUNT) {
        return call_fail(call, "aggregate_function must be 0 to 3, and post_transform 0 to 4");
    }
    plan->aggregate = (int)aggregate;
    plan->scoring.transform = (int)transform;
    return plan_forest(call);
}

static Status infer_forest_by_ids(Call *call) {
    ForestPlan *plan = call->state;
    plan->aggregate = AGGREGATE_SUM;
    if (attribute_find(call->node, "aggregate_function")) {
        TRY(call_choice(call, "aggregate_function", "AVERAGE|SUM|MIN|MAX", &plan->aggregate));
    }
    TRY(call_choice(call, "post_transform", TRANSFORM_NAMES, &plan->scoring.transform));
    return plan_forest(call);
}

#define NODE_LISTS                                                                                 \
    "nodes_falsenodeids:ints nodes_featureids:ints nodes_missing_value_tracks_true:ints "          \
    "nodes_truenodeids:ints "
#define LISTS_BY_IDS                                                                               \
    NODE_LISTS "base_values:floats base_values_as_tensor:tensor nodes_hitrates:floats "            \
               "nodes_hitrates_as_tensor:tensor nodes_modes:strings nodes_nodeids:ints "           \
               "nodes_treeids:ints nodes_values:floats nodes_values_as_tensor:tensor "             \
               "post_transform:string "

const Operator forest_operators[] = {
    {"TreeEnsemble", LEARNING_DOMAIN, 5, .signature = "T->T", .types = {TYPES_FLOAT},
     .attributes = NODE_LISTS "aggregate_function:int leaf_targetids:ints! leaf_weights:tensor! "
                              "membership_values:tensor n_targets:int nodes_falseleafs:ints! "
                              "nodes_hitrates:tensor nodes_modes:tensor! nodes_splits:tensor! "
                              "nodes_trueleafs:ints! post_transform:int tree_roots:ints!",
     .flags = OPERATOR_NOT_FOLDED, .state_size = sizeof(ForestPlan), .pack = forest_pack_by_indices,
     .infer = infer_forest, .run = run_forest},
    {"TreeEnsembleClassifier", LEARNING_DOMAIN, 1, .signature = "T->N,F", .types = {TYPES_FEATURE},
     .attributes =
         LISTS_BY_IDS "class_ids:ints class_nodeids:ints class_treeids:ints "
                      "class_weights:floats class_weights_as_tensor:tensor classlabels_int64s:ints "
                      "classlabels_strings:strings",
     .flags = OPERATOR_NOT_FOLDED, .state_size = sizeof(ForestPlan), .pack = forest_pack_by_ids,
     .infer = infer_forest_by_ids, .run = run_forest},
    {"TreeEnsembleRegressor", LEARNING_DOMAIN, 1, .signature = "T->F", .types = {TYPES_FEATURE},
     .attributes = LISTS_BY_IDS "aggregate_function:string n_targets:int target_ids:ints "
                                "target_nodeids:ints target_treeids:ints target_weights:floats "
                                "target_weights_as_tensor:tensor",
     .flags = OPERATOR_NOT_FOLDED, .state_size = sizeof(ForestPlan), .pack = forest_pack_by_ids,
     .infer = infer_forest_by_ids, .run = run_forest},
    {0},
};
