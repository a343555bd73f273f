"""DynamicQuantizeLSTM against the float64 LSTM of its dequantised weights."""

import numpy as np
import pytest
from support import check_op, f32, f64, fails_op, i32, node, random, run, steps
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


@pytest.mark.parametrize("constant", [WEIGHTS, ()])
@pytest.mark.parametrize(("dtype", "by_column"), [(np.int8, False), (np.uint8, True)])
@pytest.mark.parametrize(
    "sizes",
    [
        (3, 7, 300, 27),
        (130, 1, 25, 5),
        (2, 19, 3, 33),
        (2, 1, 30, 530),
        (2, 2, 0, 4),
        (0, 1, 40, 4),
    ],
    ids=["blocks", "chunks", "walks", "shared steps", "no features", "no steps"],
)
def test_sizes_and_types(sizes, dtype, by_column, constant):
    """Rounding to 16 bits errs 256 times less than the 8 bits that the operator stands for."""
    directions = 1 if sizes[3] > 500 else 2
    inputs, real = quantized_operands(sizes, dtype, by_column, directions)
    direction = "bidirectional" if directions == 2 else "reverse"
    expected = exact(real, direction=direction)
    check_op(OP, inputs, expected, 3e-4, 3e-4, constant=constant, direction=direction)
    plain = run(*as_model(inputs, direction=direction), optimize=False)
    for actual, wanted in zip(plain, expected):
        np.testing.assert_allclose(actual, wanted, 2e-5, 2e-5)


def test_each_sequence_is_rounded_by_itself():
    """A huge, tiny, zero or NaN row spoils no other, as it would with one scale for all."""
    inputs, real = quantized_operands((3, 6, 64, 32), np.int8, True, 1, lengths=[3, 3, 3, 3, 3, 1])
    x = inputs[0]
    x[:, 1] *= 1e-40
    x[:, 2], x[1, 3, 5], x[1:, 5] = 0, np.nan, np.inf
    x[:, 4] = np.eye(3, 64) * 1e30
    with np.errstate(over="ignore"):
        check_op(OP, inputs, exact(real), 3e-4, 3e-4, constant=WEIGHTS)


@pytest.mark.parametrize(("code", "zero"), [(255, 0), (0, 255)])
def test_the_largest_sums_do_not_overflow(code, zero):
    inputs, real = quantized_operands((1, 5, 1024, 4), np.uint8, False, 1)
    inputs[0][:] = np.sign(random(1, 5, 1))
    inputs[1][:], inputs[8][:], inputs[9][:] = code, 1 / 255 / 1024, zero
    real[1][:] = (code - zero) * f64(inputs[8])
    check_op(OP, inputs, exact(real), 2e-6, 2e-6, constant=WEIGHTS)


def test_weights_stay_bytes_in_one_step():
    nodes, feed = as_model(quantized_operands((2, 1, 32, 32), np.int8, False, 1)[0])
    constants = {f"x{index}": feed.pop(f"x{index}") for index in WEIGHTS}
    (step,) = steps(nodes, feed, constants=constants)
    assert "int16" in step.kernel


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
