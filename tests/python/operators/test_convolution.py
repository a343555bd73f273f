"""Conv and ConvTranspose against their definitions, through every algorithm."""

import numpy as np
import pytest
from convolutions import convolve, convolve_transposed
from support import bfloat16, check, check_op, f32, fails_op, node, random, run, steps

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-13, np.float16: 1e-3, bfloat16: 8e-3}


def check_convolution(op, x, w, bias, constant=True, **attributes):
    """Returns the name of the algorithm."""
    define = convolve if op == "Conv" else convolve_transposed
    expected = define(x, w, bias, **attributes)
    weights = {"w": w} if bias is None else {"w": w, "b": bias}
    inputs, constants = ({"x": x}, weights) if constant else ({"x": x} | weights, {})
    model = node(op, ["x", *weights], **attributes)
    atol = TOLERANCES[x.dtype.type] * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    check(model, inputs, expected.astype(x.dtype), atol=atol, constants=constants)
    return next(
        (
            s.kernel.split(", tile")[0].split("; ")[-1]
            for s in steps(model, inputs, constants=constants)
            if s.op == op and s.flops
        ),
        None,
    )


def random_case(op, seed):
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    rank = pick(1, 2, 2, 3, 4)
    kernel = [pick(1, 2, 3, 3, 5) if rank < 4 else pick(1, 2) for _ in range(rank)]
    attributes = {
        "strides": [pick(1, 1, 1, 2, 3) for _ in kernel],
        "dilations": [pick(1, 1, 1, 2, 7 if rank < 3 else 1) for _ in kernel],
        "pads": [pick(0, 0, 1, 2) for _ in 2 * kernel],
        "group": pick(1, 1, 1, 2, 3),
    }
    slack = {1: 90, 2: 20, 3: 6, 4: 2}[rank]
    sizes = [1 + int(generator.integers(slack)) for _ in kernel]
    inputs, outputs = pick(1, 2, 3, 8, 17, 32), pick(1, 3, 4, 16, 24, 33, 70)
    group = attributes["group"]
    if op == "Conv":
        sizes = [n + (k - 1) * d for n, k, d in zip(sizes, kernel, attributes["dilations"])]
        weights = group * outputs, inputs
    else:
        pads = attributes["pads"]
        sizes = [n + b + a for n, b, a in zip(sizes, pads, pads[rank:])]
        attributes["output_padding"] = [int(generator.integers(s)) for s in attributes["strides"]]
        weights = group * inputs, outputs
        if rank > 2:
            attributes["strides"] = [min(s, 2) for s in attributes["strides"]]
    dtype = pick(np.float32, np.float32, np.float32, *TOLERANCES)
    x = random(pick(1, 1, 3), group * inputs, *sizes, dtype=dtype, seed=seed)
    w = random(*weights, *kernel, dtype=dtype, seed=seed)
    bias = pick(None, random(group * outputs, dtype=dtype))
    return x, w, bias, pick(True, True, False), attributes


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_random_geometry(op, seed):
    *arguments, attributes = random_case(op, seed)
    check_convolution(op, *arguments, **attributes)


