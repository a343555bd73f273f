"""Draws the README's chart from the table of networks in docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[2] / "docs"
TITLES = {
    "unet": "3-D U-Net",
    "c3d": "C3D",
    "style": "Style transfer",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "efficientnet_b0": "EfficientNet-B0",
    "mobilenet_v2": "MobileNetV2",
}
COLOURS = {"onnxrun": "#1769aa", "ONNX Runtime": "#8a949e", "OpenVINO": "#c9cfd5"}


def read_times() -> dict[str, list[float]]:
    """Each network's first row: milliseconds on one thread, in the order of COLOURS."""
    times: dict[str, list[float]] = {}
    for line in (DOCS / "performance.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[0] in TITLES and cells[0] not in times:
            times[cells[0]] = [float(cell) for cell in cells[1:4]]
    return times


def main() -> None:
    times = read_times()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onnxrun", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for index, (runtime, colour) in enumerate(COLOURS.items()):
        places = [row + 0.27 * (index - 1) for row in range(len(times))]
        speeds = [min(row[1:]) / row[index] for row in times.values()]
        bars = axes.barh(places, speeds, 0.27, color=colour, label=runtime)
        axes.bar_label(bars, [f"{row[index]:g} ms" for row in times.values()], padding=3, size=7)
    axes.set_yticks(range(len(times)), [TITLES[name] for name in times])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Speed relative to the faster peer (float32, one thread)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(DOCS / "networks.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
