"""A contender in a process of its own, which is stopped whenever it is not that contender's turn:
idle thread pools spin, and would take processors from the one being timed."""

import ctypes
import gc
import multiprocessing
import os
import re
import signal
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from contenders import COPY, LOADERS, Case, Runner, import_library, load_array

# Runs are timed in batches at least this long, so that reading the clock does not count.
SHORTEST_BATCH_SECONDS = 2e-4
PR_SET_PDEATHSIG = 1


def memory_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) * 1024


def relative_error(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    error = float(np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))
    return float("inf") if np.isnan(error) else error


class Contender:
    """The side that lives in the process."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.library = import_library(name)
        self.runner = Runner(list, list)
        self.batch = 1

    def load(self, case: Case, threads: int) -> tuple[int, float]:
        """Loads and warms up. Returns how far that raised the resident memory at its peak, and the
        seconds until the first result."""
        self.unload()
        Path("/proc/self/clear_refs").write_text("5")
        self.bytes_before = memory_bytes("VmRSS")
        paths = {} if self.name == COPY else case.inputs
        self.feed = {name: load_array(path) for name, path in paths.items()}
        start = time.perf_counter()
        loader = case.loaders.get(self.name, LOADERS[self.name])
        self.runner = loader(self.library, case, self.feed, threads)
        self.batch = 1
        self.time(0)
        start_up = time.perf_counter() - start
        if not self.runner.timed_run:
            self.batch = 1 + int(SHORTEST_BATCH_SECONDS / min(self.time(0.005)))
        return self.peak_bytes(), start_up

    def peak_bytes(self) -> int:
        return memory_bytes("VmHWM") - self.bytes_before

    def unload(self) -> None:
        self.runner, self.feed = Runner(list, list), {}
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)

    def time(self, seconds: float) -> list[float]:
        """The seconds per run of each batch that starts within `seconds`, and of at least one."""
        if self.runner.timed_run:
            return [self.runner.timed_run()]
        run, batch, samples = self.runner.run, range(self.batch), []
        start = time.perf_counter()
        deadline = start + seconds
        while True:
            for _ in batch:
                run()
            end = time.perf_counter()
            samples.append((end - start) / self.batch)
            if end >= deadline:
                return samples
            start = end

    def error(self, expected: Sequence[Path]) -> float:
        pairs = zip(self.runner.outputs(), expected)
        return max(relative_error(actual, load_array(path)) for actual, path in pairs)

    def save(self, folder: Path) -> list[Path]:
        outputs = self.runner.outputs()
        paths = [folder / f"output{index}.npy" for index in range(len(outputs))]
        for path, output in zip(paths, outputs):
            np.save(path, output)
        return paths


def serve(name: str, connection: Connection) -> None:
    # A stopped process would otherwise outlive a parent that is killed.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    contender = None
    while True:
        method, arguments = connection.recv()
        try:
            contender = contender or Contender(name)
            connection.send((getattr(contender, method)(*arguments), None))
        except Exception as error:
            connection.send((None, f"{type(error).__name__}: {error}"))


class Refused(Exception):
    """The contender cannot run the case."""


class Worker:
    """The side that the harness holds."""

    def __init__(self, name: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(name, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def call(self, method: str, *arguments: object) -> Any:
        assert self.process.pid
        try:
            os.kill(self.process.pid, signal.SIGCONT)
            self.connection.send((method, arguments))
            result, failure = self.connection.recv()
        except (EOFError, ConnectionError, ProcessLookupError):
            self.process.join()
            raise Refused(f"its process ended with status {self.process.exitcode}") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        if failure:
            raise Refused(failure)
        return result

    def close(self) -> None:
        self.process.kill()
        self.process.join()
