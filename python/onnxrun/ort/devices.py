"""Providers and devices. There is one of each, the CPU; others can be named, but not used."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxrun.ort.constants import (
    CPU_PROVIDER,
    RELEASE,
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtHardwareDeviceType,
    OrtMemType,
)

_OTHER_PROVIDERS = (
    "Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN "
    "WebGpu Xnnpack CANN Azure"
)
_DEVICE_TYPES = {
    "cpu": 0,
    "gpu": 1,
    "cuda": 1,
    "webgpu": 1,
    "fpga": 2,
    "npu": 3,
    "cann": 3,
    "dml": 4,
}


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """The names that programs may check a user's choice against."""
    return [f"{name}ExecutionProvider" for name in _OTHER_PROVIDERS.split()] + [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def warn_of_missing_providers(providers: str | Sequence[Any] | None) -> None:
    """As in ONNX Runtime, no list of providers is an error: the CPU takes over."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple | list) and provider else provider
        if name != CPU_PROVIDER:
            message = f"Specified provider '{name}' is not in available provider names"
            warnings.warn(f"{message}; onnxrun uses {CPU_PROVIDER}", stacklevel=3)


def get_ort_device_type(name: str) -> int:
    if name not in _DEVICE_TYPES:
        raise ValueError(f"Unsupported device type: {name}")
    return _DEVICE_TYPES[name]


class OrtDevice:
    """Stands for both of ONNX Runtime's classes of this name, the public and the native one."""

    def __init__(self, device: "OrtDevice | int", memory: int = 0, *numbers: int) -> None:
        """The numbers are the device's, or its vendor's and then the device's."""
        self._fields: tuple[int, ...] = (
            device._fields
            if isinstance(device, OrtDevice)
            else (device, memory, *(0, 0, *numbers)[-2:])
        )

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(get_ort_device_type(ort_device_name), 0, max(vendor_id, 0), device_id)

    def device_type(self) -> int:
        return self._fields[0]

    def device_mem_type(self) -> int:
        return self._fields[1]

    def device_vendor_id(self) -> int:
        return self._fields[2]

    def device_id(self) -> int:
        return self._fields[3]

    def _get_c_device(self) -> "OrtDevice":
        return self

    mem_type, vendor_id = device_mem_type, device_vendor_id
    default_memory = staticmethod(lambda: 0)


for _name, _number in _DEVICE_TYPES.items():
    setattr(OrtDevice, _name, staticmethod(lambda number=_number: number))


def require_cpu(device: str | OrtDevice) -> None:
    if (
        device.device_type()
        if isinstance(device, OrtDevice)
        else get_ort_device_type(device.lower())
    ):
        raise RuntimeError("onnxrun stands in for ONNX Runtime on the CPU, and on no other device")


@dataclass
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0


CPU_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


@dataclass
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor_id: int = 0
    vendor: str = ""
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class OrtEpDevice:
    ep_name: str = CPU_PROVIDER
    ep_vendor: str = "onnxrun"
    ep_metadata: dict[str, str] = field(default_factory=lambda: {"version": RELEASE})
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        return CPU_MEMORY


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]
