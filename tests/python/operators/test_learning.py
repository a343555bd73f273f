"""The operators of ai.onnx.ml."""

import operator
from statistics import NormalDist

import numpy as np
import pytest
from support import check_op, f32, f64, fails_op, i32, i64, random

ML = "ai.onnx.ml."
NAN, INF = np.nan, np.inf
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
SPLITS = [-INF, -1, 0, 0.5, 1, INF, NAN]


def logistic(x):
    return 1 / (1 + np.exp(-f64(x)))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def grow(generator, depth, targets):
    """A leaf is (target, weight); a branch, (mode, feature, split, missing, true, false)."""
    if depth == 0 or generator.random() < 0.15:
        return int(generator.integers(targets)), int(generator.integers(-8, 8)) / 4
    mode, feature, split, missing = generator.integers([6, 3, len(SPLITS), 2]).tolist()
    return (
        mode,
        feature,
        SPLITS[split],
        missing,
        *(grow(generator, depth - 1, targets) for _ in "tf"),
    )


def walk(tree, row):
    while len(tree) > 2:
        mode, feature, split, missing, if_true, if_false = tree
        passes = missing if np.isnan(row[feature]) else TESTS[mode](row[feature], split)
        tree = if_true if passes else if_false
    return tree


def predict(trees, x, targets, aggregate=sum):
    leaves = [[walk(tree, row) for tree in trees] for row in x.tolist()]
    votes = [[[w for t, w in row if t == target] for target in range(targets)] for row in leaves]
    return f64([[aggregate(weights or [0]) for weights in row] for row in votes])


def columns(prefix, names, rows):
    return {prefix + name: list(column) for name, column in zip(names.split(), zip(*rows))}


def by_ids(trees, prefix):
    nodes, votes = [], []
    for number, root in enumerate(trees):
        queue = [root]
        for index, tree in enumerate(queue):
            if len(tree) == 2:
                nodes.append((number, index, "LEAF", 0, 0.0, 0, 0, 0))
                votes.append((number, index, *tree))
            else:
                test = ("BRANCH_" + MODES[tree[0]], tree[1], float(tree[2]), tree[3])
                nodes.append((number, index, *test, len(queue), len(queue) + 1))
                queue += tree[4:]
    names = "treeids nodeids modes featureids values missing_value_tracks_true"
    return columns("nodes_", names + " truenodeids falsenodeids", nodes) | columns(
        prefix, "treeids nodeids ids weights", reversed(votes)
    )


def by_position(trees, dtype):
    nodes, leaves = [], []

    def add(tree):
        if len(tree) == 2:
            leaves.append(tree)
            return len(leaves) - 1, 1
        nodes.append((*tree[:4], *add(tree[4]), *add(tree[5])))
        return len(nodes) - 1, 0

    roots = [add(tree if len(tree) > 2 else (0, 0, 0, 0, tree, tree))[0] for tree in trees]
    names = "modes featureids splits missing_value_tracks_true truenodeids trueleafs"
    lists = columns("nodes_", names + " falsenodeids falseleafs", nodes)
    lists |= columns("leaf_", "targetids weights", leaves)
    types = {"nodes_modes": np.uint8, "nodes_splits": dtype, "leaf_weights": dtype}
    return (
        lists | {name: np.array(lists[name], types[name]) for name in types} | {"tree_roots": roots}
    )


