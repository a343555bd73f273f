"""Small models that once crashed, hung or met undefined behaviour: one for each kind of fault that
the fuzzers have found."""

import threading

import numpy as np
import onnxrun
import pytest
from support import check, f32, i64, load, node, random, steps


def assert_cancellable(model, feed, **keywords):
    """The model asks for so much work that a cancellation which is not obeyed stalls the test."""
    session = load(model, feed, threads=1, **keywords)
    finished = threading.Event()

    def cancel():
        while not finished.wait(0.02):
            session.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        with pytest.raises(onnxrun.Cancelled):
            session.run(None, feed)
    finally:
        finished.set()
        canceller.join()


DENSE_SAMPLING = node("RoiAlign", "x box image", mode="max", sampling_ratio=256, output_width=10**6)
ONE_REGION = {"x": random(1, 1, 4, 4), "box": f32([[0, 0, 3, 3]]), "image": i64([0])}


def test_one_long_task_can_be_cancelled():
    assert_cancellable(DENSE_SAMPLING, ONE_REGION)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_vast_convolution_can_be_cancelled_on_one_thread(op):
    volume = random(1, 1, 128, 128, 128)
    pads = [127 if op == "Conv" else 0] * 6
    assert_cancellable(node(op, "x w", pads=pads), {"x": volume, "w": volume})


def test_attention_over_a_vast_sequence_can_be_cancelled():
    assert_cancellable(node("Attention", "x x x"), {"x": random(1, 1, 2_000_000, 2)})


def test_a_vast_recurrence_can_be_cancelled():
    attributes = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}
    model = node("LinearAttention", "x x x", "y state", **attributes)
    assert_cancellable(model, {"x": random(1, 4000, 3000)})


def test_suppression_of_a_million_boxes_can_be_cancelled():
    apart = np.arange(4_000_000, dtype=np.float32).reshape(1, -1, 4)
    feed = {"boxes": apart, "scores": random(1, 1, 10**6), "most": i64([10**6])}
    assert_cancellable(node("NonMaxSuppression", "boxes scores most"), feed)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceSum", "GlobalAveragePool"])
def test_reducing_a_vast_broadcast_can_be_cancelled(op):
    nodes = [node("Expand", "x shape", "vast"), node(op, "vast")]
    assert_cancellable(nodes, {"x": f32([1]), "shape": i64([1, 1, 4_000_000, 4_000_000])})


def test_a_product_of_vast_depth_can_be_cancelled():
    nodes = [node("Expand", "x shape", "vast"), node("MatMul", "vast vast")]
    assert_cancellable(nodes, {"x": f32([1]), "shape": i64([10**13])})


def test_planning_a_vast_transform_can_be_cancelled():
    assert_cancellable(node("DFT", "x length"), {"x": random(1, 4, 1), "length": i64(30_000_001)})


def test_folding_gives_up_on_work_that_no_cost_announces():
    assert_cancellable(DENSE_SAMPLING, {}, constants=ONE_REGION)


def test_folding_gives_up_on_work_that_only_preparing_announces():
    volume = random(1, 1, 128, 128, 128)
    assert_cancellable(node("Conv", "x x", pads=[127] * 6), {}, constants={"x": volume})


@pytest.mark.parametrize(("order", "folded"), [(700, True), (800, False)])
def test_folding_goes_by_the_count_of_operations(order, folded):
    """2 * 800^3 is just past the budget."""
    nodes = [node("MatMul", "w w", "square"), node("Add", "x square")]
    taken = steps(nodes, {"x": f32(1)}, constants={"w": random(order, order)})
    assert any("MatMul" in step.op for step in taken) != folded


def test_folding_counts_the_bytes_of_repeated_strings():
    nodes = [node("Expand", "text count", "many"), node("Equal", "many many")]
    assert "Equal" in [
        step.op for step in steps(nodes, constants={"text": ["a" * 10**6], "count": [200]})
    ]


def test_absent_operands_past_the_last_one():
    check(node("Neg", "x _ _ _ _ _", "y _ _"), {"x": f32([1])}, f32([-1]))
