"""Segments, the plan cache, views, fusion and the arena."""

import numpy as np
import pytest
from onnx import helper
from support import (
    assert_same,
    bfloat16,
    check,
    f16,
    f32,
    fails,
    i64,
    load,
    make_graph,
    make_model,
    node,
    random,
    reference,
    run,
    steps,
)


def operators(nodes, inputs, **keywords):
    return [step.op for step in steps(nodes, inputs, **keywords)]


def test_shape_arithmetic_vanishes():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "batch"),
        node("Concat", "batch rest", "target", axis=0),
        node("Relu", "x", "t"),
        node("Reshape", "t target"),
    ]
    keywords = {"constants": {"first": [0], "rest": [-1]}, "dynamic": True}
    session = load(nodes, {"x": random(1, 1, 1)}, **keywords)
    for size in [*range(1, 20), *range(1, 20)]:
        x = random(size, 30, 7)
        assert_same(session.run(None, {"x": x}), [np.maximum(x, 0).reshape(size, -1)])
    assert operators(nodes, {"x": x}, **keywords) == ["Relu"]


def test_the_contents_of_a_shape_input_are_part_of_the_key():
    nodes = [node("Add", "a b", "target"), node("Reshape", "x target")]
    x = random(24)
    session = load(nodes, {"x": x, "a": i64([0, 0]), "b": i64([0, 0])})
    for a, b in [([1, 11], [1, 1]), ([2, 7], [1, 1]), ([2, 7], [2, -1]), ([1, 11], [1, 1])]:
        (y,) = session.run(None, {"x": x, "a": i64(a), "b": i64(b)})
        assert_same(y, x.reshape(i64(a) + b))


def test_a_shape_computed_from_large_data_starts_a_segment():
    nodes = [
        node("ArgMax", "x", "count"),
        node("Relu", "x", "t"),
        node("Slice", "t zero count", "head"),
        node("Neg", "head"),
    ]
    session = load(nodes, {"x": random(500)}, constants={"zero": [0]})
    for seed in range(12):
        x = random(500, seed=seed)
        assert_same(session.run(None, {"x": x}), [-np.maximum(x, 0)[: x.argmax()]])


def test_values_cross_dynamic_nodes():
    x = random(40, 30)
    nodes = [
        node("Transpose", "x", "turned"),
        node("Relu", "x", "t"),
        node("NonZero", "t", "where"),
        node("Shape", "where", "shape"),
        node("Neg", "turned", "y"),
    ]
    expected = (-x.T, i64([2, (x > 0).sum()]), x.T)
    check(nodes, {"x": x}, expected, outputs="y shape turned")


def test_outputs_may_be_inputs_constants_or_repeats():
    x, w = random(200), random(300)
    check(node("Neg"), {"x": x}, (x, w, -x, -x), constants={"w": w}, outputs="x w y y")


def test_a_default_input_is_not_folded():
    model = make_model(node("Clip", "x _ b"), {"x": f32([0] * 3), "b": f32(0)}, None, {"b": f32(6)})
    session = load(model)
    x = f32([-1, 3, 9])
    for feed, expected in [({}, [-1, 3, 6]), ({"b": f32(2)}, [-1, 2, 2]), ({}, [-1, 3, 6])]:
        assert_same(session.run(None, {"x": x} | feed), [f32(expected)])


def test_constants_are_folded_once():
    w = random(30, 40)
    nodes = [node("Transpose", "w", "t"), node("Neg", "t", "u"), node("Mul", "x u")]
    inputs = {"x": random(40, 30)}
    check(nodes, inputs, inputs["x"] * -w.T, constants={"w": w})
    assert operators(nodes, inputs, constants={"w": w}) == ["Mul"]


def test_a_failing_constant_in_a_branch_not_taken_is_harmless():
    bad = make_graph(node("Gather", "w far", "a"), constants={"w": f32([1]), "far": i64(5)})
    good = make_graph(node("Neg", "x", "b"))
    only = node("If", "c", then_branch=bad, else_branch=good)
    check(only, {"c": np.array(False), "x": f32(2)}, f32(-2))
    fails("Gather.*out of range", only, {"c": np.array(True), "x": f32(2)})


def test_a_chain_fuses_and_keeps_every_rounding():
    x, b = random(50, 33, dtype=bfloat16), random(33, dtype=bfloat16)
    nodes = [node("Add", "x b", "t"), node("Mul", "t t", "u"), node("Sub", "u t")]
    t = x + b
    check(nodes, {"x": x, "b": b}, t * t - t)
    assert operators(nodes, {"x": x, "b": b}) == ["Add + Mul + Sub"]
    assert operators(nodes, {"x": f16(x), "b": f16(b)}) == ["Add + Mul + Sub"]


def test_a_value_that_is_needed_stays_unfused():
    x = random(500)
    nodes = [node("Neg", "x", "t"), node("Relu", "t")]
    check(nodes, {"x": x}, (np.maximum(-x, 0), -x), outputs="y t")
    assert operators(nodes, {"x": x}, outputs="y t") == ["Neg", "Relu"]


