"""Chains of convolutions that run by bands of rows, and the means that they gather on the way."""

import numpy as np
import pytest
from convolutions import convolve
from support import check, f32, i64, node, random, run, steps


def chain(x, layers):
    """The nodes, the constants and each result, for layers of (outputs, kernel, attributes)."""
    nodes, constants, results = [], {}, [x]
    for index, (outputs, kernel, attributes) in enumerate(layers):
        shape = outputs, results[-1].shape[1] // attributes.get("group", 1), *kernel
        w = random(*shape, seed=index) / np.float32(np.prod(shape[1:]) ** 0.5)
        b = random(outputs, seed=index)
        constants |= {f"w{index}": w, f"b{index}": b}
        nodes += [
            node("Conv", f"t{index} w{index} b{index}", f"c{index}", **attributes),
            node("Tanh" if index % 2 else "Relu", f"c{index}", f"t{index + 1}"),
        ]
        t = convolve(results[-1], w, b, **attributes)
        results.append(np.tanh(t) if index % 2 else np.maximum(t, 0))
    return nodes, constants, results


def kernels_of(nodes, feed, threads=1, **options):
    return [
        step.kernel.split()[0].rstrip(",")
        for step in steps(nodes, feed, threads=threads, **options)
    ]


def block(kernel, **window):
    ones = [1] * len(kernel)
    return [(100, ones, {}), (100, kernel, {"group": 100} | window), (20, ones, {})]


STEM = (32, [3, 3], {"strides": [2, 2], "pads": [1] * 4})


@pytest.mark.parametrize(
    "shape, layers",
    [
        ((1, 8, 61, 57), block([3, 3], pads=[1] * 4)),
        ((3, 40, 43, 35), block([5, 5], pads=[2, 1, 0, 2], strides=[2, 2])),
        ((1, 8, 90, 50), block([3, 2], pads=[20, 0, 23, 0], dilations=[2, 1])),
        ((1, 8, 120, 40), block([2, 3], strides=[3, 1])),
        ((1, 8, 5000), block([9], pads=[4, 4])),
        ((1, 8, 40, 9, 10), block([3, 3, 3], pads=[1] * 6)),
        ((1, 3, 190, 150), [STEM, *block([3, 3], pads=[1] * 4), STEM]),
        ((1, 8, 100, 70), [(64, [1, 1], {}), (64, [3, 3], {"group": 8, "pads": [1] * 4}), STEM]),
    ],
)
def test_bands_change_no_bit(shape, layers):
    x = random(*shape)
    nodes, constants, results = chain(x, layers)
    names = [f"t{index + 1}" for index in reversed(range(len(layers)))]
    options = {"constants": constants, "outputs": names[0]}
    check(nodes, {"t0": x}, f32(results[-1]), atol=2e-5, **options)
    assert "depth-first" in kernels_of(nodes, {"t0": x}, **options)

    apart = options | {"outputs": " ".join(names)}
    assert all(
        step.op.count("Conv") < 2 for step in steps(nodes, {"t0": x}, **apart) if "+" in step.op
    )
    together = run(nodes, {"t0": x}, threads=1, **options)
    np.testing.assert_array_equal(together[0], run(nodes, {"t0": x}, **apart)[0])


def test_a_gate_before_and_a_residual_behind():
    x, gate = random(1, 20, 70, 60), random(1, 20, 1, 1)
    nodes, constants, results = chain(x * gate, block([3, 3], pads=[1] * 4))
    nodes = [node("Mul", "x gate", "t0"), *nodes, node("Add", "t3 x")]
    feed = {"x": x, "gate": gate}
    check(nodes, feed, f32(results[-1] + x), atol=2e-5, constants=constants)
    assert "depth-first" in kernels_of(nodes, feed, constants=constants)


def test_a_long_stride_reads_nothing_far_past_the_band():
    x = random(1, 8, 60000, dtype=np.float16)
    nodes, constants, results = chain(x, block([3], strides=[3000])[:2])
    options = {"constants": {k: np.float16(v) for k, v in constants.items()}, "outputs": "t2"}
    check(nodes, {"t0": x}, np.float16(results[-1]), atol=1e-2, **options)
    assert "depth-first" in kernels_of(nodes, {"t0": x}, **options)


def test_changes_of_layout_join_the_chain():
    x = random(2, 40, 90, 70)
    nodes, constants, results = chain(x, [(40, [3, 3], {"group": 40, "pads": [1] * 4})])
    options = {"constants": constants, "outputs": "t1"}
    check(nodes, {"t0": x}, f32(results[-1]), atol=1e-5, **options)
    assert kernels_of(nodes, {"t0": x}, **options) == ["depth-first"]


def test_the_wide_middle_takes_no_memory():
    x = random(1, 4, 600, 100)
    nodes, constants, _ = chain(x[:, :, :3], block([3, 3], pads=[1] * 4))
    # The result in two layouts takes 10 MB, and each wide tensor would take 24.
    run(nodes, {"t0": x}, constants=constants, outputs="t3", threads=1, memory_limit=13 << 20)


@pytest.mark.parametrize(
    "mean, axes, gathered",
    [
        ("GlobalAveragePool", (2, 3), True),
        ("ReduceMean", (1, 3), True),
        ("ReduceMean", (2,), False),
    ],
)
def test_a_depthwise_layer_averages_its_lines(mean, axes, gathered):
    x = random(2, 8, 45, 37)
    nodes, constants, results = chain(x, block([3, 3], pads=[1] * 4)[:2])
    nodes.append(node(mean, "t2 axes" if mean == "ReduceMean" else "t2"))
    options = {"constants": constants | {"axes": i64(axes)}, "outputs": "y t2"}
    expected = f32(results[-1].mean(axes, keepdims=True)), f32(results[-1])
    check(nodes, {"t0": x}, expected, atol=1e-5, **options)
    (step,) = [step for step in steps(nodes, {"t0": x}, **options) if step.kernel == mean]
    assert (step.flops < results[-1].size) == gathered
