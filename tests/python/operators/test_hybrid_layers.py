"""The layers of hybrid language models and mixtures of experts, against ONNX Runtime."""

import numpy as np
import pytest
from microsoft import codes, compare
from support import i64, random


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
