"""Cast between all types. The right values come from exact fractions, not from another cast."""

import bisect
import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from support import bf16, check, check_op, f16, f32, f64, fails_op, i32, i64, node, run

FLOAT8 = [getattr(ml_dtypes, f"float8_{n}") for n in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn, *FLOAT8]
NARROW += [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn]
INTEGERS = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]
INTEGERS += [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
E8M0 = ml_dtypes.float8_e8m0fnu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_cast(x, expected, **attributes):
    to = helper.np_dtype_to_tensor_dtype(expected.dtype)
    return check_op("Cast", [x], expected, to=to, **attributes)[0]


@functools.cache
def all_values(dtype):
    bits = ml_dtypes.finfo(dtype).bits
    return np.arange(1 << bits).astype(np.uint16 if bits == 16 else np.uint8).view(dtype)


@functools.cache
def ladder(dtype):
    """The finite values from 0 up. An even position has an even last bit."""
    values = f64(all_values(dtype))
    return np.unique(np.abs(values[np.isfinite(values)])).tolist()


def nearest(number, dtype):
    rungs = ladder(dtype)
    above = bisect.bisect_left(rungs, abs(number))
    choices = {max(above - 1, 0), min(above, len(rungs) - 1)}
    best = min(choices, key=lambda at: (abs(Fraction(rungs[at]) - abs(Fraction(number))), at % 2))
    return math.copysign(rungs[best], number)


@pytest.mark.parametrize("dtype", [*NARROW, E8M0])
def test_every_narrow_float_widens_and_returns(dtype):
    values = all_values(dtype)
    check_cast(values, f64(values))
    check_cast(f32(values), values, saturate=0)


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("dtype", NARROW)
def test_numbers_beside_a_tie_are_rounded_once(source, dtype):
    rungs = f64(ladder(dtype))
    ties = ((rungs[1:] + rungs[:-1]) / 2)[:: 1 if len(rungs) < 999 else 97]
    if np.dtype(source).kind == "f":
        ties = ties.astype(source)
        x = np.concatenate([ties, np.nextafter(ties, np.inf), -np.nextafter(ties, 0)])
    else:
        ties = ties[(ties >= 1) & (ties < np.iinfo(source).max / 2)].astype(source)
        x = np.concatenate(
            [ties, ties + 1, ties - 1] + ([] if source == np.uint64 else [-ties - 1])
        )
    check_cast(x, f64([nearest(number, dtype) for number in x.tolist()]).astype(dtype))


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_saturates_unless_told_not_to(dtype):
    x = f32([np.inf, -np.inf, 1e9, -1e9, np.nan])
    largest = ladder(dtype)[-1]
    check_cast(x, f32([largest, -largest, largest, -largest, np.nan]).astype(dtype))
    check_cast(
        x, (x * (np.inf if dtype == ml_dtypes.float8_e5m2 else np.nan)).astype(dtype), saturate=0
    )


def test_exponents_round_as_asked():
    x = f32([1.25, 1.5, 4, 2.0**-127, 1.5 * 2.0**-127, 0, np.inf])
    for mode, powers in {
        "up": [1, 1, 2, -127, -126, -127, 127],
        "down": [0, 0, 2, -127, -127, -127, 127],
        "nearest": [0, 1, 2, -127, -126, -127, 127],
    }.items():
        check_cast(x, np.uint8(i32(powers) + 127).view(E8M0), round_mode=mode)
    check_cast(f32([0, 3e38, np.inf]), np.uint8([255] * 3).view(E8M0), saturate=0)


def wrapped(numbers, dtype):
    info = ml_dtypes.iinfo(dtype)
    inside = [(number - info.min) % (1 << info.bits) + info.min for number in numbers]
    return np.array(inside, np.uint64 if dtype == np.uint64 else np.int64).astype(dtype)


@pytest.mark.parametrize("source", INTEGERS)
def test_integers_wrap(source):
    edges = [sign * (1 << bit) + step for bit in range(64) for sign in (1, -1) for step in (-1, 0)]
    x = wrapped(edges, source)
    numbers = [int(number) for number in x]
    targets = [*INTEGERS, np.bool_, np.float32, np.float64]
    nodes = [
        node("Cast", "x", f"y{index}", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        for index, dtype in enumerate(targets)
    ]
    expected = [wrapped(numbers, dtype) for dtype in INTEGERS]
    expected += [np.array([n != 0 for n in numbers]), x.astype(np.float32), f64(numbers)]
    check(nodes, {"x": x}, tuple(expected), outputs=[each.output[0] for each in nodes])


@pytest.mark.parametrize("source", [f32, f64, bf16])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_floats_truncate_and_saturate(source, dtype):
    info = np.iinfo(dtype)
    x = source([2.75, -0.75, np.nan, np.inf, -np.inf, 2.0**64, -(2.0**64)] * 5)
    check_cast(x, np.array([2, 0, 0, info.max, info.min, info.max, info.min] * 5, dtype))


@pytest.mark.parametrize("source", [f32, f64])
@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint32, np.int64])
def test_floats_on_both_sides_of_int32(source, dtype):
    x = source([-2.5, 70_000.75, -0.0, 2**31 - 128] * 9 + [-(2**31), 2**31, 2**40, 1.5] * 9 + [7])
    x = x if np.dtype(dtype).itemsize > 2 else x[np.abs(x) < 2**31]
    check_cast(x, wrapped([int(number) for number in x], dtype))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_only_the_zeros_of_halves_are_false(dtype):
    check_cast(all_values(dtype), f32(all_values(dtype)) != 0)


