"""The random operators: their distributions, and what a seed does."""

import math

import numpy as np
import pytest
from onnx import TensorProto
from support import (
    assert_same,
    check_op,
    f32,
    fails_op,
    instruction_sets,
    load,
    make_graph,
    node,
    random,
    run,
)

COUNT = 100_000
# The distance between distributions that chance exceeds once in a thousand times.
KOLMOGOROV_LIMIT = 1.95 / math.sqrt(COUNT)


def distance_from_uniform(values):
    return np.abs(np.sort(values) - (np.arange(COUNT) + 0.5) / COUNT).max()


def check_series(model, inputs, first):
    """The numbers go on from run to run, trimmed or not, and start again in each session."""
    settings = [{"instruction_set": name, "threads": 1} for name in instruction_sets()]
    series = []
    for setting in [*settings, {"optimize": False}, {"threads": 3}]:
        session = load(model, inputs, **setting)
        runs = [session.run(None, inputs)[0] for _ in range(2)]
        session.trim()
        series.append(np.stack([*runs, session.run(None, inputs)[0]]))
        assert_same(runs[0], first, atol=1e-5)
        assert_same(series[-1], series[0], atol=1e-5)
    assert len({result.tobytes() for result in series[0]}) == 3


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_distributions(dtype):
    (uniform,) = run(
        node("RandomUniform", "", shape=[COUNT], low=-1.0, high=3.0, seed=1.0, dtype=dtype)
    )
    assert distance_from_uniform((uniform + 1) / 4) < KOLMOGOROV_LIMIT
    (normal,) = run(
        node("RandomNormal", "", shape=[COUNT], mean=5.0, scale=2.0, seed=2.0, dtype=dtype)
    )
    assert (
        distance_from_uniform([(1 + math.erf((x - 5) / 8**0.5)) / 2 for x in normal])
        < KOLMOGOROV_LIMIT
    )
    for values in (uniform, normal):
        assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_halves_are_not_rounded_up_to_the_bound(dtype):
    (y,) = run(node("RandomUniform", "", shape=[COUNT], dtype=dtype, seed=0.0))
    assert y.min() >= 0 and 0.99 < y.max() < 1


@pytest.mark.parametrize(
    "op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"]
)
def test_a_seed_fixes_the_result_and_no_seed_does_not(op):
    x = np.full((300, 200), 0.5, np.float32)
    (first,) = run(node(op, seed=7.0), {"x": x})
    check_series(node(op, seed=7.0), {"x": x}, first)
    assert not np.array_equal(run(node(op, seed=7.5), {"x": x})[0], first)
    session = load(node(op), constants={"x": x})
    assert not np.array_equal(session.run(None, {})[0], session.run(None, {})[0])


def test_a_seeded_node_draws_anew_in_each_iteration():
    drawing = [node("Identity", "go", "again"), node("RandomUniform", "", shape=[1], seed=1.0)]
    loop = node("Loop", "n _", "all", body=make_graph(drawing, "i go", "again y"))
    (first,) = run(loop, {"n": 20})
    assert len(np.unique(first)) == 20
    check_series(loop, {"n": np.array(20)}, first)


def test_bernoulli():
    chances = f32([0, 0.1, 0.7, 1])
    (y,) = run(
        node("Bernoulli", dtype=TensorProto.BOOL, seed=3.0), {"x": np.tile(chances, (COUNT, 1))}
    )
    assert y.dtype == bool and not y[:, 0].any() and y[:, 3].all()
    np.testing.assert_allclose(y.mean(0), chances, atol=0.006)


def test_multinomial():
    logits = f32([np.log([1, 2, 3, 4]) + 1000, [-np.inf, 0, np.nan, 0], [0, np.inf, 0, 0]])
    (y,) = run(node("Multinomial", sample_size=COUNT, seed=4.0), {"x": logits})
    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=4) / COUNT for row in y]
    np.testing.assert_allclose(
        shares, [[0.1, 0.2, 0.3, 0.4], [0, 0.5, 0, 0.5], [0, 1, 0, 0]], rtol=0.04
    )


def test_dropout():
    x = random(COUNT)
    y, mask = run(node("Dropout", "x r t", "y mask", seed=5), {"x": x, "r": 0.75, "t": True})
    assert abs(mask.mean() - 0.25) < 0.006
    assert_same(y, 4 * x * mask)
    check_op("Dropout", [x, 0.75, False], (x, np.ones(COUNT, bool)))
    fails_op("ratio", "Dropout", [x, 1.0, True])


def test_refusals():
    fails_op("negative", "RandomNormal", [], shape=[-1])
    fails_op("dtype", "RandomUniformLike", [[1, 2]])
    fails_op("no classes", "Multinomial", [random(2, 0)])
