"""Times onnxrun beside its peers, checks every output, and prints a Markdown table.

A benchmark names its rows, and says how to make each; only those that are selected get made:

    options = argument_parser(__doc__).parse_args()
    run_benchmark({"ResNet-18": lambda folder: Case(...)}, options, fresh_processes=True)

The machine's speed drifts, so the contenders take turns in short rounds and their medians are
compared. Run a benchmark with the Python package installed, or with PYTHONPATH=build/python.
"""

import argparse
import dataclasses
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contenders import COPY, LOADERS, OURS, Case
from worker import Refused, Worker

# It is given an empty folder that lasts while its row is measured.
CaseMaker = Callable[[Path], Case]

TITLES = {
    OURS: "onnxrun",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch": "PyTorch",
    COPY: "memcpy",
}


@dataclass
class Result:
    peak_bytes: int  # above the process with only the library imported
    start_up_seconds: float  # to load the model and run it
    error: float | None = None  # if there was nothing to compare with
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    def is_wrong(self, case: Case) -> bool:
        return self.error is not None and self.error > case.tolerance


@dataclass
class Row:
    case: Case
    threads: int
    results: dict[str, Result]  # of the contenders that ran

    @property
    def speedup(self) -> float | None:
        """Over the faster peer."""
        peers = [self.results[name].seconds for name in self.case.peers if name in self.results]
        return min(peers) / self.results[OURS].seconds if peers and OURS in self.results else None

    @property
    def copies(self) -> float | None:
        """Our time as a multiple of the time to move the case's bytes once."""
        if OURS in self.results and COPY in self.results:
            return self.results[OURS].seconds / self.results[COPY].seconds
        return None


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    every_thread = sorted({1, len(os.sched_getaffinity(0))})
    add = parser.add_argument
    add("--rows", default="", metavar="REGEX", help="only the rows whose name matches")
    add("--only", nargs="+", choices=LOADERS, default=list(LOADERS), help="only these contenders")
    add("--threads", nargs="+", type=int, default=every_thread, help="default: 1, then all")
    add("--rounds", type=int, default=5, help="turns that each contender gets")
    add("--seconds", type=float, default=0.04, help="the length of a turn; it has at least one run")
    add("--quick", action="store_true", help="two short rounds on the first thread count")
    add("--isa", help="force this instruction set on onnxrun")
    add("--list", action="store_true", help="print the names of the rows, and time nothing")
    return parser


class Bench:
    """The contenders' processes."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.workers: dict[str, Worker] = {}
        self.failures: list[str] = []

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].close()

    def load(self, case: Case, threads: int) -> dict[str, Result]:
        results = {}
        for name in [OURS, *case.peers, *([COPY] if case.moved_bytes else [])]:
            if name not in self.options.only:
                continue
            if name not in self.workers or not self.workers[name].process.is_alive():
                self.workers[name] = Worker(name)
            try:
                results[name] = Result(*self.workers[name].call("load", case, threads))
            except Refused as refusal:
                if name == OURS:
                    self.failures.append(f"{case.name}: {refusal}")
                elif str(refusal).startswith("ModuleNotFoundError"):
                    self.failures.append(f"{name} is not installed; leave it out with --only")
        return results

    def check(self, case: Case, results: dict[str, Result], folder: Path) -> None:
        peers = [name for name in case.peers if name in results]
        expected = case.expected or (self.workers[peers[0]].call("save", folder) if peers else ())
        for name, result in results.items():
            if expected and name != COPY:
                result.error = self.workers[name].call("error", expected)
        if OURS in results and results[OURS].is_wrong(case):
            self.failures.append(f"{case.name}: the output is off by {results[OURS].error:.2g}")

    def measure(self, case: Case, threads: int, folder: Path) -> Row:
        results = self.load(case, threads)
        self.check(case, results, folder)
        rounds, seconds = self.options.rounds, self.options.seconds
        for _ in range(2 if self.options.quick else rounds):
            for name, result in results.items():
                turn = seconds / 2 if self.options.quick else seconds
                result.samples += [t / case.runs for t in self.workers[name].call("time", turn)]
        return Row(case, threads, results)


def print_cells(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(names: Sequence[str]) -> None:
    cells = ["Case", "Threads", *(f"{TITLES[name]}, ms" for name in names), "Speed-up"]
    cells += ["Time / memcpy"] * (COPY in names) + ["Error", "Peak MiB"]
    print_cells(cells)
    print_cells(["---"] + ["---:"] * (len(cells) - 1))


def print_row(row: Row, names: Sequence[str]) -> None:
    cells = [row.case.name, str(row.threads)]
    for name in names:
        if result := row.results.get(name):
            digits = f"{1e3 * result.seconds:.{3 if result.seconds < 0.999 else 5}g}"
            cells.append(digits + (" (wrong)" if result.is_wrong(row.case) else ""))
        else:
            cells.append("refused" if name in (OURS, *row.case.peers) else "")
    ratios = [row.speedup] + [row.copies] * (COPY in names)
    cells += [f"{ratio:.2f}" if ratio else "" for ratio in ratios]
    error = row.results[OURS].error if OURS in row.results else None
    cells.append("" if error is None else f"{error:.1g}")
    measured = [] if row.case.loaders else [n for n in names if n != COPY and n in row.results]
    peaks = [row.results[name].peak_bytes / 2**20 for name in measured]
    print_cells([*cells, " / ".join(f"{peak:.0f}" for peak in peaks)])


def run_benchmark(
    makers: Mapping[str, CaseMaker],
    options: argparse.Namespace,
    columns: Sequence[str] = (OURS, "onnxruntime", "openvino"),
    fresh_processes: bool = False,
    summarize: Callable[[Sequence[Row]], None] | None = None,
) -> list[Row]:
    """Prints a row as soon as it is measured, and exits with status 1 if onnxrun got one wrong.
    With `fresh_processes`, no row's peak memory can be flattered by what an earlier one left."""
    makers = {name: make for name, make in makers.items() if re.search(options.rows, name)}
    if options.list:
        print(*makers, sep="\n")
        return []
    names = [name for name in columns if name in options.only]
    print_header(names)
    bench, rows = Bench(options), []
    try:
        for make in makers.values():
            with tempfile.TemporaryDirectory(prefix="onnxrun-benchmark-") as folder:
                case = make(Path(folder))
                forced = {"instruction_set": options.isa} if options.isa else {}
                case = dataclasses.replace(case, options={**case.options, **forced})
                for threads in options.threads[: 1 if options.quick else None]:
                    rows.append(bench.measure(case, threads, Path(folder)))
                    print_row(rows[-1], names)
                    if fresh_processes:
                        bench.close()
    finally:
        bench.close()
    print_means(rows)
    if summarize:
        summarize(rows)
    if bench.failures:
        sys.exit("\n".join(dict.fromkeys(bench.failures)))
    return rows


def print_means(rows: Sequence[Row]) -> None:
    print()
    for threads in sorted({row.threads for row in rows}):
        if ratios := [ratio for row in rows if row.threads == threads and (ratio := row.speedup)]:
            print(
                f"Threads: {threads}. Speed-up over the faster peer: geometric mean "
                f"{statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}."
            )
