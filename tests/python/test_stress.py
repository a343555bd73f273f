"""Feeds the programs of tests/stress with ONNX's cases, and with networks whose shapes change.

ONNXRUN_STRESS_BUILD names another build to take the programs from, such as one with a sanitizer.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper
from support import BUILD, ONNX_DATA, i64, make_graph, make_model, node, random

PROGRAMS = Path(os.environ.get("ONNXRUN_STRESS_BUILD", BUILD)) / "tests"


def segmentation():
    def convolve(source, weights, result):
        return [
            node("Conv", [source, weights], result + "_sums", pads=[1] * 6),
            node("InstanceNormalization", f"{result}_sums scale shift", result + "_normal"),
            node("Relu", result + "_normal", result),
        ]

    nodes = [
        *convolve("x", "first", "skip"),
        node("MaxPool", "skip", "small", kernel_shape=[2] * 3, strides=[2] * 3),
        *convolve("small", "second", "deep"),
        node("ConvTranspose", "deep up", "large", strides=[2] * 3),
        node("Concat", "skip large", "both", axis=1),
        *convolve("both", "third", "y"),
    ]
    constants = {
        "first": random(16, 1, 3, 3, 3),
        "second": random(16, 16, 3, 3, 3),
        "third": random(16, 32, 3, 3, 3),
        "up": random(16, 16, 2, 2, 2),
        "scale": random(16),
        "shift": random(16, seed=1),
    }
    return nodes, constants, [random(1, 1, 4, size, 16) for size in (16, 8, 20)]


def attention():
    nodes = [
        node("MatMul", "x w", "projected"),
        node("Reshape", "projected heads", "split"),
        node("Transpose", "split", "q", perm=[0, 2, 1, 3]),
        node("Transpose", "split", "k", perm=[0, 2, 3, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights q", "mixed"),
        node("LayerNormalization", "mixed scale"),
    ]
    constants = {"w": random(64, 128), "heads": i64([0, 0, 4, 32]), "scale": random(32)}
    return nodes, constants, [random(2, length, 64) for length in (70, 1, 33)]


def control_flow():
    body = make_graph(
        [
            node("Add", "total x", "next"),
            node("NonZero", "next", "places"),
            node("Size", "places", "count"),
            node("Identity", "go", "again"),
        ],
        inputs="step go total",
        outputs="again next count",
    )
    nodes = [node("Loop", "trips _ x", "y counts", body=body)]
    return nodes, {"trips": i64(5)}, [random(size, 300) for size in (200, 3, 50)]


def operators():
    """Steps with temporaries or packing of their own, behind one another."""
    nodes = [
        node("BatchNormalization", "x ones ones ones ones", "normal mean _", training_mode=1),
        node("LayerNormalization", "normal one", "layer _ factor"),
        node("com.microsoft.DynamicQuantizeLSTM", "layer w r _ _ _ _ _ step zero step zero", "y"),
    ]
    constants = {"ones": np.ones(2, np.float32), "one": np.float32(1), "zero": np.zeros(1, np.int8)}
    constants |= {"w": random(1, 40, 32, dtype=np.int8), "r": random(1, 8, 32, dtype=np.int8)}
    constants |= {"step": np.full(1, 0.01, np.float32)}
    return nodes, constants, [random(size, 2, 40) for size in (3, 20, 1)], "y", "mean", "factor"


def decoder():
    """Both kinds of tied embeddings, blocked weights, and attention over a cache, which is x."""
    blocks = {"bits": 4, "block_size": 32}
    nodes = [
        node("Gather", "table ids", "words"),
        node("com.microsoft.GatherBlockQuantized", "codes ids scales", "coded", **blocks),
        node("Add", "words coded", "embedded"),
        node("DequantizeLinear", "bytes steps", "w", axis=0, block_size=32),
        node("MatMul", "embedded w", "q"),
        node("Concat", "x embedded", "keys", axis=2),
        node("Transpose", "keys", "columns", perm=[0, 1, 3, 2]),
        node("MatMul", "q columns", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights keys", "mixed"),
        node("Transpose", "table", "head"),
        node("MatMul", "mixed head", "y"),
        node(
            "com.microsoft.MatMulNBits",
            "mixed codes scales",
            "z",
            K=64,
            N=80,
            accuracy_level=4,
            **blocks,
        ),
    ]
    generator = np.random.default_rng(0)
    constants = {
        "ids": i64([[[3, 70]]]),
        "table": random(80, 64),
        "codes": generator.integers(0, 256, (80, 32), np.uint8),
        "scales": random(80, 2).astype(np.float16).astype(np.float32),
        "bytes": generator.integers(-128, 128, (64, 64), np.int8),
        "steps": random(2, 64) / 1000,
    }
    return nodes, constants, [random(1, 1, length, 64) for length in (5, 600, 1)], "y", "z", "keys"


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folders = []
    for network in (segmentation, attention, control_flow, operators, decoder):
        nodes, constants, feeds, *outputs = network()
        folder = tmp_path_factory.mktemp(network.__name__)
        model = make_model(nodes, {"x": feeds[0]}, outputs or None, constants, dynamic=True)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        for number, x in enumerate(feeds):
            data_set = folder / f"test_data_set_{number}"
            data_set.mkdir()
            (data_set / "input_0.pb").write_bytes(numpy_helper.from_array(x).SerializeToString())
        folders.append(folder)
    return folders


def stress(program, cases):
    result = subprocess.run([PROGRAMS / program, *cases], capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    return result.stdout


@pytest.mark.parametrize("program", ["failing_allocations", "shared_model"])
def test_networks(program, networks):
    assert f"{len(networks)} passed, 0 failed, 0 skipped" in stress(program, networks)


@pytest.mark.parametrize("program", ["failing_allocations", "shared_model"])
def test_networks_from_a_cache(program, networks, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXRUN_TEST_CACHE", str(tmp_path))
    assert f"{len(networks)} passed, 0 failed, 0 skipped" in stress(program, networks)
    assert len(list(tmp_path.iterdir())) >= len(networks)


@pytest.mark.parametrize("program", ["failing_allocations", "shared_model"])
def test_node_cases(program):
    cases = sorted((ONNX_DATA / "node").iterdir())
    if "ONNXRUN_STRESS_BUILD" in os.environ:
        # A sanitizer build makes every small allocation separately, and the sweep is quadratic.
        cases = [case for case in cases if (case / "model.onnx").stat().st_size < 1000]
        cases = np.random.default_rng(0).choice(cases, 300, replace=False)
    assert " 0 failed" in stress(program, cases)
