"""Draws docs/scan.png: a slice of a made-up scan, beside the labels that the command gives it.

Usage: scan_picture.py COMMAND PICTURE
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import onnx
from matplotlib import pyplot
from scan import make_scan

DENSITIES = np.array([-2, *np.arange(0, 1.3, 0.2)], np.float32)  # of the scan's parts


def nearest_density() -> onnx.ModelProto:
    """-(x - d)^2 is largest where 2 d x - d^2 is. Here x is the mean of a voxel's neighbours."""
    weights = 2 * DENSITIES.reshape(-1, 1, 1, 1, 1)
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        densities (float[1, 1, 96, 96, 96] x) => (float[1, 8, 96, 96, 96] y) {
            mean = AveragePool <kernel_shape = [1, 1, 5], pads = [0, 0, 2, 0, 0, 2]> (x)
            y = Conv (mean, w, b)
        }"""
    )
    for name, array in ("w", weights), ("b", -(DENSITIES**2)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def main() -> None:
    command, picture = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        model, scan, labels = (
            Path(folder, name) for name in ("m.onnx", "scan.nii.gz", "labels.nii.gz")
        )
        onnx.save(nearest_density(), model)
        make_scan([256, 256, 40], scan)
        subprocess.run(
            [command, model, scan, "--window=96x96x96", "--argmax", "-o", labels], check=True
        )
        figure, panels = pyplot.subplots(1, 2, figsize=(6, 2.7), layout="constrained")
        styles: Any = {"cmap": "gray", "vmin": -0.6}, {"cmap": "magma", "interpolation": "nearest"}
        for panel, path, style in zip(panels, (scan, labels), styles):
            image: Any = nibabel.load(path)
            panel.imshow(image.dataobj[2:-2, 26:-26, 20].T, origin="lower", **style)
            panel.set_title(path.name)
            panel.axis("off")
        figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main()
