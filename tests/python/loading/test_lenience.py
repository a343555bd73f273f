"""Files that break a rule of ONNX, but whose meaning is plain, and which ONNX Runtime runs."""

import numpy as np
import pytest
from support import check, check_op, f32, fails, i64, make_model, node, random


@pytest.mark.parametrize("size", [3, 3000])
def test_an_initializer_that_is_written_twice(size):
    x = random(size)
    model = make_model(node("Add", "x w"), {"x": x}, constants={"w": x})
    model.graph.initializer.append(model.graph.initializer[0])
    check(model, {"x": x}, 2 * x)
    model.graph.initializer[1].raw_data = np.append(x[:-1], f32(7)).tobytes()
    fails("'w' is a duplicate with other contents", model, {"x": x})


@pytest.mark.parametrize("shape", [(0, 0), (0,), (5, 0), (0, 9, 1)])
@pytest.mark.parametrize("axis", [0, -1])
def test_concat_passes_over_empty_inputs_of_any_shape(shape, axis):
    feed = {"e": random(*shape), "x": random(3, 4)}
    nodes = [node("Neg", "x", "n"), node("Concat", "e x e n", axis=axis)]
    check(nodes, feed, np.concatenate([feed["x"], -feed["x"]], axis))


def test_lists_that_come_as_matrices():
    check_op("Expand", [f32(1), i64([[2, 3]])], np.ones((2, 3), np.float32))
    check_op("ConstantOfShape", [i64([[2], [3]])], np.zeros((2, 3), np.float32))


def test_empty_tensors_for_absent_inputs():
    x = random(4)
    check_op("Split", [x, i64([])], (x[:2], x[2:]), opset=13)
    inputs = [f32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), f32([[[0.5, 0.9]]]), i64([5]), f32([]), f32([])]
    check_op("NonMaxSuppression", inputs, i64([[0, 0, 1], [0, 0, 0]]))
