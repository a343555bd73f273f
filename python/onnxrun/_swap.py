"""The call that does, from inside a program, what onnxrun-swap does from outside."""

import os
import sys
import warnings


def swap() -> None:
    """Puts onnxrun in the place of ONNX Runtime, in this process and in those that it starts.

    Call it before importing anything that uses ONNX Runtime.
    """
    import ctypes

    import onnxrun_swap

    imported = sys.modules.get("onnxruntime")
    if imported and not (getattr(imported, "__file__", None) or "").startswith(
        onnxrun_swap.STAND_IN
    ):
        warnings.warn(
            "ONNX Runtime is already imported, and modules that hold it go on using it: "
            "call onnxrun.swap() sooner, or use onnxrun-swap",
            RuntimeWarning,
            stacklevel=2,
        )
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    # Native libraries that are loaded from now on find its name, and its entry point, here first.
    ctypes.CDLL(onnxrun_swap.LIBRARY, os.RTLD_GLOBAL)
    onnxrun_swap.redirect_imports()
    onnxrun_swap.redirect_children()
