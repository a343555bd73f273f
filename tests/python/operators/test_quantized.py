"""Quantisation, and integer products against exact sums in int64."""

import itertools

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support import (
    assert_same,
    check,
    check_op,
    f16,
    f32,
    fails_op,
    make_model,
    node,
    random,
    reference,
    run,
    steps,
)

BYTES = [np.uint8, np.int8]


def codes(*shape, dtype, seed=0):
    """Over the whole range, and often at its ends, where saturating products go wrong."""
    info = ml_dtypes.iinfo(dtype)
    margin = (info.max - info.min) // 3
    drawn = np.random.default_rng([seed, *shape]).integers(
        info.min - margin, info.max + margin + 1, shape
    )
    return np.asarray(np.clip(drawn, info.min, info.max)).astype(dtype)


def scales(*shape, around=0.02):
    return f32(around * (1 + np.abs(random(*shape))))


def saturate(values, dtype):
    info = ml_dtypes.iinfo(dtype)
    return np.clip(values, info.min, info.max).astype(np.int32).astype(dtype)


def window_sums(x, weights, **attributes):
    feed = {"x": x.astype(np.float64), "w": weights.astype(np.float64)}
    return run(node("Conv", "x w", **attributes), feed, threads=1)[0].astype(np.int32)


def peer(nodes, feed, **keywords):
    model = make_model(nodes, feed, opset=21, **keywords)
    model.ir_version = 10
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


@pytest.mark.parametrize(
    "dtype", [*BYTES, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2]
)
@pytest.mark.parametrize(
    ("shape", "axis", "block"),
    [
        ((), 1, 0),
        ((5,), 0, 0),
        ((37,), 1, 0),
        ((19,), -1, 0),
        ((5, 5, 19), 1, 8),
        ((5, 37, 1), 2, 32),
    ],
)
def test_linear_quantization_at_each_granularity(dtype, shape, axis, block):
    x = random(5, 37, 19) * 4
    scale, zero = scales(*shape), codes(*shape, dtype=dtype)

    def spread(values):
        if block:
            return np.repeat(values, block, axis).take(range(x.shape[axis]), axis)
        return values.reshape([-1 if index == axis % 3 else 1 for index in range(3)])

    offset = spread(zero).astype(np.float32)
    q = saturate(np.rint(x / spread(scale)) + offset, dtype)
    y = (q.astype(np.float32) - offset) * spread(scale)
    for constant in ([], [1, 2]):
        attributes = {"axis": axis, "block_size": block, "constant": constant}
        check_op("QuantizeLinear", [x, scale, zero], q, **attributes)
        check_op("DequantizeLinear", [q, scale, zero], y, **attributes)


def test_quantization_rounds_to_even_before_the_zero_point_and_defines_nan():
    x = f32([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf, np.nan, 1e30] * 5)
    check_op("QuantizeLinear", [x, f32(1), np.uint8(1)], np.uint8([1, 3, 3, 1, 255, 0, 0, 255] * 5))


def test_quantization_divides_in_the_precision_of_the_scale():
    x, scale = f16(random(999) * 9), f16(0.1)
    check_op("QuantizeLinear", [x, scale, np.int8(0)], saturate(np.rint(x / scale), np.int8))
    wide = saturate(np.rint(f32(x) / f32(scale)), np.int8)
    check_op("QuantizeLinear", [x, scale, np.int8(0)], wide, precision=1)


def test_scales_must_fit_the_input():
    x = random(4, 6)
    fails_op(r"\[5\]", "QuantizeLinear", [x, scales(5)])
    fails_op(r"\[4, 2\]", "QuantizeLinear", [x, scales(4, 2)], block_size=2)
    fails_op("block_size", "QuantizeLinear", [x, scales(4, 2)], block_size=-3)
    fails_op("output_dtype", "QuantizeLinear", [x, f32(1), np.int8(0)], output_dtype=2)


@pytest.mark.parametrize("x", [random(3, 70001), random(67) + 9, -np.abs(random(5))])
def test_dynamic_quantization(x):
    model = node("DynamicQuantizeLinear", "x", "y s z")
    check(model, {"x": x}, tuple(np.asarray(value) for value in reference(model, {"x": x})))


def test_dynamic_quantization_of_zeros_and_of_nothing():
    for x in (f32([0, 0]), f32([])):
        check_op("DynamicQuantizeLinear", [x], (np.uint8(x), f32(1), np.array(0, np.uint8)))


