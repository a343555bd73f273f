"""What the tests of the CUDA back end share. docs/cuda.md says how to run them."""

import contextlib
import ctypes
import os

import numpy as np
import onnx
import onnxrun
import pytest
from support import DEVICE, SIMULATED, assert_same, bfloat16, load, node, run

needs_gpu = pytest.mark.skipif(not DEVICE, reason="ONNXRUN_TEST_GPU is not set")
needs_simulation = pytest.mark.skipif(not SIMULATED, reason="it looks inside the simulation")

FLOATS = [np.float32, np.float16, bfloat16]
every_float = pytest.mark.parametrize("dtype", FLOATS)


def rounding(dtype):
    """For results that are sums: a few units in the last place of a half, more of a float32."""
    return {np.float32: 2e-5, np.float16: 3e-3, bfloat16: 2.5e-2}[dtype]


def with_specials(array, share=0.02):
    """The array with some NaNs, infinities and zeros of both signs."""
    generator = np.random.default_rng(array.size)
    specials = generator.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], array.shape)
    return np.where(generator.random(array.shape) < share, specials, array).astype(array.dtype)


def rounding_each_node(nodes):
    """Makes the CPU round float16 where the GPU does. A cast to its own type asks for that."""
    result = []
    for original in nodes:
        (name,) = original.output
        wide = onnx.NodeProto.FromString(original.SerializeToString())
        wide.output[0] = f"wide_{name}"
        result += [wide, node("CastLike", [wide.output[0]] * 2, name)]
    return result


def agree(model, inputs, tolerance=0.0, on_cpu=(), signed_zeros=False, reference=None, **keywords):
    """The GPU must give the results of the CPU's unoptimised graph, and leave only the steps in
    `on_cpu` to it. The tolerance is relative to the largest result. Returns the GPU's steps."""
    __tracebackhide__ = True
    expected = run(reference or model, inputs, optimize=False, threads=1, **keywords)
    timed = load(model, inputs, profile=True, separate_allocations=True, **DEVICE, **keywords)
    results = timed.run(None, inputs)
    for actual, wanted in zip(results, expected, strict=True):
        wide = wanted.astype(np.float64)
        assert_same(actual, wanted, atol=tolerance * np.abs(wide[np.isfinite(wide)]).max(initial=0))
        if signed_zeros:
            assert np.array_equal(*(np.signbit(a[wide == 0]) for a in (actual.astype(float), wide)))
    # Launched, recorded, and replayed.
    session = load(model, inputs, **DEVICE, **keywords)
    for _ in range(3):
        assert_same(session.run(None, inputs), results)
    steps = [step for step in timed.get_profile().steps if not step.kernel.startswith("transfer")]
    assert [step.op for step in steps if not step.kernel.startswith("cuda")] == list(on_cpu)
    return steps


def to_device(array):
    identity = node("Identity")
    return run(identity, {"x": array}, device_outputs=True, **DEVICE)[0]


def to_host(array):
    assert isinstance(array, onnxrun.DeviceArray)
    example = {"x": np.empty(array.shape, array.dtype)}
    return load(node("Identity"), example, **DEVICE).run(None, {"x": array})[0]


class State(ctypes.Structure):
    """As in tests/cuda/simulation/simulation.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("launches", "replays", "blocks", "bytes", "capacity", "refuses_captures"),
            *("bound_threads", "default_waits", "has_ended"),
        )
    ]


def simulation():
    find = ctypes.CDLL(os.environ["ONNXRUN_CUDA_MODULE"]).simulation_state
    find.restype = ctypes.POINTER(State)
    return find().contents


@contextlib.contextmanager
def simulating(**settings):
    state = simulation()
    before = {name: getattr(state, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(state, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(state, name, value)
