"""What ONNX Runtime keeps for the whole process."""

from dataclasses import dataclass

import onnxrun
from onnxrun.ort.constants import RELEASE
from onnxrun.ort.errors import missing_class, refusal


@dataclass
class Defaults:
    """For sessions that are made from now on."""

    seed: int | None = None
    threads: int = 0  # of those that do without threads of their own


defaults = Defaults()


def set_seed(seed: int) -> None:
    defaults.seed = int(seed)


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    defaults.threads = intra_op_num_threads


def get_version_string() -> str:
    return RELEASE


def get_build_info() -> str:
    return f"ORT Build Info: onnxrun {onnxrun.__version__}, with the interface of {RELEASE}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def ignore(*arguments: object, **keywords: object) -> None:
    """Logging, telemetry, arenas and GPU libraries have no counterpart, and change no result."""


set_default_logger_severity = set_default_logger_verbosity = set_default_logger_callback = ignore
enable_telemetry_events = disable_telemetry_events = preload_dlls = ignore
create_and_register_allocator = create_and_register_allocator_v2 = ignore


class OrtArenaCfg:
    __init__ = ignore


register_execution_provider_library = refusal("a plug-in execution provider")
unregister_execution_provider_library = register_execution_provider_library
AdapterFormat = missing_class("AdapterFormat")
LoraAdapter = missing_class("LoraAdapter")
ModelCompiler = missing_class("ModelCompiler")
OrtEpAssignedNode = missing_class("OrtEpAssignedNode")
OrtEpAssignedSubgraph = missing_class("OrtEpAssignedSubgraph")
OrtExternalInitializerInfo = missing_class("OrtExternalInitializerInfo")
OrtSyncStream = missing_class("OrtSyncStream")
SparseTensor = missing_class("SparseTensor")
