"""Seeds the fuzz targets and runs each for a while. The exit status is 1 if one finds a fault.

    cmake -S . -B build-fuzz -DCMAKE_C_COMPILER=clang -DONNXRUN_FUZZ=ON \\
        -DONNXRUN_SANITIZE=address,undefined
    cmake --build build-fuzz --target fuzzers
    python tests/fuzz/run.py build-fuzz --seconds 1200

The corpus grows in BUILD/corpus from run to run. An input that fails is kept in BUILD/faults; give
it to its target to see the fault again. Seeds come from the test data that scripts/test writes;
record_seeds.py adds more for a long run.
"""

import argparse
import gzip
import io
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
ONNX_DATA = Path(os.environ.get("ONNXRUN_BUILD", ROOT / "build")) / "onnx-data"
LARGEST_INPUT = 1 << 15
LONGEST_SEED_GRAPH = 40


def with_defaults(case: Path) -> onnx.ModelProto:
    """The case's model, in which each tensor input has its test data as a default and no type."""
    model = onnx.load(case / "model.onnx")
    model.ir_version = max(model.ir_version, 4)
    graph = model.graph
    known = {tensor.name for tensor in graph.initializer}
    for index, port in enumerate(port for port in graph.input if port.name not in known):
        if port.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(case / "test_data_set_0" / f"input_{index}.pb")
            graph.initializer.append(
                numpy_helper.from_array(numpy_helper.to_array(tensor), port.name)
            )
    known = {tensor.name for tensor in graph.initializer}
    for port in [*graph.output, *(port for port in graph.input if port.name in known)]:
        port.ClearField("type")
    return model


def model_seeds() -> Iterator[bytes]:
    for path in sorted(ONNX_DATA.glob("*/*/model.onnx")):
        model = with_defaults(path.parent)
        if len(model.graph.node) <= LONGEST_SEED_GRAPH:
            yield model.SerializeToString()
    for path in sorted(ROOT.glob("models/*.onnx")):
        yield path.read_bytes()


def value_seeds() -> Iterator[bytes]:
    for pattern in ("cast_*", "seq*", "optional*", "string*", "identity*"):
        for path in sorted(ONNX_DATA.glob(f"node/test_{pattern}/*/*.pb")):
            yield path.read_bytes()


def arrays() -> Iterator[np.ndarray]:
    for dtype in ("<f4", ">f8", "<f2", "|b1", "<i8", ">u2", "<c8", "<U3", "|S2", "|V2"):
        block = np.zeros((2, 3, 2), dtype)
        yield from (block, block.T, block[:0])


def npy_seeds() -> Iterator[bytes]:
    for array in arrays():
        for version in ((1, 0), (3, 0)):
            file = io.BytesIO()
            np.lib.format.write_array(file, array, version)
            yield file.getvalue()


def npz_seeds() -> Iterator[bytes]:
    for array in arrays():
        for save in (np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, x=array, y=np.arange(3))
            yield file.getvalue()


def nifti_seeds() -> Iterator[bytes]:
    colours = [(name, "u1") for name in "RGB"]
    forms: list[Any] = [("u1", (3, 2, 2)), ("i2", (2, 3, 2, 2)), ("f4", (5, 4)), ("c8", (2, 1, 2))]
    for kind, order, (dtype, shape) in itertools.product(
        (nibabel.Nifti1Image, nibabel.Nifti2Image), "<>", [*forms, (colours, (2, 2, 2))]
    ):
        header = kind.header_class(endianness=order)
        scan = kind(np.ones(shape, dtype), np.diag([1, -2, 3, 1]), header, dtype=np.dtype(dtype))
        if dtype == "i2":
            scan.header.set_slope_inter(0.5, -3)
        yield from (scan.to_bytes(), gzip.compress(scan.to_bytes(), mtime=0))


def suite_seeds() -> Iterator[bytes]:
    for path in sorted(ROOT.glob("tests/suites/*.yaml")):
        yield path.read_bytes()


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "model": model_seeds,
    "value": value_seeds,
    "npy": npy_seeds,
    "npz": npz_seeds,
    "nifti": nifti_seeds,
    "suite": suite_seeds,
}


def fuzz(build: Path, target: str, seconds: int, seed: int) -> bool:
    corpus, faults = build / "corpus" / target, build / "faults"
    faults.mkdir(exist_ok=True)
    if not corpus.exists():
        corpus.mkdir(parents=True)
        for index, content in enumerate(SEEDS[target]()):
            if len(content) <= LARGEST_INPUT:
                (corpus / f"seed_{index}").write_bytes(content)
    options = {
        "max_total_time": seconds,
        "seed": seed,
        "max_len": LARGEST_INPUT,
        "timeout": 20,
        "entropic": 0,  # with this many features, its bookkeeping takes most of the time
        "verbosity": 0,
        "print_final_stats": 1,
        "artifact_prefix": f"{faults}/{target}-",
    }
    print(f"fuzzing {target} for {seconds} s", flush=True)
    line = [build / "tests" / "fuzz" / f"fuzz_{target}", corpus]
    flags = [f"-{name}={value}" for name, value in options.items()]
    result = subprocess.run([*line, *flags], stderr=subprocess.PIPE, text=True, errors="replace")
    counts = [text for text in result.stderr.splitlines() if "number_of_executed_units" in text]
    print(result.stderr if result.returncode else "\n".join(counts), flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("--seconds", type=int, default=10, help="for each target")
    parser.add_argument("--seed", type=int, default=1, help="0 picks one at random")
    parser.add_argument("--only", choices=SEEDS, action="append")
    given = parser.parse_args()
    passed = [fuzz(given.build, name, given.seconds, given.seed) for name in given.only or SEEDS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
