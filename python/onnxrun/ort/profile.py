"""The file that end_profiling names: events in Chrome's trace format, one for each step."""

import json
import os
import threading
import time
import weakref
from datetime import datetime
from typing import Any

import onnxrun
from onnxrun.ort.constants import CPU_PROVIDER

MAX_EVENTS = 1_000_000  # later ones are dropped, so that a forgotten option cannot fill the memory


class Profiler:
    """Writes its file when it is ended, or else when it is collected or Python exits."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.perf_counter()
        self._events: list[dict[str, Any]] = []
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self._write = weakref.finalize(self, _write, f"{prefix}_{stamp}.json", self._events)

    def record(self, name: str, start: float, steps: list[onnxrun.Step]) -> None:
        """Adds what began at `start`, by time.perf_counter, and has just ended."""
        seconds = time.perf_counter() - start
        for step in steps:
            about = {"op_name": step.op, "provider": CPU_PROVIDER, "kernel": step.kernel}
            self._add(
                "Node", f"{step.nodes}_kernel_time", start + step.start_seconds, step.seconds, about
            )
        self._add("Session", name, start, seconds, {})

    def _add(
        self, kind: str, name: str, start: float, seconds: float, about: dict[str, str]
    ) -> None:
        if len(self._events) < MAX_EVENTS:
            times = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append(
                {"cat": kind, "name": name, "ph": "X", "args": about} | times | thread
            )

    def end(self) -> str:
        return self._write() or ""


def _write(path: str, events: list[dict[str, Any]]) -> str:
    with open(path, "w") as file:
        json.dump(events, file)
    return path
