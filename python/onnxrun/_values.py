"""Python values that are not plain arrays, brought into the forms that the extension reads."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxrun._errors import InvalidInput

TENSOR, SEQUENCE, MAP, NONE = range(4)  # onnxrun_kind
UNDEFINED, INT64, STRING = 0, 7, 8
DLPACK_CUDA, DLPACK_CUDA_MANAGED, DLPACK_DEFAULT_STREAM = 2, 13, 1

_ML_DTYPES = import_module("ml_dtypes") if find_spec("ml_dtypes") else None


def _narrow(name: str) -> Any:
    """A swapped program may run in an environment without ml_dtypes. Its types are opaque there."""
    return getattr(_ML_DTYPES, name, [(name, "V2" if name == "bfloat16" else "V1")])


# In the order of onnxrun_type: ONNX's name for each, and NumPy's type.
_TYPES: dict[str, Any] = {
    "undefined": np.void,
    "float": np.float32,
    "uint8": np.uint8,
    "int8": np.int8,
    "uint16": np.uint16,
    "int16": np.int16,
    "int32": np.int32,
    "int64": np.int64,
    "string": object,
    "bool": np.bool_,
    "float16": np.float16,
    "double": np.float64,
    "uint32": np.uint32,
    "uint64": np.uint64,
    "complex64": np.complex64,
    "complex128": np.complex128,
    "bfloat16": _narrow("bfloat16"),
    "float8e4m3fn": _narrow("float8_e4m3fn"),
    "float8e4m3fnuz": _narrow("float8_e4m3fnuz"),
    "float8e5m2": _narrow("float8_e5m2"),
    "float8e5m2fnuz": _narrow("float8_e5m2fnuz"),
    "uint4": _narrow("uint4"),
    "int4": _narrow("int4"),
    "float4e2m1": _narrow("float4_e2m1fn"),
    "float8e8m0": _narrow("float8_e8m0fnu"),
    "uint2": _narrow("uint2"),
    "int2": _narrow("int2"),
    "float6e2m3": _narrow("float6_e2m3fn"),
    "float6e3m2": _narrow("float6_e3m2fn"),
}
TYPE_NAMES = tuple(_TYPES)
DTYPES = tuple(np.dtype(scalar) for scalar in _TYPES.values())
TYPE_NUMBERS = {
    dtype: number for number, dtype in enumerate(DTYPES) if number not in (UNDEFINED, STRING)
}
_WHOLE_NUMBERS = {number for number, name in enumerate(_TYPES) if "int" in name or name == "bool"}

Items = list[Any] | NDArray[np.str_]
# An array that the library can read in place, or (kind, type, shape, items).
Encoded = NDArray[Any] | tuple[int, int, NDArray[np.int64], Items]


def encode(value: Any, name: str, kind: int, element_type: int, checks: bool) -> Encoded | object:
    """Encodes what feeds the input `name`, which the model declares with that kind and type.

    An array on a GPU gives a DLPack capsule, and its producer's work goes before the run's.
    The extension reads ordinary text by itself, and asks again with `checks` if it meets any other.
    """
    try:
        find_device = getattr(value, "__dlpack_device__", None)
        if find_device and find_device()[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
            return value.__dlpack__(stream=DLPACK_DEFAULT_STREAM)
        return _encode(value, kind, element_type, checks)
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        raise InvalidInput(f"input {name!r}: {error}") from None


def _encode(value: Any, kind: int, element_type: int, checks: bool) -> Encoded:
    if value is None:
        return _composite(NONE, element_type, (), [])
    if isinstance(value, Mapping):
        keys = list(value)
        key_type = STRING if keys and isinstance(keys[0], str | bytes) else INT64
        columns = [
            _tensor(keys, key_type, checks),
            _tensor([*value.values()], element_type, checks),
        ]
        return _composite(MAP, element_type, (2,), columns)
    if isinstance(value, list | tuple) and kind == SEQUENCE:
        items = [_encode(item, TENSOR, element_type, checks) for item in value]
        return _composite(SEQUENCE, element_type, (len(items),), items)
    return _tensor(value, element_type, checks)


def _composite(kind: int, element_type: int, shape: tuple[int, ...], items: Items) -> Encoded:
    return kind, element_type, np.array(shape, np.int64), items


def _tensor(value: Any, element_type: int, checks: bool) -> Encoded:
    array = np.asarray(value) if hasattr(value, "dtype") else _typed_array(value, element_type)
    if type(value) is list and element_type not in (UNDEFINED, STRING):
        return array  # new, and so contiguous and aligned
    if array.dtype.kind == "U" and array.dtype.isnative and not checks:
        return _composite(TENSOR, STRING, array.shape, array.ravel())
    if array.dtype.kind in "OSUT":
        texts = array.ravel().tolist()
        return _composite(TENSOR, STRING, array.shape, [*map(_utf8, texts)] if checks else texts)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if dtype not in TYPE_NUMBERS:
        raise TypeError(f"ONNX has no type for an array of {dtype}")
    in_place = array.flags.c_contiguous and array.ctypes.data % dtype.itemsize == 0
    return array.astype(dtype, order="C", copy=not in_place)


def _typed_array(value: Any, element_type: int) -> NDArray[Any]:
    """Python's numbers have no width, so they take the model's, as long as no fraction is lost."""
    if element_type == UNDEFINED:
        return np.asarray(value)
    dtype = DTYPES[element_type]
    array = np.asarray(value, dtype)
    if element_type in _WHOLE_NUMBERS and array.tolist() != np.asarray(value, object).tolist():
        raise ValueError(f"the values do not fit {dtype}")
    return array


def _utf8(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode("utf-8", "surrogateescape")
    if isinstance(text, bytes):
        return text
    raise TypeError(f"expected str or bytes elements, not {type(text).__name__}")


def make_map(columns: list[NDArray[Any]]) -> dict[Any, Any]:
    keys, values = columns
    return dict(zip(keys.tolist(), values.tolist()))
