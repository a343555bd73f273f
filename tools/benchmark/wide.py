"""Many architectures, in float32, beside ONNX Runtime and OpenVINO.

They come from timm, torchvision, transformers and ultralytics, with random weights and through both
of PyTorch's exporters, and from packages that ship trained models. Each is exported the first time
that it is needed, which takes requirements-wide.txt, and is checked against ONNX Runtime.

A third of them are held out: they show what to expect of a network that nobody tuned for.
`--losses` times no peer, and says where the others lose time.
"""

import functools
import multiprocessing
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from contenders import Array, Case, Feed, Run
from harness import Row, argument_parser, run_benchmark
from wide_networks import HELD_OUT, NETWORKS, TUNING

# Relative to the largest output. Random weights magnify rounding: on ReXNet we are 2e-4 from a run
# in float64, and ONNX Runtime is 9e-5.
TOLERANCE = 2e-4
SETS = {"all": list(NETWORKS), "tuning": TUNING, "held-out": HELD_OUT}


def export(names: list[str], cache: Path) -> None:
    import wide_export

    for name in names:
        wide_export.export(NETWORKS[name], cache / name)


def export_missing(names: list[str], cache: Path) -> None:
    if missing := [name for name in names if not (cache / name / "model.onnx").exists()]:
        # PyTorch's threads and memory end with a process of its own.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(export, (missing, cache))


def run_once(run: Run, feed: Feed) -> list[Array]:
    return list(run(feed).values())


def case_of(name: str, cache: Path, _: Path | None = None) -> Case:
    network, folder = NETWORKS[name], cache / name
    inputs = {feed: folder / f"{feed}.npy" for feed in network.inputs}
    program = run_once if network.misdeclares_output else None
    return Case(name, folder / "model.onnx", inputs, tolerance=TOLERANCE, program=program)


def summarize(rows: Sequence[Row]) -> None:
    print("\n| Networks | Threads | Count | Geometric mean | Lowest | Under 1.2 |")
    print("|---|--:|--:|--:|---|--:|")
    for title, names in SETS.items():
        for threads in sorted({row.threads for row in rows}):
            ratios = {
                row.case.name: row.speedup
                for row in rows
                if row.threads == threads and row.case.name in names and row.speedup
            }
            if ratios:
                lowest = min(ratios, key=ratios.__getitem__)
                print(
                    f"| {title} | {threads} | {len(ratios)} "
                    f"| {statistics.geometric_mean(ratios.values()):.2f} "
                    f"| {ratios[lowest]:.2f}, {lowest} "
                    f"| {sum(ratio < 1.2 for ratio in ratios.values())} |"
                )


def main() -> None:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--cache", type=Path, default=Path("build/wide"), help="for the exports")
    add("--export-only", action="store_true", help="time nothing")
    add("--set", choices=SETS, default="all", help="which networks")
    add("--losses", action="store_true", help="sum the time lost, by kind of step, on one thread")
    parser.set_defaults(seconds=0.1, rounds=3)
    options = parser.parse_args()
    chosen = SETS["tuning" if options.losses else options.set]
    names = [name for name in chosen if re.search(options.rows, name)]
    if not options.list:
        export_missing(names, options.cache)
    if options.losses:
        from losses import report_losses

        report_losses([case_of(name, options.cache) for name in names], options.rounds, options.isa)
    elif not options.export_only:
        makers = {name: functools.partial(case_of, name, options.cache) for name in names}
        run_benchmark(makers, options, summarize=summarize)


if __name__ == "__main__":
    main()
