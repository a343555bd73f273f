"""Each pattern that exporters write becomes one step, unless that would change the result."""

import numpy as np
import pytest
from support import check, f32, fails, i64, node, random, run, steps


def parse(text):
    """Nodes from lines such as "y = Add a b", or "t = Transpose x perm=[1,0]"."""
    nodes = []
    for line in text.strip().replace(";", "\n").splitlines():
        output, _, op, *words = line.split()
        pairs = [word.split("=") for word in words if "=" in word]
        attributes = {
            name: np.asarray(value.strip("[]").split(","), int).squeeze().tolist()
            for name, value in pairs
        }
        nodes.append(node(op, [word for word in words if "=" not in word], output, **attributes))
    return nodes


NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "epsilon": 1e-5, "low": -3e38}
NUMBERS |= {"root2": 2**0.5, "slope": (2 / np.pi) ** 0.5, "cubic": 0.044715}
CONSTANTS = {name: f32(value) for name, value in NUMBERS.items()}
CONSTANTS |= {"last": i64([-1]), "last2": i64([1, 2]), "middle": i64([1])}
CONSTANTS |= {"groups": i64([2, 1, -1]), "ones": f32([1]), "zeros": f32([0])}
CONSTANTS |= {"split": i64([2, 3, 19, 21]), "joined": i64([6, 19, 21])}
CONSTANTS |= {"second": i64(1), "final": i64(-1), "fourth": i64(3)}


def count_steps(text, inputs, outputs="y", **constants):
    """Checks the optimised graph against the one that runs node by node."""
    options = {"constants": CONSTANTS | constants, "outputs": outputs}
    nodes = parse(text)
    check(
        nodes, inputs, tuple(run(nodes, inputs, optimize=False, **options)), 1e-5, 1e-5, **options
    )
    return len(steps(nodes, inputs, **options))


def attention_inputs(batch=(2, 3), queries=19):
    mask = random(2, 1, queries, 21)
    inputs = {
        "q": random(*batch, queries, 8),
        "k": random(*batch, 8, 21),
        "v": random(*batch, 21, 5),
    }
    inputs |= {"mask": mask, "flags": mask > 0, "blind": np.where(mask > 1.5, mask, -np.inf)}
    inputs["blind"][0, 0, 0] = -np.inf
    inputs |= {"bias": random(3, queries, 21), "heat": random(3, 1, 1)}
    return inputs


WEIGH = "; p = Softmax z; y = MatMul p v"
GUARDED = "; p = Softmax z; n = IsNaN p; w = Where n zero p; y = MatMul w v"


@pytest.mark.parametrize("queries", [1, 19])
@pytest.mark.parametrize(
    "text",
    [
        "z = MatMul q k" + WEIGH,
        "s = MatMul q k; t = Div s three; z = Add t mask" + WEIGH,
        "a = Mul q half; b = Mul half k; s = MatMul a b; z = Add mask s" + WEIGH,
        "s = MatMul q k; z = Add s blind" + WEIGH,
        "s = MatMul q k; z = Add s blind" + GUARDED,
        "s = MatMul q k; z = Where flags s low" + WEIGH,
        "s = MatMul q k; z = Where flags two s" + WEIGH,
        "z = MatMul q k; p = Softmax z; t = Transpose p perm=[0,1,3,2];"
        "u = Transpose v perm=[0,1,3,2]; w = MatMul u t; y = Transpose w perm=[0,1,3,2]",
    ],
)
def test_attention_is_fused(text, queries):
    assert count_steps(text, attention_inputs(queries=queries)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "s = MatMul q k; b = Add s bias; z = Where flags low b" + WEIGH,
        "s = MatMul q k; b = Where flags s two; z = Add blind b" + GUARDED,
        "s = MatMul q k; z = Mul heat s" + WEIGH,
        "s = MatMul q k; a = Mul s heat; b = Add a bias; c = Add b mask; z = Add c mask" + WEIGH,
    ],
)
def test_attention_with_a_bias_or_a_temperature(text):
    assert count_steps(text, attention_inputs()) == 1
    assert count_steps(text, attention_inputs(queries=1)) >= 3


