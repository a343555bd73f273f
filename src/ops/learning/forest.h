/* The one form that all three tree ensemble operators are compiled to. */
#pragma once

#include "engines/lookup.h"
#include "ops/learning/learning.h"

/* In the order of TreeEnsemble's numbers. */
typedef enum Comparison {
    BRANCH_LESS_OR_EQUAL,
    BRANCH_LESS,
    BRANCH_GREATER_OR_EQUAL,
    BRANCH_GREATER,
    BRANCH_EQUAL,
    BRANCH_NOT_EQUAL,
    BRANCH_MEMBER,
    COMPARISON_COUNT,
} Comparison;

/* A branch's index, or the complement (~) of a leaf's. */
typedef int32_t Link;

/* Nearly every test becomes low <= x <= high, which NaN fails: the order of the links puts NaN on
 * the side where the model wants it. Otherwise the test is whether x is among the `count` sorted
 * members from `first` on; NaN fails that too, or passes if `count` is complemented. */
typedef struct Branch {
    union {
        struct {
            double low, high;
        };
        struct {
            int32_t first, count;
        };
    };
    bool is_set;
    int32_t feature;
    Link next[2]; /* if the test fails; if it passes */
} Branch;

typedef struct Vote {
    int64_t target;
    double weight;
} Vote;

typedef struct Forest {
    int64_t tree_count, branch_count, leaf_count, member_count;
    int64_t feature_count, target_count;
    Link *roots;
    Branch *branches;
    double *members;
    int32_t *first_votes; /* by leaf, and one more */
    Vote *votes;
    const double *base_values; /* by target, or NULL */
    bool is_binary, is_chance; /* see Scoring; all votes are then for target 1 */
} Forest;

/* A test as the model states it. */
typedef struct Test {
    Comparison comparison;
    int64_t feature;
    double threshold;
    bool missing_is_true;
    Link if_true, if_false;
    const double *members; /* for BRANCH_MEMBER; none is NaN */
    int64_t member_count;
} Test;

/* Gives the node a forest with room for what the counts in `sizes` say, and for `vote_count` votes.
 * Members need room for one more for each branch. */
Status forest_create(Packing *packing, Forest sizes, int64_t vote_count, Forest **forest);

/* Sets a branch. Links must be in range. */
Status forest_set_branch(const Packing *packing, Forest *forest, int64_t index, Test test);

/* Refuses a cycle, and a vote for a target that does not exist. */
Status forest_check(Packing *packing, const Forest *forest);

/* The `pack` hooks: for TreeEnsemble, and for the two operators that it replaced. */
Status forest_pack_by_indices(Packing *packing);
Status forest_pack_by_ids(Packing *packing);
