"""Element-wise operators against NumPy in float64, or in Python's integers."""

import itertools
import math
import operator

import numpy as np
import pytest
from support import (
    DEVICE,
    bfloat16,
    check,
    check_op,
    f32,
    f64,
    fails_op,
    i64,
    node,
    random,
    run,
    steps,
)

FLOATS = {np.float32: 2e-6, np.float64: 1e-14, np.float16: 1e-3, bfloat16: 8e-3}
INTEGERS = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2.5, 30, -30, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


erfc = np.vectorize(math.erfc)

UNARY = [
    *((name, {}, getattr(np, name.lower())) for name in ("Abs", "Sign", "Floor", "Ceil", "Round")),
    *((name, {}, getattr(np, name.lower())) for name in ("Sqrt", "Exp", "Log", "Reciprocal")),
    *((name, {}, getattr(np, name.lower())) for name in ("Sin", "Cos", "Tan")),
    *((name, {}, getattr(np, name.lower())) for name in ("Sinh", "Cosh", "Tanh")),
    *((f"A{n}", {}, getattr(np, f"arc{n}")) for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
    ("Neg", {}, np.negative),
    ("Erf", {}, np.vectorize(math.erf)),
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("Sigmoid", {}, sigmoid),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Swish", {"alpha": 1.5}, lambda x: x * sigmoid(1.5 * x)),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("ThresholdedRelu", {"alpha": 0.5}, lambda x: np.where(x > 0.5, x, 0)),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.5}, lambda x: np.clip(x / 4 + 0.5, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("Shrink", {"bias": 0.25}, lambda x: np.where(abs(x) > 0.5, x - np.sign(x) / 4, 0)),
]


@pytest.mark.parametrize(("op", "attributes", "exact"), UNARY, ids=[row[0] for row in UNARY])
def test_functions_of_one_float(op, attributes, exact):
    for dtype, tolerance in FLOATS.items():
        x = np.concatenate([SPECIAL, random(70)]).astype(dtype)
        check_op(op, [x], exact(f64(x)).astype(dtype), tolerance, **attributes)


@pytest.mark.parametrize("dtype", FLOATS)
def test_gelu(dtype):
    x = (random(301) * 3).astype(dtype)
    wide, tolerance = f64(x), FLOATS[dtype]
    check_op("Gelu", [x], (wide * erfc(-wide / 2**0.5) / 2).astype(dtype), tolerance, 1e-7)
    cubic = wide * sigmoid((8 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3))
    check_op("Gelu", [x], cubic.astype(dtype), tolerance, 1e-7, approximate="tanh")


COMPARISONS = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}


def check_together(results, a, b):
    """`results` maps (operator, attribute pairs) to the expected array."""
    nodes = [node(op, "a b", f"y{at}", **dict(rest)) for at, (op, *rest) in enumerate(results)]
    outputs = [each.output[0] for each in nodes]
    check(nodes, {"a": a, "b": b}, tuple(results.values()), outputs=outputs)


