"""Reductions, positions of extremes, softmax and running totals, against NumPy in float64."""

import itertools

import numpy as np
import pytest
from support import bfloat16, check, check_op, f16, f32, fails_op, i32, i64, node, random


def log_sum_exp(x, axis, keepdims):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def summing(term, finish=lambda total: total):
    return lambda x, axis, keepdims: finish(np.sum(term(x), axis, keepdims=keepdims))


FORMULAS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": summing(np.abs),
    "ReduceL2": summing(np.square, np.sqrt),
    "ReduceSumSquare": summing(np.square),
    "ReduceLogSum": summing(np.positive, np.log),
    "ReduceLogSumExp": log_sum_exp,
}
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-11, np.float16: 1e-3, bfloat16: 8e-3}


def check_reduction(op, x, axes, keepdims=0, order=None, tolerance=0.0):
    """With `order`, the input reaches the operator through a Transpose."""
    order = order or range(x.ndim)
    wide = x if x.dtype.kind in "iub" else x.astype(np.float64)
    expected = np.asarray(FORMULAS[op](wide.transpose(order), axis=axes, keepdims=bool(keepdims)))
    nodes = [node("Transpose", "x", "t", perm=list(order)), node(op, "t axes", keepdims=keepdims)]
    constants = {"axes": i64(axes)}
    check(nodes, {"x": x}, expected.astype(x.dtype), tolerance, tolerance, constants=constants)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("op", FORMULAS)
def test_each_formula_along_and_across(op, dtype):
    x = (1 + random(37, 83) / 10).astype(dtype)
    for axis in (0, -1):
        check_reduction(op, x, (axis,), tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 1, 0, 2)])
@pytest.mark.parametrize("shape", [(3, 20, 1, 67), (2, 35, 19, 3)])
def test_any_axes_of_any_layout(shape, order):
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            check_reduction("ReduceSum", random(*shape), axes, count % 2, order, 1e-4)


@pytest.mark.parametrize("shape", [(300_001, 1), (1, 300_001), (70_001, 3), (3, 70_001)])
def test_long_axes_are_shared_out_and_do_not_drift(shape):
    x = np.full(shape, 100.1, np.float32)
    for axis in (0, 1):
        check_reduction("ReduceMean", x, (axis,), tolerance=5e-7)
        check_reduction("ReduceMax", random(*shape, dtype=np.float16), (axis,))


@pytest.mark.parametrize("shape", [(300, 5, 3, 1), (4000, 2, 7, 7), (17, 31, 2, 16)])
def test_outer_axes_are_folded_before_short_inner_ones(shape):
    x = np.round(random(*shape) * 4)
    for op in ("ReduceSum", "ReduceMean", "ReduceL2", "ReduceMax", "ReduceLogSumExp"):
        check_reduction(op, x, (0, 2, 3), tolerance=1e-5)
    for op, dtype in itertools.product(("ReduceSum", "ReduceMin"), (np.int32, np.int64)):
        check_reduction(op, x.astype(dtype), (0, 3))


@pytest.mark.parametrize(
    "shape",
    [(700, 3, 5), (9, 333, 3), (2, 5001, 7), (1030, 21, 1), (3, 67, 1)]
    + [(70, 301, 2), (2, 20_001, 4), (600, 33, 4), (5, 17, 8)],
)
def test_narrow_blocks(shape):
    """They are gathered, widened, interleaved, turned or folded many rows at a time."""
    x = np.round(random(*shape) * 4)
    check_reduction("ReduceL2", x, (1,), tolerance=1e-6)
    check_op("ArgMax", [x], x.argmax(1, keepdims=True), axis=1)
    last = shape[1] - 1 - x[:, ::-1].argmin(1, keepdims=True)
    check_op("ArgMin", [x], last, axis=1, select_last_index=1)
    check_op("CumSum", [i32(x), i64(1)], i32(x.cumsum(1)))
    for dtype in (np.float64, np.int32, np.int64):
        check_op("ArgMax", [x.astype(dtype)], x.argmax(1, keepdims=True), axis=1)
        for op in ("ReduceSum", "ReduceMin", "ReduceL1"):
            check_reduction(op, x.astype(dtype), (1,))
    check_reduction("ReduceMax", x.astype(np.int8), (1,))
    check_reduction("ReduceLogSumExp", x, (1,), tolerance=1e-6)
    first = x.argmax(1, keepdims=True)
    check_op("TopK", [x, [1]], (x.max(1, keepdims=True), first), axis=1)
    for dtype, tolerance in ((np.float32, 2e-5), (np.float16, 1e-3)):
        powers = np.exp(x / 4, dtype=np.float64)
        expected = (powers / powers.sum(1, keepdims=True)).astype(dtype)
        check_op("Softmax", [(x / 4).astype(dtype)], expected, tolerance, 1e-7, axis=1)