def random_forest(targets, dtype=np.float32, rows=150):
    generator = np.random.default_rng(targets)
    trees = [grow(generator, 5, targets) for _ in range(16)]
    return trees, generator.choice([*SPLITS, -2, 0.25, 3], (rows, 3)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_trees_with_every_test_and_missing_values(dtype, aggregate):
    trees, x = random_forest(3, dtype)
    function = [lambda weights: sum(weights) / len(trees), sum, min, max][aggregate]
    expected = predict(trees, x, 3, function)
    attributes = by_position(trees, dtype) | {"n_targets": 3, "aggregate_function": aggregate}
    check_op(ML + "TreeEnsemble", [x], expected.astype(dtype), **attributes)
    if dtype != np.float16:
        name = ["AVERAGE", "SUM", "MIN", "MAX"][aggregate]
        attributes = by_ids(trees, "target_") | {"n_targets": 3, "aggregate_function": name}
        attributes["base_values"] = [1.0, 2.0, 3.0]
        check_op(ML + "TreeEnsembleRegressor", [x], f32(expected + [1, 2, 3]), **attributes)


def test_set_membership():
    members = random(40).round(1)
    x = f32([[value] for value in [*members, *(members + 0.01), NAN]])
    attributes = by_position([(6, 0, 0, 1, (0, 1), (0, 2))], np.float32)
    attributes["membership_values"] = f32([*members, NAN])
    check_op(ML + "TreeEnsemble", [x], f32([[1]] * 40 + [[2]] * 40 + [[1]]), **attributes)


def test_classifier_of_many_classes():
    trees, x = random_forest(4)
    scores = predict(trees, x, 4)
    labels = np.array(list("abcd"), object)
    attributes = by_ids(trees, "class_") | {"classlabels_strings": list(labels)}
    expected = (labels[scores.argmax(1)], f32(softmax(scores)))
    op = ML + "TreeEnsembleClassifier"
    check_op(op, [x], expected, rtol=1e-6, post_transform="SOFTMAX", **attributes)


@pytest.mark.parametrize(
    ("weights", "options", "labels", "scores"),
    [
        ((0.25, 0.75), {}, [7, 9], [[0.75, 0.25], [0.25, 0.75]]),
        ((-1.0, 0.25), {}, [7, 9], [[1, -1], [-0.25, 0.25]]),
        (
            (0.25, 3.0),
            {"post_transform": "LOGISTIC", "base_values": [-1.0]},
            [7, 9],
            logistic([[0.75, -0.75], [-2, 2]]),
        ),
    ],
)
def test_classifier_of_two_classes_with_one_score(weights, options, labels, scores):
    attributes = by_ids([(0, 0, 0, 0, (0, weights[0]), (0, weights[1]))], "class_") | options
    expected = (i64(labels), f32(scores))
    op = ML + "TreeEnsembleClassifier"
    check_op(op, [i64([[0], [1]])], expected, rtol=1e-6, classlabels_int64s=[7, 9], **attributes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "tree 0 has no node 5"),
        ({"nodes_nodeids": [0, 1, 1]}, "repeated"),
        ({"nodes_featureids": [3, 0, 0]}, r"feature 3, but the input has shape \[1, 3\]"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"nodes_values": [0.0]}, "nodes_values must hold 3"),
        ({"target_ids": [0, 1]}, "target or class 1 of 1"),
    ],
)
def test_damaged_trees_are_refused(change, message):
    attributes = by_ids([(0, 0, 0, 0, (0, 1.0), (0, 2.0))], "target_") | change
    fails_op(message, ML + "TreeEnsembleRegressor", [random(1, 3)], **attributes)


def test_linear_models():
    x, weights, bias = random(700, 5, dtype=np.float64), random(3, 5), random(3)
    scores = x @ weights.T + bias
    model = {"coefficients": weights.ravel().tolist(), "intercepts": bias.tolist(), "atol": 1e-5}
    check_op(ML + "LinearRegressor", [x], f32(scores), targets=3, **model)
    check_op(ML + "LinearRegressor", [x[0]], f32(scores[:1]), targets=3, **model)
    expected = (scores.argmax(1) + 4, f32(softmax(scores)))
    labels = {"classlabels_ints": [4, 5, 6], "post_transform": "SOFTMAX"}
    check_op(ML + "LinearClassifier", [x], expected, **model, **labels)
    one_row = {"coefficients": [2.0], "intercepts": [-1.0], "classlabels_strings": ["no", "yes"]}
    expected = (["no", "yes"], f32([[1, -1], [-3, 3]]))
    check_op(ML + "LinearClassifier", [i32([[0], [2]])], expected, **one_row)
    fails_op("coefficients", ML + "LinearRegressor", [x], coefficients=[1.0] * 5, targets=2)