def test_a_chain_of_casts_keeps_each_rounding():
    chain = [node("Cast", "x", "t", to=6), node("Cast", "t", to=9)]
    check(chain, {"x": f32([-0.2, 0, 0.9, 1.5])}, np.array([False, False, False, True]))
    chain = [node("Cast", "x", "t", to=16), node("Cast", "t", to=1)]
    check(chain, {"x": f32([1 / 3])}, f32([0.333984375]))
    check_cast(f64([1e-300, np.nan, -0.0]), np.array([True, True, False]))


def texts(*words):
    return np.array(words, object)


@pytest.mark.parametrize(("dtype", "fewest"), [(np.float32, 6), (np.float64, 15)])
def test_text_has_the_fewest_digits_that_read_back(dtype, fewest):
    def spelled(number):
        tries = (f"{float(number):.{digits}g}" for digits in range(fewest, 18))
        return next(text for text in tries if dtype(text) == number)

    generator, bits = np.random.default_rng(0), f"i{dtype().itemsize}"
    powers = np.array([*10.0 ** np.arange(-44, 39), *2.0 ** np.arange(-148, 128)], dtype).view(bits)
    drawn = generator.integers(0, dtype(np.inf).view(bits), 2000, bits)
    x = np.concatenate([powers - 1, powers, powers + 1, drawn]).view(dtype)
    usual = generator.standard_normal(3000) * 10.0 ** generator.integers(-26, 18, 3000)
    short = generator.integers(-(10**7), 10**7, 2000) / 10.0 ** generator.integers(0, 12, 2000)
    x = np.concatenate([x, usual, short, np.arange(-999, 999) / 1024], dtype=dtype)
    check_cast(x, texts(*map(spelled, x)))


def test_numbers_and_text():
    check_cast(f32([0.1, 100, -np.inf, np.nan, 1e20]), texts("0.1", "100", "-INF", "NaN", "1e+20"))
    check_cast(i64([-(2**63), 2**53 + 1]), texts(str(-(2**63)), str(2**53 + 1)))
    check_cast(texts("1e-5", "+INF", "-inf", "nan", " 2 "), f32([1e-5, np.inf, -np.inf, np.nan, 2]))
    check_cast(texts(str(2**53 + 1), "100.5", "-7"), i64([2**53 + 1, 100, -7]))
    x = f64([math.pi, 5e-324, 1 / 3])
    check_cast(run(node("Cast", to=8), {"x": x})[0], x)
    for word in ("Hello", "", "1,5", "1\0"):
        fails_op("element 1, .* is not a number", "Cast", [texts("1", word)], to=1)


def test_whole_and_fractional_texts_take_turns():
    numbers = [index + 0.5 if index % 70 in (3, 4) else index for index in range(300)]
    check_op("Cast", [list(map(str, numbers))], i32(range(300)), to=6)


def test_cast_like_and_bit_cast():
    check_op("CastLike", [f32([1.5]), f16([])], f16([1.5]))
    check_op("BitCast", [f32([1, -0.0])], i32([0x3F800000, -(2**31)]), to=6)
    check_op("BitCast", [np.uint8([0, 2])], np.array([False, True]), to=9)
    fails_op("differ in width", "BitCast", [f32([1])], to=7)
    fails_op("to", "Cast", [f32([1])], to=99)


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu])
def test_bits_cast_to_bool_become_zero_or_one(dtype):
    x = np.array([0, 1, 2, 255], np.uint8).view(dtype)
    (y,) = run(node("BitCast", to=9), {"x": x})
    assert y.view(np.uint8).tolist() == [0, 1, 1, 1]
