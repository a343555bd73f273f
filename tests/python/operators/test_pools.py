"""MaxPool, npu MaxPool3D, AveragePool, LpPool, MaxUnpool and LRN."""

import numpy as np
import pytest
from pooling import (
    average_pool,
    channels_last,
    laid_out,
    max_pool,
    random_shape,
    random_window,
    taps,
)
from support import bfloat16, check, check_op, f32, fails_op, i64, node, random, run, steps

FLOATS = [np.float32, np.float16, bfloat16]
TOLERANCES = {np.float32: 2e-6, np.float16: 1e-3, bfloat16: 8e-3, np.float64: 1e-14}


def random_case(seed, types):
    generator = np.random.default_rng(seed)
    shape = random_shape(generator, 1 + seed % 3, int(generator.choice([300, 5_000, 50_000])))
    x = random(*shape, dtype=types[seed // 6 % len(types)])
    return generator, x, random_window(generator, shape), seed // 3 % 2


@pytest.mark.parametrize("seed", range(144))
def test_max_pool_of_any_window(seed):
    generator, x, window, last = random_case(seed, [*FLOATS, np.float32, np.float64, np.int8])
    if x.dtype != np.int8:
        x.flat[generator.integers(0, x.size, 6)] = [np.nan, np.inf, -np.inf, -0.0, np.nan, -np.inf]
    expected = taps(x, -128 if x.dtype == np.int8 else -np.inf, **window).max(0).astype(x.dtype)
    check(*laid_out([node("MaxPool", **window)], x, last), expected)


@pytest.mark.parametrize("seed", range(90))
def test_average_pool_of_any_window(seed):
    generator, x, window, last = random_case(seed, [*FLOATS, np.float32, np.float64])
    window["count_include_pad"] = int(generator.integers(0, 2))
    tolerance = TOLERANCES[x.dtype.type]
    model = laid_out([node("AveragePool", **window)], x, last)
    check(*model, average_pool(x, **window), tolerance, tolerance)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 2, 40_001), {"kernel_shape": [5], "strides": [3], "pads": [2, 4], "ceil_mode": 1}),
        ((1, 3, 7, 9_000), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        ((1, 48, 5, 40, 50), {"kernel_shape": [3, 3, 3], "pads": [1] * 6}),
        ((2, 300, 7, 7), {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ((1, 301, 4, 4), {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ((1, 20, 20, 20), {"kernel_shape": [13, 13], "pads": [6] * 4}),
        ((2, 3, 1_000), {"kernel_shape": [100], "strides": [37]}),
        ((2, 3, 9, 70), {"kernel_shape": [3, 70], "strides": [2, 1]}),
        ((1, 3, 9, 150), {"kernel_shape": [2, 40], "strides": [1, 40]}),
        ((1, 4, 3, 5_000), {"kernel_shape": [2, 2], "pads": [3, 4_000, 3, 4_000]}),
        ((1, 2, 3, 4, 5, 6), {"kernel_shape": [2, 1, 3, 2], "strides": [1, 2, 1, 2]}),
    ],
)
def test_tiles_narrow_rows_and_windows_of_padding(shape, window, last):
    x = random(*shape)
    check(*laid_out([node("MaxPool", **window)], x, last), max_pool(x, **window))
    check(*laid_out([node("AveragePool", **window)], x, last), average_pool(x, **window), atol=1e-6)


@pytest.mark.parametrize("seed", range(32))
def test_wide_rows_under_small_windows(seed):
    """Narrow vectors write such rows with their padding. A long one is cut into tiles."""
    generator = np.random.default_rng(seed)
    width = int(generator.integers(20_000, 40_000) if seed % 8 == 7 else generator.integers(9, 130))
    shape = [(2, 3, 6, width), (1, 2, 4, 5, width)][seed % 8 == 2]
    window = random_window(generator, shape)
    window["strides"][-1], window["kernel_shape"][-1] = 1 + seed % 2, 3 + seed // 2 % 3
    window["dilations"][-1] = 1 + (seed % 5 == 0)
    window["pads"][len(shape) - 3], window["pads"][-1] = generator.integers(0, 3, 2).tolist()
    x = random(*shape, dtype=[*FLOATS, np.float32, np.float32][seed % 5]) - 3
    x.flat[generator.integers(0, x.size, 3 * (seed // 16))] = np.nan
    x.flat[generator.integers(0, x.size, 4)] = [np.inf, -np.inf] * 2
    check_op("MaxPool", [x], max_pool(x, **window), **window)


@pytest.mark.parametrize("seed", range(24))
def test_long_windows_slide(seed):
    """One axis has a long window, of any stride, dilation and padding. The others are short."""
    generator = np.random.default_rng(seed)
    rank, last = 1 + seed % 3, seed // 3 % 2
    shape = [[2, 9], [1, 5, 2], [1, 3, 2, 1]][rank - 1] + [2]
    window, axis = random_window(generator, shape), int(generator.integers(rank))
    kernel, dilation = int(generator.integers(60, 90)), int(generator.choice([1, 1, 2, 3]))
    shape[2 + axis] = kernel * dilation + int(generator.integers(300, 700))
    window["kernel_shape"][axis], window["dilations"][axis] = kernel, dilation
    window["strides"][axis] = int(generator.choice([1, 1, 2]))
    x = random(*shape, dtype=[*FLOATS, np.int8][seed // 6])
    most = kernel * dilation + 2 if x.dtype != np.int8 else 5  # integers have no -inf
    for side in (axis, axis + rank):
        window["pads"][side] = int(generator.choice([0, kernel // 2, most]))
    if x.dtype != np.int8:
        x.flat[generator.integers(0, x.size, 4)] = [np.nan, np.inf, -np.inf, 60000]
    model = laid_out([node("MaxPool", **window)], x, last)
    assert rank > 1 or not any("separable" in step.kernel for step in steps(*model))
    check(*model, taps(x, -128 if x.dtype == np.int8 else -np.inf, **window).max(0).astype(x.dtype))
    if x.dtype != np.int8:
        window["count_include_pad"] = int(generator.integers(0, 2))
        model = laid_out([node("AveragePool", **window)], x, last)
        check(*model, average_pool(x, **window), TOLERANCES[x.dtype.type], 1e-6)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(2, 11, 70, 50), (1, 3, 45, 30, 34)])
def test_windows_slide_along_several_axes(shape, last):
    x, rank = random(*shape), len(shape) - 2
    for op, pool in (("MaxPool", max_pool), ("AveragePool", average_pool)):
        expected = x
        for axis in np.eye(rank, dtype=int):
            expected = pool(expected, kernel_shape=1 + 28 * axis, pads=[*(14 * axis), *(9 * axis)])
        model = laid_out(
            [node(op, kernel_shape=[29] * rank, pads=[14] * rank + [9] * rank)], x, last
        )
        assert "sliding pool" in [step.kernel for step in steps(*model)]
        check(*model, expected, atol=1e-6 * (op != "MaxPool"))


def test_lp_pool_and_lrn_slide_too():
    x = random(2, 300, 6, 200)
    window = {"kernel_shape": [1, 81], "pads": [0, 40, 0, 40]}
    norms = np.sqrt(taps(x[:, :4] ** 2, 0, **window).sum(0)).astype(np.float32)
    check_op("LpPool", [x[:, :4]], norms, rtol=2e-6, **window)
    sums = taps(channels_last(x[..., :8]) ** 2, 0, **window).sum(0).astype(np.float32)
    expected = x[..., :8] / (1 + np.moveaxis(sums, -1, 1) / 81) ** 0.75
    check_op("LRN", [x[..., :8]], expected, rtol=2e-6, size=81, alpha=1.0)
    assert steps([node("LRN", size=81)], {"x": x})[0].kernel == "sliding pool"


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 1, 30_000), {"kernel_shape": [20_000]}),
        ((1, 16, 30_000), {"kernel_shape": [20_000]}),
        ((1, 16, 30_000), {"kernel_shape": [14_000], "strides": [14_000], "pads": [1, 0]}),
    ],
)
def test_long_sums_do_not_drift_and_ignore_what_lies_outside(shape, window):
    x = np.full(shape, 100.1, np.float32)
    x[..., 0], x[..., -1] = 1e30, np.inf
    for last in (False, True):
        (y,) = run(*laid_out([node("AveragePool", **window)], x, last))
        np.testing.assert_allclose(y[..., 1:-1] if y.shape[-1] > 2 else y[..., 1], 100.1, 2e-6)
        assert y[..., 0].min() > 1e25 and (y.shape[-1] == 2 or np.isposinf(y[..., -1]).all())


@pytest.mark.parametrize("seed", range(16))
def test_long_windows_with_indices_or_in_float64(seed):
    """Ties, NaN, runs of -inf and windows of padding, under any stride and dilation."""
    generator = np.random.default_rng(seed)
    x = np.round(random(1, 2, 5, 400, seed=seed) * 2).astype([np.float32, np.float64][seed % 2])
    x.flat[generator.integers(0, x.size, 5)] = np.nan
    x[0, 1, :, 100:300] = -np.inf
    kernel, stride, dilation = generator.integers([70, 1, 1], [95, 9 if seed < 12 else 150, 5])
    window = {"kernel_shape": [2, kernel], "strides": [1, stride], "dilations": [2, dilation]}
    window["pads"] = [seed % 4, int(generator.choice([0, 30, 400])), 0, 60]
    values = taps(x, -np.inf, **window)
    numbers = taps(np.arange(x.size).reshape(x.shape), -1, **window)
    maxima = values.max(0)
    wins = (numbers >= 0) & ((values == maxima) | np.isnan(values))
    indices = np.take_along_axis(numbers, wins.argmax(0)[None], 0)[0].astype(np.int64)
    check_op("MaxPool", [x], (maxima.astype(x.dtype), indices), **window)
    assert steps([node("MaxPool", "x", "y i", **window)], {"x": x})[0].kernel == "direct pool"
    x = x.astype(np.float64)
    check_op("MaxPool", [x], maxima, **window)
    check_op("AveragePool", [x], average_pool(x, **window), 1e-13, 1e-15, **window)


@pytest.mark.parametrize("seed", range(12))
def test_one_long_line_is_pooled_by_phases(seed):
    generator = np.random.default_rng(seed)
    x = random(1, 1 + seed % 2, 4500 + seed, dtype=[*FLOATS, np.int8][seed % 4])
    kernel = int(generator.integers(150, 260))
    pads = generator.choice([0, 77, 7 if x.dtype == np.int8 else kernel + 5], 2).tolist()
    window = {"kernel_shape": [kernel], "strides": [1 + seed % 3], "pads": pads}
    window["ceil_mode"] = seed // 6
    if x.dtype != np.int8:
        x.flat[generator.integers(0, x.size, 4)] = [np.nan, np.inf, -np.inf, 60000]
    assert steps([node("MaxPool", **window)], {"x": x})[0].kernel == "sliding pool, by phases"
    maxima = taps(x, -128 if x.dtype == np.int8 else -np.inf, **window).max(0)
    check_op("MaxPool", [x], maxima.astype(x.dtype), **window)
    if x.dtype != np.int8:
        window["count_include_pad"] = seed // 2 % 2
        tolerance = TOLERANCES[x.dtype.type]
        check_op("AveragePool", [x], average_pool(x, **window), tolerance, 1e-6, **window)


def test_a_window_of_a_million_taps():
    """Tap by tap, this would be 10^12 operations."""
    x = np.arange(2_000_000, dtype=np.float32).reshape(1, 1, -1)
    (y,) = run([node("MaxPool", kernel_shape=[1_000_000])], {"x": x}, threads=1)
    assert np.array_equal(y, x[..., 999_999:])
    y, indices = run([node("MaxPool", "x", "y i", kernel_shape=[1_000_000])], {"x": x}, threads=1)
    assert np.array_equal(y, x[..., 999_999:]) and np.array_equal(indices, y)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8])
@pytest.mark.parametrize("plane", [(4, 4), (2, 3, 5), (9, 7), (12,)])
def test_tiny_planes_are_pooled_side_by_side(plane, dtype):
    x = random(2, 283, *plane, dtype=dtype)
    window = {"kernel_shape": [9] * len(plane), "pads": [4] * 2 * len(plane)}
    assert steps([node("MaxPool", **window)], {"x": x})[0].kernel == "separable pool, transposed"
    check_op("MaxPool", [x], taps(x, -128, **window).max(0).astype(dtype), **window)
    if dtype != np.int8:
        tolerance = TOLERANCES[dtype]
        check_op("AveragePool", [x], average_pool(x, **window), tolerance, tolerance, **window)


@pytest.mark.parametrize("last", [False, True])
def test_pools_read_and_write_slices(last):
    x = random(2, 24, 9, 20)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    nodes = [
        node("Split", "x", "a b", axis=1, num_outputs=2),
        node("MaxPool", "a", "c", **window),
        node("MaxPool", "b", "d", **window),
        node("Concat", "d c", axis=1),
    ]
    check(*laid_out(nodes, x, last), np.roll(max_pool(x, **window), 12, axis=1))


def test_a_pool_keeps_channels_last():
    nodes, feed = laid_out([node("MaxPool", kernel_shape=[2, 2])], random(1, 16, 8, 8), True)
    assert steps(nodes, feed)[0].kernel == "separable pool, channels last"


@pytest.mark.parametrize("seed", range(48))
def test_indices_name_the_first_maximum(seed):
    generator, x, window, last = random_case(seed, [*FLOATS, np.uint8, np.float32, np.float64])
    x = np.round(x).astype(x.dtype)
    if x.dtype != np.uint8:
        x.flat[generator.integers(0, x.size, x.size // 20)] = np.nan
    order = int(generator.integers(0, 2))
    numbers = np.arange(x.size).reshape(*x.shape[:2], *x.shape[2:][:: -1 if order else 1])
    numbers = numbers.transpose(0, 1, *range(2, x.ndim)[:: -1 if order else 1])
    values = taps(x, -np.inf, **window)
    indices = np.take_along_axis(taps(numbers, -1, **window), values.argmax(0)[None], 0)[0]
    maxima = values.max(0).clip(0 if x.dtype == np.uint8 else None).astype(x.dtype)
    model = laid_out([node("MaxPool", "x", "y i", storage_order=order, **window)], x, last)
    check(*model, (maxima, indices.astype(np.int64)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("plane", [(4, 4), (3, 2, 5), (11,)])
def test_indices_of_tiny_planes(plane, dtype):
    x = np.round(random(2, 83, *plane)).astype(dtype)
    x.flat[::37] = np.nan
    rank = len(plane)
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [3] * rank + [1] * rank}
    values = taps(x, -np.inf, **window)
    numbers = taps(np.arange(x.size).reshape(x.shape), -1, **window)
    indices = np.take_along_axis(numbers, values.argmax(0)[None], 0)[0]
    check_op("MaxPool", [x], (values.max(0).astype(dtype), indices.astype(np.int64)), **window)


@pytest.mark.parametrize("stride", [1, 2, 3, 7, 8, 15, 16, 31, 32, 40])
def test_indices_at_any_stride(stride):
    x = random(2, 19, 150)
    window = {"kernel_shape": [9], "strides": [stride], "dilations": [5], "pads": [60, 70]}
    values = taps(x, -np.inf, **window)
    numbers = taps(np.arange(x.size).reshape(x.shape), -1, **window)
    indices = np.take_along_axis(numbers, values.argmax(0)[None], 0)[0]
    check_op("MaxPool", [x], (values.max(0).astype(x.dtype), indices.astype(np.int64)), **window)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_window_over_the_whole_plane(batch, last):
    x = random(batch, 24, 7, 9)
    x[0, 3, 2, 2] = np.nan
    window = {"kernel_shape": [7, 9]}
    largest, mean = max_pool(x, **window), average_pool(x, **window)
    check(*laid_out([node("MaxPool", **window)], x, last), largest)
    nodes = [
        node("MaxPool", "x", "a", **window),
        node("AveragePool", "x", "b", **window),
        node("Concat", "a b", axis=1),
    ]
    check(*laid_out(nodes, x, last), np.concatenate([largest, mean], 1), atol=1e-6)


FIVE = f32([[[1, 2, 3, 4, 5]]])


@pytest.mark.parametrize("opset", [10, 12, 18, 22])
def test_ceil_mode_drops_a_window_that_starts_in_the_padding(opset):
    pool = node("MaxPool", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    expected = (f32([[[1, 3, 5]]]), i64([1, 1, 3]))
    check([pool, node("Shape", "y", "s")], {"x": FIVE}, expected, outputs="y s", opset=opset)


def test_same_padding():
    upper = {"kernel_shape": [3], "dilations": [2], "auto_pad": "SAME_UPPER"}
    check_op("MaxPool", [FIVE], f32([[[3, 4, 5, 4, 5]]]), **upper)
    lower = {"kernel_shape": [2], "strides": [2], "auto_pad": "SAME_LOWER"}
    check_op("MaxPool", [FIVE], f32([[[1, 3, 5]]]), **lower)


def test_the_running_maximum_starts_at_minus_infinity():
    x = np.full((1, 1, 2, 2, 2), -np.inf, np.float32)
    one = x[..., :1, :1, :1]
    check_op("MaxPool", [x], (one.copy(), i64([[[[[0]]]]])), kernel_shape=[2, 2, 2])
    for position in range(8):
        x = random(1, 1, 2, 2, 2)
        x.flat[position] = np.nan
        check_op("MaxPool", [x], one * np.nan, kernel_shape=[2, 2, 2])
        check_op("MaxPool", [x], (one * np.nan, i64([[[[[position]]]]])), kernel_shape=[2, 2, 2])


def test_a_zero_pad_is_not_a_pools_padding():
    nodes = [node("Pad", "x p", "t"), node("MaxPool", "t", kernel_shape=[2, 2], strides=[2, 2])]
    feed, pads = {"x": f32([[[[-1, -2], [-3, -4]]]])}, {"p": i64([0, 0, 1, 1, 0, 0, 1, 1])}
    check(nodes, feed, np.zeros((1, 1, 2, 2), np.float32), constants=pads)


def test_a_huge_window_costs_no_more_than_its_input():
    window = {"kernel_shape": [2**30], "pads": [2**29, 2**29 - 1]}
    check_op("MaxPool", [FIVE], f32([[[5] * 5]]), **window)
    check_op("AveragePool", [FIVE], f32([[[3] * 5]]), rtol=1e-6, **window)


@pytest.mark.parametrize(
    ("message", "attributes"),
    [
        ("kernel size is 0", {"kernel_shape": [0]}),
        ("kernel size is", {"kernel_shape": [2**62]}),
        ("dilated kernel size", {"kernel_shape": [2**20], "dilations": [2**20]}),
        ("stride is -1", {"strides": [-1]}),
        ("pad is -1", {"pads": [-1, 0]}),
        ("pads has 1 entries", {"pads": [1]}),
        ("auto_pad", {"auto_pad": "SAME"}),
        ("no output", {"kernel_shape": [6]}),
        ("storage_order", {"storage_order": 2}),
    ],
)
def test_bad_windows_are_refused(message, attributes):
    fails_op(message, "MaxPool", [FIVE], **{"kernel_shape": [2]} | attributes)


@pytest.mark.parametrize(
    ("data_format", "shape", "ksize", "strides", "dilation", "padding", "pads", "output"),
    [
        ("NCDHW", (22, 20, 2, 11, 23), [2, 1, 4], [5, 3, 4], [1], "VALID", None, (1, 4, 5)),
        ("NDHWC", (2, 32, 28, 8, 11), [4, 1, 5], [4, 5, 3], [1], "SAME", None, (8, 6, 3)),
        ("NCDHW", (1, 3, 5355, 3, 3), [2, 4, 4], [2, 5, 5], [5, 1, 2], "SAME", None, (2678, 1, 1)),
        (
            "NDHWC",
            (17, 21, 12, 7, 4),
            [5, 4, 2],
            [5, 4, 3],
            [4],
            "CALCULATED",
            [1, 3, 3, 2, 1, 1],
            (3, 2, 3),
        ),
        ("NDHWC", (1, 5, 6, 7, 3), [3], [2], [1, 2, 1], "CALCULATED", [1] * 6, (3, 3, 4)),
    ],
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_max_pool_3d(dtype, data_format, shape, ksize, strides, dilation, padding, pads, output):
    x = random(*shape, dtype=dtype)
    first = x if data_format == "NCDHW" else np.moveaxis(x, -1, 1)
    k, s, d = (sizes * (3 // len(sizes)) for sizes in (ksize, strides, dilation))
    onnx_pads = pads[::2] + pads[1::2] if pads else None
    if padding == "SAME":
        axes = zip(output, s, k, d, first.shape[2:])
        totals = [max(0, (o - 1) * s + (k - 1) * d + 1 - i) for o, s, k, d, i in axes]
        onnx_pads = [t // 2 for t in totals] + [t - t // 2 for t in totals]
    window = {"kernel_shape": k, "strides": s, "dilations": d, "pads": onnx_pads}
    expected = max_pool(first, ceil_mode=padding == "CALCULATED", **window)
    assert expected.shape[2:] == output
    attributes = {"padding": padding, "data_format": data_format, "ceil_mode": 1}
    attributes |= {
        "ksize": ksize,
        "strides": strides,
        "dilation": dilation,
        "pads": pads or [1] * 6,
    }
    expected = expected if data_format == "NCDHW" else channels_last(expected)
    check_op("npu.MaxPool3D", [x], expected, **attributes)


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.uint8])
def test_max_pool_3d_takes_the_types_of_max_pool(dtype):
    x = random(2, 3, 4, 5, 6, dtype=dtype)
    expected = max_pool(x, kernel_shape=[3] * 3, pads=[1] * 6)
    window = {"ksize": [3], "strides": [1], "padding": "SAME"}
    check_op("npu.MaxPool3D", [x], expected, data_format="NCDHW", **window)
    nodes = [node("npu.MaxPool3D", "x", "t", **window), node("Concat", "t x", axis=3)]
    joined = channels_last(np.concatenate([expected, x], axis=4))
    check(nodes, {"x": channels_last(x)}, joined)


def test_max_pool_3d_reads_five_entries_in_layout_order():
    x = random(1, 3, 6, 7, 8)
    expected = max_pool(x, kernel_shape=[1, 2, 3], strides=[3, 2, 1], dilations=[1, 2, 1])
    first = {"ksize": [1, 1, 1, 2, 3], "strides": [1, 1, 3, 2, 1], "dilation": [9, 0, 1, 2, 1]}
    check_op("npu.MaxPool3D", [x], expected, padding="VALID", data_format="NCDHW", **first)
    last = {name: [a[0], *a[2:], a[1]] for name, a in first.items()}
    check_op("npu.MaxPool3D", [channels_last(x)], channels_last(expected), padding="VALID", **last)


@pytest.mark.parametrize(
    ("message", "attributes"),
    [
        ("ksize has 2 entries", {"ksize": [2, 2]}),
        ("batch and channel entries of strides", {"strides": [1, 1, 1, 1, 2]}),
        ("stride is 0", {"strides": [0]}),
        ("dilation is 0", {"dilation": [0]}),
        ("padding", {"padding": "FULL"}),
        ("data_format", {"data_format": "NHWC"}),
        ("must have 6", {"pads": [0, 0, 0]}),
        ("less than the window", {"padding": "CALCULATED", "pads": [0, 2, 0, 0, 0, 0]}),
        ("no output", {"ksize": [5]}),
    ],
)
def test_max_pool_3d_refuses(message, attributes):
    defaults = {"ksize": [2], "strides": [1], "padding": "VALID"}
    fails_op(message, "npu.MaxPool3D", [random(1, 4, 4, 4, 2)], **defaults | attributes)


@pytest.mark.parametrize("seed", range(24))
def test_lp_pool(seed):
    _, x, window, last = random_case(seed, [*FLOATS, np.float64])
    power, tolerance = 1 + seed % 4, 4 * TOLERANCES[x.dtype.type]
    expected = (np.abs(taps(x, 0, **window)) ** power).sum(0) ** (1 / power)
    model = laid_out([node("LpPool", p=power, **window)], x, last)
    check(*model, expected.astype(x.dtype), tolerance)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "size", "beta"),
    [
        ((2, 96, 13, 13), np.float32, 5, 0.75),
        ((1, 7, 90, 90), np.float16, 4, 0.5),
        ((3, 5), np.float64, 2, 0.625),
        ((1, 3, 4, 2, 5), np.float32, 2**40, 2.0),
    ],
)
def test_lrn(shape, dtype, size, beta, last):
    x = random(*shape, dtype=dtype)
    squares = x.astype(np.float64) ** 2
    spans = [slice(max(0, c - (size - 1) // 2), c + size // 2 + 1) for c in range(shape[1])]
    sums = np.stack([squares[:, span].sum(1) for span in spans], 1)
    expected = (x / (2 + 0.5 / size * sums) ** beta).astype(dtype)
    lrn = node("LRN", size=size, alpha=0.5, beta=beta, bias=2.0)
    check(*laid_out([lrn], x, last), expected, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 3, 6, 8), (2, 3, 7, 9), (1, 1, 5, 5)])
def test_unpool_undoes_max_pool(shape, dtype):
    x = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(dtype)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    given = "t i s" if shape[2] % 2 else "t i"
    nodes = [node("MaxPool", "x", "t i", **window), node("MaxUnpool", given, **window)]
    expected = np.where(np.isin(x, max_pool(x, **window)), x, 0).astype(dtype)
    check(nodes, {"x": x}, expected, constants={"s": i64(shape)})


def test_unpool_counts_any_indices_in_the_output_shape():
    expected = np.zeros((1, 1, 5, 5), np.float32)
    expected.flat[[5, 7, 13, 15]] = x = random(1, 1, 2, 2)
    inputs = [x, i64([[[[5, 7], [13, 15]]]]), i64(expected.shape)]
    check_op("MaxUnpool", inputs, expected, kernel_shape=[2, 2], strides=[2, 2])


@pytest.mark.parametrize("index", [-1, 2, 2**62])
def test_unpool_refuses_an_index_out_of_range(index):
    fails_op("out of range", "MaxUnpool", [f32([[[1]]]), i64([[[index]]])], kernel_shape=[2])
