"""Each form of an operator that an older opset has, against what its specification said."""

import numpy as np
import pytest
from support import check, check_op, f16, f32, f64, fails_op, i64, node, random, steps

X = random(2, 3, 4)
CLOSE = {"rtol": 1e-5, "atol": 1e-6}


@pytest.mark.parametrize(
    ("op", "opset", "attributes", "expected"),
    [
        ("Relu", 1, {"consumed_inputs": [0]}, np.maximum(X, 0)),
        ("Cast", 1, {"to": "DOUBLE"}, f64(X)),
        ("Reshape", 1, {"shape": [0, -1]}, X.reshape(2, 12)),
        ("Unsqueeze", 11, {"axes": [0, -1]}, X[None, ..., None]),
        ("ReduceMax", 17, {"axes": [0, -1]}, X.max((0, 2), keepdims=True)),
        ("ReduceSum", 12, {"keepdims": 0}, X.sum()),
        ("Slice", 9, {"starts": [1], "ends": [99], "axes": [2]}, X[..., 1:]),
        ("Pad", 1, {"paddings": [0, 0, 1, 0, 0, 0]}, np.pad(X, [(0, 0), (0, 0), (1, 0)])),
        ("Pad", 2, {"pads": [1] * 6, "value": 2.5}, np.pad(X, 1, constant_values=2.5)),
        ("Split", 11, {"split": [1, 2], "axis": 1}, (X[:, :1], X[:, 1:])),
        ("Split", 2, {"axis": 2}, (X[..., :2], X[..., 2:])),
        ("TopK", 1, {"k": 1}, (X.max(2, keepdims=True), X.argmax(2, keepdims=True))),
        ("Selu", 1, {}, f32(1.0507) * np.where(X > 0, X, f32(1.6732) * np.expm1(X))),
        ("GlobalLpPool", 1, {"p": 1.0}, np.abs(X).sum(2, keepdims=True)),
        ("Dropout", 6, {"is_test": 1, "ratio": 0.5}, X),
        ("Dropout", 7, {}, (X, np.ones_like(X))),
        ("Dropout", 13, {}, (X, np.ones_like(X, bool))),
        ("Upsample", 7, {"scales": [1.0, 1.0, 2.0]}, X.repeat(2, 2)),
    ],
)
def test_one_input(op, opset, attributes, expected):
    check_op(op, [X], expected, opset=opset, **CLOSE, **attributes)


def test_inputs_that_changed():
    check_op("Concat", [X, X], np.concatenate([X, X], 1), opset=1)
    check_op("Tile", [X, f32(2), f32(1)], np.tile(X, (1, 2, 1)), opset=1)
    check_op("Split", [X, f32([1, 1])], (X[:1], X[1:]), opset=1)
    check_op("Scatter", [f32([0, 0]), [1], f32([5])], f32([0, 5]), opset=9)
    check_op("Squeeze", [X[None, None]], X[None], opset=11, axes=[0])
    check_op("Pad", [f16([1])], f16([2, 1]), opset=2, pads=[1, 0], value=2.0)
    fails_op("both as an attribute and as an input", "Squeeze", [X, [0]], opset=11, axes=[0])
    fails_op("unknown attribute 'axes'", "ReduceSum", [X], opset=13, axes=[0])


@pytest.mark.parametrize(
    ("shape", "attributes", "aligned"),
    [
        ((3,), {"axis": 1}, (3, 1)),
        ((2, 3), {"axis": 0}, (2, 3, 1)),
        ((3, 4), {}, (3, 4)),
        ((), {"axis": 1}, ()),
    ],
)
def test_broadcasting_along_an_axis(shape, attributes, aligned):
    b = random(*shape)
    check_op("Sub", [X, b], X - b.reshape(aligned), opset=6, broadcast=1, **attributes)


def test_prelu_had_a_slope_for_each_channel():
    x, slope = random(2, 3, 3), random(3)
    check_op("PRelu", [x, slope], np.where(x > 0, x, x * slope[:, None]), opset=6, constant=[1])
    check_op("PRelu", [f32([-1, -1, -1]), slope], -slope, opset=6, constant=[1])


@pytest.mark.parametrize("axis", [None, 0, 2, -1, -2])
def test_softmax_coerced_to_two_dimensions(axis):
    attributes = {} if axis is None else {"axis": axis}
    rows = f64(X).reshape(int(np.prod(X.shape[: attributes.get("axis", 1)])), -1)
    soft = (np.exp(rows) / np.exp(rows).sum(1, keepdims=True)).reshape(X.shape)
    hard = (rows == rows.max(1, keepdims=True)).reshape(X.shape)
    for op, expected in (("Softmax", soft), ("LogSoftmax", np.log(soft)), ("Hardmax", hard)):
        check_op(op, [X], f32(expected), opset=12, **CLOSE, **attributes)


