"""GroupQueryAttention, against ONNX Runtime."""

import numpy as np
import onnxrun
import pytest
from microsoft import codes, compare, in_onnxruntime, model_of
from support import assert_same, check, f32, fails, i32, load, node, random, run

HEADS = {"num_heads": 4, "kv_num_heads": 2}
TABLES = [random(80, 8), random(80, 8, seed=1)]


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


def step(length, totals, caches, seed=0):
    """The inputs up to the rotary tables."""
    parts = np.split(random(len(totals), length, 128, seed=seed), [64, 96], -1)
    return [*parts, *caches, i32(totals) - 1, i32(max(totals)), *TABLES]


@pytest.mark.parametrize("scores", [0, 1, 2])
@pytest.mark.parametrize("sinks", [None, f32([-30, 0.5, 3, 99])])
@pytest.mark.parametrize(("length", "past"), [(1, 9), (70, 0), (3, 4)])
def test_sinks_and_scores(length, past, sinks, scores):
    inputs = [*step(length, [past + length], random(2, 1, 2, past, 16)), None, None, sinks]
    attributes = HEADS | {"smooth_softmax": 1, "qk_output": scores, "local_window_size": 5}
    compare("GroupQueryAttention", inputs, "y k v" + " scores" * (scores > 0), **attributes)


@pytest.mark.parametrize("features", [16, 64])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_only_some_features_are_rotated(features, interleaved):
    tables = [random(9, features // 2), random(9, features // 2, seed=1)]
    inputs = [random(1, 3, 8 * 80), None, None, *random(2, 1, 2, 4, 80), i32([6]), i32(7), *tables]
    attributes = HEADS | {"do_rotary": 1, "rotary_interleaved": interleaved}
    compare("GroupQueryAttention", inputs, "y k v", **attributes)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, random(1, 2, 63), "heads do not fit"),
        (2, random(1, 1, 32), "shape"),
        (4, random(1, 2, 5, 16), "shape"),
        (5, i32([5, 5]), "seqlens_k"),
        (5, i32([9]), "do not fit a cache"),
        (5, i32([2**31 - 1]), "out of range"),
        (5, i32([-3]), "negative number of keys"),
        (7, random(80, 9), "shape"),
    ],
)
def test_inputs_that_do_not_fit(index, value, message):
    inputs = step(2, [6], random(2, 1, 2, 4, 16))
    inputs[index] = value
    fails(message, *model_of("GroupQueryAttention", inputs, "y k v", do_rotary=1, **HEADS))


def test_a_layer_that_shares_the_cache_of_another():
    inputs = step(2, [6], random(2, 1, 2, 6, 16))
    inputs[1:3] = [x[:, :0] for x in inputs[1:3]]
    compare("GroupQueryAttention", inputs, "y k v", do_rotary=1, **HEADS)


def check_parts(inputs, queries, rows, **attributes):
    """Compares what is specified: so many queries and rows of the caches, for each member."""
    model, feed = model_of("GroupQueryAttention", inputs, "y k v", **HEADS, **attributes)
    expected = in_onnxruntime(model, feed)
    for optimize in True, False:
        actual = run(model, feed, optimize=optimize)
        assert [x.shape for x in actual] == [x.shape for x in expected]
        for member, (query_count, row_count) in enumerate(zip(queries, rows)):
            for ours, theirs, count in zip(actual, expected, [query_count, row_count, row_count]):
                valid = np.s_[member, ..., :count, :]
                np.testing.assert_allclose(ours[valid], theirs[valid], 1e-4, 2e-5)
    return actual[1:]


