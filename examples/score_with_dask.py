"""Scores a folder of .npy files on a Dask cluster, with one session per worker.

The workers must see both folders. Each input gives an .npz of the model's outputs.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import onnxrun
from distributed import Client


def score(session: onnxrun.InferenceSession, source: Path, folder: Path) -> None:
    (port,) = session.get_inputs()
    outputs = session.run(None, {port.name: np.load(source)})
    # A worker that dies must not leave half a file.
    partial = folder / f"{source.stem}.{os.getpid()}.partial"
    with partial.open("wb") as file:
        np.savez(file, **{port.name: value for port, value in zip(session.get_outputs(), outputs)})
    partial.replace(folder / f"{source.stem}.npz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scheduler", help="its address; the default starts a local cluster")
    arguments = parser.parse_args()
    sources = sorted(arguments.inputs.resolve().glob("*.npy"))
    arguments.outputs.mkdir(parents=True, exist_ok=True)

    # Dask's threads share each worker's session, so the session needs none of its own.
    session = onnxrun.InferenceSession(arguments.model, threads=1)
    local = {} if arguments.scheduler else {"host": "127.0.0.1", "dashboard_address": None}
    with Client(arguments.scheduler, **local) as client:
        remote = client.scatter(session, broadcast=True, hash=False)
        folder = arguments.outputs.resolve()
        client.gather([client.submit(score, remote, path, folder, pure=False) for path in sources])
    print(f"scored {len(sources)} files")


if __name__ == "__main__":
    main()
