"""Small models that once crashed, hung or met undefined behaviour: one for each kind of fault that
the fuzzers have found."""

import threading

import onnxrun
import pytest
from support import check, f32, i64, load, node, random


def assert_cancellable(model, feed, **keywords):
    """The model asks for hours of work, so only a cancellation that is obeyed ends the test."""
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


def test_folding_gives_up_on_work_that_no_cost_announces():
    assert_cancellable(DENSE_SAMPLING, {}, constants=ONE_REGION)


def test_absent_operands_past_the_last_one():
    check(node("Neg", "x _ _ _ _ _", "y _ _"), {"x": f32([1])}, f32([-1]))
