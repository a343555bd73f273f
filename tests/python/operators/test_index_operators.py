"""Gathers, scatters and masks, against NumPy."""

import numpy as np
import pytest
from support import bfloat16, check_op, f32, fails_op, i32, i64, random

HUGE = np.iinfo(np.int64).max
TYPES = [np.float32, np.uint8, np.float16, np.int64, np.float64, np.int32]
REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def cases(count, largest=9):
    for seed in range(count):
        draw = np.random.default_rng(seed)
        shape = draw.integers(1, largest, draw.integers(1, 5))
        x = draw.integers(0, 100, shape).astype(TYPES[seed % len(TYPES)])
        yield draw, x, int(draw.integers(-x.ndim, x.ndim))


def element_indices(draw, x, axis):
    """Indices for the Elements operators, and the same as a NumPy index."""
    shape = draw.integers(1, i64(x.shape) + 1)
    shape[axis] = draw.integers(1, 40)
    indices = draw.integers(-x.shape[axis], x.shape[axis], shape, draw.choice([np.int32, np.int64]))
    where = list(np.indices(shape))
    where[axis] = indices
    return indices, tuple(where)


def tuple_indices(draw, x, batch_axes=0):
    sizes = i64(x.shape[batch_axes : draw.integers(batch_axes, x.ndim) + 1])
    shape = (*x.shape[:batch_axes], *draw.integers(1, 30, draw.integers(0, 3)))
    indices = draw.integers(-sizes, sizes, (*shape, len(sizes)))
    return indices, (*np.indices(shape)[:batch_axes], *np.moveaxis(indices, -1, 0))


def test_gathers():
    for draw, x, axis in cases(48):
        indices = draw.integers(
            -x.shape[axis], x.shape[axis], draw.integers(0, 5, draw.integers(0, 3))
        )
        check_op("Gather", [x, indices], np.asarray(np.take(x, indices, axis)), axis=axis)
        indices, where = element_indices(draw, x, axis)
        check_op("GatherElements", [x, indices], x[where], axis=axis)
        indices, where = tuple_indices(draw, x, axis % x.ndim)
        check_op("GatherND", [x, indices], np.asarray(x[where]), batch_dims=axis % x.ndim)


def test_gathers_over_several_threads():
    x = random(7, 301, 33)
    indices = np.random.default_rng(0).integers(-301, 301, (7, 299, 33))
    check_op("Gather", [x, indices[0]], x[:, indices[0]], axis=1)
    check_op("Gather", [x, [3, -1, 3]], x[..., [3, -1, 3]], axis=2)
    check_op("GatherElements", [x, indices], np.take_along_axis(x, indices, 1), axis=1)
    check_op(
        "GatherND", [x, indices[..., :1]], x[np.arange(7)[:, None], indices[..., 0]], batch_dims=1
    )
    check_op("Gather", [["a", "bc"], [[1, -2]]], [["bc", "a"]])


@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
def test_scatters(reduction):
    for draw, x, axis in cases(24):
        for op, (indices, where), attributes in [
            ("ScatterElements", element_indices(draw, x, axis), {"axis": axis}),
            ("ScatterND", tuple_indices(draw, x), {}),
        ]:
            choices = (
                [1, 1, 1, 255 if x.dtype == np.uint8 else -1]
                if reduction == "mul"
                else [0, 1, 2, 120]
            )
            updates = np.asarray(draw.choice(choices, x[where].shape)).astype(x.dtype)
            expected = x.astype(np.float32 if x.dtype == np.float16 else x.dtype)
            if reduction == "none":
                expected[where] = updates
            else:
                REDUCTIONS[reduction].at(expected, where, updates)
            check_op(
                op,
                [x, indices, updates],
                expected.astype(x.dtype),
                reduction=reduction,
                **attributes,
            )


def test_scatter_corners():
    for reduction in ("max", "min"):
        check_op(
            "ScatterElements",
            [[np.nan, 1.0], [0, 1, 1], [2.0, np.nan, 3.0]],
            f32([np.nan, np.nan]),
            reduction=reduction,
        )
    big = np.array([2**63 + 1], np.uint64)
    check_op("ScatterElements", [np.ones(1, np.uint64), [0], big], big, reduction="max")
    check_op("ScatterElements", [[-(2**53) - 1], [0], [1]], [-(2**53) - 1], reduction="min")
    check_op(
        "ScatterElements", [[False, True], [0, 1], [True, True]], [True, True], reduction="add"
    )
    check_op("ScatterND", [[1.0, 2.0], np.zeros((0, 1), np.int64), f32([])], [1.0, 2.0])
    check_op("ScatterND", [["a", "b"], [[1]], ["c"]], ["a", "c"])