def test_attention_with_a_mask_for_each_window():
    text = "s = MatMul q k; a = Add s bias; b = Reshape a by_window; c = Add b shifts;"
    text += "z = Reshape c by_head" + WEIGH
    shapes = {"by_window": i64([2, 2, 3, 19, 21]), "by_head": i64([4, 3, 19, 21])}
    inputs = attention_inputs((4, 3)) | {"shifts": random(1, 2, 1, 19, 21)}
    assert count_steps(text, inputs, **shapes) == 1


@pytest.mark.parametrize("spoiled", ["q", "k", "v", "mask"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("ending", [WEIGH, GUARDED])
def test_attention_spreads_what_is_not_finite_as_its_nodes_do(spoiled, value, ending):
    inputs = attention_inputs()
    inputs[spoiled][1, 0, 3, 2] = value
    inputs["v"][1, 0, 7, 4] = value
    assert count_steps("s = MatMul q k; z = Add s mask" + ending, inputs) == 1


@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min, -1e30, -1e4])
@pytest.mark.parametrize(
    ("spoiled", "value"),
    [("q", 0), ("q", np.nan), ("k", np.nan), ("v", np.inf), ("k", 3e31), ("mask", np.nan)],
)
def test_attention_skips_hidden_keys_only_where_that_cannot_show(low, spoiled, value):
    distances = np.arange(200) - np.arange(100)[:, None]
    mask = f32(np.where((distances > 40) & (distances < 70), 0, low))
    mask[60] = low
    inputs = {"q": random(100, 8), "k": random(8, 200), "v": random(200, 5), "mask": mask}
    inputs[spoiled][(3, 2) if spoiled in "qv" else (3, 199)] = value
    if low == -1e4:
        mask[60, 0] = 0
    assert count_steps("s = MatMul q k; z = Add s mask" + WEIGH, inputs) == 1


BLOCK = "a = MatMul x w; b = Add a x; n = LayerNormalization b scale; h = MatMul n w; r = Tanh h;"
BLOCK += "c = Add r b; d = Mul c places;"


@pytest.mark.parametrize(
    ("ending", "outputs", "rows"),
    [
        ("y = Gather d second axis=1", "y", 2),
        ("y = Gather d final axis=0", "y", 9),
        ("y = Slice d middle fifth middle", "y", 8),
        ("s = Slice d middle fifth middle; t = Gather s second axis=1; y = Neg t", "y", 8),
        ("s = Slice d middle fifth middle; y = Mul s s", "y s", 8),
        ("y = Gather d second axis=2", "y", 18),
        ("y = Gather d second axis=1", "y n", 18),
        ("y = Slice d middle fifth middle by_two", "y", 18),
        ("s = Gather d second axis=1; t = Gather d final axis=1; y = Add s t", "y", 18),
    ],
)
def test_only_the_rows_that_are_read_are_computed(ending, outputs, rows):
    constants = {"w": random(16, 16) / 4, "scale": random(16), "places": random(9, 1)}
    constants |= {"fifth": i64([5]), "by_two": i64([2])}
    inputs = {"x": random(2, 9, 16)}
    count_steps(BLOCK + ending, inputs, outputs, **constants)
    ran = steps(parse(BLOCK + ending), inputs, outputs=outputs, constants=CONSTANTS | constants)
    assert next(step.flops for step in ran if step.flops) == 2 * rows * 16 * 16


def test_only_the_rows_that_are_read_are_multiplied_as_integers():
    text = (
        "s = MatMulInteger x w point; f = Cast s to=1; m = Mul f half; y = Gather m second axis=1"
    )
    constants = {"w": random(16, 8, dtype=np.int8), "point": np.uint8(3)}
    inputs = {"x": random(2, 9, 16, dtype=np.uint8)}
    count_steps(text, inputs, **constants)
    ran = steps(parse(text), inputs, constants=CONSTANTS | constants)
    assert sum(step.flops for step in ran) == 2 * 2 * 16 * 8


