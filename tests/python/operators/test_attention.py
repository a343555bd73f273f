"""Attention and its relatives, against their definitions in float64."""

import numpy as np
import onnxrun
import pytest
from support import check, check_op, f32, fails_op, i64, load, node, random, reference, run


def softmax(logits):
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attend(q, k, v, mask=0.0, scale=None, softcap=0.0, is_causal=0, past=0):
    """The output, and the scores at each of the four stages."""
    q, k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scaled = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    capped = softcap * np.tanh(scaled / softcap) if softcap else scaled
    masked = capped + (np.where(mask, 0, -np.inf) if np.asarray(mask).dtype == bool else mask)
    if is_causal:
        masked = np.where(np.tri(*masked.shape[2:], past, dtype=bool), masked, -np.inf)
    return softmax(masked) @ v, [scaled, capped, masked, softmax(masked)]


def operands(queries, keys, dtype=np.float32):
    shapes = [(2, 4, queries, 24), (2, 2, keys, 24), (2, 2, keys, 37)]
    return [random(*shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"softcap": 1.5, "scale": 0.4}])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (2, 75), (131, 131), (70, 9)])
@pytest.mark.parametrize(
    ("dtype", "atol"), [(np.float32, 3e-6), (np.float16, 2e-3), (np.float64, 1e-7)]
)
def test_grouped_heads(dtype, atol, queries, keys, attributes):
    inputs = operands(queries, keys, dtype)
    expected = attend(*inputs, **attributes)[0].astype(dtype)
    check_op("Attention", inputs, expected, atol=atol, **attributes)


@pytest.mark.parametrize(("features", "keys"), [(64, 3), (80, 1100), (128, 333), (20, 37)])
@pytest.mark.parametrize("group", [1, 2, 3, 4, 5, 7])
@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 3e-6), (np.float16, 2e-3)])
def test_one_query_in_every_tile_of_heads(dtype, atol, group, features, keys):
    inputs = [
        random(1, group, 1, features, dtype=dtype),
        *random(2, 1, 1, keys, features, dtype=dtype),
    ]
    check_op("Attention", inputs, attend(*inputs)[0].astype(dtype), atol=atol)


@pytest.mark.parametrize("shape", [(50,), (19, 50), (4, 1, 50), (2, 1, 19, 50)])
@pytest.mark.parametrize("dtype", [np.float32, np.bool_, np.int8])
def test_masks(shape, dtype):
    inputs, mask = operands(19, 50), random(*shape, dtype=dtype)
    check_op("Attention", [*inputs, mask], f32(attend(*inputs, mask)[0]), atol=3e-6)


def test_scores_of_many_features_do_not_drift():
    q, k = np.full((1, 1, 12, 12000), 0.1, np.float32), np.zeros((1, 1, 2, 12000), np.float32)
    k[0, 0, 0], k[0, 0, 1, 0] = 0.005, 60
    v = f32([[[[1], [-1]]]])
    check_op("Attention", [q, k, v], f32(attend(q, k, v, scale=1.0)[0]), atol=4e-5, scale=1.0)


def test_a_short_mask_and_padded_keys():
    inputs, mask = operands(19, 50), random(19, 41)
    padded = np.pad(mask, [(0, 0), (0, 9)], constant_values=-np.inf)
    check_op("Attention", [*inputs, mask], f32(attend(*inputs, padded)[0]), atol=3e-6)
    counts = i64([3, 99])
    expected = f32(attend(*inputs, np.arange(50) < counts.reshape(2, 1, 1, 1))[0])
    inputs[1][0, :, 3:] = inputs[2][0, :, 3:] = np.nan
    check_op("Attention", [*inputs, None, None, None, counts], expected, atol=3e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_query_that_sees_no_key_gives_zeros(dtype):
    inputs = operands(5, 20, dtype)
    expected = attend(*inputs)[0].astype(dtype)
    expected[:, :, 2] = 0
    mask = np.broadcast_to(np.arange(5)[:, None] != 2, (5, 20))
    check_op("Attention", [*inputs, mask], expected, atol=3e-6)
    check_op("Attention", operands(5, 0, dtype), np.zeros_like(expected))


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("queries", [1, 17])
def test_caches_and_scores_in_rank_three(queries, stage):
    (q, k, v), mask = operands(queries, 30 + queries), random(queries, 30 + queries)
    output, scores = attend(q, k, v, mask, softcap=2.0, is_causal=1, past=30)

    def joined(x):
        return f32(x).swapaxes(1, 2).reshape(2, x.shape[2], -1)

    inputs = [
        joined(q),
        joined(k[:, :, 30:]),
        joined(v[:, :, 30:]),
        mask,
        k[:, :, :30],
        v[:, :, :30],
    ]
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "softcap": 2.0}
    expected = (joined(output), k, v, f32(scores[stage]))
    check_op("Attention", inputs, expected, atol=3e-6, qk_matmul_output_mode=stage, **attributes)
    check_op("Attention", inputs, expected[0], atol=3e-6, **attributes)


