"""SessionOptions and RunOptions. Hints are kept, so that they can be read back, and ignored."""

import os
from typing import Any
from weakref import WeakValueDictionary

import onnxrun
from onnxrun.ort.constants import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from onnxrun.ort.devices import warn_of_missing_providers
from onnxrun.ort.environment import defaults, ignore
from onnxrun.ort.errors import ModelLoadCanceled, make, refusal, refuse

EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_MAX_THREADS = 256
_pools: WeakValueDictionary[tuple[int, int], onnxrun.ThreadPool] = WeakValueDictionary()


class _Entries(dict[str, str]):
    def add(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError("the key and the value of a configuration entry are strings")
        if not key:
            raise RuntimeError("the key of a configuration entry is empty")
        self[key] = value

    def __missing__(self, key: str) -> str:
        raise RuntimeError(f"the options have no configuration with key: {key}")


class SessionOptions:
    """Not a dataclass, which libraries such as pydantic would take apart."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def __init__(self) -> None:
        self._entries = _Entries()
        self._dimensions: dict[str, int] = {}
        self._denotations: dict[str, int] = {}
        self._has_providers = self._load_cancelled = False

    def __setattr__(self, name: str, value: object) -> None:
        """Programs try a field to learn whether this release has it. A subclass may add its own."""
        if type(self) is SessionOptions and name[0] != "_" and not hasattr(self, name):
            raise AttributeError(f"'SessionOptions' object has no attribute '{name}'")
        super().__setattr__(name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations[denotation] = size

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        warn_of_missing_providers([name])
        self._has_providers = True

    def add_provider_for_devices(self, devices: list[Any], options: dict[str, str]) -> None:
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def set_load_cancellation_flag(self, cancel: bool) -> None:
        self._load_cancelled = cancel

    set_provider_selection_policy = set_provider_selection_policy_delegate = ignore
    set_ep_context_data_read_func = clear_ep_context_data_read_func = ignore
    register_custom_ops_library = refusal("a library of custom operators")
    add_initializer = refusal("add_initializer")
    add_external_initializers = refusal("add_external_initializers")
    add_external_initializers_from_files_in_memory = add_external_initializers


def _choose_threads(count: int) -> int | onnxrun.ThreadPool:
    """Any count gives the same bits, and more threads than processors only wait for each other.
    Sessions that want the whole machine share its threads, or the idle ones' would spin."""
    processors = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    if 0 < count < processors:
        return count
    key = max(min(count, processors), 0), processors
    return _pools.get(key) or _pools.setdefault(key, onnxrun.ThreadPool(key[0]))


def session_keywords(options: SessionOptions) -> dict[str, Any]:
    """What the options mean for onnxrun.InferenceSession."""
    entries = options._entries
    if entries.get("ep.context_enable") == "1":
        refuse("writing a compiled model (ep.context_enable)")
    if entries.get("session.disable_cpu_ep_fallback") == "1":
        refuse("running without the CPU (session.disable_cpu_ep_fallback)")
    if options._load_cancelled:
        raise make(ModelLoadCanceled, "the load cancellation flag is set")
    threads = options.intra_op_num_threads if options.use_per_session_threads else defaults.threads
    return {
        "threads": _choose_threads(threads),
        # Running quantised patterns on integers rounds differently, and is part of optimising.
        "optimize": options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        and entries.get("session.disable_quant_qdq") != "1",
        "profile": options.enable_profiling,
        "dimensions": options._dimensions,
        "denotations": options._denotations,
        "external_data_folder": entries.get(EXTERNAL_DATA_FOLDER),
        "seed": defaults.seed,
    }


class RunOptions(onnxrun.RunOptions):
    __slots__ = ("_entries", "only_execute_path_to_fetches")

    def __init__(self) -> None:
        super().__init__(log_severity_level=-1)
        self.only_execute_path_to_fetches = False
        self._entries = _Entries()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    add_active_adapter = refusal("a LoRA adapter")
