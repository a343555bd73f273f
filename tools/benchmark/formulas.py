"""The core operators three times over: as an ONNX node, in NumPy for the expected output, and in
PyTorch for the forms that the other peers lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from contenders import Array

LOW, HIGH = -0.5, 1.5
EPSILON = 1e-5


@dataclass(frozen=True)
class Node:
    """Its first input is the result of the node before. `op` may start with "npu."."""

    op: str
    attributes: dict[str, Any]
    inputs: Sequence[str] = ()
    other_outputs: Sequence[str] = ()


class Formula(Protocol):
    """Both functions see channels on axis 1, whatever the order in memory."""

    def node(self, channels_last: bool) -> Node: ...
    def numpy(self, x: Array, named: dict[str, Array]) -> Array: ...
    def torch(self, x: Any, named: dict[str, Any]) -> Any: ...


class Clip:
    def __str__(self) -> str:
        return "Clip"

    def node(self, channels_last: bool) -> Node:
        return Node("Clip", {}, ["low", "high"])

    def numpy(self, x: Array, named: dict[str, Array]) -> Array:
        return np.clip(x, LOW, HIGH)

    def torch(self, x: Any, named: dict[str, Any]) -> Any:
        return x.clamp(LOW, HIGH)


class HardtanhGrad:
    def __str__(self) -> str:
        return "HardtanhGrad"

    def node(self, channels_last: bool) -> Node:
        return Node("npu.HardtanhGrad", {"min_val": LOW, "max_val": HIGH}, ["grad"])

    def numpy(self, x: Array, named: dict[str, Array]) -> Array:
        return np.where((x > LOW) & (x < HIGH), named["grad"], 0)

    def torch(self, x: Any, named: dict[str, Any]) -> Any:
        return import_module("torch").ops.aten.hardtanh_backward(named["grad"], x, LOW, HIGH)


class ReluV2:
    def __str__(self) -> str:
        return "ReluV2"

    def node(self, channels_last: bool) -> Node:
        return Node("npu.ReluV2", {}, other_outputs=["mask"])

    def numpy(self, x: Array, named: dict[str, Array]) -> Array:
        return np.maximum(x, 0)

    def torch(self, x: Any, named: dict[str, Any]) -> Any:
        """PyTorch has no packed mask, and is let off making one."""
        return x.relu()


class InstanceNorm:
    def __str__(self) -> str:
        return "InstanceNorm"

    def node(self, channels_last: bool) -> Node:
        op = "npu.InstanceNorm" if channels_last else "InstanceNormalization"
        return Node(op, {"epsilon": EPSILON}, ["gamma", "beta"])

    def numpy(self, x: Array, named: dict[str, Array]) -> Array:
        axes = tuple(range(2, x.ndim))
        gamma, beta = (named[name].reshape(-1, *[1] * len(axes)) for name in ("gamma", "beta"))
        centred = x - x.mean(axes, np.float64, keepdims=True).astype(np.float32)
        variance = np.square(centred).mean(axes, np.float64, keepdims=True)
        result: Array = centred * (gamma / np.sqrt(variance + EPSILON)).astype(np.float32) + beta
        return result

    def torch(self, x: Any, named: dict[str, Any]) -> Any:
        # With a group for each channel, this is its faster norm, and keeps channels last.
        group_norm = import_module("torch").group_norm
        return group_norm(x, x.shape[1], named["gamma"], named["beta"], EPSILON)


@dataclass(frozen=True)
class MaxPool:
    """The same window on each of `rank` axes."""

    kernel: int
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    rank: int = 3

    def __str__(self) -> str:
        text = f"MaxPool k{self.kernel} s{self.stride}" + f" p{self.pad}" * (self.pad > 0)
        return text + f" d{self.dilation}" * (self.dilation > 1)

    def node(self, channels_last: bool) -> Node:
        kernel, strides = [self.kernel] * self.rank, [self.stride] * self.rank
        dilations, pads = [self.dilation] * self.rank, [self.pad] * 2 * self.rank
        common = {"strides": strides, "pads": pads}
        if channels_last:
            own = {"ksize": kernel, "dilation": dilations, "padding": "CALCULATED"}
            return Node("npu.MaxPool3D", common | own)
        return Node("MaxPool", common | {"kernel_shape": kernel, "dilations": dilations})

    def numpy(self, x: Array, named: dict[str, Array]) -> Array:
        x = np.pad(x, [(0, 0)] * 2 + [(self.pad, self.pad)] * self.rank, constant_values=-np.inf)
        for axis in range(2, x.ndim):
            starts = x.shape[axis] - (self.kernel - 1) * self.dilation
            offsets = range(0, self.kernel * self.dilation, self.dilation)
            before = (slice(None),) * axis
            x = reduce(np.maximum, (x[*before, o : o + starts : self.stride] for o in offsets))
        return x

    def torch(self, x: Any, named: dict[str, Any]) -> Any:
        pool = getattr(import_module("torch"), f"max_pool{self.rank}d")
        return pool(x, self.kernel, self.stride, self.pad, self.dilation)
