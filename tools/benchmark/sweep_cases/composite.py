"""Control flow, optionals, and the classical machine learning of ai.onnx.ml."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from .case import Case, Size, indices, uniform

FEATURES = 30
SCALAR_TYPES = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "again": TensorProto.BOOL}


def subgraph(nodes: list[NodeProto], inputs: str, outputs: str) -> GraphProto:
    taken, given = (
        [
            helper.make_tensor_value_info(
                name,
                SCALAR_TYPES.get(name, TensorProto.FLOAT),
                [] if name in SCALAR_TYPES else None,
            )
            for name in names.split()
        ]
        for names in (inputs, outputs)
    )
    return helper.make_graph(nodes, "body", taken, given)


def control(size: Size) -> Iterator[Case]:
    steps, state = uniform(*size.tokens[1:]), uniform(size.tokens[2])
    update = [
        helper.make_node("Sub", ["item", "sum"], ["next"]),
        helper.make_node("Abs", ["next"], ["row"]),
    ]
    yield Case(
        "Scan",
        state,
        steps,
        outputs=2,
        num_scan_inputs=1,
        body=subgraph(update, "sum item", "next row"),
    )
    more = [
        helper.make_node("Identity", ["go"], ["again"]),
        helper.make_node("Sin", ["sum"], ["item"]),
    ]
    yield Case(
        "Loop",
        len(steps),
        True,
        state,
        outputs=2,
        body=subgraph(more + update, "i go sum", "again next row"),
    )
    branch = subgraph([helper.make_node("Not", ["x0"], ["again"])], "", "again")
    yield Case("If", np.array(True), then_branch=branch, else_branch=branch)
    negation = subgraph([helper.make_node("Neg", ["item"], ["row"])], "item", "row")
    yield Case("SequenceMap", tuple(steps), body=negation)
    yield Case("SequenceEmpty")
    yield Case("OptionalGetElement", steps)
    yield Case("OptionalHasElement", steps)
    yield Case("Optional", steps)


def forest(prefix: str, targets: int) -> dict[str, Any]:
    """Fifty full trees of depth six."""
    trees, nodes = np.divmod(np.arange(50 * 127), 127)
    leaf = nodes >= 63
    arrays = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_featureids": indices(FEATURES, len(nodes)),
        "nodes_values": uniform(len(nodes), seed=1),
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * nodes + 2),
        f"{prefix}_treeids": trees[leaf],
        f"{prefix}_nodeids": nodes[leaf],
        f"{prefix}_ids": trees[leaf] % targets,
        f"{prefix}_weights": uniform(int(leaf.sum())),
    }
    return {name: array.tolist() for name, array in arrays.items()}


def classical(size: Size) -> Iterator[Case]:
    rows = 10 * size.scale**3
    table, codes = uniform(rows, FEATURES), indices(200, rows)
    factors, labels = uniform(FEATURES).tolist(), list(range(200))
    linear: dict[str, Any] = {
        "coefficients": uniform(5 * FEATURES).tolist(),
        "intercepts": factors[:5],
    }
    yield Case("ArrayFeatureExtractor", table, [3, 1, 4, 15, 9, 26])
    yield Case("Binarizer", table)
    yield Case("Imputer", table, imputed_value_floats=factors, replaced_value_float=np.nan)
    yield Case("Normalizer", table, norm="L2")
    yield Case("Scaler", table, offset=factors, scale=factors)
    yield Case("LabelEncoder", codes, keys_int64s=labels, values_int64s=labels[::-1])
    yield Case(
        "CategoryMapper",
        codes.astype(str).astype(object),
        cats_int64s=labels,
        cats_strings=list(map(str, labels)),
    )
    yield Case("OneHotEncoder", codes, cats_int64s=labels)
    yield Case("LinearRegressor", table, targets=5, **linear)
    yield Case(
        "LinearClassifier",
        table,
        outputs=2,
        classlabels_ints=labels[:5],
        post_transform="SOFTMAX",
        **linear,
    )
    yield Case("TreeEnsembleRegressor", table, n_targets=1, **forest("target", 1))
    yield Case(
        "TreeEnsembleClassifier",
        table,
        outputs=2,
        classlabels_int64s=labels[:5],
        **forest("class", 5),
    )


def support_vectors(size: Size) -> Iterator[Case]:
    table = uniform(10 * size.scale**2, FEATURES)
    machine: dict[str, Any] = {
        "kernel_type": "RBF",
        "kernel_params": [0.01, 0.0, 3.0],
        "support_vectors": uniform(120 * FEATURES).tolist(),
    }
    coefficients = uniform(240).tolist()
    yield Case(
        "SVMRegressor", table, n_supports=120, coefficients=coefficients[:120], rho=[0.5], **machine
    )
    yield Case(
        "SVMClassifier",
        table,
        outputs=2,
        classlabels_ints=[0, 1, 2],
        vectors_per_class=[40] * 3,
        coefficients=coefficients,
        rho=[0.5] * 3,
        **machine,
    )


def maps(size: Size) -> Iterator[Case]:
    keys = list(range(30 * size.scale))
    scores = dict(zip(keys, uniform(len(keys)).tolist()))
    yield Case("CastMap", scores)
    yield Case("DictVectorizer", scores, int64_vocabulary=keys)
    table = uniform(10 * size.scale**2, FEATURES)
    yield Case("ZipMap", table, classlabels_int64s=list(range(FEATURES)))
    scores_of_three = uniform(160 * size.scale**2, 3)
    yield Case("ZipMap of three", scores_of_three, classlabels_int64s=[0, 1, 2])
    yield Case("ZipMap of names", scores_of_three, classlabels_strings=["cat", "dog", "bird"])
    yield Case("FeatureVectorizer", table, table, inputdimensions=[FEATURES] * 2)


def forest_of_tensors(size: Size) -> Iterator[Case]:
    """The trees of `forest`, in the newer form."""
    trees, nodes = np.divmod(np.arange(50 * 63), 63)
    last = nodes >= 31
    left = np.where(last, 64 * trees + 2 * (nodes - 31), 63 * trees + 2 * nodes + 1)
    yield Case(
        "TreeEnsemble",
        uniform(10 * size.scale**3, FEATURES),
        opset=5,
        n_targets=1,
        tree_roots=list(range(0, len(nodes), 63)),
        nodes_featureids=indices(FEATURES, len(nodes)).tolist(),
        nodes_splits=numpy_helper.from_array(uniform(len(nodes), seed=1)),
        nodes_modes=numpy_helper.from_array(np.zeros(len(nodes), np.uint8)),
        nodes_truenodeids=left.tolist(),
        nodes_falsenodeids=(left + 1).tolist(),
        nodes_trueleafs=last.astype(int).tolist(),
        nodes_falseleafs=last.astype(int).tolist(),
        leaf_targetids=[0] * 50 * 64,
        leaf_weights=numpy_helper.from_array(uniform(50 * 64)),
    )


def cases(size: Size) -> Iterator[Case]:
    for family in (control, classical, support_vectors, maps, forest_of_tensors):
        yield from family(size)
