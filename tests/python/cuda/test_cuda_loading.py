"""What a user sees who asks for CUDA and cannot have it."""

import ctypes.util
import os
import shutil
import subprocess
from pathlib import Path

import onnxrun
import pytest
from gpu import needs_gpu
from support import BUILD, ROOT, command, f32, load, node

MODEL = [ROOT / "models/clip_both.onnx", ROOT / "models/clip_input.npy"]
MODULE = BUILD / "libonnxrun_cuda.so"


def complaint(**environment):
    return command(*MODEL, "--device", "cuda", status=1, env=os.environ | environment).stderr


def test_no_module(tmp_path):
    alone = shutil.copy(BUILD / "onnxrun", tmp_path)
    environment = os.environ | {"ONNXRUN_CUDA_MODULE": ""}
    result = subprocess.run(
        [alone, *MODEL, "--device", "cuda"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1 and "there is no CUDA back end" in result.stderr


def test_a_wrong_module(tmp_path):
    assert "absent.so: cannot open" in complaint(ONNXRUN_CUDA_MODULE=str(tmp_path / "absent.so"))
    assert "is not the CUDA back end" in complaint(
        ONNXRUN_CUDA_MODULE=ctypes.util.find_library("m")
    )


@pytest.mark.skipif(
    not MODULE.exists() or Path("/proc/driver/nvidia").exists() or Path("/dev/nvidiactl").exists(),
    reason="it needs the back end, and no driver",
)
def test_no_driver(monkeypatch):
    assert "no NVIDIA driver is installed" in complaint(ONNXRUN_CUDA_MODULE="")
    monkeypatch.delenv("ONNXRUN_CUDA_MODULE", raising=False)
    with pytest.raises(onnxrun.SystemFailure, match="no NVIDIA driver is installed"):
        load(node("Relu"), {"x": f32(0)}, device="cuda")


@needs_gpu
def test_no_gpu():
    assert "there is no GPU" in complaint(CUDA_VISIBLE_DEVICES="")
    with pytest.raises(onnxrun.InvalidArgument, match="there is no GPU 99"):
        load(node("Relu"), {"x": f32(0)}, device="cuda:99")


def test_a_wrong_name():
    assert "--device needs cpu or cuda" in command(*MODEL, "--device", "gpu", status=2).stderr
    with pytest.raises(onnxrun.InvalidArgument, match="device is 'gpu'"):
        load(node("Relu"), {"x": f32(0)}, device="gpu")
