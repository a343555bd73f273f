"""Resize, GridSample, the region pools and Col2Im, against their definitions in float64."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from support import check, check_op, f32, f64, fails_op, i64, node, random, run

HALF = Fraction(1, 2)
TRANSFORMS = {
    "half_pixel": lambda x, size, resized: (x + HALF) * size / resized - HALF,
    "pytorch_half_pixel": lambda x, size, resized: (
        (x + HALF) * size / resized - HALF if resized > 1 else 0
    ),
    "align_corners": lambda x, size, resized: Fraction(x * (size - 1), max(resized - 1, 1)),
    "asymmetric": lambda x, size, resized: Fraction(x * size, resized),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def filtered(mode, distance, a=-0.75):
    x = np.abs(distance)
    if mode == "linear":
        return np.maximum(1 - x, 0)
    return np.where(
        x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, (x < 2) * a * (x - 1) * (x - 2) ** 2
    )


def resize_matrix(
    size,
    resized,
    mode,
    coordinate_transformation_mode="half_pixel",
    nearest_mode="round_prefer_floor",
    antialias=0,
    exclude_outside=0,
):
    stretch = max(size / resized, 1) if antialias else 1
    pixels = np.arange(-3 * size - 3, 4 * size + 3)
    matrix = np.zeros((resized, size))
    for output, row in enumerate(matrix):
        x = TRANSFORMS[coordinate_transformation_mode](output, size, resized)
        if mode == "nearest":
            row[np.clip(ROUNDINGS[nearest_mode](x), 0, size - 1)] = 1
            continue
        weights = filtered(mode, (pixels - float(x)) / stretch)
        weights *= (pixels >= 0) & (pixels < size) if exclude_outside else 1
        np.add.at(row, np.clip(pixels, 0, size - 1), weights / weights.sum())
    return matrix


def resized(x, sizes, **attributes):
    x = x.astype(np.float64)
    for axis, size in enumerate(sizes):
        if size != x.shape[axis]:
            x = np.moveaxis(
                np.moveaxis(x, axis, -1) @ resize_matrix(x.shape[axis], size, **attributes).T,
                -1,
                axis,
            )
    return x


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_any_axes(mode):
    for seed in range(40):
        draw = np.random.default_rng(seed)
        rank = draw.integers(1, 5)
        shape, sizes = draw.integers(1, [200, 70, 24, 12][rank - 1], (2, rank))
        sizes = np.where(draw.random(rank) < 0.7, sizes, shape).tolist()
        x = random(*shape, dtype=[np.float32, np.float32, np.float64, np.float16][seed % 4])
        attributes = {"mode": mode, "coordinate_transformation_mode": draw.choice(list(TRANSFORMS))}
        if mode == "nearest":
            attributes["nearest_mode"] = draw.choice(list(ROUNDINGS))
        else:
            attributes |= {
                "antialias": int(draw.integers(2)),
                "exclude_outside": int(draw.integers(2)),
            }
        tolerance = 0 if mode == "nearest" else max(8 * np.finfo(x.dtype).eps, 1e-13)
        check_op(
            "Resize",
            [x, None, None, sizes],
            resized(x, sizes, **attributes).astype(x.dtype),
            atol=tolerance,
            **attributes,
        )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("shape", "sizes"), [((2, 3, 90, 130), [2, 3, 201, 77]), ((1, 70, 19, 23), [1, 70, 38, 46])]
)
def test_resize_in_both_layouts(mode, shape, sizes):
    x = random(*shape)
    expected = f32(resized(x, sizes, mode=mode))
    check_op("Resize", [x, None, None, sizes], expected, atol=1e-6, mode=mode)
    nodes = [
        node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
        node("Resize", "t _ _ sizes", mode=mode),
    ]
    check(
        nodes,
        {"x": x.transpose(0, 2, 3, 1).copy()},
        expected,
        atol=1e-6,
        constants={"sizes": sizes},
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_resized_integers_are_rounded_and_saturated(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.where(random(20, 30, dtype=bool), low, high).astype(dtype)
    expected = resized(x, [33, 47], mode="cubic")
    (y,) = run(node("Resize", "x _ _ s", mode="cubic"), {"x": x, "s": [33, 47]})
    assert y.dtype == dtype and np.abs(y - expected.clip(low, high)).max() < 0.501


def test_resize_corners():
    line = np.arange(10, dtype=np.float32)
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    check_op("Resize", [line, None, [0.7]], f32([0, 1, 2, 4, 5, 7, 8]), **floor)
    check_op("Resize", [line[:9], f32([]), [0.6]], f32([0, 1, 3, 5, 6]), **floor)
    check_op("Resize", [["a", "b"], None, [2.0]], ["a", "a", "b", "b"])
    check_op("Resize", [random(0, 4), None, [1.0, 2.0]], random(0, 8), mode="linear")
    check_op(
        "Resize",
        [[1.0, np.inf, 3.0], None, None, [5]],
        [1.0, np.inf, np.inf, np.inf, 3.0],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1.0}
    check_op(
        "Resize",
        [line[:5], [1.25, -0.25], None, [7]],
        f32([-1, 4, 3, 2, 1, 0, -1]),
        mode="linear",
        **crop,
    )
    check_op("Resize", [line, f64([-1e308, 1e308]), None, [2]], f32([-1, -1]), mode="cubic", **crop)


def grid_weights(unit, size, mode, padding_mode, align_corners):
    """The weight of each pixel of one axis, for each point."""
    x = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    reach = 2 * size + 4
    pixels = np.arange(-reach, size + reach)
    weights = (
        np.rint(x)[..., None] == pixels
        if mode == "nearest"
        else filtered(mode, x[..., None] - pixels)
    )
    extension = {
        "zeros": "constant",
        "border": "edge",
        "reflection": "reflect" if align_corners else "symmetric",
    }
    sources = np.pad(np.arange(1, size + 1), reach, extension[padding_mode])
    return weights @ f64(sources[:, None] == np.arange(1, size + 1))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for shape, points, dtype in [
        ((2, 3, 9, 14), (41, 37), np.float32),
        ((2, 21, 1, 6), (5, 7), np.float32),
        ((1, 2, 7), (19,), np.float64),
        ((1, 5, 3, 4, 5), (2, 3, 5), np.float32),
    ]:
        x, rank = random(*shape, dtype=dtype), len(points)
        grid = np.random.default_rng(0).uniform(-3, 3, (shape[0], *points, rank)).astype(dtype)
        flat, axes = f64(grid).reshape(shape[0], -1, rank), "xyz"[:rank]
        weights = [
            grid_weights(flat[..., -1 - axis], shape[2 + axis], **attributes)
            for axis in range(rank)
        ]
        expected = np.einsum(f"nc{axes},{','.join('np' + axis for axis in axes)}->ncp", x, *weights)
        check_op(
            "GridSample",
            [x, grid],
            expected.reshape(*shape[:2], *points).astype(dtype),
            atol=2e-6,
            **attributes,
        )


@pytest.mark.parametrize("channels", [1, 16])
def test_grid_sample_of_points_that_are_not_finite(channels):
    x = np.tile(f32([np.nan, 2, 4, np.inf]), (1, channels, 1))
    grid = f32([np.nan, np.inf, -1e30, 0]).reshape(1, 4, 1)
    check_op("GridSample", [x, grid], np.tile(f32([np.nan, 0, 0, 3]), (1, channels, 1)))
    for padding_mode in ("border", "reflection"):
        (y,) = run(
            node("GridSample", "x g", padding_mode=padding_mode, mode="cubic"),
            {"x": np.ones_like(x), "g": grid},
        )
        np.testing.assert_allclose(y[0, 0], [np.nan, 1, 1, 1], 1e-6)


def roi_samples(begin, end, size, bins, ratio, half_pixel):
    """Weights [bin, sample, pixel] along one axis."""
    length = end - begin if half_pixel else max(end - begin, 1)
    count = ratio or max(math.ceil(length / bins), 0)
    x = begin - half_pixel / 2 + (np.arange(bins * count) + 0.5) * length / max(bins * count, 1)
    weights = filtered("linear", x.clip(0, size - 1)[:, None] - np.arange(size))
    return (weights * ((x >= -1) & (x <= size))[:, None]).reshape(bins, count, size)


@pytest.mark.parametrize(
    ("mode", "ratio", "half_pixel", "dtype"),
    [
        ("avg", 0, 1, np.float32),
        ("avg", 2, 0, np.float32),
        ("avg", 3, 1, np.float64),
        ("max", 2, 1, np.float32),
        ("max", 9, 0, np.float64),
    ],
)
def test_roi_align(mode, ratio, half_pixel, dtype):
    x = np.abs(random(2, 70 if mode == "avg" else 3, 13, 17, dtype=dtype))
    boxes = np.random.default_rng(0).uniform(-6, 40, (12, 4)).astype(dtype)
    boxes[0] = [-3001, -5003, 4001, 2003]
    images = np.arange(12) % 2
    expected = np.zeros((12, x.shape[1], 3, 4), dtype)
    for result, image, (left, top, right, bottom) in zip(expected, images, f64(boxes) / 2):
        rows = roi_samples(top, bottom, 13, 3, ratio, half_pixel)
        columns = roi_samples(left, right, 17, 4, ratio, half_pixel)
        if mode == "max":
            result[:] = np.einsum("chw,ih,jw->cijhw", x[image], rows.max(1), columns.max(1)).max(
                (3, 4)
            )
        elif rows.size and columns.size:
            result[:] = rows.mean(1) @ x[image] @ columns.mean(1).T
    transform = "half_pixel" if half_pixel else "output_half_pixel"
    check_op(
        "RoiAlign",
        [x, boxes, images],
        expected,
        1e-5,
        mode=mode,
        sampling_ratio=ratio,
        spatial_scale=0.5,
        output_height=3,
        output_width=4,
        coordinate_transformation_mode=transform,
    )


def test_max_roi_pool():
    x = random(2, 19, 30, 30) - 3
    boxes = f32([[1, 0, 0, 29, 29], [0, 4, 6, 7, 6], [1, 26, 26, 41, 33]])
    expected = np.zeros((3, 19, 2, 2), np.float32)
    expected[0] = x[1].reshape(19, 2, 15, 2, 15).max((2, 4))
    expected[1] = x[0, :, 6:7, 4:8].reshape(19, 1, 2, 2).max(3)
    expected[2, :, 0, 0] = x[1, :, 26:, 26:].max((1, 2))
    check_op("MaxRoiPool", [x, boxes], expected, pooled_shape=[2, 2])


def test_regions_that_are_not_finite_stay_in_bounds():
    x = np.ones((1, 2, 5, 5), np.float32)
    boxes = f32(list(itertools.product([np.nan, -np.inf, np.inf, -3e38, 3e38, 1], repeat=4)))
    images = np.zeros(len(boxes), np.int64)
    for mode in ("avg", "max"):
        (y,) = run(
            node("RoiAlign", "x b i", mode=mode, output_width=2), {"x": x, "b": boxes, "i": images}
        )
        assert ((y >= 0) & (y <= 1)).all()
    (y,) = run(
        node("MaxRoiPool", "x b", pooled_shape=[2, 2]), {"x": x, "b": f32(np.c_[images, boxes])}
    )
    assert np.isin(y, [0, 1]).all()


def test_col2im():
    for seed in range(18):
        draw, rank = np.random.default_rng(seed), 1 + seed % 3
        block, strides, dilations = draw.integers(1, 4, (3, rank))
        before, after = draw.integers(0, 3, (2, rank))
        shape = draw.integers(7, [200, 40, 12][rank - 1], rank)
        counts = (shape + before + after - (block - 1) * dilations - 1) // strides + 1
        x = random(2, 3, *block, *counts, dtype=np.int8).astype(
            [np.float32, np.float16, np.int64, np.float32][seed % 4]
        )
        image = np.zeros((2, 3, *(shape + before + after)), x.dtype)
        for tap in np.ndindex(*block):
            image[
                (..., *map(slice, tap * dilations, tap * dilations + counts * strides, strides))
            ] += x[(slice(None), slice(None), *tap)]
        expected = image[(..., *map(slice, before, before + shape))]
        check_op(
            "Col2Im",
            [x.reshape(2, -1, counts.prod()), shape, block],
            expected,
            strides=strides.tolist(),
            dilations=dilations.tolist(),
            pads=[*before.tolist(), *after.tolist()],
        )


IMAGE = random(1, 1, 4, 4)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attributes"),
    [
        ("exactly one of", "Resize", [IMAGE], {}),
        ("positive", "Resize", [IMAGE, None, [1, 1, np.nan, 1]], {}),
        ("past the limit", "Resize", [IMAGE, None, [1, 1, 3e38, 1]], {}),
        ("cannot be resized", "Resize", [random(0), None, None, [3]], {}),
        ("'sizes' must have 4", "Resize", [IMAGE, None, None, [8, 8]], {}),
        ("nearest mode", "Resize", [["a"], None, [2.0]], {"mode": "linear"}),
        ("does not fit", "GridSample", [IMAGE, random(1, 2, 2, 3)], {}),
        ("nothing to sample", "GridSample", [random(1, 1, 0, 4), random(1, 2, 2, 2)], {}),
        ("batch index 1", "RoiAlign", [IMAGE, random(1, 4), [1]], {}),
        ("past the limit", "RoiAlign", [IMAGE, random(1, 4), [0]], {"sampling_ratio": 2**40}),
        ("batch index", "MaxRoiPool", [IMAGE, [[np.nan, 0, 0, 1, 1]]], {"pooled_shape": [1, 1]}),
        ("does not hold", "Col2Im", [random(1, 4, 5), [3, 3], [2, 2]], {}),
        ("negative", "Col2Im", [random(1, 4, 4), i64([-3, 3]), [2, 2]], {}),
    ],
)
def test_refusals(message, op, inputs, attributes):
    fails_op(message, op, inputs, **attributes)
