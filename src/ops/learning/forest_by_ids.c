/* Reads TreeEnsembleClassifier and TreeEnsembleRegressor, which list branches and leaves together
 * and refer to them by the ids of their tree and node. A tree's root is its first node. */
#include <string.h>

#include "ops/learning/forest.h"

typedef struct Reader {
    Packing *packing;
    Forest *forest;
    bool classifies;
    /* To places in the lists. Most exporters number a tree's nodes as they list them, so only the
     * nodes that are out of that order need an entry. */
    Lookup roots;  /* by tree */
    Lookup strays; /* by tree and node */
    Link *links;   /* by place */
    int64_t count;
    const String *modes;
    const int64_t *trees, *nodes, *features, *true_ids, *false_ids, *missing;
    const double *thresholds;
} Reader;

static Status read_lists(Reader *reader) {
    const Packing *packing = reader->packing;
    Attribute modes = attribute_get(packing->node, "nodes_modes", ATTRIBUTE_STRINGS);
    int64_t count = reader->count = modes.count;
    reader->modes = modes.strings;
    TRY(packing_read_ints(packing, "nodes_treeids", count, &reader->trees));
    TRY(packing_read_ints(packing, "nodes_nodeids", count, &reader->nodes));
    TRY(packing_read_ints(packing, "nodes_featureids", count, &reader->features));
    TRY(packing_read_ints(packing, "nodes_truenodeids", count, &reader->true_ids));
    TRY(packing_read_ints(packing, "nodes_falsenodeids", count, &reader->false_ids));
    if (attribute_list(packing->node, "nodes_missing_value_tracks_true").data) {
        TRY(packing_read_ints(packing, "nodes_missing_value_tracks_true", count, &reader->missing));
    }
    return packing_read_numbers(packing, "nodes_values nodes_values_as_tensor", count,
                                &reader->thresholds);
}

static bool are_ids(int64_t tree, int64_t node) { return (uint64_t)(tree | node) < INT32_MAX; }

static bool starts_run(const Reader *reader, int64_t place) {
    return place == 0 || reader->trees[place] != reader->trees[place - 1];
}

static int64_t root_of(const Reader *reader, int64_t tree) {
    return lookup_find(&reader->roots, (Key){tree});
}

static Status find_roots(Reader *reader, int64_t *tree_count, int64_t *stray_count) {
    Packing *packing = reader->packing;
    int64_t runs = 0; /* of nodes of one tree: there are no more trees than that */
    for (int64_t place = 0; place < reader->count; place++) {
        runs += starts_run(reader, place);
    }
    TRY(lookup_create(packing->store, &packing->scratch, ONNXRUN_INT64, runs, &reader->roots));
    for (int64_t place = 0; place < reader->count; place++) {
        if (root_of(reader, reader->trees[place]) < 0) {
            lookup_set(&reader->roots, (Key){reader->trees[place]}, place);
            ++*tree_count;
        }
        *stray_count += reader->nodes[place] != place - root_of(reader, reader->trees[place]);
    }
    return ONNXRUN_OK;
}

/* -1 if there is no such node. */
static int64_t place_of(const Reader *reader, int64_t tree, int64_t node) {
    int64_t root = root_of(reader, tree);
    if (root < 0 || !are_ids(tree, node)) {
        return -1;
    }
    int64_t usual = root + node;
    return usual < reader->count && reader->trees[usual] == tree && reader->nodes[usual] == node
               ? usual
               : lookup_find(&reader->strays, key_of_pair(tree, node));
}

static Status number_nodes(Reader *reader, Forest *sizes) {
    Packing *packing = reader->packing;
    int64_t stray_count = 0;
    TRY(find_roots(reader, &sizes->tree_count, &stray_count));
    TRY(lookup_create(packing->store, &packing->scratch, ONNXRUN_INT64, stray_count,
                      &reader->strays));
    reader->links = region_allocate(&packing->scratch, reader->count, sizeof(Link));
    TRY(reader->links ? ONNXRUN_OK : error_out_of_memory(packing->store->error));
    for (int64_t place = 0; place < reader->count; place++) {
        int64_t tree = reader->trees[place];
        int64_t node = reader->nodes[place];
        int64_t known = place_of(reader, tree, node);
        if (!are_ids(tree, node) || (known >= 0 && known != place)) {
            return packing_fail(packing,
                                "node %" PRId64 " of tree %" PRId64 " is repeated or out of range",
                                node, tree);
        }
        if (known < 0) {
            lookup_set(&reader->strays, key_of_pair(tree, node), place);
        }
        bool is_leaf = strcmp(reader->modes[place].bytes, "LEAF") == 0;
        reader->links[place] = (Link)(is_leaf ? ~sizes->leaf_count++ : sizes->branch_count++);
    }
    return ONNXRUN_OK;
}

static Status find_link(const Reader *reader, int64_t tree, int64_t node, Link *link) {
    int64_t place = place_of(reader, tree, node);
    if (place < 0) {
        return packing_fail(reader->packing, "tree %" PRId64 " has no node %" PRId64, tree, node);
    }
    *link = reader->links[place];
    return ONNXRUN_OK;
}

