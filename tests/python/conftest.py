"""Makes `import onnxrun` find the package in the build folder: ONNXRUN_BUILD, or else ./build."""

import os
import signal
import sys
from pathlib import Path

import pytest

build = Path(os.environ.setdefault("ONNXRUN_BUILD", str(Path(__file__).parents[2] / "build")))
sys.path.insert(0, str(build.resolve() / "python"))
pytest.register_assert_rewrite("support", "gpu", "microsoft")

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

if os.environ.get("ONNXRUN_TEST_GPU") == "simulated":
    os.environ["ONNXRUN_CUDA_MODULE"] = str(build.resolve() / "libonnxrun_simulated_cuda.so")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
