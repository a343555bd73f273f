"""What lies behind an InferenceSession. Programs subclass that, so it keeps its state here.

The few that reach for ONNX Runtime's native session, `_sess`, find its `run` and its ports too.
"""

import functools
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import onnxrun
from onnxrun._session import describe_port
from onnxrun._values import DTYPES, STRING, TENSOR, UNDEFINED
from onnxrun.ort import errors
from onnxrun.ort.options import RunOptions, SessionOptions, session_keywords
from onnxrun.ort.profile import Profiler
from onnxrun.ort.values import OrtValue

if TYPE_CHECKING:
    from concurrent.futures import Executor

_SHRINK = "memory.enable_memory_arena_shrinkage"


class NodeArg:
    def __init__(self, port: onnxrun.NodeArg) -> None:
        self.name, self.type, self._port = port.name, port.type, port

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, because programs fill in its dynamic dimensions."""
        return self._port.shape.copy()

    def __repr__(self) -> str:
        return repr(self._port)


class Runner:
    def __init__(self, model: str | bytes, options: SessionOptions) -> None:
        self.profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        self.profiling_start_ns = self.profiler.start_ns if self.profiler else 0
        start = time.perf_counter()
        if isinstance(model, str) and not os.path.exists(model):
            raise errors.make(errors.NoSuchFile, f"Load model {model} failed. File doesn't exist")
        try:
            self.session = onnxrun.InferenceSession(model, **session_keywords(options))
        except onnxrun.Error as error:
            raise errors.translate(error) from None
        if self.profiler:
            self.profiler.record("session_initialization", start, [])
        inputs = self.session._inputs
        self.input_names = {port[0] for port in inputs}
        self.inputs_meta = list(map(NodeArg, self.session.get_inputs()))
        self.output_types = {port.name: port.type for port in self.session.get_outputs()}
        self._required = [name for name, *_, optional, default in inputs if not optional + default]
        self._dtypes = {
            name: DTYPES[element_type]
            for name, kind, element_type, *_ in inputs
            if kind == TENSOR and element_type not in (UNDEFINED, STRING)
        }
        self._workers: dict[int, Executor] = {}  # by process: a thread does not survive a fork

    @functools.cached_property
    def outputs_meta(self) -> list[NodeArg]:
        return [NodeArg(describe_port(port)) for port in self.session._native.infer_outputs()]

    def check_feed(self, feed: Mapping[str, Any]) -> None:
        if missing := [name for name in self._required if name not in feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            )

    def run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        for value in feed.values():
            if type(value) is not np.ndarray:
                self.check_feed(feed)
                feed = {name: self._unwrap(name, x) for name, x in feed.items() if x is not None}
                break
        start = time.perf_counter() if self.profiler else 0
        try:
            results = self.session.run(names, feed, options)
        except onnxrun.Error as error:
            self.check_feed(feed)
            raise errors.translate(error) from None
        if self.profiler:
            self.profiler.record("model_run", start, self.session.get_profile().steps)
        if options is not None and options._entries.get(_SHRINK):
            self.session.trim()
        return results

    def _unwrap(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value._contents
        if isinstance(value, list) and name in self._dtypes:
            return np.asarray(value, self._dtypes[name])  # ONNX Runtime drops fractions too
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            is_map = any(p.name == name and p.type[:3] == "map" for p in self.inputs_meta)
            return value[0] if is_map else value
        return value

    def find_worker(self) -> "Executor":
        """One thread for asynchronous runs: in turn, each gets all of the session's threads."""
        from concurrent.futures import ThreadPoolExecutor  # slow to import, and rarely needed

        return self._workers.setdefault(os.getpid(), ThreadPoolExecutor(1, "onnxrun"))
