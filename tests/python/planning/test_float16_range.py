"""float16 results stay in float32 while other nodes compute with them, and are rounded once."""

import numpy as np
import pytest
from onnx import TensorProto
from support import DEVICE, check, f16, f32, i64, load, make_graph, node, random, run, steps

pytestmark = pytest.mark.skipif(bool(DEVICE), reason="a GPU computes in float16")

X = f16([[300, 400], [500, 1200]])
ROOT = node("Sqrt", "t")
CONSTANTS = {"two": f16(2), "w": X, "big": f16(60000), "order": i64([1, 0]), "flat": i64([4])}
CONSTANTS |= {"image": i64([1, 1, 2, 2]), "filter": f16([[[[400]]]]), "huge": f16([60000])}


def in_float32(nodes, inputs, constants, **keywords):
    """What the same graph gives for float32 operands, rounded at the end."""

    def widen(values):
        return {k: f32(v) if v.dtype == np.float16 else v for k, v in values.items()}

    results = run(nodes, widen(inputs), constants=widen(constants), optimize=False, **keywords)
    assert all(np.isfinite(f16(result)).all() for result in results)
    return tuple(map(f16, results))


SQUARE = node("Mul", "x x", "s")
OVERFLOWING = {
    "Mul": [node("Mul", "x x", "t"), ROOT],
    "Pow": [node("Pow", "x two", "s"), node("ReduceSum", "s", "t"), ROOT],
    "Exp": [node("Sqrt", "x", "s"), node("Exp", "s", "t"), node("Log", "t")],
    "Sum": [node("Sum", "x big big", "t"), ROOT],
    "CumSum": [node("Add", "x big", "s"), node("ReduceSumSquare", "s", "t"), node("Log", "t")],
    "MatMul": [node("MatMul", "x x", "t"), ROOT],
    "weights": [node("Gemm", "x w", "t"), ROOT],
    "constants": [node("Mul", "w w", "t"), node("Div", "t x")],
    "Conv": [node("Reshape", "x image", "s"), node("Conv", "s filter", "t"), ROOT],
    "scores": [node("MatMul", "x x", "s"), node("Softmax", "s", "t"), node("MatMul", "t x")],
    "views": [SQUARE, node("Transpose", "s", "u"), node("Reshape", "u flat", "t"), ROOT],
    "selections": [
        SQUARE,
        node("Gather", "s order", "u"),
        node("Concat", "u x", "v", axis=0),
        node("Relu", "v", "r"),
        node("Identity", "r", "t"),
        ROOT,
    ],
    "segments": [
        SQUARE,
        node("Greater", "s big", "m"),
        node("Reshape", "m flat", "n"),
        node("Compress", "s n", "t"),
        ROOT,
    ],
    "Attention": [
        SQUARE,
        node("Reshape", "s image", "q"),
        node("Reshape", "x image", "k"),
        node("Attention", "q k k"),
    ],
    "norm": [SQUARE, node("LayerNormalization", "s w")],
    "scale": [
        node("Reshape", "x image", "s"),
        node("InstanceNormalization", "s huge huge", "t"),
        node("Div", "t s"),
    ],
    "alpha": [node("com.microsoft.FusedMatMul", "x w", alpha=1e-9)],
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_a_result_past_the_range_reaches_its_readers(name):
    nodes = OVERFLOWING[name]
    check(nodes, {"x": X}, in_float32(nodes, {"x": X}, CONSTANTS), 1e-3, constants=CONSTANTS)


def test_a_result_below_the_range_reaches_its_readers():
    x = f16([3e-5, 4e-5])
    nodes = [SQUARE, node("ReduceSum", "s", "t"), node("Sqrt", "t", "r"), node("Div", "x r")]
    check(nodes, {"x": x}, f16([0.6, 0.8]), 2e-3)


def test_readers_of_other_types():
    nodes = [SQUARE, node("Cast", "s", "y", to=TensorProto.FLOAT), node("ArgMax", "s", "i", axis=1)]
    check(nodes, {"x": X}, (f32(X) ** 2, i64([[1], [1]])), outputs="y i")


def test_inside_a_decomposed_operator():
    x, scale = f16(np.full((1, 1, 8), 40000)), f16(np.arange(8))
    only = node("com.microsoft.SkipSimplifiedLayerNormalization", "x x g")
    check(only, {"x": x}, scale.reshape(x.shape), 1e-3, constants={"g": scale})


@pytest.mark.parametrize("op", ["If", "Loop", "Scan"])
def test_in_a_subgraph_without_declared_types(op):
    nodes = [node("Mul", "v v", "s"), node("Sqrt", "s", "r")]
    branch = make_graph(nodes)
    only = {
        "If": node("If", "c", then_branch=branch, else_branch=branch),
        "Loop": node("Loop", "n c x", body=make_graph(nodes, "i go v", "go r")),
        "Scan": node("Scan", "x", body=make_graph(nodes, "v"), num_scan_inputs=1),
    }[op]
    inputs = {"v" if op == "If" else "x": X}
    check(only, inputs, X, constants={"c": np.array(True), "n": i64(3)})


def test_an_output_is_rounded_but_its_readers_are_not():
    check(
        [node("Mul", "x x", "t"), ROOT],
        {"x": f16([300])},
        (f16([300]), f16([np.inf])),
        outputs="y t",
    )


@pytest.mark.parametrize(
    "cast", [node("Cast", "s", "t", to=TensorProto.FLOAT16), node("CastLike", "s x", "t")]
)
def test_a_cast_rounds(cast):
    check([SQUARE, cast, ROOT], {"x": f16([3, 300])}, f16([3, np.inf]))


def test_mixed_types_are_still_refused():
    with pytest.raises(Exception, match="is float32, but must be float16"):
        run([SQUARE, node("Add", "s z", "t"), ROOT], {"x": X, "z": f32(X)})


def test_a_norm_a_clamp_and_a_pool_stay_one_step_on_float16():
    x = random(1, 4, 8, 8, 8, dtype=np.float16)
    nodes = [
        node("InstanceNormalization", "x g g", "n"),
        node("Clip", "n _ two", "c"),
        node("MaxPool", "c", kernel_shape=[2] * 3),
    ]
    (only,) = steps(nodes, {"x": x}, constants={"g": f16([1] * 4), "two": f16(2)})
    assert only.bytes < 2 * x.nbytes


@pytest.mark.parametrize("spelled_out", [False, True])
def test_a_cache_is_never_converted(spelled_out):
    past, x = random(1, 2, 500, 8, dtype=np.float16), random(1, 2, 1, 8, dtype=np.float16)
    nodes = [node("Tanh", "x", "q"), node("Concat", "past q", "present", axis=2)]
    nodes += (
        [
            node("Transpose", "present", "k", perm=[0, 1, 3, 2]),
            node("MatMul", "q k", "s"),
            node("Softmax", "s", "p"),
            node("MatMul", "p present"),
        ]
        if spelled_out
        else [node("Attention", "q present present")]
    )
    inputs, keywords = {"x": x, "past": past}, {"outputs": "y present"}
    check(nodes, inputs, in_float32(nodes, inputs, {}, **keywords), 2e-3, 2e-3, **keywords)
    assert max(step.bytes for step in steps(nodes, inputs, **keywords)) < 2.1 * past.nbytes


def test_large_weights_are_widened_for_each_kind_of_reader():
    x, w = random(3, 40, dtype=np.float16), random(40, 40, dtype=np.float16)
    nodes = [
        node("Gather", "w order", "rows"),
        node("Transpose", "w", "tied"),
        node("MatMul", "x w", "a"),
        node("MatMul", "a tied", "b"),
        node("Concat", "b rows", "c", axis=0),
        node("Einsum", "c w", equation="ij,jk->ik"),
    ]
    constants = {"w": w, "order": i64([1, 0])}
    check(nodes, {"x": x}, in_float32(nodes, {"x": x}, constants), 1e-3, 1e-3, constants=constants)
    assert load(nodes, {"x": x}, constants=constants).get_inputs()[0].type == "tensor(float16)"
