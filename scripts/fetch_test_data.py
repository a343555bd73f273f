"""Puts ONNX's test data in a folder, unless it is there already: fetch_test_data.py FOLDER

The installed onnx package generates the tests of single operators, and holds most tests of models.
The models that PyTorch exported in old opsets were last shipped in an earlier release. They come
out of one wheel of that, whatever this machine is, so that one checksum vouches for them. pip does
the download, and thus honours a configured index or proxy.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import DATA_DIR

OLD_RELEASE = "onnx==1.22.0"
WHEEL = ["--platform", "manylinux_2_28_x86_64", "--python-version", "3.12"]
SHA256 = "955e02e1f6d385b53d52f9cd7b9cdf5caf417c300bcfe3c64c6d542be763845b"
DATA = "onnx/backend/test/data/"


def download_pytorch_models(scratch: Path, data: Path) -> None:
    requirements = scratch / "requirements.txt"
    requirements.write_text(f"{OLD_RELEASE} --hash=sha256:{SHA256}\n")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "download"]
    options = ["--no-deps", "--only-binary", ":all:", "--require-hashes", *WHEEL]
    if subprocess.run([*pip, *options, "-r", str(requirements), "-d", str(scratch)]).returncode:
        sys.exit(f"Could not download {OLD_RELEASE}")
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        names = [name for name in wheel.namelist() if name.startswith(f"{DATA}pytorch-")]
        wheel.extractall(scratch, names)
    for suite in (scratch / DATA).iterdir():
        suite.rename(data / suite.name)


def serialize(value: Any, port: onnx.ValueInfoProto) -> bytes:
    if not isinstance(value, onnx.TensorProto):
        convert: Any = {
            "tensor_type": onnx.numpy_helper.from_array,
            "sequence_type": onnx.numpy_helper.from_list,
            "optional_type": onnx.numpy_helper.from_optional,
        }[port.type.WhichOneof("value")]
        value = convert(value, port.name)
    return bytes(value.SerializeToString())


def lay_out_node_test(case: TestCase, folder: Path) -> None:
    assert case.model and case.data_sets
    folder.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for side, values, ports in (
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ):
            for index, value in enumerate(values):
                (data_set / f"{side}_{index}.pb").write_bytes(serialize(value, ports[index]))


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
    stamp = f"onnx-{onnx.__version__}"
    if (destination / stamp).exists():
        return
    if destination.exists():
        sys.exit(f"{destination} does not hold the data of {stamp}: remove it, and try again")
    print(f"Writing the test data of {stamp} into {destination}", file=sys.stderr)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        data = shutil.copytree(Path(DATA_DIR), Path(scratch) / "data")
        for model_path in sorted(data.glob("light/*.onnx")):
            lay_out_light_network(model_path, data / "real")
        shutil.rmtree(data / "real")
        download_pytorch_models(Path(scratch), data)
        with warnings.catch_warnings(action="ignore"):  # the cases overflow on purpose
            cases = collect_testcases()
        for case in cases:
            lay_out_node_test(case, data / "node" / case.name)
        (data / stamp).touch()
        data.rename(destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
