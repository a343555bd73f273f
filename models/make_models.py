"""Writes the example models and their inputs: make_models.py [FOLDER]"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Port = tuple[str, int, list[int | str]]


def save(
    path: Path,
    opset: int,
    nodes: list[onnx.NodeProto],
    inputs: list[Port],
    outputs: list[Port],
    **weights: Any,
) -> None:
    graph = helper.make_graph(
        nodes,
        path.stem,
        [helper.make_tensor_value_info(*port) for port in inputs],
        [helper.make_tensor_value_info(*port) for port in outputs],
        [numpy_helper.from_array(np.array(v, np.float32), name) for name, v in weights.items()],
    )
    domains = sorted({node.domain for node in nodes} - {""})
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in domains)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=8), path)


def make_clips(folder: Path) -> None:
    """One model for each way in which Clip is lowered."""
    x: list[Port] = [("x", TensorProto.FLOAT, [2, 4])]
    y: list[Port] = [("y", TensorProto.FLOAT, [2, 4])]

    def clip(*bounds: str, **attributes: Any) -> list[onnx.NodeProto]:
        return [helper.make_node("Clip", ["x", *bounds], ["y"], "clip", **attributes)]

    save(folder / "clip_attributes.onnx", 10, clip(min=0.0, max=6.0), x, y)
    save(folder / "clip_both.onnx", 13, clip("low", "high"), x, y, low=0, high=6)
    save(folder / "clip_min.onnx", 13, clip("low"), x, y, low=0)
    save(folder / "clip_max.onnx", 13, clip("", "high"), x, y, high=6)
    values = [[-3, -0.5, 0, 0.5], [5.5, 6, 9, np.nan]]
    np.save(folder / "clip_input.npy", np.array(values, np.float32))


def make_pipeline(folder: Path) -> None:
    """Normalises, clamps and pools a volume, then applies ReluV2 and a Hardtanh's gradient."""

    def npu(op: str, name: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(op, inputs.split(), outputs.split(), name, "", "npu", **attributes)

    nodes = [
        npu("InstanceNorm", "norm", "volume gamma beta", "normalized", data_format="NDHWC"),
        helper.make_node("Clip", ["normalized", "low", "high"], ["clamped"], "clip"),
        npu("MaxPool3D", "pool", "clamped", "pooled", ksize=[4], strides=[4], padding="VALID"),
        npu("ReluV2", "relu", "pooled", "features mask"),
        npu("HardtanhGrad", "gate", "pooled features", "unsaturated", min_val=-2.0, max_val=2.0),
    ]
    inputs: list[Port] = [("volume", TensorProto.FLOAT, ["batch", 4, 8, 8, 8])]
    outputs: list[Port] = [
        ("features", TensorProto.FLOAT, ["batch", 1, 2, 2, 8]),
        ("mask", TensorProto.UINT8, ["batch", 1, 2, 2, 1]),
        ("unsaturated", TensorProto.FLOAT, ["batch", 1, 2, 2, 8]),
    ]
    weights = {"gamma": [1] * 8, "beta": np.arange(8) / 2 - 3, "low": -2, "high": 2}
    save(folder / "pipeline3d.onnx", 18, nodes, inputs, outputs, **weights)
    # RandomState, unlike Generator, promises the same numbers in every version of NumPy.
    volume = np.random.RandomState(0).normal(100, 20, (1, 4, 8, 8, 8))
    np.save(folder / "pipeline3d_input.npy", volume.astype(np.float32))


if __name__ == "__main__":
    destination = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    make_clips(destination)
    make_pipeline(destination)
