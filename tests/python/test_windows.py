"""Running a model in windows, through Python."""

import os
import signal
import threading

import numpy as np
import onnxrun
import pytest
from support import assert_same, f32, instruction_sets, load, make_model, node, random
from windows import as_function, convolution, slide


def in_windows(model, x, window, **settings):
    """Every number of threads gives the same bits."""
    (y,) = load(model, threads=1).run_windows(None, {"x": x}, window, **settings)
    assert_same(load(model, threads=3).run_windows(None, {"x": x}, window, **settings), [y])
    return y


@pytest.mark.parametrize("seed", range(60))
def test_random_geometry(seed):
    generator = np.random.default_rng(seed)
    rank = seed % 3 + 1
    op, stride = [("Conv", 1), ("Conv", 1), ("Conv", 2), ("ConvTranspose", 3)][seed // 3 % 4]
    window = 2 * generator.integers(2, [200, 14, 5][rank - 1], rank)
    x = random(1, 2, *generator.integers(2, 3 * window), seed=seed)
    overlap = generator.choice([0, 0.1, 0.25, 0.5, 0.7])
    model = convolution(window.tolist(), op=op, stride=stride)
    scores = in_windows(model, x, window, overlap=overlap)
    assert_same(scores, slide(as_function(model), x, window, overlap), atol=1e-5)
    labels = in_windows(model, x, window, overlap=overlap, argmax=True)
    assert_same(labels, scores.argmax(1).astype(np.uint8))


def test_a_figure_from_monai():
    """From sliding_window_inference(x, (4,), 1, cumsum, 0.5, "gaussian") of MONAI 1.6."""
    model = make_model(node("CumSum", "x axis"), {"x": f32([[[0] * 4]])}, constants={"axis": -1})
    (y,) = load(model).run_windows(None, {"x": f32([[range(7)]])}, [4], overlap=0.5)
    assert_same(y, f32([[[0, 1, 2.98201, 4.98233, 8, 12.03597, 18]]]), rtol=1e-5)


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-13)])
def test_other_floats(name, dtype, tolerance):
    model, x = convolution([8, 6], dtype=dtype), random(1, 2, 19, 300, dtype=dtype)
    session = load(model, instruction_set=name)
    expected = slide(lambda x: session.run(None, {"x": x})[0], x, [8, 6])
    assert_same(session.run_windows(None, {"x": x}, [8, 6]), [expected], tolerance, tolerance)
    if dtype == np.float64:
        labels = session.run_windows(None, {"x": x}, [8, 6], argmax=True)
        assert_same(labels, [expected.argmax(1).astype(np.uint8)])


def test_examples_go_one_at_a_time_to_a_model_for_one():
    model, x = convolution([6, 4]), random(3, 2, 5, 11)
    expected = np.concatenate([slide(as_function(model), one[None], [6, 4]) for one in x])
    assert_same(in_windows(model, x, [6, 4]), expected, atol=1e-5)
    assert_same(in_windows(model, x, [6, 4], argmax=True), expected.argmax(1).astype(np.uint8))


@pytest.mark.parametrize("shape", [(2, 5, 3, 9, 7), (5, 9, 7), (1, 300, 9, 7)])
def test_argmax_is_numpys_with_ties_and_nan(shape):
    x = f32(random(*shape, dtype=np.int32))
    x[x == 9], x[x == 8], x[x == -9] = np.nan, np.inf, -np.inf
    model = make_model(node("Identity"), {"x": x}, dynamic=True)
    axis = int(len(shape) > 3)
    expected = x.argmax(axis).astype(np.uint8 if shape[axis] <= 256 else np.int32)
    assert_same(in_windows(model, x, [4, 4], argmax=True), expected)


def test_other_inputs_slide_if_they_are_as_large():
    feed = {"x": random(1, 2, 20), "mask": random(20, dtype=bool), "other": f32([3])}
    nodes = [node("Where", "mask x other"), node("ReduceSum", "x", "sum")]
    session = load(nodes, feed, outputs="y sum", dynamic=True)
    (y,) = session.run_windows(["y"], feed, [8])
    assert_same(y, np.where(feed["mask"], feed["x"], f32(3)), 1e-6)
    with pytest.raises(onnxrun.InvalidInput, match=r"output 'sum'.*\[1, 1, 1\].*\[1, 2, 8\]"):
        session.run_windows(None, feed, [8])
    assert_same(session.run(["y"], feed), [y], 1e-6)


