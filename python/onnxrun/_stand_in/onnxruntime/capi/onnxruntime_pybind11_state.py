"""In ONNX Runtime, the extension module. Its exceptions are found only here."""

from onnxrun.ort import *
from onnxrun.ort import SessionOptions as get_default_session_options
from onnxrun.ort.errors import *
from onnxrun.ort.installed import find_tool as __getattr__
