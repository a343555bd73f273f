"""ONNX Runtime's option objects, so that code written for it runs unchanged."""

import enum
from dataclasses import dataclass, field

from onnxrun._native import Session

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """onnxrun logs nothing, at any severity."""


class GraphOptimizationLevel(enum.IntEnum):
    """Every level but the first enables all optimisations."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """A field that is not here cannot be set, so no request is dropped without a word."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_profiling: bool = False

    # These tune parts of ONNX Runtime that have no counterpart here, and change nothing.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = True
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate` ends the runs that use these options, and refuses new ones."""

    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    _terminate: bool = field(default=False, init=False)
    _running: list[Session] = field(default_factory=list, init=False)

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        if value:
            for session in self._running.copy():
                session.cancel(self)
