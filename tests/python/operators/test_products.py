"""MatMul and Gemm: shapes, strides, types, packed weights and fused chains."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from support import (
    BUILD,
    assert_same,
    bfloat16,
    check,
    check_op,
    f32,
    fails_op,
    i64,
    instruction_sets,
    node,
    random,
    run,
    steps,
)


def product(a, b):
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7,), (7,)),
        ((70,), (2, 70, 5)),
        ((3, 9, 70), (70,)),
        ((1, 900), (900, 301)),
        ((2, 33), (1, 33, 17)),
        ((301, 900), (900, 2)),
        ((2, 61, 801), (801, 83)),
        ((3, 1, 15, 20), (4, 20, 35)),
        ((15, 20), (4, 20, 35)),
        ((50, 3, 4), (50, 4, 5)),
        ((3, 0), (0, 5)),
        ((2, 0, 4), (4, 5)),
    ],
)
def test_shapes(a, b, constant):
    a, b = random(*a), random(*b, seed=1)
    check_op("MatMul", [a, b], f32(product(a, b)), atol=3e-4, constant=constant)


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize(
    ("dtype", "rtol"),
    [(np.float16, 1e-3), (bfloat16, 8e-3), (np.float64, 1e-12), (np.int32, 0), (np.uint64, 0)],
)
def test_types(dtype, rtol, rows, constant):
    a, b, c = (random(*shape, dtype=dtype) for shape in [(rows, 45), (45, 37), (37,)])
    wide = product(a, b)
    check_op("MatMul", [a, b], wide.astype(dtype), rtol, rtol, constant=constant)
    for alpha, beta in [(1.0, 1.0), (2.0, 3.0)]:
        expected = (alpha * wide + beta * c.astype(np.float64)).astype(dtype)
        check_op("Gemm", [a, b, c], expected, rtol, rtol, constant=constant, alpha=alpha, beta=beta)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 3, 2), (12, 12, 12), (5, 7, 9)])
@pytest.mark.parametrize("equation", ["bij,bjk->bik", "bji,bjk->bik", "bij,bkj->bik"])
def test_tiny_matrices_of_any_strides_keep_to_their_own_terms(sizes, equation):
    lengths = dict(zip("bijk", (9, *sizes)))
    a, b = (random(*map(lengths.get, labels)) for labels in equation[:7].split(","))
    a[1, 0, 0], b[2, -1, -1] = np.nan, np.inf
    expected = f32(np.einsum(equation, a.astype(np.float64), b))
    check_op("Einsum", [a, b], expected, atol=1e-5, equation=equation)


@pytest.mark.parametrize(
    ("k", "columns"), [(1, 1), (3, 3), (2, 7), (8, 1), (5, 8), (1, 70), (19, 1), (7, 12), (17, 23)]
)
@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_short_rows_keep_to_their_own_terms(k, columns, constant):
    for rows in (13, 4003):
        a, b, c = random(rows, k), random(columns, k, seed=1), random(columns)
        a[7, 0] = np.nan
        expected = f32(np.float64(a) @ b.T + c)
        check_op("Gemm", [a, b, c], expected, 1e-5, 1e-5, constant=constant, transB=1)
        check_op("Gemm", [a, b.T.copy(), c], expected, 1e-5, 1e-5, constant=constant)


@pytest.mark.parametrize("sizes", [(1, 17, 1), (5, 3, 17), (30, 384, 4), (64, 9, 31), (3, 1900, 3)])
def test_batches_of_small_matrices(sizes):
    rows, k, columns = sizes
    a, b = random(7, rows, k, dtype=np.int32), random(7, k, columns, dtype=np.int32)
    check_op("MatMul", [f32(a), f32(b)], f32(a @ b))


def test_integers_do_not_pass_through_floats():
    a, b = i64([[2**31 + 1, 1]]), i64([[2**31 + 1], [1]])
    check_op("MatMul", [a, b], a @ b)
    check_op("Gemm", [a, b, i64(5)], -(a @ b) + 5, alpha=-1.0)


@pytest.mark.parametrize("rows", [1, 23])
@pytest.mark.parametrize("addend", [None, (), (41,), (23, 1), (23, 41)])
def test_gemm_transposes_and_addends(rows, addend):
    a, b = random(rows, 30), random(30, 41)
    c = None if addend is None else random(*(rows if size == 23 else size for size in addend))
    expected = f32(product(a, b) + (0 if c is None else c))
    for flip_a, flip_b, constant in itertools.product((0, 1), (0, 1), [(), (1, 2)]):
        inputs = [a.T if flip_a else a, b.T if flip_b else b, c]
        check_op(
            "Gemm", inputs, expected, atol=2e-5, constant=constant, transA=flip_a, transB=flip_b
        )


def test_a_beta_of_zero_ignores_the_addend():
    check_op("Gemm", [f32([[2]]), f32([[3]]), f32([np.nan])], f32([[6]]), beta=0.0)


def test_transposed_operands_are_not_copied():
    a, b = random(2, 19, 3, 24), random(2, 33, 3, 24)
    nodes = [
        node("Transpose", "a", "p", perm=[0, 2, 1, 3]),
        node("Transpose", "b", "q", perm=[0, 2, 3, 1]),
        node("MatMul", "p q"),
    ]
    expected = product(a.transpose(0, 2, 1, 3), b.transpose(0, 2, 3, 1))
    check(nodes, {"a": a, "b": b}, f32(expected), atol=2e-5)
    assert [step.op for step in steps(nodes, {"a": a, "b": b})] == ["MatMul"]


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize(
    ("a", "b"), [((2, 21, 40), (40, 50)), ((3, 21, 40), (3, 40, 50)), ((1, 1, 40), (1, 40, 50))]
)
def test_the_chain_after_a_product_is_fused(a, b, activation):
    inputs = {"a": random(*a), "b": random(*b), "bias": random(50), "skip": random(*a[:-1], 50)}
    nodes = [
        node("MatMul", "a b", "p"),
        node("Add", "bias p", "q"),
        node("Add", "q skip", "r"),
        node(activation, "r"),
    ]
    total = product(inputs["a"], inputs["b"]) + inputs["bias"] + inputs["skip"]
    check(nodes, inputs, f32(np.tanh(total) if activation == "Tanh" else total.clip(0)), atol=3e-5)
    assert len(steps(nodes, inputs)) == 1


def test_one_weight_serves_plain_and_transposed():
    x, w = random(5, 20), random(20, 20)
    nodes = [node("MatMul", "x w", "p"), node("Gemm", "p w", "q", transB=1), node("MatMul", "q w")]
    check(nodes, {"x": x}, f32(product(x, w) @ w.T @ w), atol=1e-3, constants={"w": w})


def test_shapes_that_do_not_fit():
    fails_op("cannot be multiplied", "MatMul", [random(2, 3), random(4, 5)], constant=[1])
    fails_op("broadcast", "MatMul", [random(2, 2, 3), random(3, 3, 5)])
    fails_op("rank", "MatMul", [f32(1), random(1)])
    fails_op("broadcast", "Gemm", [random(1, 3), random(3, 5), random(2, 5)])


@pytest.mark.parametrize(
    ("op", "x", "weights"),
    [
        ("MatMul", (1, 33), (33, 50)),
        ("MatMul", (2, 31, 901), (901, 70)),
        ("Conv", (1, 17, 9, 11), (40, 17, 3, 2)),
        ("Conv", (2, 32, 50), (16, 32, 1)),
        ("ConvTranspose", (1, 19, 5, 6), (19, 16, 2, 2)),
    ],
)
def test_bf16_precision_rounds_the_operands_and_nothing_else(op, x, weights):
    """Or does not round at all, on a processor that would gain nothing by it."""
    x, weights = random(*x), random(*weights)

    def compute(x, weights, **options):
        return run(node(op, "x w"), {"x": x}, constants={"w": weights}, **options)[0]

    actual = compute(x, weights, precision="bf16")
    rounded = compute(f32(x.astype(bfloat16)), f32(weights.astype(bfloat16)))
    cache = BUILD / "CMakeCache.txt"  # a bundle of binaries for a GPU has none
    is_emulated = cache.exists() and "ONNXRUN_EMULATE_AVX512:BOOL=ON" in cache.read_text()
    is_native = is_emulated or "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    np.testing.assert_allclose(actual, rounded if is_native else compute(x, weights), atol=3e-4)


@pytest.mark.parametrize("rows", [1, 8, 9, 23, 150])
@pytest.mark.parametrize(("depth", "columns"), [(50, 97), (769, 130), (1700, 600)])
def test_large_weights_serve_rows_features_and_columns_of_any_size(rows, depth, columns):
    """Where the processor suits paired products, these take them, in one to three slices."""
    sizes = [np.logspace(-6, 6, count) for count in (rows, depth, columns)]
    a = f32(random(rows, depth) * sizes[0][:, None] * sizes[1])
    b = f32(random(depth, columns) / sizes[1][:, None] * sizes[2])
    a[3::7] = 0
    a[2::9, depth // 3] = np.inf
    a[2::18, -1] = -np.inf
    a[4::11, 0] = np.nan
    units = f32(1 / (sizes[0][:, None] * sizes[2] * depth**0.5))
    nodes = [node("MatMul", "a b", "t"), node("Mul", "t units")]
    with np.errstate(invalid="ignore"):
        expected = f32(product(a, b) * units)
    (y,) = check(nodes, {"a": a}, expected, atol=2e-5, constants={"b": b, "units": units})
    assert not y[np.all(a == 0, axis=1)].any()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float16, 0.1)])
@pytest.mark.parametrize("rows", [2, 45])
def test_large_weights_with_a_transposed_input_and_a_chain(rows, dtype, tolerance):
    shapes = [(900, rows), (110, 900), (110,), (rows, 110)]
    a, b, c, d = (random(*shape, dtype=dtype) for shape in shapes)
    nodes = [node("Gemm", "a b c", "t", transA=1, transB=1), node("Add", "t d", "u")]
    expected = np.maximum(product(a.T, b.T) + c + d, 0).astype(dtype)
    inputs, constants = {"a": a, "d": d}, {"b": b, "c": c}
    check([*nodes, node("Relu", "u")], inputs, expected, atol=tolerance, constants=constants)


def test_weights_with_structure_or_whole_numbers_stay_exact():
    a = f32(random(9, 128) * np.logspace(-9, 9, 128))
    check_op("MatMul", [a, np.eye(128, dtype=np.float32)[::-1] / 2], a[:, ::-1] / 2, constant=[1])
    a, signs = np.round(random(9, 128) * 20000), np.sign(random(128, 128))
    check_op("MatMul", [a, signs], f32(product(a, signs)), constant=[1])
    # One feature passes through beside a dense layer, and must not leak into it.
    a, b = random(9, 128), random(128, 128)
    a[:, 0], b[0], b[:, 0], b[0, 0] = 2.0**60, 0, 0, 1
    check_op("MatMul", [a, b], f32(product(a, b)), atol=1e-4, constant=[1])


def hard_operands(kind):
    a, b = random(40, 768), random(768, 192) / 30
    match kind:
        case "outlying features":
            a[:, [3, 100, 101]] *= 1e4
        case "positive inputs":
            a = np.abs(a)
        case "positive inputs and weights":
            a, b = np.abs(a), np.abs(b)
        case "common offset":
            a, b = a + 1000, b - b.mean(axis=0)
        case "one-hot inputs":
            a = np.eye(40, 768, dtype=np.float32)
        case "whole inputs":
            a = np.round(a * 100)
        case "pruned weights":
            b[np.abs(b) < 0.02] = 0
        case "dead features and outputs":
            b[::5], b[:, ::7], a[:, ::5] = 0, 0, 1e30
    return a, b


@pytest.mark.parametrize(
    "kind",
    [
        "normal",
        "outlying features",
        "positive inputs",
        "positive inputs and weights",
        "common offset",
        "one-hot inputs",
        "whole inputs",
        "pruned weights",
        "dead features and outputs",
    ],
)
def test_optimised_products_round_at_most_a_few_times_worse(kind):
    a, b = hard_operands(kind)
    exact = product(a, b)

    def error(optimize):
        (y,) = run(node("MatMul", "a b"), {"a": a}, constants={"b": b}, optimize=optimize)
        assert not y[exact == 0].any()
        return np.sqrt(np.mean((y - exact) ** 2) / np.mean(exact**2))

    # A plain product of one-hot inputs is exact.
    assert error(True) <= max(3 * error(False), 1e-6)


@pytest.mark.parametrize("share", [0.002, 0.05])
def test_a_pruned_weight_shuts_out_a_huge_feature(share):
    a, b = hard_operands("normal")
    b[np.random.default_rng(0).random(b.shape) < share] = 0
    b[3, :5], a[:, 3] = 0, 1e9
    (y,) = run(node("MatMul", "a b"), {"a": a}, constants={"b": b})
    np.testing.assert_allclose(y[:, :5], product(a, b)[:, :5], atol=1e-4)


def in_large_model(a, b, **keywords):
    """Only weights that cannot all stay in cache are stored as halves."""
    nodes = [node("Gemm", "a b c", "t"), node("Relu", "t"), node("Gather", "table place", "z")]
    constants = {"b": b, "c": b[0], "table": np.zeros(1 << 24, np.uint8)}
    return nodes, {"a": a, "place": i64(0)}, {"constants": constants, "outputs": "y z", **keywords}


@pytest.mark.parametrize(
    ("stored", "dtype", "rows", "depth", "columns"),
    [
        (np.float16, np.float32, 1, 1000, 205),
        (bfloat16, np.float32, 2, 70, 303),
        (np.float16, np.float32, 4, 800, 100),
        (bfloat16, np.float32, 21, 1600, 141),
        (np.float16, np.float32, 7, 30, 333),
        (np.float16, np.float16, 2, 800, 97),
        (bfloat16, bfloat16, 9, 50, 97),
    ],
)
def test_weights_that_fit_halves_lose_nothing(stored, dtype, rows, depth, columns):
    b = random(depth, columns) * np.logspace(-6, 1, depth)[:, None]
    b[3], b[:, 5] = 0, 0
    a, b = random(rows, depth, dtype=dtype), b.astype(stored).astype(dtype)
    nodes, inputs, keywords = in_large_model(a, b)
    expected = np.maximum(product(a, b) + b[0], 0).astype(dtype), np.uint8(0)
    check(nodes, inputs, expected, 0 if dtype == np.float32 else 8e-3, 5e-4, **keywords)
    if instruction_sets()[0] != "generic":
        assert "16-bit" in steps(nodes, inputs, **keywords)[0].kernel


def test_one_weight_that_does_not_fit_keeps_the_matrix_wide():
    b = f32(random(300, 7, dtype=np.float16))
    b[-1, -1] = 1 + 2**-20
    nodes, inputs, keywords = in_large_model(np.eye(300, dtype=np.float32), b)
    assert_same(run(nodes, inputs, **keywords)[0], np.maximum(b + b[0], 0))


@pytest.mark.parametrize("shape", [(5,), (2, 7, 5), (2, 3, 20, 5)])
@pytest.mark.parametrize("flips", [0, 1])
def test_gemm_of_any_rank(shape, flips):
    a, b = random(*shape), random(5, 9)
    flipped = a.swapaxes(-1, -2).copy() if flips and a.ndim > 1 else a
    for c in random(9), random(*shape[:-1], 1):
        for constant in (), (1, 2):
            close = {"rtol": 1e-5, "atol": 1e-5, "constant": constant, "transA": flips}
            check_op("Gemm", [flipped, b, c], a @ b + c, **close)
            check_op("Gemm", [flipped, b, c], 2 * (a @ b) + c, alpha=2.0, **close)


@pytest.mark.parametrize("rows", [3, 5])
@pytest.mark.parametrize(("k", "columns"), [(64, 301), (13, 3), (900, 40)])
def test_a_few_rows_times_a_matrix_that_lies_by_columns(rows, k, columns):
    inputs = {"a": random(2, rows, k), "b": random(2, columns, k), "c": random(columns)}
    nodes = [
        node("Transpose", "b", "t", perm=[0, 2, 1]),
        node("MatMul", "a t", "p"),
        node("Add", "p c", "y"),
    ]
    expected = product(inputs["a"], inputs["b"].swapaxes(1, 2)) + inputs["c"]
    check(nodes, inputs, f32(expected), atol=2e-4)
