"""Times every operator beside ONNX Runtime at two sizes, and lists them from the worst ratio up.

Each case is a model of one node, run from Python on one thread, so the times include each binding's
call and its output array. One thread leaves no pool spinning, so both can share this process. They
take turns, and the medians are compared. Outputs are checked against each other first. A case
that seems slow is timed again for longer, and one that ONNX Runtime has no kernel for is left out.
"""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxrun
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as PeerLacksKernel
from sweep_cases import awkward, composite, crossed, drawn, elementwise, extreme, layers, movement
from sweep_cases.case import SIZES, Case

ROUNDS = 5
FLOOR = 0.9  # the ratio that no case should fall below

Runner = Callable[[], Any]


@dataclass
class Row:
    name: str
    size: str
    ours: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def all_cases(seed: int | None = None) -> Iterator[tuple[str, Case]]:
    for size in SIZES:
        families = (awkward, composite, crossed, elementwise, extreme, layers, movement)
        listed = (case for family in families for case in family.cases(size))
        for case in listed if seed is None else drawn.cases(size, seed):
            yield size.name, case


def runners(case: Case, instruction_set: str | None) -> list[Runner]:
    model, feed = case.build()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    ours = onnxrun.InferenceSession(model, threads=1, instruction_set=instruction_set)
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return [lambda: ours.run(None, feed), lambda: peer.run(None, feed)]


def agree(ours: Any, peer: Any, values_too: bool) -> bool:
    """Loose, since this guards against timing the wrong work; the tests measure accuracy."""
    if isinstance(ours, list):
        return len(ours) == len(peer) and all(agree(*pair, values_too) for pair in zip(ours, peer))
    if isinstance(ours, dict):
        return ours == peer
    if (ours.shape, ours.dtype) != (peer.shape, peer.dtype):
        return False
    if not values_too or np.array_equal(ours, peer):
        return True
    if ours.dtype == object:
        return False
    ours, peer = ours.astype(np.float64), peer.astype(np.float64)
    rounding = 1 if np.array_equal(peer, peer.round()) and np.ptp(peer) > 100 else 0
    return bool(np.abs(ours - peer).max() <= rounding + 5e-3 * np.abs(peer).max())


def medians(contenders: list[Runner], seconds: float) -> list[float]:
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for run, times in zip(contenders, samples):
            now = time.perf_counter()
            end = now + seconds / ROUNDS
            while now < end:
                run()
                before, now = now, time.perf_counter()
                times.append(now - before)
    return [statistics.median(times) for times in samples]


def measure(size: str, case: Case, arguments: argparse.Namespace) -> Row:
    contenders = runners(case, arguments.instruction_set)
    if not agree(contenders[0](), contenders[1](), case.deterministic):
        raise ValueError("the outputs differ")
    row = Row(case.name, size, *medians(contenders, arguments.seconds))
    if row.ratio < 1:
        row = Row(case.name, size, *medians(contenders, 5 * arguments.seconds))
    return row


def report(rows: list[Row]) -> None:
    print("| Case | Size | onnxrun, µs | ONNX Runtime, µs | Ratio |\n|---|---|--:|--:|--:|")
    for row in sorted(rows, key=lambda row: row.ratio):
        times = f"{row.ours * 1e6:.1f} | {row.peer * 1e6:.1f}"
        print(f"| {row.name} | {row.size} | {times} | {row.ratio:.2f} |")
    print(f"\nonnxrun {onnxrun.__version__}, ONNX Runtime {onnxruntime.__version__}, one thread")
    for size in SIZES:
        ratios = [row.ratio for row in rows if row.size == size.name]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            slow = sum(ratio < FLOOR for ratio in ratios)
            print(
                f"{size.name}: geometric mean {mean:.2f}x, {slow} of {len(ratios)} under {FLOOR}x"
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the cases")
    parser.add_argument("--size", choices=[size.name for size in SIZES])
    parser.add_argument("--seconds", type=float, default=0.002, help="for each contender and case")
    parser.add_argument("--instruction-set", help="onnxrun's; ONNX Runtime always picks its own")
    parser.add_argument("--seed", type=int, help="draws shapes, in place of the listed cases")
    arguments = parser.parse_args()
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"  # for the newest operators
    rows, failures = [], []
    for size, case in all_cases(arguments.seed):
        if re.search(arguments.filter, case.name) and arguments.size in (None, size):
            try:
                rows.append(measure(size, case, arguments))
            except PeerLacksKernel:
                continue
            except Exception as error:  # ONNX Runtime's errors have no common base
                failures.append(f"{case.name} ({size}): {error}")
    report(rows)
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