def test_chains_past_the_size_of_an_expression():
    inputs = {f"x{n}": random(200, dtype=np.int32, seed=n).astype(np.float32) for n in range(70)}
    check(node("Sum", list(inputs)), inputs, sum(inputs.values()))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_producers_write_into_a_concat(axis):
    x = random(6, 5, 40)
    nodes = [
        node("Neg", "x", "a"),
        node("Relu", "x", "b"),
        node("Concat", "a b", "inner", axis=axis),
        node("Abs", "a", "c"),
        node("Concat", "c inner x a", "y", axis=axis),
    ]
    parts = [abs(x), -x, np.maximum(x, 0), x, -x]
    check(nodes, {"x": x}, np.concatenate(parts, axis))
    assert operators(nodes[:3], {"x": x}) == ["Neg", "Relu"]


def test_the_arena_is_reused():
    x = random(64, 1024)
    nodes = [node("Softmax", f"t{index}", f"t{index + 1}") for index in range(20)]
    session = load(nodes, {"t0": x}, profile=True)
    session.run(None, {"t0": x})
    assert session.get_profile().arena_bytes == 2 * x.nbytes


@pytest.mark.parametrize("shape", ["chain", "reversed", "fan"])
def test_graphs_longer_than_a_segment(shape):
    count = 5000
    x = random(130, dtype=np.int32)
    if shape == "fan":
        nodes = [node("Neg", "t0", f"t{index + 1}") for index in range(count)]
        nodes.append(node("Concat", [f"t{index + 1}" for index in range(count)], axis=0))
        expected = np.tile(-x, count)
    else:
        nodes = [node("Add", f"t{index} t0", f"t{index + 1}") for index in range(count)]
        nodes.append(node("Identity", f"t{count}"))
        expected = x * (count + 1)
    nodes = nodes[::-1] if shape == "reversed" else nodes
    assert_same(run(nodes, {"t0": x}, outputs="y"), [expected])


def test_a_file_cannot_name_an_internal_operator():
    fails("unsupported operator: AlignVector", node("AlignVector"), {"x": f32([1, 2])})


@pytest.mark.parametrize(
    ("op", "inputs", "attribute"),
    [
        ("Softmax", "x", "through_last"),
        ("LogSoftmax", "x", "through_last"),
        ("Hardmax", "x", "through_last"),
        ("Conv", "x x", "depthwise"),
        ("com.microsoft.FusedConv", "x x", "depthwise"),
        ("npu.Maximum", "x x", "scalar_bounds"),
        ("RotaryEmbedding", "x x x", "sized_by_cache"),
        ("Attention", "x x x", "queries_come_last"),
        ("Attention", "x x x", "window"),
    ],
)
def test_a_file_cannot_set_a_private_attribute(op, inputs, attribute):
    only = node(op, inputs, **{attribute: 1})
    fails(f"unknown attribute '{attribute}'", only, {"x": random(1, 1, 2, 2)})


def test_all_unsupported_operators_are_listed():
    inner = make_graph(node("Frobnicate", "x", "a"))
    nodes = [
        node("example.Twiddle", "x", "t", name="first"),
        node("If", "c", then_branch=inner, else_branch=make_graph(node("Neg", "t", "b"))),
    ]
    inputs = {"x": f32(0), "c": np.array(True)}
    fails(r"example.Twiddle \(node 'first'\), Frobnicate", nodes, inputs)


@pytest.mark.parametrize(
    ("message", "only"),
    [
        ("unknown attribute 'axes'", node("Softmax", axes=1)),
        ("'axis' has type float, but must be int", node("Softmax", axis=1.5)),
        ("required attribute 'axis' is missing", node("Concat")),
        ("input 1 is missing", node("Add")),
        ("at most 1", node("Neg", "x x")),
        (r"'n' \(Not\): input 0 \('x'\) is float32, but must be bool", node("Not", name="n")),
    ],
)
def test_a_node_must_fit_its_operator(message, only):
    fails(message, only, {"x": f32([1])})


def test_inputs_must_fit_their_declaration():
    declared = helper.make_tensor_type_proto(1, ["batch", 3])
    model = make_model(node("Neg"), {"x": declared})
    fails(r"input 'x'.*shape \[2, 4\].*\[batch, 3\]", model, {"x": random(2, 4)})


def test_repeated_shape_arithmetic_is_told_apart():
    """Equal nodes share one result, even as outputs and across segments; near misses do not."""
    nodes = [
        node("Shape", "x", "a"),
        node("Shape", "x", "b"),
        node("Shape", "z", "c"),
        node("Shape", "x", "d", start=1),
        node("Shape", "x", "e", end=1),
        node("Gather", "a zero", "f"),
        node("Gather", "b zeros", "g"),
        node("Gather", "c zero", "h"),
        node("Sub", "a c", "i"),
        node("Sub", "c b", "j"),
        node("ConstantOfShape", "e", "k", value=f32([0])),
        node("ConstantOfShape", "e", "l", value=np.int32([0])),
        node("NonZero", "x", "places"),
        node("Shape", "places", "m"),
        node("Add", "m b", "n"),
    ]
    inputs = {"x": random(2, 3), "z": random(3, 2)}
    keywords = {"outputs": "a b c d e f g h i j k l n", "constants": {"zero": 0, "zeros": [0]}}
    session = load(nodes, inputs, dynamic=True, **keywords)
    for inputs["x"] in (random(2, 3), random(3, 2), random(4, 1)):
        assert_same(session.run(None, inputs), reference(nodes, inputs, **keywords))
