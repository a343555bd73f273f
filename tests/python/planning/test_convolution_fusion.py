"""What convolutions take over from their neighbours, and what they must leave alone."""

import numpy as np
import pytest
from convolutions import convolve, convolve_transposed
from support import check, f32, i64, node, random, steps

X = random(2, 20, 13, 18)
PADS = [1, 1, 1, 1]
CONSTANTS = {
    "w": random(20, 20, 3, 3) / 13,
    "v": random(20, 20, 3, 3, seed=1) / 13,
    "b": random(20),
    "gamma": random(20, seed=1),
    "beta": random(20, seed=2),
    "zero": f32(0),
    "six": f32(6),
}
W, V, B, GAMMA, BETA = list(CONSTANTS.values())[:5]
FIRST = convolve(X, W, B, pads=PADS)


def conv(inputs="x w b", output="t", **attributes):
    return node("Conv", inputs, output, **{"pads": PADS} | attributes)


def by_channel(values):
    return values[:, None, None]


def normalized(t, groups=20):
    parts = t.reshape(len(t), groups, -1)
    parts = (parts - parts.mean(2, keepdims=True)) / np.sqrt(parts.var(2, keepdims=True) + 1e-5)
    return parts.reshape(t.shape) * by_channel(GAMMA) + by_channel(BETA)


def working_steps(nodes, *expected, x=X, outputs=None, **constants):
    """Checks the outputs, and returns the steps that do more than change a layout."""
    keywords = {"constants": CONSTANTS | constants, "outputs": outputs}
    atol = 2e-5 * max(np.abs(array).max() for array in expected)
    check(
        nodes,
        {"x": x},
        tuple(array.astype(np.float32) for array in expected),
        atol=atol,
        **keywords,
    )
    return [step.op for step in steps(nodes, {"x": x}, **keywords) if step.kernel != "copy"]


def test_residual_and_clamp():
    nodes = [conv(), node("Add", "t x", "u"), node("Clip", "u zero six")]
    assert len(working_steps(nodes, np.clip(FIRST + X, 0, 6))) == 1


@pytest.mark.parametrize("operand", [random(20, 1, 1), random(2, 1, 13, 18), f32(3)])
def test_other_chains(operand):
    nodes = [conv(), node("Mul", "t k", "u"), node("Tanh", "u")]
    assert len(working_steps(nodes, np.tanh(FIRST * operand), k=operand)) == 1


def test_chain_after_a_transposed_convolution():
    nodes = [
        node("ConvTranspose", "x w b", "t", pads=PADS),
        node("Add", "t x", "u"),
        node("Relu", "u"),
    ]
    expected = np.maximum(convolve_transposed(X, W, B, pads=PADS) + X, 0)
    assert len(working_steps(nodes, expected)) == 1


def test_a_fused_value_is_still_needed():
    nodes = [node("Conv", "x one", "t"), node("Clip", "t zero six", "u"), node("Add", "t u")]
    working_steps(nodes, f32([[[-2, 6, 15]]]), x=f32([[[-2, 3, 9]]]), one=f32([[[1]]]))
    nodes = [conv(), node("Relu", "t")]
    assert len(working_steps(nodes, FIRST, np.maximum(FIRST, 0), outputs="t y")) == 2


@pytest.mark.parametrize("op, define", [("Conv", convolve), ("ConvTranspose", convolve_transposed)])
@pytest.mark.parametrize("group", [2, 5, 20])
def test_batch_norm_is_folded(op, define, group):
    weights, variance = random(20, 20 // group, 3, 3), np.abs(B) + 0.1
    nodes = [
        node(op, "x k", "t", group=group),
        node("BatchNormalization", "t gamma beta b variance"),
    ]
    t = define(X, weights, group=group)
    expected = (t - by_channel(B)) * by_channel(GAMMA / np.sqrt(variance + 1e-5)) + by_channel(BETA)
    assert working_steps(nodes, expected, k=weights, variance=variance) == [op]
    assert len(working_steps(nodes, t, expected, outputs="t y", k=weights, variance=variance)) == 2


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_upsampling_and_padding(mode):
    nodes = [
        node(
            "Resize",
            "x _ scales",
            "r",
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
        node("Pad", "r amounts", "p", mode=mode),
        node("Conv", "p w b", "y"),
    ]
    constants = {"scales": f32([1, 1, 2, 3]), "amounts": i64([0, 0, 2, 1, 0, 0, 0, 3])}
    padded = np.pad(X.repeat(2, 2).repeat(3, 3), [(0, 0), (0, 0), (2, 0), (1, 3)], mode)
    expected = convolve(padded, W, B)
    assert len(working_steps(nodes, expected, **constants)) == 1
    assert len(working_steps(nodes, padded, expected, outputs="p y", **constants)) == 3


@pytest.mark.parametrize("mode, value", [("reflect", "zero"), ("constant", "six")])
def test_padding_that_staging_cannot_do(mode, value):
    nodes = [node("Pad", ["x", "amounts", value], "p", mode=mode), conv("p w b")]
    values = {"constant_values": 6} if mode == "constant" else {}
    padded = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)], mode, **values)
    expected = convolve(padded, W, B, pads=PADS)
    assert len(working_steps(nodes, expected, amounts=i64([0, 0, 1, 1] * 2))) == 2


