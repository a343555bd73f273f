"""The operators of ONNX Runtime's own domain, against ONNX Runtime, which defines them."""

import numpy as np
import onnxrun
import pytest
from microsoft import codes, compare, model_of
from support import check_op, f32, fails, i32, i64, node, random, run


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
    compare(".SimplifiedLayerNormalization", [x, scale], epsilon=0.1, axis=-1, stash_type=1)
    compare("SkipLayerNormalization", [x, skip, scale])
    compare("SkipLayerNormalization", [x, skip, scale, shift, bias], "y _ _ sum", epsilon=0.1)
    compare("SkipSimplifiedLayerNormalization", [x, skip, scale, bias], "y _ _ sum")
    for op in "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
        compare(op, [x, skip[0], scale, bias], "y mean inverse sum", epsilon=0.1)
    compare(".SimplifiedLayerNormalization", [x, scale], "y inverse")
    compare(".SimplifiedLayerNormalization", [x, skip[0]], "y inverse", axis=1)


def test_embeddings():
    tokens, mask = i32([[1, 5, 0], [2, 2, 6]]), i32([[1, 1, 0], [1, 1, 1]])
    words, places, segments = random(7, 20), random(9, 20), random(2, 20)
    norm = [random(20), random(20, seed=1)]
    compare("EmbedLayerNormalization", [tokens, None, words, places, None, *norm], "y index")
    inputs = [tokens, mask, words, places, segments, *norm, mask, tokens]
    compare("EmbedLayerNormalization", inputs, "y index sum")
    compare("EmbedLayerNormalization", [*inputs[:7], tokens, tokens[:1]], "y index")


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
    ("op", "count", "attributes", "message"),
    [
        ("Attention", 2, {"num_heads": 1, "do_rotary": 1}, "do_rotary"),
        ("Attention", 2, {"num_heads": 1, "of_a_later_release": 0}, "of_a_later_release"),
        ("FusedConv", 2, {"of_a_later_release": 0}, "of_a_later_release"),
        ("FusedGemm", 2, {"activation": "Sine"}, "Sine"),
        ("FastGelu", 3, {}, "3 inputs"),
        ("MultiHeadAttention", 1, {"num_heads": 1}, "packed"),
        ("MatMulNBits", 3, {"weight_prepacked": 1}, "weight_prepacked"),
        ("CDist", 2, {"metric": "cosine"}, "cosine"),
        ("MoE", 5, {"use_sparse_mixer": 1}, "use_sparse_mixer"),
    ],
)
def test_what_cannot_be_run_is_unsupported(op, count, attributes, message):
    model, feed = model_of(op, [random(2, 2)] * count, **attributes)
    fails(message, model, feed, onnxrun.Unsupported)


def test_a_broken_node_is_invalid():
    fails("heads", *model_of("Attention", [random(1, 2, 4), random(4, 12)]), onnxrun.InvalidModel)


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


@pytest.mark.parametrize("padding", [i32([3, 2, 0, 3, 6, 0, 3, 6]), i32([[0], [1]]), i32([[1]])])
def test_rare_forms_of_padding(padding):
    inputs = [random(2, 3, 6), random(6, 24), None, padding]
    compare("Attention", inputs, num_heads=2, rotary_embedding_dim=0)


def test_scores_of_multi_head_attention():
    inputs = [random(2, 3, 8), *random(2, 2, 5, 8), None, PADDINGS[2], random(1, 2, 3, 5)]
    compare("MultiHeadAttention", inputs, "y k v scores", num_heads=2)


