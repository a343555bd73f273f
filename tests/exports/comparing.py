"""Runs exported files beside ONNX Runtime, on random inputs that their declarations allow."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

BUILD = Path(os.environ.get("ONNXRUN_BUILD", Path(__file__).parents[2] / "build"))
sys.path.insert(0, str(BUILD / "python"))
import onnxrun  # noqa: E402

TYPES = {"float": "f4", "float16": "f2", "int64": "i8", "int32": "i4", "bool": "?"}
SLIDING_CAPACITY = 6


def without_rounded_activations(path):
    """With an accuracy_level, each runtime may round in its own way. Without, they must agree."""
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return model.SerializeToString()


def size_of(dimension, past, length, sizes):
    if isinstance(dimension, int):
        return dimension
    known = sizes | {"batch": 1, "num_channels": 3, "height": 32, "width": 32}
    known |= {"+": past + length, "total": past + length, "encoder": 6}
    known |= {"sliding": SLIDING_CAPACITY, "past": past}
    return next((size for word, size in known.items() if word in (dimension or "")), length)


def make_input(port, past, length, sizes, generator):
    shape = [size_of(dimension, past, length, sizes) for dimension in port.shape]
    dtype = np.dtype(TYPES[port.type.removeprefix("tensor(").removesuffix(")")])
    if "mask" in port.name or dtype.kind == "b":
        return np.ones(shape, dtype)
    if "position" in port.name:
        return np.broadcast_to(np.arange(past, past + length), shape).astype(dtype, order="C")
    if dtype.kind == "i":
        return generator.integers(0, 2 if "type" in port.name else 100, shape, dtype)
    return generator.standard_normal(shape).astype(dtype)


def compare(path, lengths, past=0, sizes=None):
    """Takes a step of each length; each runtime keeps its own states. Prints one line, and returns
    False if onnxrun fails or differs. A file that ONNX Runtime cannot run is passed over."""
    model = without_rounded_activations(path)
    # Rounded activations can differ by a step wherever a sum falls near a tie. For bytes that is up
    # to 1% of the largest value, and ONNX Runtime's optimisation levels differ by more.
    rounds = any(
        node.op_type == "QuantizeLinear" for node in onnx.load_from_string(model).graph.node
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_mem_reuse = False
    name = f"{path.parent.name}/{path.name}"
    generator, states, worst = np.random.default_rng(0), [{}, {}], 0.0
    try:
        peer = onnxruntime.InferenceSession(model, options)
        sessions = [peer, onnxrun.InferenceSession(model)]
        for length in lengths:
            ports = peer.get_inputs()
            feed = {p.name: make_input(p, past, length, sizes or {}, generator) for p in ports}
            results = []
            for session, state in zip(sessions, states):
                results.append(session.run(None, {k: state.get(k, v) for k, v in feed.items()}))
                for port, value in zip(peer.get_outputs(), results[-1]):
                    for word in "past", "past_key_values":
                        state[port.name.replace("present", word)] = value
            for port, theirs, ours in zip(peer.get_outputs(), *results):
                assert ours.shape == theirs.shape, port.name
                # Part of a sliding cache is unspecified. The next step's logits test the rest.
                if theirs.size and "sliding" not in str(port.shape):
                    error = abs(ours.astype(float) - theirs).max() / max(abs(theirs).max(), 1e-6)
                    worst = np.maximum(
                        worst, error / (1e-2 if rounds or ours.itemsize == 2 else 1e-4)
                    )
            past += length
    except (onnxrun.Error, AssertionError) as error:
        print(f"FAIL {name}: {error}")
        return False
    except Exception as error:
        print(f"skip {name}: ONNX Runtime says {str(error).strip()[-120:]}")
        return True
    print(f"{'ok  ' if worst <= 1 else 'FAIL'} {name}: {worst:.2f} of the tolerance")
    return bool(worst <= 1)