ACTIVATIONS = {
    "Relu": lambda t: np.maximum(t, 0),
    "LeakyRelu": lambda t: np.where(t < 0, t * 0.01, t),
    "Tanh": np.tanh,
}


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Tanh"])
@pytest.mark.parametrize("groups", [None, 4])
def test_a_norm_is_split_between_its_neighbours(activation, groups):
    op, attributes = (
        ("GroupNormalization", {"num_groups": groups}) if groups else ("InstanceNormalization", {})
    )
    nodes = [
        conv(),
        node(op, "t gamma beta", "n", **attributes),
        node(activation, "n", "a"),
        conv("a v", "u"),
        node("Add", "u x"),
    ]
    inner = ACTIVATIONS[activation](normalized(FIRST, groups or 20))
    expected = convolve(inner, V, pads=PADS) + X
    # The convolutions and the scalings; and a step for what staging cannot do, or must not.
    assert len(working_steps(nodes, expected)) == 3 + (activation == "Tanh")
    assert len(working_steps(nodes, inner, expected, outputs="a y")) == 4


def test_a_split_norm_keeps_its_accuracy_under_a_large_mean():
    x = f32([10000, 10001, 10002, 10003] * 300).reshape(1, 1, 30, 40)
    nodes = [node("Conv", "x one", "t"), node("InstanceNormalization", "t unit nought")]
    constants = {"one": f32([[[[1]]]]), "unit": f32([1]), "nought": f32([0])}
    working_steps(nodes, (x - 10001.5) / np.sqrt(1.25 + 1e-5), x=x, **constants)


def test_a_skip_connection_needs_no_copies():
    x, up = random(1, 20, 12, 16), random(20, 20, 2, 2) / 4
    nodes = [
        conv(),
        node("InstanceNormalization", "t gamma beta", "n"),
        node("Relu", "n", "skip"),
        node("MaxPool", "skip", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "p up", "u", strides=[2, 2]),
        node("Concat", "skip u", "c", axis=1),
        conv("c merge", "y"),
    ]
    skip = np.maximum(normalized(convolve(x, W, B, pads=PADS)), 0)
    pooled = skip.reshape(1, 20, 6, 2, 8, 2).max((3, 5))
    both = np.concatenate([skip, convolve_transposed(pooled, up, strides=[2, 2])], 1)
    merge = random(20, 40, 3, 3)
    assert "Concat" not in working_steps(
        nodes, convolve(both, merge, pads=PADS), x=x, up=up, merge=merge
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "wrap"])
def test_the_planes_of_an_image_are_interleaved(mode):
    x, w = random(2, 3, 9, 75), random(20, 3, 3, 3)
    nodes = [node("Pad", "x p", "t", mode=mode), node("Conv", "t w")]
    expected = convolve(np.pad(x, [(0, 0), (0, 0), (1, 1), (20, 3)], mode), w)
    constants = {"w": w, "p": i64([0, 0, 1, 20, 0, 0, 1, 3])}
    check(nodes, {"x": x}, f32(expected), atol=2e-5, constants=constants)


def test_a_float16_chain_finds_its_operand_when_the_taps_go_down_a_column():
    x, other = (
        random(1, 64, 24, 9, dtype=np.float16),
        random(1, 64, 24, 9, dtype=np.float16, seed=1),
    )
    w = random(64, 64, 3, 1, dtype=np.float16) / 16
    nodes = [conv("x w", pads=[1, 0, 1, 0]), node("Mul", "t other")]
    expected = np.float16(convolve(x, w, pads=[1, 0, 1, 0]) * other)
    feed = {"x": x, "other": other}
    check(nodes, feed, expected, constants={"w": w}, rtol=2e-3, atol=1e-3)
    assert any(
        "winograd 1x4" in step.kernel
        for step in steps(nodes, feed, constants={"w": w})
        if step.flops
    )
