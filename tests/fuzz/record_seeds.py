"""A pytest plugin that keeps the models of the Python tests as seeds for the model fuzzer. They
reach what ONNX's cases do not: fusions, functions and the operators of other domains.

    SEEDS=build-fuzz/corpus/model PYTHONPATH=tests/fuzz pytest -p record_seeds tests/python
"""

import collections
import hashlib
import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LARGEST_SEED = 1 << 15
SEEDS_PER_KIND = 3

kept: collections.Counter[tuple[str, ...]] = collections.Counter()


def record(serialised: bytes, feed: dict[str, object]) -> None:
    arrays = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    if len(serialised) + sum(array.nbytes for array in arrays.values()) > LARGEST_SEED:
        return
    model = onnx.load_from_string(serialised)
    graph = model.graph
    kind = tuple(f"{node.op_type} {[a.name for a in node.attribute]}" for node in graph.node)
    kept[kind] += 1
    if kept[kind] > SEEDS_PER_KIND:
        return
    known = {tensor.name for tensor in graph.initializer}
    for port in graph.input:
        if port.name in arrays and port.name not in known:
            graph.initializer.append(numpy_helper.from_array(arrays[port.name], port.name))
            port.ClearField("type")
    content = model.SerializeToString()
    (Path(os.environ["SEEDS"]) / hashlib.sha1(content).hexdigest()).write_bytes(content)


def pytest_collection_finish() -> None:
    support = vars(sys.modules["support"])
    prepare = support["_prepare"]

    def prepare_and_record(*arguments: object) -> object:
        prepared = prepare(*arguments)
        record(*prepared[:2])
        return prepared

    support["_prepare"] = prepare_and_record
