"""The networks of the network benchmark, with random weights, and their export from PyTorch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

Layer = Callable[..., nn.Module]


class UNet(nn.Module):
    """Each level has two convolutions, each with a norm and an activation."""

    def __init__(
        self,
        widths: Sequence[int],
        inputs: int = 1,
        rank: int = 3,
        strided: bool = False,
        activation: str = "ReLU",
        norm: str = "instance",
    ) -> None:
        super().__init__()
        conv, transposed, pool = (
            getattr(nn, f"{name}{rank}d") for name in ("Conv", "ConvTranspose", "MaxPool")
        )
        norms: dict[str, Layer] = {
            "instance": lambda width: getattr(nn, f"InstanceNorm{rank}d")(width, affine=True),
            "batch": getattr(nn, f"BatchNorm{rank}d"),
            "group": lambda width: nn.GroupNorm(8, width),
        }

        def level(before: int, width: int, stride: int = 1) -> nn.Module:
            first = conv(before, width, 3, stride, 1), norms[norm](width), getattr(nn, activation)()
            second = conv(width, width, 3, 1, 1), norms[norm](width), getattr(nn, activation)()
            return nn.Sequential(*first, *second)

        pairs = list(zip(widths, widths[1:]))
        self.first = level(inputs, widths[0])
        self.down = nn.ModuleList(
            level(a, b, 2) if strided else nn.Sequential(pool(2), level(a, b)) for a, b in pairs
        )
        self.up = nn.ModuleList(transposed(b, a, 2, 2) for a, b in reversed(pairs))
        self.merge = nn.ModuleList(level(2 * a, a) for a, _ in reversed(pairs))
        self.head = conv(widths[0], 3, 1)

    def forward(self, x: Tensor) -> Any:
        levels = [self.first(x)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([levels.pop(), up(x)], 1))
        return self.head(x)


def c3d(width: int) -> nn.Module:
    layers: list[nn.Module] = []
    before = 3
    for stage, factors in enumerate([[1], [2], [4, 4], [8, 8], [8, 8]]):
        for factor in factors:
            layers += [nn.Conv3d(before, width * factor, 3, padding=1), nn.ReLU()]
            before = width * factor
        layers.append(nn.MaxPool3d(2 if stage else (1, 2, 2)))
    return nn.Sequential(*layers)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Any:
        return x + super().forward(x)


def style_transfer(width: int) -> nn.Module:
    """After Johnson, Alahi and Fei-Fei (2016)."""

    def conv(before: int, after: int, size: int, stride: int = 1) -> list[nn.Module]:
        return [nn.ReflectionPad2d(size // 2), nn.Conv2d(before, after, size, stride)]

    def normed(before: int, after: int, size: int, stride: int = 1) -> list[nn.Module]:
        return [*conv(before, after, size, stride), nn.InstanceNorm2d(after, affine=True)]

    inner = 4 * width
    layers = [*normed(3, width, 9), nn.ReLU()]
    for before in (width, 2 * width):
        layers += [*normed(before, 2 * before, 3, 2), nn.ReLU()]
    for _ in range(5):
        layers.append(Residual(*normed(inner, inner, 3), nn.ReLU(), *normed(inner, inner, 3)))
    for after in (2 * width, width):
        layers += [nn.Upsample(scale_factor=2), *normed(2 * after, after, 3), nn.ReLU()]
    return nn.Sequential(*layers, *conv(width, 3, 9), nn.Hardtanh(0, 255))


def import_monai() -> Any:
    # MONAI 1.6 decorates one class with this, which the newest PyTorch has dropped.
    if not hasattr(torch.jit, "interface"):
        torch.jit.interface = lambda kind: kind
    import monai

    return monai


def monai_network(name: str, **arguments: Any) -> nn.Module:
    return getattr(import_monai().networks.nets, name)(spatial_dims=3, **arguments)


def dynunet(widths: Sequence[int], classes: int) -> nn.Module:
    """As nnU-Net configures it for an isotropic patch."""
    levels = len(widths)
    return monai_network(
        "DynUNet",
        in_channels=1,
        out_channels=classes,
        kernel_size=[3] * levels,
        strides=[1] + [2] * (levels - 1),
        upsample_kernel_size=[2] * (levels - 1),
        filters=widths,
    )


BUILDERS: dict[str, Layer] = {
    "unet": UNet,
    "dynunet": dynunet,
    "monai": monai_network,
    "c3d": c3d,
    "style": style_transfer,
    "torchvision": torchvision.models.get_model,
}


def export(network: nn.Module, x: Tensor, folder: Path) -> None:
    """Writes the model, its input, and the output that PyTorch computes in float64."""
    with torch.no_grad():
        torch.onnx.export(
            network.eval(),
            (x,),
            folder / "model.onnx",
            input_names=["x"],
            opset_version=17,
            dynamo=False,
        )
        np.save(folder / "input.npy", x.numpy())
        np.save(folder / "output.npy", network.double()(x.double()).numpy())


def randomize_norms(network: nn.Module, *inputs: Tensor) -> None:
    """Statistics from one pass keep the activations at the size that training would give them."""
    batch_norms = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = (*batch_norms, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.GroupNorm)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, norms) and layer.weight is not None:
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.normal_(0, 0.2)
            if isinstance(layer, batch_norms):
                layer.momentum = 1
                # A ReLU that cuts centred values in half, followed by centring again, magnifies
                # any error by 1.2. Over ResNet-50 that came to 30, where the trained one has 0.3.
                layer.bias.add_(0.5)
        if any(isinstance(layer, batch_norms) for layer in network.modules()):
            network.train()(*inputs)


def export_random(
    family: str, arguments: dict[str, Any], shape: Sequence[int], folder: Path
) -> None:
    torch.manual_seed(0)
    network = BUILDERS[family](**arguments)
    x = torch.randn(*shape)
    randomize_norms(network, x)
    export(network, x, folder)