def resident(total, capacity, window):
    drop = capacity - window + 1
    return total if total <= capacity else total - drop * -((capacity - total) // drop)


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("lengths", [[2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1], [11, 1, 3, 9, 1]])
def test_a_sliding_cache(capacity, lengths, biased):
    caches, total = np.zeros((2, 1, 2, capacity, 16), np.float32), 0
    for length in lengths:
        total += length
        inputs = step(length, [total], caches, seed=total)
        inputs += [None, random(1, 4, length, total)] * biased
        attributes = {"sliding_window_cache": 1, "local_window_size": 4, "do_rotary": 1}
        caches = check_parts(inputs, [length], [resident(total, capacity, 4)], **attributes)


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_sliding_cache_as_state(capacity):
    """Steps that fail after the attention come in between, and must leave no trace."""
    caches, total = np.zeros((2, 1, 2, capacity, 16), np.float32), 0
    names = ["q", "k", "v", "past_k", "past_v", "last", "total", "cos", "sin"]
    attributes = HEADS | {"sliding_window_cache": 1, "local_window_size": 4, "do_rotary": 1}
    nodes = [
        node("com.microsoft.GroupQueryAttention", names, "mixed keys values", **attributes),
        node("Gather", "mixed index"),
    ]
    inputs = dict(zip(names, step(1, [1], caches)), index=i32(0))
    plain, kept = (load(nodes, inputs, outputs="y keys values", dynamic=True) for _ in range(2))
    for side in range(2):
        kept._native.keep_state(3 + side, 1 + side, -1, caches[side])
    for length in [2, 1, 1, 1, 1, 1, 1, 1, 3, 1, 9, 1, 1]:
        total += length
        feed = dict(zip(names, step(length, [total], caches, seed=total)), index=i32(0))
        expected, *caches = plain.run(None, feed)
        del feed["past_k"], feed["past_v"]
        with pytest.raises(onnxrun.InvalidInput, match="out of range"):
            kept.run(["y"], feed | {"k": -feed["k"], "index": i32(5)})
        assert_same(kept.run(["y"], feed), [expected])


def test_a_sliding_cache_must_hold_the_window():
    inputs = step(1, [2], random(2, 1, 2, 3, 16))
    attributes = HEADS | {"sliding_window_cache": 1, "local_window_size": 4}
    fails("negative", *model_of("GroupQueryAttention", inputs, "y k v", **attributes))


@pytest.mark.parametrize("slides", [0, 1])
def test_chunks_that_are_padded_at_their_ends(slides):
    counts, totals, capacity = [4, 1, 0], [4, 12, 9], 6 if slides else 16
    inputs = [*step(4, totals, random(2, 3, 2, capacity, 16)), *[None] * 7, i32(counts)]
    rows = [resident(total, capacity, 5) for total in totals]
    check_parts(inputs, counts, rows, sliding_window_cache=slides, local_window_size=5, do_rotary=1)


def test_a_first_prompt_whose_rows_differ_in_length():
    check_parts(step(5, [5, 2], random(2, 2, 2, 0, 16)), [5, 2], [5, 2], do_rotary=1)


def test_attention_in_both_directions():
    compare("GroupQueryAttention", step(5, [5], [None, None]), "y k v", causal=0, **HEADS)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("length", "past"), [(1, 5), (4, 0), (3, 2)])
def test_a_quantized_cache(bits, kind, length, past):
    caches = codes(2, 1, 2, past, 2 * bits).view(np.int8 if bits == 8 else np.uint8)
    scales = (1 + abs(random(2, *[1] if kind == "PER_TENSOR" else [1, 2, 1, 16]))) * 2.0 ** (
        1 - bits
    )
    inputs = [*step(length, [past + length], caches), None, None, None, *scales]
    attributes = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    compare("GroupQueryAttention", inputs, "y k v", **HEADS, **attributes)


def test_norms_of_queries_and_keys():
    """ONNX Runtime has them only on GPUs, so it is given heads that are normalised already."""
    inputs, weights = step(3, [5], random(2, 1, 2, 2, 16)), random(2, 16)
    attributes = HEADS | {"do_rotary": 1, "qk_norm_epsilon": 0.5}
    model, feed = model_of("GroupQueryAttention", [*inputs, *[None] * 5, *weights], **attributes)
    for part in range(2):
        heads = inputs[part].reshape(1, 3, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * weights[part]
        inputs[part] = heads.reshape(1, 3, -1)
    expected = in_onnxruntime(*model_of("GroupQueryAttention", inputs, "y k v", **attributes))[0]
    check(model, feed, expected, 1e-4, 2e-5)
