"""The promise of docs/accuracy.md, for every product and convolution."""

import re

import numpy as np
import pytest
from differential.accuracy import LAYERS, check_promise, define, try_accuracy_seed
from support import assert_same, check, f32, instruction_sets, node, random, run, steps

CONVOLUTIONS = [layer for layer in LAYERS if layer[0] == "Conv"]


def run_everywhere(op, x, w, attributes, **options):
    for isa in instruction_sets():
        yield run(
            node(op, "x w", **attributes),
            {"x": x},
            constants={"w": w},
            instruction_set=isa,
            **options,
        )[0]


@pytest.mark.parametrize("first", range(0, 360, 60))
def test_every_output_is_within_its_own_terms(first):
    kernels = " ".join(
        name for seed in range(first, first + 60) for name in try_accuracy_seed(seed)[1]
    )
    # Some tiles have to pass and some to fail, or this would test only one of the two paths.
    counts = np.array(re.findall(r"\((\d+) of (\d+) plainly\)", kernels), int).sum(axis=0)
    assert 0.1 < counts[0] / counts[1] < 0.9


@pytest.mark.parametrize("op, x_shape, w_shape, attributes", LAYERS)
def test_ordinary_data_keeps_the_fast_path(op, x_shape, w_shape, attributes):
    _, kernels = check_promise(op, np.maximum(random(*x_shape), 0), random(*w_shape), attributes)
    for declined, offered in re.findall(r"\((\d+) of (\d+) plainly\)", " ".join(kernels)):
        assert int(declined) <= int(offered) / 4


@pytest.mark.parametrize("op, x_shape, w_shape, attributes", LAYERS)
@pytest.mark.parametrize("outputs", ["all", "one"])
def test_whole_numbers_are_exact(op, x_shape, w_shape, attributes, outputs):
    x, w = np.round(random(*x_shape) * 100), random(*w_shape) * 10
    own = slice(None) if outputs == "all" else slice(1, 2)
    whole = (own,) if op == "Conv" else (slice(None), own)
    w[whole] = np.round(w[whole])
    for y in run_everywhere(op, x, w, attributes):
        assert_same(y[:, own], f32(define(op, x, w, attributes))[:, own])


@pytest.mark.parametrize("op, x_shape, w_shape, attributes", CONVOLUTIONS)
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_flat_image_gives_the_same_bits_everywhere(op, x_shape, w_shape, attributes, precision):
    x = random(x_shape[0] + 1, *x_shape[1:])
    x[1] = random(x_shape[1], *[1] * (len(x_shape) - 2))
    ones = define(op, np.ones(x_shape), np.ones(w_shape), attributes)[0, 0]
    inside = ones == np.prod(w_shape[1:])
    for y in run_everywhere(op, x, random(*w_shape), attributes, precision=precision):
        assert (y[1][:, inside] == y[1][:, inside][:, :1]).all()


def test_an_image_that_a_fused_norm_flattens_counts_as_flat():
    nodes = [
        node("Conv", "x w", "a"),
        node("InstanceNormalization", "a scale shift", "b"),
        node("Conv", "b w"),
    ]
    constants = {"w": random(32, 32, 3, 3), "scale": f32([0] * 32), "shift": random(32)}
    (y,) = run(nodes, {"x": random(1, 32, 24, 24)}, constants=constants)
    assert (y == y[:, :, :1, :1]).all()


@pytest.mark.parametrize("fill", [-np.finfo(np.float32).max, 1e20, 1e-30])
@pytest.mark.parametrize("op, x_shape, w_shape, attributes", LAYERS)
def test_a_no_data_value_reaches_only_its_own_outputs(op, x_shape, w_shape, attributes, fill):
    x = random(*x_shape)
    x.flat[x.size // 3] = fill
    check_promise(op, x, random(*w_shape) / 100, attributes)


LONG_SUMS = [
    ("MatMul", (1, 300_000), (300_000, 40), {}),
    ("MatMul", (20, 70_000), (70_000, 20), {}),
    ("MatMul", (3, 1_000_000), (1_000_000, 1), {}),
    ("MatMul", (9, 5000), (5000, 130), {}),
    ("Conv", (1, 512, 5, 5), (24, 512, 3, 3), {}),
    ("Conv", (1, 50_000, 15), (3, 50_000, 14), {}),
    ("Conv", (1, 8, 6010), (8, 1, 6000), {"group": 8}),
    ("Conv", (1, 8, 70, 70), (8, 1, 61, 61), {"group": 8, "pads": [3] * 4}),
    ("Conv", (1, 8, 16, 16, 16), (8, 2, 13, 13, 13), {"group": 4, "pads": [1] * 6}),
    ("ConvTranspose", (1, 1, 4000), (1, 2, 4000), {}),
]


@pytest.mark.parametrize("op, x_shape, w_shape, attributes", LONG_SUMS)
@pytest.mark.parametrize("kind", ["equal terms", "a large first term"])
@pytest.mark.parametrize("constant", [True, False])
def test_long_sums_do_not_drift(op, x_shape, w_shape, attributes, kind, constant):
    x, w = np.full(x_shape, 0.1, np.float32), np.full(w_shape, 1.0, np.float32)
    if kind == "a large first term":
        x.flat[0] = 2**21
    check_promise(op, x, w, attributes, constant)


@pytest.mark.parametrize("op, x_shape, w_shape, attributes", LAYERS)
@pytest.mark.parametrize("constant", [True, False])
def test_no_optimize_means_plain_arithmetic(op, x_shape, w_shape, attributes, constant):
    operands = {"x": random(*x_shape), "w": random(*w_shape)}
    constants = {"w": operands.pop("w")} if constant else {}
    ran = steps(node(op, "x w", **attributes), operands, constants=constants, optimize=False)
    assert not re.search("winograd|paired", " ".join(step.kernel for step in ran))


@pytest.mark.parametrize("group, outputs", [(1, 3), (8, 1)])
@pytest.mark.parametrize("constant", [True, False])
def test_a_weight_that_is_not_finite_reaches_only_its_own_transposed_outputs(
    group, outputs, constant
):
    x, w = np.abs(random(1, 8, 5, 5)), random(8, outputs, 4, 4)
    w[0, 0, 0, 0] = np.inf
    attributes = {"strides": [2, 2], "group": group}
    feed, constants = ({"x": x}, {"w": w}) if constant else ({"x": x, "w": w}, {})
    (y,) = run(node("ConvTranspose", "x w", **attributes), feed, constants=constants)
    assert_same(y, f32(define("ConvTranspose", x, w, attributes)), atol=1e-5)


@pytest.mark.parametrize("kernel", [(3, 1, 1), (1, 3, 1), (7, 1, 1)])
def test_taps_along_an_outer_axis_keep_their_fusions(kernel):
    pads = [size // 2 for size in kernel] * 2
    x, w = random(1, 64, 20, 12, 3), random(64, 64, *kernel) / 20
    nodes = [
        node("Pad", "x pads", "a", mode="reflect"),
        node("Conv", "a w", "b"),
        node("Add", "b x", "c"),
        node("Tanh", "c"),
    ]
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:3], pads[3:])], mode="reflect")
    expected = f32(np.tanh(define("Conv", padded, w, {}) + x))
    constants = {"w": w, "pads": [0, 0, *pads[:3], 0, 0, *pads[3:]]}
    check(nodes, {"x": x}, expected, atol=3e-5, constants=constants)
