"""The layers of hybrid language models and mixtures of experts, against ONNX Runtime."""

import numpy as np
import pytest
from microsoft import codes, compare, in_onnxruntime, model_of
from support import check, f32, i64, random


@pytest.mark.parametrize("length", [1, 9])
def test_causal_conv(length):
    weights = [random(6, 1, 3), random(6)]
    inputs = [random(2, 6, length), *weights, random(2, 6, 2)]
    compare("CausalConvWithState", inputs, "y state", ndim=1, state_window=0, activation="silu")
    inputs = [random(2, length, 2, 3), *weights, random(2, 4, 2, 3)]
    for given in inputs, inputs[:2]:
        compare("CausalConvWithState", given, "y state", channels_last=1, dilation=2)


@pytest.mark.parametrize(
    ("queries", "keys", "values"), [(4, 2, 2), (2, 2, 4), (2, 4, 4), (4, 2, 4)]
)
def test_linear_attention(queries, keys, values):
    parts = [
        random(2, 5, queries * 8),
        random(2, 5, keys * 8, seed=1) / 3,
        random(2, 5, values * 3),
    ]
    gates = [-abs(random(2, 5, values)), abs(random(2, 5, values, seed=1)) / 3]
    inputs = [*parts, random(2, values, 8, 3), *gates]
    compare("LinearAttention", inputs, "y state", q_num_heads=queries, kv_num_heads=values)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_gates(dtype, tolerance):
    x, y = random(2, 2, 3, 12, dtype=dtype)
    close = {"rtol": tolerance, "atol": tolerance}
    compare("LinearAttentionGate", [x, *random(2, 12), y], "decay beta", **close)
    compare("LinearAttentionGate", [x, *random(2, 12)], **close)
    compare("GatedRMSNorm", [x / 99, random(4, dtype=dtype), y], **close)
    compare("GatedRMSNorm", [x, random(12, dtype=dtype), y], activation="sigmoid", **close)
    compare("GatedAdd", [x, y, x[..., :1]], **close)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("sections", [[4, 2, 2], [1, 3, 4]])
def test_multimodal_rotation(layout, sections):
    rest = [i64(codes(3, 2, 5) % 9), *random(2, 9, 8)]
    attributes = {"mrope_section": sections, "mrope_layout": layout}
    compare("MRotaryEmbedding", [random(2, 5, 32), *rest], scale=0.5, num_heads=2, **attributes)
    attributes |= {"rotary_embedding_dim": 16, "num_heads": 2, "interleaved": 1}
    compare("MRotaryEmbedding", [random(2, 2, 5, 24), *rest], **attributes)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
PLAIN = [{"activation_type": name} for name in ("relu", "gelu", "silu", "identity")]


@pytest.mark.parametrize("activation", [*PLAIN, SWIGLU, CLAMPED])
@pytest.mark.parametrize(("k", "normalizes"), [(1, 0), (2, 0), (3, 1)])
def test_mixture_of_experts(activation, k, normalizes):
    width = 24 if "swiglu_fusion" in activation else 12
    layers = [random(5, width, 16) / 4, random(5, width), random(5, 16, 12) / 4, random(5, 16)]
    inputs = [random(2, 7, 16), random(14, 5), *layers]
    for constant in (), (2, 3, 4, 5):
        compare(
            "MoE",
            inputs,
            constant=constant,
            k=k,
            normalize_routing_weights=normalizes,
            **activation,
        )


def packed(numbers, bits):
    numbers = np.pad(
        numbers, [(0, 0)] * (numbers.ndim - 1) + [(0, -numbers.shape[-1] % (8 // bits))]
    )
    return (numbers.reshape(*numbers.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)).sum(
        -1, np.uint8
    )


def quantized_layer(n, k, bits, block, has_zeros, seed):
    """Returns codes, scales, a bias and zero points, and the weights that they stand for."""
    shape = (5, n, k // block) if block else (5, n)
    numbers, scales = codes(5, n, k, seed=seed) >> 8 - bits, random(*shape) / (4 << bits)
    zeros = codes(*shape, seed=9) >> 8 - bits if has_zeros else np.full(shape, 1 << bits - 1)
    spread = [f32(x).reshape(5, n, -1).repeat(block or k, 2) for x in (zeros, scales)]
    stored = [
        packed(numbers, bits),
        scales,
        random(5, n),
        packed(zeros, bits) if has_zeros else None,
    ]
    return stored, (numbers - spread[0]) * spread[1]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block", [0, 32])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("tokens", [1, 400])
def test_quantized_experts(bits, block, has_zeros, tokens):
    first, up = quantized_layer(192, 64, bits, block, has_zeros, 1)
    second, down = quantized_layer(64, 96, bits, block, has_zeros, 2)
    routed, attributes = (
        [random(tokens, 64), random(tokens, 5)],
        CLAMPED | {"k": 2, "normalize_routing_weights": 1},
    )
    (expected,) = in_onnxruntime(
        *model_of("MoE", [*routed, up, first[2], down, second[2]], **attributes)
    )
    inputs = [*routed, *first[:3], *second[:3], None, None, None, first[3], second[3]]
    attributes["normalize_routing_weights"] = int(has_zeros)  # QMoE does so either way
    attributes |= {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    model, feed = model_of("QMoE", inputs, constant=range(2, 13), **attributes)
    check(model, feed, expected, 1e-4, 2e-5)
    # For some formats it rounds the tokens to bytes, so this only shows that it means the same.
    assert abs(in_onnxruntime(model, feed)[0] - expected).max() < 0.02 * abs(expected).max()


@pytest.mark.parametrize("normalizes", [0, 1])
def test_experts_whose_weights_are_not_those_that_chose_them(normalizes):
    first, second = (quantized_layer(n, 32, 4, 32, False, 0)[0][:3] for n in (64, 32))
    inputs = [random(7, 32), random(7, 5), *first, *second, *[None] * 6, abs(random(7, 5, seed=1))]
    compare("QMoE", inputs, k=2, block_size=32, normalize_routing_weights=normalizes, **SWIGLU)
