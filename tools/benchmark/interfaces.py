"""Each interface as its users call it, beside ONNX Runtime and NumPy doing the same job.

Start-up and the command: from the start of onnxrun's process to its end, with the files in the page
cache. ONNX Runtime is spared its process, its imports and its teardown. The target for start-up is
a geometric mean of 4; and of 10 from a cache, which an earlier process has filled.

C: ONNX Runtime's wheel has no C header, so its side is a run from Python on bound arrays.
"""

import dataclasses
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import networks
import numpy as np
from contenders import OURS, Array, Case, Feed
from harness import CaseMaker, Row, argument_parser, run_benchmark
from interface_jobs import CJob, FileJob, SuiteJob, plain_run
from interface_workers import ModelMaker, print_workers, table

PEER = "onnxruntime"
PLAIN, CACHED = "Start-up", "Start-up from a cache"
TINY, IMAGE, LARGE = (1, 64), (1, 32, 56, 56), (12, 50, 140, 200)

# How an input is saved, and the suffix that the input and the output then have.
FORMS: dict[str, tuple[Callable[[Path, Array], None], str]] = {
    ".npy": (np.save, ".npy"),
    ".npy in Fortran order": (lambda path, x: np.save(path, np.asfortranarray(x)), ".npy"),
    ".npy, printed": (np.save, ".npy"),
    ".npz": (lambda path, x: np.savez(path, x=x), ".npz"),
    ".npz, compressed": (lambda path, x: np.savez_compressed(path, x=x), ".npz"),
}


def clip_case(name: str, shape: tuple[int, ...], folder: Path) -> tuple[Case, Array]:
    """The arithmetic is next to nothing, so the interface is what counts."""
    # Not at the top: every contender's process imports this file.
    from onnx import parser, save

    kind = f"float[{','.join(map(str, shape))}]"
    text = f"""<ir_version: 10, opset_import: ["": 21]> clip ({kind} x) => ({kind} y)
        <float low = {{-1}}, float high = {{1}}> {{ y = Clip(x, low, high) }}"""
    save(parser.parse_model(text), folder / "model.onnx")
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.save(folder / "expected.npy", x.clip(-1, 1))
    return Case(name, folder / "model.onnx", {}, [folder / "expected.npy"], peers=[PEER]), x


def on_files(case: Case, job: FileJob) -> Case:
    return dataclasses.replace(
        case,
        inputs={},
        expected=case.expected if job.output else (),
        peers=[PEER],
        loaders={OURS: job.ours, PEER: job.peer},
    )


def start_up(command: Path, cache: Path, network: str, name: str, folder: Path) -> Case:
    case = dataclasses.replace(networks.case_of(network, cache, "f32", folder), name=name)
    options = ("--cache", folder / "cache") if name.startswith(CACHED) else ()
    return on_files(case, FileJob(command, case.inputs["x"], folder / "y.npy", options))


def network_for_workers(cache: Path, network: str, folder: Path) -> tuple[Path, Feed]:
    case = networks.case_of(network, cache, "f32", folder)
    return case.model, {"x": np.load(case.inputs["x"])}


def whole_command(
    command: Path, shape: tuple[int, ...], form: str, name: str, folder: Path
) -> Case:
    case, x = clip_case(name, shape, folder)
    save, suffix = FORMS[form]
    save(folder / f"x{suffix}", x)
    output = None if "printed" in form else folder / f"y{suffix}"
    return on_files(case, FileJob(command, folder / f"x{suffix}", output))


def warm_run(command: Path | None, shape: tuple[int, ...], name: str, folder: Path) -> Case:
    """From C if there is a command to do that, or else from Python."""
    case, x = clip_case(name, shape, folder)
    np.save(folder / "x.npy", np.asfortranarray(x) if "Fortran" in name else x)
    loaders = {OURS: CJob(command).ours} if command else {PEER: plain_run}
    return dataclasses.replace(case, inputs={"x": folder / "x.npy"}, loaders=loaders)


def conformance(command: Path, name: str, folder: Path) -> Case:
    """Without the cases that are known to fail. scripts/test writes the data."""
    suite = Path(__file__).parents[2] / "tests" / "suites" / "node.yaml"
    failing = re.findall(r"^  (test_\S+):", suite.read_text(), re.M)
    every = sorted((command.parent / "onnx-data" / "node").iterdir())
    job = SuiteJob(command, [case for case in every if case.name not in failing])
    return Case(name, folder, {}, peers=[PEER], loaders={OURS: job.ours, PEER: job.peer})


def rows(command: Path, cache: Path) -> Iterator[tuple[str, Callable[[str, Path], Case]]]:
    def label(shape: tuple[int, ...]) -> str:
        return "x".join(map(str, shape))

    for kind, network in itertools.product((PLAIN, CACHED), networks.HEADLINE):
        yield f"{kind}, {network}", functools.partial(start_up, command, cache, network)
    for shape, forms in ((TINY, [".npy", ".npy, printed"]), (LARGE, list(FORMS))):
        for form in forms:
            make = functools.partial(whole_command, command, shape, form)
            yield f"Command, {label(shape)}, {form}", make
    for shape in (TINY, IMAGE, LARGE):
        yield f"C, {label(shape)}", functools.partial(warm_run, command, shape)
        yield f"Python, {label(shape)}", functools.partial(warm_run, None, shape)
    yield f"Python, {label(LARGE)}, Fortran order", functools.partial(warm_run, None, LARGE)
    yield "Conformance, node cases", functools.partial(conformance, command)


def print_start_up(measured: Sequence[Row]) -> None:
    for kind, threads in itertools.product((PLAIN, CACHED), sorted({r.threads for r in measured})):
        started = [row for row in measured if row.case.name.startswith(f"{kind},")]
        if ratios := [row.speedup for row in started if row.threads == threads and row.speedup]:
            print(
                f"Threads: {threads}. {kind}: geometric mean "
                f"{statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}."
            )


def main() -> None:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--command", type=Path, default=Path("build/onnxrun"), help="the onnxrun program")
    add("--cache", type=Path, default=Path("build/networks"), help="for the exported networks")
    parser.set_defaults(rounds=3)
    options = parser.parse_args()
    makers: dict[str, CaseMaker] = {
        name: functools.partial(make, name)
        for name, make in rows(options.command.resolve(), options.cache)
    }
    workers: dict[str, ModelMaker] = {
        "Four workers, resnet50": functools.partial(network_for_workers, options.cache, "resnet50"),
        "Four workers, a table of 1 GiB": table,
    }
    workers = {name: make for name, make in workers.items() if re.search(options.rows, name)}
    if not options.list:
        chosen = [name for name in [*makers, *workers] if re.search(options.rows, name)]
        wanted = [n for n in networks.HEADLINE if any(c.endswith(f", {n}") for c in chosen)]
        networks.export_missing(wanted, options.cache)
    run_benchmark(makers, options, (OURS, PEER), summarize=print_start_up)
    if options.list:
        print(*workers, sep="\n")
    elif workers:
        print_workers(workers)


if __name__ == "__main__":
    main()
