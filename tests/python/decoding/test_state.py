"""State in the session, caches that are bound in place, and attention for a few queries."""

import language_models as models
import numpy as np
import onnxrun
import pytest
from support import assert_same, check, f32, i64, load, node, random, steps

NO_AXIS = -1
EMPTY = np.zeros((1, models.KEY_HEADS, 0, models.HEAD_SIZE), np.float32)


def feed(tokens, total):
    return {"input_ids": i64([tokens]), "attention_mask": np.ones((1, total), np.int64)}


def with_caches(form, **options):
    session = load(models.build(form), **options)
    for side in range(2):
        session._native.keep_state(2 + side, 1 + side, 2, EMPTY)
    return session


@pytest.mark.parametrize("options", [{}, {"optimize": False, "separate_allocations": True}])
@pytest.mark.parametrize("form", models.FORMS[:3])
def test_state_gives_what_feeding_the_presents_back_gives(form, options):
    kept, plain = with_caches(form, **options), load(models.build(form), **options)
    caches, length = [EMPTY, EMPTY], 0
    for step, count in enumerate([3, 1, 1, 70, 1, 9, 300, 1, 2, 1]):
        if step in (5, 8):
            length -= 4
            kept._native.rewind(length)
            caches = [cache[:, :, :length] for cache in caches]
        length += count
        inputs = feed(np.arange(count) * 7 % models.VOCABULARY, length)
        logits, *caches = plain.run(None, inputs | dict(zip(models.PASTS.split(), caches)))
        assert_same(kept.run(None, inputs), [logits, None, None])


def test_state_is_computed_whatever_is_selected_and_the_rest_is_not():
    session = with_caches("grouped", profile=True)
    assert session._native.run([], feed([3, 1], 2), None) == []
    assert not any("attention" in step.kernel for step in session.get_profile().steps)
    (logits,) = session.run(["logits"], feed([4], 3))
    assert_same(logits[0, 0], models.expected_logits([3, 1, 4], "grouped"), 1e-4, 1e-4)


def running_sum():
    nodes = [node("Add", "before x", "after"), node("Gather", "after index")]
    inputs = {"before": f32([0, 0]), "x": f32([0, 0]), "index": i64(0)}
    session = load(nodes, inputs, outputs="y after", dynamic=True)
    session._native.keep_state(0, 1, NO_AXIS, f32([10, 20]))
    return session


def test_fixed_state_goes_on_and_survives_a_failed_run():
    session = running_sum()
    inputs = {"x": f32([1, 2]), "index": i64(1)}
    assert session.run(["y"], inputs) == [22]
    with pytest.raises(onnxrun.InvalidInput, match="out of range"):
        session.run(["y"], inputs | {"index": i64(2)})
    with pytest.raises(onnxrun.InvalidInput, match="cannot take the place of the state"):
        session.run(["y"], inputs | {"x": f32([[1, 2], [3, 4]])})
    session.trim()
    assert session.run(["y"], inputs) == [24]
    session._native.keep_state(0, 1, NO_AXIS, f32([0, 0]))
    assert session.run(["y"], inputs) == [2]


def test_a_cache_that_grew_in_place_survives_a_failed_run():
    nodes = [node("Concat", "past x", "present", axis=1), node("Gather", "present index", axis=1)]
    inputs = {"past": f32([[0]]), "x": f32([[0]]), "index": i64([0])}
    session = load(nodes, inputs, outputs="y present", dynamic=True)
    session._native.keep_state(0, 1, 1, f32([[1], [2]]))
    with pytest.raises(onnxrun.InvalidInput, match="out of range"):
        session.run(["y"], {"x": np.zeros((2, 500), np.float32), "index": i64([501])})
    (y,) = session.run(["y"], {"x": f32([[3], [4]]), "index": i64([0, -1, -2])})
    assert_same(y, f32([[1, 3, 1], [2, 4, 2]]))


def test_state_that_cannot_grow_in_place_is_rewound_too():
    nodes = [node("Concat", "past x", "all", axis=1), node("Neg", "all", "present")]
    inputs = {"past": f32([[0]]), "x": f32([[0]])}
    session = load(nodes, inputs, outputs="all present", dynamic=True)
    session._native.keep_state(0, 1, 1, f32([[1], [2]]))
    session.run(None, {"x": f32([[3, 5], [4, 6]])})
    session._native.rewind(2)
    assert_same(session.run(["all"], {"x": f32([[7], [8]])}), [f32([[-1, -3, 7], [-2, -4, 8]])])


def test_misuse_is_refused():
    session = running_sum()
    with pytest.raises(onnxrun.InvalidArgument, match="must be left out"):
        session.run(None, {"before": f32([0, 0]), "x": f32([1, 2]), "index": i64(0)})
    with pytest.raises(onnxrun.InvalidArgument, match="no axis to rewind"):
        session._native.rewind(0)
    with pytest.raises(onnxrun.InvalidArgument, match="already kept"):
        session._native.keep_state(1, 1, NO_AXIS, f32([0, 0]))
    with pytest.raises(onnxrun.InvalidArgument, match="have its axis"):
        session._native.keep_state(0, 1, 1, f32([0, 0]))
    with pytest.raises(onnxrun.InvalidArgument, match="has 0 positions"):
        with_caches("grouped")._native.rewind(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "heads, key_heads, queries, keys, size, window",
    [
        (9, 3, 1, 1100, 64, -1),
        (2, 1, 1, 400, 256, 333),
        (4, 1, 2, 1030, 37, 300),
        (1, 1, 1, 3, 5, -1),
        (14, 2, 8, 260, 80, 4),
    ],
)
def test_decoding_attention(dtype, heads, key_heads, queries, keys, size, window):
    q = random(2, heads, queries, size, dtype=dtype)
    k, v = (random(2, key_heads, keys, size, dtype=dtype, seed=seed) for seed in (1, 2))
    counts = i64([keys, keys - keys // 3])
    v[1, :, counts[1] :] = np.nan  # the room that a cache has left is never read
    position = counts[:, None, None, None] - queries + np.arange(queries)[:, None]
    age = position - np.arange(keys)
    wide_k, wide_v = (np.nan_to_num(x).astype(float).repeat(heads // key_heads, 1) for x in (k, v))
    weights = np.exp(q @ wide_k.swapaxes(2, 3) / size**0.5)
    weights *= (age >= 0) & ((age <= window) | (window < 0))
    expected = (weights / weights.sum(-1, keepdims=True) @ wide_v).astype(dtype)
    only = node("Attention", "q k v _ _ _ counts", is_causal=1, left_window_size=window)
    inputs = {"q": q, "k": k, "v": v, "counts": counts}
    tolerance = 2e-3 if dtype == np.float16 else 2e-6
    check(only, inputs, expected, tolerance, tolerance)
    assert "attention by groups" in [step.kernel for step in steps(only, inputs)]


def test_repeated_heads_are_not_copied():
    session = with_caches("concat", profile=True)
    session.run(None, feed(range(40), 40))
    session.run(None, feed([1], 41))
    assert not any("Reshape" in s.op and s.bytes > 4000 for s in session.get_profile().steps)
