"""An array that is overwritten while the command reads it is an error, never a mixture."""

import io
import os
import subprocess
import time

import numpy as np
import pytest
from command_support import save_model
from support import BUILD, node

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def contents(suffix, value):
    buffer = io.BytesIO()
    (np.save if suffix == "npy" else np.savez)(buffer, np.full(1 << 23, value, np.float32))
    return buffer.getvalue()


def has_open(process, path):
    folder = f"/proc/{process.pid}/fd"
    try:
        return any(os.readlink(f"{folder}/{fd}").endswith(path) for fd in os.listdir(folder))
    except OSError:
        return False


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_an_input_that_is_overwritten(suffix):
    path = f"x.{suffix}"
    old, new = contents(suffix, 1), contents(suffix, 3)
    nodes = [node("ReduceMax", "x", "a"), node("ReduceMin", "x", "b"), node("Sub", "a b")]
    model = save_model(nodes, {"x": np.zeros(1, np.float32)}, dynamic=True)
    for _ in range(20):  # until the write lands within the read
        with open(path, "wb", buffering=0) as file:
            file.write(old)
            arguments = [BUILD / "onnxrun", model, path, "-o", "y.npy"]
            process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
            while process.poll() is None and not has_open(process, path):
                pass
            time.sleep(0.002)
            os.pwrite(file.fileno(), new[-1 << 20 :], len(new) - (1 << 20))
        message = process.communicate()[1]
        if process.returncode:
            assert process.returncode == 1
            assert "changed while it was read" in message or "archive is damaged" in message
            return
        assert np.load("y.npy") == 0
    pytest.fail("no write was noticed")