@pytest.mark.parametrize("shape", [(300, 2, 1), (101, 5, 3), (7, 8, 61)])
def test_short_axes_are_folded_as_slices(shape):
    x = random(*shape)
    x.flat[::97], x.flat[5::101], x.flat[7::103] = np.nan, np.inf, -np.inf
    for op in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare"):
        for dtype, order in zip(TOLERANCES, itertools.cycle([(0, 1, 2), (2, 1, 0)])):
            with np.errstate(invalid="ignore"):
                check_reduction(f"Reduce{op}", x.astype(dtype), (1,), 0, order, TOLERANCES[dtype])
    for dtype in (np.bool_, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64):
        x = np.random.default_rng(0).integers(-(2**63), 2**63, shape)
        x = x > 0 if dtype == np.bool_ else x.astype(dtype)
        for op in ["ReduceMax", "ReduceMin"] + ["ReduceSum", "ReduceProd"] * (x.itemsize >= 4):
            check_reduction(op, x, (1,))
    x = np.full(shape, 2**31 - 1, np.int32)
    check_reduction("ReduceMean", x, (1,))


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.int8, np.uint8, np.uint16, np.int32, np.int64, np.float16]
)
@pytest.mark.parametrize("shape", [(131, 259), (3, 40_001), (9, 1100), (4001, 9)])
def test_extremes_of_other_types_are_halved_first(shape, dtype):
    generator = np.random.default_rng(0)
    for axis in (0, 1):
        x = np.zeros(shape, dtype)
        size = [1 if index == axis else length for index, length in enumerate(shape)]
        peaks = generator.integers(0, 100, size).astype(dtype)
        np.put_along_axis(x, generator.integers(0, shape[axis], size), peaks, axis)
        check_reduction("ReduceMax", x, (axis,))
        check_reduction("ReduceMin", ~x if dtype == np.bool_ else 100 - x, (axis,))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers_are_exact_and_wrap(dtype):
    x = random(21, 19, dtype=dtype) * (np.iinfo(dtype).max // 11) + 1
    for op, axis in itertools.product(
        ["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"], (0, 1)
    ):
        check_reduction(op, x, (axis,))
    for op in ("ReduceL1", "ReduceL2", "ReduceMean", "ReduceSumSquare"):
        check_reduction(op, random(21, 19, dtype=dtype), (1,))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_a_nan_anywhere_reaches_the_extreme(op, dtype):
    x = random(84, 83, dtype=dtype)
    np.fill_diagonal(x, np.nan)
    check_reduction(op, x, (1,))
    check_reduction(op, x.T.copy(), (0,))


@pytest.mark.parametrize(
    ("op", "dtype", "value"),
    [
        ("ReduceSum", np.float32, 0),
        ("ReduceProd", np.int32, 1),
        ("ReduceMean", np.float32, np.nan),
        ("ReduceMean", np.int64, 0),
        ("ReduceMax", np.float16, -np.inf),
        ("ReduceMax", np.int8, -128),
        ("ReduceMax", np.bool_, False),
        ("ReduceMin", np.bool_, True),
        ("ReduceMin", np.int32, 2**31 - 1),
        ("ReduceMin", np.uint64, 2**64 - 1),
        ("ReduceLogSumExp", np.float32, -np.inf),
    ],
)
def test_reducing_nothing(op, dtype, value):
    check_op(op, [np.zeros((2, 0), dtype), i64([1])], np.full((2, 1), value, dtype))


def test_no_axes():
    x = f32([[1, -2], [3, 4]])
    check_op("ReduceSum", [x], f32([[6]]))
    check_op("ReduceSumSquare", [x], x * x, noop_with_empty_axes=1)
    check_op("ReduceL1", [f32(-3)], f32(3))
    fails_op("axis", "ReduceSum", [x, i64([2])])


def test_log_sum_exp_of_large_and_infinite_values():
    x = f32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [np.nan, np.inf]])
    expected = f32([[1000 + np.log(2)], [-np.inf], [np.inf], [np.nan]])
    check_op("ReduceLogSumExp", [x, i64([1])], expected, 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int32, np.uint64])