@pytest.mark.parametrize("constant", [(), (1,)])
def test_resize_rounded_up_only_when_shrinking(constant):
    x = f32([[1, 2, 3, 4], [5, 6, 7, 8]])
    expected = f32([[1, 3], [1, 3], [5, 7]])
    check_op("Resize", [x, f32([1.5, 0.6])], expected, opset=10, constant=constant)


def test_upsample():
    x = f32([[[[1, 3]]]])
    expected = f32([[[[1, 2, 3, 3]]]])
    check_op("Upsample", [x, f32([1, 1, 1, 2])], expected, opset=9, mode="linear")
    check_op("Upsample", [x], expected, opset=1, mode="bilinear", height_scale=1.0, width_scale=2.0)


@pytest.mark.parametrize(
    ("shape", "attributes", "opset"),
    [((3, 1), {"is_test": 1}, 6), ((3, 1), {"spatial": 0}, 7), ((3, 4), {"spatial": 0}, 7)],
)
def test_batch_normalization(shape, attributes, opset):
    scale, bias, mean, root = (random(*shape, seed=seed) for seed in range(4))
    expected = (X - mean) / np.sqrt(root**2 + 1) * scale + bias
    inputs = [X, *(part.squeeze() for part in (scale, bias, mean, root**2))]
    attributes |= {"epsilon": 1.0, "opset": opset, "constant": [1]}
    check_op("BatchNormalization", inputs, expected, **CLOSE, **attributes)


def test_batch_normalization_trained_when_it_had_more_outputs():
    mean, variance = X.mean((0, 2)), X.var((0, 2))
    y = (X - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    layer = node("BatchNormalization", "x one zero zero one", "y m v s t", momentum=0.5)
    feed = {"x": X, "one": f32([1, 1, 1]), "zero": f32([0, 0, 0])}
    check(layer, feed, (y, mean / 2, (variance + 1) / 2), opset=9, outputs="y m v", **CLOSE)
    check(layer, feed, (y, mean / 2, mean, variance), opset=9, outputs="y m s t", **CLOSE)


def test_group_normalization_had_a_scale_for_each_group():
    x, scale, bias = random(2, 6, 5), f32([2, 3]), f32([1, -1])
    groups = x.reshape(2, 2, 15)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = (y * scale[:, None] + bias[:, None]).reshape(x.shape)
    check_op("GroupNormalization", [x, scale, bias], y, opset=18, num_groups=2, **CLOSE)


def test_changed_defaults_and_names():
    image, box = f32([[[[0, 1], [2, 3]]]]), f32([[0, 0, 1, 1]])
    check_op("RoiAlign", [image, box, [0]], f32([[[[1.5]]]]), opset=10)
    check_op("GridSample", [image, f32([[[[0, 0]]]])], f32([[[[1.5]]]]), opset=16, mode="bilinear")
    signal = random(1, 4, 3, 1)
    spectrum = np.fft.fft(signal, axis=1)
    check_op(
        "DFT", [signal], f32(np.concatenate([spectrum.real, spectrum.imag], 3)), opset=17, **CLOSE
    )


def test_label_encoder_mapped_strings_to_positions():
    old = {"opset": {"ai.onnx.ml": 1}, "classes_strings": ["a", "b"]}
    check_op("ai.onnx.ml.LabelEncoder", [["b", "z"]], i64([1, -1]), **old)
    check_op("ai.onnx.ml.LabelEncoder", [[0, 5]], np.array(["a", "_Unused"], object), **old)


def test_dropout_is_free_when_it_does_not_train():
    nodes = [node("Neg", "x", "t"), node("Dropout", "t _ off", "u mask"), node("Exp", "u")]
    assert len(steps(nodes, {"x": X}, constants={"off": False})) == 1


def test_experimental_operators():
    x = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    check_op("Affine", [x], 2 * x - 1, opset=8, alpha=2.0, beta=-1.0)
    biases = f32([1, 5]).reshape(2, 1, 1)
    check_op("ImageScaler", [x], x / 2 + biases, opset=8, scale=0.5, bias=[1.0, 5.0])
    check_op("Crop", [x], x[..., 1:, 2:3], opset=8, border=[2, 1, 1, 0])
    check_op("Crop", [x], x[..., 1:2, 2:], opset=8, border=[2, 1, 9, 9], scale=[1, 2])
    check_op("DynamicSlice", [x, [1], [-1], [3]], x[..., 1:-1], opset=9)