def test_rare_transforms():
    chances = f32([1e-30, 1e-3, 0.3, 0.5, 0.975])
    expected = f32([-INF, *map(NormalDist().inv_cdf, chances.tolist()), INF])[:, None]
    x = f32([0, *chances, 1])[:, None]
    op = ML + "LinearRegressor"
    check_op(op, [x], expected, rtol=1e-6, coefficients=[1.0], post_transform="PROBIT")
    options = {"coefficients": [1.0, 0.0, 1.0], "targets": 3, "post_transform": "SOFTMAX_ZERO"}
    check_op(op, [f32([[2], [0]])], f32([[0.5, 0, 0.5], [0, 0, 0]]), **options)


def test_label_encoders():
    op = ML + "LabelEncoder"
    floats = {"keys_floats": [NAN, 0.0, 1.0, 1.0], "values_strings": ["nan", "zero", "x", "one"]}
    check_op(op, [f32([-NAN, -0.0, 1, 2])], ["nan", "zero", "one", "_Unused"], **floats)
    keys = i64(range(0, 6000, 2)) + 2**60
    x = i64(range(6000)) + 2**60
    tensors = {"keys_tensor": keys, "values_tensor": f64(range(3000)), "default_tensor": f64([-5])}
    check_op(op, [x], f64([-5 if i % 2 else i // 2 for i in range(6000)]), constant=[0], **tensors)
    first = {"classes_strings": ["", "a long category"], "opset": {"ai.onnx.ml": 1}}
    check_op(op, [["a long category", "", "a long categorY"]], [1, 0, -1], **first)
    check_op(op, [[1, 2]], ["a long category", "?"], default_string="?", **first)
    check_op(ML + "CategoryMapper", [["b", "c"]], [8, -1], cats_strings=["b"], cats_int64s=[8])
    fails_op("input is int64", op, [i64([1])], **floats)
    fails_op("2 keys and 1 values", op, [i64([1])], keys_int64s=[1, 2], values_int64s=[1])


def test_one_hot_encoder():
    op = ML + "OneHotEncoder"
    check_op(
        op, [f32([[4.5], [1], [NAN]])], f32([[[0, 1]], [[1, 0]], [[0, 0]]]), cats_int64s=[1, 4]
    )
    fails_op("not listed", op, [["c"]], cats_strings=["a"], zeros=0)
    fails_op("list strings", op, [[1]], cats_strings=["a"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_numeric_features(dtype):
    x = np.array([[3, -4], [0, 0], [1, 7]], dtype)
    check_op(ML + "Binarizer", [x], (x > 0.5).astype(dtype), threshold=0.5)
    check_op(ML + "Scaler", [x], f32((x - [1, 0.5]) * 2), offset=[1.0, 0.5], scale=[2.0])
    for name, order in {"MAX": INF, "L1": 1, "L2": 2}.items():
        norms = np.maximum(np.linalg.norm(f64(x), order, 1, keepdims=True), 1e-9)
        check_op(ML + "Normalizer", [x], f32(x / norms), rtol=1e-6, norm=name)
    lists = {"imputed_value_floats": [8.0, 9.0], "imputed_value_int64s": [8, 9]}
    check_op(ML + "Imputer", [x], np.where(x == 0, [8, 9], x).astype(dtype), **lists)
    check_op(ML + "ArrayFeatureExtractor", [x, [1, 1, 0]], x[:, [1, 1, 0]])
    check_op(ML + "ArrayFeatureExtractor", [x[0], [[1], [0]]], x[:1, ::-1])
    fails_op("out of range", ML + "ArrayFeatureExtractor", [x, [2]])
    fails_op("offset has 3 entries", ML + "Scaler", [x], offset=[0.0] * 3)


def test_imputer_replaces_nan():
    options = {"imputed_value_floats": [5.0], "replaced_value_float": NAN}
    check_op(ML + "Imputer", [f32([NAN, 0, INF])], f32([5, 0, INF]), **options)


def test_zip_map():
    expected = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    check_op(ML + "ZipMap", [f32([[1, 2], [3, 4]])], expected, classlabels_strings=["a", "b"])
    fails_op("1 class labels", ML + "ZipMap", [f32([[1, 2]])], classlabels_int64s=[1])


@pytest.mark.parametrize("labels", [["b", "é", "", "a"], [7, -1, 2**40, 7]])
def test_maps_that_share_their_keys_are_separate(labels):
    x = random(5, 4)
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    expected = [dict(zip(labels, row)) for row in x.tolist()]
    (maps,) = check_op(ML + "ZipMap", [x], expected, **{name: labels})
    assert list(maps[-1]) == list(expected[-1])
    maps[0].clear()
    assert maps[1:] == expected[1:]
    check_op(ML + "ZipMap", [x[0]], expected[:1], **{name: labels})
    check_op(ML + "ZipMap", [x[:0]], [], **{name: labels})


def test_dicts_of_floats_with_unusual_entries():
    op, words = ML + "DictVectorizer", ["é", "a", ""]
    check_op(
        op, [{"a": 0.1, "é": -2.0, "\udcff": 1.0}], f32([[-2, 0.1, 0]]), string_vocabulary=words
    )
    check_op(op, [{"": 0.5, "é": np.inf}], f32([[np.inf, 0, 0.5]]), string_vocabulary=words)
    check_op(op, [{-1: 0.5, 2**40: 3.0}], f32([[3, 0.5]]), int64_vocabulary=[2**40, -1])
    check_op(op, [{-1: 0.5, 2: 3}], f32([[3, 0.5]]), int64_vocabulary=[2, -1])
    fails_op("input 'x0'", op, [{1: 0.5, 2**70: 1.0}], int64_vocabulary=[1])


def test_feature_vectorizer_cuts_and_pads():
    inputs = [i64([[1, 2, 3], [4, 5, 6]]), f64([[0.5], [1.5]])]
    expected = f32([[1, 2, 0.5, 0], [4, 5, 1.5, 0]])
    check_op(ML + "FeatureVectorizer", inputs, expected, inputdimensions=[2, 2])
    check_op(ML + "FeatureVectorizer", [i32([1, 2])], f32([[1, 2]]), inputdimensions=[2])
    fails_op("an entry for each input", ML + "FeatureVectorizer", inputs, inputdimensions=[2])


def test_dict_vectorizer():
    op, words = ML + "DictVectorizer", list("acbz")
    check_op(op, [{"c": 8, "a": 4, "other": 1}], i64([[4, 8, 0, 0]]), string_vocabulary=words)
    check_op(op, [{7: "x"}], np.array([["", "x"]], object), int64_vocabulary=[3, 7])
    fails_op("the attributes list strings", op, [{7: 1.0}], string_vocabulary=words)
    fails_op("must be a map", op, [f32([1])], string_vocabulary=words)


def test_cast_map():
    op, numbers, texts = ML + "CastMap", {3: 1.5, 0: -2.0}, {2: "7", 1: "-4"}
    check_op(op, [numbers], f32([[-2, 1.5]]))
    check_op(op, [numbers], np.array([["-2", "1.5"]], object), cast_to="TO_STRING")
    check_op(op, [texts], i64([[0, -4, 7, 0]]), cast_to="TO_INT64", map_form="SPARSE", max_map=4)
    fails_op("key 3 is not from 0", op, [numbers], map_form="SPARSE", max_map=3)
    fails_op("must be int64", op, [{"a": 1.0}])


def test_nodes_may_have_any_ids_and_trees_may_interleave():
    nodes = [(5, 9, "BRANCH_LEQ", 1, 0), (2, 0, "LEAF", 0, 0), (5, 0, "LEAF", 0, 0)]
    votes = columns("target_", "treeids nodeids ids weights", [(5, 0, 0, 1.0), (2, 0, 0, 8.0)])
    votes |= {"nodes_featureids": [0] * 4, "nodes_values": [0.0] * 4}

    def forest(last):
        names = "treeids nodeids modes truenodeids falsenodeids"
        return columns("nodes_", names, [*nodes, (5, last, "LEAF", 0, 0)]) | votes

    op, x = ML + "TreeEnsembleRegressor", f32([[-1], [1]])
    check_op(op, [x], f32([[8], [9]]), **forest(1))
    fails_op("node 0 of tree 5 is repeated", op, [x], **forest(0))
    fails_op("tree 5 has no node 1", op, [x], **forest(3))