ALGORITHMS = [
    ("implicit GEMM", (2, 3, 17, 19), (40, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    ("implicit GEMM", (1, 256, 9, 9), (20, 256, 3, 3), {"dilations": [6, 6], "pads": [6] * 4}),
    ("implicit GEMM, in place", (2, 1024, 5, 7), (50, 1024, 1, 1), {}),
    ("implicit GEMM, in place", (1, 24, 9, 9), (24, 24, 1, 1), {"strides": [2, 2]}),
    ("implicit GEMM, in place", (3, 200, 1, 1), (300, 200, 1, 1), {}),
    ("implicit GEMM", (2, 41, 15, 21), (176, 41, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
    (
        "implicit GEMM, clipped",
        (2, 48, 21, 26),
        (40, 48, 3, 3),
        {"dilations": [12, 12], "pads": [12] * 4},
    ),
    (
        "implicit GEMM, clipped",
        (1, 32, 5, 9, 11),
        (24, 16, 2, 3, 3),
        {"dilations": [9, 2, 7], "pads": [9, 1, 30, 12, 3, 7], "strides": [1, 2, 3], "group": 2},
    ),
    ("planar", (1, 32, 20, 45), (2, 32, 9, 9), {"pads": [4] * 4}),
    ("planar", (2, 16, 300), (1, 16, 7), {"pads": [6, 6], "dilations": [2]}),
    ("planar", (1, 1, 20000), (1, 1, 5), {"pads": [4, 0]}),
    ("planar", (2, 4, 9, 14, 40), (6, 2, 3, 3, 3), {"pads": [1, 0, 2, 1, 3, 0], "group": 2}),
    ("winograd 4x4", (2, 40, 31, 27), (72, 40, 3, 3), {"pads": [1, 0, 1, 2]}),
    ("winograd 4x4", (1, 64, 20, 24), (48, 32, 3, 3), {"pads": [1] * 4, "group": 2}),
    ("winograd 4x4", (2, 24, 7, 15, 19), (24, 24, 3, 3, 3), {"pads": [1] * 6}),
    (
        "winograd 4x4",
        (1, 32, 9, 16, 16),
        (32, 32, 2, 3, 3),
        {"pads": [1] * 6, "dilations": [3, 1, 1]},
    ),
    ("winograd 4x4", (1, 200, 2, 12, 12), (80, 200, 3, 3, 3), {"pads": [1] * 6}),
    # With 32 vector registers this is 4x4, transforming its weights in registers.
    ("winograd", (1, 300, 7, 8), (80, 300, 3, 3), {"pads": [1] * 4}),
    ("winograd 4x4x4", (1, 40, 11, 15, 19), (64, 40, 3, 3, 3), {"pads": [1] * 6}),
    ("winograd 4x4x4", (1, 100, 8, 16, 16), (96, 100, 3, 3, 3), {"pads": [1] * 6}),
    ("winograd 4x4 of 5x5", (2, 40, 21, 18), (44, 40, 5, 5), {"pads": [2, 0, 1, 3]}),
    ("winograd 4x4 of 5x5", (1, 72, 6, 11, 13), (40, 72, 5, 5, 5), {"pads": [2] * 6}),
    ("winograd 4x4", (2, 48, 29, 35), (40, 48, 3, 3), {"pads": [2, 3, 2, 0], "dilations": [2, 3]}),
    (
        "winograd 4x4x4",
        (1, 40, 8, 22, 23),
        (48, 40, 3, 3, 3),
        {"pads": [1, 2, 2] * 2, "dilations": [1, 2, 2]},
    ),
    ("winograd 1x4", (1, 96, 1021), (80, 96, 3), {"pads": [64, 0], "dilations": [32]}),
    ("winograd 1x4 of 5", (2, 96, 403), (72, 96, 5), {"pads": [6, 6], "dilations": [3]}),
    ("decomposed winograd", (2, 96, 12, 15), (80, 96, 7, 1), {"pads": [3, 0, 3, 0]}),
    ("decomposed winograd", (1, 264, 530), (200, 264, 10), {"pads": [9, 0]}),
    ("winograd 2x2", (12, 96, 2, 2), (64, 96, 3, 3), {"pads": [1] * 4}),
    ("decomposed winograd", (2, 72, 501), (40, 72, 11), {"pads": [15, 15], "dilations": [3]}),
    ("decomposed winograd", (1, 64, 2, 300), (64, 64, 1, 7), {"pads": [0, 3, 1, 2]}),
    ("winograd 1x4", (2, 64, 201), (64, 64, 3), {"pads": [1, 1]}),
    ("winograd 1x4", (1, 96, 12, 9, 10), (80, 96, 3, 1, 1), {"pads": [1, 0, 0, 1, 0, 0]}),
    ("winograd 1x4", (2, 64, 31, 7), (64, 64, 3, 1), {"pads": [1, 0, 2, 1]}),
    ("decomposed winograd", (2, 96, 300, 1), (64, 96, 7, 1), {}),
    ("implicit GEMM", (2, 24, 61, 2), (20, 24, 2, 1), {"strides": [2, 1]}),
]


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("algorithm, shape, weights, attributes", ALGORITHMS)
def test_algorithm(algorithm, shape, weights, attributes, constant):
    arguments = random(*shape), random(*weights), random(weights[0])
    chosen = check_convolution("Conv", *arguments, constant, **attributes)
    # Which layers are paired depends on the processor.
    assert chosen.replace("im2col", "implicit GEMM, in place").startswith(algorithm) or not constant


@pytest.mark.parametrize("algorithm, shape, weights, attributes", ALGORITHMS)
def test_non_finite_inputs_reach_only_their_own_windows(algorithm, shape, weights, attributes):
    x = random(*shape)
    x.flat[np.random.default_rng(0).integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    check_convolution("Conv", x, random(*weights), None, **attributes)


def test_weights_that_select_channels_are_exact():
    x = random(1, 256, 6, 6) * np.logspace(-9, 9, 256, dtype=np.float32)[:, None, None]
    check_op(
        "Conv", [x, np.eye(256, dtype=np.float32)[::-1, :, None, None]], x[:, ::-1], constant=[1]
    )


def test_small_pixels_and_channels_keep_their_accuracy():
    pixels, channels = np.logspace(-12, 12, 40), np.logspace(-6, 6, 128)[:, None]
    x, w = f32(random(1, 128, 40) * pixels), f32(random(128, 128, 1) * channels[..., None])
    (y,) = run(node("Conv", "x w"), {"x": x}, constants={"w": w})
    assert np.abs((y - convolve(x, w)) / pixels / channels).max() < 5e-5


@pytest.mark.parametrize(
    "kernel, outputs, group, algorithm",
    [
        (2, 48, 1, "transposed"),
        (3, 48, 1, "transposed, overlapping"),
        (3, 3, 2, "planar"),
        (4, 1, 32, "sub-pixel"),
        (1, 3, 32, "sub-pixel"),
    ],
)
def test_transposed_algorithm(kernel, outputs, group, algorithm):
    x, w = random(1, 32, 9, 10, 11), random(32, outputs, *[kernel] * 3)
    x.flat[[500, 9000]] = np.nan, np.inf
    chosen = check_convolution(
        "ConvTranspose", x, w, random(group * outputs), strides=[2] * 3, group=group
    )
    assert chosen == algorithm


@pytest.mark.parametrize(
    "kernel, attributes, algorithm",
    [
        (4, {"strides": [2], "pads": [1, 2]}, "planar"),
        (3, {"strides": [5], "dilations": [2], "output_padding": [1]}, "planar"),
        (256, {"strides": [128]}, "sub-pixel"),
    ],
)
def test_transposed_line_of_few_outputs(kernel, attributes, algorithm):
    x, w = random(2, 6, 700), random(6, 3, kernel)
    x.flat[[0, 2000]] = np.nan, np.inf
    assert check_convolution("ConvTranspose", x, w, random(3), **attributes) == algorithm


def test_an_infinite_transposed_weight_reaches_only_its_own_outputs():
    x, w = np.abs(random(1, 2, 500)) + 1, random(2, 1, 4)
    w[0, 0, 3] = np.inf
    check_convolution("ConvTranspose", x, w, None, strides=[2])


def test_same_padding_counts_dilation():
    inputs = [f32([[[1, 2, 3, 4, 5]]]), f32([[[1, 1, 1]]])]
    check_op("Conv", inputs, f32([[[4, 6, 9, 6, 8]]]), dilations=[2], auto_pad="SAME_UPPER")


@pytest.mark.parametrize(
    "mode, expected", [("SAME_UPPER", [1, 1, 3, 2, 5, 3]), ("SAME_LOWER", [1, 3, 2, 5, 3, 3])]
)
def test_transposed_crops_the_right_side(mode, expected):
    inputs = [f32([[[1, 2, 3]]]), f32([[[1, 1, 1]]])]
    check_op("ConvTranspose", inputs, f32([[expected]]), strides=[2], auto_pad=mode)


@pytest.mark.parametrize("attributes", [{}, {"dilations": [9, 9]}, {"strides": [2, 2]}])
def test_scratch_does_not_grow_with_the_image(attributes):
    x, weights = random(1, 64, 300, 300), {"w": random(32, 64, 3, 3)}
    model = node("Conv", "x w", pads=[1] * 4, **attributes)
    # Two copies of the output and one of the input, as layouts change, and a fixed allowance.
    run(model, {"x": x}, constants=weights, threads=1, memory_limit=2 * x.nbytes + (5 << 20))


def test_empty_tensors():
    bias = f32([1, 2])
    only_bias = np.broadcast_to(bias[:, None], (1, 2, 4))
    check_op("Conv", [random(0, 3, 5), random(2, 3, 2), bias], random(0, 2, 4), constant=[1])
    check_op("Conv", [random(1, 0, 5), random(2, 0, 2), bias], only_bias, constant=[1])
    check_op("Conv", [random(1, 3, 0), random(2, 3, 1), bias], only_bias, pads=[2, 2])
    check_op("ConvTranspose", [random(1, 0, 3), random(0, 2, 2), bias], only_bias)


def test_huge_dilations_and_strides_need_no_memory():
    far = 10**8
    x, w = random(1, 2, 3, 3), random(5, 2, 3, 3)
    expected = convolve(x, w[:, :, 1:2, 1:2]).astype(np.float32)
    check_op("Conv", [x, w], expected, atol=1e-5, dilations=[far] * 2, pads=[far] * 4)
    expected = convolve(x, w, pads=[1] * 4)[:, :, :1, :1].astype(np.float32)
    check_op("Conv", [x, w], expected, atol=1e-5, strides=[far] * 2, pads=[1] * 4)


@pytest.mark.parametrize("constant", [[], [1]])
def test_refusals(constant):
    x, w = random(1, 4, 5, 5), random(6, 4, 3, 3)
    fails_op("has 4 channels", "Conv", [x, w], group=2, constant=constant)
    fails_op("split into 4 groups", "Conv", [x, w], group=4, constant=constant)
    fails_op("split into 0 groups", "Conv", [x, w], group=0, constant=constant)
    fails_op("has 4 channels", "ConvTranspose", [x, w], constant=constant)
    fails_op("rank", "Conv", [x, w[0]], constant=constant)
    fails_op(r"\[6\]", "Conv", [x, w, random(5)], constant=constant)


def test_a_pointwise_layer_of_one_output_on_long_lines():
    """As in YOLO's head. Implicit GEMM joins these lines, and the planar algorithm does not."""
    x, w = random(1, 16, 4, 2100), random(1, 16, 1, 1)
    check_convolution("Conv", x, w, random(1))
