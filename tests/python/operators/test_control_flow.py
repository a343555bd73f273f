"""If, Loop and Scan, sequences and optionals."""

import threading

import numpy as np
import onnxrun
import pytest
from onnx import helper
from support import check, check_op, f32, fails, fails_op, i32, i64, load, make_graph, node, random

X = f32([-1, 2])
A, B, C = f32([1]), f32([2, 3]), f32([4, 5, 6])


@pytest.mark.parametrize(("c", "d"), [(True, True), (True, False), (False, True)])
def test_nested_branches_capture_values_and_constants(c, d):
    inner = node(
        "If",
        "d",
        "inner",
        then_branch=make_graph(node("Mul", "late w", "z")),
        else_branch=make_graph([], outputs="x"),
    )
    other = make_graph(node("Concat", "w x", "z", axis=0), constants={"x": f32([7])})
    nodes = [node("If", "c", then_branch=make_graph(inner), else_branch=other)]
    nodes.append(node("Neg", "x", "late"))
    expected = (-3 * X if d else X) if c else f32([3, 7])
    check(nodes, {"c": c, "d": d, "x": X}, expected, outputs="y", constants={"w": f32([3])})


def test_bad_ifs():
    branch = make_graph([], outputs="x")
    choice = node("If", "c", then_branch=branch, else_branch=make_graph([], outputs="x x"))
    fails("one bool", choice, {"c": [True, True], "x": X})
    fails("else_branch has 0 inputs and 2 outputs", choice, {"c": False, "x": X})
    itself = make_graph([], outputs="y")
    fails("cycle", node("If", "c", then_branch=itself, else_branch=branch), {"c": True, "x": X})


def counting_body():
    """Adds x to the total while the iteration is below `stop`; stacks both."""
    nodes = [node("Add", "total x", "sum"), node("Less", "i stop", "more")]
    body = make_graph(nodes, "i c total", "more sum sum i")
    body.output[2].type.CopyFrom(helper.make_tensor_type_proto(1, [2]))
    body.output[3].type.CopyFrom(helper.make_tensor_type_proto(7, []))
    return body


@pytest.mark.parametrize(
    ("inputs", "trips", "going", "count"),
    [
        ("n c x", 3, True, 3),
        ("n c x", 2**62, True, 41),
        ("_ c x", 0, True, 41),
        ("n _ x", 17, True, 17),
        ("n c x", 0, True, 0),
        ("n c x", -5, True, 0),
        ("n c x", 9, False, 0),
    ],
)
def test_loop(inputs, trips, going, count):
    loop = node("Loop", inputs, "last sums numbers", body=counting_body())
    sums = f32(np.arange(2, count + 2)[:, None] * X)
    feed = {"n": trips, "c": going, "x": X, "stop": 40}
    check(loop, feed, ((count + 1) * X, sums, np.arange(count)))


def test_carried_values_may_swap_and_change_shape():
    body = make_graph(node("Concat", "a b", "ab", axis=0), "i c a b p", "c b ab i")
    loop = node("Loop", "n _ a0 b0 n", "x y z", body=body)
    check(loop, {"n": 2, "a0": A, "b0": B}, (f32([1, 2, 3]), f32([2, 3, 1, 2, 3]), i64(1)))


def test_bad_loops():
    body = make_graph(node("Concat", "a a", "b", axis=0), "i c a", "c b b")
    fails("cannot be stacked", node("Loop", "n _ x", "y z", body=body), {"n": 2, "x": X})
    fails("but needs 3 and 2", node("Loop", "n _ x", body=body), {"n": 2, "x": X})
    body = make_graph([], "i c a", "a a")
    fails("one bool", node("Loop", "n _ x", body=body), {"n": 2, "x": X})


def test_an_endless_loop_can_be_cancelled():
    session = load(node("Loop", "n _ x", body=make_graph([], "i c a", "c a")), {"n": 0, "x": X})
    finished = threading.Event()

    def cancel():
        while not finished.wait(0.01):
            session.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        with pytest.raises(onnxrun.Cancelled):
            session.run(None, {"n": i64(2**62), "x": X})
    finally:
        finished.set()
        canceller.join()
    assert session.run(None, {"n": i64(2), "x": X})[0].tolist() == X.tolist()


RUNNING_SUM = make_graph(node("Add", "s item", "t"), "s item", "t t")


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("output_axis", [0, 1, -1])
@pytest.mark.parametrize(("backwards", "prepends"), [(0, 0), (1, 0), (0, 1)])
def test_scan(axis, output_axis, backwards, prepends):
    x = random(2, 3, 4, dtype=np.int32)
    sums = np.cumsum(np.moveaxis(x, axis, 0)[:: 1 - 2 * backwards], 0, np.int32)
    scan = node(
        "Scan",
        "s0 x",
        "last all",
        body=RUNNING_SUM,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[backwards],
        scan_output_axes=[output_axis],
        scan_output_directions=[prepends],
    )
    stacked = np.moveaxis(sums[:: 1 - 2 * prepends], 0, output_axis)
    check(scan, {"s0": 0 * sums[0], "x": x}, (sums[-1], stacked))


