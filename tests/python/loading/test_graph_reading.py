"""The rules of a graph: names, order, inputs with defaults, opset imports and functions."""

import threading

import numpy as np
import onnxrun
import pytest
from onnx import AttributeProto, helper, numpy_helper
from support import check, f32, fails, i64, load, make_graph, make_model, node, run

X = f32([-1, 2])


def test_unsorted_nodes_and_the_long_name_of_the_default_domain():
    nodes = [node("ai.onnx.Neg", "t", "y", name="same"), node("Relu", "x", "t", name="same")]
    model = make_model(nodes, {"x": X}, "y")
    model.opset_import.add(domain="unused", version=3)
    model.ir_version = 99
    check(model, {"x": X}, f32([0, -2]))


def test_outputs_may_be_inputs_or_initializers_and_may_repeat():
    check(node("Neg"), {"x": X}, (X, 2 * X, -X, -X), outputs="x w y y", constants={"w": 2 * X})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x b", "a"), node("Neg", "a", "b")], "cycle through '[ab]'"),
        ([node("Add", "x ghost")], "'ghost' is not defined"),
        ([node("Neg"), node("Relu")], "'y' is defined twice"),
        ([node("Neg", "x", "x")], "'x' is defined twice"),
        ([node("Constant", "")], "one value"),
        ([node("Foo", "x", "t"), node("a.b.Bar", "t")], "Foo.*a.b.Bar"),
        ([node("Neg", **{f"a{i}": i for i in range(65)})], "more than 64 attributes"),
    ],
)
def test_bad_graphs(nodes, message):
    fails(message, nodes, {"x": X})


def test_duplicates_are_refused():
    model = make_model(node("LeakyRelu", "w", alpha=0.5), constants={"w": X})
    model.graph.node[0].attribute.append(helper.make_attribute("alpha", 0.1))
    fails("'alpha'.*twice", model)
    model.graph.initializer.append(numpy_helper.from_array(X + 1, "w"))
    fails("'w' is a duplicate", model)


@pytest.mark.parametrize(("version", "defaults"), [(3, []), (4, ["w"])])
def test_an_initializer_that_is_an_input(version, defaults):
    model = make_model(node("Sub", "x w"), {"w": X, "x": X}, constants={"w": X})
    model.ir_version = version
    session = load(model)
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == defaults
    check(model, {"x": 3 * X}, 2 * X)


def test_declared_shapes_size_nothing():
    model = make_model(node("Neg"), {"x": helper.make_tensor_type_proto(1, [-1, "n", None])})
    model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(1, [2**60]))
    assert load(model).get_inputs()[0].shape == [None, "n", None]
    check(model, {"x": f32([[X]])}, f32([[-X]]))


def test_opset_imports():
    model = make_model(node("Clip", "x a"), {"x": X, "a": 0.0}, opset=9)
    model.opset_import.add(domain="ai.onnx", version=11)
    check(model, {"x": X, "a": 0.0}, f32([0, 2]))
    del model.opset_import[:]
    fails("no valid opset", model)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("value", X, X),
        ("value_int", 3, i64(3)),
        ("value_ints", list(range(200)), i64(range(200))),
        ("value_float", 0.5, f32(0.5)),
        ("value_floats", [0.5], f32([0.5])),
        ("value_string", "é", np.array("é", object)),
        ("value_strings", ["a", ""], np.array(["a", ""], object)),
    ],
)
def test_constant_nodes(name, value, expected):
    check(node("Constant", "", **{name: value}), {}, expected)


def test_extra_outputs():
    nodes = [node("Neg", "x", "t"), node("Relu", "t")]
    check(nodes, {"x": X}, (f32([1, 0]), -X), extra_outputs=["t"])
    fails("no value 'u'", nodes, {"x": X}, extra_outputs=["u"])


def function(name, nodes, inputs="x", outputs="y", opset=21, **keywords):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, imports, **keywords
    )


def referring(target, name, reference, kind=AttributeProto.FLOAT):
    target.attribute.add(name=name, ref_attr_name=reference, type=kind)
    return target


def test_attributes_come_from_the_caller_then_the_default_and_are_else_dropped():
    body = [referring(node("LeakyRelu"), "alpha", "slope")]
    default = [helper.make_attribute("slope", 0.25)]
    functions = [
        function("Plain", body, attributes=["slope"]),
        function("Default", body, attribute_protos=default),
        function("Outer", [referring(node("local.Default"), "slope", "a")], attributes=["a"]),
    ]
    for call, slope in [
        (node("local.Plain"), 0.01),
        (node("local.Default"), 0.25),
        (node("local.Default", slope=0.5), 0.5),
        (node("local.Outer"), 0.25),
        (node("local.Outer", a=2.0), 2),
    ]:
        check(call, {"x": X}, f32([-slope, 2]), functions=functions)
    fails("outside the body of a function", body, {"x": X})


