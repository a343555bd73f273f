"""MatMulNBits, whose weights stay packed, against the product with its weights in float64."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, check, f32, fails, instruction_sets, node, random, run, steps


def pack(codes, bits):
    """Along the last axis, with the first code in the low bits."""
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)])
    parts = codes.reshape(*codes.shape[:-1], codes.shape[-1] // per_byte, per_byte)
    return (parts << bits * np.arange(per_byte)).sum(-1).astype(np.uint8)


def block_weights(depth, columns, bits, block, zeros, dtype):
    generator = np.random.default_rng([depth, columns, bits])
    shape = (columns, -(-depth // block))
    codes = generator.integers(0, 2**bits, (*shape, block))
    inputs = {"codes": pack(codes, bits), "scales": (random(*shape) / 2**bits).astype(dtype)}
    origins = np.full(shape, 2 ** (bits - 1))
    if zeros == "packed":
        origins = generator.integers(0, 2**bits, shape)
        inputs["zeros"] = pack(origins, bits)
    elif zeros == "floats":
        origins = inputs["zeros"] = generator.uniform(0, 2**bits, shape).astype(dtype)
    weights = (codes - np.float64(origins)[..., None]) * np.float64(inputs["scales"])[..., None]
    return inputs, weights.reshape(columns, shape[1] * block)[:, :depth]


def product(names, depth, columns, **attributes):
    return node("com.microsoft.MatMulNBits", names, "p", K=depth, N=columns, **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block", "zeros", "dtype"),
    [
        ((), 64, 64, 32, None, np.float32),
        ((1, 1), 1600, 1000, 32, "packed", np.float32),
        ((3,), 1000, 43, 16, "floats", np.float32),
        ((2,), 1300, 70, 128, "packed", np.float16),
        ((2, 3), 900, 37, 64, "packed", np.float32),
        ((70,), 1030, 90, 512, None, np.float32),
        ((19,), 80, 5, 16, "floats", np.float16),
        ((5,), 0, 3, 32, None, np.float32),
    ],
)
def test_products_with_block_weights(bits, rows, depth, columns, block, zeros, dtype):
    inputs, weights = block_weights(depth, columns, bits, block, zeros, dtype)
    feed = {"x": random(*rows, depth, dtype=dtype), "bias": random(columns, dtype=dtype)}
    nodes = [
        product(["x", *inputs], depth, columns, bits=bits, block_size=block),
        node("Add", "p bias", "q"),
        node("Relu", "q"),
    ]
    expected = np.maximum(np.float64(feed["x"]) @ weights.T + feed["bias"], 0)
    tolerance = (2e-6 if dtype == np.float32 else 1e-3) * max(expected.max(), 1)
    check(nodes, feed, expected.astype(dtype), atol=tolerance, constants=inputs)
    check(nodes, feed | inputs, expected.astype(dtype), atol=tolerance)
    (only,) = steps(nodes, feed, constants=inputs)
    assert only.kernel.endswith("block-quantised weights")


def rounded_by_chunks(x):
    """To int8, with a scale for each 32 elements of a row."""
    chunks = np.pad(f32(x), [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    scales = np.maximum(np.abs(chunks).max(-1, keepdims=True) / f32(127), f32(2.0**-126))
    return (np.round(chunks * (1 / scales)) * np.float64(scales)).reshape(len(x), -1)[
        :, : x.shape[1]
    ]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block", "zeros"),
    [
        (1, 1600, 200, 32, None),
        (3, 1000, 43, 64, "floats"),
        (15, 900, 37, 128, "packed"),
        (70, 1030, 90, 32, "packed"),
        (20, 4200, 40, 32, None),
    ],
)
def test_accuracy_level_four_rounds_the_inputs_to_bytes(bits, rows, depth, columns, block, zeros):
    inputs, weights = block_weights(depth, columns, bits, block, zeros, np.float32)
    x = f32(random(rows, depth) * np.logspace(-3, 3, depth))
    x[0, :64] = 0
    model = product(["x", *inputs], depth, columns, bits=bits, block_size=block, accuracy_level=4)
    terms = np.abs(np.float64(x)) @ np.abs(weights.T)
    for options in [{"optimize": False}, *({"instruction_set": isa} for isa in instruction_sets())]:
        (only,) = steps(model, {"x": x}, constants=inputs, **options)
        rounds = only.kernel.startswith("int8")
        assert rounds or options.get("instruction_set") != "avx2"
        assert not rounds or "optimize" not in options
        (y,) = run(model, {"x": x}, constants=inputs, threads=1, **options)
        assert (
            np.abs(y - (rounded_by_chunks(x) if rounds else np.float64(x)) @ weights.T)
            < 2e-6 * terms
        ).all()
        assert_same(run(model, {"x": x}, constants=inputs, threads=3, **options)[0], y)


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "floats"), (8, "packed")])
@pytest.mark.parametrize("kind", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_row_has_the_same_bits_among_few_and_many(bits, zeros, kind):
    """The scales are stored in the narrowest type that holds them."""
    inputs, _ = block_weights(736, 150, bits, 32, zeros, np.float32)
    inputs["scales"] = f32(inputs["scales"].astype(kind))
    model = product(["x", *inputs], 736, 150, bits=bits, block_size=32, accuracy_level=4)
    x = random(21, 736)
    (many,) = run(model, {"x": x}, constants=inputs)
    if steps(model, {"x": x}, constants=inputs)[0].kernel.startswith("int8"):
        for rows in 1, 2, 7, 8:
            assert_same(run(model, {"x": x[:rows]}, constants=inputs)[0], many[:rows])
    expected = run(model, {"x": x} | inputs)[0]
    assert_same(many, expected, atol=0.02 * abs(expected).max())


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "form", "depth", "block", "dtype"),
    [
        (ml_dtypes.int4, "MatMul", 128, 32, np.float32),
        (ml_dtypes.uint4, "Transpose", 100, 32, np.float32),
        (ml_dtypes.int4, "Gemm", 70, 16, np.float16),
        (np.int8, "MatMul", 150, 64, np.float32),
        (np.uint8, "Gemm", 96, 32, np.float32),
        (ml_dtypes.int2, "MatMul", 80, 16, np.float32),
    ],
)
def test_dequantized_blocks_stay_quantized(kind, form, depth, block, dtype, has_zeros):
    generator, limits = np.random.default_rng(0), ml_dtypes.iinfo(kind)
    shape = (-(-depth // block), 37)
    codes = generator.integers(limits.min, limits.max + 1, (depth, 37))
    zeros = generator.integers(limits.min, limits.max + 1, shape) * has_zeros
    scales = (random(*shape) / 2**limits.bits).astype(dtype)
    weights = (codes - zeros.repeat(block, 0)[:depth]) * np.float64(scales).repeat(block, 0)[:depth]
    stored = {"w": codes.astype(kind), "s": scales} | (
        {"z": zeros.astype(kind)} if has_zeros else {}
    )
    stored = {name: x if form == "MatMul" else x.T.copy() for name, x in stored.items()}
    nodes = [
        node("DequantizeLinear", list(stored), "b", axis=int(form != "MatMul"), block_size=block)
    ]
    nodes += {
        "MatMul": [node("MatMul", "x b", "p"), node("Add", "p bias")],
        "Transpose": [
            node("Transpose", "b", "t"),
            node("MatMul", "x t", "p"),
            node("Add", "p bias"),
        ],
        "Gemm": [node("Gemm", "x b bias", transB=1)],
    }[form]
    feed = {"x": random(5, depth, dtype=dtype), "bias": random(37, dtype=dtype)}
    expected = np.float64(feed["x"]) @ weights + feed["bias"]
    tolerance = 1e-5 if dtype == np.float32 else 2e-2
    check(nodes, feed, expected.astype(dtype), atol=tolerance, constants=stored)
    kernels = [step.kernel for step in steps(nodes, feed, constants=stored)]
    assert "f32 GEMM, block-quantised weights" in kernels


def test_blocks_along_the_columns_become_floats():
    stored = {"w": np.arange(2048).reshape(32, 64).astype(np.int8), "s": random(32, 2)}
    nodes = [node("DequantizeLinear", "w s", "b", axis=1, block_size=32), node("MatMul", "x b")]
    x = random(3, 32)
    expected = f32(np.float64(x) @ (stored["w"] * stored["s"].repeat(32, 1)))
    check(nodes, {"x": x}, expected, atol=1e-3, constants=stored)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_stays_so_in_bytes(value):
    inputs, _ = block_weights(96, 20, 4, 32, None, np.float32)
    x = random(2, 96)
    x[1, 45] = value
    (y,) = run(
        product(["x", *inputs], 96, 20, block_size=32, accuracy_level=4), {"x": x}, constants=inputs
    )
    assert np.isfinite(y[0]).all() and not np.isfinite(y[1]).any()


def test_block_weights_must_fit_their_attributes():
    inputs, _ = block_weights(64, 8, 4, 32, "packed", np.float32)
    for message, depth, columns, attributes in [
        ("weights have shape", 64, 9, {"block_size": 32}),
        ("scales have shape", 64, 8, {"block_size": 64}),
        ("bits must be", 64, 8, {"block_size": 32, "bits": 3}),
        ("K and N", -64, -8, {"block_size": 32}),
        ("but K is 60", 60, 8, {"block_size": 32}),
    ]:
        model = product(["x", *inputs], depth, columns, **attributes)
        fails(message, model, {"x": f32(np.ones((2, 64)))}, constants=inputs)
