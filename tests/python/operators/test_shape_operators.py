"""Views, Concat, Pad and the other operators that only move elements, against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support import bf16, check, check_op, f16, f32, f64, fails_op, i32, i64, node, random, steps

HUGE = np.iinfo(np.int64).max
ELEMENT_TYPES = [np.float32, np.uint8, np.float16, np.int64, np.complex128, object]


def numbered(shape, dtype=np.float32):
    values = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    return values.astype(str).astype(object) if dtype is object else values.astype(dtype)


def cases(count):
    """A generator of random numbers, and a tensor of a random shape and type."""
    for seed in range(count):
        draw = np.random.default_rng(seed)
        shape = draw.integers(1, 7, draw.integers(1, 5))
        yield draw, numbered(shape, ELEMENT_TYPES[seed % len(ELEMENT_TYPES)])


def check_channels_last(op, x, others, expected, **attributes):
    """The operator reads a transposed view, as it would the output of a convolution."""
    constants = {f"c{index}": value for index, value in enumerate(others)}
    nodes = [
        node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
        node(op, ["t", *constants], **attributes),
    ]
    check(nodes, {"x": x.transpose(0, 2, 3, 1).copy()}, expected, constants=constants)


def test_shape_and_size():
    x = random(2, 3, 4)
    check_op("Shape", [x], i64([3]), start=-2, end=-1)
    check_op("Shape", [x], i64([2, 3, 4]), start=-HUGE, end=HUGE)
    check_op("Shape", [x], i64([]), start=2, end=1)
    check_op("Size", [f32(7)], i64(1))


def test_reshape_of_any_view():
    for draw, x in cases(60):
        order = draw.permutation(x.ndim).tolist()
        view = x.transpose(order)[:: draw.choice([1, 1, -1, 2])]
        step = i64([view.strides[0] // x.transpose(order).strides[0]])
        shape, rest = [], view.size
        while rest > 1:
            shape.append(draw.choice([d for d in range(1, rest + 1) if rest % d == 0]))
            rest //= shape[-1]
        constants = {
            "from": np.minimum(step, 0),
            "to": np.sign(step) * HUGE,
            "step": step,
            "shape": i64(shape),
        }
        nodes = [
            node("Transpose", "x", "t", perm=order),
            node("Slice", "t from to _ step", "s"),
            node("Reshape", "s shape"),
        ]
        check(nodes, {"x": x}, view.reshape(shape), constants=constants)


def test_a_chain_of_views_is_one_copy():
    nodes = [
        node("Transpose", "x", "a", perm=[2, 0, 1]),
        node("Reshape", "a shape", "b"),
        node("Identity", "b", "c"),
        node("Unsqueeze", "c axes", "d"),
        node("Squeeze", "d", "y"),
    ]
    constants = {"shape": [5, 2, 600], "axes": [1]}
    x = random(20, 30, 10)
    check(nodes, {"x": x}, x.transpose(2, 0, 1).reshape(5, 2, 600), constants=constants)
    assert len(steps(nodes, {"x": x}, constants=constants)) == 1


def test_empty_tensors_reshape():
    nodes = [node("Reshape", "x a", "t"), node("Reshape", "t b", allowzero=1)]
    check(
        nodes, {"x": random(0, 8, 2)}, random(0, 0, 4), constants={"a": [4, 2, -1], "b": [0, 0, 4]}
    )
    check_op("Reshape", [random(0, 3, 4), [0, -1]], random(0, 12))
    check_op("Flatten", [random(2, 0, 3)], random(0, 3), axis=2)


def test_slice():
    for draw, x in cases(80):
        axes = draw.permutation(x.ndim)[: draw.integers(1, x.ndim + 1)]
        bounds = [-HUGE - 1, HUGE, *range(-7, 8)]
        starts, ends = draw.choice(bounds, (2, len(axes)))
        strides = draw.choice([1, 1, 2, -1, -3, HUGE, -HUGE - 1], len(axes))
        index = [slice(None)] * x.ndim
        for axis, start, end, step in zip(axes, starts.tolist(), ends.tolist(), strides.tolist()):
            # Unlike Python, ONNX clamps a start before the axis to its first element.
            index[axis] = slice(max(start, -x.shape[axis]), end, step)
        check_op("Slice", [x, starts, ends, axes - x.ndim, strides], x[tuple(index)])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_pairs_are_split(dtype):
    x = random(3, 131, 2, dtype=dtype)
    check_op("Split", [x], (x[..., :1], x[..., 1:]), axis=2, num_outputs=2)


def test_split_and_concat():
    for draw, x in cases(24):
        axis = int(draw.integers(-x.ndim, x.ndim))
        parts = np.split(x, np.sort(draw.integers(0, x.shape[axis] + 1, 2)), axis)
        check_op("Split", [x, [part.shape[axis] for part in parts]], tuple(parts), axis=axis)
        check_op("Concat", [part.copy() for part in parts], x, axis=axis)
    check_op(
        "Split",
        [i32([1, 2, 3, 4, 5])],
        (i32([1, 2]), i32([3, 4]), i32([5]), i32([])),
        num_outputs=4,
    )


def test_concat_of_mixed_layouts():
    x, other = random(2, 19, 40, 33), random(2, 5, 40, 33)
    check_channels_last("Concat", x, [other], np.concatenate([x, other], 1), axis=1)


def test_expand_and_tile():
    for draw, x in cases(24):
        repeats = draw.integers(draw.integers(0, 8) > 0, 4, x.ndim)
        check_op("Tile", [x, repeats], np.tile(x, repeats))
        shape = [2, *np.where(i64(x.shape) == 1, repeats, 1)]
        check_op("Expand", [x, i64(shape)], np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)))


@pytest.mark.parametrize("size", [2, 3])
def test_depth_and_space(size):
    x = random(2, 5 * size * size, 7, 19)
    wide = (2, 5, 7 * size, 19 * size)
    by_place = x.reshape(2, size, size, 5, 7, 19).transpose(0, 3, 4, 1, 5, 2).reshape(wide)
    by_channel = x.reshape(2, 5, size, size, 7, 19).transpose(0, 1, 4, 2, 5, 3).reshape(wide)
    check_op("DepthToSpace", [x], by_place, blocksize=size)
    check_op("DepthToSpace", [x], by_channel, blocksize=size, mode="CRD")
    check_op("SpaceToDepth", [by_place], x, blocksize=size)
    check_channels_last("DepthToSpace", x, [], by_channel, blocksize=size, mode="CRD")
    check_channels_last("SpaceToDepth", by_place, [], x, blocksize=size)


def padded(x, pads, mode, **keywords):
    pairs = np.reshape(pads, (2, -1)).T
    cropped = x[tuple(slice(max(-a, 0), size - max(-b, 0)) for (a, b), size in zip(pairs, x.shape))]
    return np.pad(cropped, np.maximum(pairs, 0), mode, **keywords)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    for draw, x in cases(36):
        pads = draw.integers(-((i64(x.shape * 2) - 1) // 2), 9) * draw.integers(0, 2, 2 * x.ndim)
        value = x.ravel()[-1:]
        # Padding the positions instead of the elements also suits strings.
        where = padded(numbered(x.shape, np.int64), pads, mode)
        check_op(
            "Pad",
            [x, pads, value.reshape(())],
            np.append(value, x)[where].astype(x.dtype),
            mode=mode,
        )
    for shape, pads in [
        ((2, 9, 70, 131), [0, 0, 1, 3, 0, 0, 2, 1]),
        ((1, 3, 2, 50001), [0, 0, 0, 700, 0, 1, 0, -5]),
    ]:
        x = random(*shape)
        check_op("Pad", [x, pads], padded(x, pads, mode), mode=mode)
        check_channels_last("Pad", x, [pads], padded(x, pads, mode), mode=mode)


def test_pad_corners():
    check_op("Pad", [[1.0, 2.0], [2, 0]], [1.0, 2.0, 1.0, 2.0], mode="reflect")
    check_op("Pad", [[[1, 2]], [1, -1], 9, i32([-1])], [[9, 1]])
    check_op("Pad", [[1, 2, 3], [-5, 4], 7], [7, 7])
    check_op("Pad", [random(0, 2), [1, 0, 0, 1]], np.zeros((1, 3), np.float32))
    check_op("Pad", [f32(3), i64([])], f32(3))
    check_op("Pad", [random(0, 0), [0, 1, 0, 1]], random(0, 2), mode="wrap")
    check_op("Pad", [["a"], [1, 0]], ["", "a"])


def test_pad_keeps_channels_last():
    nodes = [
        node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
        node("Pad", "t pads", "p", mode="edge"),
        node("Transpose", "p", perm=[0, 2, 3, 1]),
    ]
    found = steps(nodes, {"x": random(1, 9, 9, 8)}, constants={"pads": [0, 0, 1, 1] * 2})
    assert found[0].op == "Pad"


def test_diagonals():
    for dtype, k in itertools.product([np.float32, np.int8, bool], [-HUGE - 1, -2, 0, 3, HUGE]):
        x, bounded = random(3, 5, 7, dtype=dtype), min(max(k, -9), 9)
        check_op("Trilu", [x, i64(k)], np.triu(x, bounded))
        check_op("Trilu", [x, i64(k)], np.tril(x, bounded), upper=0)
        check_op("EyeLike", [x[0]], np.eye(5, 7, bounded, dtype), k=k)
    check_op("Trilu", [random(3, 200, 190)], np.triu(random(3, 200, 190)))
    check_op("Trilu", [[["a", "b"], ["c", "d"]]], [["a", "b"], ["", "d"]])


def test_generated_tensors():
    value = np.array([-3], ml_dtypes.int4)
    check_op("ConstantOfShape", [[300, 301]], np.full((300, 301), value), value=value)
    check_op("ConstantOfShape", [i64([])], f32(0))
    check_op("Range", [i64(-HUGE - 1), i64(HUGE), i64(HUGE)], i64([-HUGE - 1, -1, HUGE - 1]))
    check_op("Range", [i32(70000), i32(-3), i32(-1)], np.arange(70000, -3, -1, np.int32))
    check_op("Range", [f32(0), f32(0.3), f32(0.1)], f32([0, 0.1, 0.2]))
    check_op("Range", [f64(1), f64(0), f64(1)], f64([]))
    check_op("Range", [f16(0), f16(4000), f16(1)], f16(np.arange(4000)))
    check_op("Range", [bf16(1), bf16(0), bf16(-0.5)], bf16([1, 0.5]))


MATRIX = random(2, 3)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attributes"),
    [
        ("cannot reshape", "Reshape", [MATRIX, [-1, -1]], {}),
        ("cannot reshape", "Reshape", [MATRIX, [-2, -3]], {}),
        ("cannot reshape", "Reshape", [MATRIX, [2, 3, 0]], {}),
        ("cannot reshape", "Reshape", [MATRIX, [HUGE, HUGE, 6]], {}),
        ("cannot reshape", "Reshape", [MATRIX, [0, -1]], {"allowzero": 1}),
        ("past the limit", "Reshape", [MATRIX, [1] * 16 + [6]], {}),
        ("out of range", "Flatten", [MATRIX], {"axis": 3}),
        ("does not have size 1", "Squeeze", [MATRIX, [0]], {}),
        ("listed twice", "Unsqueeze", [MATRIX, [0, -4]], {}),
        ("listed twice", "Transpose", [MATRIX], {"perm": [1, 1]}),
        ("'perm' has 1", "Transpose", [MATRIX], {"perm": [1]}),
        ("step", "Slice", [MATRIX, [0], [1], [0], [0]], {}),
        ("3 starts", "Slice", [MATRIX, [0, 0, 0], [1, 1, 1]], {}),
        ("adds up", "Split", [MATRIX, [3]], {}),
        ("negative", "Expand", [MATRIX, [-1, 1, 1]], {}),
        ("past the limit", "Expand", [MATRIX, [HUGE, 1, 1]], {}),
        ("cannot be joined", "Concat", [MATRIX, random(2)], {"axis": 1}),
        ("past the limit", "Tile", [MATRIX, [HUGE, 2]], {}),
        ("do not fit", "DepthToSpace", [random(1, 4, 1, 1)], {"blocksize": HUGE}),
        ("do not fit", "SpaceToDepth", [random(1, 1, 2, 2)], {"blocksize": 0}),
        ("do not fit", "Pad", [MATRIX, [-2, 0, -1, 0]], {}),
        ("do not fit", "Pad", [MATRIX, [HUGE, 0, -HUGE, 0]], {}),
        ("no elements left", "Pad", [MATRIX, [-2, 0, 1, 0]], {"mode": "edge"}),
        ("'pads' must have 4", "Pad", [MATRIX, [1, 1]], {}),
        ("'delta' is 0", "Range", [1, 2, 0], {}),
        ("not a number", "Range", [0.0, np.nan, 1.0], {}),
        ("past the limit", "Range", [0.0, np.inf, 1.0], {}),
        ("dtype", "EyeLike", [MATRIX], {"dtype": 8}),
    ],
)
def test_refusals(message, op, inputs, attributes):
    fails_op(message, op, inputs, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("step", [2, 3, 6, 11, 12, 13])
def test_slices_that_end_with_their_input(dtype, step):
    for count in (48, 49, 50):
        x = np.arange(3 * (step * (count - 1) + 1), dtype=dtype).reshape(3, -1)
        check_op("Slice", [x, [0], [HUGE], [1], [step]], x[:, ::step])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_thin_transpositions_and_short_runs(dtype):
    for sizes in [
        (6, 41, 1),
        (37, 12, 1),
        (8, 8, 1),
        (5, 7, 1),
        (19, 23, 2),
        (19, 23, 3),
        (5, 70, 4),
        (9, 7, 13),
        (20, 5, 1),
        (97, 5, 1),
        (65, 6, 1),
        (200, 7, 1),
        (83, 15, 1),
        (35, 17, 1),
        (16, 16, 1),
    ]:
        x = random(3, *sizes, dtype=dtype)
        check_op("Transpose", [x], x.transpose(0, 2, 1, 3), perm=[0, 2, 1, 3])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("width", [3, 16, 45, 127])
def test_short_rows_are_permuted(width, dtype):
    x = random(700, 3, width, dtype=dtype)
    for mode in ("reflect", "edge", "wrap"):
        expected = np.pad(x, [(0, 0), (1, 0), (2, 1)], mode)
        check_op("Pad", [x, [0, 1, 2, 0, 0, 1]], expected, mode=mode)
    like_pytorch = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for scale in (0.5, 4):
        sources = (np.arange(int(width * scale)) / scale).astype(int)
        expected = x.repeat(2, 1)[..., sources]
        check_op("Resize", [x, None, np.float32([1, 2, scale])], expected, **like_pytorch)


@pytest.mark.parametrize("repeats", [(3, 2, 3, 2), (2, 1, 1, 1), (1, 3, 1, 40), (2, 2, 9, 1)])
def test_tiling_repeats_what_it_has_written(repeats):
    x = random(3, 7, 8, 9)
    check_op("Tile", [x, list(repeats)], np.tile(x, repeats))
