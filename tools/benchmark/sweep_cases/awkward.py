"""Narrow axes, tiny planes and uncommon types: where vectors are hardest to fill."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import Case, Size, indices, uniform


def count_of(size: Size) -> int:
    return 7200 * size.scale**2


def folds(size: Size) -> Iterator[Case]:
    for length, inner in ((10, 1), (49, 1), (2, 4), (3, 10), (100, 3), (count_of(size) // 2, 2)):
        x, label = uniform(count_of(size) // length // inner, length, inner), f"{length}x{inner}"
        yield Case(f"ReduceMax of {label}", x, [1])
        yield Case(f"CumSum of {label}", x, 1)
        yield Case(f"TopK of {label}", x, [1], outputs=2, axis=1)
        for op in ("ArgMax", "Softmax", "LpNormalization"):
            yield Case(f"{op} of {label}", x, axis=1)
    for name, dtype in (("u8", np.uint8), ("i32", np.int32), ("f64", np.float64)):
        x = indices(99, *size.tokens, dtype=dtype)
        for axis in (1, 2):
            yield Case(f"ReduceMax {name} axis {axis}", x, [axis])


def moves(size: Size) -> Iterator[Case]:
    rows = count_of(size) // 120
    for name, dtype in (("u8", np.uint8), ("f16", np.float16), ("i64", np.int64)):
        yield Case(f"Transpose {name} pairs", indices(99, rows, 60, 2, dtype=dtype), perm=[1, 0, 2])
        yield Case(f"Transpose {name} 12 channels", indices(99, 10 * rows, 12, dtype=dtype))
    yield Case("Transpose 8x8 batch", uniform(2 * rows, 8, 8), perm=[0, 2, 1])
    scores = uniform(12 * rows, 10)
    yield Case("GatherElements one", scores, indices(10, 12 * rows, 1), axis=1)
    nodes, edges = uniform(rows, 8), indices(rows, 10 * rows, 1)
    yield Case("ScatterND add 8", nodes, edges, uniform(10 * rows, 8), reduction="add")


def types(size: Size) -> Iterator[Case]:
    for name, dtype in (("u8", np.uint8), ("i16", np.int16)):
        a, b = (indices(99, *size.image, dtype=dtype, seed=seed) for seed in (0, 1))
        for op in ("Add", "Less", "Equal"):
            yield Case(f"{op} {name}", a, b)
        yield Case(f"Abs {name}", a)
    yield Case("Cos f64", uniform(*size.image, dtype=np.float64))


def planes(size: Size) -> Iterator[Case]:
    for side in (4, 7):
        x = uniform(size.scale, 512, side, side)
        for kernel, stride in ((1, 2), (2, 1), (3, 2), (9, 1)):
            window: dict[str, Any] = {"strides": [stride] * 2, "pads": [(kernel - 1) // 2] * 4}
            name = f"MaxPool k{kernel} s{stride} of {side}x{side}"
            yield Case(name, x, kernel_shape=[kernel] * 2, **window)
        yield Case(
            f"MaxPool indices of {side}x{side}", x, outputs=2, kernel_shape=[2, 2], strides=[2, 2]
        )
        yield Case(f"GlobalAveragePool of {side}x{side}", x)


def cases(size: Size) -> Iterator[Case]:
    for family in (folds, moves, types, planes):
        yield from family(size)
