"""How each runtime loads and runs a case, at its best settings for latency."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
# One run of a model, from its inputs to its outputs by name.
Run = Callable[[Feed], Feed]

OURS = "onnxrun"
PEERS = ("onnxruntime", "openvino")
TORCH = "torch"
COPY = "copy"
SMALLEST_SHARED_COPY = 4 << 20


@dataclass(frozen=True)
class Case:
    """One row of a benchmark. Arrays are .npy files, so that each process can read its own."""

    name: str
    model: Path
    inputs: Mapping[str, Path]
    # The leading outputs. Without them, those of the first peer that runs are the reference.
    expected: Sequence[Path] = ()
    tolerance: float = 1e-4  # relative to the largest expected value
    peers: Sequence[str] = PEERS
    precision: str = "f32"  # of the arithmetic: "f32" or "bf16"
    # For the peer TORCH: a picklable function from the input tensors to a list of outputs.
    torch_function: Callable[..., Sequence[Any]] | None = None
    # For a job of several runs, such as decoding: a picklable function that does it and returns the
    # outputs to compare, and the number of runs, by which its time is divided.
    program: Callable[[Run, Feed], Sequence[Array]] | None = None
    runs: int = 1
    moved_bytes: int = 0  # if not 0, a plain copy that moves as many is timed too
    weight_bytes: int = 0  # if not 0, the weights among them; the copy then only reads
    options: Mapping[str, Any] = field(default_factory=dict)  # for onnxrun.InferenceSession
    # For a job other than a warm run from Python: picklable stand-ins for some of LOADERS.
    loaders: Mapping[str, Callable[[Any, "Case", Feed, int], "Runner"]] = field(
        default_factory=dict
    )


@dataclass(frozen=True)
class Runner:
    run: Callable[[], object]
    outputs: Callable[[], Sequence[Array]]
    # For work in another process, which returns its own seconds. It takes the place of `run`.
    timed_run: Callable[[], float] | None = None


def load_array(path: Path) -> Array:
    array: Array = np.load(path)
    # The format has no name for bfloat16, which NumPy saves as two plain bytes.
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def run_program(case: Case, feed: Feed, names: Sequence[str], run: Callable[[Feed], Any]) -> Runner:
    def job() -> Sequence[Array]:
        assert case.program
        return case.program(lambda inputs: dict(zip(names, run(inputs))), feed)

    return Runner(job, job)


def load_onnxrun(library: Any, case: Case, feed: Feed, threads: int) -> Runner:
    options = {"threads": threads, "precision": case.precision, **case.options}
    session = library.InferenceSession(case.model, **options)
    run = session.run
    if case.program:
        return run_program(case, feed, [y.name for y in session.get_outputs()], partial(run, None))
    return Runner(lambda: run(None, feed), lambda: run(None, feed))


def open_onnxruntime(library: Any, model: Path, threads: int) -> Any:
    library.set_default_logger_severity(4)
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    return library.InferenceSession(str(model), options, ["CPUExecutionProvider"])


def load_onnxruntime(library: Any, case: Case, feed: Feed, threads: int) -> Runner:
    session = open_onnxruntime(library, case.model, threads)
    if case.program:
        names = [y.name for y in session.get_outputs()]
        return run_program(case, feed, names, partial(session.run, None))
    # Bound arrays spare it the conversion of its inputs and the allocation of its outputs.
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    for output, value in zip(session.get_outputs(), binding.get_outputs()):
        binding.bind_ortvalue_output(output.name, value)
    return Runner(lambda: session.run_with_iobinding(binding), binding.copy_outputs_to_cpu)


def open_openvino(library: Any, model: Path, threads: int, precision: str = "f32") -> Any:
    # Left alone, it computes in bfloat16 wherever the processor can.
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
    }
    return library.Core().compile_model(model, "CPU", settings).create_infer_request()


def load_openvino(library: Any, case: Case, feed: Feed, threads: int) -> Runner:
    request = open_openvino(library, case.model, threads, case.precision)
    if case.program:
        names = [y.any_name for y in request.model_outputs]
        return run_program(
            case, feed, names, lambda inputs: request.infer(inputs, share_inputs=True).to_tuple()
        )
    for name, array in feed.items():
        if array.dtype == ml_dtypes.bfloat16:
            shape = library.Shape(list(array.shape))
            tensor = library.Tensor(array.view(np.uint16), shape, library.Type.bf16)
        else:
            tensor = library.Tensor(array, shared_memory=True)
        request.set_tensor(name, tensor)

    def outputs() -> list[Array]:
        return [
            t.data.view(ml_dtypes.bfloat16) if t.element_type == library.Type.bf16 else t.data
            for t in request.output_tensors
        ]

    return Runner(lambda: request.infer(share_inputs=True, share_outputs=True), outputs)


def load_torch(library: Any, case: Case, feed: Feed, threads: int) -> Runner:
    function = case.torch_function
    assert function, f"{case.name} has no torch_function"
    library.set_num_threads(threads)
    library.set_grad_enabled(False)
    tensors = [
        library.from_numpy(array.view(np.int16)).view(library.bfloat16)
        if array.dtype == ml_dtypes.bfloat16
        else library.from_numpy(array)
        for array in feed.values()
    ]
    return Runner(
        lambda: function(*tensors), lambda: [y.float().numpy() for y in function(*tensors)]
    )


def read_both(left: Array, right: Array) -> None:
    """By comparing them, since no reduction of NumPy's keeps up with memory. They must be equal."""
    addresses = (ctypes.c_void_p(array.ctypes.data) for array in (left, right))
    assert ctypes.CDLL(None).memcmp(*addresses, ctypes.c_size_t(left.nbytes)) == 0


def load_copy(library: Any, case: Case, feed: Feed, threads: int) -> Runner:
    """memcpy, which reads half of the case's bytes and writes the other half; or a mere reading."""
    move = read_both if case.weight_bytes else library.copyto
    source, target = (library.ones(case.moved_bytes // 2, np.uint8) for _ in range(2))
    if threads == 1 or source.nbytes < SMALLEST_SHARED_COPY:
        return Runner(lambda: move(target, source), list)
    pool = ThreadPoolExecutor(threads)
    targets, sources = (library.array_split(array, threads) for array in (target, source))
    return Runner(lambda: list(pool.map(move, targets, sources)), list)


LOADERS = {
    OURS: load_onnxrun,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    TORCH: load_torch,
    COPY: load_copy,
}


def import_library(contender: str) -> Any:
    return import_module("numpy" if contender == COPY else contender)
