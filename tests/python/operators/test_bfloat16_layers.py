"""Convolutions with precision="bf16", against float64 on operands that are rounded beforehand."""

import numpy as np
import pytest
from support import assert_same, bfloat16, f32, f64, node, random, run, steps

BF16 = {"precision": "bf16", "threads": 1}


def rounded(values):
    return f64(values.astype(bfloat16))


@pytest.fixture(autouse=True)
def needs_the_instructions():
    feed, constants = {"x": random(1, 32, 9)}, {"w": random(32, 32, 1)}
    results = [
        run(node("Conv", "x w"), feed, constants=constants, precision=precision)[0]
        for precision in ("f32", "bf16")
    ]
    if np.array_equal(*results):
        pytest.skip("this processor has no product of bfloat16")


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "attributes"),
    [
        ((2, 3, 21, 75), (32, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((1, 4, 9, 300), (16, 4, 3, 3), {"strides": [2, 2], "pads": [1, 0, 1, 0]}),
        ((1, 3, 40, 40), (24, 3, 3, 3), {"strides": [5, 5], "pads": [1, 1, 1, 1]}),
        ((1, 2, 11, 280), (16, 2, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 17, 6, 7), (40, 17, 1, 1), {}),
        ((1, 34, 3, 28), (24, 34, 2, 1), {}),
        ((2, 83, 5, 9), (20, 83, 2, 2), {"pads": [1, 1, 0, 0]}),
        ((1, 514, 4, 5), (515, 514, 3, 3), {"pads": [1, 1, 1, 1]}),
    ],
)
def test_operands_are_rounded_once(x_shape, w_shape, attributes):
    x, weights = random(*x_shape), random(*w_shape)
    model = node("Conv", "x w", **attributes)
    expected = f32(run(model, {"x": rounded(x), "w": rounded(weights)})[0])
    (actual,) = run(model, {"x": x}, constants={"w": weights}, **BF16)
    assert_same(actual, expected, atol=1e-5 * np.abs(expected).max())
    assert_same(run(model, {"x": x}, constants={"w": weights}, **BF16 | {"threads": 3})[0], actual)


@pytest.mark.parametrize(("channels", "size"), [((256, 256), (14, 14)), ((202, 170), (13, 9))])
def test_small_tiles_of_winograd_stay_near_the_direct_error(channels, size):
    x, constants = random(1, channels[0], *size), {"w": random(*channels[::-1], 3, 3)}
    model = node("Conv", "x w", pads=[1] * 4)
    assert "bf16" in steps(model, {"x": x}, constants=constants, **BF16)[-2].kernel
    exact = run(model, {"x": f64(x), "w": f64(constants["w"])})[0]
    direct = run(model, {"x": rounded(x), "w": rounded(constants["w"])})[0]
    (actual,) = run(model, {"x": x}, constants=constants, **BF16)
    assert np.linalg.norm(actual - exact) < 2 * np.linalg.norm(direct - exact)
    assert_same(run(model, {"x": x}, constants=constants, **BF16 | {"threads": 3})[0], actual)

    x[0, 5, 4, 4] = np.inf
    (actual,) = run(model, {"x": x}, constants=constants, **BF16)
    assert np.isinf(actual).sum() == 9 * channels[1] and not np.isnan(actual).any()


@pytest.mark.parametrize("channels", [24, 96])
@pytest.mark.parametrize("window", [{"pads": [1] * 4}, {"strides": [2, 2]}, {"dilations": [2, 2]}])
@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_a_depthwise_result_is_stored_as_it_would_be_rounded(channels, window, activation):
    nodes = [
        node("Conv", "x filters", "a", group=channels, **window),
        node(activation, "a", "b"),
        node("Conv", "b w"),
    ]
    feed = {"x": random(2, channels, 11, 19)}
    keywords = {
        "constants": {"filters": random(channels, 1, 3, 3), "w": random(20, channels, 1, 1)}
    }
    keywords |= BF16
    y, inner = run(nodes, feed, outputs="y b", **keywords)
    assert np.any(rounded(inner) != inner)
    assert_same(run(nodes, feed, **keywords)[0], y)
    for outputs, narrows in (("y", activation == "Relu"), ("y b", False)):
        kernels = [step.kernel for step in steps(nodes, feed, outputs=outputs, **keywords)]
        assert any(kernel.startswith("implicit GEMM, in place") for kernel in kernels) == narrows
