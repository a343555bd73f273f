"""A scan from .nii.gz to a label map, beside nibabel, MONAI's sliding window and each peer.

The network is a DynUNet with random weights, and the scan a made-up CT. Each contender is a process
of its own, timed from start to end; the peers' column "Without imports" leaves out Python's start
and their libraries. The label maps are compared. With --network light, one convolution stands in
for the network, which shows what reading, blending and writing cost.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

PEERS = ("onnxruntime", "openvino")
AGREEMENT = 0.9999  # of the labels: near ties may fall either way


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    printed: str


def make_scan(shape: list[int], path: Path) -> None:
    """Nested ellipsoids with noise, as int16 with a scaling."""
    import nibabel
    import numpy as np

    generator = np.random.default_rng(0)
    x, y, z = np.meshgrid(
        *(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True
    )
    voxels = np.where((x / 0.9) ** 2 + (y / 0.7) ** 2 < 1 + 0 * z, 1000, 0).astype(np.int16)
    for density in range(1100, 1700, 100):
        (a, b, c), (p, q, r) = generator.uniform(-0.4, 0.4, 3), generator.uniform(0.15, 0.4, 3)
        voxels[((x - a) / p) ** 2 + ((y - b) / q) ** 2 + ((z - c) / (3 * r)) ** 2 < 1] = density
    voxels += generator.integers(-40, 40, shape, dtype=np.int16)
    image = nibabel.Nifti1Image(voxels, np.diag([-0.8, 0.8, 2, 1]))
    image.header.set_slope_inter(0.002, -2)
    nibabel.save(image, path)


def prepare(options: argparse.Namespace) -> None:
    import torch
    from architectures import dynunet

    torch.manual_seed(0)
    network = (
        dynunet(options.widths, options.classes)
        if options.network == "dynunet"
        else torch.nn.Conv3d(1, options.classes, 3, padding=1)
    )
    x = torch.zeros(1, 1, *options.window)
    with torch.no_grad():
        path = options.folder / "model.onnx"
        torch.onnx.export(
            network.eval(), (x,), path, input_names=["x"], opset_version=17, dynamo=False
        )
    make_scan(options.scan, options.folder / "scan.nii.gz")


def run_peer(options: argparse.Namespace) -> None:
    """Prints the seconds that it took after its imports."""
    import nibabel
    import numpy as np
    import torch
    from architectures import import_monai
    from contenders import import_library, open_onnxruntime, open_openvino

    slide, library = import_monai().inferers.sliding_window_inference, import_library(options.role)
    start, model = time.perf_counter(), options.folder / "model.onnx"
    torch.set_num_threads(options.threads)
    if options.role == "openvino":
        request = open_openvino(library, model, options.threads)
    else:
        session = open_onnxruntime(library, model, options.threads)

    def predict(window: Any) -> Any:
        feed = {"x": window.contiguous().numpy()}
        if options.role == "openvino":
            return torch.from_numpy(request.infer(feed, share_inputs=True, share_outputs=True)[0])
        return torch.from_numpy(session.run(None, feed)[0])

    image: Any = nibabel.load(options.folder / "scan.nii.gz")
    x = torch.from_numpy(image.get_fdata(dtype=np.float32, caching="unchanged"))[None, None]
    scores = slide(x, options.window, 1, predict, options.overlap, "gaussian")
    # Of PyTorch's two ways to this index, `max` is several times faster than `argmax`.
    labels = scores[0].max(0).indices.to(torch.uint8).numpy()
    nibabel.save(
        nibabel.Nifti1Image(labels, image.affine), options.folder / f"{options.role}.nii.gz"
    )
    print(time.perf_counter() - start)


def measure(line: list[Any]) -> Measurement:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, line)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{line[0]} failed")
    return Measurement(time.perf_counter() - start, usage.ru_maxrss * 1024, printed)


def agreement(folder: Path, peer: str) -> float:
    import nibabel
    import numpy as np

    ours: Any = nibabel.load(folder / "onnxrun.nii.gz")
    theirs: Any = nibabel.load(folder / f"{peer}.nii.gz")
    assert np.allclose(ours.affine, theirs.affine)
    return float(np.mean(np.asarray(ours.dataobj) == np.asarray(theirs.dataobj)))


def compare(options: argparse.Namespace, folder: Path) -> None:
    # This process imports nothing large before the others have run: they would inherit its peak.
    again = [sys.executable, *sys.argv, "--folder", folder, "--role"]
    if not (folder / "scan.nii.gz").exists():
        measure([*again, "prepare"])
    line = [options.command, folder / "model.onnx", folder / "scan.nii.gz", "--argmax"]
    line += ["--window", "x".join(map(str, options.window)), "--overlap", options.overlap]
    ours = measure([*line, "--threads", options.threads, "-o", folder / "onnxrun.nii.gz"])
    results = {peer: measure([*again, peer]) for peer in options.peers}
    print("| Contender | Seconds | Without imports | Peak MiB | Labels that agree |")
    print("|---|---:|---:|---:|---:|")
    print(f"| onnxrun | {ours.seconds:.2f} | | {ours.peak_bytes / 2**20:.0f} | |")
    shares = {peer: agreement(folder, peer) for peer in results}
    for peer, result in results.items():
        cells = (
            f"{result.seconds:.2f} | {float(result.printed):.2f} | {result.peak_bytes / 2**20:.0f}"
        )
        print(f"| nibabel, MONAI, {peer} | {cells} | {shares[peer]:.6f} |")
    if any(share < AGREEMENT for share in shares.values()):
        sys.exit("the label maps differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--scan", nargs=3, type=int, default=[512, 512, 160])
    add("--window", nargs=3, type=int, default=[96, 96, 96])
    add("--overlap", type=float, default=0.25)
    add("--network", choices=["dynunet", "light"], default="dynunet")
    add("--widths", nargs="+", type=int, default=[32, 64, 128, 256, 320])
    add("--classes", type=int, default=14)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--command", default="build/onnxrun")
    add("--folder", type=Path, help="keep the files here, and use a model and scan that it has")
    add("--role", choices=["prepare", *PEERS], help="do only this part")
    options = parser.parse_args()
    if options.role:
        (prepare if options.role == "prepare" else run_peer)(options)
    elif options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
        compare(options, options.folder)
    else:
        with tempfile.TemporaryDirectory(prefix="onnxrun-benchmark-") as folder:
            compare(options, Path(folder))


if __name__ == "__main__":
    main()
