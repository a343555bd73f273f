"""The ONNX Runtime that is installed, if any. Its tools for editing models stay available, and a
few of them have native parts: those load its extension on first use. No model runs there."""

import functools
import importlib.machinery
import importlib.util
import os
import shutil
import sys
from types import ModuleType
from typing import Any

import onnxrun
from onnxrun.ort import errors
from onnxrun.ort.constants import CPU_PROVIDER, GraphOptimizationLevel
from onnxrun.ort.options import SessionOptions

_TOOL_PREFIXES = ("quantize_", "pack_", "get_all_op", "get_shape_inference_function")


def find_folders(*parts: str) -> list[str]:
    """The installed package's folder, or one below it, as a list for a package's __path__."""
    path = [entry for entry in sys.path if os.path.basename(entry) != "_stand_in"]
    spec = importlib.machinery.PathFinder.find_spec("onnxruntime", path)
    folders = spec.submodule_search_locations if spec and spec.origin else None
    return [os.path.join(folder, *parts) for folder in folders or ()]


@functools.cache
def _load_extension() -> ModuleType | None:
    name = f"{__name__}.onnxruntime_pybind11_state"
    spec = importlib.machinery.PathFinder.find_spec(name, find_folders("capi"))
    if not spec or not spec.loader:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_tool(name: str) -> Any:
    """The __getattr__ of the `capi` modules."""
    if not name.startswith(_TOOL_PREFIXES) or not find_folders():
        raise AttributeError(f"onnxrun stands in for ONNX Runtime here, and has no {name!r}")
    return lambda *arguments, **keywords: getattr(_load_extension(), name)(*arguments, **keywords)


def save_optimized_model(model: str | bytes, options: SessionOptions, skipped: Any) -> None:
    """onnxrun's own rewrites have no form in ONNX. The quantiser and the optimiser of transformers
    need ONNX Runtime's, so it writes the file where it is installed. Otherwise that is a copy."""
    path = os.fspath(options.optimized_model_filepath)
    if native := _load_extension():
        _save_natively(native, model, options, set(skipped or ()))
    elif options._entries.get("session.save_model_format", path[-3:]).upper() == "ORT":
        errors.refuse("writing the .ort format")
    elif isinstance(model, bytes):
        with open(path, "wb") as file:
            file.write(model)
    elif not os.path.exists(path) or not os.path.samefile(model, path):
        shutil.copyfile(model, path)
        _check_copy(path)


def _check_copy(path: str) -> None:
    try:
        onnxrun.InferenceSession(path, threads=1, optimize=False)
    except onnxrun.Error:
        os.remove(path)
        errors.refuse("saving a model with external data in another folder")


def _save_natively(
    native: Any, model: str | bytes, options: SessionOptions, skipped: set[str]
) -> None:
    theirs = native.SessionOptions()
    # Higher levels write layouts that are private to ONNX Runtime and to one processor.
    level = min(int(options.graph_optimization_level), GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    theirs.graph_optimization_level = native.GraphOptimizationLevel(int(level))
    theirs.optimized_model_filepath = os.fspath(options.optimized_model_filepath)
    theirs.intra_op_num_threads = 1
    for entry in options._entries.items():
        theirs.add_session_config_entry(*entry)
    for dimension in options._dimensions.items():
        theirs.add_free_dimension_override_by_name(*dimension)
    for dimension in options._denotations.items():
        theirs.add_free_dimension_override_by_denotation(*dimension)
    try:
        session = native.InferenceSession(theirs, model, isinstance(model, str), False)
        session.initialize_session([CPU_PROVIDER], [{}], skipped)
    except Exception as error:
        raise getattr(errors, type(error).__name__, type(error))(*error.args) from None
