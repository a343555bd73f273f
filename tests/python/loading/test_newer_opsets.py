"""An opset past the newest that is known may have changed any operator, so it takes an option."""

import numpy as np
import onnx
import onnxrun
import pytest
from support import NEWEST_OPSET, check, command, f32, fails, make_model, node

X = {"x": f32([-1, 2])}


@pytest.mark.parametrize(
    ("op", "domain", "version"),
    [("Abs", "", NEWEST_OPSET + 1), ("Binarizer", "ai.onnx.ml", 6), ("Gelu", "com.microsoft", 2)],
)
def test_a_newer_opset_is_refused_by_name(op, domain, version):
    model = make_model(node(op, domain=domain), X, opset={domain: version})
    fails(f"opset {version} of {domain or 'ai.onnx'}.*try_newer", model, X, onnxrun.Unsupported)


def test_a_domain_that_no_node_uses_may_have_any_version():
    check(node("Abs"), X, f32([1, 2]), opset={"ai.onnx.ml": 99})


def test_the_option_tries_it(in_empty_folder):
    model = make_model(node("Abs"), X, opset=NEWEST_OPSET + 1)
    check(model, X, f32([1, 2]), try_newer_opset=True)
    onnx.save(model, "m.onnx")
    np.save("x.npy", X["x"])
    assert "--try-newer-opset" in command("m.onnx", "x.npy", status=1).stderr
    command("m.onnx", "x.npy", "--try-newer-opset", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [1, 2]
    command("inspect", "m.onnx")
