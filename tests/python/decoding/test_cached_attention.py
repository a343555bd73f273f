"""Attention over a KV cache as PyTorch exports it, which becomes one node that needs no plans."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from support import assert_same, check, f32, fails, i64, load, node, random, reference, run, steps

CONSTANTS = {f"i{n}": i64(n) for n in range(4)} | {f"l{n}": i64([n]) for n in range(4)}
CONSTANTS |= {"minus": i64(-1), "last": i64([-1]), "end": i64([2**63 - 1]), "one": f32(1)}
CONSTANTS |= {"root": f32(0.6), "zero": f32([0]), "never": f32([-np.inf])}


def size(tensor, axis, name, factor=None):
    nodes = [node("Shape", tensor, f"{name}_shape")]
    nodes += [node("Gather", f"{name}_shape i{axis}", f"{name}_size")]
    nodes += [node("Mul", f"{name}_size i{factor}", f"{name}_times")] if factor else []
    return [*nodes, node("Unsqueeze", f"{name}_{'times' if factor else 'size'} l0", name)]


def repeat(x, group, place):
    """With a `place` of 2 each head is repeated, and with 1 the whole series of heads is."""
    split = [f"{x}{axis}" for axis in range(4)]
    split.insert(place, f"l{group}")
    return [
        *(item for axis in range(4) for item in size(x, axis, f"{x}{axis}")),
        *size(x, 1, f"{x}_heads", group),
        node("Concat", split, f"{x}_list", axis=0),
        node("Reshape", f"{x}_list last", f"{x}_flat"),
        node("Shape", f"{x}_flat", f"{x}_rank"),
        node("ConstantOfShape", f"{x}_rank", f"{x}_ones", value=numpy_helper.from_array(i64([1]))),
        node("Mul", f"{x}_ones minus", f"{x}_minus"),
        node("Equal", f"{x}_flat {x}_minus", f"{x}_kept"),
        node("Where", f"{x}_kept {x}_ones {x}_flat", f"{x}_split"),
        node("Unsqueeze", f"{x} l{place}", f"{x}_single"),
        node("Expand", f"{x}_single {x}_split", f"{x}_expanded"),
        node("Concat", f"{x}0 {x}_heads {x}2 {x}3", f"{x}_joined", axis=0),
        node("Reshape", f"{x}_expanded {x}_joined", f"{x}_all"),
    ]


def layer(group=3, place=2, mask="bools", computes_scale=False):
    nodes = []
    for x in "kv":
        nodes += [node("Concat", f"past_{x} new_{x}", x, axis=-2)]
        nodes += repeat(x, group, place) if group else [node("Identity", x, f"{x}_all")]
    nodes += [
        node("Shape", "q", "q_shape"),
        node("Slice", "q_shape last end", "width"),
        node("Cast", "width", "wide", to=TensorProto.FLOAT),
        node("Sqrt", "wide", "divisor"),
        node("Div", "one divisor", "quotient"),
        node("Cast", "quotient", "scale", to=TensorProto.FLOAT),
        node("Sqrt", "scale", "computed"),
    ]
    root = "computed" if computes_scale else "root"
    return [
        *nodes,
        *size("k_all", 2, "length"),
        node("Slice", "mask l0 length l3 l1", "cut"),
        *[node("Where", "cut zero never", "bools")] * (mask == "bools"),
        node("Transpose", "k_all", "columns", perm=[0, 1, 3, 2]),
        node("Mul", f"q {root}", "a"),
        node("Mul", f"columns {root}", "b"),
        node("MatMul", "a b", "scores"),
        node("Add", f"scores {mask}", "logits"),
        node("Softmax", "logits", "weights", axis=-1),
        node("IsNaN", "weights", "blind"),
        node("Where", "blind zero weights", "guarded"),
        node("MatMul", "guarded v_all"),
    ]


def inputs(past, count, heads=6, mask="bools", batch=2, spare=3):
    feed = {"q": random(2, heads, count, 8, seed=past)}
    for seed, (name, length) in enumerate(
        {"past_k": past, "past_v": past, "new_k": count, "new_v": count}.items()
    ):
        feed[name] = random(batch, 2, length, 8, seed=seed)
    numbers = random(2, 1, count, 1 if mask == "mask" else past + count + spare)
    if mask == "bools":
        numbers[1, :, 0] = -9  # a query that sees nothing
    return feed | {"mask": numbers > -1 if mask == "bools" else numbers}


KEYWORDS = {"constants": CONSTANTS, "outputs": "y k v", "opset": 18}


@pytest.mark.parametrize(("past", "count"), [(0, 30), (300, 1), (5, 3)])
@pytest.mark.parametrize(
    ("form", "given", "fuses"),
    [
        ({}, {}, True),
        ({"mask": "cut"}, {"mask": "cut", "batch": 1}, True),
        ({"mask": "mask"}, {"mask": "mask", "heads": 1}, True),
        ({"group": 0, "computes_scale": True}, {"heads": 2}, True),
        ({"place": 1}, {}, False),
    ],
)
def test_spellings(form, given, fuses, past, count):
    nodes, feed = layer(**form), inputs(past, count, **given)
    with np.errstate(invalid="ignore"):
        expected = reference(nodes, feed, **KEYWORDS)
    check(nodes, feed, tuple(expected), 1e-5, 2e-6, **KEYWORDS)
    # A fusion while planning would name the Softmax too.
    assert fuses != any("Softmax" in step.op for step in steps(nodes, feed, **KEYWORDS))


def size_from_end(tensor, axis, name):
    return [
        node("Shape", tensor, f"{name}_shape"),
        node("Slice", f"{name}_shape {'last end' if axis == -1 else 'second last'} l0", f"{name}s"),
        node("Squeeze", f"{name}s l0", name),
    ]


def eager_layer(family):
    """GPT-2 has a table beside its mask, Gemma 2 caps its logits, and GPT-J casts its keys."""
    nodes = [
        node("Concat", "past_k new_k", "joined" if family == "gptj" else "k", axis=-2),
        *[node("Cast", "joined", "k", to=TensorProto.FLOAT)] * (family == "gptj"),
        node("Concat", "past_v new_v", "v", axis=-2),
        node("Transpose", "k", "columns", perm=[0, 1, 3, 2]),
        node("MatMul", "q columns", "products"),
        *size("k", 2, "length"),
        node("Slice", "mask l0 length l3 l1", "cut"),
    ]
    if family == "gptj":
        nodes += [node("Div", "products cap", "scores")]
    elif family == "gemma2":
        nodes += [node("Mul", "products root", "scaled"), node("Div", "scaled cap", "small")]
        nodes += [node("Tanh", "small", "bounded"), node("Mul", "bounded cap", "scores")]
    else:
        nodes += [
            *size_from_end("v", -1, "width"),
            node("Cast", "width", "wide", to=TensorProto.FLOAT),
            node("Pow", "wide half", "power"),
            node("Add", "zero power", "divisor"),
            node("Div", "products divisor", "scaled"),
            *size_from_end("q", -2, "queries"),
            *size_from_end("k", -2, "keys"),
            node("Sub", "keys queries", "past"),
            node("Unsqueeze", "past l0", "first"),
            node("Slice", f"table {'first' if family == 'gpt2' else 'l1'} length l2 l1", "rows"),
            node("Slice", "rows l0 length l3 l1", "corner"),
            node("Cast", "scaled", "cast", to=TensorProto.FLOAT),
            node("Where", "corner cast lowest", "scores"),
        ]
    return [
        *nodes,
        node("Add", "scores cut", "logits"),
        node("Softmax", "logits", "weights", axis=-1),
        node("Cast", "weights", "narrow", to=TensorProto.FLOAT),
        node("MatMul", "narrow v"),
    ]


def eager_keywords(window=400):
    table = np.tri(400, dtype=bool) & ~np.tri(400, k=-window, dtype=bool)
    constants = {"table": table[None, None], "second": i64([-2]), "half": f32(0.5), "cap": f32(1.5)}
    return KEYWORDS | {"constants": CONSTANTS | constants | {"lowest": np.finfo(np.float32).min}}


@pytest.mark.parametrize(("past", "count"), [(0, 30), (300, 1), (5, 3)])
@pytest.mark.parametrize(
    ("family", "window"), [("gpt2", 400), ("gpt2", 4), ("gemma2", 400), ("gptj", 400)]
)
def test_eager_spellings(family, window, past, count):
    nodes, keywords = eager_layer(family), eager_keywords(window)
    feed = inputs(past, count, heads=2, mask="cut")
    check(nodes, feed, tuple(reference(nodes, feed, **keywords)), 1e-5, 2e-6, **keywords)
    assert not any("Softmax" in step.op for step in steps(nodes, feed, **keywords))


def test_other_rows_of_a_table_are_not_taken_for_the_last():
    nodes, feed = eager_layer("from row 1"), inputs(1, 4, heads=2, mask="cut")
    assert any("Softmax" in step.op for step in steps(nodes, feed, **eager_keywords()))


def test_more_keys_than_the_table_has_are_refused():
    feed = inputs(400, 1, heads=2, mask="cut")
    fails("do not fit|broadcast", eager_layer("gpt2"), feed, **eager_keywords())


@pytest.mark.parametrize(("heads", "is_direct"), [(6, True), (3, False)])
def test_heads_that_are_repeated_for_multi_head_attention(heads, is_direct):
    """With three heads, the operator cuts the repeated ones anew, and has to read their copy."""
    nodes, order = [], [0, 2, 1, 3]
    for x in "kv":
        nodes += [
            node("Reshape", f"new_{x} split", f"{x}_split_heads"),
            node("Transpose", f"{x}_split_heads", f"{x}_fresh", perm=order),
            node("Concat", f"past_{x} {x}_fresh", x, axis=2),
            *repeat(x, 3, 2),
            node("Transpose", f"{x}_all", f"{x}_rows", perm=order),
            node("Reshape", f"{x}_rows joined", f"{x}_wide"),
        ]
    nodes += [node("com.microsoft.MultiHeadAttention", "q k_wide v_wide", num_heads=heads)]
    feed = {"q": random(2, 1, 48), "new_k": random(2, 1, 16), "new_v": random(2, 1, 16, seed=1)}
    feed |= {"past_k": random(2, 2, 200, 8), "past_v": random(2, 2, 200, 8, seed=1)}
    sizes = {"split": i64([0, 0, 2, -1]), "joined": i64([0, 0, 48])}
    keywords = KEYWORDS | {"constants": CONSTANTS | sizes}
    check(nodes, feed, tuple(run(nodes, feed, optimize=False, **keywords)), 1e-5, 2e-6, **keywords)
    copies = [s for s in steps(nodes, feed, **keywords) if s.kernel == "copy" and s.bytes > 1000]
    assert is_direct != bool(copies)


def test_a_mask_that_is_too_short_is_refused():
    fails("do not fit|broadcast", layer(), inputs(5, 1, spare=-2), **KEYWORDS)


def test_caches_as_state():
    plain, kept = (load(layer(), inputs(1, 1), dynamic=True, **KEYWORDS) for _ in range(2))
    caches, past = [np.zeros((2, 2, 0, 8), np.float32)] * 2, 0
    for side in range(2):
        kept._native.keep_state(1 + side, 1 + side, 2, caches[side])
    for count in 5, 1, 1, 90, 1:
        feed, past = inputs(past, count), past + count
        expected, *caches = plain.run(None, feed | dict(zip(["past_k", "past_v"], caches)))
        del feed["past_k"], feed["past_v"]
        assert_same(kept.run(["y"], feed), [expected])