def test_empty_and_bad_scans():
    body = make_graph(node("Add", "s item", "t"), "s item", "t t")
    body.output[1].type.CopyFrom(helper.make_tensor_type_proto(1, [2]))
    feed = {"s0": X, "x": random(0, 2)}
    check(node("Scan", "s0 x", "y z", body=body, num_scan_inputs=1), feed, (X, random(0, 2)))
    fails("lengths 2 and 0", node("Scan", "s0 x", "y z", body=body, num_scan_inputs=2), feed)
    fails("num_scan_inputs is 3", node("Scan", "s0 x", "y z", body=body, num_scan_inputs=3), feed)


def test_scan_of_opset_8_with_lengths_directions_and_a_capture():
    body = make_graph([node("Mul", "item k", "u"), node("Add", "s u", "t")], "s item", "t t")
    scan = node("Scan", "n s0 x", "y z", body=body, num_scan_inputs=1, directions=[1])
    feed = {"n": [3, 2], "s0": f32([0, 100]), "x": f32([[1, 2, 3], [4, 5, 6]]), "k": 2.0}
    check(scan, feed, (f32([12, 118]), f32([[6, 10, 12], [110, 118, 0]])), opset=8)


@pytest.mark.parametrize("position", [None, -2, -1, 0, 1, 2])
def test_sequence_insert(position):
    expected = [A, B]
    expected.insert(2 if position is None else position, C)
    check_op("SequenceInsert", [[A, B], C, position], expected)


def test_sequences_that_share_a_start_stay_apart():
    nodes = [node("SequenceEmpty", "", "s0")]
    nodes += [node("SequenceInsert", f"s{i} a", f"s{i + 1}") for i in range(3)]
    nodes += [node("SequenceInsert", "s3 b", "p"), node("SequenceInsert", "s3 c", "q")]
    expected = ([A] * 3, [A] * 3 + [B], [A] * 3 + [C])
    check(nodes, {"a": A, "b": B, "c": C}, expected, outputs="s3 p q")


def test_a_long_loop_of_appends():
    body = make_graph(node("SequenceInsert", "s i", "t"), "i c s", "c t")
    nodes = [node("SequenceEmpty", "", "e", dtype=7), node("Loop", "n _ e", "all", body=body)]
    nodes.append(node("ConcatFromSequence", "all", axis=0, new_axis=1))
    check(nodes, {"n": 30_000}, np.arange(30_000))


def test_other_sequence_operators():
    check_op("SequenceConstruct", [A, B], [A, B])
    check_op("SequenceErase", [[A, B, C]], [A, B])
    check_op("SequenceErase", [[A, B, C], i32(-3)], [B, C])
    check_op("SequenceAt", [[A, B, C], -2], B)
    check_op("SequenceLength", [[A, B, C]], i64(3))
    fails_op("position 3 is out of range", "SequenceAt", [[A, B, C], 3])
    fails_op("position -2 is out of range", "SequenceInsert", [[A], B, -2])
    fails_op("cannot hold int64", "SequenceInsert", [[A], i64([1])])
    fails("out of range", [node("SequenceEmpty", "", "s"), node("SequenceErase", "s")])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_splitting_and_joining(axis):
    x = random(5, 5, 5)
    slices = list(np.moveaxis(x, axis, 0))
    check_op("SplitToSequence", [x], np.split(x, 5, axis), axis=axis)
    check_op("SplitToSequence", [x], slices, axis=axis, keepdims=0)
    check_op("SplitToSequence", [x, 2], np.split(x, [2, 4], axis), axis=axis, keepdims=0)
    uneven = np.split(x, [1, 1], axis)
    check_op("SplitToSequence", [x, [1, 0, 4]], uneven, axis=axis)
    check_op("ConcatFromSequence", [uneven], x, axis=axis)
    check_op("ConcatFromSequence", [slices], x, axis=axis, new_axis=1)


def test_bad_splits_and_joins():
    fails_op("positive", "SplitToSequence", [C, 0])
    fails_op("add up to 3", "SplitToSequence", [C, [4, -1]])
    fails_op("cannot be stacked", "ConcatFromSequence", [[A, B]], axis=0, new_axis=1)
    fails_op("cannot be joined", "ConcatFromSequence", [[A, f32([A])]], axis=0)


def test_sequence_map():
    body = make_graph(node("Sum", "a b c k", "z"), "a b c")
    mapping = node("SequenceMap", "s t x", body=body)
    check(mapping, {"s": [A, B], "t": [C, A], "x": A, "k": A}, [C + 3, B + 3])
    fails("2 and 1 items", mapping, {"s": [A, B], "t": [C], "x": A, "k": A})


def test_optionals():
    empty = node("Optional", "", "o", type=helper.make_tensor_type_proto(1, None))
    check([empty, node("OptionalHasElement", "o")], {}, np.array(False))
    fails("is empty", [empty, node("OptionalGetElement", "o")])
    check([node("Optional", "x", "o"), node("OptionalGetElement", "o")], {"x": [A, B]}, [A, B])
    check_op("OptionalHasElement", [X], np.array(True))
    check_op("OptionalHasElement", [], np.array(False))
