"""The inference interface of ONNX Runtime's Python package, over onnxrun.

This is what `import onnxruntime` gives under `onnxrun-swap`, or after `onnxrun.swap()`. A hint for
tuning is ignored. Anything that would change results, and that onnxrun lacks, raises an error.
"""

from onnxrun import ModelMetadata
from onnxrun.ort.binding import IOBinding, SessionIOBinding
from onnxrun.ort.constants import RELEASE as __version__
from onnxrun.ort.constants import (
    ArenaExtendStrategy,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtCompileApiFlags,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    OrtSparseFormat,
)
from onnxrun.ort.devices import (
    OrtDevice,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtMemoryInfo,
    get_all_providers,
    get_available_providers,
    get_device,
    get_ep_devices,
)
from onnxrun.ort.environment import (
    AdapterFormat,
    LoraAdapter,
    ModelCompiler,
    OrtArenaCfg,
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
    OrtExternalInitializerInfo,
    OrtSyncStream,
    SparseTensor,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    register_execution_provider_library,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
    unregister_execution_provider_library,
)
from onnxrun.ort.options import RunOptions, SessionOptions
from onnxrun.ort.runner import NodeArg
from onnxrun.ort.session import InferenceSession
from onnxrun.ort.values import OrtValue, OrtValueVector, copy_tensors

# All but this package's own modules.
__all__ = [name for name, value in vars().items() if name[0] != "_" and callable(value)]
