"""ONNX Runtime's formats for weights of a few bits, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from microsoft import codes, compare, model_of
from support import check, f32, fails, i32, i64, node, random, steps

GATHER = "GatherBlockQuantized"


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gathering_rows_of_bytes(bits, has_zeros, dtype):
    zeros = codes(6, 2, -(-3 * bits // 8), seed=1) if has_zeros else None
    rows = i64([[5, 0, 6], [-2, 5, -7]])
    inputs = [codes(6, 2, 6 * bits), rows, random(6, 2, 3, dtype=dtype), zeros]
    compare(GATHER, inputs, bits=bits, block_size=16, quantize_axis=2)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("gather_axis", [0, 1, -1])
@pytest.mark.parametrize("quantize_axis", [0, 1, -1])
def test_gathering_along_any_axis(dtype, gather_axis, quantize_axis):
    shape = [19, 33, 40]
    table = (codes(*shape) >> 4).view(dtype)
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    inputs = [table, i32([18, -1, 0]), random(*shape), (codes(*shape) >> 4).view(dtype)]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    for given in inputs, [*inputs[:3], None]:
        compare(GATHER, given, constant=(0, 2, 3), block_size=16, **axes)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("block", "scales"), [(16, (5, 38)), (0, (5, 1)), (0, (1, 1))])
def test_gathering_small_floats(dtype, block, scales):
    inputs = [random(5, 600, dtype=dtype), i64([4, 1]), random(*scales)]
    compare(GATHER, inputs, constant=(0, 2), block_size=block)


def test_scales_that_do_not_fit_are_refused():
    fails("shape", *model_of(GATHER, [codes(6, 32), i64([1]), random(6, 3)], block_size=16))


def test_embeddings_that_are_tied_to_the_output_layer():
    constants = {"w": codes(10, 2, 16), "s": random(10, 2), "shape": i64([10, 32])}
    sizes = {"bits": 4, "block_size": 32}
    nodes = [
        node("Reshape", "w shape", "table"),
        node(f"com.microsoft.{GATHER}", "table ids s", "x", **sizes),
        node("com.microsoft.MatMulNBits", "x w s", "y", K=64, N=10, **sizes),
    ]
    halves = np.stack([constants["w"] & 15, constants["w"] >> 4], -1).reshape(10, 2, 32)
    table = ((f32(halves) - 8) * constants["s"][..., None]).reshape(10, 64)
    check(
        nodes,
        {"ids": i64([[3, 9]])},
        table[None, [3, 9]] @ table.T,
        1e-4,
        1e-3,
        constants=constants,
    )


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("k", "n", "block"), [(64, 6, 16), (37, 5, 32), (300, 7, 256)])
def test_bitsandbytes(kind, k, n, block):
    weights = [codes(-(-k * n // 2)), random(-(-k * n // block))]
    attributes = {"K": k, "N": n, "block_size": block, "quant_type": kind}
    compare("MatMulBnb4", [random(2, 3, k), *weights], constant=(1, 2), **attributes)
    (b,) = compare("MatMulBnb4", [f32(np.eye(k)), *weights], **attributes)
    # With transB = 0, ONNX Runtime does not compute what its schema says.
    a = random(3, n)
    check(*model_of("MatMulBnb4", [a, *weights], transB=0, **attributes), a @ b.T, 1e-4, 2e-5)


@pytest.mark.parametrize("zeros", [None, codes(6, 4) >> 4])
@pytest.mark.parametrize("order", ["shuffled", "uneven", "an input"])
def test_rows_in_the_order_of_their_activations(zeros, order):
    groups = np.random.default_rng(0).permutation(64) // (19 if order == "uneven" else 16)
    inputs = [random(3, 64), codes(6, 4, 8), random(6, 4) / 8, None, i32(groups), random(6)]
    keywords = {"K": 64, "N": 6, "block_size": 16, "bits": 4}
    keywords["constant"] = (1, 2, 3) if order == "an input" else (1, 2, 3, 4)
    inputs[3] = None if zeros is None else f32(zeros)
    (y,) = compare("MatMulNBits", inputs, **keywords)
    if zeros is not None:  # ONNX Runtime ignores packed zero points here
        inputs[3] = zeros[:, ::2] | zeros[:, 1::2] << 4
        check(*model_of("MatMulNBits", inputs, **keywords), y, 1e-4, 2e-5)
    if order == "shuffled":  # the weights stay as small as they are
        assert len(steps(*model_of("MatMulNBits", inputs[:5], **keywords))) == 2


def test_a_block_that_does_not_exist_is_refused():
    inputs = [random(3, 16), codes(6, 1, 8), random(6), None, i32([0] * 15 + [1])]
    sizes = {"K": 16, "N": 6, "block_size": 16}
    fails("block 1", *model_of("MatMulNBits", inputs, constant=(1, 4), **sizes))
