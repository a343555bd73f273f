"""Operators that exist so that a small result is not rounded away beside a 1."""

import numpy as np
import pytest
from support import ONNX_DATA, check_op, command, f64, i64, node, random, run, steps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TOLERANCES = {np.float16: 1e-3, np.float32: 1e-6, np.float64: 1e-14}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("op", ["Expm1", "Log1p"])
def test_near_zero(op, dtype):
    sizes = np.logspace(-30, 1, 300)
    x = np.concatenate([[0.0, -0.0, -1, np.inf, -np.inf, np.nan], sizes, -sizes]).astype(dtype)
    expected = getattr(np, op.lower())(f64(x)).astype(dtype)
    (y,) = check_op(op, [x], expected, TOLERANCES[dtype])
    assert np.signbit(y[:2]).tolist() == [False, True]


def confident_logits(dtype, classes):
    x = random(21, classes).astype(dtype)
    x[np.arange(21), np.arange(21) % classes] += np.linspace(5, 45, 21).astype(dtype)
    x[0, :2] = 9  # a tie
    shifted = f64(x) - f64(x).max(1, keepdims=True)
    others = np.sort(np.exp(shifted))[:, :-1].sum(1, keepdims=True)
    return x, (shifted - np.log1p(others)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 37, 3000])
def test_the_log_probability_of_a_confident_class(dtype, classes):
    x, expected = confident_logits(dtype, classes)
    rtol = 10 * TOLERANCES[dtype]
    check_op("LogSoftmax", [x], expected, rtol)
    check_op("LogSoftmax", [x.T.copy()], expected.T, rtol, axis=0)
    labels = i64(x.argmax(1))
    check_op("SoftmaxCrossEntropyLoss", [x, labels], -expected.max(1), rtol, reduction="none")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_log_cum_sum_exp(dtype, axis):
    x = (random(5, 40, 19) * 300).astype(dtype)
    x[:2, :3, :2], x[3, 9:11, 4], x[4, 30, 7] = -np.inf, np.inf, np.nan
    expected = np.logaddexp.accumulate(f64(x), axis).astype(dtype)
    check_op("LogCumSumExp", [x], expected, TOLERANCES[dtype], axis=axis)


def test_a_spelled_out_log_softmax_becomes_the_operator():
    def spelled(sum_axes):
        nodes = [node("ReduceMax", "x last", "peak"), node("Sub", "x peak", "shifted")]
        nodes += [node("Exp", "shifted", "e"), node("ReduceSum", f"e {sum_axes}", "sum")]
        return [*nodes, node("Log", "sum", "log"), node("Sub", "shifted log")]

    x, expected = confident_logits(np.float32, 37)
    axes = {"constants": {"last": [1], "first": [0]}}
    np.testing.assert_allclose(run(spelled("last"), {"x": x}, **axes)[0], expected, 1e-5)
    assert [step.op for step in steps(spelled("last"), {"x": x}, **axes)] == ["LogSoftmax"]
    assert len(steps(spelled("first"), {"x": x}, **axes)) > 1
    assert len(steps(spelled("last"), {"x": x}, outputs="y sum", **axes)) > 1
    command("test", ONNX_DATA / "node", "--filter", "small_log_probability")
