"""onnxrun, in the place of ONNX Runtime. Swapping puts this package's folder first on the path."""

import importlib.machinery
import importlib.util
import os
import sys


def _import_onnxrun() -> None:
    """By its place, since the program may be running in another environment than onnxrun's."""
    folder = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    spec = importlib.machinery.PathFinder.find_spec("onnxrun", [folder])
    if "onnxrun" not in sys.modules and spec and spec.loader:
        module = sys.modules["onnxrun"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules["onnxrun"]
            raise


_import_onnxrun()

from onnxrun.ort import *
from onnxrun.ort import __version__
from onnxrun.ort.installed import find_folders as _find_folders

from . import capi

# Where ONNX Runtime is installed, its quantization, transformers and tools are found there.
__path__ += _find_folders()
package_name, version, cuda_version = "onnxruntime", __version__, ""
