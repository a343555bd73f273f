"""onnxrun-swap and onnxrun.swap(): every way in which a program can come by ONNX Runtime."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import BUILD, ROOT, make_model, node, random

SWAP = BUILD / "onnxrun-swap"
PACKAGES = Path(sysconfig.get_path("platlib"))
MODEL = str(ROOT / "models" / "clip_both.onnx")
CHECK = f"""
def check():
    import importlib.metadata, importlib.util, numpy, onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    session = onnxruntime.InferenceSession({MODEL!r})
    assert session.run(None, dict(x=numpy.full((2, 4), 9, "f")))[0].max() == 6
    assert type(session).__module__.startswith("onnxrun.")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert importlib.util.find_spec("onnxruntime").origin == onnxruntime.__file__
    assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
    print("swapped", flush=True)
"""

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def output(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, env=environment | variables, text=True, timeout=120)


def script(body):
    Path("program.py").write_text(CHECK + textwrap.dedent(body))
    return "program.py"


def make_environment(*names, installed=False):
    """A Python with only those packages of the tests', and perhaps with onnxrun installed."""
    venv.create("environment", symlinks=True)
    (folder,) = Path("environment").glob("lib/python*/site-packages")
    found = [path for name in names for path in PACKAGES.glob(f"{name}*")]
    for path in [*found, *((BUILD / "python").glob("onnxrun*") if installed else ())]:
        (folder / path.name).symlink_to(path)
    return "environment/bin/python"


def test_the_command_keeps_arguments_status_and_signals():
    assert output(SWAP, "printf", "%s|", "a b", "--help", "") == "a b|--help||"
    assert subprocess.run([SWAP, "sh", "-c", "exit 7"]).returncode == 7
    assert subprocess.run([SWAP, "sh", "-c", "kill -PIPE $$"]).returncode == -signal.SIGPIPE
    assert "usage" in output(SWAP, "--help")
    for arguments, status, words in (
        ([], 2, "usage"),
        (["./absent"], 127, "./absent"),
        (["/"], 126, "/"),
    ):
        result = subprocess.run([SWAP, *arguments], capture_output=True, text=True)
        assert result.returncode == status and words in result.stderr


def test_swapping_twice_changes_nothing_more():
    show = "printenv", "PYTHONPATH", "LD_PRELOAD"
    assert output(SWAP, SWAP, *show) == output(SWAP, *show)


def test_the_programs_own_start_up_is_left_alone():
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("print('customised')")
    printed = output(SWAP, sys.executable, script("check()"), PYTHONPATH="mine")
    assert printed.split()[-2:] == ["customised", "swapped"]


CHILDREN = """
    import multiprocessing, subprocess, sys
    if __name__ == "__main__":
        {}
        check()
        for method in "fork", "spawn", "forkserver":
            worker = multiprocessing.get_context(method).Process(target=check)
            worker.start()
            worker.join()
        subprocess.run(f"{{sys.executable}} -c 'import program; program.check()'", shell=True)
"""


def test_children_of_the_command():
    assert output(SWAP, sys.executable, script(CHILDREN.format(""))) == "swapped\n" * 5


def test_children_of_the_call():
    program = script(CHILDREN.format("import onnxrun; onnxrun.swap(); onnxrun.swap()"))
    assert output(sys.executable, program, PYTHONPATH=BUILD / "python") == "swapped\n" * 5


def test_the_example_of_the_manual():
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "switching.md").read_text(), re.S
    )
    assert output(sys.executable, "-c", example, PYTHONPATH=BUILD / "python") == ""


def test_a_late_call_warns():
    program = script("""
        import onnxruntime, onnxrun, pytest
        with pytest.warns(RuntimeWarning, match="already imported"):
            onnxrun.swap()
        import onnxruntime
        print(onnxruntime.get_build_info())
    """)
    assert "onnxrun " in output(sys.executable, program, PYTHONPATH=BUILD / "python")


def test_a_python_that_ignores_its_environment():
    python = make_environment("numpy", "ml_dtypes", "onnxruntime", installed=True)
    program = script(f"import sys; sys.path.insert(0, {str(PACKAGES)!r}); check()")
    for flag in "-I", "-E":
        assert output(SWAP, python, flag, program) == "swapped\n"
    assert "onnxrun " not in output(
        python, "-c", "import onnxruntime as o; print(o.get_build_info())"
    )


def test_without_onnx_runtime():
    """This environment has no onnxrun either, nor ml_dtypes."""
    python = make_environment("numpy")
    program = script(f"""
        check()
        import importlib.util, onnxruntime
        assert not importlib.util.find_spec("onnxruntime.quantization")
        assert not hasattr(onnxruntime.capi._pybind_state, "quantize_matmul_4bits")
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = "saved.onnx"
        onnxruntime.InferenceSession({MODEL!r}, options)
    """)
    assert output(SWAP, python, program) == "swapped\n"
    assert Path("saved.onnx").read_bytes() == Path(MODEL).read_bytes()


TOOLS = """
    import sys, numpy
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
    from onnxruntime.quantization.shape_inference import quant_pre_process

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([dict(x=numpy.load("x.npy"))])

        def get_next(self):
            return next(self.feeds, None)

    tag = sys.argv[1]
    quantization.quantize_dynamic("model.onnx", f"{tag}-dynamic.onnx")
    quantization.quantize_static("model.onnx", f"{tag}-static.onnx", Reader())
    if tag == "swapped":
        check()
    quant_pre_process("model.onnx", f"{tag}-prepared.onnx", skip_symbolic_shape=True)
    import onnx
    quantizer = MatMulBnb4Quantizer(onnx.load("model.onnx"), 1, 16)
    quantizer.process()
    quantizer.model.save_model_to_file(f"{tag}-bnb4.onnx")
"""


def test_onnx_runtimes_tools_write_the_same_files():
    x, weights = random(4, 32), {"w": random(32, 16)}
    nodes = [node("MatMul", "x w", "p"), node("Identity", "p", "q"), node("Relu", "q")]
    model = make_model(nodes, {"x": x}, constants=weights, opset=17)
    model.ir_version = 9
    onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")
    np.save("x", x)
    output(sys.executable, script(TOOLS), "plain")
    assert "swapped" in output(SWAP, sys.executable, script(TOOLS), "swapped")
    for kind in "dynamic", "static", "prepared", "bnb4":
        ours, theirs = (onnx.load(f"{tag}-{kind}.onnx").graph for tag in ("swapped", "plain"))
        assert ours.node == theirs.node
        for pair in zip(ours.initializer, theirs.initializer, strict=True):
            np.testing.assert_allclose(*map(onnx.numpy_helper.to_array, pair), rtol=1e-6)
