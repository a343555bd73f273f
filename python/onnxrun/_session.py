"""InferenceSession: a loaded model, ready to run."""

import os
import pickle
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from onnxrun._errors import Cancelled, Error, InvalidArgument, InvalidInput
from onnxrun._native import Session
from onnxrun._options import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from onnxrun._thread_pool import ThreadPool
from onnxrun._values import MAP, SEQUENCE, TYPE_NAMES

if TYPE_CHECKING:
    from onnxrun._native import Port

_PRECISIONS = ("f32", "bf16", "tf32")  # in the order of onnxrun_precision


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it. A dynamic dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    graph_name: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""


class Step(NamedTuple):
    """One step of a run. Where nodes were fused, `nodes` and `op` join theirs with " + "."""

    nodes: str
    op: str
    kernel: str
    start_seconds: float
    seconds: float
    flops: float
    bytes: float


class Profile(NamedTuple):
    steps: list[Step]
    arena_bytes: int


class InferenceSession:
    """A model from a path or from bytes. Threads may share it, and it can be pickled.

    The keywords are onnxrun's own options, which docs/python.md describes. They take precedence
    over `sess_options`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        threads: int | ThreadPool | None = None,
        optimize: bool | None = None,
        profile: bool | None = None,
        cann_strict: bool = False,
        try_newer_opset: bool = False,
        precision: Literal["f32", "bf16", "tf32"] = "f32",
        device: str = "cpu",
        device_outputs: bool = False,
        instruction_set: str | None = None,
        extra_outputs: Sequence[str] = (),
        external_data_folder: str | os.PathLike[str] | None = None,
        separate_allocations: bool = False,
        memory_limit: int = 0,
        dimensions: Mapping[str, int] | None = None,
        denotations: Mapping[str, int] | None = None,
        seed: int | None = None,
        cache_folder: str | os.PathLike[str] | None = None,
        cache_limit: int = 0,
    ) -> None:
        common = sess_options or SessionOptions()
        gpu = _find_gpu(device)
        _warn_of_missing_providers(providers or (), gpu)
        if optimize is None:
            optimize = common.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        if precision not in _PRECISIONS:
            raise InvalidArgument(f"precision is {precision!r}, and must be one of {_PRECISIONS}")
        for name, limit in (("memory_limit", memory_limit), ("cache_limit", cache_limit)):
            if limit < 0:
                raise InvalidArgument(f"{name} is {limit}, and must not be negative")
        names = [extra_outputs] if isinstance(extra_outputs, str) else extra_outputs
        options = {
            "threads": common.intra_op_num_threads if threads is None else threads,
            "optimize": optimize,
            "profile": common.enable_profiling if profile is None else profile,
            "cann_strict": cann_strict,
            "try_newer_opset": try_newer_opset,
            "precision": _PRECISIONS.index(precision),
            "instruction_set": instruction_set,
            "extra_outputs": tuple(name.encode("utf-8", "surrogateescape") for name in names),
            "external_data_folder": _absolute(external_data_folder),
            "separate_allocations": separate_allocations,
            "memory_limit": memory_limit,
            "gpu": gpu,
            "device_outputs": device_outputs,
            "dimensions": tuple(
                (name, size, by_denotation)
                for sizes, by_denotation in ((dimensions, False), (denotations, True))
                for name, size in (sizes or {}).items()
            ),
            "seed": 0 if seed is None else seed << 16 | 1,  # the library takes 0 for none
            "cache_folder": _absolute(cache_folder),
            "cache_limit": cache_limit,
        }
        if isinstance(path_or_bytes, str | os.PathLike):
            self._load(_ModelFile.at(Path(path_or_bytes).absolute()), options)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._load(bytes(path_or_bytes), options)
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")

    def _load(self, source: "_ModelFile | bytes", options: dict[str, Any]) -> None:
        # A session that version 0.1.0 pickled has no such option, and took any opset.
        options = {"try_newer_opset": True} | options
        self._source, self._options = source, options
        if isinstance(pool := options["threads"], ThreadPool):
            options = options | {"threads": pool._capsule}
        if isinstance(source, bytes):
            self._native = Session(source, False, **options)
        else:
            try:
                self._native = Session(os.fsencode(source.path), True, **options)
            except Error as error:
                raise type(error)(f"{source.path}: {error}") from None
        if problem := self._native.cache_problem():
            folder, cause = os.fsdecode(options["cache_folder"]), os.fsdecode(problem)
            warnings.warn(f"the model is not cached in {folder}: {cause}", stacklevel=3)
        self._inputs, self._outputs = self._native.ports()
        self._output_indices = {port[0]: index for index, port in enumerate(self._outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Runs the model, and returns the named outputs, or all of them.

        Tensors are NumPy arrays, sequences are lists, maps are dicts and an empty optional is None.
        """
        feed = input_feed if isinstance(input_feed, dict) else dict(input_feed)
        wanted = self._find_outputs(output_names) if output_names else None
        if run_options is None:
            results = self._native.run(wanted, feed, self)
        else:
            results = self._run_until_terminated(wanted, feed, run_options)
        if results is None:
            raise InvalidInput(self._explain_names(feed))
        return results

    def run_windows(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        window: Sequence[int],
        *,
        overlap: float = 0.25,
        argmax: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> list[Any]:
        """As `run`, but slides a window over the first input's last axes, and blends the results.

        With `argmax`, each output is the index of its largest channel. `progress` is called with
        the number of windows that are done, and of all.
        """
        feed = dict(input_feed)
        wanted = self._find_outputs(output_names) if output_names else None
        settings = len(window), [*window, 0, 0, 0][:3], overlap, argmax, progress
        results = self._native.run(wanted, feed, self, settings)
        if results is None:
            raise InvalidInput(self._explain_names(feed))
        return results

    def _find_outputs(self, names: Sequence[str]) -> list[int]:
        try:
            return [self._output_indices[name] for name in names]
        except KeyError as error:
            raise InvalidArgument(
                f"the model has no output {error}, only {list(self._output_indices)}; "
                "load it with extra_outputs=[...] to see an intermediate value"
            ) from None

    def _run_until_terminated(
        self, wanted: list[int] | None, feed: dict[str, Any], options: RunOptions
    ) -> list[Any] | None:
        options._running.append(self._native)
        try:
            if options.terminate:
                raise Cancelled("the run options have terminate set")
            return self._native.run(wanted, feed, options)
        finally:
            options._running.remove(self._native)

    def _explain_names(self, feed: dict[str, Any]) -> str:
        names = [port[0] for port in self._inputs]
        required = [name for name, *_, optional, default in self._inputs if not optional + default]
        if unknown := [name for name in feed if name not in names]:
            return f"the model has no input {unknown[0]!r}; it needs {required}"
        return f"missing inputs: {[name for name in required if name not in feed]}"

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [describe_port(port) for port in self._inputs if not port[-1]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [describe_port(port) for port in self._inputs if port[-1]]

    def get_outputs(self) -> list[NodeArg]:
        return [describe_port(port) for port in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        (producer, domain, description, graph, about), version, keys, values = (
            self._native.metadata()
        )
        properties = dict(zip(keys, values))
        return ModelMetadata(producer, domain, description, graph, version, properties, about)

    def get_providers(self) -> list[str]:
        return _providers(self._options["gpu"])

    def get_profile(self) -> Profile:
        """Describes the last run. It has steps only if the session was made with profile=True."""
        steps, arena_bytes = self._native.profile()
        return Profile([Step(*step) for step in steps], arena_bytes)

    def cancel(self) -> None:
        """Makes the runs that other threads have in progress raise Cancelled."""
        self._native.cancel(None)

    def trim(self) -> None:
        """Frees cached plans and working memory. The next run rebuilds them."""
        self._native.trim()

    def __getstate__(self) -> tuple["_ModelFile | None", bytes, dict[str, Any]]:
        """The model travels in the pickle, so the receiver needs only its external data, if any."""
        if isinstance(self._source, bytes):
            return None, self._source, self._options
        contents = self._source.path.read_bytes() if self._source.is_unchanged() else None
        if contents is None or not self._source.is_unchanged():
            raise pickle.PicklingError(f"{self._source.path} has changed since it was loaded")
        return self._source, contents, self._options

    def __setstate__(self, state: tuple["_ModelFile | None", bytes, dict[str, Any]]) -> None:
        file, contents, options = state
        if file is None:
            self._load(contents, options)
        elif file.is_unchanged():
            self._load(file, options)
        else:
            self._load(contents, options | {"external_data_folder": os.fsencode(file.path.parent)})


class _ModelFile(NamedTuple):
    """A path, with enough about the file to notice that it has been replaced."""

    path: Path
    stamp: tuple[int, int, int] | None

    @staticmethod
    def at(path: Path) -> "_ModelFile":
        try:
            status = path.stat()
        except OSError:
            return _ModelFile(path, None)
        return _ModelFile(path, (status.st_ino, status.st_size, status.st_mtime_ns))

    def is_unchanged(self) -> bool:
        return self == _ModelFile.at(self.path)


def describe_port(port: "Port") -> NodeArg:
    name, kind, element_type, key_type, contents, shape, optional, _ = port
    if kind == SEQUENCE:
        text = f"seq({describe_port(contents).type})"
    elif kind == MAP:
        text = f"map({TYPE_NAMES[key_type]},{describe_port(contents).type})"
    else:
        text = f"tensor({TYPE_NAMES[element_type]})"
    return NodeArg(name, f"optional({text})" if optional else text, list(shape or ()))


def _absolute(folder: str | os.PathLike[str] | None) -> bytes | None:
    return None if folder is None else os.fsencode(Path(folder).absolute())


def _find_gpu(device: str) -> int:
    """Its number, or -1 for the CPU."""
    if device == "cpu":
        return -1
    if match := re.fullmatch(r"cuda(?::([0-9]{1,6}))?", device):
        return int(match[1] or 0)
    raise InvalidArgument(f"device is {device!r}, and must be 'cpu', 'cuda' or as in 'cuda:1'")


def _providers(gpu: int) -> list[str]:
    return [CPU_PROVIDER] if gpu < 0 else [CUDA_PROVIDER, CPU_PROVIDER]


def _warn_of_missing_providers(
    providers: Sequence[str | tuple[str, Mapping[str, Any]]], gpu: int
) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    if missing := [name for name in names if name not in _providers(gpu)]:
        place = 'the CPU (device="cuda" chooses a GPU)' if gpu < 0 else "CUDA"
        warnings.warn(f"onnxrun has no {', '.join(missing)} here; using {place}", stacklevel=3)
