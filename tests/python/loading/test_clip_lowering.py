"""Clip becomes the nodes that CANN's parser plugin makes of it, by name."""

import json

import numpy as np
import onnxrun
import pytest
from support import (
    bf16,
    check,
    check_op,
    command,
    f16,
    f32,
    f64,
    fails,
    load,
    make_model,
    node,
    run,
)

X = f32([-3, 0.5, 9])


@pytest.fixture
def lowered(tmp_path):
    def inspect(nodes, inputs, *options, **keywords):
        path = tmp_path / "model.onnx"
        path.write_bytes(make_model(nodes, inputs, **keywords).SerializeToString())
        return json.loads(command("inspect", path, "--json", *options).stdout)["nodes"]

    return inspect


def names(nodes):
    return [(item["name"], item["op"]) for item in nodes]


@pytest.mark.parametrize("opset", [8, 9, 10])
def test_bounds_in_attributes(lowered, opset):
    cast, clip = lowered(node("Clip", name="N", min=0.0), {"x": X}, opset=opset)
    assert names([cast, clip]) == [("N_cast", "Cast"), ("N_ClipByValue", "ClipByValue")]
    assert (cast["inputs"], clip["inputs"][0], clip["outputs"]) == (["x"], *cast["outputs"], ["y"])
    assert len(clip["inputs"]) == 3


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    ("inputs", "op"), [("x a b", "ClipByValue"), ("x _ b", "Minimum"), ("x a", "Maximum")]
)
def test_bounds_in_inputs(lowered, opset, inputs, op):
    (only,) = lowered(node("Clip", inputs, name="N"), {"x": X, "a": 0.0, "b": 6.0}, opset=opset)
    assert (only["name"], only["op"], only["outputs"]) == (f"N_{op}", op, ["y"])
    assert only["inputs"] == inputs.replace("_", "").split()


def test_types_reach_a_clip_through_other_nodes(lowered):
    nodes = [node("Cast", "x", "t", to=10), node("Relu", "t", "u"), node("Clip", "u", name="N")]
    assert names(lowered(nodes, {"x": X}, opset=9))[2:] == [
        ("N_cast", "Cast"),
        ("N_ClipByValue", "ClipByValue"),
        ("N_cast_back", "Cast"),
    ]


def test_empty_and_repeated_names_become_unique(lowered):
    given = ["", "", "N", "N", "Clip_0", "N_3"]
    nodes = [node("Clip", f"t{i} a", f"t{i + 1}", name=name) for i, name in enumerate(given)]
    made = [item["name"] for item in lowered(nodes, {"t0": X, "a": 0.0})]
    assert len(set(made)) == len(given)
    assert (made[2], made[4], made[5]) == ("N_Maximum", "Clip_0_Maximum", "N_3_Maximum")


@pytest.mark.parametrize("array", [f16, bf16, f32, f64])
@pytest.mark.parametrize("declared", [True, False])
def test_old_clip_keeps_the_type(array, declared):
    x = array([-3, 1 + 2.0**-40, 9, np.nan])
    model = make_model(node("Clip", min=-1.0, max=6.0), {"x": x} if declared else "x", opset=9)
    check(model, {"x": x}, array([-1, 1 + 2.0**-40, 6, np.nan]))


def test_absent_attribute_bounds():
    check_op("Clip", [f32([-np.inf, np.inf])], f32([-3.402823e38, 3.402823e38]), opset=10)


@pytest.mark.parametrize("opset", [1, 6, 11, 18, 19, 29])
def test_no_bounds_pass_through(opset):
    check_op("Clip", [X], X, opset=opset)


@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_bounds_of_one_element_keep_the_shape(constant):
    check_op("Clip", [X, f32([[[0]]]), f32([6])], f32([0, 0.5, 6]), constant=constant)
    check_op("Clip", [f32(9), f32([0]), f32([6])], f32(6), constant=constant)


@pytest.mark.parametrize("inputs", ["x wide", "x _ wide", "x wide wide"])
def test_longer_bounds_are_refused_by_name(inputs):
    clip = node("Clip", inputs, name="N")
    fails("'N'.*'wide'", clip, {"x": X}, constants={"wide": X})
    fails("'N'.*'wide'", clip, {"x": X, "wide": X})


def test_a_default_bound_can_be_overridden():
    model = make_model(node("Clip", "x _ b"), {"b": 6.0, "x": X}, constants={"b": 6.0})
    check(model, {"x": X}, f32([-3, 0.5, 6]))
    check(model, {"x": X, "b": 2.0}, f32([-3, 0.5, 2]))


def test_cann_strict():
    strict = {"cann_strict": True, "error": onnxrun.InvalidModel}
    fails("'N'.*min or max must be given", node("Clip", name="N"), {"x": X}, opset=13, **strict)
    for opset in (7, 19):
        fails(f"'N'.*opset {opset}", node("Clip", name="N"), {"x": X}, opset=opset, **strict)
    for array in (f16, f64):
        (y,) = run(node("Clip", min=0.0), {"x": array(X)}, opset=9, cann_strict=True)
        assert (y.dtype, y.tolist()) == (np.float32, [0, 0.5, 9])


def test_cann_strict_reports_the_type_that_it_gives():
    model = make_model(node("Clip", min=0.0), {"x": f16(X)}, opset=9)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    assert load(model).get_outputs()[0].type == "tensor(float16)"
    assert load(model, cann_strict=True).get_outputs()[0].type == "tensor(float)"


def test_forms_of_other_opsets_are_refused():
    fails("unknown attribute 'min'", node("Clip", min=0.0), {"x": X}, opset=11)
    fails("2 inputs", node("Clip", "x a"), {"x": X, "a": 0.0}, opset=9)
    fails("'min' must be a float", node("Clip", min=0), {"x": X}, opset=9)
