"""Each kernel of the CUDA back end against the CPU, on shapes that take each of its paths."""

import numpy as np
import pytest
from gpu import FLOATS, agree, every_float, needs_gpu, rounding, rounding_each_node, with_specials
from support import DEVICE, bfloat16, f32, i64, node, random, run

pytestmark = needs_gpu

TO_LAST, TO_FIRST = [0, 2, 3, 4, 1], [0, 4, 1, 2, 3]
both_layouts = pytest.mark.parametrize("channels_last", [False, True])


def in_layout(x, channels_last):
    """Nodes and a feed that give "x" that layout in memory."""
    if not channels_last:
        return [], {"x": x}
    order = [0, *range(2, x.ndim), 1]
    restore = node("Transpose", "given", "x", perm=np.argsort(order).tolist())
    return [restore], {"given": np.ascontiguousarray(x.transpose(order))}


# ---- Element-wise ----


@every_float
@pytest.mark.parametrize("size", [1, 7, 8, 4096, 4099, 8200])
def test_clamps_select_exactly(dtype, size):
    x, other = (with_specials(random(size, dtype=dtype, seed=seed), 0.3) for seed in (0, 1))
    nodes = [
        node("Clip", "x low high", "clipped"),
        node("Max", "x other", "larger"),
        node("Min", "other x", "smaller"),
        node("Relu", "x", "rectified"),
        node("npu.HardtanhGrad", "x other", "gradient", min_val=-0.5, max_val=0.7),
    ]
    constants = {"low": np.array(0, dtype), "high": np.array(0.6, dtype)}
    outputs = [item.output[0] for item in nodes]
    agree(nodes, {"x": x, "other": other}, outputs=outputs, constants=constants, signed_zeros=True)


@pytest.mark.parametrize("low", [-0.0, 0.0, -1, 0.5, -np.inf, np.nan])
def test_fixed_bounds_keep_the_signs_of_zeros(low):
    highs = {"a": -0.0, "b": 0.0, "c": 0.25, "d": np.inf, "e": np.nan}
    nodes = [node("Clip", f"x low high_{name}", name) for name in highs]
    nodes += [node("Relu", "x", "t"), node("Min", "t low", "f")]
    constants = {f"high_{name}": f32(high) for name, high in highs.items()}
    constants["low"] = f32(low)
    x = with_specials(random(200), 0.5)
    agree(nodes, {"x": x}, outputs=[*highs, "f"], constants=constants, signed_zeros=True)


@every_float
@pytest.mark.parametrize(
    "shape", [(), (24,), (5, 1), (3, 1, 24), (2, 1, 1, 1), (2, 3, 5, 1), (2, 3, 5, 24)]
)
@pytest.mark.parametrize("width", [24, 1])
def test_broadcasting(dtype, shape, width):
    feed = {"x": random(2, 3, 5, width, dtype=dtype), "b": random(*shape, dtype=dtype, seed=1)}
    nodes = [node("Sub", "b x", "t"), node("Div", "t b")]
    assert len(agree(nodes, feed, reference=rounding_each_node(nodes))) == 1


@pytest.mark.parametrize("source", [*FLOATS, np.uint8, np.int8, np.bool_])
def test_casts(source):
    values = with_specials(random(3001) * 10.0 ** (np.arange(3001) % 23 - 11))
    with np.errstate(all="ignore"):
        x = values.astype(source)
    targets = [1, 10, 16, 2, 3, 9]
    nodes = [node("Cast", "x", f"y{to}", to=to) for to in targets]
    agree(nodes, {"x": x}, outputs=[f"y{to}" for to in targets], signed_zeros=True)


@pytest.mark.parametrize("seed", range(40))
def test_formulas_whose_values_are_used_again(seed):
    generator = np.random.default_rng(seed)
    dtype = FLOATS[seed % 3]
    feed = {name: with_specials(random(6, 40, dtype=dtype, seed=k)) for k, name in enumerate("abc")}
    nodes, last = [], "a"
    for index in range(generator.integers(1, 7)):
        one, two = generator.choice([last, "a", "b", "c", "k"], 2)
        nodes += [
            [node("Sub", [one, last], f"t{index}")],
            [node("Div", [last, one], f"t{index}")],
            [node("npu.ClipByValue", generator.permutation([last, one, two]), f"t{index}")],
            [
                node("Less", [one, last], f"c{index}"),
                node("Where", [f"c{index}", two, "b"], f"t{index}"),
            ],
            [
                node("Mul", [last, one], f"p{index}"),
                node("Sub", [two, "c"], f"q{index}"),
                node("Div", [f"p{index}", f"q{index}"], f"t{index}"),
            ],
            [node("Softsign", [last], f"t{index}")],
            [node("Shrink", [last], f"t{index}", bias=0.25)],
        ][generator.integers(7)]
        last = f"t{index}"
    agree(nodes, feed, reference=rounding_each_node(nodes), constants={"k": np.array(0.3, dtype)})


FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
HardSigmoid HardSwish IsInf LeakyRelu Log Mish Neg Reciprocal Round Selu Sigmoid Sign Sin Sinh
Softplus Sqrt Swish Tan Tanh ThresholdedRelu"""


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_functions(op):
    x = f32([*np.linspace(-6, 6, 97), 0.0, -0.0, 30, -30, 1e30, -1e30, np.inf, -np.inf, np.nan])
    ours, theirs = (run(node(op), {"x": x}, **device)[0] for device in (DEVICE, {}))
    np.testing.assert_allclose(ours, theirs, rtol=3e-6, atol=1e-6)
    agree(node(op), {"x": x[:97]}, 3e-6)


@every_float
@pytest.mark.parametrize("start", [0, 1])
def test_masked_relu(dtype, start):
    x = with_specials(random(4137, dtype=dtype), 0.2)
    nodes = [
        node("Slice", "x begin end", "part"),
        node("npu.ReluV2", "part", "y mask"),
        node("npu.ReluV2", "part", "alone"),
        node("npu.ReluGradV2", "part mask", "back"),
    ]
    nodes.insert(0, node("Neg", "given", "x"))
    constants = {"begin": i64([start]), "end": i64([start + 4136])}
    agree(nodes, {"given": x}, outputs="y mask alone back", constants=constants, signed_zeros=True)


# ---- Copies ----


@pytest.mark.parametrize("to", [1, 10, 2, 9])
@pytest.mark.parametrize(
    "shape, order",
    [
        ((2, 40, 3, 5, 7), TO_LAST),
        ((2, 3, 5, 7, 40), TO_FIRST),
        ((2, 3, 4, 4, 4), TO_LAST),
        ((3, 5, 32), [1, 0, 2]),
        ((33, 2, 65), [2, 1, 0]),
    ],
)
def test_transposition(to, shape, order):
    nodes = [
        node("Abs", "x", "a"),
        node("Cast", "a", "t", to=to),
        node("Transpose", "t", perm=order),
    ]
    assert agree(nodes, {"x": random(*shape) * 20})[-1].kernel == "cuda copy"


def test_views_of_any_rank_and_direction_are_copied():
    nodes = [
        node("Neg", "x", "a"),
        node("Slice", "a begin end axes steps", "backwards"),
        node("Reshape", "a many", "b"),
        node("Transpose", "b", "turned", perm=list(range(9, -1, -1))),
        node("Expand", "a wider", "expanded"),
    ]
    constants = {"begin": [-1], "end": [-99], "axes": [1], "steps": [-3]}
    constants |= {"many": [2] * 10, "wider": [3, 32, 32]}
    agree(nodes, {"x": random(32, 32)}, outputs="backwards turned expanded", constants=constants)


@every_float
@both_layouts
@pytest.mark.parametrize("axis", [0, 1, 2, 4])
def test_producers_write_into_a_concat(dtype, channels_last, axis):
    nodes, feed = in_layout(random(2, 8, 4, 4, 8, dtype=dtype), channels_last)
    nodes += [
        node("InstanceNormalization", "x g g", "a"),
        node("MaxPool", "a", "b", kernel_shape=[3] * 3, pads=[1] * 6),
        node("Neg", "b", "c"),
        node("Concat", "a b c", axis=axis),
    ]
    steps = agree(nodes, feed, rounding(dtype), constants={"g": random(8, dtype=dtype)})
    assert "cuda concat" not in [step.kernel for step in steps]


@every_float
@both_layouts
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [[0, 0, 2, 5, 0, 0, 9, 1], [1, 8, -1, 0, 0, 0, 3, 0]])
def test_pad(dtype, channels_last, mode, pads):
    nodes, feed = in_layout(with_specials(random(2, 16, 5, 8, dtype=dtype)), channels_last)
    nodes.append(node("Pad", "x pads value", mode=mode))
    agree(nodes, feed | {"value": np.array(7, dtype)}, constants={"pads": pads}, signed_zeros=True)


@every_float
@both_layouts
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [[1, 1, 2, 2, 2], [1, 1, 0.6, 1.7, 1]])
def test_resize(dtype, channels_last, mode, scales):
    nodes, feed = in_layout(random(1, 8, 4, 3, 8, dtype=dtype), channels_last)
    nodes.append(node("Resize", "x _ scales", mode=mode, antialias=int(mode == "linear")))
    tolerance = 0 if mode == "nearest" else rounding(dtype)
    agree(nodes, feed, tolerance, constants={"scales": f32(scales)})


# ---- Pools and norms ----

WINDOWS = {
    "2": dict(kernel_shape=[2] * 3, strides=[2] * 3),
    "1x2x2": dict(kernel_shape=[1, 2, 2], strides=[1, 2, 2]),
    "3": dict(kernel_shape=[3] * 3, pads=[1] * 6),
    "3 by 2": dict(kernel_shape=[3] * 3, strides=[2] * 3, pads=[1] * 6),
    "2 by 1": dict(kernel_shape=[2] * 3, pads=[1, 0, 1, 0, 1, 0]),
    "ceil": dict(kernel_shape=[3] * 3, strides=[2] * 3, ceil_mode=1),
    "dilated": dict(kernel_shape=[4, 2, 3], dilations=[1, 3, 2], pads=[3, 2, 0, 1, 2, 4]),
}


@every_float
@both_layouts
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("shape", [(2, 16, 6, 6, 16), (1, 3, 5, 7, 9)])
def test_pools(dtype, channels_last, window, shape):
    nodes, feed = in_layout(with_specials(random(*shape, dtype=dtype), 0.005), channels_last)
    agree([*nodes, node("MaxPool", **WINDOWS[window])], feed)
    average = node("AveragePool", count_include_pad=shape[0] - 1, **WINDOWS[window])
    agree([*nodes, average], feed, rounding(dtype))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_thread_walks_far_along_the_depth(stride):
    x = with_specials(random(2, 40, 170 * stride, 2, 8), 0.005)
    agree(node("MaxPool", kernel_shape=[3] * 3, pads=[1] * 6, strides=[stride, 1, 1]), {"x": x})


@every_float
@pytest.mark.parametrize(
    "data_format, shape",
    [
        ("NCDHW", (2, 3, 9, 40, 32)),
        ("NCDHW", (2, 3, 5, 7, 9)),
        ("NDHWC", (2, 9, 8, 8, 24)),
        ("NDHWC", (2, 9, 8, 8, 3)),
        ("NHWC", (1, 3, 3, 2072)),
        ("NHWC", (1, 3, 3, 301)),
        ("ND", (3, 5)),
    ],
)
def test_instance_norm(dtype, data_format, shape):
    channels = shape[-1] if data_format.endswith("C") else shape[1]
    feed = {"x": random(*shape, dtype=dtype), "g": random(channels), "b": random(channels, seed=1)}
    norm = node("npu.InstanceNorm", "x g b", "y mean variance", data_format=data_format)
    agree(norm, feed, rounding(dtype))


@both_layouts
def test_norms_keep_their_digits(channels_last):
    x = np.full((1, 4, 32, 64, 64), -1.7, np.float32)
    x[0, 0] = 100.1
    x[0, 1, 8:24, 16:48, 16:48] = random(16, 32, 32)
    x[0, 2] = random(32, 64, 64) + 1e4
    x[0, 3, 0, 0, 0] = 1e3
    nodes, feed = in_layout(x, channels_last)
    constants = {"g": f32([1] * 4), "b": f32([0] * 4)}
    (y,) = run(
        [*nodes, node("InstanceNormalization", "x g b")], feed, constants=constants, **DEVICE
    )
    wide = x.astype(np.float64)
    centred = wide - wide.mean((2, 3, 4), keepdims=True)
    exact = centred / np.sqrt((centred**2).mean((2, 3, 4), keepdims=True) + 1e-5)
    assert not y[0, 0].any()
    np.testing.assert_allclose(y, exact, rtol=1e-5, atol=1e-5)


@every_float
@both_layouts
@pytest.mark.parametrize("window", ["2", "1x2x2", "3"])
@pytest.mark.parametrize("shape", [(2, 24, 10, 12, 16), (1, 3, 5, 7, 9)])
@pytest.mark.parametrize("bounds", ["constants", "inputs", "all inputs"])
def test_norm_clamp_and_pool_are_one_step(dtype, channels_last, window, shape, bounds):
    x = random(*shape, dtype=dtype)
    x[0, 1, 2, 3, 4], x[0, 2, 0, 0, 0] = np.nan, np.inf
    nodes, feed = in_layout(x, channels_last)
    nodes += [
        node("InstanceNormalization", "x g b", "n"),
        node("LeakyRelu", "n", "l", alpha=0.3),
        node("Clip", "l low high", "c"),
        node("MaxPool", "c", **WINDOWS[window]),
    ]
    constants = {"g": random(shape[1], dtype=dtype), "b": random(shape[1], dtype=dtype, seed=1)}
    (constants if bounds == "constants" else feed).update(low=dtype(-0.2), high=dtype(2))
    if bounds == "all inputs":
        feed["g"] = constants.pop("g")
    feed = {name: np.asarray(value) for name, value in feed.items()}
    steps = agree(nodes, feed, rounding(dtype), constants=constants)
    assert [step.kernel for step in steps if step.kernel != "cuda copy"] == [
        "cuda instance norm and pool"
    ]


@every_float
@both_layouts
def test_group_norm_with_a_chain(dtype, channels_last):
    nodes, feed = in_layout(random(2, 24, 9, 8, dtype=dtype), channels_last)
    nodes += [
        node("GroupNormalization", "x g g", "n", num_groups=4),
        node("Sigmoid", "n", "s"),
        node("Mul", "s n", "t"),
        node("Add", "t x"),
    ]
    agree(nodes, feed, rounding(dtype), constants={"g": random(24, dtype=dtype)})


# ---- Reductions ----


@every_float
@both_layouts
@pytest.mark.parametrize("axes", [[1], [2, 3], [0, 3], [0, 1, 2, 3]])
def test_reductions(dtype, channels_last, axes):
    nodes, feed = in_layout(random(2, 5, 40, 33, dtype=dtype) / dtype(8), channels_last)
    ops = ["Sum", "Mean", "L1", "L2", "SumSquare", "Max", "Min"]
    nodes += [node(f"Reduce{op}", "x axes", op, keepdims=len(op) % 2) for op in ops]
    agree(nodes, feed, rounding(dtype), outputs=ops, constants={"axes": axes})


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("shape, axis", [((3, 9000), 1), ((3000, 5), 0), ((40, 3, 50), 1)])
def test_positions_of_ties_and_nans(op, last, shape, axis):
    x = with_specials(np.round(random(*shape)), 0.0005)
    agree(node(op, axis=axis, select_last_index=last), {"x": x})


@every_float
@both_layouts
@pytest.mark.parametrize("axis", [1, -1])
def test_softmax_and_layer_norms(dtype, channels_last, axis):
    x = random(2, 8, 5, 40, dtype=dtype)
    x[0, 0, 0, 0], x[1, 1, 1, 1] = -np.inf, np.nan
    nodes, feed = in_layout(x, channels_last)
    nodes += [
        node("Softmax", "x", "a", axis=axis),
        node("LogSoftmax", "x", "b", axis=axis),
        node("LayerNormalization", "x g g", "c", axis=axis),
        node("RMSNormalization", "x g", "d", axis=axis),
    ]
    agree(nodes, feed, rounding(dtype), outputs="a b c d", constants={"g": random(40, dtype=dtype)})


# ---- Convolutions and products ----


@every_float
@pytest.mark.parametrize(
    "op, shape, weights, attributes",
    [
        ("Conv", (2, 8, 5, 6, 7), (16, 8, 3, 3, 3), dict(pads=[1] * 6)),
        ("Conv", (1, 1, 5, 6, 7), (8, 1, 3, 3, 3), dict(pads=[1] * 6)),
        ("Conv", (1, 8, 5, 6, 7), (3, 8, 1, 1, 1), {}),
        ("Conv", (2, 6, 9, 8), (4, 3, 3, 2), dict(group=2, strides=[2, 1], dilations=[1, 2])),
        ("Conv", (2, 6, 9, 8), (4, 3, 3, 2), dict(group=2, strides=[2, 1], pads=[0, 2, 1, 0])),
        ("Conv", (2, 8, 20), (8, 1, 5), dict(group=8, pads=[2, 2])),
        ("ConvTranspose", (1, 16, 3, 4, 5), (16, 8, 2, 2, 2), dict(strides=[2] * 3)),
        (
            "ConvTranspose",
            (2, 4, 5, 4),
            (4, 3, 3, 3),
            dict(group=2, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
        ),
        (
            "ConvTranspose",
            (2, 4, 5, 4),
            (4, 3, 3, 2),
            dict(group=2, strides=[2, 3], pads=[0, 1, 2, 0], dilations=[2, 1]),
        ),
        ("ConvTranspose", (1, 2, 5), (2, 3, 2), dict(output_shape=[9])),
    ],
)
def test_convolutions(dtype, op, shape, weights, attributes):
    channels = weights[0] if op == "Conv" else weights[1] * attributes.get("group", 1)
    x = random(*shape, dtype=dtype)
    x.flat[x.size // 2] = np.nan
    operands = {"w": random(*weights, dtype=dtype), "b": random(channels, dtype=dtype)}
    nodes = [node(op, "x w b", "t", **attributes), node("Relu", "t")]
    agree(nodes, {"x": x}, rounding(dtype), constants=operands)
    agree(node(op, "x w", **attributes), {"x": x, "w": operands["w"]}, rounding(dtype))


@every_float
@pytest.mark.parametrize(
    "left, right",
    [
        ((5, 7), (7, 3)),
        ((7,), (7, 3)),
        ((2, 5, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 5, 16), (16, 8)),
        ((2, 3, 5, 7), (2, 3, 7, 1)),
        ((2, 1, 4, 1, 7), (3, 1, 7, 3)),
        ((5, 1), (2, 3, 1, 4)),
    ],
)
def test_matmul(dtype, left, right):
    feed = {"a": random(*left, dtype=dtype), "b": random(*right, dtype=dtype, seed=1)}
    agree([node("MatMul", "a b", "t"), node("Relu", "t")], feed, rounding(dtype))


@every_float
def test_products_read_views_where_they_lie(dtype):
    nodes = [
        node("Neg", "x", "t"),
        node("Transpose", "t", "q", perm=[0, 2, 1, 3]),
        node("Transpose", "t", "k", perm=[0, 2, 3, 1]),
        node("MatMul", "q k"),
    ]
    steps = agree(nodes, {"x": random(2, 5, 3, 8, dtype=dtype)}, rounding(dtype))
    assert [step.kernel for step in steps] == ["cuda map", "cuda cuBLASLt"]


@every_float
def test_libraries_get_slices_that_start_anywhere(dtype):
    nodes = [
        node("Neg", "given", "all"),
        node("Split", "all", "a b c", num_outputs=3),
        node("Conv", "b c", "d", pads=[1] * 4),
        node("MatMul", "b c", "e"),
        node("Concat", "a d e", axis=0),
    ]
    steps = agree(nodes, {"given": random(3, 1, 3, 3, dtype=dtype)}, rounding(dtype))
    assert "cuda cuDNN" in [step.kernel for step in steps]


def test_a_batch_longer_than_a_grid():
    agree(node("MatMul", "x x"), {"x": random(66000, 2, 2)}, 1e-6)


@every_float
@pytest.mark.parametrize("transposes", range(4))
def test_gemm(dtype, transposes):
    a, b = random(5, 7, dtype=dtype), random(7, 8, dtype=dtype)
    feed = {"a": a.T.copy() if transposes & 1 else a, "b": b.T.copy() if transposes & 2 else b}
    feed["c"] = random(*[(8,), (5, 1), (), (5, 8)][transposes], dtype=dtype)
    gemm = node(
        "Gemm", "a b c", transA=transposes & 1, transB=transposes >> 1, alpha=0.5, beta=-2.0
    )
    agree(gemm, feed, rounding(dtype))


@pytest.mark.parametrize(
    "op, shapes",
    [("Conv", [(1, 64, 16, 16), (64, 64, 3, 3)]), ("MatMul", [(128, 256), (256, 128)])],
)
def test_tf32_is_used_only_on_request(op, shapes):
    feed = {"x": random(*shapes[0]), "w": random(*shapes[1])}
    (exact,) = run(node(op, "x w"), {name: value.astype(float) for name, value in feed.items()})
    errors = {
        precision: np.abs(
            run(node(op, "x w"), feed, precision=precision, **DEVICE)[0] - exact
        ).max()
        / exact.std()
        for precision in ("f32", "tf32")
    }
    assert errors["f32"] < 2e-5 < errors["tf32"] < 1e-2


def test_what_the_kernels_lack_runs_on_the_cpu():
    nodes = [
        node("Relu", "x", "a"),
        node("MaxPool", "a", "b where", kernel_shape=[2, 2]),
        node("Cast", "b", "c", to=11),
        node("Concat", "where where", "d", axis=0),
    ]
    agree(
        nodes,
        {"x": random(1, 2, 5, 5, dtype=bfloat16)},
        outputs="c d",
        on_cpu=["MaxPool", "Cast", "Concat"],
    )
