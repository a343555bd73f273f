"""Element-wise kernels that go through another type than their operands', at its edges."""

import itertools

import numpy as np
import pytest
from support import check_op, f32, f64, i32, i64, random

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan]


def all_pairs(values, dtype):
    return (np.array(side, dtype) for side in zip(*itertools.product(values, repeat=2)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("op", "function"),
    [("Exp", np.exp), ("Tanh", np.tanh), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_float64_exponentials(op, function):
    spread = [random(4001, dtype=np.float64) * scale for scale in (1e-300, 1e-9, 1, 20, 200)]
    x = np.concatenate([*spread, SPECIAL, [709.78, 709.79, -745, -746, 1e308, -1e308]])
    # Subnormal results are right to their spacing, or, once a divisor overflows, are zero.
    (y,) = check_op(
        op,
        [x],
        f64(function(x.astype(np.longdouble))),
        4 * 2.0**-52,
        5e-324 if op == "Exp" else 1e-308,
    )
    assert (np.signbit(y) == np.signbit(function(x)))[~np.isnan(x)].all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("op", "function"), [("Sin", np.sin), ("Cos", np.cos)])
def test_float64_angles(op, function):
    spread = [random(4001, dtype=np.float64) * scale for scale in (1e-300, 1, 300, 1e6, 1e30)]
    x = np.concatenate([*spread, SPECIAL, np.arange(-670_000, 670_000, 97) * (np.pi / 2)])
    (y,) = check_op(op, [x], f64(function(x.astype(np.longdouble))), 4 * 2.0**-52)
    assert (np.signbit(y) == np.signbit(function(x)))[np.isfinite(x)].all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64])
def test_integers_in_their_own_lanes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = all_pairs([low, low + 1, 0, 1, 2, 77, high // 2, high // 2 + 1, high - 1, high], dtype)
    for op, expected in {
        "Add": a + b,
        "Sub": a - b,
        "Mul": a * b,
        "BitwiseXor": a ^ b,
        "Max": np.maximum(a, b),
        "Equal": a == b,
        "Less": a < b,
        "GreaterOrEqual": a >= b,
    }.items():
        check_op(op, [a, b], expected)
    check_op("Abs", [a], np.abs(a))
    check_op("Sign", [a], np.sign(a))
    check_op("BitwiseNot", [a], ~a)
    check_op("Cast", [a], a != 0, to=9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_remainders_are_exact(dtype):
    divisors = random(5000, dtype=dtype, seed=1) / dtype(3)
    most = 2 ** (np.finfo(dtype).nmant - 2)
    multiples = divisors * np.random.default_rng(0).integers(-most, most, 5000).astype(dtype)
    for a, b in [
        (multiples, divisors),
        (multiples * 99, divisors),
        (multiples * 1e6, divisors),
        (random(5000, dtype=dtype) * 9, divisors),
        all_pairs([*SPECIAL, 1e-45, 3e38, -0.3, 7], dtype),
    ]:
        (y,) = check_op("Mod", [a, b], np.fmod(a, b), fmod=1)
        assert (np.signbit(y) == np.signbit(a))[~np.isnan(y)].all()


def test_int32_division_is_exact():
    a, b = all_pairs(
        [-(2**31), -(2**31) + 1, -46341, -7, -2, -1, 0, 1, 3, 46341, 2**31 - 2, 2**31 - 1], np.int64
    )
    divisor = np.where(b == 0, 1, b)
    inputs = [i32(a), i32(b)]
    check_op("Div", inputs, ((a - np.fmod(a, divisor)) // divisor * (b != 0)).astype(np.int32))
    check_op("Mod", inputs, i32(np.fmod(a, divisor)), fmod=1)
    check_op("Mod", inputs, i32(a % divisor))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantising_to_bytes(dtype):
    x = f32([*np.arange(-600, 600) / 4, *SPECIAL, 3e38, -3e38])
    expected = np.clip(np.rint(f64(x) * 2) + 5, np.iinfo(dtype).min, np.iinfo(dtype).max)
    check_op("QuantizeLinear", [x, 0.5, dtype(5)], np.nan_to_num(expected).astype(dtype))


def test_integers_as_text():
    numbers = i64([0, 9, 10, -1, -100, 2**63 - 1, -(2**63)])
    check_op("Cast", [numbers], numbers.astype(str).astype(object), to=8)
    check_op("Cast", [np.uint64([2**64 - 1])], [str(2**64 - 1)], to=8)
