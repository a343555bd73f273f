"""Computing only the outputs that are asked for."""

import itertools

import numpy as np
import onnxrun
import pytest
from support import assert_same, load, node, random

NODES = [
    node("Exp", "x", "a"),
    node("NonZero", "x", "where"),
    node("Neg", "a", "b"),
    node("Split", "b", "left right", num_outputs=2),
    node("Size", "where", "count"),
    node("Add", "right right", "c"),
]
OUTPUTS = ["a", "b", "left", "count", "c", "x", "k"]
X = random(6)


def open_session(**options):
    return load(NODES, {"x": X}, outputs=OUTPUTS, constants={"k": random(2)}, **options)


@pytest.mark.parametrize("optimize", [True, False])
def test_every_selection_gives_the_values_of_a_whole_run(optimize):
    session = open_session(optimize=optimize)
    whole = dict(zip(OUTPUTS, session.run(None, {"x": X})))
    for count in range(1, len(OUTPUTS) + 1):
        for names in itertools.combinations(OUTPUTS, count):
            for _ in range(2):
                assert_same(session.run(names, {"x": X}), [whole[name] for name in names])


def test_other_nodes_do_not_run():
    session = open_session(profile=True, optimize=False)
    for names, ops in ((["a"], ["Exp"]), (["count"], ["NonZero", "Size"]), (["x"], [])):
        session.run(names, {"x": X})
        assert [step.op for step in session.get_profile().steps] == ops


def test_an_output_that_is_left_out_can_be_fused_away():
    session = open_session(profile=True)
    session.run(["b"], {"x": X})
    assert [step.op for step in session.get_profile().steps] == ["Exp + Neg"]


def test_a_branch_that_would_fail_is_left_alone():
    feed = {"x": X, "shape": np.array([4, 4])}
    session = load([node("Reshape", "x shape", "bad"), node("Neg")], feed, outputs="bad y")
    assert_same(session.run(["y"], feed), [-X])
    with pytest.raises(onnxrun.InvalidInput, match="Reshape"):
        session.run(None, feed)
    assert_same(session.run(["y"], feed), [-X])
