"""TopK, Unique and NonMaxSuppression, against NumPy."""

import numpy as np
import pytest
from support import check_op, f32, fails_op, i64, random


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int8, np.int64])
@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [
        ((50, 9), 1, 1),
        ((3, 70, 45), 1, 8),
        ((999, 40), 1, 3),
        ((3, 2000), 1, 20),
        ((40, 3000), -1, 100),
        ((2, 700, 3), 1, 600),
        ((1300,), 0, 1300),
        ((70, 5), 0, 66),
        ((70, 300), 1, 2),
        ((4, 3), 1, 0),
    ],
)
def test_top_k(dtype, shape, axis, k):
    x = random(*shape, dtype=dtype)
    for largest in (0, 1):
        order = np.argsort(-x if largest else x, axis, kind="stable").take(np.arange(k), axis)
        check_op(
            "TopK",
            [x, [k]],
            (np.take_along_axis(x, order, axis), order),
            axis=axis,
            largest=largest,
        )


def test_top_k_corners():
    x = f32([0.0, -np.nan, -np.inf, -0.0, np.inf, np.nan, 0.0])
    for largest, order in [(1, [1, 5, 4, 0, 3, 6]), (0, [2, 0, 3, 6, 4, 1])]:
        check_op("TopK", [x, [6]], (x[order], i64(order)), largest=largest)
    for x in (
        np.uint64([1, 2**64 - 1, 2**63, 0]),
        i64([-(2**63) + 1, 2**63 - 1, 2**63 - 2, -(2**63)]),
    ):
        check_op(
            "TopK",
            [np.repeat(x, 50), [200]],
            (np.repeat(x[[1, 2, 0, 3]], 50), np.r_[50:150, 0:50, 150:200]),
        )
    lowest = np.full((40, 3), -(2**63))
    check_op("TopK", [lowest, [2]], (lowest[:, :2], np.tile([0, 1], (40, 1))))
    rising = np.arange(5000, dtype=np.float32)
    check_op("TopK", [rising, [70]], (rising[:-71:-1], np.arange(4999, 4929, -1)))
    fails_op("does not fit", "TopK", [rising, [5001]], output_count=2)
    fails_op("does not fit", "TopK", [rising, [-1]], output_count=2)


def unique(x, axis=None, in_order=True):
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if in_order else np.argsort(firsts)
    return (
        values.take(order, axis),
        firsts[order],
        np.argsort(order)[inverse.ravel()],
        counts[order],
    )


@pytest.mark.parametrize("in_order", [0, 1])
def test_unique(in_order):
    for x in (
        random(40, 50, dtype=np.int32),
        random(900, dtype=np.float16),
        f32([np.nan, 0, -1, np.nan]),
        np.complex64([2j, 1, 1j, 1]),
        f32([]),
    ):
        check_op("Unique", [x], unique(x, None, in_order), sorted=in_order)
    x = random(2, 300, 2, dtype=bool).astype(np.float32)
    for axis in (0, 1, -1):
        check_op("Unique", [x], unique(x, axis, in_order), sorted=in_order, axis=axis)
    words = np.array(["prefixes b", "é", "", "prefixes a", "prefixes", "prefixes b"], object)
    check_op("Unique", [words], unique(words, None, in_order), sorted=in_order)
    check_op("Unique", [words], unique(words, None, in_order)[0], sorted=in_order)


def suppressed(low, high, scores, most, overlap, least):
    areas = (high - low).prod(-1)
    for image, label in np.ndindex(scores.shape[:2]):
        kept = []
        for box in np.argsort(-scores[image, label], kind="stable"):
            sides = np.minimum(high[image, kept], high[image, box]) - np.maximum(
                low[image, kept], low[image, box]
            )
            shared = np.maximum(sides, 0).prod(-1)
            clear = (shared <= overlap * (areas[image, kept] + areas[image, box] - shared)).all()
            if len(kept) < most and scores[image, label, box] > least and clear:
                kept.append(box)
                yield image, label, box


@pytest.mark.parametrize(("most", "least"), [(2**62, -np.inf), (20, 0.5), (0, 0.0)])
def test_non_max_suppression(most, least):
    draw = np.random.default_rng(0)
    low = f32(draw.integers(0, 60, (2, 300, 2)))
    high = low + f32(draw.integers(0, 20, low.shape))
    scores = random(2, 9, 300).round(1)
    scores[0, 0, 7] = np.nan
    expected = i64(list(suppressed(low, high, scores, most, 0.25, least))).reshape(-1, 3)
    rest = [scores, [most], [0.25], [least]]
    check_op("NonMaxSuppression", [np.concatenate([high, low], -1), *rest], expected)
    check_op(
        "NonMaxSuppression",
        [np.concatenate([(low + high) / 2, high - low], -1), *rest],
        expected,
        center_point_box=1,
    )


def test_non_max_suppression_goes_on_past_the_best_candidates():
    boxes = np.tile(f32([0, 0, 1, 1]), (1, 500, 1))
    boxes[0, 400] += 5
    scores = -np.arange(500, dtype=np.float32).reshape(1, 1, 500)
    check_op("NonMaxSuppression", [boxes, scores, [3], [0.5]], i64([[0, 0, 0], [0, 0, 400]]))


def test_non_max_suppression_corners():
    check_op(
        "NonMaxSuppression", [random(1, 0, 4), random(1, 2, 0), [5]], np.zeros((0, 3), np.int64)
    )
    fails_op("must have shape", "NonMaxSuppression", [random(1, 3, 4), random(1, 1, 4)])
    fails_op("iou_threshold", "NonMaxSuppression", [random(1, 3, 4), random(1, 1, 3), [1], [-1.0]])
