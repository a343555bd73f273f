"""OrtValue: a NumPy array, or what a run gives for a sequence, a map or an empty optional."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxrun._values import DTYPES, STRING, TYPE_NAMES, TYPE_NUMBERS
from onnxrun.ort.devices import OrtDevice, OrtMemoryInfo, require_cpu
from onnxrun.ort.errors import refusal, refuse

# ONNX Runtime packs several of these into a byte, and onnxrun does not.
_PACKED = {
    DTYPES[TYPE_NAMES.index(name)] for name in ("uint4", "int4", "float4e2m1", "uint2", "int2")
}


def find_dtype(element_type: Any) -> np.dtype[Any]:
    """From anything that NumPy takes for a type, or from ONNX's number for it."""
    is_number = isinstance(element_type, int) and 0 < element_type < len(DTYPES)
    dtype = DTYPES[element_type] if is_number else np.dtype(element_type)
    if dtype not in TYPE_NUMBERS:
        raise RuntimeError(f"an OrtValue is made of numbers that ONNX has a type for, not {dtype}")
    if dtype in _PACKED:
        refuse(f"an OrtValue of packed {dtype}")
    return dtype


def view_memory(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """The caller's memory as an array. Keeping it alive is up to the caller."""
    dtype, sizes = find_dtype(element_type), tuple(map(int, shape))
    if math.prod(sizes) == 0:
        return np.empty(sizes, dtype)
    if not address:
        raise RuntimeError("the pointer to the data is null")
    interface = {"version": 3, "data": (address, False), "typestr": f"V{dtype.itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"shape": sizes})).view(dtype)


class OrtValue:
    """Stands for both of ONNX Runtime's classes of this name, the public and the native one."""

    def __init__(
        self, ortvalue: "OrtValue", numpy_obj: object = None, session: object = None
    ) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise ValueError("make an OrtValue with ortvalue_from_numpy, or another class method")
        self._contents: Any = ortvalue._contents
        self._declared_type: str = ortvalue._declared_type

    @classmethod
    def _holding(cls, contents: Any, declared_type: str = "") -> "OrtValue":
        value = cls.__new__(cls)
        value._contents, value._declared_type = contents, declared_type
        return value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Shares the array's memory if that is contiguous."""
        require_cpu(device_type)
        array = np.asarray(numpy_obj, order="C")
        find_dtype(array.dtype)
        return cls._holding(array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits for a type of the same size that NumPy lacks."""
        dtype = find_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize or not data.flags.c_contiguous:
            raise RuntimeError(
                f"{dtype} needs a contiguous array of {dtype.itemsize}-byte elements"
            )
        return cls._holding(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        require_cpu(device_type if memory_info is None else memory_info.name)
        return cls._holding(np.zeros(tuple(shape), find_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False) -> "OrtValue":
        array = np.from_dlpack(data if hasattr(data, "__dlpack__") else _Capsule(data))
        if not array.flags.c_contiguous:
            raise RuntimeError("an OrtValue can only share a contiguous tensor")
        return cls._holding(array.view(np.bool_) if is_bool_tensor else array)

    @property
    def _ortvalue(self) -> "OrtValue":
        return self

    def _get_c_value(self) -> "OrtValue":
        return self

    def _array(self) -> NDArray[Any]:
        if not self.is_tensor():
            raise RuntimeError(f"this OrtValue is no tensor, but {self.data_type()}")
        return self._contents

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list) and "map(" not in self._declared_type

    def is_sparse_tensor(self) -> bool:
        return False

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array().shape)

    def element_type(self) -> int:
        array = self._contents[0] if self.is_tensor_sequence() and self._contents else self._array()
        return TYPE_NUMBERS.get(array.dtype, STRING)

    def data_type(self) -> str:
        if self.is_tensor():
            return f"tensor({TYPE_NAMES[self.element_type()]})"
        return self._declared_type

    def data_ptr(self) -> int:
        return self._array().ctypes.data if self._array().size else 0

    def tensor_size_in_bytes(self) -> int:
        return self._array().nbytes

    def numpy(self) -> NDArray[Any]:
        return self._array().view()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        array, source = self._array(), data.numpy() if isinstance(data, OrtValue) else data
        if not isinstance(source, np.ndarray):
            raise TypeError("data must be a numpy.ndarray or an OrtValue")
        if source.size != array.size or source.itemsize != array.itemsize:
            raise RuntimeError(
                f"{source.dtype} {source.shape} does not fit {array.dtype} {array.shape}"
            )
        array[...] = source.reshape(array.shape).view(array.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array().__dlpack_device__()

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    ortvalue_from_shape_and_onnx_type = ortvalue_from_shape_and_type
    as_sparse_tensor = ort_value_from_sparse_tensor = refusal("SparseTensor")


class _Capsule:
    """NumPy takes DLPack only from an object that can export it."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **keywords: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU; NumPy checks the capsule's own word for it


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        is_ready = isinstance(value, OrtValue)
        self.append(value if is_ready else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, count: int) -> None:
        """A hint."""

    def shrink_to_fit(self) -> None:
        """A hint."""


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
