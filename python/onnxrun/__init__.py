"""A small, fast ONNX runtime, with the interface that ONNX Runtime's users know.

session = onnxrun.InferenceSession("model.onnx")
outputs = session.run(None, {"x": array})
"""

from onnxrun._decoder import Decoder
from onnxrun._device import DeviceArray
from onnxrun._errors import (
    Cancelled,
    Error,
    InvalidArgument,
    InvalidInput,
    InvalidModel,
    LimitExceeded,
    OutOfMemory,
    SystemFailure,
    Unsupported,
)
from onnxrun._native import version as __version__
from onnxrun._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from onnxrun._session import InferenceSession, ModelMetadata, NodeArg, Profile, Step
from onnxrun._swap import swap
from onnxrun._thread_pool import ThreadPool

__all__ = [
    "Cancelled",
    "Decoder",
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidInput",
    "InvalidModel",
    "LimitExceeded",
    "ModelMetadata",
    "NodeArg",
    "OutOfMemory",
    "Profile",
    "RunOptions",
    "SessionOptions",
    "Step",
    "SystemFailure",
    "ThreadPool",
    "Unsupported",
    "__version__",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "swap",
]
