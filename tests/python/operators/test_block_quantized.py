"""MatMulNBits, whose weights stay packed, against the product with its weights in float64."""

import numpy as np
import pytest
from support import check, f32, fails, node, random, steps


def pack(codes, bits):
    """Along the last axis, with the first code in the low bits."""
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)])
    parts = codes.reshape(*codes.shape[:-1], codes.shape[-1] // per_byte, per_byte)
    return (parts << bits * np.arange(per_byte)).sum(-1).astype(np.uint8)


def coded_weights(depth, columns, bits, block, zeros, dtype):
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
def test_products_with_coded_weights(bits, rows, depth, columns, block, zeros, dtype):
    inputs, weights = coded_weights(depth, columns, bits, block, zeros, dtype)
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


def test_coded_weights_must_fit_their_attributes():
    inputs, _ = coded_weights(64, 8, 4, 32, "packed", np.float32)
    for message, depth, columns, attributes in [
        ("weights have shape", 64, 9, {"block_size": 32}),
        ("scales have shape", 64, 8, {"block_size": 64}),
        ("bits must be", 64, 8, {"block_size": 32, "bits": 3}),
        ("K and N", -64, -8, {"block_size": 32}),
        ("but K is 60", 60, 8, {"block_size": 32}),
    ]:
        model = product(["x", *inputs], depth, columns, **attributes)
        fails(message, model, {"x": f32(np.ones((2, 64)))}, constants=inputs)
