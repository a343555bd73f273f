"""In ONNX Runtime, the home of the public classes."""

from onnxrun.ort import *
from onnxrun.ort import InferenceSession as Session
from onnxrun.ort.devices import get_ort_device_type

from . import _pybind_state as C
