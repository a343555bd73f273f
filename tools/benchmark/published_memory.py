"""Peak memory of published models over 1,000 runs, each with a length drawn at random.

It prints what each runtime's process has grown by after so many runs, and fails if onnxrun's grows
by more than a twentieth after the first 250, by which the longest inputs have been seen.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import published_inputs as inputs
from contenders import OURS, PEERS, Array, Case, Feed, Run
from harness import TITLES, print_cells
from published import make_case, minilm, prefix_of
from worker import Worker

RUNS_PER_JOB = 25
MARKS = (250, 500, 1000)
GROWTH_LIMIT = 1.05
# The file, the inputs, and the most of them to take.
MODELS: dict[str, Callable[[], tuple[Path, Feed, int]]] = {
    "MiniLM": lambda: (*minilm(256)[:2], 256),
    "Piper": lambda: (*inputs.piper(), 160),
}
# Each process has its own, so all see the same lengths.
generator = np.random.default_rng(0)


def run_random_prefixes(longest: int, run: Run, feed: Feed) -> list[Array]:
    for length in generator.integers(8, longest, RUNS_PER_JOB, endpoint=True):
        run(prefix_of(feed, int(length)))
    return []


def measure(name: str, case: Case, threads: int) -> list[int]:
    worker, peaks = Worker(name), []
    try:
        worker.call("load", case, threads)
        for runs in range(3 * RUNS_PER_JOB, MARKS[-1] + 1, RUNS_PER_JOB):  # loading does two jobs
            worker.call("time", 0)
            peaks += [worker.call("peak_bytes")] * (runs in MARKS)
    finally:
        worker.close()
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TITLES, default=[OURS, *PEERS])
    parser.add_argument("--rows", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print_cells(["Model", "Runtime", *(f"Peak MiB, {mark} runs" for mark in MARKS)])
    print_cells(["---", "---"] + ["---:"] * len(MARKS))
    growing = []
    for title in options.rows:
        model, feed, longest = MODELS[title]()
        with tempfile.TemporaryDirectory(prefix="onnxrun-benchmark-") as folder:
            program = partial(run_random_prefixes, longest)
            case = make_case(title, Path(folder), model, feed, program=program)
            for name in options.only:
                peaks = measure(name, case, options.threads)
                print_cells([title, TITLES[name], *(f"{peak / 2**20:.0f}" for peak in peaks)])
                growing += [title] * (name == OURS and peaks[-1] > GROWTH_LIMIT * peaks[0])
    if growing:
        sys.exit(f"memory keeps growing: {', '.join(growing)}")


if __name__ == "__main__":
    main()
