"""SVMClassifier, SVMRegressor and CDist."""

import itertools

import numpy as np
import pytest
from support import check_op, f32, f64, fails_op, i64, random

CLASSIFIER, REGRESSOR = "ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor"
GAMMA, OFFSET = 0.25, 0.5
KERNELS = {
    ("LINEAR", 0.0): lambda x, v: x @ v.T,
    ("POLY", 3.0): lambda x, v: (GAMMA * x @ v.T + OFFSET) ** 3,
    ("POLY", 0.0): lambda x, v: (x @ v.T) ** 0,
    ("RBF", 0.0): lambda x, v: np.exp(-GAMMA * ((x[:, None] - v) ** 2).sum(-1)),
    ("SIGMOID", 0.0): lambda x, v: np.tanh(GAMMA * x @ v.T + OFFSET),
}


def machine(kernel, vectors, coefficients, rho):
    return {
        "kernel_type": kernel[0],
        "kernel_params": [GAMMA, OFFSET, kernel[1]],
        "support_vectors": vectors.ravel().tolist(),
        "coefficients": coefficients.ravel().tolist(),
        "rho": rho.tolist(),
    }


def classifier(kernel, counts, x):
    """Attributes, and each example's decision for each pair of classes."""
    pairs = list(itertools.combinations(range(len(counts)), 2))
    vectors, coefficients = random(sum(counts), 5), random(len(counts) - 1, sum(counts))
    rho, owner = random(len(pairs)), np.repeat(range(len(counts)), counts)
    terms = KERNELS[kernel](f64(x), f64(vectors))
    weights = [
        coefficients[j - 1] * (owner == i) + coefficients[i] * (owner == j) for i, j in pairs
    ]
    attributes = machine(kernel, vectors, coefficients, rho) | {"vectors_per_class": counts}
    decisions = terms @ f64(weights).T + rho
    winners = np.where(decisions > 0, *np.transpose(pairs))
    labels = [np.bincount(row).argmax() * 10 for row in winners]
    attributes["classlabels_ints"] = list(range(0, 10 * len(counts), 10))
    return attributes, pairs, decisions, i64(labels)


@pytest.mark.parametrize("kernel", KERNELS)
def test_regression(kernel):
    x, vectors, coefficients, rho = random(40, 5), random(9, 5), random(9), random(1)
    attributes = machine(kernel, vectors, coefficients, rho) | {"n_supports": 9}
    y = f32(KERNELS[kernel](f64(x), f64(vectors)) @ coefficients + rho)[:, None]
    check_op(REGRESSOR, [x], y, 1e-6, 1e-6, **attributes)
    check_op(REGRESSOR, [f64(x[0])], y[:1], 1e-6, 1e-6, **attributes)
    check_op(REGRESSOR, [x[:0]], y[:0], **attributes)
    check_op(REGRESSOR, [x], np.sign(y), one_class=1, **attributes)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("counts", [[3, 4], [2, 0, 5, 3]])
def test_pairs_of_classes_vote(kernel, counts):
    x = random(700, 5)
    attributes, _, decisions, labels = classifier(kernel, counts, x)
    scores = decisions if len(counts) > 2 else np.hstack([-decisions, decisions])
    check_op(CLASSIFIER, [x], (labels, f32(scores)), 1e-6, 1e-6, **attributes)


@pytest.mark.parametrize("counts", [[3, 4], [2, 1, 5, 3]])
def test_probabilities_fit_those_of_the_pairs(counts):
    x, classes = random(30, 5), len(counts)
    attributes, pairs, decisions, labels = classifier(("RBF", 0.0), counts, x)
    expected = []
    for chances in 1 / (1 + np.exp(-1.5 * decisions + 0.25)):
        errors = np.zeros((len(pairs), classes))
        for row, (i, j), chance in zip(errors, pairs, chances):
            row[i], row[j] = 1 - chance, -chance
        least = np.linalg.solve(errors.T @ errors + 1, np.ones(classes))
        expected.append(least / least.sum())
    attributes |= {"prob_a": [-1.5] * len(pairs), "prob_b": [0.25] * len(pairs)}
    # LIBSVM's iteration stops this far from the minimum.
    check_op(CLASSIFIER, [x], (labels, f32(expected)), atol=5e-3, **attributes)


def test_without_support_vectors_the_model_is_linear():
    x, linear = f32([[1, 2], [-3, 1]]), {"rho": [0.5], "kernel_type": "RBF"}
    check_op(REGRESSOR, [x], f32([[4.5], [-4.5]]), coefficients=[2.0, 1.0], **linear)
    expected = np.array(["a", "b"], object), f32([[4.5, 2.5], [-4.5, 1.5]])
    linear |= {"coefficients": [2.0, 1.0, 0.0, 1.0], "classlabels_strings": ["a", "b"]}
    check_op(CLASSIFIER, [x], expected, **linear)


def test_distances_keep_their_digits_far_from_the_origin():
    a, b = random(7, 5) + 10000, random(4, 5) + 10000
    squares = ((f64(a)[:, None] - b) ** 2).sum(-1)
    check_op("com.microsoft.CDist", [a, b], f32(squares), 1e-6, metric="sqeuclidean")
    check_op("com.microsoft.CDist", [a, b], f32(np.sqrt(squares)), 1e-6, metric="euclidean")
    fails_op("'cosine' is not supported", "com.microsoft.CDist", [a, b], metric="cosine")


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("'coefficients' does not fit", {"coefficients": [1.0]}),
        ("'coefficients' does not fit", {"vectors_per_class": [-1, 3, 4]}),
        ("'support_vectors' does not fit", {"support_vectors": [1.0]}),
        ("an entry for each class", {"vectors_per_class": [6]}),
        ("each of the 3 pairs", {"rho": [1.0]}),
        ("each of the 3 pairs", {"prob_a": [1.0] * 3}),
        ("not LINEAR", {"kernel_type": "rbf"}),
        ("gamma, coef0", {"kernel_params": [1.0]}),
    ],
)
def test_lists_that_do_not_fit(message, change):
    x = random(2, 5)
    attributes, *_ = classifier(("RBF", 0.0), [1, 2, 3], x)
    fails_op(message, CLASSIFIER, [x], 2, **attributes | change)
