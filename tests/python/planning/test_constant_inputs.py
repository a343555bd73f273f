"""ONNX's node tests again, with their inputs as initializers, which takes them through constant
folding and weight packing."""

import shutil

import onnx
from support import ONNX_DATA, ROOT, command


def freeze_inputs(case, destination):
    """Cases with sequences or optionals among their inputs stay as they are."""
    model = onnx.load(case / "model.onnx")
    graph, data_set = model.graph, case / "test_data_set_0"
    weights = {initializer.name for initializer in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if not all(value.type.HasField("tensor_type") for value in inputs):
        destination.symlink_to(case)
        return
    for index, value in enumerate(inputs):
        graph.initializer.append(onnx.load_tensor(data_set / f"input_{index}.pb"))
        graph.initializer[-1].name = value.name
    del graph.input[:]
    shutil.copytree(data_set, destination / data_set.name, ignore=shutil.ignore_patterns("input_*"))
    shutil.copy(case / "data.json", destination)
    onnx.save(model, destination / "model.onnx")


def test_node_suite_with_constant_inputs(tmp_path):
    (tmp_path / "node").mkdir()
    for case in (ONNX_DATA / "node").iterdir():
        freeze_inputs(case, tmp_path / "node" / case.name)
    for options in ([], ["--no-optimize"]):
        command("test", ROOT / "tests/suites/node.yaml", "--root", tmp_path, *options)
