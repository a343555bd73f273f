"""Outputs that stay on the GPU."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxrun._values import DLPACK_CUDA, TYPE_NUMBERS


@dataclass(frozen=True, eq=False, slots=True)
class DeviceArray:
    """A finished result in a GPU's memory. Feed it to a session, or to any `from_dlpack`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    gpu: int
    _address: int = field(repr=False)
    _owner: object = field(repr=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No stream has anything to wait for."""
        from onnxrun._native import export_dlpack  # which imports this module first

        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray can only be shared where it is")
        type_number = TYPE_NUMBERS[self.dtype]
        return export_dlpack(self._owner, self._address, type_number, self.shape, self.gpu)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        raise TypeError("a DeviceArray is on the GPU: leave device_outputs off to get NumPy arrays")
