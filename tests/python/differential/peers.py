"""ONNX Runtime and the reference evaluator, and what it takes to agree with them."""

import warnings

import numpy as np
import onnxruntime
import support
from onnx.reference import ReferenceEvaluator

from differential.choices import is_float

# Relative to the largest expected magnitude. For half types, that is two units in the last place.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2}
IR_VERSION = 10  # one that ONNX Runtime accepts

onnxruntime.set_default_logger_severity(4)


def difference(actual, expected, tolerance=None):
    """Describes how two lists of outputs differ, or gives None."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        theirs = np.asarray(theirs)
        if ours.shape != theirs.shape:
            return f"output {index} has shape {ours.shape}, not {theirs.shape}"
        if is_float(ours.dtype):
            wide, wanted = ours.astype(np.float64), theirs.astype(ours.dtype).astype(np.float64)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
            allowed = TOLERANCES[ours.dtype.name] if tolerance is None else tolerance
            wrong = ~np.isclose(wide, wanted, rtol=0, atol=allowed * scale, equal_nan=True)
        else:
            wrong = ours != theirs
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return f"output {index} at {at} is {ours[at]}, not {theirs[at]} ({wrong.sum()} differ)"
    return None


def run_model_in_onnxruntime(model, feed):
    model.ir_version = IR_VERSION
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def run_onnxruntime(node, feed, opset):
    return run_model_in_onnxruntime(support.make_model(node, feed, opset=opset), feed)


def run_reference(node, feed, opset):
    return ReferenceEvaluator(support.make_model(node, feed, opset=opset)).run(None, feed)


def opinions(node, feed, opset):
    """Yields each peer's name and outputs, the cheapest first, with the tolerance if it is special.

    ONNX Runtime has many operators only in float32, and the reference evaluator rounds
    half types at every step, so both are also asked in float32.
    """
    single = {k: v.astype(np.float32) if is_float(v.dtype) else v for k, v in feed.items()}
    has_doubles = any(value.dtype == np.float64 for value in feed.values())
    feeds = [("", feed, None)]
    if any(single[name].dtype != feed[name].dtype for name in feed):
        feeds.append((" in float32", single, TOLERANCES["float32"] if has_doubles else None))
    for name, run in (("ONNX Runtime", run_onnxruntime), ("the reference", run_reference)):
        for suffix, inputs, tolerance in feeds:
            try:
                with warnings.catch_warnings(action="ignore"):
                    outputs = run(node, inputs, opset)
            except Exception:  # a peer that cannot run the node has no opinion
                continue
            if len(outputs) == len(node.output):
                yield name + suffix, outputs, tolerance
