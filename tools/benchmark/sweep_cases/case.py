"""What a case of the sweep is, and the sizes and data that cases are made from."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, defs, helper, numpy_helper

Array = NDArray[Any]

# ONNX Runtime lacks some operators at later opsets.
USUAL_OPSET = 21
ML_DOMAIN, MICROSOFT_DOMAIN = "ai.onnx.ml", "com.microsoft"
OTHER_OPSETS = {ML_DOMAIN: 3, MICROSOFT_DOMAIN: 1}
IR_VERSION = 11


@dataclass(frozen=True)
class Size:
    name: str
    image: tuple[int, int, int, int]  # batch, channels, height, width
    tokens: tuple[int, int, int]  # batch, sequence, features
    scale: int  # for whatever else grows


SIZES = (
    Size("small", (1, 24, 30, 26), (1, 37, 200), 1),
    Size("large", (2, 56, 114, 102), (4, 381, 776), 8),
)


@dataclass
class Fixed:
    """An input that is one of the model's constants."""

    array: Array


class Case:
    """One node. An array is fed, a Fixed or a Python number or list is a constant, None is absent,
    a tuple of arrays is fed as a sequence, and a dict from integers to floats as a map. The name
    starts with the operator."""

    def __init__(
        self,
        name: str,
        *inputs: Any,
        outputs: int = 1,
        deterministic: bool = True,
        opset: int | None = None,
        **attributes: Any,
    ) -> None:
        self.name, self.inputs, self.outputs = name, inputs, outputs
        self.deterministic, self.opset, self.attributes = deterministic, opset, attributes

    def build(self) -> tuple[bytes, dict[str, Any]]:
        names = ["" if value is None else f"x{index}" for index, value in enumerate(self.inputs)]
        feed: dict[str, Any] = {}
        constants = []
        for name, value in zip(names, self.inputs):
            if isinstance(value, np.ndarray | tuple | dict):
                feed[name] = list(value) if isinstance(value, tuple) else value
            elif value is not None:
                constants.append(numpy_helper.from_array(constant_array(value), name))
        outputs = [f"y{index}" for index in range(self.outputs)]
        op = self.name.split()[0]
        domain = "" if defs.has(op) else ML_DOMAIN if defs.has(op, ML_DOMAIN) else MICROSOFT_DOMAIN
        opset = helper.make_opsetid(domain, self.opset or OTHER_OPSETS.get(domain) or opset_of(op))
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, domain=domain, **self.attributes)],
            "case",
            [helper.make_value_info(name, type_of(value)) for name, value in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            constants,
        )
        model = helper.make_model(graph, opset_imports=[opset], ir_version=IR_VERSION)
        return model.SerializeToString(), feed


def opset_of(op: str) -> int:
    return USUAL_OPSET if defs.has(op, USUAL_OPSET) else defs.get_schema(op).since_version


def constant_array(value: Any) -> Array:
    if isinstance(value, Fixed):
        return np.asarray(value.array)
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def type_of(value: Any) -> Any:
    if isinstance(value, dict):
        return helper.make_map_type_proto(TensorProto.INT64, type_of(np.float32(0)))
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


@functools.lru_cache(64)
def uniform(
    *shape: int, low: float = -2, high: float = 2, dtype: type = np.float32, seed: int = 0
) -> Array:
    """Integers are rounded down. The same arguments give the same array."""
    values = np.random.default_rng([seed, *shape]).random(shape, np.float32) * (high - low) + low
    return np.asarray(values if np.dtype(dtype).kind == "f" else np.floor(values)).astype(dtype)


def indices(limit: int, *shape: int, dtype: type = np.int64, seed: int = 0) -> Array:
    return uniform(*shape, low=0, high=limit * (1 - 1e-6), dtype=dtype, seed=seed)


def weights(*shape: int) -> Fixed:
    bound = 1 / math.sqrt(math.prod(shape) / shape[0])
    return Fixed(uniform(*shape, low=-bound, high=bound))