@pytest.mark.parametrize(("length", "past", "beams"), [(3, 0, 0), (1, 4, 0), (1, 4, 2), (2, 0, 2)])
def test_caches_of_a_fixed_size_and_beams(length, past, beams):
    parts, caches = random(3, 4, length, 64), random(2, 4, 2, 7, 32)
    caches[..., past:, :] = 0
    sources = i32(codes(2, beams, 7) % 2) if beams else None
    inputs = [*parts, None, None, None, *caches, i32([past]), sources]
    compare("MultiHeadAttention", inputs, "y k v", num_heads=2, unidirectional=1)
    if length == 1:
        inputs = [*parts, None, None, *caches, i32([past]), i32([beams or 1]), sources, random(192)]
        op = "DecoderMaskedMultiHeadAttention"
        compare(op, inputs, "y k v", num_heads=2, past_present_share_buffer=1)


def test_a_sequence_longer_than_the_rotary_tables():
    inputs = [random(1, 12, 32), i64([[0, 1, 2] * 4]), *random(2, 9, 8)]
    compare("RotaryEmbedding", inputs, is_packed_batching=1)


ACTIVATIONS = "Relu LeakyRelu Sigmoid Tanh Elu HardSigmoid Selu Softplus Softsign ThresholdedRelu"


@pytest.mark.parametrize("name", [*ACTIVATIONS.split(), "ParametricSoftplus", "ScaledTanh", "Celu"])
def test_activations_of_gemm(name):
    parameters = {"activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 1.7}
    compare("FusedGemm", [random(3, 5), random(5, 4)], activation=name, **parameters)


def test_activations_of_conv():
    conv = [random(1, 2, 5, 5), random(3, 2, 3, 3)]
    compare("FusedConv", conv, activation="HardSwish")
    compare("FusedConv", conv, activation="LeakyRelu", activation_params=[0.3])
    compare("FusedConv", conv, activation="HardSigmoid", activation_params=[0.3, 0.1])


@pytest.mark.parametrize("forms", list(np.ndindex(2, 2, 2, 2)))
def test_operands_with_their_rows_before_the_batch(forms):
    a, b = (random(2, 3, 4, 4, seed=seed) for seed in range(2))
    inputs = [np.moveaxis(x, 2, 0) if moved else x for x, moved in zip((a, b), forms)]
    names = "transBatchA", "transBatchB", "transA", "transB"
    compare("FusedMatMul", inputs, **dict(zip(names, forms)))


def test_quantized_pools_with_channels_last():
    inputs = [codes(2, 5, 7, 3), f32(0.1), np.uint8(3), f32(0.13), np.uint8(5)]
    compare("QLinearGlobalAveragePool", inputs, channels_last=1)
    compare("QLinearAveragePool", inputs, channels_last=1, kernel_shape=[3, 3], strides=[2, 1])


def test_operators_that_onnx_has_too():
    x = random(2, 3, 4, 4)
    compare("Trilu", [x, i64(1)], upper=0)
    compare("GridSample", [x, random(2, 5, 5, 2)], mode="bicubic", align_corners=1)
    compare("GatherND", [x, i32([[1, 2], [0, 0]])])
    compare("ExpandDims", [x, i32(-2)])
    compare("Pad", [x[0, 0], i64([[1, 0, 2, 1]]), f32([3])])
    compare("Range", [i32(2), i32(7)])
    compare("Unique", [f32([2, 1, 1, 3, 2])], "y inverse counts")
    compare("MatMulInteger16", [random(3, 5, dtype=np.int16) * 999, random(5, 2, dtype=np.int16)])
    compare("TransposeMatMul", [x, x], transA=1)
    compare(".Scale", [x], opset=9, scale=0.3)
    compare(".ScaledTanh", [x], opset=9, alpha=0.3, beta=2.0)
    compare(".ParametricSoftplus", [x], opset=9, alpha=0.3, beta=2.0)


@pytest.mark.parametrize("order", [1, 2, 30])
def test_inverse(order):
    x = random(2, 3, order, order, dtype=np.float64)
    x[0, 0] = np.eye(order)[::-1]  # needs pivoting
    check_op("com.microsoft.Inverse", [x], np.linalg.inv(x), 1e-9, 1e-11)
