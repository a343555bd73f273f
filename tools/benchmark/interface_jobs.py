"""How each contender does the jobs of interfaces.py. These run in the contenders' processes."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from contenders import Array, Case, Feed, Runner, open_onnxruntime


def time_command(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, words)), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_in_new_process(job: Callable[[], object]) -> float:
    """In a fork: it has the imports but no session has warmed it. Only the job itself counts."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            start = time.perf_counter()
            _kept = job()  # so that releasing it does not count
            os.write(writing, repr(time.perf_counter() - start).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        seconds = pipe.read()
    os.waitpid(child, 0)
    return float(seconds)


@dataclass(frozen=True)
class FileJob:
    """Loads a model and an input file, runs once, and saves the output or, without a path, prints
    it. onnxrun's time is that of the whole process."""

    command: Path
    input: Path
    output: Path | None
    options: Sequence[object] = ()

    def saved(self) -> Sequence[Array]:
        if not self.output:
            return []
        contents = np.load(self.output)
        return list(contents.values()) if self.output.suffix == ".npz" else [contents]

    def runner(self, job: Callable[[], float]) -> Runner:
        def afresh() -> float:
            if self.output:
                self.output.unlink(missing_ok=True)
            return job()

        def outputs() -> Sequence[Array]:
            afresh()
            return self.saved()

        return Runner(list, outputs, afresh)

    def ours(self, library: Any, case: Case, feed: Feed, threads: int) -> Runner:
        words = [self.command, case.model, self.input, "--threads", threads, *self.options]
        words += ["-o", self.output] if self.output else []
        return self.runner(lambda: time_command(*words))

    def peer(self, library: Any, case: Case, feed: Feed, threads: int) -> Runner:
        def job() -> object:
            session = open_onnxruntime(library, case.model, threads)
            contents = np.load(self.input)
            is_archive = self.input.suffix == ".npz"
            [y] = session.run(None, dict(contents) if is_archive else {"x": contents})
            if not self.output:
                str(y)
            elif self.output.suffix == ".npz":
                np.savez(self.output, y=y)
            else:
                np.save(self.output, y)
            return session

        return self.runner(lambda: time_in_new_process(job))


@dataclass(frozen=True)
class CJob:
    """Warm runs through the public header, as `onnxrun bench` times them."""

    command: Path

    def ours(self, library: Any, case: Case, feed: Feed, threads: int) -> Runner:
        words = [self.command, "bench", case.model, *case.inputs.values(), "--threads", threads]

        def median() -> float:
            report = subprocess.check_output([*map(str, words), "--json", "--seconds", "0.04"])
            return float(json.loads(report)["median_ms"]) / 1e3

        saving = FileJob(self.command, case.inputs["x"], case.model.with_name("ours.npy"))
        return Runner(list, saving.ours(library, case, feed, threads).outputs, median)


def plain_run(library: Any, case: Case, feed: Feed, threads: int) -> Runner:
    """ONNX Runtime as most programs call it: without bound arrays."""
    run = open_onnxruntime(library, case.model, threads).run
    return Runner(lambda: run(None, feed), lambda: run(None, feed))


@dataclass(frozen=True)
class SuiteJob:
    """Loads, runs and compares each of ONNX's test cases in a folder."""

    command: Path
    cases: Sequence[Path]

    def ours(self, library: Any, case: Case, feed: Feed, threads: int) -> Runner:
        words = [self.command, "test", *self.cases, "--threads", threads]
        return Runner(list, list, lambda: time_command(*words))

    def peer(self, library: Any, case: Case, feed: Feed, threads: int) -> Runner:
        from onnx import load_tensor, numpy_helper

        def read(folder: Path, pattern: str) -> list[Array]:
            paths = sorted(folder.glob(f"test_data_set_0/{pattern}_*.pb"))
            return [numpy_helper.to_array(load_tensor(str(path))) for path in paths]

        def job() -> None:
            for folder in self.cases:
                # What it cannot load or run costs it only the time until it says so.
                with contextlib.suppress(Exception):
                    session = open_onnxruntime(library, folder / "model.onnx", threads)
                    names = [x.name for x in session.get_inputs()]
                    outputs = session.run(None, dict(zip(names, read(folder, "input"))))
                    for actual, expected in zip(outputs, read(folder, "output")):
                        np.allclose(actual, expected, rtol=1e-3, atol=1e-7)

        return Runner(list, list, lambda: time_in_new_process(job))