def test_overloads_absent_arguments_and_a_function_s_own_opset():
    functions = [
        function("F", [node("Clip", "x a b")], "x a b"),
        function("F", [node("Clip", max=1.0)], opset=9, overload="old"),
    ]
    nodes = [node("local.F", "x _ b", "p"), node("local.F", "x", "q")]
    nodes.append(node("local.F", "x", "r", overload="old"))
    expected = (f32([-1, 0]), X, f32([-1, 1]))
    check(nodes, {"x": X, "b": 0.0}, expected, outputs="p q r", functions=functions)


def test_a_function_s_outputs_may_be_anything():
    body = [node("Constant", "", "c", value=2 * X), node("Neg")]
    functions = [function("F", body, outputs="x c y y")]
    check(node("local.F", "x", "a b c d"), {"x": X}, (X, 2 * X, -X, -X), functions=functions)
    check(node("local.F", "x", "_ _ _ d"), {"x": X}, -X, functions=functions)


def test_a_graph_passed_to_a_function_sees_the_caller_s_names():
    choice = node("If", "c", else_branch=make_graph(node("Identity", "x", "z")))
    referring(choice, "then_branch", "given", AttributeProto.GRAPH)
    functions = [function("F", [choice], "c x", attributes=["given"])]
    call = node("local.F", "c w", given=make_graph(node("Neg", "x", "z")))
    for condition, expected in ((True, -X), (False, 5 * X)):
        check(call, {"c": condition, "x": X, "w": 5 * X}, expected, functions=functions)


def test_bad_functions():
    call = node("local.F")
    fails(
        "'w' is not defined", call, {"x": X, "w": X}, functions=[function("F", [node("Neg", "w")])]
    )
    fails("output 'y' is not defined", call, {"x": X}, functions=[function("F", [])])
    fails("recursive", call, {"x": X}, functions=[function("F", [call])])
    fails("defined twice", call, {"x": X}, functions=[function("F", [node("Neg")])] * 2)
    fails("fewer", node("local.F", "x x"), {"x": X}, functions=[function("F", [node("Neg")])])


def doubling_functions(leaf, levels):
    functions = [function("F0", leaf)]
    for level in range(levels):
        twice = [node(f"local.F{level}", "x", "t"), node(f"local.F{level}", "t")]
        functions.append(function(f"F{level + 1}", twice))
    return {"model": node(f"local.F{levels}"), "inputs": {"x": X}, "functions": functions}


def test_what_functions_expand_to_is_capped_before_it_is_built():
    limited = {"error": onnxrun.LimitExceeded, "memory_limit": 16 << 20}
    fails("nodes after inlining", **doubling_functions([node("Neg")], 30), **limited)
    wide = [node("Transpose", perm=[0] * 100_000)]
    fails("MiB after inlining", **doubling_functions(wide, 15), **limited)


def test_the_memory_of_inlining_is_capped():
    body = [node("Neg"), node("Constant", "", "c", value_ints=[0] * 100_000)]
    with pytest.raises(onnxrun.LimitExceeded, match="512 MiB of memory"):
        run(**doubling_functions(body, 9))


def test_calls_share_a_function_s_weights():
    body = [node("Constant", "", "w", value=np.ones(1 << 18, np.float32))]
    body += [node("Gather", "w i", "g"), node("Add", "x g"), node("Constant", "", "i", value_int=0)]
    (y,) = run(**doubling_functions(body, 8), memory_limit=16 << 20, optimize=False)
    assert y.tolist() == [255, 258]


def nested_calls(levels):
    """Each level is a function whose body is an If."""
    functions = [function("F0", [node("Neg")], "c x")]
    for level in range(levels):
        inner = make_graph(node(f"local.F{level}", "c x", "z"))
        choice = node("If", "c", then_branch=inner, else_branch=make_graph([], outputs="x"))
        functions.append(function(f"F{level + 1}", [choice], "c x"))
    return node(f"local.F{levels}", "c x"), functions


def test_the_deepest_model_and_a_long_one_run_on_a_small_stack():
    call, functions = nested_calls(31)
    chain = [node("Neg", f"t{i}", f"t{i + 1}") for i in reversed(range(20_000))]
    models = [
        (make_model(call, {"c": True, "x": X}, functions=functions), {"c": np.array(True), "x": X}),
        (make_model(chain, {"t0": X}, "t20000"), {"t0": X}),
    ]
    sources = [(model.SerializeToString(), feed) for model, feed in models]
    results = []

    def work():
        for source, feed in sources:
            results.extend(onnxrun.InferenceSession(source).run(None, feed))

    usual = threading.stack_size(256 << 10)
    thread = threading.Thread(target=work)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert [y.tolist() for y in results] == [[1, -2], [-1, 2]]
    call, functions = nested_calls(33)
    fails("more than 32 deep", call, {"c": True, "x": X}, functions=functions)
