"""Quantised layers as networks have them: rescaled in one pass, and bytes from each to the next."""

import numpy as np
import pytest
from support import check, check_op, f32, node, random, run, steps
from test_quantized import BYTES, codes, qdq, saturate, scales, window_sums


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "attributes"),
    [
        ((1, 3, 9, 75), (33, 3, 5, 5), {"strides": [2, 2], "pads": [2, 2, 2, 2]}),
        ((2, 1, 5, 40), (8, 1, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((2, 8, 9, 7), (150, 8, 5, 3), {"pads": [4, 1, 6, 1], "dilations": [2, 1]}),
        ((1, 20, 3, 131), (64, 20, 3, 1), {"pads": [1, 0, 1, 0]}),
        ((1, 512, 5, 5), (200, 256, 3, 3), {"pads": [1] * 4, "group": 2}),
        ((1, 70, 11, 9), (70, 1, 5, 5), {"group": 70, "pads": [2] * 4, "strides": [2, 2]}),
        ((2, 144, 6, 61), (144, 1, 3, 3), {"group": 144, "pads": [1] * 4}),
        ((1, 32, 7, 9), (32, 1, 3, 3), {"group": 32, "pads": [1] * 4}),
        ((1, 96, 9, 12), (96, 1, 3, 3), {"group": 96, "pads": [0, 4, 3, 1], "strides": [3, 2]}),
        ((1, 64, 37), (64, 1, 4), {"group": 64}),
        ((1, 3, 4, 5, 6), (3, 1, 3, 2, 3), {"group": 3, "dilations": [1, 2, 1]}),
        ((1, 6, 8, 8), (18, 1, 3, 3), {"group": 6}),
    ],
)
def test_windows_whose_padding_is_the_lowest_code(dtype, x_shape, w_shape, attributes):
    x, weights = codes(*x_shape, dtype=dtype), codes(*w_shape, dtype=np.int8)
    x_zero, y_zero = np.array(np.iinfo(dtype).min, dtype), np.array(101, dtype)
    sums = window_sums(np.int32(x) - x_zero, weights, **attributes)
    check_op("ConvInteger", [x, weights, x_zero], sums, constant=[1, 2], **attributes)
    # With powers of two, many results lie halfway between two codes.
    scale = f32(2.0 ** -np.random.default_rng(0).integers(1, 14, len(weights)))
    y = saturate(np.rint(f32(sums) * scale.reshape(-1, *[1] * (x.ndim - 2))) + y_zero, dtype)
    inputs = [x, f32(1), x_zero, weights, scale, np.zeros(len(scale), np.int8), f32(1), y_zero]
    check_op("QLinearConv", inputs, y, constant=range(1, 8), **attributes)


def layer_constants(dtype, channels):
    constants = {"w": codes(channels, channels, 1, 1, dtype=np.int8), "bias": random(channels)}
    constants |= {"scale": scales(channels, around=0.0005), "z": np.array(100, dtype)}
    return constants | {"s": f32(0.03), "t": f32(0.021), "u": f32(0.047), "six": f32(1.7)}


LAYER = [
    node("DequantizeLinear", "x s z", "a"),
    node("DequantizeLinear", "w scale", "weights", axis=0),
    node("Conv", "a weights bias", "c"),
    node("DequantizeLinear", "other u z", "r"),
]
CHAINS = {
    "clip": [node("Clip", "c t six", "e")],
    "twice": [*qdq("c", "d", "u"), node("Relu", "d", "e")],
    "residual": [*qdq("c", "d", "u"), node("Add", "r d", "e")],
    "unrounded residual": [node("Add", "c r", "d"), node("Relu", "d", "e")],
    "residual after relu": [node("Relu", "c", "d"), node("Add", "d r", "e")],
    "not: relu on the residual": [node("Relu", "r", "d"), node("Add", "c d", "e")],
    "not: two residuals": [node("Add", "c r", "d"), node("Add", "d r", "e")],
    "not: reversed": [node("Sub", "six c", "e")],
    "not: used twice": [node("Relu", "c", "d"), node("Add", "c d", "e")],
}


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("channels", [8, 24, 72])
@pytest.mark.parametrize("name", CHAINS)
def test_chains_are_rescaled_where_they_can_be(dtype, channels, name):
    nodes = [*LAYER, *CHAINS[name], node("QuantizeLinear", "e t z")]
    constants = layer_constants(dtype, channels)
    feed = {"x": codes(2, channels, 7, 9, dtype=dtype)}
    feed["other"] = codes(2, channels, 7, 9, dtype=dtype, seed=1)
    expected = run(nodes, feed, constants=constants, optimize=False)[0]
    # A first rounding that goes the other way is u / t codes at the end.
    (actual,) = check(nodes, feed, expected, atol=3, constants=constants)
    assert np.mean(actual != expected) < 0.002
    rescaled = any("requantized" in step.kernel for step in steps(nodes, feed, constants=constants))
    assert rescaled != name.startswith("not")


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("outputs", ["y", "y b_codes"])
def test_bytes_between_layers_keep_their_values(dtype, outputs):
    nodes = [
        *LAYER[:3],
        *qdq("c", "b", "u"),
        node("Conv", "b weights", "d"),
        *qdq("d", "e", "u"),
        node("Conv", "e weights", "f", pads=[0, 0, 0, 0]),
        node("Add", "f b", "g"),
        node("QuantizeLinear", "g u z"),
    ]
    constants = layer_constants(dtype, 32)
    feed = {"x": codes(1, 32, 6, 6, dtype=dtype)}
    expected = run(nodes, feed, constants=constants, outputs=outputs, optimize=False)
    actual = check(nodes, feed, tuple(expected), atol=1, constants=constants, outputs=outputs)
    assert np.mean(actual[0] != expected[0]) < 0.01


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("channels", [16, 40, 64, 100])
@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 5], "dilations": [2, 3], "pads": [1, 4, 0, 4]},
    ],
)
def test_channels_last_bytes_are_pooled_as_they_are(dtype, channels, attributes):
    nodes = [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), node("MaxPool", "t", **attributes)]
    x = np.random.default_rng(0).integers(0, 256, (2, 6, 11, channels)).astype(dtype)
    check(nodes, {"x": x}, run(nodes, {"x": f32(x)})[0].astype(dtype))


