"""The inner modules of ONNX Runtime that packages import from."""

from onnxrun.ort.installed import find_folders as _find_folders

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__path__ += _find_folders("capi")
