"""The operators of ONNX Runtime's own domain, against ONNX Runtime, which defines them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import check, check_op, f32, fails, i32, i64, make_model, node, random, run

onnxruntime = pytest.importorskip("onnxruntime")


def compare(op, inputs, outputs="y", **attributes):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feed = {name: value for name, value in zip(names, inputs) if name}
    op = op if op == "SimplifiedLayerNormalization" else f"com.microsoft.{op}"
    model = make_model(node(op, names, outputs, **attributes), feed, opset=17)
    model.ir_version = 9
    for output in model.graph.output:
        is_index = output.name == "index"
        output.type.tensor_type.elem_type = (
            onnx.TensorProto.INT32 if is_index else onnx.TensorProto.FLOAT
        )
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    check(model, feed, tuple(expected), 1e-4, 2e-5)


def test_activations():
    x, bias = random(2, 3, 20), random(20)
    compare("Gelu", [x])
    compare("BiasGelu", [x, bias])
    compare("FastGelu", [x])
    compare("FastGelu", [x, bias])
    compare("QuickGelu", [x])


def test_norms():
    x, skip = random(2, 3, 20), random(1, 3, 20)
    scale, shift, bias = (random(20, seed=seed) for seed in range(3))
    compare("SimplifiedLayerNormalization", [x, scale], epsilon=0.1, axis=-1, stash_type=1)
    compare("SkipLayerNormalization", [x, skip, scale])
    compare("SkipLayerNormalization", [x, skip, scale, shift, bias], "y _ _ sum", epsilon=0.1)
    compare("SkipSimplifiedLayerNormalization", [x, skip, scale, bias], "y _ _ sum")


def test_embeddings():
    tokens, mask = i32([[1, 5, 0], [2, 2, 6]]), i32([[1, 1, 0], [1, 1, 1]])
    words, places, segments = random(7, 20), random(9, 20), random(2, 20)
    norm = [random(20), random(20, seed=1)]
    compare("EmbedLayerNormalization", [tokens, None, words, places, None, *norm], "y index")
    inputs = [tokens, mask, words, places, segments, *norm, mask, tokens]
    compare("EmbedLayerNormalization", inputs, "y index sum")


def test_products_with_activations():
    compare("FusedMatMul", [random(2, 5, 3), random(4, 5)], transA=1, transB=1, alpha=0.5)
    compare("FusedMatMul", [random(2, 3, 5), random(2, 5, 4)])
    gemm = [random(3, 5), random(4, 5), random(4)]
    compare("FusedGemm", gemm, transB=1, activation="LeakyRelu", activation_alpha=0.3)
    conv = [random(1, 2, 5, 5), random(3, 2, 3, 3), random(3), random(1, 3, 5, 5)]
    compare("FusedConv", conv, pads=[1] * 4, activation="Clip", activation_params=[-1.0, 2.0])
    compare("FusedConv", conv[:2], activation="Relu")


PADDINGS = [None, i32([2, 5]), i32([[1, 0, 1, 1, 0], [1] * 5]), i32(np.tri(5)[None].repeat(2, 0))]


@pytest.mark.parametrize("padding", PADDINGS)
def test_attention(padding):
    x, weights, bias = random(2, 5, 12), random(12, 48) / 3, random(48)
    compare("Attention", [x, weights, bias, padding], num_heads=2)
    inputs = [x, weights, bias, padding, None, random(1, 2, 5, 5)]
    compare("Attention", inputs, num_heads=2, qkv_hidden_sizes=[12, 12, 24], scale=0.2)
    q, k, v = (random(2, 5, 16, seed=seed) for seed in range(3))
    compare("MultiHeadAttention", [q, k, v, bias, padding], num_heads=2)


def test_attention_with_a_past():
    x, weights, bias, past = random(2, 3, 12), random(12, 48) / 3, random(48), random(2, 2, 2, 4, 8)
    padding = i32([[0, 1, 1, 1, 1, 1, 1], [1] * 7])
    compare(
        "Attention", [x, weights, bias, padding, past], "y present", num_heads=2, unidirectional=1
    )
    q, k, v = (random(2, 3, 16, seed=seed) for seed in range(3))
    inputs = [q, k, v, None, padding, random(2, 1, 3, 7), *past]
    compare("MultiHeadAttention", inputs, "y keys values", num_heads=2, unidirectional=1)
    compare("MultiHeadAttention", [q, *past], num_heads=2)


@pytest.mark.parametrize("positions", [i64([4]), i64([[0, 1, 2], [5, 3, 1]])])
def test_rotary_embedding(positions):
    caches = [random(9, 8), random(9, 8, seed=1)]
    compare("RotaryEmbedding", [random(2, 3, 32), positions, *caches])
    inputs = [random(2, 2, 3, 32), positions, *caches]
    compare("RotaryEmbedding", inputs, interleaved=1, rotary_embedding_dim=16, num_heads=2)


@pytest.mark.parametrize(
    "attributes", [{}, {"do_rotary": 1, "softcap": 2.0}, {"local_window_size": 3, "scale": 0.1}]
)
@pytest.mark.parametrize(
    ("length", "past", "totals"), [(5, 0, [5, 5]), (1, 6, [7, 4]), (3, 4, [7]), (1, 12, [5, 9])]
)
def test_group_query_attention(length, past, totals, attributes):
    batch = len(totals)
    packed = random(batch, length, 8 * 16)
    caches = random(2, batch, 2, past, 16)
    for row, total in enumerate(totals):
        caches[:, row, :, total - length :] = 0
    rest = [*caches, i32(totals) - 1, i32(max(totals)), random(12, 8), random(12, 8, seed=1)]
    for operands in ([packed, None, None], np.split(packed, [64, 96], -1)):
        inputs = [None if x is None else x.copy() for x in [*operands, *rest]]
        compare("GroupQueryAttention", inputs, "y k v", num_heads=4, kv_num_heads=2, **attributes)


def test_variants_that_are_not_supported_are_named():
    inputs = {"x": random(1, 2, 4), "w": random(4, 12)}
    fails("do_rotary", node("com.microsoft.Attention", "x w", num_heads=1, do_rotary=1), inputs)
    fails("heads", node("com.microsoft.Attention", "x w"), inputs)
    fails("mean", node("com.microsoft.SkipLayerNormalization", "x x x", "y mean"), inputs)


def codes(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def test_quantized_embeddings_and_attention():
    tokens, mask = i32([[1, 5, 0], [2, 2, 6]]), i32([[1, 1, 0], [1, 1, 1]])
    tables = [
        codes(7, 20),
        codes(9, 20, seed=1),
        codes(2, 20, seed=2),
        codes(20),
        codes(20, seed=3),
    ]
    scales = [f32(index / 256) for index in range(1, 6)]
    zeros = [codes(seed=seed) for seed in range(5)]
    compare("QEmbedLayerNormalization", [tokens, mask, *tables, mask, *scales, *zeros], "y index")
    # Without VNNI, ONNX Runtime adds pairs of products in int16, with saturation. Weights of six
    # bits and a sign cannot reach that.
    weights = (codes(8, 24) // 2).astype(np.int8) - 64
    inputs = [codes(2, 3, 8), weights, random(24), *scales[:2], i32([2, 3]), zeros[0], np.int8(-4)]
    inputs[-1] = np.asarray(inputs[-1])
    compare("QAttention", inputs, num_heads=2)
    compare("QAttention", [*inputs, random(2, 2, 2, 0, 4)], "y present", num_heads=2)


@pytest.mark.parametrize("scale_shape", [(2,), (2, 12)])
def test_quantized_lstm_is_the_lstm_of_its_dequantized_weights(scale_shape):
    x, bias, stored = random(4, 2, 5), random(2, 24), [codes(2, 5, 12), codes(2, 3, 12, seed=1)]
    scale, zero = np.abs(random(*scale_shape)) / 200, codes(*scale_shape, seed=2)
    real = [
        ((f32(w) - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1)).swapaxes(1, 2) for w in stored
    ]
    attributes = {"hidden_size": 3, "direction": "bidirectional"}
    expected = run(
        node("LSTM", "x w r b", "y h c", **attributes), dict(zip("xwrb", [x, *real, bias]))
    )
    inputs = [x, *stored, bias, *[None] * 4, scale, zero, scale, zero]
    op = "com.microsoft.DynamicQuantizeLSTM"
    check_op(op, inputs, tuple(expected), 1e-5, 1e-6, constant=(1, 2, 8, 9, 10, 11), **attributes)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "packed"), [(4, False), (2, True), (4, True), (8, True)])
def test_gathering_rows_of_blocks(bits, packed, has_zeros):
    def stored(numbers):
        if not packed:
            return numbers.astype(ml_dtypes.uint4)
        padded = np.pad(numbers, [(0, 0), (0, -numbers.shape[1] % (8 // bits))])
        return (padded.reshape(6, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1, np.uint8)

    table, zeros, scales = codes(6, 48) >> 8 - bits, codes(6, 3) >> 8 - bits, random(6, 3)
    zeros = zeros if has_zeros else np.full_like(zeros, packed << bits - 1)
    rows = i64([[5, 0], [-2, 5]])
    expected = ((f32(table) - zeros.repeat(16, 1)) * scales.repeat(16, 1))[rows]
    inputs = [stored(table), rows, scales, stored(zeros) if has_zeros else None]
    op = "com.microsoft.GatherBlockQuantized"
    check_op(op, inputs, expected, constant=(0, 2), bits=bits, block_size=16)


@pytest.mark.parametrize("heads", [1, 2])
def test_keys_and_values_from_a_cache_get_no_bias(heads):
    keys, values = (random(2, heads, 5, 8 // heads, seed=seed) for seed in range(2))
    compare("MultiHeadAttention", [random(2, 3, 8), keys, values, random(24)], num_heads=heads)


def test_padding_at_both_ends():
    compare("Attention", [random(2, 4, 6), random(6, 24), None, i32([4, 3, 2, 0])], num_heads=2)


@pytest.mark.parametrize(("queries", "keys", "past"), [(1, 5, 0), (2, 4, 0), (3, 2, 0), (2, 3, 1)])
def test_causal_attention_with_other_numbers_of_keys_than_queries(queries, keys, past):
    inputs = [random(2, queries, 8), *random(2, 2, keys, 8), None, None, None]
    caches = list(random(2, 2, 2, past, 4)) if past else []
    compare(
        "MultiHeadAttention",
        inputs + caches,
        "y k v" if past else "y",
        num_heads=2,
        unidirectional=1,
    )
