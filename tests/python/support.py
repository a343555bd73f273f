"""What the model tests share: building a model in a line, and running it in every configuration.

    check_op("Add", [x, y], x + y)
    check([node("Relu", "x", "t"), node("Neg", "t", "y")], {"x": x}, -np.maximum(x, 0))
    fails("out of range", node("Gather", "x i"), {"x": x, "i": i64([9])})

Wherever a function takes a `model`, that is a ModelProto, a node or a list of nodes; for nodes, the
keywords of `make_model` apply. Other keywords go to InferenceSession. A list of Python numbers is a
float32 or int64 tensor; a list of arrays is a sequence.
"""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import conftest
import ml_dtypes
import numpy as np
import onnx
import onnxrun
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = conftest.build.resolve()
ONNX_DATA = BUILD / "onnx-data"  # from scripts/fetch_test_data.py
NEWEST_OPSET = onnx.defs.onnx_opset_version()
SEVERAL_THREADS = 3
QUICK_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # where flushing is free
# ONNXRUN_TEST_GPU, "real" or "simulated", moves `check` and the differential test to the GPU.
DEVICE = {"device": "cuda"} if os.environ.get("ONNXRUN_TEST_GPU") else {}
SIMULATED = os.environ.get("ONNXRUN_TEST_GPU") == "simulated"

bfloat16 = ml_dtypes.bfloat16
f16, bf16, f32, f64, i32, i64 = (
    functools.partial(np.array, dtype=dtype)
    for dtype in (np.float16, bfloat16, np.float32, np.float64, np.int32, np.int64)
)


def random(*shape, dtype=np.float32, seed=0):
    """Normal floats, or small integers. The same arguments give the same array."""
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iub":
        low, high = {"i": (-9, 10), "u": (0, 10), "b": (0, 2)}[np.dtype(dtype).kind]
        return np.asarray(generator.integers(low, high, shape)).astype(dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def as_value(value):
    if value is None or isinstance(value, np.ndarray | dict):
        return value
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray | dict):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "U":
        return array.astype(object)
    is_python_float = array.dtype == np.float64 and not isinstance(value, np.generic)
    return array.astype(np.float32) if is_python_float else array


def names_of(names):
    """A list of names, or one string of them with spaces between and _ for an absent one."""
    if isinstance(names, str):
        return ["" if name == "_" else name for name in names.split()]
    return list(names)


def node(op, inputs="x", outputs="y", **attributes):
    """`op` may start with a domain, as in "npu.ReluV2". Array attributes become tensors."""
    domain, _, op_type = op.rpartition(".")
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[name] = numpy_helper.from_array(value)
    attributes.setdefault("domain", domain)
    return helper.make_node(op_type, names_of(inputs), names_of(outputs), **attributes)


def type_of(value, with_shape=True):
    if value is None:
        return helper.make_optional_type_proto(type_of(f32(0), with_shape=False))
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0], with_shape=False))
    if isinstance(value, dict):
        key, item = (as_value(part) for part in next(iter(value.items())))
        return helper.make_map_type_proto(helper.np_dtype_to_tensor_dtype(key.dtype), type_of(item))
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element_type, value.shape if with_shape else None)


def make_graph(nodes, inputs=(), outputs=None, constants=None, dynamic=False):
    """`inputs` maps names to example values or TypeProtos; bare names stay untyped, as a subgraph's
    may. The outputs default to the last node's. With `dynamic`, no shapes are declared."""
    nodes = [nodes] if isinstance(nodes, onnx.NodeProto) else nodes
    if isinstance(inputs, dict):
        declared = [
            helper.make_value_info(
                name,
                value
                if isinstance(value, onnx.TypeProto)
                else type_of(as_value(value), not dynamic),
            )
            for name, value in inputs.items()
        ]
    else:
        declared = [helper.make_empty_tensor_value_info(name) for name in names_of(inputs)]
    outputs = filter(None, nodes[-1].output) if outputs is None else names_of(outputs)
    return helper.make_graph(
        nodes,
        "graph",
        declared,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(as_value(v), name) for name, v in (constants or {}).items()],
    )


def make_model(
    nodes, inputs=(), outputs=None, constants=None, dynamic=False, opset=None, functions=()
):
    """`opset` is that of the default domain, or a dict by domain. The default is the newest."""
    graph = make_graph(nodes, inputs, outputs, constants, dynamic)
    versions = {item.domain: 5 if item.domain == "ai.onnx.ml" else 1 for item in graph.node}
    versions[""] = NEWEST_OPSET
    versions |= opset if isinstance(opset, dict) else {"": opset or NEWEST_OPSET}
    imports = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, opset_imports=imports, functions=functions)


def _prepare(model, inputs, keywords):
    """Returns the serialised model, the feed, and the keywords that are left for the session."""
    names = ("outputs", "constants", "dynamic", "opset", "functions")
    if not isinstance(model, onnx.ModelProto):
        model = make_model(model, inputs, **{k: v for k, v in keywords.items() if k in names})
    feed = {name: as_value(value) for name, value in dict(inputs).items()}
    return model.SerializeToString(), feed, {k: v for k, v in keywords.items() if k not in names}


def load(model, inputs=(), **keywords):
    serialised, _, options = _prepare(model, inputs, keywords)
    return onnxrun.InferenceSession(serialised, **options)


