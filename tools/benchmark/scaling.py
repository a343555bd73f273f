"""Shows that cost is linear below the limits: long graphs, and tensors past 32-bit sizes.

Everything runs on a thread with a 256 KiB stack. The large cases need 9 GiB of memory and 5 GiB in
the temporary folder.
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxrun
from onnx import helper

STACK_BYTES = 256 << 10
WIDTH = 200


def make_model(
    nodes: list[onnx.NodeProto], x: np.ndarray, weights: tuple[onnx.TensorProto, ...] = ()
) -> bytes:
    element_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = [helper.make_tensor_value_info("t0", element_type, x.shape)]
    graph = helper.make_graph(
        nodes, "", inputs, [helper.make_empty_tensor_value_info("y")], weights
    )
    return helper.make_model(graph).SerializeToString()


def chain(count: int) -> list[onnx.NodeProto]:
    """Softmax does not fuse, so each node stays a step with a buffer of its own."""
    names = [f"t{index}" for index in range(count)] + ["y"]
    return [helper.make_node("Softmax", [a], [b]) for a, b in zip(names, names[1:])]


def fan(count: int) -> list[onnx.NodeProto]:
    names = [f"t{index}" for index in range(1, count)]
    nodes = [helper.make_node("Softmax", ["t0"], [name]) for name in names]
    return [*nodes, helper.make_node("Concat", names, ["y"], axis=0)]


GRAPHS: dict[str, Callable[[int], list[onnx.NodeProto]]] = {
    "chain": chain,
    "reversed chain": lambda count: chain(count)[::-1],
    "fan": fan,
}


def measure(label: str, model: bytes | Path, x: np.ndarray) -> np.ndarray:
    start = time.perf_counter()
    session = onnxrun.InferenceSession(model, threads=1)
    moments = [start, time.perf_counter()]
    for _ in range(2):
        y = None
        (y,) = session.run(None, {"t0": x})
        moments.append(time.perf_counter())
    times = " | ".join(f"{1000 * seconds:.1f}" for seconds in np.diff(moments))
    print(f"| {label} | {times} |", flush=True)
    return np.asarray(y)


def measure_graphs() -> None:
    x = np.zeros(WIDTH, np.float32)
    for name, build in GRAPHS.items():
        for count in (10_000, 100_000):
            y = measure(f"{name}, {count:,} nodes", make_model(build(count), x), x)
            np.testing.assert_allclose(y, 1 / WIDTH, rtol=1e-5)


def measure_large_tensor() -> None:
    x = np.full(2**31 + 1000, -3, np.int8)
    x[-1] = 7
    y = measure(
        "Relu on 2^31 + 1,000 int8", make_model([helper.make_node("Relu", ["t0"], ["y"])], x), x
    )
    assert y[-1] == 7 and np.count_nonzero(y) == 1


def measure_external_data() -> None:
    rows, columns = 2**20 + 1000, 1024
    table = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, columns])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    x = np.array([0, rows - 1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "table.bin").open("wb") as file:
            file.seek((rows - 1) * columns * 4)
            file.write(np.ones(columns, np.float32).tobytes())
        nodes = [helper.make_node("Gather", ["table", "t0"], ["y"])]
        (folder / "model.onnx").write_bytes(make_model(nodes, x, (table,)))
        y = measure("Gather from 4.004 GiB of external data", folder / "model.onnx", x)
    assert y.sum(axis=1).tolist() == [0, columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs-only", action="store_true", help="leave out the large cases")
    large = [] if parser.parse_args().graphs_only else [measure_large_tensor, measure_external_data]
    print("| Case | Load, ms | First run, ms | Next run, ms |\n|---|--:|--:|--:|")
    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(1) as small_stack:
        for job in [measure_graphs, *large]:
            small_stack.submit(job).result()


if __name__ == "__main__":
    main()