def test_memory_is_linear_in_the_length():
    """All the scores would take 64 MB."""
    x = random(1, 1, 4000, 8)
    session = load(node("Attention", "x x x"), {"x": x}, threads=1, memory_limit=8 << 20)
    np.testing.assert_allclose(
        session.run(None, {"x": x})[0][:, :, :9], attend(x[:, :, :9], x, x)[0], atol=1e-5
    )
    with pytest.raises(onnxrun.Error):
        run(node("Attention", "x x x", "y _ _ scores"), {"x": x}, memory_limit=8 << 20)


def test_operands_that_do_not_fit():
    q, k, v = operands(3, 5)
    fails_op("do not fit", "Attention", [q[:, :3], k, v])
    fails_op("do not fit", "Attention", [q, k, v[:, :, :4]])
    fails_op("q_num_heads", "Attention", [q[0], k[0], v[0]])
    fails_op("attn_mask", "Attention", [q, k, v, random(3, 6)])
    fails_op("together", "Attention", [q, k, v, None, k])
    fails_op("mode", "Attention", [q, k, v], qk_matmul_output_mode=4)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 5, 40), (2, 5, 120)])
@pytest.mark.parametrize("pairs", [16, 17])
def test_rotary_embedding(shape, interleaved, pairs):
    positions = random(2, 5, dtype=np.uint8).astype(np.int64)
    inputs = {"x": random(*shape), "c": random(10, pairs), "s": random(10, pairs, seed=1)}
    inputs["p"] = positions
    attributes = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 2 * pairs}
    model = node("RotaryEmbedding", "x c s p", **attributes)
    expected = reference(model, inputs)[0]
    check(model, inputs, expected, atol=1e-6)
    x, cosines, sines, _ = inputs.values()
    looked_up = [x, cosines[positions], sines[positions]]
    check_op("RotaryEmbedding", looked_up, expected, atol=1e-6, **attributes)
    fails_op("out of range", "RotaryEmbedding", [x, cosines, sines, positions + 10], **attributes)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention(rule):
    inputs = {"q": random(2, 9, 4 * 20), "k": random(2, 9, 2 * 20) / 5, "v": random(2, 9, 2 * 35)}
    inputs["state"] = random(2, 2, 20, 35)
    optional = {"decay": -abs(random(2, 9, 2 if "delta" in rule else 40)), "beta": random(2, 9, 1)}
    names = ["decay" if "gated" in rule else "", "beta" if "delta" in rule else ""]
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    model = node("LinearAttention", [*inputs, *names], "y next", **attributes)
    inputs |= {name: optional[name] for name in names if name}
    check(model, inputs, tuple(reference(model, inputs)), 1e-4, 1e-4)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(("left", "right"), [(-1, -1), (0, 0), (5, -1), (40, 3), (-1, 2)])
@pytest.mark.parametrize("queries", [1, 7, 150])
@pytest.mark.parametrize("cache", ["none", "past", "static"])
def test_windows_follow_the_positions_of_the_queries(causal, left, right, queries, cache):
    q, (k, v) = random(3, 4, queries, 8), random(2, 3, 2, 160, 8)
    counts = i64([160, 100, 3] if cache == "static" else [160] * 3).reshape(3, 1, 1, 1)
    offset = {"none": 0, "past": 9, "static": counts - queries}[cache]
    ahead = np.arange(160) - (np.arange(queries)[:, None] + offset)
    seen = (np.arange(160) < counts) & (ahead <= (0 if causal else 160 if right < 0 else right))
    seen &= ahead >= (-999 if left < 0 else -left)
    powers = np.exp(q.astype(float) @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5) * seen
    expected = f32(powers / np.maximum(powers.sum(-1, keepdims=True), 1e-99) @ v.repeat(2, 1))
    inputs = {
        "none": [q, k, v],
        "past": [q, k[:, :, 9:], v[:, :, 9:], None, k[:, :, :9], v[:, :, :9]],
        "static": [q, k, v, None, None, None, counts.ravel()],
    }[cache]
    windows = {"left_window_size": left, "right_window_size": right}
    check_op("Attention", inputs, expected, 1e-4, 1e-5, is_causal=causal, **windows)


@pytest.mark.parametrize("tokens", [0, 5])
def test_linear_attention_with_more_heads_of_values_gives_every_state(tokens):
    feed = {"q": random(2, tokens, 8), "k": random(2, tokens, 8, seed=1) / 3}
    feed |= {"v": random(2, tokens, 18), "s": random(2, 6, 4, 3)}
    feed |= {"g": -abs(random(2, tokens, 24)), "b": random(2, tokens, 6) / 3}
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 6}
    layer = node("LinearAttention", list(feed), "y last all", **heads)
    check(layer, feed, tuple(reference(layer, feed)), 1e-4, 1e-5)
    fails_op("v_num_heads", "LinearAttention", list(feed.values()), 2, **heads | {"v_num_heads": 3})