@pytest.mark.parametrize("dtype", FLOATS)
def test_pairs_of_floats(dtype):
    values = np.concatenate([SPECIAL, random(30)]).astype(dtype)
    a, b = values[:, None], values
    exact = {("Add",): np.add, ("Sub",): np.subtract, ("Mul",): np.multiply, ("Div",): np.divide}
    exact |= {("Min",): np.minimum, ("Max",): np.maximum, ("Mod", ("fmod", 1)): np.fmod}
    results = {key: function(f64(a), f64(b)).astype(dtype) for key, function in exact.items()}
    check_together(results | {(op,): f(f64(a), f64(b)) for op, f in COMPARISONS.items()}, a, b)
    check_op("Pow", [a, b], np.power(f64(a), f64(b)).astype(dtype), FLOATS[dtype])


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (2, 0, 3, 1)])
def test_small_operands_are_spread_over_short_rows(order):
    x, scale, bias = random(70, 5, 3, 7), random(1, 5, 1, 1), random(1, 5, 3, 1)
    feed = {"x": x, "s": scale.transpose(order), "b": bias.transpose(order)}
    nodes = [node("Transpose", "x", "t", perm=order), node("Mul", "t s", "m"), node("Add", "m b")]
    check(nodes, feed, (x * scale + bias).transpose(order))
    check_op("Expand", [bias, x.shape], np.broadcast_to(bias, x.shape))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_quotients_of_whole_vectors_of_small_integers(dtype):
    a, b = (values.astype(dtype) for values in np.mgrid[:100, 1:65])
    check_op("Div", [a, b], a // b)


@pytest.mark.parametrize("bits", [5, 31, 47, 48, 54, 62])
def test_quotients_of_long_integers_beside_a_multiple(bits):
    generator = np.random.default_rng(bits)
    b = generator.integers(1, 2 ** generator.integers(1, bits, 999))
    a = generator.integers(1, 2**bits // b) * b + generator.integers(-1, 2, 999)
    for sign in (1, -1):
        check_op("Div", [sign * a, b], sign * (a // b))
    check_op("Div", [np.uint64(a), np.uint64(b)], np.uint64(a // b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_pairs_of_integers_wrap_and_never_trap(dtype):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits, info.max - 1, info.max]
    values = [value for value in edges if value >= info.min]
    pairs = list(itertools.product(values, repeat=2))
    exact = {
        ("Add",): operator.add,
        ("Sub",): operator.sub,
        ("Mul",): operator.mul,
        ("Div",): truncated,
        ("Mod",): lambda a, b: a % b if b else 0,
        ("Mod", ("fmod", 1)): lambda a, b: a - truncated(a, b) * b if b else 0,
        ("Min",): min,
        ("Max",): max,
        ("BitwiseAnd",): operator.and_,
        ("BitwiseOr",): operator.or_,
        ("BitwiseXor",): operator.xor,
    }
    if info.min == 0:
        exact["BitShift", ("direction", "LEFT")] = lambda a, b: a << min(b, 64)
        exact["BitShift", ("direction", "RIGHT")] = lambda a, b: a >> min(b, 64)
    results = {
        key: np.array([function(*pair) % 2**64 for pair in pairs], np.uint64).astype(dtype)
        for key, function in exact.items()
    }
    results |= {(op,): np.array([f(*pair) for pair in pairs]) for op, f in COMPARISONS.items()}
    a, b = (np.array(side, dtype) for side in zip(*pairs))
    check_together(results, a, b)
    check_op("BitwiseNot", [a], ~a)
    check_op("Abs", [a], np.abs(a))
    check_op("Sign", [a], np.sign(a))
    check_op("Where", [a < b, a, b], np.minimum(a, b))


@pytest.mark.parametrize("exponent", [2, 3, 4, 5, 1, 0, -1, -2, 0.5, -0.5, 1.7])
def test_constant_powers(exponent):
    x = f32([0, 1, np.inf, np.nan, *random(40)])
    check_op("Pow", [x, f32(exponent)], f32(f64(x) ** float(f32(exponent))), 3e-7, constant=[1])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("exponent", [1, 2, 3, 4, -1, -2, -3, 0, 0.5, -0.5, 1.5, np.inf, np.nan])
@pytest.mark.parametrize("constant", [[], [1]])
def test_powers_of_special_values_are_those_of_c(dtype, exponent, constant):
    limits = np.finfo(dtype)
    x = np.array(
        [0, 1, 4, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal], dtype
    )
    x = np.concatenate([x, -x])
    # An array of exponents keeps NumPy from shortcuts of its own.
    with np.errstate(all="ignore"):
        expected = np.power(np.longdouble(x), np.full(len(x), exponent, np.longdouble)).astype(
            dtype
        )
    inputs = [x, np.array(exponent, dtype)]
    y = check_op(
        "Pow", inputs, expected, 2 * limits.eps, limits.smallest_subnormal, constant=constant
    )
    assert (np.signbit(y) == np.signbit(expected))[~np.isnan(y)].all()


def test_powers_over_the_whole_range():
    x = f32(np.exp(random(5000) * 20))
    y = f32(random(5000, seed=1) * 40 / np.log(f64(x)))
    check_op("Pow", [x, y], f32(f64(x) ** f64(y)), 2e-7, 2e-45)
    check_op("Pow", [-x, np.round(y)], f32(f64(-x) ** np.round(f64(y))), 2e-7, 2e-45)


def test_powers_of_mixed_types():
    check_op("Pow", [i64([3, -1, 2, 0]), i64([39, -3, -1, 0])], i64([3**39, -1, 0, 1]))
    check_op("Pow", [i64([9, 2]), f32([0.5, 40])], i64([3, 2**40]))
    check_op("Pow", [f32([-1]), i64([2**24 + 1])], f32([-1]))


def test_truth_values():
    a, b = random(3, 70, dtype=bool), random(70, dtype=bool)
    check_together({("And",): a & b, ("Or",): a | b, ("Xor",): a ^ b, ("Equal",): a == b}, a, b)
    check_op("Not", [a], ~a)
    x = f32(SPECIAL * 3)
    check_op("IsNaN", [x], np.isnan(x))
    for positive, negative in itertools.product([0, 1], repeat=2):
        found = (x == np.inf) & bool(positive) | (x == -np.inf) & bool(negative)
        check_op("IsInf", [x], found, detect_positive=positive, detect_negative=negative)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_every_half_is_compared_on_its_bits(dtype):
    x = np.arange(1 << 16).astype(np.uint16).view(dtype)
    check_op("IsNaN", [x], np.isnan(f32(x)))
    check_op("Sign", [x], np.sign(f32(x)).astype(dtype))
    check_op("Equal", [x, -x], f32(x) == 0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_bytes_are_selected_by_any_true_byte(dtype):
    a, b = np.arange(256).astype(dtype).reshape(2, 1, 128)[..., :77]
    truths = np.array([0, 1, 2, 255, 0] * 77, np.uint8).reshape(5, 77)
    for chosen in (truths, truths[:, :1]):
        check_op("Where", [chosen.view(bool), a, b], np.where(chosen != 0, a, b))
    nodes = [node("Less", "b a", "c"), node("Where", "c a zero")]
    check(nodes, {"a": a, "b": b}, np.where(b < a, a, 0), constants={"zero": dtype(0)})


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("limit", [0.0, 2.5, 3.0, 1e6])
def test_shrink_keeps_large_integers_exact(dtype, limit):
    info = np.iinfo(dtype)
    values = [n for n in [info.min, info.min + 1, *range(-4, 5), info.max - 1] if n >= info.min]
    kept = [n if abs(n) > limit else 0 for n in values]
    check_op("Shrink", [np.array(values * 4, dtype)], np.array(kept * 4, dtype), lambd=limit)


def test_strings_and_complex_numbers_are_compared_and_selected():
    a, b = np.array([["a"], [""], ["a\0b"]], object), np.array(["a", ""], object)
    check_op("Equal", [a, b], a == b)
    condition = np.array([True, False])
    check_op("Where", [condition, a, b], np.where(condition, a, b))
    z = np.complex64([[1j], [2]])
    check_op("Where", [condition, z, -z], np.where(condition, z, -z))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((), ()),
        ((0, 3), (3,)),
        ((999, 3), (3,)),
        ((999, 3), (999, 1)),
        ((2, 37, 40, 50), (37, 1, 1)),
    ],
)
def test_broadcasting(first, second):
    a, b = random(*first), random(*second, seed=1)
    check_op("Sub", [a, b], np.asarray(a - b))
    check_op("PRelu", [a, b], np.where(a < 0, a * b, a))


def test_fusing_a_chain_changes_no_bit():
    x, mean, scale = random(2, 24, 9, 11), random(24, 1, 1), random(24, 1, 1, seed=1)
    nodes = [
        node("Sub", "x mean", "a"),
        node("Mul", "a scale", "b"),
        node("Add", "mean b", "c"),
        node("Sigmoid", "c", "d"),
        node("Mul", "c d", "e"),
        node("HardSigmoid", "e", "f"),
        node("Mul", "f e"),
    ]
    feed = {"x": x, "mean": mean, "scale": scale}
    assert len(steps(nodes, feed)) == 1
    assert run(nodes, feed)[0].tobytes() == run(nodes, feed, optimize=False)[0].tobytes()


def test_invalid_nodes_are_refused():
    fails_op("broadcast", "Add", [random(2, 3), random(4)])
    fails_op("slope", "PRelu", [random(3), random(2, 3)])
    fails_op("approximate", "Gelu", [random(3)], approximate="fast")
    fails_op("direction", "BitShift", [np.uint8([1]), np.uint8([1])], direction="UP")


def test_joined_gates_keep_the_bits_of_their_steps():
    nodes = [node("Sigmoid", "a", "s"), node("Tanh", "b", "t"), node("Mul", "t s", "y")]
    feed = {"a": random(1001) * 9, "b": random(1001, seed=1) * 4}
    expected = np.tanh(feed["b"].astype(float)) / (1 + np.exp(-feed["a"].astype(float)))
    (y,) = check(nodes, feed, expected.astype(np.float32), 2e-6)
    gate, proposal = run(nodes, feed, outputs="s t", **DEVICE)
    assert (y == gate * proposal).all()