def test_quantizing_what_was_just_dequantized_takes_no_step():
    x = np.arange(256, dtype=np.uint8)
    constants = {"s": f32(0.03), "t": f32(0.04), "z": np.uint8(7)}
    for scale, count in (("s", 0), ("t", 1)):
        nodes = [node("DequantizeLinear", "x s z", "a"), node("QuantizeLinear", f"a {scale} z")]
        expected = run(nodes, {"x": x}, constants=constants, optimize=False)[0]
        check(nodes, {"x": x}, expected, constants=constants)
        taken = steps(nodes, {"x": x}, constants=constants)
        assert sum(step.kernel == "map" for step in taken) == count


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("outputs", "tables"), [("y", 1), ("y g_codes", 2), ("y m", 1)])
def test_a_function_of_one_byte_becomes_a_table(dtype, outputs, tables):
    nodes = [
        node("DequantizeLinear", "x s z", "a"),
        node("Sigmoid", "a", "e"),
        *qdq("e", "g", "t"),
        node("Mul", "a g", "m"),
        node("QuantizeLinear", "m u z"),
    ]
    keywords = {"constants": layer_constants(dtype, 1), "outputs": outputs}
    feed = {"x": np.arange(3 * 1031).astype(dtype).reshape(3, -1)}
    check(nodes, feed, tuple(run(nodes, feed, optimize=False, **keywords)), **keywords)
    found = sum(step.kernel == "table" for step in steps(nodes, feed, **keywords))
    assert found >= tables and ("m" in outputs or found == tables)


def test_a_function_of_two_bytes_is_no_table():
    nodes = [*LAYER[::3], node("Mul", "a r", "m"), node("QuantizeLinear", "m u z")]
    feed = {"x": codes(2000, dtype=np.uint8), "other": codes(2000, dtype=np.uint8, seed=1)}
    taken = steps(nodes, feed, constants=layer_constants(np.uint8, 1))
    assert [step.kernel for step in taken] == ["map"]


@pytest.mark.parametrize("seed", range(40))
def test_random_quantized_windows(seed):
    generator = np.random.default_rng(seed)
    rank, dtype = generator.choice([1, 2, 2, 2, 3]), BYTES[seed % 2]
    kernel, strides, dilations = (generator.integers(1, most, rank) for most in (5, 4, 3))
    sizes = (kernel - 1) * dilations + generator.integers(1, 40 // rank, rank)
    depthwise = seed % 3 == 0
    outputs = int(generator.choice([16, 20, 32, 64, 96, 130]))
    inputs = outputs if depthwise else int(generator.choice([3, 8, 30, 64]))
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist()}
    attributes |= {"pads": generator.integers(0, 4, 2 * rank).tolist()}
    attributes |= {"group": outputs if depthwise else 1}
    x = codes(int(generator.integers(1, 3)), inputs, *sizes.tolist(), dtype=dtype)
    weights = codes(outputs, 1 if depthwise else inputs, *kernel.tolist(), dtype=np.int8)
    zero = np.array(np.iinfo(dtype).min if seed % 5 else 77, dtype)
    sums = window_sums(np.int32(x) - zero, weights, **attributes)
    y = saturate(np.rint(f32(sums) / 1024) + 90, dtype)
    inputs = [x, f32(1), zero, weights, f32(1), np.int8(0), f32(1024), np.array(90, dtype)]
    check_op("QLinearConv", inputs, y, constant=range(1, 8), **attributes)
