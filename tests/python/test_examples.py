"""The Dask example, and the examples in the README and the manual's pages on Python and C."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import BUILD, ROOT, assert_same, command, f32, make_model, node, random


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S
    )


def test_scoring_a_folder_with_dask(tmp_path):
    inputs = {f"case{index}": 9 * random(2, 4, seed=index) for index in range(5)}
    for name, x in inputs.items():
        np.save(tmp_path / name, x)
    script, model = ROOT / "examples" / "score_with_dask.py", ROOT / "models" / "clip_both.onnx"
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    line = [sys.executable, script, model, tmp_path, tmp_path / "scores"]
    subprocess.run(line, env=environment, check=True, timeout=120)
    assert sorted(path.stem for path in (tmp_path / "scores").iterdir()) == list(inputs)
    for name, x in inputs.items():
        assert_same(np.load(tmp_path / "scores" / f"{name}.npz")["y"], x.clip(0, 6))


def test_the_commands_of_the_readme():
    lines = blocks("../README.md", "sh")[1].splitlines()
    assert lines
    for line in lines:
        assert command(*shlex.split(line, comments=True)[1:], cwd=ROOT).stdout


@pytest.mark.parametrize("page", ["../README.md", "python.md"])
def test_the_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    examples, names = blocks(page, "python"), {}
    assert examples
    for example in examples:
        exec(example, names)


def test_the_c_page(tmp_path):
    """The first program runs a model of the project's; the second, one with its custom operator."""
    custom = tmp_path / "scale.onnx"
    onnx.save(make_model(node("example.Scale", factor=2.5), {"x": f32([0, 0, 0])}), custom)
    cases = [(ROOT / "models" / "clip_both.onnx", "y[7] = 6\n"), (custom, "2.5 5 7.5\n")]
    for source, (model, expected) in zip(blocks("c-api.md", "c"), cases, strict=True):
        flags = ["-std=c99", "-Wall", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{BUILD}"]
        line = ["cc", *flags, "-xc", "-", f"-L{BUILD}", "-lonnxrun", "-o", tmp_path / "example"]
        subprocess.run(line, input=source, text=True, check=True)
        assert subprocess.check_output([tmp_path / "example", model], text=True) == expected
