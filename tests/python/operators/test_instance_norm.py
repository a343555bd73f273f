"""InstanceNormalization, npu InstanceNorm, and their fusion with a clamp and a max-pool."""

import numpy as np
import pytest
from pooling import channels_last, instance_norm, laid_out, max_pool, random_shape, random_window
from support import (
    assert_same,
    bfloat16,
    check,
    check_op,
    f32,
    fails_op,
    instruction_sets,
    node,
    random,
    run,
    steps,
)

TOLERANCES = {np.float32: 3e-6, np.float16: 1e-3, bfloat16: 8e-3, np.float64: 1e-12}
TYPES = list(TOLERANCES)
NORM = node("InstanceNormalization", "x gamma beta")


def weights(channels, dtype=np.float32):
    return {name: random(channels, dtype=dtype, seed=len(name)) for name in ("gamma", "beta")}


def check_norm(x, last, constants=None, tolerance=None):
    constants = constants or weights(x.shape[1], x.dtype)
    expected = instance_norm(x, **constants, epsilon=f32(1e-5))[0].astype(x.dtype)
    tolerance = tolerance or TOLERANCES[x.dtype.type]
    check(*laid_out([NORM], x, last), expected, tolerance, tolerance, constants=constants)


@pytest.mark.parametrize("seed", range(48))
def test_any_shape(seed):
    generator = np.random.default_rng(seed)
    shape = random_shape(generator, 1 + seed % 3, int(generator.choice([100, 5_000, 300_000])))
    check_norm((random(*shape) * 3 + 20).astype(TYPES[seed // 6 % 4]), seed // 3 % 2)


@pytest.mark.parametrize("last", [False, True])
class TestAccuracy:
    def test_a_large_mean(self, last):
        check_norm(f32([[[10000, 10001, 10002, 10003]] * 2]), last)
        check_norm(random(1, 3, 50_001) + 1e5, last)

    def test_sums_do_not_drift(self, last):
        x = np.full((1, 1 + last, 128, 128, 128), 100.1, np.float32)
        constants = {"gamma": f32([1] * x.shape[1]), "beta": f32([0] * x.shape[1])}
        assert not run(*laid_out([NORM], x, last), constants=constants)[0].any()

    def test_a_scan_in_a_constant_background(self, last):
        x = np.full((1, 1 + last, 128, 128, 128), -1.7, np.float32)
        x[..., 32:96, 32:96, 32:96] = random(64, 64, 64)
        constants = {"gamma": f32([1] * x.shape[1]), "beta": f32([0] * x.shape[1])}
        check(
            *laid_out([NORM], x, last),
            f32(instance_norm(x, **constants)[0]),
            0,
            1e-5,
            constants=constants,
        )

    def test_outliers_where_a_block_begins(self, last):
        x = random(1, 2, 4096) * 1e-2
        x[..., :4] = 1000
        check_norm(x, last)

    def test_squares_that_overflow_float32(self, last):
        check_norm(random(1, 3, 100) * 1e30, last)

    def test_nan_and_infinity_stay_in_their_instance(self, last):
        x = random(2, 5, 700)
        x[0, 1, 0], x[0, 3, 699], x[1, 2, 300] = np.nan, np.inf, -np.inf
        check_norm(x, last)


def test_one_element_gives_the_bias():
    gamma, beta = weights(3).values()
    check_op("InstanceNormalization", [random(1, 3, 1, 1), gamma, beta], beta.reshape(1, 3, 1, 1))


def test_an_empty_batch():
    nodes = [NORM, node("MaxPool", "y", "z", kernel_shape=[2] * 3, strides=[2] * 3)]
    check(nodes, {"x": random(0, 1, 4, 4, 4)}, random(0, 1, 2, 2, 2), constants=weights(1))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_an_output_that_is_streamed(dtype, last):
    """The result must not depend on the size of the batch, which decides how it is written."""
    x = random(1, 3, 100_003, dtype=dtype)
    copies = -(-(25 << 20) // x.nbytes)
    constants = weights(3, dtype)
    for name in instruction_sets():
        one, many = (
            run(*laid_out([NORM], batch, last), constants=constants, instruction_set=name)[0]
            for batch in (x, np.repeat(x, copies, axis=0))
        )
        assert many.tobytes() == one.tobytes() * copies


@pytest.mark.parametrize(
    ("data_format", "shape", "last"),
    [
        ("NCHW", (2, 3, 5, 7), False),
        ("NHWC", (2, 3, 5, 7), True),
        ("NCDHW", (2, 19, 3, 5, 7), False),
        ("NDHWC", (2, 19, 3, 5, 7), True),
        ("ND", (2, 3, 5, 7), False),
        (None, (2, 1, 3, 5, 7), True),
        (None, (2, 3), False),
        (None, (2, 3, 2, 1, 2, 3, 1, 2), False),
    ],
)
@pytest.mark.parametrize(
    ("dtype", "weight_type"), [(np.float32,) * 2, (np.float16,) * 2, (bfloat16, np.float32)]
)
def test_npu_formats_and_statistics(dtype, weight_type, data_format, shape, last):
    x, constants = random(*shape, dtype=dtype), weights(shape[1], weight_type)
    arrange = channels_last if last else np.asarray
    results = zip(instance_norm(x, **constants, epsilon=1e-6), (dtype, weight_type, weight_type))
    expected = tuple(arrange(result).astype(kind) for result, kind in results)
    inputs, tolerance = [arrange(x), *constants.values()], TOLERANCES[dtype]
    check_op("npu.InstanceNorm", inputs, expected, tolerance, tolerance, data_format=data_format)
    only = node("npu.InstanceNorm", "x gamma beta", "y _ v", data_format=data_format)
    check(only, {"x": inputs[0]}, expected[::2], tolerance, tolerance, constants=constants)


@pytest.mark.parametrize("small", [np.float32, np.float64])
@pytest.mark.parametrize(("data_format", "order"), [("NCHW", np.asarray), ("NHWC", channels_last)])
def test_npu_in_float64(data_format, order, small):
    x = random(2, 3, 4, 5, dtype=np.float64) + 100
    gamma, beta = random(2, 3, dtype=small)
    mean, variance = x.mean((2, 3), keepdims=True), x.var((2, 3), keepdims=True)
    y = (x - mean) / np.sqrt(variance + 0.5) * gamma[:, None, None] + beta[:, None, None]
    expected = tuple(map(order, (y, small(mean), small(variance))))
    attributes = {"data_format": data_format, "epsilon": 0.5}
    check_op("npu.InstanceNorm", [order(x), gamma, beta], expected, 0, 1e-12, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_npu_statistics_of_nothing_are_nan(data_format, dtype):
    x, nan = random(2, 3, 0, 3, dtype=dtype), np.full((2, 3, 1, 1), np.nan, np.float32)
    nan = nan if data_format == "NCHW" else channels_last(nan)
    check_op("npu.InstanceNorm", [x, *weights(3).values()], (x, nan, nan), data_format=data_format)


@pytest.mark.parametrize(
    ("message", "shape", "channels", "data_format"),
    [
        ("data_format", (1, 2, 2, 2), 2, None),
        ("is for rank 4", (1, 2, 2), 2, "NCHW"),
        ("data_format", (1, 2, 2), 2, "NCW"),
        ("must not be empty", (0, 2, 2), 2, None),
        ("rank", (2,), 2, None),
        ("shape", (1, 2, 2), 3, None),
    ],
)
def test_npu_refuses(message, shape, channels, data_format):
    inputs = [random(*shape), *weights(channels).values()]
    fails_op(message, "npu.InstanceNorm", inputs, data_format=data_format)


def check_fusion(nodes, feed, fused, **keywords):
    """The bits must be those of the separate steps, on every instruction set."""
    assert any(step.op == fused for step in steps(nodes, feed, **keywords))
    for name in instruction_sets():
        expected = run(nodes, feed, optimize=False, instruction_set=name, **keywords)
        for threads in (1, 3):
            assert_same(
                run(nodes, feed, threads=threads, instruction_set=name, **keywords), expected
            )
    return expected


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", TYPES[:3])
def test_chains_are_fused(dtype, last):
    x, constants = random(2, 19, 30, 31, dtype=dtype), weights(19, dtype)
    nodes = [NORM, node("Relu", "y", "z")]
    check_fusion(*laid_out(nodes, x, last), "InstanceNormalization + Relu", constants=constants)
    nodes = [NORM, node("Add", "y x", "t"), node("LeakyRelu", "t", "z")]
    fused = "InstanceNormalization + Add + LeakyRelu"
    check_fusion(*laid_out(nodes, x, last), fused, constants=constants)


@pytest.mark.parametrize("seed", range(48))
def test_norm_clamp_and_pool_are_one_step(seed):
    generator = np.random.default_rng(seed)
    shape = random_shape(generator, 1 + seed % 3, int(generator.choice([500, 20_000, 300_000])))
    shape[2:] = [max(size, 3) for size in shape[2:]]
    dtype = TYPES[seed // 6 % 3]
    x, constants = random(*shape, dtype=dtype), weights(shape[1], dtype)
    constants["gamma"][generator.integers(shape[1])] = generator.choice(
        [0, -0.0, -1, np.inf, np.nan]
    )
    if seed % 4 == 0:
        x.flat[generator.integers(0, x.size, 3)] = [np.nan, np.inf, -np.inf]
    constants |= {"low": np.array(-0.5, dtype), "high": np.array(1.5, dtype)}
    middle = node("Clip", "y low high", "t") if seed % 5 else node("LeakyRelu", "y", "t")
    nodes = [NORM, middle, node("MaxPool", "t", "z", **random_window(generator, shape))]
    fused = f"InstanceNormalization + {middle.op_type} + MaxPool"
    check_fusion(*laid_out(nodes, x, seed // 3 % 2), fused, constants=constants)


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_norm_and_pool_of_tiny_planes_side_by_side(dtype):
    nodes = [NORM, node("MaxPool", "y", "z", kernel_shape=[5, 5], pads=[2] * 4)]
    feed = {"x": random(2, 301, 4, 4, dtype=dtype)}
    check_fusion(nodes, feed, "InstanceNormalization + MaxPool", constants=weights(301, dtype))


def test_an_infinite_scale_makes_nan_of_the_mean_alone():
    nodes = [NORM, node("MaxPool", "y", "z", kernel_shape=[2])]
    constants = {"gamma": f32([np.inf]), "beta": f32([0])}
    expected = f32([[[-np.inf, np.nan, np.nan, np.inf]]])
    check(nodes, {"x": f32([[[1, 2, 3, 4, 5]]])}, expected, constants=constants)


def test_the_npu_pipeline_is_one_step_and_keeps_its_statistics():
    x, constants = random(2, 6, 8, 10, 12), weights(6)
    nodes = [
        node("npu.InstanceNorm", "x gamma beta", "y mean variance"),
        node("Relu", "y", "t"),
        node("npu.MaxPool3D", "t", "z", ksize=[2], strides=[2], padding="VALID"),
    ]
    options = {"constants": constants, "outputs": "z mean variance"}
    results = check_fusion(
        nodes, {"x": channels_last(x)}, "InstanceNorm + Relu + MaxPool3D", **options
    )
    y, *statistics = instance_norm(x, **constants, epsilon=1e-6)
    z = max_pool(np.maximum(y, 0), kernel_shape=[2] * 3, strides=[2] * 3)
    assert_same(results, [f32(channels_last(a)) for a in (z, *statistics)], 3e-6, 3e-6)


@pytest.mark.parametrize(
    ("middle", "pads", "outputs"),
    [("Abs", [0, 0], "z"), ("Relu", [0, 0], "z t"), ("Relu", [2, 0], "z")],
    ids=["order is lost", "the inner value is needed", "a window holds only padding"],
)
def test_a_pool_stays_apart(middle, pads, outputs):
    nodes = [NORM, node(middle, "y", "t"), node("MaxPool", "t", "z", kernel_shape=[2], pads=pads)]
    check_fusion(nodes, {"x": random(1, 3, 20)}, "MaxPool", constants=weights(3), outputs=outputs)


def test_a_nan_of_all_ones_is_not_rounded_into_a_number():
    x, nan = random(1, 2, 100, dtype=bfloat16), np.array([2**31 - 1], np.int32).view(np.float32)
    inputs = [x, np.append(nan, f32(1)), np.append(f32(0), nan)]
    check_op("npu.InstanceNorm", inputs, np.full_like(x, np.nan))
