"""Checks that pretrained ResNets, exported to ONNX, give the top five classes that PyTorch does.

It downloads timm's weights from Hugging Face, and needs the packages timm and pillow. Without a
picture, it classifies a drawing of the Mandelbrot set.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxrun
import timm
from architectures import export
from PIL import Image

MODELS = ("resnet18.a1_in1k", "resnet50.a1_in1k")


def agrees(name: str, picture: Image.Image) -> bool:
    network = timm.create_model(name, pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    x = transform(picture.convert("RGB"))[None]
    with tempfile.TemporaryDirectory() as folder:
        export(network, x, Path(folder))
        expected = np.load(Path(folder) / "output.npy")[0]
        actual = onnxrun.InferenceSession(Path(folder) / "model.onnx").run(None, {"x": x.numpy()})[
            0
        ][0]
    ours, theirs = (np.argsort(-scores)[:5].tolist() for scores in (actual, expected))
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"{name}: onnxrun {ours}, PyTorch {theirs}, error {error:.1g}")
    return bool(ours == theirs and error < 1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?")
    path = parser.parse_args().picture
    picture = (
        Image.open(path) if path else Image.effect_mandelbrot((256, 256), (-2, -1.5, 1, 1.5), 50)
    )
    sys.exit(not all([agrees(name, picture) for name in MODELS]))


if __name__ == "__main__":
    main()
