"""RNN, GRU and LSTM against the specification's equations in float64."""

import numpy as np
import pytest
from support import bfloat16, check, check_op, f32, fails_op, i32, node, random, steps

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Affine": lambda x, a=1, b=0: a * x + b,
    "LeakyRelu": lambda x, a=0.01: np.where(x >= 0, x, a * x),
    "ThresholdedRelu": lambda x, a=1: np.where(x > a, x, 0),
    "ScaledTanh": lambda x, a=1, b=1: a * np.tanh(b * x),
    "HardSigmoid": lambda x, a=0.2, b=0.5: np.clip(a * x + b, 0, 1),
    "Elu": lambda x, a=1: np.where(x >= 0, x, a * np.expm1(x)),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}
USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def advance(op, functions, given, own, h, c, r, rb, p, attributes):
    """One step. `given` and `own` are the gates' sums from the input and from the state."""
    bound = attributes.get("clip", np.inf)
    f, g = (lambda x, f=f: f(np.clip(x, -bound, bound)) for f in (functions * 2)[:2])
    if op == "RNN":
        return f(given[0] + own[0]), c
    if op == "GRU":
        update, reset = f(given[0] + own[0]), f(given[1] + own[1])
        linear = attributes.get("linear_before_reset")
        candidate = g(given[2] + (reset * own[2] if linear else r[2] @ (reset * h) + rb[2]))
        return (1 - update) * candidate + update * h, c
    sums = given + own
    admit = f(sums[0] + p[0] * c)
    keep = 1 - admit if attributes.get("input_forget") else f(sums[2] + p[2] * c)
    c = keep * c + admit * g(sums[3])
    return f(sums[1] + p[1] * c) * functions[2](c), c


def specification(op, inputs, functions, attributes):
    x, w, r, b, lengths, h, c, p = (None if a is None else a.astype(np.float64) for a in inputs)
    (length, batch, _), (directions, _, units) = x.shape, r.shape
    h, c = (np.zeros((directions, batch, units)) if s is None else s for s in (h, c))
    y = np.zeros((length, directions, batch, units))
    for d, row in np.ndindex(directions, batch):
        wd, rd = (m[d].reshape(GATES[op], units, m.shape[2]) for m in (w, r))
        wb, rb = np.zeros((2, GATES[op], 1)) if b is None else b[d].reshape(2, GATES[op], units)
        pd = np.zeros(3) if p is None else p[d].reshape(3, units)
        times = range(length if lengths is None else int(lengths[row]))
        for t in reversed(times) if d or attributes.get("direction") == "reverse" else times:
            sums = wd @ x[t, row] + wb, rd @ h[d, row] + rb
            state = advance(op, functions[d], *sums, h[d, row], c[d, row], rd, rb, pd, attributes)
            h[d, row], c[d, row] = state
            y[t, d, row] = state[0]
    return [y, h, c][: 3 if op == "LSTM" else 2]


def operands(op, sizes, directions=1, dtype=np.float32, lengths=None):
    length, batch, features, units = sizes
    sums = GATES[op] * units
    scaled = [((directions, sums, depth), max(depth, 1) ** -0.5) for depth in (features, units)]
    state = (directions, batch, units)
    shapes = [((length, batch, features), 1), *scaled, ((directions, 2 * sums), 0.3)]
    shapes += [(state, 1), (state, 1), ((directions, 3 * units), 0.5)]
    arrays = [(random(*s, seed=i) * k).astype(dtype) for i, (s, k) in enumerate(shapes)]
    arrays.insert(4, None if lengths is None else i32(lengths))
    return arrays if op == "LSTM" else arrays[:6] + [None, None]


def check_recurrent(op, inputs, functions=None, tolerance=2e-5, constant=(1, 2, 3), **attributes):
    functions = functions or [[ACTIVATIONS[name] for name in USUAL[op]]] * 2
    expected = [a.astype(inputs[0].dtype) for a in specification(op, inputs, functions, attributes)]
    if attributes.get("layout"):
        flip = [0, 5, 6]
        inputs = [
            a.swapaxes(0, 1) if i in flip and a is not None else a for i, a in enumerate(inputs)
        ]
        expected = [expected[0].transpose(2, 0, 1, 3), *(a.swapaxes(0, 1) for a in expected[1:])]
    inputs = inputs if op == "LSTM" else inputs[:6]
    check_op(op, inputs, tuple(expected), tolerance, tolerance, constant=constant, **attributes)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("layout", [0, 1])
def test_directions_layouts_and_lengths(op, direction, layout):
    inputs = operands(op, (6, 4, 5, 19), 1 + (direction == "bidirectional"), lengths=[6, 0, 1, 4])
    check_recurrent(op, inputs, direction=direction, layout=layout, hidden_size=19)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    "sizes",
    [(130, 1, 40, 64), (3, 70, 8, 16), (4, 2, 33, 250), (3, 1, 2, 400), (0, 2, 3, 4), (2, 2, 0, 4)],
    ids=["chunks", "walks", "slices", "shared steps", "no steps", "no features"],
)
def test_sizes(op, sizes):
    check_recurrent(op, operands(op, sizes))


