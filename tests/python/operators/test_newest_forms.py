"""What opsets 28 and 29 added to older operators, and their gated and grouped products."""

import numpy as np
import pytest
from support import check, check_op, f32, f64, fails_op, i32, i64, node, random, reference


def check_with_reference(op, inputs, outputs="y", tolerance=0.0, **attributes):
    feed = {f"x{index}": value for index, value in enumerate(inputs)}
    only = node(op, list(feed), outputs, **attributes)
    check(only, feed, tuple(reference(only, feed)), tolerance, tolerance)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_signed_shifts(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, -5, -1, 0, 5, limits.max], dtype)[:, None]
    distances = np.arange(-2, 70).astype(dtype)
    for direction in "LEFT", "RIGHT":
        check_with_reference("BitShift", [x, distances], direction=direction)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floored_remainder_of_floats(dtype):
    b = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 3, -3, 6, *random(30) * 9], dtype)
    expected = np.mod(b[:, None], b)
    (y,) = check_op("Mod", [b[:, None], b], expected)
    assert (np.signbit(y) == np.signbit(expected))[~np.isnan(y)].all()


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float16, np.float64])
def test_scattered_means_do_not_overflow(dtype):
    top = (np.iinfo if np.dtype(dtype).kind in "iu" else np.finfo)(dtype).max
    data, updates = np.array([[top, 1], [7, 7]], dtype), np.array([[top, 2], [top, 6]], dtype)
    expected = np.array([[top, 3], [7, 7]], dtype)
    check_op("ScatterND", [data, i32([[0], [-2]]), updates], expected, 1e-15, reduction="mean")


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_scattered_means(dtype):
    indices = np.random.default_rng(0).integers(-4, 4, (3, 700))
    inputs = [random(3, 9, dtype=dtype), indices, random(3, 700, dtype=dtype)]
    check_with_reference("ScatterElements", inputs, tolerance=1e-6, axis=1, reduction="mean")
    fails_op("out of range", "ScatterElements", [f32([1]), i64([1]), f32([1])], reduction="mean")


def test_gated_units():
    inputs = [random(3, 50) * 3, random(3, 50, seed=1)]
    check_with_reference("SwiGLU", inputs, tolerance=1e-5, alpha=1.7)
    for form in "none", "tanh":
        check_with_reference("GeGLU", inputs, tolerance=1e-5, approximate=form)
    for op in "SwiGLU", "GeGLU":
        fails_op("shape", op, [random(3, 50), random(50)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(1, 2, 5, 3), (300, 2, 40, 70), (4, 1, 0, 3), (0, 2, 5, 3)])
def test_grouped_matmul(dtype, sizes):
    tokens, choices, k, n = sizes
    x, w, bias = (random(*shape, dtype=dtype) for shape in [(tokens, k), (4, k, n), (4, n)])
    groups = np.random.default_rng(0).integers(0, 3, (tokens, choices))
    product = np.einsum("mk,mskn->msn", f64(x), f64(w)[groups])
    close = (2e-3, 2e-3) if dtype == np.float16 else (1e-5, 1e-5)
    check_op("GroupedMatMul", [x, w, groups], product.astype(dtype), *close, constant=[1])
    inputs = [x, w.swapaxes(1, 2).copy(), i32(groups), bias]
    check_op("GroupedMatMul", inputs, (product + bias[groups]).astype(dtype), *close, transB=1)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_group_out_of_range_is_refused(index):
    fails_op("out of range", "GroupedMatMul", [random(1, 2), random(4, 2, 3), i64([[index]])])


@pytest.mark.parametrize("length", [0, 1, 30])
def test_dilated_causal_conv(length):
    inputs = [random(2, 5, length), random(5, 1, 3), random(5), random(2, 5, 8)]
    for given in inputs, inputs[:2]:
        check_with_reference("CausalConvWithState", given, "y state", 1e-5, dilation=4)


def test_space_to_depth_with_channels_first():
    check_with_reference("SpaceToDepth", [random(2, 3, 4, 6)], blocksize=2, mode="CRD")


def test_mean_variance_normalization_takes_an_epsilon():
    x = random(2, 3, 4, 5)
    axes = {"axis": (0, 2, 3), "keepdims": True}
    expected = (x - x.mean(**axes)) / (x.std(**axes) + 0.5)
    check_op("MeanVarianceNormalization", [x], expected, 1e-5, 1e-6, epsilon=0.5)


@pytest.mark.parametrize("scale", [0.6, 1.5, 1.05, 2.3])
@pytest.mark.parametrize("transform", ["align_corners", "tf_crop_and_resize"])
def test_resize_aligns_the_corners_of_the_real_output(scale, transform):
    x = random(1, 1, 7)
    expected = np.interp(np.linspace(0, 6, int(7 * scale)), np.arange(7), x[0, 0])
    inputs = [x, f32([0, 0, 0, 1, 1, 1]), f32([1, 1, scale])]
    attributes = {"mode": "linear", "coordinate_transformation_mode": transform}
    check_op("Resize", inputs, f32([[expected]]), 1e-5, 1e-6, **attributes)