def test_gathers_of_one_known_index_are_views():
    text = "t = Neg x; a = Gather t second axis=1; b = Gather t final axis=-2; y = Add a b"
    assert count_steps(text, {"x": random(4, 3, 5)}) == 2
    nodes = parse(text.replace("second", "fourth"))
    fails("out of range", nodes, {"x": random(4, 3, 5)}, constants=CONSTANTS)


@pytest.mark.parametrize(
    ("change", "is_lookup"),
    [
        ({}, True),
        ({"numbers": np.arange(6).reshape(1, 1, 1, 6)}, True),
        ({"numbers": i64([0, 1, 2, 3, 5, 4])}, False),
        ({"shape": i64([2, -1, 6])}, False),
        ({"weights": np.where(np.eye(6, 5) > 0, np.inf, random(6, 5))}, False),
        ({"weights": np.where(np.eye(6, 5) > 0, np.nan, random(6, 5))}, False),
    ],
)
def test_a_one_hot_product_is_a_lookup(change, is_lookup):
    text = "c = Reshape x shape; e = Equal c numbers; h = Cast e to=1; y = MatMul h weights"
    constants = {
        "shape": i64([2, -1, 1]),
        "numbers": np.arange(6),
        "weights": random(6, 5),
    } | change
    inputs = {"x": i64([0, 5, 3, 3, -1, -6, 6, 7, 2**63 - 1, -(2**63), 1, 2])}
    count_steps(text, inputs, **constants)
    kernels = [step.kernel for step in steps(parse(text), inputs, constants=constants)]
    assert ("Gather" in kernels) == is_lookup


def test_attention_with_joined_heads_or_shared_keys():
    text = "s = MatMul q k; a = Reshape s split; b = Add a mask; z = Reshape b joined" + WEIGH
    assert count_steps(text, attention_inputs((6,))) == 1
    text = "s = MatMul q k; a = Reshape s split; z = Where flags low a; w = Softmax z;"
    assert count_steps(text + "p = Reshape w joined; y = MatMul p v", attention_inputs((6,))) == 1
    inputs = attention_inputs() | {"k": random(8, 21), "v": random(2, 1, 21, 5)}
    assert count_steps("z = MatMul q k" + WEIGH, inputs) == 1


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        ("z = MatMul q k" + WEIGH, "y p"),
        ("z = MatMul q k" + WEIGH, "y z"),
        ("z = MatMul q k; p = Softmax z axis=2; y = MatMul p v", "y"),
        ("s = MatMul q k; z = Add s s" + WEIGH, "y"),
        ("s = MatMul q k; z = Where flags s mask" + WEIGH, "y"),
        ("s = MatMul q k; z = Div two s" + WEIGH, "y"),
        ("z = MatMul q k" + GUARDED.replace("zero", "one"), "y"),
    ],
)
def test_what_is_not_attention_stays(text, outputs):
    assert count_steps(text, attention_inputs(), outputs) >= 3


CENTRE = "m = ReduceMean x last; d = Sub x m; "
ROOT = "s = Pow d two; v = ReduceMean s last; e = Add v epsilon; r = Sqrt e; "
LAYER_NORM = CENTRE + ROOT + "u = Div d r; g = Mul u scale; y = Add g bias"
NORM_INPUTS = {"x": random(2, 5, 40), "scale": random(40), "bias": random(40, seed=1)}


@pytest.mark.parametrize(
    "text",
    [
        LAYER_NORM,
        LAYER_NORM.replace("last", "last2"),
        LAYER_NORM.replace("Pow d two", "Mul d d").replace("u = Div d", "c = Sub x m; u = Div c"),
        CENTRE + ROOT + "y = Div d r",
        "d = Identity x; " + ROOT + "i = Div one r; u = Mul d i; y = Mul scale u",
        "d = Identity x; " + ROOT + "i = Reciprocal r; y = Mul i d",
    ],
)
def test_layer_norms_are_fused(text):
    assert count_steps(text, NORM_INPUTS) == 1
    parameters = {name: NORM_INPUTS[name] for name in ("scale", "bias")}
    assert count_steps(text, {"x": NORM_INPUTS["x"]}, **parameters) == 1
    count_steps(text, {"x": random(2, 5, 1)}, **parameters)


