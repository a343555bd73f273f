"""DynamicQuantizeLSTM against the float64 LSTM of its dequantised weights."""

import numpy as np
import onnxruntime
import pytest
from support import (
    check_op,
    f32,
    f64,
    fails_op,
    i32,
    instruction_sets,
    make_model,
    node,
    random,
    run,
    steps,
)
from test_recurrent import ACTIVATIONS, USUAL, operands, specification

OP = "com.microsoft.DynamicQuantizeLSTM"
WEIGHTS = (1, 2, 8, 9, 10, 11)


def quantized_operands(sizes, dtype, by_column, directions=2, lengths=None):
    """The operator's inputs, and those of the LSTM that it stands for."""
    real = operands("LSTM", sizes, directions, lengths=lengths)
    inputs, generator, info = list(real), np.random.default_rng(0), np.iinfo(dtype)
    for index in (1, 2):
        _, sums, depth = real[index].shape
        shape = (directions, sums) if by_column else (directions,)
        codes, zeros = (
            generator.integers(info.min, info.max + 1, size).astype(dtype)
            for size in ((directions, depth, sums), shape)
        )
        scales = f32(generator.uniform(0.5, 1.5, shape) / 128 / max(depth, 1) ** 0.5)
        spread = (directions, 1, sums if by_column else 1)
        real[index] = ((f64(codes) - zeros.reshape(spread)) * scales.reshape(spread)).swapaxes(1, 2)
        inputs[index] = codes
        inputs += [scales, zeros]
    return inputs, real


def exact(real, **attributes):
    functions = [[ACTIVATIONS[name] for name in USUAL["LSTM"]]] * 2
    return tuple(map(f32, specification("LSTM", real, functions, attributes)))


def as_model(inputs, **attributes):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feed = {name: value for name, value in zip(names, inputs) if name}
    return [node(OP, names, "y h c", **attributes)], feed


def on_a_grid(rows):
    """Rows whose 256 levels are a byte's, each with a step and a zero point of its own."""
    codes = np.random.default_rng(1).integers(0, 256, rows.shape)
    codes[..., :1], codes[..., -1:] = 0, 255
    zeros = np.random.default_rng(2).integers(0, 256, (*rows.shape[:-1], 1))
    return f32((codes - zeros) * 2.0 ** (zeros % 3 - 8))


@pytest.mark.parametrize("constant", [WEIGHTS, ()])
@pytest.mark.parametrize(("dtype", "by_column"), [(np.int8, False), (np.uint8, True)])
@pytest.mark.parametrize(
    "sizes",
    [(1, 15, 300, 27), (1, 70, 3, 33), (1, 1, 30, 530), (1, 2, 0, 4), (0, 1, 40, 4)],
    ids=["tiles", "walks", "shared steps", "no features", "no steps"],
)
def test_rows_that_bytes_can_hold_lose_nothing(sizes, dtype, by_column, constant):
    """The tolerance is for processors that round to 16 bits, on other levels."""
    directions = 1 if sizes[3] > 500 else 2
    inputs, real = quantized_operands(sizes, dtype, by_column, directions)
    for index in (0, 5):
        inputs[index][:] = on_a_grid(inputs[index])
    direction = "bidirectional" if directions == 2 else "reverse"
    expected = exact(real, direction=direction)
    check_op(OP, inputs, expected, 3e-4, 3e-4, constant=constant, direction=direction)
    plain = run(*as_model(inputs, direction=direction), optimize=False)
    for actual, wanted in zip(plain, expected):
        np.testing.assert_allclose(actual, wanted, 2e-5, 2e-5)


@pytest.mark.parametrize("sizes", [(130, 1, 25, 64), (20, 7, 300, 27), (9, 3, 2000, 100)])
@pytest.mark.parametrize("shape_data", [np.positive, np.abs, np.sinh])
def test_no_less_accurate_than_onnx_runtime(sizes, shape_data):
    inputs, real = quantized_operands(sizes, np.int8, True)
    inputs[0][:] = shape_data(inputs[0])
    for index in (1, 2):  # ONNX Runtime wants int8 without zero points
        real[index] += (inputs[7 + 2 * index] * f64(inputs[6 + 2 * index]))[..., None]
        inputs[7 + 2 * index][:] = 0
    nodes, feed = as_model(inputs, direction="bidirectional", hidden_size=sizes[3])
    peer = onnxruntime.InferenceSession(make_model(nodes, feed, opset=21).SerializeToString())
    wanted = exact(real, direction="bidirectional")[0]
    allowed = np.linalg.norm(peer.run(None, feed)[0] - wanted)
    for name in instruction_sets():
        assert np.linalg.norm(run(nodes, feed, instruction_set=name)[0] - wanted) <= allowed


def test_each_sequence_is_rounded_by_itself():
    """A huge, tiny, zero or NaN row spoils no other, as it would with one scale for all."""
    inputs, real = quantized_operands((3, 6, 64, 8), np.int8, True, 1, lengths=[3, 3, 3, 3, 3, 1])
    x = inputs[0]
    x[:] = on_a_grid(x)
    x[:, 1] *= 1e-40
    x[:, 2], x[1, 3, 5], x[1:, 5] = 0, np.nan, np.inf
    x[:, 4] = np.eye(3, 64) * 1e30
    with np.errstate(over="ignore"):
        check_op(OP, inputs, exact(real), 3e-4, 3e-4, constant=WEIGHTS)


@pytest.mark.parametrize("depth", [1024, 1 << 15, (1 << 15) + 1])
@pytest.mark.parametrize(("code", "zero"), [(255, 0), (0, 255)])
def test_the_largest_sums_do_not_overflow(code, zero, depth):
    inputs, real = quantized_operands((1, 5, depth, 4), np.uint8, False, 1)
    inputs[0][:] = np.sign(random(1, 5, 1))
    inputs[1][:], inputs[8][:], inputs[9][:] = code, 1 / 255 / depth, zero
    real[1][:] = (code - zero) * f64(inputs[8])
    check_op(OP, inputs, exact(real), 2e-6, 2e-6, constant=WEIGHTS)


def test_weights_stay_bytes_in_one_step():
    nodes, feed = as_model(quantized_operands((2, 1, 32, 32), np.int8, False, 1)[0])
    constants = {f"x{index}": feed.pop(f"x{index}") for index in WEIGHTS}
    (step,) = steps(nodes, feed, constants=constants)
    assert "int8" in step.kernel


@pytest.mark.parametrize("constant", [WEIGHTS, ()])
@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (8, f32([[1, 2, 3]]), "a scale and a zero point for each"),
        (11, np.int8(0), "a scale and a zero point for each"),
        (1, np.zeros((1, 16, 5), np.int8), "shape"),
        (9, i32([0]), "int32"),
    ],
)
def test_refusals(index, value, message, constant):
    inputs = quantized_operands((2, 1, 5, 4), np.int8, False, 1)[0]
    inputs[index] = value
    fails_op(message, OP, inputs, constant=constant)
