"""The normalisations over layers, groups, batches and single axes, against float64."""

import numpy as np
import pytest
from support import check, check_op, f32, f64, fails_op, node, random, steps

TOLERANCES = {np.float32: 3e-6, np.float64: 1e-12, np.float16: 2e-3}
EPSILON = float(np.float32(1e-5))


def standardize(x, axes, centred=True):
    x = f64(x)
    deviation = x - x.mean(axes, keepdims=True) * centred
    return deviation / np.sqrt(np.square(deviation).mean(axes, keepdims=True) + EPSILON)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("shape", "axis", "parameters"),
    [
        ((3, 40, 77), -1, (77,)),
        ((3, 40, 77), 1, (40, 1)),
        ((500, 3), 1, (1, 3)),
        ((3, 4, 5), 2, (3, 1, 5)),
        ((2, 9001), 1, ()),
    ],
)
def test_layer_norms(shape, axis, parameters, dtype):
    x, scale, bias = random(*shape, dtype=dtype), *random(2, *parameters, dtype=dtype)
    axes, tolerance = tuple(range(axis % x.ndim, x.ndim)), TOLERANCES[dtype]
    expected = (standardize(x, axes) * scale + bias).astype(dtype)
    check_op("LayerNormalization", [x, scale, bias], expected, tolerance, tolerance, axis=axis)
    expected = (standardize(x, axes, centred=False) * scale).astype(dtype)
    check_op("RMSNormalization", [x, scale], expected, tolerance, tolerance, axis=axis)


def test_layer_norm_of_a_transposed_input():
    x, scale = random(2, 50, 37), random(50)
    nodes = [
        node("Transpose", "x", "t", perm=[0, 2, 1]),
        node("LayerNormalization", "t scale", "u"),
        node("Transpose", "u", perm=[0, 2, 1]),
    ]
    check(nodes, {"x": x, "scale": scale}, f32(standardize(x, 1) * scale[:, None]), atol=3e-6)
    assert len(steps(nodes, {"x": x, "scale": scale})) == 1


def test_layer_norm_with_a_large_mean():
    x = f32([[10000, 10001, 10002, 10003]])
    check_op("LayerNormalization", [x, f32(1)], f32(standardize(x, 1)), atol=1e-6)
    flat = np.full((2, 100_003), 100.1, np.float32)
    check_op("LayerNormalization", [flat, f32(1)], np.zeros_like(flat), atol=1e-6)


def test_layer_norm_statistics():
    x = random(4, 30)
    mean, deviation = x.mean(1, keepdims=True), np.sqrt(x.var(1, keepdims=True) + EPSILON)
    check_op(
        "LayerNormalization", [x, f32(1)], (f32(standardize(x, 1)), mean, 1 / deviation), atol=1e-6
    )
    fails_op("broadcast", "LayerNormalization", [x, random(2, 4, 30)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(1101, 3), (2, 45, 130), (3, 1)])
def test_statistics_of_many_lines_around_large_means(shape, dtype):
    x = (random(*shape) + 100 * random(*shape[:-1], 1)).astype(dtype)
    x[1, ..., 0] = np.nan
    mean = f64(x).mean(-1, keepdims=True)
    factor = (f64(x).var(-1, keepdims=True) + EPSILON) ** -0.5
    expected = (standardize(x, -1).astype(dtype), f32(mean), f32(factor))
    y, *statistics = check_op("LayerNormalization", [x, dtype(1)], expected, 2e-3, 1e-5)
    np.testing.assert_allclose(statistics, expected[1:], 1e-6, 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3000, 4), (70, 130, 3), (3, 5, 40, 31)])
def test_training_on_large_means_flat_channels_and_nan(shape, dtype):
    x, axes = random(*shape, dtype=dtype) + 10_000, (0, *range(2, len(shape)))
    x[:, 1], x[-1, 2] = 100.1, np.nan
    ones = np.ones(shape[1], dtype)
    expected = [standardize(x, axes), f64(x).mean(axes), f64(x).var(axes)]
    expected[0][:, 1] = expected[2][1] = 0
    norm = node("BatchNormalization", "t s b b b", "y m v", training_mode=1, momentum=0.0)
    tolerance = 3e-6 if dtype == np.float32 else 1e-9
    for order in (list(range(x.ndim)), [0, *range(2, x.ndim), 1]):
        nodes = [node("Transpose", "x", "t", perm=np.argsort(order).tolist()), norm]
        inputs = {"x": x.transpose(order).copy(), "s": ones, "b": 0 * ones}
        check(nodes, inputs, tuple(a.astype(dtype) for a in expected), tolerance, tolerance)


