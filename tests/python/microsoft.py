"""Compares a node of com.microsoft with ONNX Runtime, which defines that domain."""

import numpy as np
import onnx
import onnxruntime
from support import as_value, check, make_model, node, run

onnxruntime.set_default_logger_severity(4)


def model_of(op, inputs, outputs="y", constant=(), opset=17, **attributes):
    """Returns the model and its feed. An `op` that starts with a dot is in ONNX's own domain."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feed = {name: as_value(value).copy() for name, value in zip(names, inputs) if name}
    constants = {names[index]: feed.pop(names[index]) for index in constant if names[index]}
    only = node(op if op[0] == "." else f"com.microsoft.{op}", names, outputs, **attributes)
    return make_model(only, feed, constants=constants, opset=opset), feed


def in_onnxruntime(model, feed):
    model.ir_version = 10
    # It cannot infer the types of all outputs, and refuses wrong ones.
    for port, ours in zip(model.graph.output, run(model, feed)):
        port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(ours.dtype)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def compare(op, inputs, outputs="y", rtol=1e-4, atol=2e-5, **keywords):
    __tracebackhide__ = True
    model, feed = model_of(op, inputs, outputs, **keywords)
    return check(model, feed, tuple(in_onnxruntime(model, feed)), rtol, atol)


def codes(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
