"""What four independent processes hold together, once each has loaded a model and run it.

A process counts by its PSS, in which each shared page is divided among those that map it. What the
four held after their imports is left out.
"""

import importlib
import multiprocessing
import re
import tempfile
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from contenders import OURS, Feed, open_onnxruntime
from harness import print_cells

WORKERS = 4
TABLE_SHAPE = (1 << 20, 256)
TABLE_ROWS_READ = 512

# It is given an empty folder.
ModelMaker = Callable[[Path], tuple[Path, Feed]]


def table(folder: Path) -> tuple[Path, Feed]:
    """A lookup in 1 GiB of external data."""
    import onnx

    text = f"""<ir_version: 10, opset_import: ["": 21]>
        lookup (int64[n] x) => (float[n, {TABLE_SHAPE[1]}] y) {{ y = Gather(table, x) }}"""
    model = onnx.parser.parse_model(text)
    weights = model.graph.initializer.add(name="table", dims=TABLE_SHAPE)
    weights.data_type, weights.data_location = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="table")
    onnx.save(model, folder / "model.onnx")
    np.ones(TABLE_SHAPE, np.float32).tofile(folder / "table")
    rows = np.random.default_rng(0).integers(TABLE_SHAPE[0], size=TABLE_ROWS_READ)
    return folder / "model.onnx", {"x": rows}


def work(pipe: Connection, name: str, model: Path, feed: Feed, cache: Path | None) -> None:
    library = importlib.import_module(name)
    pipe.send(None)
    pipe.recv()
    if name == OURS:
        session = library.InferenceSession(model, threads=1, cache_folder=cache)
    else:
        session = open_onnxruntime(library, model, 1)
    session.run(None, feed)
    pipe.send(None)
    pipe.recv()


def proportional_bytes(process: int | None) -> int:
    rollup = Path(f"/proc/{process}/smaps_rollup").read_text()
    return int(re.findall(r"^Pss: +(\d+) kB", rollup, re.M)[0]) << 10


def measure(name: str, model: Path, feed: Feed, cache: Path | None = None) -> int:
    """They start together, so those with a cache race to fill it."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(WORKERS)]
    workers = [
        context.Process(target=work, args=(theirs, name, model, feed, cache), daemon=True)
        for _, theirs in pipes
    ]
    for worker, (_, theirs) in zip(workers, pipes):
        worker.start()
        theirs.close()
    totals = []
    for _stage in ("imported", "ran"):
        for pipe, _ in pipes:
            pipe.recv()
        totals.append(sum(proportional_bytes(worker.pid) for worker in workers))
        for pipe, _ in pipes:
            pipe.send(None)
    for worker in workers:
        worker.join()
    return totals[1] - totals[0]


def print_workers(makers: Mapping[str, ModelMaker]) -> None:
    print()
    print_cells(["MiB", "onnxrun, with a cache", "without", "ONNX Runtime"])
    print_cells(["---"] + ["---:"] * 3)
    for title, make in makers.items():
        with tempfile.TemporaryDirectory(prefix="onnxrun-benchmark-") as folder:
            model, feed = make(Path(folder))
            sizes = [measure(OURS, model, feed, cache) for cache in (Path(folder, "cache"), None)]
            sizes.append(measure("onnxruntime", model, feed))
            print_cells([title, *(f"{size / 2**20:.0f}" for size in sizes)])
