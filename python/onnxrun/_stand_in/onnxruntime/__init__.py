"""onnxrun, in the place of ONNX Runtime. Swapping puts this package's folder first on the path."""

import importlib.machinery
import importlib.util
import os
import sys


def _import_beside_onnxrun(name: str) -> None:
    """The program may be running in another environment than the one that holds onnxrun."""
    folder = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    spec = importlib.machinery.PathFinder.find_spec(name, [folder])
    if name not in sys.modules and spec and spec.loader:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise


if not importlib.util.find_spec("ml_dtypes"):
    _import_beside_onnxrun("ml_dtypes")
_import_beside_onnxrun("onnxrun")

from onnxrun.ort import *
from onnxrun.ort import __version__
from onnxrun.ort.installed import find_folders as _find_folders

from . import capi

# Where ONNX Runtime is installed, its quantization, transformers and tools are found there.
__path__ += _find_folders()
package_name, version, cuda_version = "onnxruntime", __version__, ""
