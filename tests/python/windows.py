"""MONAI's sliding_window_inference in Gaussian mode, in NumPy."""

import functools
import itertools

import numpy as np
from support import load, make_model, node, random


def starts_along(size, window, overlap):
    step = max(int(window * (1 - overlap)), 1)
    return [*range(0, size - window, step), size - window]


def slide(function, x, window, overlap=0.25):
    """`function` maps an array to one whose last axes are a scaled copy of the window."""
    given = np.array(x.shape[-len(window) :])
    missing = np.maximum(np.array(window) - given, 0)
    x = np.pad(x, [(0, 0)] * (x.ndim - len(window)) + [(m // 2, m - m // 2) for m in missing])
    sizes, total, weight_sums = given + missing, None, None
    for start in itertools.product(*map(starts_along, sizes, window, [overlap] * 3)):
        y = function(x[(..., *map(slice, start, np.add(start, window)))].copy())
        scaled = np.array(y.shape[-len(window) :])
        if total is None:
            weight_sums = np.zeros(sizes * scaled // window)
            total = np.zeros(y.shape[: -len(window)] + weight_sums.shape)
            bells = [
                np.exp(-32 * (((np.arange(n) + 0.5) * w // n - (w - 1) / 2) / w) ** 2)
                for n, w in zip(scaled, window)
            ]
            weights = np.maximum(functools.reduce(np.multiply.outer, bells), 1e-3)
        first = start * scaled // window
        place = (..., *map(slice, first, first + scaled))
        total[place] += y.astype(np.float64) * weights
        weight_sums[place] += weights
    ends = (
        np.rint(p * (scaled / window)).astype(int) for p in (missing // 2, missing // 2 + given)
    )
    crop = [slice(a, b) if m else slice(None) for a, b, m in zip(*ends, missing)]
    return (total / weight_sums)[(..., *crop)].astype(y.dtype)


def convolution(window, channels=2, classes=3, op="Conv", stride=1, dtype=np.float32, **keywords):
    """A model for one window, whose result depends on where the window lies."""
    rank = len(window)
    size = 3 if stride == 1 else stride
    weights = random(
        *(classes, channels)[:: 1 if op == "Conv" else -1], *[size] * rank, dtype=dtype
    )
    layer = node(op, "x w", "t", pads=[int(stride == 1)] * 2 * rank, strides=[stride] * rank)
    nodes = [layer, node("ReduceMean", "t", "mean"), node("Sub", "t mean", "y")]
    x = np.zeros((1, channels, *window), dtype)
    return make_model(nodes, {"x": x}, constants={"w": weights}, **keywords)


def as_function(model):
    session = load(model, threads=1)
    return lambda x: session.run(None, {"x": x})[0]