@pytest.mark.parametrize(("op", "attributes"), [("LSTM", {}), ("GRU", {"linear_before_reset": 1})])
@pytest.mark.parametrize("sizes", [(2, 1, 800, 150), (9, 2, 200, 150), (3, 11, 200, 250)])
def test_matrices_that_are_large_enough_for_paired_products(op, attributes, sizes):
    inputs = operands(op, sizes, 2)
    inputs[0][0, 0, 1:] = 0  # a row that has to be multiplied plainly
    check_recurrent(op, inputs, direction="bidirectional", **attributes)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    "dtype, tolerance", [(np.float64, 1e-12), (np.float16, 1e-3), (bfloat16, 8e-3)]
)
def test_types(op, dtype, tolerance):
    check_recurrent(op, operands(op, (4, 2, 5, 9), dtype=dtype), tolerance=tolerance)


@pytest.mark.parametrize("op", GATES)
def test_weights_that_are_inputs_and_no_optional_ones(op):
    check_recurrent(op, operands(op, (4, 2, 5, 37))[:3] + [None] * 5, constant=())


@pytest.mark.parametrize(
    "op, attributes",
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.5}),
        ("RNN", {"clip": 0.5, "activations": ["tanh", "tanh"]}),
    ],
)
def test_attributes(op, attributes):
    check_recurrent(op, operands(op, (5, 3, 4, 20)), **attributes)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_in_every_role(name):
    functions = [[ACTIVATIONS[name]] * 3]
    inputs = operands("LSTM", (2, 2, 3, 5))
    check_recurrent("LSTM", inputs, functions, activations=[name] * 3, clip=2.0)


def test_activations_take_only_the_parameters_that_they_use():
    def bound(name, *parameters):
        return lambda x: ACTIVATIONS[name](x, *parameters)

    check_recurrent(
        "GRU",
        operands("GRU", (3, 2, 3, 5), 2),
        [
            [bound("Sigmoid"), bound("LeakyRelu", 0.25)],
            [bound("HardSigmoid", 0.125, 0.375), bound("ScaledTanh", 2, 0.5)],
        ],
        direction="bidirectional",
        activations=["Sigmoid", "LeakyRelu", "HardSigmoid", "ScaledTanh"],
        activation_alpha=[0.25, 0.125, 2.0],
        activation_beta=[0.375, 0.5],
    )


def test_only_the_last_state_is_wanted():
    x, w, r = inputs = operands("LSTM", (3, 2, 3, 5))[:3]
    functions = [[ACTIVATIONS[name] for name in USUAL["LSTM"]]]
    cell = specification("LSTM", inputs + [None] * 5, functions, {})[2]
    lstm = node("LSTM", "x w r", "_ _ c")
    check(lstm, {"x": x}, f32(cell), atol=1e-5, constants={"w": w, "r": r})


def test_threads_share_the_steps_of_a_large_cell():
    x, w, r = operands("LSTM", (2, 1, 4, 256))[:3]
    (step,) = steps(node("LSTM", "x w r"), {"x": x}, constants={"w": w, "r": r}, threads=2)
    assert step.kernel == "shared steps"


@pytest.mark.parametrize(
    "message, index, value, attributes",
    [
        ("sequence_lens holds 4", 4, i32([4, 1]), {}),
        ("sequence_lens holds -1", 4, i32([1, -1]), {}),
        (r"must have shape \[1, 20, 3\]", 1, random(1, 20, 4), {}),
        (r"must have shape \[1, 40\]", 3, random(1, 20), {}),
        (r"must have shape \[1, 2, 5\]", 6, random(1, 1, 5), {}),
        ("hidden_size is 6", 4, None, {"hidden_size": 6}),
        ("'Swish' is not a known", 4, None, {"activations": ["Swish"] * 3}),
        ("must have 3", 4, None, {"activations": ["Tanh"]}),
        ("clip is -1", 4, None, {"clip": -1.0}),
        ("layout is 2", 4, None, {"layout": 2}),
    ],
)
def test_refusals(message, index, value, attributes):
    inputs = operands("LSTM", (3, 2, 3, 5))
    inputs[index] = value
    fails_op(message, "LSTM", inputs, constant=(1, 2), **attributes)


def test_a_closed_update_gate_keeps_a_tiny_state():
    """With z = 1 the candidate has no weight, so its size must not round the state."""
    units = 20
    state = f32(np.geomspace(1e-12, 1, units)).reshape(1, 1, units)
    biases = np.zeros((1, 6 * units), np.float32)
    biases[0, :units], biases[0, 2 * units : 3 * units] = 100, 1
    weights = [np.zeros((1, 3 * units, depth), np.float32) for depth in (2, units)]
    inputs = [random(3, 1, 2), *weights, biases, i32([3]), state]
    check_op("GRU", inputs, (np.broadcast_to(state, (3, 1, 1, units)), state), 1e-6, 0)
