"""After one huge input, a session's memory comes back by itself, whatever held it."""

import resource
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from support import f32, load, node, random

HUGE = 1 << 21
CASES = {
    "arena": ([node("Softmax", "x", "t"), node("Softmax", "t")], 4 * HUGE),
    "scratch": (node("MaxPool", "x", "y indices", kernel_shape=[1001], strides=[64]), 2 * HUGE),
    "tables of a plan": (node("Resize", "x _ scales", mode="linear"), HUGE // 2),
    "buffers": (node("NonZero"), HUGE),
    "strings": (
        [node("Cast", "x", "t", to=TensorProto.STRING), node("Cast", "t", to=TensorProto.FLOAT)],
        HUGE // 2,
    ),
}


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


@pytest.mark.parametrize("holder", CASES)
def test_memory_comes_back(holder):
    nodes, length = CASES[holder]
    small, huge = random(1, 1, 2000), random(1, 1, length)
    session = load(nodes, {"x": small}, dynamic=True, constants={"scales": f32([1, 1, 2])})
    expected = session.run(None, {"x": small})
    before = resident_mib()
    session.run(None, {"x": huge})
    assert resident_mib() > before + 16
    for _ in range(6):
        assert np.array_equal(session.run(None, {"x": small}), expected)
    assert resident_mib() < before + 6
