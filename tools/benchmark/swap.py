"""Runs real jobs with unedited packages, plain and under onnxrun-swap, and prints the speed-ups.

It fails unless the answers agree and ONNX Runtime did none of the swapped work. Install
swap_requirements.txt, or only the packages that --rows selects. Models come from the packages and
from Hugging Face.
"""

import argparse
import os
import pickle
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_cells
from swap_jobs import JOBS

HERE = Path(__file__).parent
# Work gets into ONNX Runtime through one of two symbols, and the dynamic loader can report, for
# every process of a job, the library in which it found them.
ENTRY = re.compile(
    rb"to (.*) \[\d+\]: normal symbol `(?:OrtGetApiBase|PyInit_onnxruntime_pybind11_state)'"
)
OUR_LIBRARY = b"libonnxrun_ort.so"
PAUSE_SECONDS = 0.25  # for the other side's idle threads to stop spinning
SHORTEST_ROW_SECONDS = 6  # short jobs vary the most, and so get more turns


class Failure(Exception):
    pass


class Side:
    """A process that has done a job once, and can be asked to time it."""

    def __init__(self, prefix: list[str], package: str, cache: Path, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        command: list[str | Path] = [
            *prefix,
            sys.executable,
            HERE / "swap_jobs.py",
            package,
            cache,
            folder / "answer",
        ]
        logging = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(folder / "loader")}
        with open(folder / "printed", "w") as printed:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                env=os.environ | logging,
                bufsize=0,
            )

    def reply(self) -> bytes:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return line
        printed = (self.folder / "printed").read_text(errors="replace")
        raise Failure(f"the {self.folder.name} job ended:\n{printed[-3000:]}")

    def answer(self) -> Any:
        self.reply()
        return pickle.loads((self.folder / "answer").read_bytes())

    def time(self) -> float:
        assert self.process.stdin
        time.sleep(PAUSE_SECONDS)
        self.process.stdin.write(b"\n")
        return float(self.reply())

    def used_onnx_runtime(self) -> bool:
        logs = self.folder.glob("loader.*")
        libraries = {library for log in logs for library in ENTRY.findall(log.read_bytes())}
        return any(not library.endswith(OUR_LIBRARY) for library in libraries)

    def close(self) -> None:
        self.process.communicate()


def difference(ours: Any, theirs: Any) -> float:
    """The largest between two floats; infinite if anything else differs."""
    if isinstance(theirs, list | tuple):
        same_length = isinstance(ours, list | tuple) and len(ours) == len(theirs)
        return max(map(difference, ours, theirs), default=0.0) if same_length else np.inf
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape == theirs.shape and theirs.dtype.kind == "f":
        return float(np.nan_to_num(np.abs(ours - theirs), nan=np.inf).max(initial=0))
    return 0.0 if np.array_equal(ours, theirs) else np.inf


def measure(package: str, options: argparse.Namespace, speedups: list[float]) -> None:
    """Prints the package's row, and adds its speed-up, even if the answers then prove to differ."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxrun-swap-")))
        sides, answers = [], []
        for name, prefix in ("plain", []), ("swapped", [options.swap]):
            sides.append(Side(prefix, package, options.cache, folder / name))
            answers.append(stack.enter_context(closing(sides[-1])).answer())
        rounds: list[list[float]] = []
        deadline = time.monotonic() + SHORTEST_ROW_SECONDS
        while len(rounds) < options.rounds or time.monotonic() < deadline:
            rounds.append([side.time() for side in sides])
        plain, swapped = sides
        if not plain.used_onnx_runtime():
            raise Failure("the plain job was not seen to use ONNX Runtime, so nothing is proved")
        if swapped.used_onnx_runtime():
            raise Failure("the swapped job reached ONNX Runtime")
    error = difference(answers[1], answers[0])
    before, after = map(statistics.median, zip(*rounds))
    figures = [f"{1e3 * before:.0f}", f"{1e3 * after:.0f}", f"{before / after:.2f}", f"{error:.1g}"]
    print_cells([package, JOBS[package].summary, *figures])
    speedups.append(before / after)
    if error > JOBS[package].tolerance:
        raise Failure(f"the answers differ by {error:.2g}:\n{answers[0]}\n{answers[1]}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    beside = shutil.which("onnxrun-swap", path=Path(sys.executable).parent)
    add = parser.add_argument
    add("--rows", default="", metavar="REGEX", help="only the packages whose name matches")
    add("--rounds", type=int, default=5, help="the fewest turns that each side gets")
    add("--cache", type=Path, default=home / "onnxrun", help="for exported models")
    add("--swap", default=beside or HERE.parents[1] / "build" / "onnxrun-swap", help="the command")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    options.cache.mkdir(parents=True, exist_ok=True)
    print_cells(["Package", "Job", "Plain, ms", "Swapped, ms", "Speed-up", "Difference"])
    print_cells(["---"] * 2 + ["---:"] * 4)
    speedups: list[float] = []
    failures = []
    for package in filter(re.compile(options.rows).search, JOBS):
        try:
            measure(package, options, speedups)
        except Failure as failure:
            failures.append(f"{package}: {failure}")
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"\nSpeed-up: geometric mean {mean:.2f}, lowest {min(speedups):.2f}.")
    if failures or not speedups:
        sys.exit("\n".join(failures) or "no package matches --rows")


if __name__ == "__main__":
    main()