static Status add_branch(const Reader *reader, int64_t place) {
    static const char *const modes[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    Test test = {.feature = reader->features[place],
                 .threshold = reader->thresholds[place],
                 .missing_is_true = reader->missing && reader->missing[place]};
    while (strcmp(modes[test.comparison], reader->modes[place].bytes) != 0) {
        if (++test.comparison == COUNT_OF(modes)) {
            return packing_fail(reader->packing, "a node has the unknown mode '%.40s'",
                                reader->modes[place].bytes);
        }
    }
    TRY(find_link(reader, reader->trees[place], reader->true_ids[place], &test.if_true));
    TRY(find_link(reader, reader->trees[place], reader->false_ids[place], &test.if_false));
    return forest_set_branch(reader->packing, reader->forest, reader->links[place], test);
}

/* A counting sort by leaf: the first pass finds where each leaf's votes end, and the second fills
 * them in backwards. Votes at a branch can never be reached, and are dropped. */
static Status add_votes(const Reader *reader, int64_t count) {
    const Packing *packing = reader->packing;
    Forest *forest = reader->forest;
    bool classifies = reader->classifies;
    const int64_t *trees = NULL;
    const int64_t *nodes = NULL;
    const int64_t *targets = attribute_list(packing->node, "class_ids target_ids").data;
    const double *weights = NULL;
    TRY(packing_read_ints(packing, classifies ? "class_treeids" : "target_treeids", count, &trees));
    TRY(packing_read_ints(packing, classifies ? "class_nodeids" : "target_nodeids", count, &nodes));
    TRY(packing_read_numbers(packing,
                             classifies ? "class_weights class_weights_as_tensor"
                                        : "target_weights target_weights_as_tensor",
                             count, &weights));
    Link link = 0;
    for (int64_t index = 0; index < count; index++) {
        TRY(find_link(reader, trees[index], nodes[index], &link));
        forest->first_votes[link < 0 ? ~link : 0] += link < 0;
    }
    for (int64_t leaf = 0; leaf < forest->leaf_count; leaf++) {
        forest->first_votes[leaf + 1] += forest->first_votes[leaf];
    }
    for (int64_t index = count - 1; index >= 0; index--) {
        TRY(find_link(reader, trees[index], nodes[index], &link));
        if (link < 0) {
            forest->votes[--forest->first_votes[~link]] = (Vote){targets[index], weights[index]};
        }
    }
    return ONNXRUN_OK;
}

/* Exporters give a two-class model one score, for the second class, whichever id its votes have.
 * It is a chance if no vote is negative, as in a random forest, and otherwise a margin. */
static void detect_binary(Forest *forest) {
    int32_t count = forest->first_votes[forest->leaf_count];
    forest->is_binary = forest->target_count == 2;
    forest->is_chance = true;
    for (int32_t index = 0; index < count; index++) {
        forest->is_binary &= forest->votes[index].target == forest->votes[0].target;
        forest->is_chance &= forest->votes[index].weight >= 0;
    }
    for (int32_t index = 0; forest->is_binary && index < count; index++) {
        forest->votes[index].target = 1;
    }
}

static Status read_base_values(const Packing *packing, Forest *forest) {
    const char *names = "base_values base_values_as_tensor";
    int64_t count = attribute_list(packing->node, names).shape[0];
    if (!forest->is_binary || count != 1) {
        return count ? packing_read_numbers(packing, names, forest->target_count,
                                            &forest->base_values)
                     : ONNXRUN_OK;
    }
    const double *only = NULL;
    Status status = packing_read_numbers(packing, names, 1, &only);
    double *pair = packing_zeros(packing, 2, sizeof *pair, &status);
    TRY(status);
    pair[1] = *only;
    forest->base_values = pair;
    return ONNXRUN_OK;
}

Status forest_pack_by_ids(Packing *packing) {
    const Node *node = packing->node;
    Reader reader = {packing, .classifies = strcmp(node->type, "TreeEnsembleClassifier") == 0};
    Forest sizes = {.target_count = reader.classifies ? attribute_list(node, LABEL_NAMES).shape[0]
                                                      : attribute_int(node, "n_targets", 1)};
    int64_t vote_count = attribute_list(node, "class_ids target_ids").shape[0];
    TRY(packing_own_attributes(packing));
    TRY(read_lists(&reader));
    TRY(number_nodes(&reader, &sizes));
    TRY(forest_create(packing, sizes, vote_count, &reader.forest));
    for (int64_t place = 0, tree = 0; place < reader.count; place++) {
        if (root_of(&reader, reader.trees[place]) == place) {
            reader.forest->roots[tree++] = reader.links[place];
        }
        TRY(reader.links[place] >= 0 ? add_branch(&reader, place) : ONNXRUN_OK);
    }
    TRY(add_votes(&reader, vote_count));
    TRY(forest_check(packing, reader.forest));
    if (reader.classifies) {
        detect_binary(reader.forest);
    }
    return read_base_values(packing, reader.forest);
}
