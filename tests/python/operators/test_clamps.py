"""Clip and CANN's clamping operators. They only select, so every comparison is exact."""

import itertools

import numpy as np
import pytest
from support import (
    bf16,
    bfloat16,
    check,
    check_op,
    f16,
    f32,
    f64,
    fails_op,
    i64,
    instruction_sets,
    node,
    random,
    run,
)

FLOATS = [np.float32, np.float16, bfloat16]
NAN, INF = np.nan, np.inf
SPECIAL = [0.0, -0.0, 1, -1, 2.5, -2.5, 1e-7, INF, -INF, NAN, -NAN]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("repeats", [1, 23])
@pytest.mark.parametrize(
    ("x", "low", "high", "expected"),
    [
        (f32([NAN, -2, 0.5, 2]), -1, 1, [NAN, -1, 0.5, 1]),
        (f32([0.5, -3]), 0, NAN, [NAN, NAN]),
        (f32([-2, 1.5, 6]), 2, 1, [1, 1, 1]),
        (f16([-1, 0.5, INF]), 0, None, [0, 0.5, INF]),
        (f32([-3, 2, 9]), None, 6, [-3, 2, 6]),
        (i64([2**32 + 5, 2**31, 7]), -100, 100, [100, 100, 7]),
        (i64([2**53 + 1]), 0, None, [2**53 + 1]),
        (i64([0]), 2**53 + 1, None, [2**53 + 1]),
    ],
)
def test_clip_traps(x, low, high, expected, repeats):
    bounds = [None if bound is None else np.array(bound, x.dtype) for bound in (low, high)]
    for constant in ([], [1, 2]):
        inputs = [np.tile(x, repeats), *bounds]
        check_op("Clip", inputs, np.array(expected * repeats, x.dtype), opset=18, constant=constant)


def test_relu_keeps_nan_and_clamps_are_not_merged():
    check_op("Relu", [f32([NAN, -1, INF] * 13)], f32([NAN, 0, INF] * 13))
    nodes = [node("Relu", "x", "t"), node("Clip", "t low high")]
    check(nodes, {"x": f64([-2, 2])}, f64([-1, -1]), constants={"low": f64(-3), "high": f64(-1)})


def test_a_bound_of_clip_has_one_element():
    check_op("Clip", [f32([-1, 9]), f32([[0]]), f32([6])], f32([0, 6]))
    fails_op("max .*'x2'.* one element", "Clip", [f32([1, 2]), f32(0), f32([5, 6])])


@pytest.mark.parametrize("dtype", [*FLOATS, np.float64])
def test_clip_by_value_broadcasts_and_spreads_nan(dtype):
    values = np.array(SPECIAL, dtype)
    for x, low, high in itertools.permutations(
        [np.tile(values, 7), values[:, None], values[:, None, None]]
    ):
        expected = np.minimum(np.maximum(f64(x), f64(low)), f64(high)).astype(dtype)
        check_op("npu.ClipByValue", [x, low, high], expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("low", "high"),
    [(-1.0, 1.0), (0.0, 2.5), (1.0001, 2.5001), (1.0, -1.0), (NAN, 1.0), (0.0, NAN)],
)
def test_hardtanh_grad_selects(dtype, low, high):
    result, grad = (np.array(side, dtype) for side in zip(*itertools.product(SPECIAL, repeat=2)))
    passes = (f32(result) > low) & (f32(result) < high) | np.isnan(result)
    expected = np.where(passes, grad, dtype(0))
    (y,) = check_op("npu.HardtanhGrad", [result, grad], expected, min_val=low, max_val=high)
    assert not np.signbit(y[~passes]).any()


def test_hardtanh_grad_example_and_limits():
    inputs = [f32([1, 1, 1, 2, 1, 2, 3, 3]), f32(range(8))]
    check_op("npu.HardtanhGrad", inputs, f32([0, 0, 0, 3, 0, 5, 0, 0]), min_val=1.2, max_val=2.4)
    fails_op("shape", "npu.HardtanhGrad", [random(2, 3), random(3)])
    fails_op("rank", "npu.HardtanhGrad", [random(*[1] * 9)] * 2)


@pytest.mark.parametrize(
    "dtype",
    [*FLOATS, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64],
)
@pytest.mark.parametrize("shape", [(8,), (3, 24), (0, 16), (9, 8008)])
def test_relu_with_a_mask(dtype, shape):
    x = random(*shape, dtype=dtype)
    edges = SPECIAL if dtype in FLOATS else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x.flat[::3] = np.resize(np.array(edges, dtype), x.flat[::3].shape)
    mask = np.packbits(x > 0, axis=-1, bitorder="little")
    y, _ = check_op("npu.ReluV2", [x], (np.where(x <= 0, dtype(0), x), mask))
    assert not np.signbit(f32(y[x <= 0])).any()
    check_op("npu.ReluV2", [x], y)
    gradients = np.flip(x).copy()
    check_op("npu.ReluGradV2", [gradients, mask], np.where(x > 0, gradients, dtype(0)))


def test_relu_with_a_mask_example_and_limits():
    x = f32([1, -1, 0, 2, NAN, -0.0, 3, -4])
    check_op("npu.ReluV2", [x], (f32([1, 0, 0, 2, NAN, 0, 3, 0]), np.uint8([0x49])))
    fails_op("multiple of 8", "npu.ReluV2", [random(8, 12)], output_count=2)
    fails_op("multiple of 8", "npu.ReluV2", [f32(1)], output_count=2)
    fails_op("shape", "npu.ReluGradV2", [random(16), np.uint8([1])])


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("bounds_are", ["inputs", "constants"])
def test_of_two_zeros_the_first_is_kept(dtype, zero, bounds_are):
    x, zero = dtype([-0.0, 0.0, -1, 1, 0.0] * 15), dtype(zero)
    raised, lowered = np.where(x < 0, zero, x), np.where(x > 0, zero, x)
    cases = {
        ("Clip", "x zero one"): raised,
        ("Clip", "x zero"): raised,
        ("Max", "x zero"): raised,
        ("Clip", "x minus zero"): lowered,
        ("Clip", "x _ zero"): lowered,
        ("Min", "x zero"): lowered,
        ("Clip", "x zero opposite"): np.where(x > 0, -zero, raised),
    }
    bounds = {"zero": zero, "opposite": np.asarray(-zero), "one": dtype(1), "minus": dtype(-1)}
    feed, constants = ({"x": x} | bounds, {}) if bounds_are == "inputs" else ({"x": x}, bounds)
    for (op, inputs), expected in cases.items():
        for name in instruction_sets():
            (y,) = run(node(op, inputs), feed, constants=constants, instruction_set=name)
            assert y.tobytes() == expected.tobytes(), (op, inputs, name)
