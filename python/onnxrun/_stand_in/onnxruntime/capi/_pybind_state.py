"""The same names as in onnxruntime_pybind11_state."""

from .onnxruntime_pybind11_state import *
from .onnxruntime_pybind11_state import __getattr__
