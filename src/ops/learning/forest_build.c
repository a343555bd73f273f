/* Builds and checks forests. */
#include <math.h>

#include "ops/learning/forest.h"

Status forest_create(Packing *packing, Forest sizes, int64_t vote_count, Forest **forest) {
    if (sizes.target_count < 1 || sizes.target_count > INT32_MAX) {
        return packing_fail(packing, "it cannot have %" PRId64 " targets or classes",
                            sizes.target_count);
    }
    int64_t member_room = sizes.member_count + sizes.branch_count;
    if (member_room + sizes.leaf_count + vote_count >= INT32_MAX) {
        return error_set(packing->store->error, ONNXRUN_LIMIT_EXCEEDED, "its trees are too large");
    }
    Status status = ONNXRUN_OK;
    sizes.roots = packing_zeros(packing, sizes.tree_count, sizeof(Link), &status);
    sizes.branches = packing_zeros(packing, sizes.branch_count, sizeof(Branch), &status);
    sizes.members = packing_zeros(packing, member_room, sizeof(double), &status);
    sizes.first_votes = packing_zeros(packing, sizes.leaf_count + 1, sizeof(int32_t), &status);
    sizes.votes = packing_zeros(packing, vote_count, sizeof(Vote), &status);
    sizes.member_count = 0;
    *forest = packing_zeros(packing, 1, sizeof(Forest), &status);
    TRY(status);
    **forest = sizes;
    packing->node->packed = *forest;
    return ONNXRUN_OK;
}

/* Shell's sort: sets are short, and mostly sorted already. */
static void sort_members(double *members, int64_t count) {
    for (int64_t gap = count / 2; gap > 0; gap = gap == 2 ? 1 : gap * 5 / 11) {
        for (int64_t index = gap; index < count; index++) {
            double member = members[index];
            int64_t place = index;
            for (; place >= gap && members[place - gap] > member; place -= gap) {
                members[place] = members[place - gap];
            }
            members[place] = member;
        }
    }
}

static void set_membership(Forest *forest, Branch *branch, const Test *test, bool missing_passes) {
    const double *members = test->comparison == BRANCH_MEMBER ? test->members : &test->threshold;
    int64_t count = test->comparison == BRANCH_MEMBER ? test->member_count : !isnan(*members);
    branch->is_set = true;
    branch->first = (int32_t)forest->member_count;
    branch->count = (int32_t)(missing_passes ? ~count : count);
    for (int64_t index = 0; index < count; index++) {
        forest->members[forest->member_count++] = members[index];
    }
    sort_members(forest->members + branch->first, count);
}

static void set_ray(Branch *branch, const Test *test, bool is_negated) {
    bool is_greater = (test->comparison >= BRANCH_GREATER_OR_EQUAL) != is_negated;
    bool is_strict =
        (test->comparison == BRANCH_LESS || test->comparison == BRANCH_GREATER) != is_negated;
    double far = is_greater ? INFINITY : -INFINITY;
    double near = test->threshold;
    if (is_strict) {
        near = near == far ? NAN : nextafter(near, far);
    }
    branch->low = is_greater ? near : far;
    branch->high = is_greater ? far : near;
}

Status forest_set_branch(const Packing *packing, Forest *forest, int64_t index, Test test) {
    if (test.feature < 0 || test.feature >= INT32_MAX) {
        return packing_fail(packing, "a node reads feature %" PRId64, test.feature);
    }
    forest->feature_count = maximum(forest->feature_count, test.feature + 1);
    Branch *branch = &forest->branches[index];
    if (test.comparison < BRANCH_EQUAL && isnan(test.threshold)) {
        test.comparison = BRANCH_EQUAL; /* both hold for no number */
    }
    bool is_order = test.comparison < BRANCH_EQUAL;
    bool is_negated = is_order ? test.missing_is_true : test.comparison == BRANCH_NOT_EQUAL;
    bool missing_passes = test.missing_is_true != is_negated;
    branch->feature = (int32_t)test.feature;
    branch->next[is_negated] = test.if_false;
    branch->next[!is_negated] = test.if_true;
    if (is_order) {
        set_ray(branch, &test, is_negated);
    } else if (test.comparison == BRANCH_MEMBER || missing_passes) {
        set_membership(forest, branch, &test, missing_passes);
    } else {
        branch->low = branch->high = test.threshold;
    }
    return ONNXRUN_OK;
}

/* Takes away branches that nothing leads to, until none is left or a cycle is. */
static bool has_cycle(const Forest *forest, int32_t *parent_counts, Link *queue) {
    for (int64_t index = 0; index < 2 * forest->branch_count; index++) {
        Link link = forest->branches[index / 2].next[index % 2];
        if (link >= 0) {
            parent_counts[link]++;
        }
    }
    int64_t count = 0;
    for (Link index = 0; index < forest->branch_count; index++) {
        if (parent_counts[index] == 0) {
            queue[count++] = index;
        }
    }
    for (int64_t index = 0; index < 2 * count; index++) {
        Link link = forest->branches[queue[index / 2]].next[index % 2];
        if (link >= 0 && --parent_counts[link] == 0) {
            queue[count++] = link;
        }
    }
    return count < forest->branch_count;
}

Status forest_check(Packing *packing, const Forest *forest) {
    for (int32_t index = 0; index < forest->first_votes[forest->leaf_count]; index++) {
        int64_t target = forest->votes[index].target;
        if (target < 0 || target >= forest->target_count) {
            return packing_fail(packing, "a leaf votes for target or class %" PRId64 " of %" PRId64,
                                target, forest->target_count);
        }
    }
    int32_t *memory = region_allocate(&packing->scratch, 2 * forest->branch_count, sizeof *memory);
    TRY(memory ? ONNXRUN_OK : error_out_of_memory(packing->store->error));
    return has_cycle(forest, memory, memory + forest->branch_count)
               ? packing_fail(packing, "the nodes of a tree form a cycle")
               : ONNXRUN_OK;
}