def test_a_result_can_be_fed_back_and_empty_inputs_stay_empty():
    session = load(node("Neg"), {"x": f32([0])}, dynamic=True)
    x = random(1, 1, 50_000)
    (y,) = session.run_windows(None, {"x": x}, [999])
    assert_same(session.run_windows(None, {"x": y}, [777]), [x], 1e-6)
    for shape in (1, 1, 0), (0, 2, 9):
        assert session.run_windows(None, {"x": random(*shape)}, [4])[0].shape == shape


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            node("MaxPool", kernel_shape=[3, 3]),
            r"\[1, 2, 6, 6\] for a window of shape \[1, 2, 8, 8\]",
        ),
        (node("GlobalAveragePool"), r"\[1, 2, 1, 1\] for a window"),
        (node("Flatten"), r"\[1, 128\] for a window"),
        (node("ArgMax", axis=1), "int64, but only floats"),
        (node("SplitToSequence"), "only a tensor"),
    ],
)
def test_outputs_that_cannot_be_put_together(nodes, message):
    x = random(1, 2, 20, 20)
    with pytest.raises(onnxrun.InvalidInput, match=message):
        load(nodes, {"x": x}, dynamic=True).run_windows(None, {"x": x}, [8, 8])


def test_an_output_whose_shape_changes():
    nodes = [node("Greater", "x zero", "kept"), node("Compress", "x kept")]
    session = load(nodes, {"x": f32([0] * 4)}, constants={"zero": 0.0})
    with pytest.raises(onnxrun.InvalidInput, match=r"\[4\] for one window, and \[3\] for another"):
        session.run_windows(None, {"x": f32([1, 2, 3, 4, 5, 6, -7])}, [4])


@pytest.mark.parametrize(
    ("window", "settings", "message"),
    [
        ([], {}, "1 to 3 axes"),
        ([4] * 4, {}, "1 to 3 axes"),
        ([0], {}, "positive"),
        ([4], {"overlap": 1}, "below 1"),
        ([4], {"overlap": np.nan}, "below 1"),
        ([5], {}, r"in a window: input 'x'.*\[1, 2, 5\].*\[1, 2, 4\]"),
        ([2**62], {}, "limit|large"),
        ([4], {"argmax": True}, "two or more channels"),
    ],
)
def test_bad_settings(window, settings, message):
    with pytest.raises(onnxrun.Error, match=message):
        load(convolution([4], classes=1)).run_windows(
            None, {"x": random(1, 2, 9)}, window, **settings
        )


def test_progress_and_the_ways_to_stop():
    session, feed, seen = load(convolution([4])), {"x": random(1, 2, 10)}, []
    expected = session.run_windows(None, feed, [4], progress=lambda *counts: seen.append(counts))
    assert seen == [(1, 3), (2, 3), (3, 3)]
    with pytest.raises(ZeroDivisionError):
        session.run_windows(None, feed, [4], progress=lambda done, total: 1 / (done - 2))
    with pytest.raises(onnxrun.Cancelled):
        session.run_windows(None, feed, [4], progress=lambda *_: session.cancel())
    assert_same(session.run_windows(None, feed, [4]), expected)


def test_ctrl_c_ends_a_run_of_many_quick_windows():
    session = load(convolution([32, 32, 32]))
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run_windows(None, {"x": random(1, 2, 128, 128, 128)}, [32] * 3, overlap=0.99)


@pytest.mark.parametrize("shape", [(160, 24, 16), (16, 160, 24), (24, 16, 160)])
def test_the_scores_of_the_whole_volume_never_exist(shape):
    model, x = convolution([16] * 3, channels=1, classes=64), random(1, 1, *shape)
    session = load(model, threads=1, memory_limit=64 * x.nbytes * 2 // 5)
    session.run_windows(None, {"x": x}, [16] * 3, argmax=True)
    with pytest.raises(onnxrun.OutOfMemory):
        session.run_windows(None, {"x": x}, [16] * 3)