@pytest.mark.parametrize("constant", [(), (1, 2, 3, 4)])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(3, 5), (2, 5, 7, 9)])
def test_batch_norm(shape, dtype, constant):
    x, parameters = random(*shape, dtype=dtype), abs(random(4, 5, dtype=dtype))
    scale, bias, mean, variance = f64(parameters).reshape(4, 5, *[1] * (x.ndim - 2))
    tolerance = TOLERANCES[dtype]
    expected = ((x - mean) / np.sqrt(variance + EPSILON) * scale + bias).astype(dtype)
    check_op(
        "BatchNormalization", [x, *parameters], expected, tolerance, tolerance, constant=constant
    )
    axes = (0, *range(2, x.ndim))
    trained = [standardize(x, axes) * scale + bias]
    trained += [
        (old.ravel() + new(f64(x), axes)) / 2 for old, new in [(mean, np.mean), (variance, np.var)]
    ]
    expected = tuple(value.astype(dtype) for value in trained)
    options = {"constant": constant, "training_mode": 1, "momentum": 0.5}
    check_op("BatchNormalization", [x, *parameters], expected, tolerance, tolerance, **options)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("axis", [0, -1])
def test_lp_norm(p, axis):
    x = random(20, 35)
    x[3], x[:, 4] = 0, 0
    norms = np.linalg.norm(x, p, axis, keepdims=True)
    check_op("LpNormalization", [x], x / np.where(norms == 0, 1, norms), 1e-6, p=p, axis=axis)
    fails_op("1 or 2", "LpNormalization", [x], p=3)


def group_norm(x, groups, scale, bias):
    unit = standardize(x.reshape(len(x), groups, -1), 2).reshape(x.shape)
    return (unit.T * scale[:, None] + bias[:, None]).T


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(3, 12), (2, 12, 5, 7), (1, 12, 40_000)])
def test_group_norm(shape, dtype):
    x, (scale, bias) = random(*shape, dtype=dtype), random(2, 12, dtype=dtype)
    expected, tolerance = group_norm(x, 3, scale, bias).astype(dtype), TOLERANCES[dtype]
    check_op("GroupNormalization", [x, scale, bias], expected, tolerance, tolerance, num_groups=3)
    nodes = [
        node("Transpose", "x", "t", perm=[0, x.ndim - 1, *range(1, x.ndim - 1)]),
        node("GroupNormalization", "t scale bias", num_groups=3),
    ]
    inputs = {"x": np.moveaxis(x, 1, -1), "scale": scale, "bias": bias}
    check(nodes, inputs, expected, tolerance, tolerance)
    fails_op("divide", "GroupNormalization", [x, scale, bias], num_groups=5)


def test_batch_norm_joins_a_chain():
    x, constants = random(2, 5, 7), dict(zip("abcd", abs(random(4, 5))))
    nodes = [node("Neg", "x", "t"), node("BatchNormalization", "t a b c d", "u"), node("Relu", "u")]
    assert len(steps(nodes, {"x": x}, constants=constants)) == 1


@pytest.mark.parametrize("shape", [(1, 4, 1, 1), (4, 1, 1), (4,), (4, 1)])
def test_a_frozen_batch_norm_is_folded_if_it_goes_by_channel(shape):
    x = {"x": random(1, 3, 4, 4)}
    constants = {"w": random(4, 3, 1, 1), "scale": random(*shape), "shift": random(*shape, seed=1)}
    nodes = [node("Conv", "x w", "c"), node("Mul", "scale c", "m"), node("Add", "m shift")]
    convolved = np.einsum("oi,nihw->nohw", constants["w"][:, :, 0, 0], x["x"])
    check(
        nodes,
        x,
        convolved * constants["scale"] + constants["shift"],
        atol=1e-5,
        constants=constants,
    )
    assert any("Mul" in step.op for step in steps(nodes, x, constants=constants)) == (
        len(shape) < 3
    )
