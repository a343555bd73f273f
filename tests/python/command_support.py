"""What the tests of the command share. Paths are relative to the folder that a test runs in."""

from pathlib import Path

import numpy as np
import onnx
from support import ROOT, as_value, make_graph, make_model, node

MODELS = ROOT / "models"


def save_model(nodes, inputs, path="model.onnx", **keywords):
    onnx.save(make_model(nodes, inputs, **keywords), path)
    return path


def save_identity(example, **keywords):
    return save_model(node("Identity"), {"x": example}, **keywords)


def save_array(array, path="x.npy"):
    np.save(path, array)
    return path


def endless_loop():
    """A node that reads x and never gives y."""
    steps = [node("Identity", "going", "still"), node("Neg", "before", "after")]
    body = make_graph(steps, "count going before", "still after")
    return node("Loop", "_ _ x", body=body)


def save_case(folder, nodes, inputs, outputs):
    """A test case in ONNX's layout, with one data set."""
    data_set = Path(folder) / "test_data_set_0"
    data_set.mkdir(parents=True)
    save_model(nodes, inputs, data_set.parent / "model.onnx")
    for role, values in {"input": inputs.values(), "output": outputs}.items():
        for index, value in enumerate(values):
            tensor = onnx.numpy_helper.from_array(as_value(value))
            onnx.save_tensor(tensor, data_set / f"{role}_{index}.pb")
    return folder