def run(model, inputs=(), **keywords):
    """The list of outputs, in one configuration."""
    serialised, feed, options = _prepare(model, inputs, keywords)
    return onnxrun.InferenceSession(serialised, **options).run(None, feed)


def steps(model, inputs=(), **keywords):
    """The steps that run; each has `op` (as in "Conv + Relu"), `nodes` and `kernel`."""
    serialised, feed, options = _prepare(model, inputs, keywords)
    session = onnxrun.InferenceSession(serialised, profile=True, **options)
    session.run(None, feed)
    return session.get_profile().steps


def reference(model, inputs=(), **keywords):
    """The list of outputs by ONNX's reference evaluator."""
    from onnx.reference import ReferenceEvaluator

    serialised, feed, _ = _prepare(model, inputs, keywords)
    return ReferenceEvaluator(serialised).run(None, feed)


@functools.cache
def instruction_sets():
    """Those that this processor can run, the best first."""
    found = []
    for name in ("avx512", "avx2", "neon", "generic"):
        try:
            load([], {"x": f32(0)}, outputs="x", instruction_set=name, threads=1)
            found.append(name)
        except (onnxrun.InvalidArgument, onnxrun.Unsupported):
            assert name != "generic"
    return found


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Kinds, types and shapes must be equal, and values within the tolerance. NaN equals NaN."""
    if not isinstance(actual, np.ndarray):
        assert type(actual) is type(expected)
        if isinstance(actual, list):
            assert len(actual) == len(expected)
            for pair in zip(actual, expected):
                assert_same(*pair, rtol, atol)
        elif actual is not None:
            assert actual == pytest.approx(expected, rel=rtol, abs=atol)
        return
    expected = as_value(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype == expected.dtype != object and actual.tobytes() == expected.tobytes():
        return
    if actual.dtype.kind in "Oiub":
        slack = int(atol) if actual.dtype.kind in "iu" else 0
        if slack:
            assert np.abs(actual.astype(object) - expected.astype(object)).max() <= slack
        else:
            np.testing.assert_array_equal(actual, expected)
    else:
        wide = np.complex128 if actual.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)


def check(model, inputs, expected, rtol=0.0, atol=0.0, **keywords):
    """Compares with `expected`, which is the only output or a tuple of all, on each instruction set
    and without optimisation. Several threads, a cache and a second run must give the same values
    exactly. Returns the outputs."""
    __tracebackhide__ = True
    serialised, feed, options = _prepare(model, inputs, keywords)
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    configurations = [{"instruction_set": name} for name in instruction_sets()]
    if DEVICE and "precision" not in options:  # bf16 products are the CPU's
        size = len(serialised) + sum(getattr(x, "nbytes", 0) for x in feed.values())
        if SIMULATED and size > 1 << 16:
            pytest.skip("too large for the simulation")
        configurations, options = [{}], DEVICE | options
    configurations.append({"optimize": False, "separate_allocations": True})
    results = []
    try:
        for configuration in configurations:
            session = onnxrun.InferenceSession(
                serialised, **{"threads": 1} | configuration | options
            )
            results.append(session.run(None, feed))
            assert_same(results[-1], expected, rtol, atol)
        with tempfile.TemporaryDirectory(dir=QUICK_FOLDER) as folder:
            configuration = {"threads": SEVERAL_THREADS, "cache_folder": folder}
            session = onnxrun.InferenceSession(serialised, **configuration | options)
            for _ in range(2):
                assert_same(session.run(None, feed), results[0])
            assert not session._native.cache_problem()
    except (AssertionError, onnxrun.Error) as error:
        error.add_note(f"with {configuration}")
        raise
    return results[0]


def _single_node(op, inputs, output_count, constant, attributes):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    fed = {name: value for name, value in zip(names, inputs) if name}
    constants = {names[index]: fed.pop(names[index]) for index in constant if names[index]}
    outputs = [f"y{index}" for index in range(output_count)]
    return node(op, names, outputs, **attributes), fed, constants


def check_op(op, inputs, expected, rtol=0.0, atol=0.0, opset=None, constant=(), **attributes):
    """`check` for one node. `inputs` is a list with None for absent ones; those at the indices in
    `constant` become initializers."""
    __tracebackhide__ = True
    output_count = len(expected) if isinstance(expected, tuple) else 1
    only, fed, constants = _single_node(op, inputs, output_count, constant, attributes)
    return check(only, fed, expected, rtol, atol, opset=opset, constants=constants)


def fails(message, model, inputs=(), error=onnxrun.Error, **keywords):
    """Loading or running must raise an error that matches the regular expression `message`."""
    for optimize in (True, False):
        with pytest.raises(error, match=message):
            run(model, inputs, **{"optimize": optimize, "threads": 1} | keywords)


def fails_op(message, op, inputs, output_count=1, opset=None, constant=(), **attributes):
    only, fed, constants = _single_node(op, inputs, output_count, constant, attributes)
    fails(message, only, fed, opset=opset, constants=constants)


def command(*arguments, status=0, **keywords):
    """Runs the onnxrun command, checks its exit status, and returns the CompletedProcess."""
    line = [BUILD / "onnxrun", *(a if isinstance(a, os.PathLike) else str(a) for a in arguments)]
    result = subprocess.run(line, capture_output=True, text=True, errors="replace", **keywords)
    assert result.returncode == status, result.stdout + result.stderr
    return result
