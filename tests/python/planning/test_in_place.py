"""An output may take over the memory of an input that nothing else needs, and of no other."""

import numpy as np
import onnxrun
import pytest
from support import DEVICE, assert_same, check, i64, load, make_graph, node, random, run

pytestmark = pytest.mark.skipif(bool(DEVICE), reason="only the CPU works in place")

X = random(4, 40, 50)
CONSTANTS = {
    "rows": i64([[1], [3]]),
    "places": i64(np.ones((1, 40, 50))),
    "starts": i64([0, 1, 2, 3]),
}
CONSTANTS |= {"two": random(2, 40, 50), "one": random(1, 40, 50), "step": random(4, 1, 50)}
STEPS = {
    "map": node("Neg", "a", "b"),
    "ScatterND": node("ScatterND", "a rows two", "b", reduction="add"),
    "ScatterElements": node("ScatterElements", "a places one", "b"),
    "TensorScatter": node("TensorScatter", "a step starts", "b"),
}


def apply(name, a):
    b = -a if name == "map" else a.copy()
    if name == "ScatterND":
        b[[1, 3]] += CONSTANTS["two"]
    elif name == "ScatterElements":
        b[1] = CONSTANTS["one"][0]
    elif name == "TensorScatter":
        b[range(4), range(4)] = CONSTANTS["step"][:, 0]
    return b


def flipped(source, result):
    """A step that can neither be fused nor work in place."""
    return node("ReverseSequence", f"{source} lengths", result, batch_axis=0, time_axis=1)


CONSTANTS["lengths"] = i64([40] * 4)


def arena_bytes(nodes, **keywords):
    session = load(nodes, {"x": X}, constants=CONSTANTS, profile=True, **keywords)
    session.run(None, {"x": X})
    return session.get_profile().arena_bytes


@pytest.mark.parametrize("name", STEPS)
def test_a_dead_input_is_reused(name):
    nodes = [flipped("x", "a"), STEPS[name], flipped("b", "y")]
    check(nodes, {"x": X}, apply(name, X[:, ::-1])[:, ::-1], constants=CONSTANTS)
    assert arena_bytes(nodes) == X.nbytes
    check(nodes[:2], {"x": X}, apply(name, X[:, ::-1]), constants=CONSTANTS)
    assert arena_bytes(nodes[:2]) == 0


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("between", [[], [node("NonZero", "x", "cut")]], ids=["joined", "apart"])
@pytest.mark.parametrize(
    "reader", [node("Identity", "a", "c"), node("Reshape", "a shape", "c"), node("Abs", "a", "c")]
)
def test_an_input_that_is_needed_survives(name, between, reader):
    a, constants = X[:, ::-1], CONSTANTS | {"shape": i64(X.shape)}
    expected = (apply(name, a), abs(a) if reader.op_type == "Abs" else a)
    expected += (i64(np.nonzero(X)),) * len(between)
    for last in ([reader, STEPS[name]], [STEPS[name], reader]):
        nodes, outputs = [flipped("x", "a"), *between, *last], "b c" + " cut" * len(between)
        check(nodes, {"x": X}, expected, constants=constants, outputs=outputs)


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("kind", ["input", "default", "carried weight", "earlier output"])
def test_the_callers_input_and_the_weights_are_never_written(name, kind):
    given = X.copy()
    loop = node("Loop", "n _ x", "b", body=make_graph(STEPS[name], "i go a", "go b"))
    constants = CONSTANTS | {"n": i64(1), "x": X}
    if kind == "carried weight":
        session, feed = load(loop, constants=constants), {}
    elif kind == "default":
        session, feed = load(STEPS[name], {"a": X}, constants=constants | {"a": X}), {}
    else:
        session, feed = load(STEPS[name], {"a": X}, constants=CONSTANTS), {"a": given}
    if kind == "earlier output":
        feed["a"] = session.run(None, feed)[0]
        given = feed["a"].copy()
    for _ in range(3):
        assert_same(session.run(None, feed), [apply(name, given if feed else X)])
    assert_same(feed.get("a", X), given if kind == "earlier output" else X)


def test_an_input_that_is_also_read_in_another_order_survives():
    x = random(60, 60)
    nodes = [node("Hardmax", "x", "h"), node("CumSum", "h axis", "a"), node("Transpose", "a", "t")]
    a = np.cumsum(np.eye(60, dtype=np.float32)[x.argmax(1)], 0)
    constants = {"axis": i64(0), "backwards": i64(np.arange(60)[::-1, None])}
    check([*nodes, node("Sub", "a t")], {"x": x}, a - a.T, constants=constants)
    check([*nodes, node("ScatterND", "a backwards a")], {"x": x}, a[::-1], constants=constants)


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_updates_what_it_carries_in_place(name):
    """Past the first iteration it allocates no second copy, for which the limit has no room."""
    body = make_graph(STEPS[name], "i go a", "go b")
    nodes = [node("Loop", "n _ x", body=body)]
    expected = X
    for _ in range(5):
        expected = apply(name, expected)
    check(nodes, {"x": X}, expected, constants=CONSTANTS | {"n": i64(5)})

    large = np.zeros(
        (1 << 12, 40, 50) if name != "TensorScatter" else (4, 40 << 10, 50), np.float32
    )
    feed = {"x": large}
    keywords = {"constants": CONSTANTS | {"n": i64(5)}, "memory_limit": large.nbytes * 3 // 2}
    run(nodes, feed, **keywords)
    with pytest.raises(onnxrun.Error, match="out of memory"):
        run(nodes, feed, separate_allocations=True, **keywords)
