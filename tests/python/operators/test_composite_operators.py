"""Operators that the parser builds from others, against NumPy in float64."""

import numpy as np
import pytest
from support import check, check_op, f16, f32, f64, fails_op, i32, make_graph, node, random

CLOSE = {"rtol": 1e-5, "atol": 1e-6}


def softmax(x, axis):
    powers = np.exp(f64(x) - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def test_variadic_operators_broadcast():
    a, b, c = random(2, 1, 3), random(4, 1), random()
    check_op("Sum", [a, b, c], a + b + c)
    check_op("Mean", [a, b, c], (a + b + c) / 3, **CLOSE)
    check_op("Min", [a, b, c], np.minimum(np.minimum(a, b), c))
    check_op("Max", [a], a)
    fails_op("input 0 is missing", "Sum", [])


def test_halves_are_summed_in_single_precision():
    check_op("Mean", [f16([60000]), f16([60000])], f16([60000]))
    check_op("Sum", [f16([2048]), f16([1]), f16([1])], f16([2050]))


def test_mean_variance_normalization_with_a_large_mean():
    expected = f32([-1.341641, -0.447214, 0.447214, 1.341641])
    check_op("MeanVarianceNormalization", [f32(range(10000, 10004))], expected, axes=[0], **CLOSE)


def test_center_crop_pad():
    x = np.arange(10).reshape(2, 5)
    check_op("CenterCropPad", [x, i32([5, 2])], np.pad(x[:, 1:3], [(1, 2), (0, 0)]))
    check_op("CenterCropPad", [x, [4]], x[:, :4], axes=[-1])
    fails_op("CenterCropPad", "CenterCropPad", [x, [4]])


@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(periodic):
    attributes = {"periodic": periodic, "output_datatype": 11, "atol": 1e-14}
    hann = np.hanning(9 + periodic)[:9]
    check_op("HannWindow", [9], hann, **attributes)
    check_op("HammingWindow", [i32(9)], (4 + 42 * hann) / 46, opset=28, **attributes)
    check_op("HammingWindow", [9], np.hamming(9 + periodic)[:9], **attributes | {"atol": 1e-7})
    check_op("HammingWindow", [9], hann + 0.25, alpha=0.75, beta=0.5, **attributes)
    check_op("BlackmanWindow", [9], np.blackman(9 + periodic)[:9], **attributes)


@pytest.mark.parametrize("sizes", [(3, 300), (2, 1, 4)])
@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(sizes, corners):
    theta = random(2, len(sizes), len(sizes) + 1)
    lines = [np.linspace(-1, 1, n) * (1 if corners else 1 - 1 / n) for n in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    expected = f32(np.einsum("nij,...j->n...i", theta, points))
    check_op("AffineGrid", [theta, [2, 1, *sizes]], expected, align_corners=corners, **CLOSE)
    fails_op("shape", "AffineGrid", [theta, [3, 1, *sizes]])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
def test_losses(reduction, weighted):
    scores, targets = random(2, 4, 3), i32([[0, -100, 3], [2, 2, -100]])
    weights = f32([1, 2, 3, 4]) if weighted else None
    logs, kept = np.log(softmax(scores, 1)), targets >= 0
    factors = kept * (weights[targets * kept] if weighted else 1)
    losses = -np.take_along_axis(logs, (targets * kept)[:, None], 1)[:, 0] * factors
    loss = f32(
        {"none": losses, "sum": losses.sum(), "mean": losses.sum() / factors.sum()}[reduction]
    )
    attributes = {"reduction": reduction, "ignore_index": -100} | CLOSE
    check_op("NegativeLogLikelihoodLoss", [f32(logs), targets, weights], loss, **attributes)
    check_op("SoftmaxCrossEntropyLoss", [scores, targets, weights], (loss, f32(logs)), **attributes)


def test_bad_targets():
    fails_op("out of range", "NegativeLogLikelihoodLoss", [random(2, 4), [0, 4]])
    fails_op("NegativeLogLikelihoodLoss", "NegativeLogLikelihoodLoss", [random(2, 4), [0]])


@pytest.mark.parametrize("step", [0, 3])
def test_optimizers(step):
    x, g, v, root = (random(5, dtype=np.float64, seed=seed) for seed in range(4))
    h, rate, domain = root**2, 0.125, "ai.onnx.preview.training"
    total = 0.5 * x + g
    shared = {"norm_coefficient": 0.5} | CLOSE

    squares = h + total**2
    moved = x - rate / (1 + step * 0.25) * total / (np.sqrt(squares) + 1e-6)
    check_op(
        f"{domain}.Adagrad", [rate, step, x, g, h], (moved, squares), decay_factor=0.25, **shared
    )

    shared |= {"alpha": 0.75, "beta": 0.5}
    speed = 0.75 * v + (0.5 if step else 1) * total
    for mode, direction in (("standard", speed), ("nesterov", total + 0.75 * speed)):
        expected = (x - rate * direction, speed)
        check_op(f"{domain}.Momentum", [rate, step, x, g, v], expected, mode=mode, **shared)

    mean, squares = 0.75 * v + 0.25 * total, 0.5 * h + 0.5 * total**2
    adjusted = rate * np.sqrt(1 - 0.5**step) / (1 - 0.75**step) if step else rate
    expected = (0.75 * (x - adjusted * mean / (np.sqrt(squares) + 1e-6)), mean, squares)
    inputs = [rate, step, x, g, v, h]
    check_op(f"{domain}.Adam", inputs, expected, norm_coefficient_post=0.25, **shared)


@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_causal_convolution(has_past, constant):
    x, weight, bias, past = random(2, 5, 2), random(5, 1, 4), random(5), random(2, 5, 3)
    padded = np.concatenate([past * has_past, x], 2)
    y = sum(f64(padded[..., tap : tap + 2]) * weight[..., tap] for tap in range(4)) + bias[:, None]
    expected = (f32(y / (1 + np.exp(-y))), padded[..., 2:])
    inputs = [x, weight, bias, past if has_past else None]
    check_op("CausalConvWithState", inputs, expected, constant=constant, activation="silu", **CLOSE)


def test_flex_attention_with_groups_and_modifiers_that_capture():
    q, k, v, bias = random(2, 6, 3, 8), random(2, 2, 5, 8), random(2, 2, 5, 4), random(3, 5)
    scores = f64(q) @ k.repeat(3, 1).swapaxes(2, 3) / np.sqrt(8) + bias
    attention = node(
        "ai.onnx.preview.FlexAttention",
        "q k v",
        score_mod=make_graph(node("Add", "s bias", "t"), "s"),
        prob_mod=make_graph(node("Mul", "p two", "t"), "p", constants={"two": 2.0}),
    )
    expected = f32(2 * softmax(scores, 3) @ v.repeat(3, 1))
    check(attention, {"q": q, "k": k, "v": v, "bias": bias}, expected, rtol=1e-5, atol=1e-5)
