"""Depthwise convolution against its definition, and with what can be fused around it."""

import numpy as np
import pytest
from convolutions import convolve
from pooling import instance_norm
from support import bfloat16, check, check_op, f32, i64, node, random, steps
from test_convolution import check_convolution


@pytest.mark.parametrize("seed", range(90))
def test_random_geometry(seed):
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    rank = pick(1, 2, 2, 2, 3, 4)
    kernel = [pick(1, 2, 3, 3, 3, 5, 5, 7, 9) if rank < 3 else pick(1, 2, 3) for _ in range(rank)]
    dilations = [pick(1, 1, 1, 1, 2, 9 if rank < 3 else 1) for _ in kernel]
    pads = [pick(0, k // 2, k // 2, k + 1 if rank < 3 else 1) for k in 2 * kernel]
    slack = {1: 200, 2: 24, 3: 9, 4: 3}[rank]
    least = [
        max(1, (k - 1) * d + 1 - b - e) for k, d, b, e in zip(kernel, dilations, pads, pads[rank:])
    ]
    sizes = [size + int(generator.integers(slack)) for size in least]
    channels, multiplier = pick(2, 3, 16, 24, 37, 96), pick(1, 1, 1, 1, 2, 3, 20 if rank < 3 else 1)
    dtype = pick(np.float32, np.float32, np.float32, np.float16, bfloat16)
    x = random(pick(1, 1, 3), channels, *sizes, dtype=dtype)
    x.flat[generator.integers(x.size)] = pick(0, np.nan, np.inf)
    w = random(channels * multiplier, 1, *kernel, dtype=dtype)
    bias = pick(None, random(len(w), dtype=dtype))
    strides = [pick(1, 1, 2, 2, 3) for _ in kernel]
    window = {"strides": strides, "dilations": dilations, "pads": pads, "group": channels}
    assert check_convolution("Conv", x, w, bias, pick(True, False), **window).startswith(
        "depthwise"
    )


@pytest.mark.parametrize("members, groups", [(2, 13), (4, 3), (4, 21), (8, 7), (16, 3)])
@pytest.mark.parametrize(
    "kernel, stride, dtype",
    [
        ([3, 3], 1, np.float32),
        ([3, 3], 2, np.float32),
        ([2, 3, 3], 1, np.float16),
        ([5], 3, bfloat16),
    ],
)
def test_small_groups_share_a_vector(members, groups, kernel, stride, dtype):
    x = random(2, members * groups, *[5, 11, 17][-len(kernel) :], dtype=dtype)
    x.flat[[100, 300]] = np.nan, np.inf
    w, bias = random(x.shape[1], members, *kernel, dtype=dtype), random(x.shape[1], dtype=dtype)
    window = {"strides": [stride] * len(kernel), "pads": [1] * 2 * len(kernel), "group": groups}
    assert check_convolution("Conv", x, w, bias, **window).startswith("depthwise") or members > 2


X, W, B = random(2, 40, 37, 45), random(40, 1, 3, 3), random(40)
SAME = {"group": 40, "pads": [1] * 4}
CONSTANTS = {"w": W, "b": B, "low": f32(0), "high": f32(2), "p": i64([0, 0, 1, 1] * 2)}


def check_fused(nodes, expected, fused):
    check(nodes, {"x": X}, f32(expected), atol=5e-5, constants=CONSTANTS)
    assert fused in [step.op for step in steps(nodes, {"x": X}, constants=CONSTANTS)]


def test_bias_residual_and_clamp():
    nodes = [
        node("Conv", "x w b", "t", **SAME),
        node("Add", "t x", "u"),
        node("Clip", "u low high"),
    ]
    check_fused(nodes, np.clip(convolve(X, W, B, **SAME) + X, 0, 2), "Conv + Add + Clip")


def test_a_chain_in_cache():
    nodes = [node("Conv", "x w b", "t", **SAME), node("Sigmoid", "t", "u"), node("Mul", "t u")]
    t = convolve(X, W, B, **SAME)
    check_fused(nodes, t / (1 + np.exp(-t)), "Conv + Sigmoid + Mul")


def test_reflected_padding():
    nodes = [node("Pad", "x p", "t", mode="reflect"), node("Conv", "t w b", group=40)]
    padded = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    check_fused(nodes, convolve(padded, W, B, group=40), "Pad + Conv")


def test_a_norm_between_two():
    nodes = [
        node("Conv", "x w", "t", **SAME),
        node("InstanceNormalization", "t b b", "u"),
        node("Conv", "u w", **SAME),
    ]
    inner = instance_norm(convolve(X, W, **SAME), B, B)[0]
    check_fused(nodes, convolve(inner, W, **SAME), "InstanceNormalization + Conv")


def test_a_batch_norm_is_folded():
    nodes = [node("Conv", "x w", "t", **SAME), node("BatchNormalization", "t b b b v")]
    b = B[:, None, None]
    expected = (convolve(X, W, **SAME) - b) / np.sqrt(4 + 1e-5) * b + b
    check(nodes, {"x": X}, f32(expected), atol=5e-5, constants=CONSTANTS | {"v": f32([4] * 40)})


@pytest.mark.parametrize("constant", [(), (1, 3)])
@pytest.mark.parametrize(
    ("types", "channels", "multiplier", "kernel", "stride"),
    [
        ((np.uint8, np.int8), 40, 1, 3, 1),
        ((np.uint8, np.uint8), 19, 1, 5, 2),
        ((np.int8, np.int8), 3, 2, 2, 1),
        ((np.uint8, np.uint8), 2, 1, 16, 1),
        ((np.uint8, np.uint8), 2, 1, 17, 1),
    ],
)
def test_quantised_sums_are_exact(types, channels, multiplier, kernel, stride, constant):
    generator = np.random.default_rng(0)
    shapes = (2, channels, 21, 23), (channels * multiplier, 1, kernel, kernel)
    x, w = (generator.integers(0, 256, shape).astype(kind) for shape, kind in zip(shapes, types))
    x[0, 0], w[0] = np.iinfo(x.dtype).max, np.iinfo(w.dtype).max
    x_zero, w_zeros = x.dtype.type(7), np.arange(len(w)).astype(w.dtype)
    window = {"strides": [stride] * 2, "pads": [1, 2, 0, 1], "group": channels}
    expected = convolve(x - 7.0, w - f32(w_zeros)[:, None, None, None], **window)
    inputs = [x, w, x_zero, w_zeros]
    check_op("ConvInteger", inputs, expected.astype(np.int32), constant=constant, **window)


@pytest.mark.parametrize(("batch", "outputs"), [(1, "y"), (2, "y"), (1, "y t")])
def test_the_gate_of_one_image_goes_into_the_weights_unless_its_result_is_needed(batch, outputs):
    x, gate, w = random(batch, 40, 12, 13), random(batch, 40, 1, 1), random(40, 40, 1, 1)
    nodes = [node("Mul", "gate x", "t"), node("Conv", "t w", "u"), node("Add", "u x")]
    feed, options = {"x": x, "gate": gate}, {"constants": {"w": w}, "outputs": outputs}
    expected = (f32(convolve(x * gate, w) + x), x * gate)[: len(outputs.split())]
    check(nodes, feed, expected, atol=5e-5, **options)
    fused = "Mul + Conv + Add" in [step.op for step in steps(nodes, feed, **options)]
    assert fused == (batch == 1 and outputs == "y")


def test_a_gate_before_a_wide_layer():
    x, gate, w = random(3, 200, 5, 4), random(3, 200, 1, 1), random(130, 200, 1, 1) / 14
    nodes = [node("Mul", "gate x", "t"), node("Conv", "t w")]
    check(nodes, {"x": x, "gate": gate}, f32(convolve(x * gate, w)), atol=2e-5, constants={"w": w})


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 8), (200, 130)])
def test_a_gate_does_not_reach_the_padding(inputs, outputs):
    x, gate, w = random(1, inputs, 5, 4), random(1, inputs, 1, 1), random(outputs, inputs, 1, 1)
    gate[0, 3] = np.nan
    nodes = [node("Mul", "gate x", "t"), node("Conv", "t w", pads=[0, 1, 0, 0])]
    expected = f32(convolve(x * gate, w, pads=[0, 1, 0, 0]))
    check(nodes, {"x": x, "gate": gate}, expected, constants={"w": w})
