"""Shapes far from the usual: long windows, single lines, tiny matrices and long recurrences."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import Case, Fixed, Size, indices, uniform, weights


def long_windows(size: Size) -> Iterator[Case]:
    length = 2000 * size.scale
    for channels, kernel in itertools.product((1, 3, 16), (9, 101, 1001, 1001 + 1000 * size.scale)):
        x = uniform(1, channels, length // min(channels, 4) + kernel)
        for label, stride in (("", 1), (" by halves", kernel // 2)):
            name = f"of {kernel}{label} on {channels} lines"
            window: dict[str, Any] = {"kernel_shape": [kernel], "strides": [stride]}
            yield Case(f"MaxPool {name}", x, **window)
            # ONNX Runtime's other pools take seconds where long windows overlap much.
            if kernel > 101 * stride:
                continue
            for op in ("AveragePool", "LpPool"):
                yield Case(f"{op} {name}", x, **window)
            if channels == 1:
                yield Case(f"MaxPool with indices {name}", x, outputs=2, **window)
                yield Case(f"MaxPool f64 {name}", x.astype(np.float64), **window)
    plane = uniform(1, 2, 40 + 20 * size.scale, 60 + 20 * size.scale)
    for sides in ((31, 1), (1, 31), (13, 13), (31, 31)):
        window = {"kernel_shape": sides, "pads": [side // 2 for side in sides] * 2}
        for op in ("MaxPool", "AveragePool"):
            yield Case(f"{op} {sides[0]}x{sides[1]}", plane, **window)
    yield Case("LRN of 63", uniform(1, 256, 3 * size.scale, 13), size=63)


def thin_convolutions(size: Size) -> Iterator[Case]:
    signal = uniform(1, 1, 4000 * size.scale**2)
    for taps in (2, 5, 9, 255):
        yield Case(f"Conv one channel of {taps}", signal, weights(1, 1, taps))
    yield Case("Conv filter bank", signal, weights(64, 1, 400), strides=[160])
    yield Case("ConvTranspose one channel", signal, weights(1, 1, 4), strides=[2])
    plane = uniform(1, 1, 60 * size.scale, 70 * size.scale)
    for side in (1, 3, 11):
        yield Case(f"Conv one plane {side}x{side}", plane, weights(1, 1, side, side))
    yield Case("Conv to one channel", uniform(*size.image), weights(1, size.image[1], 3, 3))
    yield Case("Conv one pixel", uniform(size.scale, 512, 1, 1), weights(512, 512, 1, 1))


def thin_products(size: Size) -> Iterator[Case]:
    count = 300 * size.scale**2
    for side in (2, 4, 9):
        a, b = (uniform(count, side, side, seed=seed) for seed in (0, 1))
        yield Case(f"MatMul {side}x{side} pairs", a, b)
        yield Case(f"MatMul {side}x{side} by columns", a, uniform(count, side, 1))
        yield Case(f"Det {side}x{side}", a)
        for equation in ("bij,bjk->bik", "bij,bkj->bik", "bji,bjk->bik", "bij,bij->b"):
            yield Case(f"Einsum {equation} {side}x{side}", a, b, equation=equation)
        for equation in ("bij,bj->bi", "bij,bi->bj"):
            yield Case(f"Einsum {equation} {side}x{side}", a, b[:, 0].copy(), equation=equation)
        for equation in ("bii->b", "bii->bi", "bij->bji", "bij->j"):
            yield Case(f"Einsum {equation} {side}x{side}", a, equation=equation)
        yield Case(f"Einsum outer {side}", a[:, 0].copy(), b[:, 0].copy(), equation="bi,bj->bij")
    long = 10 * count
    for rows, depth, columns in (
        (long, 3, 3),
        (long, 16, 1),
        (1, long, 1),
        (3, long, 3),
        (600, 1, 600),
    ):
        a, b, name = uniform(rows, depth), uniform(depth, columns), f"{rows}x{depth}x{columns}"
        yield Case(f"MatMul {name}", a, b)
        yield Case(f"MatMul {name} constant", a, Fixed(b))
    for dtype in (np.int32, np.int64, np.float16):
        a = indices(3, 30 * size.scale, 30 * size.scale, dtype=dtype)
        yield Case(f"MatMul {a.dtype}", a, a)


def recurrences(size: Size) -> Iterator[Case]:
    steps = 8 * size.scale
    for batch, hidden in itertools.product((1, 4, 32), (16, 128, 256, 512)):
        x, name = (
            uniform(steps // min(batch, 8) + 2, batch, hidden),
            f"{hidden} wide, batch {batch}",
        )
        linear: dict[str, Any] = {"linear_before_reset": 1}
        for op, gates, form in (("LSTM", 4, {}), ("GRU", 3, {}), ("GRU linear", 3, linear)):
            matrix = Fixed(uniform(1, gates * hidden, hidden) / hidden)
            bias = weights(1, 2 * gates * hidden)
            yield Case(f"{op} {name}", x, matrix, matrix, bias, hidden_size=hidden, **form)
        codes = Fixed(uniform(2, hidden, 4 * hidden, low=-63, high=63, dtype=np.int8))
        quantization = [Fixed(np.full(2, 0.002 / hidden, np.float32)), Fixed(np.zeros(2, np.int8))]
        yield Case(
            f"DynamicQuantizeLSTM {name}",
            *(x, codes, codes, weights(2, 8 * hidden), None, None, None, None, *2 * quantization),
            hidden_size=hidden,
            direction="bidirectional",
        )


def cases(size: Size) -> Iterator[Case]:
    for family in (long_windows, thin_convolutions, thin_products, recurrences):
        yield from family(size)