@pytest.mark.parametrize(("a_type", "b_type"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_zeros", "b_zeros"),
    [
        ((2, 31, 1030), (1030, 70), (), None),
        ((17, 64), (64, 33), (), (33,)),
        ((3, 5, 7), (7, 2), (5,), ()),
        ((3, 5, 7), (7, 9), (3, 5, 1), None),
        ((2, 1, 4, 9), (3, 9, 18), (2, 1, 4, 1), (3, 1, 18)),
        ((13,), (13, 40), None, None),
        ((6, 13), (13,), (), ()),
        ((4, 0), (0, 5), (), (5,)),
    ],
)
def test_integer_product(a_type, b_type, a_shape, b_shape, a_zeros, b_zeros):
    a, b = codes(*a_shape, dtype=a_type), codes(*b_shape, dtype=b_type)
    a_zero = None if a_zeros is None else codes(*a_zeros, dtype=a_type, seed=1)
    b_zero = None if b_zeros is None else codes(*b_zeros, dtype=b_type, seed=2)
    rows = 0 if a_zero is None else a_zero[:, None] if a_zero.ndim == 1 else a_zero
    expected = (a.astype(np.int64) - rows) @ (
        b.astype(np.int64) - (0 if b_zero is None else b_zero)
    )
    for constant in ([], [1, 2, 3]):
        check_op("MatMulInteger", [a, b, a_zero, b_zero], np.int32(expected), constant=constant)


CONVOLUTIONS = [
    ((2, 3, 19, 17), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ((1, 68, 9, 15), (40, 68, 3, 3), {"pads": [1, 0, 2, 1], "dilations": [1, 2]}),
    ((1, 64, 6, 7), (70, 64, 1, 1), {}),
    ((1, 10, 33), (6, 5, 4), {"group": 2, "auto_pad": "SAME_UPPER"}),
    ((1, 24, 8, 8), (24, 1, 3, 3), {"group": 24, "pads": [1, 1, 1, 1]}),
    ((1, 6, 4, 5, 6), (3, 6, 3, 3, 3), {"pads": [1] * 6}),
]


@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize(
    ("x_type", "w_type", "symmetric"),
    [(np.uint8, np.int8, True), (np.int8, np.int8, True), (np.int8, np.uint8, False)],
)
def test_integer_convolutions(x_shape, w_shape, attributes, x_type, w_type, symmetric):
    x, weights = codes(*x_shape, dtype=x_type), codes(*w_shape, dtype=w_type)
    channels = w_shape[0]
    x_zero, y_zero = np.array(77, x_type), np.array(33, x_type)
    zeros = np.zeros(channels, w_type) if symmetric else codes(channels, dtype=w_type, seed=1)
    spatial = [1] * (x.ndim - 2)
    centred = np.int32(weights) - zeros.reshape(-1, 1, *spatial)
    sums = window_sums(np.int32(x) - x_zero, centred, **attributes)
    for constant in ([], [1, 2, 3]):
        check_op("ConvInteger", [x, weights, x_zero, zeros], sums, constant=constant, **attributes)

    bias, scale = random(channels, dtype=np.int32) * 999, scales(channels)
    multiplier = (f32(0.5) * scale / f32(30)).reshape(-1, *spatial)
    y = saturate(np.rint(f32(sums + bias.reshape(-1, *spatial)) * multiplier) + y_zero, x_type)
    inputs = [x, f32(0.5), x_zero, weights, scale, zeros, f32(30), y_zero, bias]
    check_op("QLinearConv", inputs, y, constant=range(1, 9), **attributes)


@pytest.mark.parametrize("constant", [[], range(1, 8)])
def test_linear_product_with_scales_by_row_and_column(constant):
    a, b = codes(9, 50, dtype=np.uint8), codes(50, 21, dtype=np.int8)
    a_scale, b_scale, a_zero = scales(9), scales(21), codes(9, dtype=np.uint8)
    sums = (np.int32(a) - a_zero[:, None]) @ np.int32(b)
    y = saturate(np.rint(f32(sums) * (a_scale[:, None] * b_scale / f32(2))) - 3, np.int8)
    inputs = [a, a_scale, a_zero, b, b_scale, np.zeros(21, np.int8), f32(2), np.int8(-3)]
    check_op("QLinearMatMul", inputs, y, constant=constant)


def test_zero_points_must_fit_the_operands():
    a, b = codes(4, 6, dtype=np.uint8), codes(6, 5, dtype=np.int8)
    fails_op(r"\[3\]", "MatMulInteger", [a, b, codes(3, dtype=np.uint8)])
    fails_op(r"\[6\]", "MatMulInteger", [a, b, None, codes(6, dtype=np.int8)], constant=[1, 3])
    x, weights = codes(1, 2, 5, dtype=np.uint8), codes(4, 2, 3, dtype=np.int8)
    fails_op(r"\[3\]", "ConvInteger", [x, weights, None, codes(3, dtype=np.int8)], constant=[1, 3])


def test_a_dynamic_product_and_its_scaling_are_one_step():
    x, weights, scale, bias = random(2, 9, 64), codes(64, 48, dtype=np.int8), scales(48), random(48)
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("Mul", "s scale", "both"),
        node("MatMulInteger", "q w z", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "floats both", "scaled"),
        node("Add", "bias scaled"),
    ]
    constants = {"w": weights, "scale": scale, "bias": bias}
    check(nodes, {"x": x}, reference(nodes, {"x": x}, constants=constants)[0], constants=constants)
    assert steps(nodes, {"x": x}, constants=constants)[-1].op == "MatMulInteger + Cast + Mul + Add"


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "attributes"),
    [
        ("Conv", (1, 16, 9, 9), (24, 16, 3, 3), 0, {"pads": [1, 1, 1, 1]}),
        ("Gemm", (5, 40), (24, 40), 0, {"transB": 1}),
        ("MatMul", (2, 5, 40), (40, 24), -1, {}),
    ],
)
def test_qdq_products_run_on_integers(dtype, op, x_shape, w_shape, axis, attributes):
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "a"),
        node("DequantizeLinear", "w scale", "b", axis=axis),
        node(op, "a b" if op == "MatMul" else "a b bias", **attributes),
    ]
    constants = {"w": codes(*w_shape, dtype=np.int8), "scale": scales(24), "bias": random(24)}
    constants |= {"s": f32(0.03), "z": np.array(100, dtype)}
    feed = {"x": random(*x_shape)}
    expected = reference(nodes, feed, constants=constants)[0]
    check(nodes, feed, expected, atol=1e-5 * np.abs(expected).max(), constants=constants)
    taken = steps(nodes, feed, constants=constants)
    assert not any("DequantizeLinear" in step.op for step in taken)


