"""Counts the tiles and rows that fast paths leave to plain arithmetic, in pretrained models.

The inputs are real: a text, its speech, and a photograph. Nothing is timed, so the emulated AVX-512
build gives the counts for paired products on any processor. It needs all of requirements.txt.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnxrun
import published_inputs as inputs
from contenders import Feed

Job = tuple[Path, Feed]


def resnet(cache: Path, name: str) -> Job:
    timm = import_module("timm")
    folder = cache / name
    if not (folder / "output.npy").exists():
        network = timm.create_model(name, pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        picture = import_module("PIL.Image").fromarray(import_module("skimage.data").chelsea())
        folder.mkdir(parents=True, exist_ok=True)
        import_module("architectures").export(network, transform(picture)[None], folder)
    return folder / "model.onnx", {"x": np.load(folder / "input.npy")}


def jobs(cache: Path) -> dict[str, Callable[[], Job]]:
    def exported(name: str, file: str, feed: Callable[[Path], Feed]) -> Job:
        model = inputs.exported(cache, name) / file
        return model, feed(model)

    return {
        "MiniLM": lambda: (
            inputs.download(inputs.MINILM, "onnx/model.onnx"),
            inputs.sentence(inputs.MINILM, 128),
        ),
        "DistilGPT2": partial(exported, "distilgpt2", "model.onnx", inputs.gpt2_prompt),
        "Whisper-tiny encoder": partial(
            exported, "whisper-tiny", "encoder_model.onnx", lambda _: inputs.spectrogram()
        ),
        "Piper": inputs.piper,
        "ViT-Base": partial(
            exported, "vit", "model.onnx", lambda path: inputs.photograph(path.parent)
        ),
        "ResNet-18": partial(resnet, cache, "resnet18.a1_in1k"),
        "ResNet-50": partial(resnet, cache, "resnet50.a1_in1k"),
    }


def count(model: Path, feed: Feed) -> list[str]:
    session = onnxrun.InferenceSession(model, profile=True)
    session.run(None, feed)
    declined: Counter[str] = Counter()
    offered: Counter[str] = Counter()
    for step in session.get_profile().steps:
        if found := re.search(r"\((\d+) of (\d+) plainly\)", step.kernel):
            kind = "tiles" if "winograd" in step.kernel else "rows"
            declined[kind] += int(found[1])
            offered[kind] += int(found[2])
    return [
        f"{declined[kind] / offered[kind]:.1%} of {offered[kind]:,}" if offered[kind] else ""
        for kind in ("tiles", "rows")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default, all")
    parser.add_argument("--cache", type=Path, default=inputs.CACHE, help="for exported models")
    options = parser.parse_args()
    makers = jobs(options.cache)
    print("| Model | Winograd's tiles | Paired rows |\n|---|--:|--:|")
    for name in options.models or makers:
        print("|", " | ".join([name, *count(*makers[name]())]), "|", flush=True)


if __name__ == "__main__":
    main()