def test_masks():
    for draw, x, axis in cases(24, largest=14):
        x[draw.random(x.shape) < draw.choice([0, 0.5, 0.98, 1])] = 0
        check_op("NonZero", [x], i64(np.nonzero(x)))
        condition = draw.random(draw.integers(0, x.shape[axis] + 1)) < 0.6
        check_op("Compress", [x, condition], np.compress(condition, x, axis), axis=axis)
        check_op("Compress", [x, x.ravel() > 50], x[x > 50])
    check_op("NonZero", [np.array([-0.0, np.nan, 1e-39], bfloat16)], [[1, 2]])
    check_op("NonZero", [["", "a"]], [[1]])
    check_op("NonZero", [np.complex64([0, 1j])], [[1]])
    check_op("NonZero", [f32(2)], np.zeros((0, 1), np.int64))
    check_op("NonZero", [random(3, 0)], np.zeros((2, 0), np.int64))


def test_one_hot():
    check_op(
        "OneHot",
        [[0.9, -1.0, 3.0, -4.0, np.nan], 3.5, [0, 7]],
        [[7, 0, 0], [0, 0, 7]] + [[0] * 3] * 3,
    )
    check_op(
        "OneHot", [np.uint64([1, 2**64 - 1]), i32([2]), ["", "x"]], [["", ""], ["x", ""]], axis=0
    )
    indices = random(4, 5, 3, dtype=np.int32)
    check_op(
        "OneHot",
        [indices, 10, [0.0, 1.0]],
        np.moveaxis(np.eye(10, dtype=np.float32)[indices], -1, 1),
        axis=-3,
    )


def test_per_sequence_indices():
    x, lengths = random(5, 3, 4), [5, 0, 3]
    expected = x.copy()
    for batch, length in enumerate(lengths):
        expected[:length, batch] = x[:length, batch][::-1]
    check_op("ReverseSequence", [x, lengths], expected)
    check_op(
        "ReverseSequence",
        [x.swapaxes(0, 1).copy(), lengths],
        expected.swapaxes(0, 1),
        batch_axis=0,
        time_axis=1,
    )
    cache, update = random(3, 7, 5, 2), random(3, 7, 3, 2)
    for mode, starts in [("linear", [0, 2, 1]), ("circular", [4, -1, HUGE])]:
        expected = cache.copy()
        for batch, start in enumerate(starts):
            expected[batch][:, (start % 5 + np.arange(3)) % 5] = update[batch]
        check_op("TensorScatter", [cache, update, starts], expected, mode=mode, axis=2)


MATRIX = random(2, 3)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attributes"),
    [
        ("index 2 is out of range", "Gather", [MATRIX, 2], {}),
        ("index -3 is out of range", "Gather", [MATRIX, [0, -3]], {}),
        ("out of range", "Gather", [random(0, 3), [0, 0]], {}),
        ("out of range", "GatherElements", [MATRIX, [[-HUGE - 1]]], {}),
        ("do not fit", "GatherElements", [MATRIX, [[0] * 4]], {}),
        ("index 3 is out of range", "GatherND", [MATRIX, [[1, 3]]], {}),
        ("do not fit", "GatherND", [MATRIX, [[0, 0, 0]]], {}),
        ("do not fit", "GatherND", [MATRIX, [[0]]], {"batch_dims": HUGE}),
        ("out of range", "ScatterND", [MATRIX, [[HUGE, 0]], [1.0]], {}),
        ("must have shape", "ScatterND", [MATRIX, [[0]], [1.0]], {}),
        ("out of range", "ScatterElements", [MATRIX, i32([[2]]), [[1.0]]], {"reduction": "add"}),
        ("cannot be reduced", "ScatterElements", [["a"], [0], ["b"]], {"reduction": "add"}),
        ("past an axis", "Compress", [MATRIX, [False, False, True]], {"axis": 0}),
        ("depth", "OneHot", [[0], np.nan, [0, 1]], {}),
        ("does not fit", "ReverseSequence", [MATRIX, [1, 3, 1]], {}),
        ("do not fit a cache", "TensorScatter", [MATRIX, random(2, 2), [0, 2]], {"axis": 1}),
    ],
)
def test_refusals(message, op, inputs, attributes):
    fails_op(message, op, inputs, **attributes)