def qdq(source, name, scale="s"):
    return [
        node("QuantizeLinear", f"{source} {scale} z", f"{name}_codes"),
        node("DequantizeLinear", f"{name}_codes {scale} z", name),
    ]


@pytest.mark.parametrize("dtype", BYTES)
def test_a_qdq_residual_block_stays_in_bytes(dtype):
    nodes = [
        node("DequantizeLinear", "x s z", "real"),
        node("MaxPool", "real", "pooled", kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
        *qdq("pooled", "a"),
        node("DequantizeLinear", "w scale", "weights", axis=0),
        node("Conv", "a weights bias", "left", pads=[1] * 4),
        node("Conv", "a weights", "right", pads=[2, 2, 0, 0]),
        *qdq("left", "l", "t"),
        *qdq("right", "r", "t"),
        node("Add", "l r", "sum"),
        node("QuantizeLinear", "sum t z"),
    ]
    constants = {"w": codes(20, 8, 3, 3, dtype=np.int8), "scale": scales(20), "bias": random(20)}
    constants |= {"s": f32(0.03), "t": f32(2.5), "z": np.array(100, dtype)}
    feed = {"x": codes(1, 8, 15, 15, dtype=dtype)}
    expected = run(nodes, feed, constants=constants, optimize=False)[0]
    # Either side of the sum may lie between two codes.
    (actual,) = check(nodes, feed, expected, atol=1, constants=constants)
    assert np.mean(actual != expected) < 0.01
    taken = [step.op for step in steps(nodes, feed, constants=constants)]
    assert not any(op.startswith("DequantizeLinear + MaxPool") for op in taken)
    assert [op.count("Add") for op in taken if "Conv" in op and "Quantize" in op] == [0, 1]


def test_qdq_scales_along_the_summed_axis_stay_float():
    nodes = [
        node("DequantizeLinear", "x s", "a"),
        node("DequantizeLinear", "w scale", "b", axis=0),
        node("MatMul", "a b"),
    ]
    constants = {"w": codes(8, 8, dtype=np.int8), "scale": scales(8), "s": f32(0.1)}
    feed = {"x": codes(3, 8, dtype=np.uint8)}
    check(nodes, feed, reference(nodes, feed, constants=constants)[0], 0, 1e-3, constants=constants)


MICROSOFT_VALUES = {
    "a": codes(2, 6, 4, 4, dtype=np.uint8),
    "b": codes(2, 6, 4, 4, dtype=np.uint8, seed=1),
    "truth": random(4, 4, dtype=bool),
    "rows": np.uint8(codes(5, 64, dtype=np.uint8) // 2),
    "x": random(5, 64),
}
MICROSOFT_CONSTANTS = {
    "s": f32(0.03),
    "z": np.uint8(120),
    "t": f32(0.05),
    "u": np.uint8(99),
    "unit": f32(1 / 256),
    "none": np.uint8(0),
    "large": f32(2),
    "w": codes(64, 64, dtype=np.int8) // 2,
    "ws": scales(64),
    "wz": np.zeros(64, np.int8),
    "c": random(64, dtype=np.int32) * 500,
    "bias": random(64),
    "nibbles": codes(64, 2, 16, dtype=np.uint8),
    "block_scales": scales(128),
    "block_zeros": codes(64, dtype=np.uint8),
}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", "a s z b t u t z", {}),
        ("QLinearMul", "a s z b t u t z", {}),
        ("QLinearSigmoid", "a s z unit none", {}),
        ("QLinearLeakyRelu", "a s z t u", {"alpha": 0.2}),
        ("QLinearSoftmax", "a s z unit none", {"axis": 1, "opset": 13}),
        ("QLinearGlobalAveragePool", "a s z t u", {"channels_last": 0}),
        ("QLinearAveragePool", "a s z t u", {"kernel_shape": [2, 2]}),
        ("QLinearConcat", "t u a s z b t u", {"axis": 1}),
        ("QLinearWhere", "truth a s z b t u t z", {}),
        ("QGemm", "rows s z w ws wz c large u", {"transB": 1, "alpha": 0.5}),
        ("QGemm", "rows s z w ws wz c", {}),
        ("MatMulIntegerToFloat", "rows w s ws z wz bias", {}),
        ("DynamicQuantizeMatMul", "x w ws wz bias", {}),
        ("MatMulNBits", "x nibbles block_scales", {"K": 64, "N": 64, "block_size": 32}),
        ("MatMulNBits", "x nibbles block_scales block_zeros", {"K": 64, "N": 64, "block_size": 32}),
    ],
)
def test_microsoft_operators_agree_with_their_makers(op, inputs, attributes):
    model = node(f"com.microsoft.{op}", inputs, **attributes)
    feed = {name: value for name, value in MICROSOFT_VALUES.items() if name in inputs.split()}
    constants = {k: v for k, v in MICROSOFT_CONSTANTS.items() if k in inputs.split()}
    expected = peer(model, feed, constants=constants)
    # A result that lies between two codes may round either way.
    tolerance = 1 if expected.dtype == np.uint8 else 1e-4
    for optimize in (True, False):
        actual = run(model, feed, constants=constants, optimize=optimize, threads=1)[0]
        assert_same(actual, expected, atol=tolerance)


@pytest.mark.parametrize(
    "types",
    [
        (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz),
        (np.int8, ml_dtypes.float8_e5m2fnuz, np.int8),
        (np.int8, np.int8, ml_dtypes.float8_e5m2),
    ],
)
def test_linear_matmul_of_float8(types):
    first, second, result = types
    a, b = random(2, 3, 5, dtype=np.int8).astype(first), random(5, 4, dtype=np.int8).astype(second)
    rows, columns = f32([1, 2, 0.5]), f32([1, 0.5, 0.25, 2])
    y = (f32(a) - 1) * rows[:, None] @ (f32(b) * columns) / 16
    expected = (np.rint(y) if result == np.int8 else y).astype(result)
    inputs = [a, rows, np.ones(3, first), b, columns, np.zeros(4, second)]
    check_op("QLinearMatMul", [*inputs, f32(16), np.zeros((), result)], expected)