@pytest.mark.parametrize("shape", [(45, 70), (3, 70_001), (700, 3)])
def test_positions_of_extremes(shape, dtype):
    x = random(*shape, dtype=np.uint8).astype(dtype)
    if x.dtype.kind == "f":
        x[1, 1] = x[1, -1] = np.nan
    for axis, (op, find) in itertools.product(
        (0, 1), [("ArgMax", np.argmax), ("ArgMin", np.argmin)]
    ):
        check_op(op, [x], find(x, axis), axis=axis, keepdims=0)
        last = shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=True)
        check_op(op, [x], last, axis=axis, select_last_index=1)
    fails_op("empty", "ArgMax", [np.zeros((0, 2), dtype)])


def test_global_pools():
    x = random(2, 5, 7, 9)
    check_op("GlobalMaxPool", [x], x.max((2, 3), keepdims=True))
    check_op("GlobalAveragePool", [x], x.mean((2, 3), keepdims=True), atol=1e-6)
    for p in (1, 2, 3):
        expected = (np.abs(x) ** p).sum((2, 3), keepdims=True) ** np.float32(1 / p)
        check_op("GlobalLpPool", [x], expected, 1e-5, p=p)


def along_each_axis(x):
    """The nodes that transpose x or not, what they give, and an axis of that."""
    for order, axis in itertools.product([[0, 1, 2], [2, 0, 1]], range(3)):
        yield node("Transpose", "x", "t", perm=order), x.transpose(order).astype(np.float64), axis


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("shape", [(5, 37, 3), (1, 1, 9001), (2, 70, 131)])
def test_softmax(shape, dtype):
    x = random(*shape, dtype=dtype) * 3 + 100
    tolerance = TOLERANCES[dtype]
    for transpose, wide, axis in along_each_axis(x):
        logarithms = wide - log_sum_exp(wide, axis, True)
        for op, expected, atol in [
            ("Softmax", np.exp(logarithms), tolerance / 1000),
            ("LogSoftmax", logarithms, tolerance),
        ]:
            nodes = [transpose, node(op, "t", axis=axis)]
            check(nodes, {"x": x}, expected.astype(dtype), tolerance, atol)


def test_softmax_of_special_values():
    x = f32([[-np.inf, 0, 0], [-np.inf] * 3, [0, np.nan, 1], [-3e38, 3e38, 0]])
    weights = f32([[0, 0.5, 0.5], [np.nan] * 3, [np.nan] * 3, [0, 1, 0]])
    for dtype in (np.float32, np.float64):
        check_op("Softmax", [x.astype(dtype)], weights.astype(dtype))
        check_op("Softmax", [x.T.astype(dtype)], weights.T.astype(dtype), axis=0)
    check_op("Hardmax", [x], f32([[0, 1, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0]]))
    check_op("Hardmax", [f16([[1, 5], [2, 5]])], f16([[0, 1], [1, 0]]), axis=0)
    check_op("Softmax", [f32(np.zeros(2**20 + 3))], f32(np.full(2**20 + 3, 1 / (2**20 + 3))), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_running_sums(dtype):
    x = random(5, 37, 20, dtype=np.int32).astype(dtype)
    for transpose, wide, axis in along_each_axis(x):
        forwards = np.cumsum(wide, axis)
        backwards = wide.sum(axis, keepdims=True) - forwards
        for flag, expected in enumerate([forwards, backwards]):
            nodes = [transpose, node("CumSum", "t axis", exclusive=flag, reverse=flag)]
            check(nodes, {"x": x, "axis": i32(axis)}, expected.astype(dtype))


@pytest.mark.parametrize(
    "shape", [(2100, 2, 1), (700, 3, 3), (150, 4, 9), (3, 2, 1100), (2, 9, 2100), (5, 1, 9)]
)
@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.float64, np.int64])
def test_running_sums_along_short_axes(shape, dtype):
    x = random(*shape, dtype=np.int32).astype(dtype)
    check_op("CumSum", [x, i64(1)], x.cumsum(1, dtype))
    check_op(
        "CumSum", [x, i64(1)], x[:, ::-1].cumsum(1, dtype)[:, ::-1] - x, exclusive=1, reverse=1
    )
    if dtype == np.float64:
        check_op("LogCumSumExp", [x], np.logaddexp.accumulate(x, 1), 1e-14, 1e-15, 29, axis=1)


def test_running_totals_keep_their_precision():
    x = np.full(100_000, 0.1, np.float32)
    check_op("CumSum", [x, i64(0)], f32(np.cumsum(x, dtype=np.float64)))
    check_op("CumProd", [i64([2**31 + 1, 2**31 + 1]), i64(-1)], i64([2**31 + 1, (2**31 + 1) ** 2]))
