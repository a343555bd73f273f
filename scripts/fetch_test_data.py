"""Puts ONNX's test data in a folder, unless it is there already: fetch_test_data.py FOLDER

The data comes out of one wheel of the onnx package, whatever this machine is, so that one checksum
vouches for it. pip does the download, and thus honours a configured index or proxy.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

REQUIREMENT = "onnx==1.22.0"
WHEEL = ["--platform", "manylinux_2_28_x86_64", "--python-version", "3.12"]
SHA256 = "955e02e1f6d385b53d52f9cd7b9cdf5caf417c300bcfe3c64c6d542be763845b"
DATA = "onnx/backend/test/data/"


def download(folder: Path) -> Path:
    """Returns the unpacked data, which is inside `folder`."""
    requirements = folder / "requirements.txt"
    requirements.write_text(f"{REQUIREMENT} --hash=sha256:{SHA256}\n")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "download"]
    options = ["--no-deps", "--only-binary", ":all:", "--require-hashes", *WHEEL]
    if subprocess.run([*pip, *options, "-r", str(requirements), "-d", str(folder)]).returncode:
        sys.exit(f"Could not download {REQUIREMENT}")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(DATA)])
    return folder / DATA


def lay_out_light_network(model_path: Path, settings: Path) -> None:
    """These come as loose files without inputs. ONNX's runner feeds them a ramp from 0 to 1."""
    name = model_path.stem.replace("light_", "test_")
    data_set = model_path.parent / name / "test_data_set_0"
    data_set.mkdir(parents=True)
    graph = onnx.load(model_path).graph
    weights = {initializer.name for initializer in graph.initializer}
    for index, value in enumerate(value for value in graph.input if value.name not in weights):
        shape = [dimension.dim_value or 1 for dimension in value.type.tensor_type.shape.dim]
        count = int(np.prod(shape))
        ramp = (np.arange(count).reshape(shape) / count).astype(np.float32)
        onnx.save_tensor(onnx.numpy_helper.from_array(ramp), data_set / f"input_{index}.pb")
    for output in model_path.parent.glob(f"{model_path.stem}_output_*.pb"):
        output.rename(data_set / output.name.removeprefix(f"{model_path.stem}_"))
    model_path.rename(data_set.parent / "model.onnx")
    shutil.copy(settings / name / "data.json", data_set.parent)


def main(destination: Path) -> None:
    stamp = f"sha256-{SHA256}"
    if (destination / stamp).exists():
        return
    if destination.exists():
        sys.exit(f"{destination} does not hold the data of {REQUIREMENT}: remove it, and try again")
    print(f"Fetching the test data of {REQUIREMENT} into {destination}", file=sys.stderr)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        data = download(Path(scratch))
        for model_path in sorted(data.glob("light/*.onnx")):
            lay_out_light_network(model_path, data / "real")
        shutil.rmtree(data / "real")
        (data / stamp).touch()
        data.rename(destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
