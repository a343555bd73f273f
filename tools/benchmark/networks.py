"""Whole convolutional networks beside ONNX Runtime and OpenVINO.

Each is exported from PyTorch with random weights the first time that it is needed, and its output
is checked against PyTorch in float64. The first seven rows are the headline; the others are their
relatives, with other widths, sizes, norms and activations. `--rows volume` selects the nine 3-D
networks of MONAI and torchvision.
"""

import dataclasses
import functools
import multiprocessing
import re
import types
from pathlib import Path
from typing import Any

from contenders import Case
from harness import argument_parser, run_benchmark

IMAGE = (1, 3, 224, 224)
WIDTHS = [16, 32, 64, 128]
PATCH = (1, 1, 64, 64, 64)
CLIP = (1, 3, 16, 112, 112)


def monai(name: str, classes: int, **arguments: Any) -> tuple[str, dict[str, Any], tuple[int, ...]]:
    return "monai", {"name": name, "in_channels": 1, "out_channels": classes, **arguments}, PATCH


# Each is a family of architectures.BUILDERS, its arguments and the input's shape.
NETWORKS: dict[str, tuple[str, dict[str, Any], tuple[int, ...]]] = {
    "unet": ("unet", {"widths": WIDTHS}, (1, 1, 64, 64, 64)),
    "c3d": ("c3d", {"width": 64}, (1, 3, 16, 112, 112)),
    "style": ("style", {"width": 32}, IMAGE),
    "resnet18": ("torchvision", {"name": "resnet18"}, IMAGE),
    "resnet50": ("torchvision", {"name": "resnet50"}, IMAGE),
    "efficientnet_b0": ("torchvision", {"name": "efficientnet_b0"}, IMAGE),
    "mobilenet_v2": ("torchvision", {"name": "mobilenet_v2"}, IMAGE),
    "unet_24_strided_leaky": (
        "unet",
        {"widths": [24, 48, 96, 192], "inputs": 4, "strided": True, "activation": "LeakyReLU"},
        (1, 4, 40, 56, 72),
    ),
    "unet_40_group_silu": (
        "unet",
        {"widths": [40, 80, 160], "inputs": 2, "activation": "SiLU", "norm": "group"},
        (1, 2, 28, 44, 36),
    ),
    "unet_2d": (
        "unet",
        {"widths": [32, 64, 128, 256], "inputs": 3, "rank": 2, "norm": "batch"},
        (1, 3, 200, 264),
    ),
    "c3d_40_odd": ("c3d", {"width": 40}, (1, 3, 17, 90, 75)),
    "style_24_odd": ("style", {"width": 24}, (1, 3, 250, 333)),
    "resnet34_odd": ("torchvision", {"name": "resnet34"}, (1, 3, 171, 299)),
    "resnet18_batch_8": ("torchvision", {"name": "resnet18"}, (8, 3, 224, 224)),
    "resnet50_batch_8": ("torchvision", {"name": "resnet50"}, (8, 3, 224, 224)),
    "resnext50": ("torchvision", {"name": "resnext50_32x4d"}, IMAGE),
    "r3d_18": ("torchvision", {"name": "r3d_18"}, (1, 3, 8, 112, 112)),
    "mobilenet_v3": ("torchvision", {"name": "mobilenet_v3_large"}, IMAGE),
    "mobilenet_075_odd": (
        "torchvision",
        {"name": "mobilenet_v2", "width_mult": 0.75},
        (1, 3, 191, 257),
    ),
    "efficientnet_b2": ("torchvision", {"name": "efficientnet_b2"}, (1, 3, 260, 260)),
    "mnasnet": ("torchvision", {"name": "mnasnet1_3"}, IMAGE),
    "regnet_x": ("torchvision", {"name": "regnet_x_800mf"}, IMAGE),
    "regnet_y": ("torchvision", {"name": "regnet_y_400mf"}, IMAGE),
    "shufflenet": ("torchvision", {"name": "shufflenet_v2_x1_0"}, IMAGE),
    "densenet": ("torchvision", {"name": "densenet121"}, IMAGE),
    "convnext": ("torchvision", {"name": "convnext_tiny"}, IMAGE),
    "volume_unet": monai("UNet", 2, channels=[*WIDTHS, 256], strides=[2] * 4, num_res_units=2),
    "volume_dynunet": ("dynunet", {"widths": [32, 64, 128, 256, 320], "classes": 14}, PATCH),
    "volume_segresnet": monai("SegResNet", 3, init_filters=16),
    "volume_vnet": monai("VNet", 2),
    "volume_attention_unet": monai("AttentionUnet", 2, channels=WIDTHS, strides=[2] * 3),
    "volume_swin_unetr": monai("SwinUNETR", 14, feature_size=24),
    "volume_r3d": ("torchvision", {"name": "r3d_18"}, CLIP),
    "volume_r2plus1d": ("torchvision", {"name": "r2plus1d_18"}, CLIP),
    "volume_s3d": ("torchvision", {"name": "s3d"}, (1, 3, 16, 224, 224)),
}


HEADLINE = list(NETWORKS)[:7]


def export(names: list[str], cache: Path) -> None:
    from architectures import export_random

    for name in names:
        (cache / name).mkdir(parents=True, exist_ok=True)
        export_random(*NETWORKS[name], cache / name)


def export_missing(names: list[str], cache: Path) -> None:
    if missing := [name for name in names if not (cache / name / "output.npy").exists()]:
        # PyTorch's threads and memory end with a process of its own.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(export, (missing, cache))


def quantize(case: Case, precision: str) -> Path:
    """By ONNX Runtime's quantiser, calibrated on the one input, with its defaults for the form."""
    import numpy as np
    from onnxruntime import quantization

    path = case.model.with_name(f"{precision}.onnx")
    if not path.exists():
        feeds = iter([{"x": np.load(case.inputs["x"])}])
        is_qdq = precision == "int8-qdq"
        quantization.quantize_static(
            case.model,
            path,
            types.SimpleNamespace(get_next=lambda: next(feeds, None)),
            quantization.QuantFormat.QDQ if is_qdq else quantization.QuantFormat.QOperator,
            per_channel=True,
            activation_type=quantization.QuantType.QInt8
            if is_qdq
            else quantization.QuantType.QUInt8,
        )
    return path


def case_of(name: str, cache: Path, precision: str, _: Path) -> Case:
    folder = cache / name
    case = Case(name, folder / "model.onnx", {"x": folder / "input.npy"}, [folder / "output.npy"])
    if precision == "bf16":
        return dataclasses.replace(case, precision=precision, tolerance=0.05, peers=["openvino"])
    if precision != "f32":
        return dataclasses.replace(
            case, model=quantize(case, precision), expected=(), tolerance=0.2
        )
    return case


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--cache", type=Path, default=Path("build/networks"), help="for the exports"
    )
    parser.add_argument("--export-only", action="store_true", help="time nothing")
    parser.add_argument(
        "--precision", choices=["f32", "bf16", "int8-qdq", "int8-qoperator"], default="f32"
    )
    parser.set_defaults(seconds=0.2)
    options = parser.parse_args()
    names = [name for name in NETWORKS if re.search(options.rows, name)]
    if not options.list:
        export_missing(names, options.cache)
    if not options.export_only:
        makers = {
            name: functools.partial(case_of, name, options.cache, options.precision)
            for name in names
        }
        run_benchmark(makers, options, fresh_processes=True)


if __name__ == "__main__":
    main()