def test_a_layer_norm_with_constant_parameters_is_found_at_load():
    constants = CONSTANTS | {name: NORM_INPUTS[name] for name in ("scale", "bias")}
    (step,) = steps(parse(LAYER_NORM), {"x": NORM_INPUTS["x"]}, constants=constants)
    assert step.op == "LayerNormalization"


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (LAYER_NORM, "y v"),
        (LAYER_NORM, "y d"),
        (LAYER_NORM, "y u"),
        (LAYER_NORM.replace("x last", "x middle"), "y"),
        (LAYER_NORM.replace("Div d r", "Div x r"), "y"),
        (LAYER_NORM.replace("Div d r", "Div r d"), "y"),
        (LAYER_NORM.replace("Pow d two", "Pow d zero"), "y"),
    ],
)
def test_what_is_not_a_layer_norm_stays(text, outputs):
    assert count_steps(text, NORM_INPUTS, outputs) > 1
    parameters = {name: NORM_INPUTS[name] for name in ("scale", "bias")}
    assert count_steps(text, {"x": NORM_INPUTS["x"]}, outputs, **parameters) > 1


@pytest.mark.parametrize("start", ["x = Identity given; ", "x = Transpose given perm=[0,2,1]; "])
def test_a_norm_by_channel_takes_in_the_chain_after_it(start):
    inputs = {"given": random(1, 20, 20), "scale": random(1, 20, 1), "bias": random(20, 1)}
    text = start + LAYER_NORM + "; a = Mul y bias; z = Sin a; out = ReduceSum z"
    assert count_steps(text, inputs, "out") == 2


def test_group_norm_is_fused():
    text = "g = Reshape x groups; n = InstanceNormalization g ones zeros; u = Reshape n split; "
    text += "s = Mul u scale; y = Add s bias"
    inputs = {"x": random(2, 3, 19, 21), "scale": random(3, 1, 1), "bias": random(1, 3, 1, 1)}
    assert count_steps(text, inputs) == 1
    assert count_steps(text, inputs, "u") == 1
    count_steps(text, inputs, "y n")
    count_steps(text.replace("ones zeros", "ones ones"), inputs)


ERF = "a = Div x root2; b = Erf a; c = Add b one; "
TANH = "e = Add x d; a = Mul e slope; b = Tanh a; c = Add one b; "


@pytest.mark.parametrize(
    ("text", "approximation"),
    [
        (ERF + "t = Mul x c; y = Mul t half", "none"),
        (ERF + "t = Mul c half; y = Mul x t", "none"),
        ("p = Pow x three; d = Mul p cubic; " + TANH + "h = Mul x half; y = Mul h c", "tanh"),
        (
            "p = Mul x x; q = Mul x p; d = Mul cubic q; " + TANH + "t = Mul x c; y = Mul half t",
            "tanh",
        ),
    ],
)
def test_gelu_is_fused(text, approximation):
    """Either way it is one step, but only the single function has the operator's very bits."""
    inputs = {"x": random(1000) * 3}
    assert count_steps(text, inputs) == 1
    fused = run(parse(text), inputs, constants=CONSTANTS)[0]
    np.testing.assert_array_equal(fused, run(node("Gelu", approximate=approximation), inputs)[0])
    count_steps(text, inputs, "y c")
    for name in ("half", "one", "root2", "cubic", "slope"):
        count_steps(text.replace(name, "two"), inputs)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("shape", "number_shape"), [((300,), ()), ((300,), (1, 1)), ((), (1,))])
def test_gelu_is_found_at_load_whatever_the_shapes(dtype, shape, number_shape):
    nodes = parse(ERF + "t = Mul x c; y = Mul t half")
    constants = {
        name: np.full(number_shape, value, dtype)
        for name, value in NUMBERS.items()
        if name != "low"
    }
    inputs = {"x": random(*shape, dtype=dtype)}
    (expected,) = run(node("Gelu"), inputs)
    check(nodes, inputs, expected * constants["one"], 2e-3, 2e-3, constants=constants)
    assert "Gelu" in [step.op for step in steps(nodes, inputs, constants=constants)]
