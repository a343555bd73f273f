/* Reads TreeEnsemble, which lists branches and leaves apart and refers to them by their indices. */
#include <math.h>

#include "ops/learning/forest.h"

typedef struct Lists {
    const int64_t *features, *true_ids, *true_leaves, *false_ids, *false_leaves, *missing, *targets;
    const double *splits, *modes, *weights, *members;
    int64_t member_count;
} Lists;

static Status read_lists(const Packing *packing, const Forest *sizes, Lists *lists) {
    int64_t count = sizes->branch_count;
    TRY(packing_read_ints(packing, "nodes_featureids", count, &lists->features));
    TRY(packing_read_ints(packing, "nodes_truenodeids", count, &lists->true_ids));
    TRY(packing_read_ints(packing, "nodes_trueleafs", count, &lists->true_leaves));
    TRY(packing_read_ints(packing, "nodes_falsenodeids", count, &lists->false_ids));
    TRY(packing_read_ints(packing, "nodes_falseleafs", count, &lists->false_leaves));
    if (attribute_list(packing->node, "nodes_missing_value_tracks_true").data) {
        TRY(packing_read_ints(packing, "nodes_missing_value_tracks_true", count, &lists->missing));
    }
    TRY(packing_read_numbers(packing, "nodes_splits", count, &lists->splits));
    TRY(packing_read_numbers(packing, "nodes_modes", count, &lists->modes));
    TRY(packing_read_ints(packing, "leaf_targetids", sizes->leaf_count, &lists->targets));
    TRY(packing_read_numbers(packing, "leaf_weights", sizes->leaf_count, &lists->weights));
    lists->member_count = sizes->member_count;
    return packing_read_numbers(packing, "membership_values", sizes->member_count, &lists->members);
}

static Status make_link(const Packing *packing, const Forest *forest, int64_t index, bool is_leaf,
                        Link *link) {
    if (index < 0 || index >= (is_leaf ? forest->leaf_count : forest->branch_count)) {
        return packing_fail(packing, "there is no %s %" PRId64, is_leaf ? "leaf" : "node", index);
    }
    *link = (Link)(is_leaf ? ~index : index);
    return ONNXRUN_OK;
}

static Status add_branch(const Packing *packing, Forest *forest, Lists *lists, int64_t index) {
    double mode = lists->modes[index];
    if (!(mode >= 0 && mode < COMPARISON_COUNT)) {
        return packing_fail(packing, "a node has the unknown mode %g", mode);
    }
    Test test = {(Comparison)mode, lists->features[index], lists->splits[index],
                 .missing_is_true = lists->missing && lists->missing[index],
                 .members = lists->members};
    TRY(make_link(packing, forest, lists->true_ids[index], lists->true_leaves[index],
                  &test.if_true));
    TRY(make_link(packing, forest, lists->false_ids[index], lists->false_leaves[index],
                  &test.if_false));
    while (test.comparison == BRANCH_MEMBER && lists->member_count > 0) { /* NaN ends each set */
        lists->member_count--;
        if (isnan(*lists->members++)) {
            break;
        }
        test.member_count++;
    }
    return forest_set_branch(packing, forest, index, test);
}

Status forest_pack_by_indices(Packing *packing) {
    const Node *node = packing->node;
    Attribute roots = attribute_get(node, "tree_roots", ATTRIBUTE_INTS);
    Forest sizes = {.tree_count = roots.count,
                    .branch_count = attribute_list(node, "nodes_featureids").shape[0],
                    .leaf_count = attribute_list(node, "leaf_targetids").shape[0],
                    .member_count = attribute_list(node, "membership_values").shape[0],
                    .target_count = attribute_int(node, "n_targets", 1)};
    Lists lists = {0};
    Forest *forest = NULL;
    TRY(packing_own_attributes(packing));
    TRY(read_lists(packing, &sizes, &lists));
    TRY(forest_create(packing, sizes, sizes.leaf_count, &forest));
    for (int64_t index = 0; index < roots.count; index++) {
        TRY(make_link(packing, forest, roots.ints[index], false, &forest->roots[index]));
    }
    for (int64_t index = 0; index < forest->branch_count; index++) {
        TRY(add_branch(packing, forest, &lists, index));
    }
    for (int32_t index = 0; index < forest->leaf_count; index++) {
        forest->first_votes[index + 1] = index + 1;
        forest->votes[index] = (Vote){lists.targets[index], lists.weights[index]};
    }
    return forest_check(packing, forest);
}
