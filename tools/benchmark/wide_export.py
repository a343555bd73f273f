"""Builds the networks of the wide benchmark with random weights, and exports them."""

import importlib.util
import operator
import shutil
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from architectures import Residual, randomize_norms
from contenders import Array, Feed
from torch import Tensor, nn
from wide_networks import Network

SEQUENCE_WIDTH = 128


def timm_network(name: str, **arguments: Any) -> nn.Module:
    """In the form for deployment, with parallel branches merged."""
    timm = import_module("timm")
    return timm.utils.reparameterize_model(timm.create_model(name, **arguments).eval())


def transformers_network(name: str, **configuration: Any) -> nn.Module:
    # DeBERTa decorates some functions with this, which the newest PyTorch has dropped.
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    kind = operator.attrgetter(name)(import_module("transformers"))
    return kind(kind.config_class(**configuration))


def ultralytics_network(name: str) -> nn.Module:
    network = import_module("ultralytics").YOLO(f"{name}.yaml").model
    head = network.model[-1]
    head.export, head.format = True, "onnx"
    return network


def causal_block(dilation: int) -> nn.Module:
    """After Bai, Kolter and Koltun (2018)."""
    layers: list[nn.Module] = []
    for _ in range(2):
        convolution = nn.Conv1d(SEQUENCE_WIDTH, SEQUENCE_WIDTH, 3, dilation=dilation)
        layers += [nn.ConstantPad1d((2 * dilation, 0), 0), convolution, nn.ReLU()]
    return Residual(*layers)


def separable_block(dilation: int) -> nn.Module:
    """After Luo and Mesgarani (2019)."""
    inner = 4 * SEQUENCE_WIDTH
    depthwise = nn.Conv1d(inner, inner, 3, padding=dilation, dilation=dilation, groups=inner)
    return Residual(
        *(nn.Conv1d(SEQUENCE_WIDTH, inner, 1), nn.PReLU(), nn.GroupNorm(1, inner)),
        *(depthwise, nn.PReLU(), nn.GroupNorm(1, inner)),
        nn.Conv1d(inner, SEQUENCE_WIDTH, 1),
    )


def sequence_network(name: str, **arguments: Any) -> nn.Module:
    if block := {"tcn": causal_block, "tasnet": separable_block}.get(name):
        return nn.Sequential(*(block(2**level) for level in range(8)))
    return getattr(nn, name)(256, 256, num_layers=2, batch_first=True, **arguments)


BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "timm": timm_network,
    "torchvision": torchvision.models.get_model,
    "transformers": transformers_network,
    "ultralytics": ultralytics_network,
    "sequence": sequence_network,
}


class FirstOutput(nn.Module):
    """Takes its inputs by position, as both exporters prefer, and returns one tensor."""

    def __init__(self, network: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs: Tensor) -> Any:
        by_name = dict(zip(self.names, inputs))
        result = self.network(*inputs) if "x" in by_name else self.network(**by_name)
        while not isinstance(result, Tensor):
            result = next(iter(result.values() if isinstance(result, dict) else result))
        return result


def random_input(name: str, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    if name == "attention_mask":
        lengths = generator.integers(shape[1] * 3 // 4, shape[1], (shape[0], 1))
        return (np.arange(shape[1]) < lengths).astype(np.int64)
    if name == "input_ids":
        return generator.integers(2, 256, shape)
    return generator.standard_normal(shape, np.float32)


def vary_constants(network: nn.Module) -> None:
    """Biases and gains start out all the same, which an exporter would exploit as it cannot after
    training."""
    for parameter in network.parameters():
        if parameter.requires_grad and parameter.min() == parameter.max():
            parameter.add_(0.05 * torch.randn_like(parameter))


def export_from_pytorch(network: Network, feed: Feed, path: Path) -> None:
    torch.manual_seed(0)
    module = FirstOutput(BUILDERS[network.source](network.name, **network.arguments), list(feed))
    inputs = tuple(torch.from_numpy(array) for array in feed.values())
    with torch.no_grad():
        vary_constants(module)
        # A batch of two, since a norm behind a global pool has one value for each image.
        randomize_norms(module, *(torch.cat([x, x.flip(-1)]) for x in inputs))
        torch.onnx.export(
            module.eval(),
            inputs,
            path,
            input_names=list(feed),
            opset_version=None if network.dynamo else 17,
            dynamo=network.dynamo,
            external_data=False,
            verbose=False,
        )


def copy_from_package(network: Network, path: Path) -> None:
    package, _, file = network.name.partition("/")
    found = importlib.util.find_spec(package)
    if not found or not found.submodule_search_locations:
        raise ModuleNotFoundError(f"{package} is not installed: see requirements-wide.txt")
    shutil.copyfile(Path(found.submodule_search_locations[0]) / file, path)


def export(network: Network, folder: Path) -> None:
    """The model appears last, so that a folder that has one is complete."""
    generator = np.random.default_rng(0)
    feed = {name: random_input(name, shape, generator) for name, shape in network.inputs.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in feed.items():
        np.save(folder / f"{name}.npy", array)
    unfinished = folder / "unfinished.onnx"
    if network.source == "package":
        copy_from_package(network, unfinished)
    else:
        export_from_pytorch(network, feed, unfinished)
    unfinished.rename(folder / "model.onnx")
