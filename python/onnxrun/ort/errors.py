"""ONNX Runtime's exceptions, and which of them stands for each of onnxrun's."""

import re
from typing import Any, NoReturn

import onnxrun

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class DeviceReset(Exception): ...


class EPFail(Exception): ...


class EngineError(Exception): ...


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class InvalidGraph(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoadCanceled(Exception): ...


class ModelLoaded(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NoModel(Exception): ...


class NoSuchFile(Exception): ...


class NotFound(Exception): ...


class NotImplemented(Exception): ...


class RuntimeException(Exception): ...


# In these cases ONNX Runtime's choice differs from operator to operator, and a program may be
# waiting for any of them.
class NodeFailed(Fail, InvalidArgument, RuntimeException): ...


class InvalidModel(InvalidGraph, InvalidArgument, Fail): ...


class Unsupported(NotImplemented, InvalidGraph, Fail, NotImplementedError): ...


# Programs search messages for these numbers and words.
_STATUSES: dict[type[Exception], str] = {
    Fail: "1 : FAIL",
    NodeFailed: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    RuntimeException: "6 : RUNTIME_EXCEPTION",
    InvalidProtobuf: "7 : INVALID_PROTOBUF",
    Unsupported: "9 : NOT_IMPLEMENTED",
    InvalidModel: "10 : INVALID_GRAPH",
    ModelLoadCanceled: "12 : MODEL_LOAD_CANCELED",
}
_UNREADABLE = re.compile(r"(^|: )(damaged or not ONNX|this is an? |the file is empty)")


def make(kind: type[Exception], message: object) -> Exception:
    return kind(f"[ONNXRuntimeError] : {_STATUSES[kind]} : onnxrun: {message}")


def translate(error: onnxrun.Error) -> Exception:
    kind: type[Exception] = Fail
    if isinstance(error, onnxrun.InvalidModel):
        kind = InvalidProtobuf if _UNREADABLE.search(str(error)) else InvalidModel
    elif isinstance(error, onnxrun.InvalidInput | onnxrun.InvalidArgument):
        kind = NodeFailed if str(error).startswith("node ") else InvalidArgument
    elif isinstance(error, onnxrun.Unsupported):
        kind = Unsupported
    elif isinstance(error, onnxrun.OutOfMemory):
        kind = NodeFailed
    return make(kind, error)


def refuse(feature: str) -> NoReturn:
    raise make(Unsupported, f"{feature} is not supported; run this program without the swap")


def refusal(feature: str) -> Any:
    """A function, or a method, that onnxrun lacks."""
    return lambda *arguments, **keywords: refuse(feature)


class _Missing(type):
    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        refuse(cls.__name__)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refusal(f"{cls.__name__}.{name}")


def missing_class(name: str) -> Any:
    """A class that can be imported and named in annotations, and refuses any use."""
    return _Missing(name, (), {})
