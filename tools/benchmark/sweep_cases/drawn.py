"""Common operators on shapes that are drawn by a seed, with many axes of one, two or three."""

import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from .case import Case, Fixed, Size, indices, weights
from .crossed import data

SIDES = (1, 1, 2, 3, 4, 5, 7, 8, 12, 17, 32, 49, 64, 100, 256, 1000)
Shape = tuple[int, ...]


def draw_shape(draw: random.Random, rank: int, count: int) -> Shape:
    """One axis takes what the others leave of `count` elements."""
    while math.prod(sides := draw.choices(SIDES, k=rank - 1)) > count // 2:
        pass
    sides.insert(draw.randrange(rank), count // math.prod(sides))
    return tuple(sides)


def pick(draw: random.Random, words: str) -> str:
    return draw.choice(words.split())


def label(shape: Any) -> str:
    return "x".join(map(str, shape))


def fold(draw: random.Random, shape: Shape) -> Case:
    axis = draw.randrange(len(shape))
    reductions = "ReduceSum ReduceMean ReduceMax ReduceL2 ArgMax ArgMin"
    op = pick(draw, f"{reductions} Softmax LogSoftmax CumSum TopK LayerNormalization")
    kind = draw.choice(("f32", "f32", "i64") if op in "ReduceSum ReduceMax CumSum" else ("f32",))
    x, name = data(kind, *shape), f"{op} {kind} {label(shape)} along {axis}"
    if op.startswith("Reduce"):
        other = draw.randrange(len(shape))
        return Case(f"{name} and {other}", x, sorted({axis, other}))
    if op == "TopK":
        k = min(shape[axis], draw.choice((1, 3, 10, 200)))
        return Case(f"{name}, {k}", x, [k], outputs=2, axis=axis)
    if op == "LayerNormalization":
        return Case(name, x, *2 * [Fixed(data(kind, *shape[axis:]))], axis=axis)
    return Case(name, x, axis) if op == "CumSum" else Case(name, x, axis=axis)


def move(draw: random.Random, shape: Shape) -> Case:
    axis, rank = draw.randrange(len(shape)), len(shape)
    op = pick(draw, "Transpose Transpose Concat Split Slice Pad Tile Gather GatherElements")
    kind = draw.choice(("f32", "f32", "f32", "u8", "f16", "i64"))
    x, name, length = data(kind, *shape), f"{op} {kind} {label(shape)}", shape[axis]
    if op == "Transpose":
        order = draw.sample(range(rank), rank)
        return Case(f"{name} to {label(order)}", x, perm=order)
    name += f" along {axis}"
    if op == "Concat":
        return Case(name, x, x, x, axis=axis)
    if op == "Split":
        return Case(name, x, [length // 3, length - length // 3], outputs=2, axis=axis)
    if op == "Slice":
        step = draw.choice((1, 2, 3))
        return Case(f"{name} by {step}", x, [length // 3], [length], [axis], [step])
    if op == "Pad":
        mode = draw.choice(("constant", "edge", "reflect")[: 2 + (length > 1)])
        return Case(f"{name}, {mode}", x, [1, 1], None, [axis], mode=mode)
    if op == "Tile":
        return Case(name, x, [3 if each == axis else 1 for each in range(rank)])
    chosen = indices(length, length // 2 + 1) if op == "Gather" else indices(length, *shape)
    return Case(name, x, chosen, axis=axis)


def broadcast(draw: random.Random, shape: Shape) -> Case:
    op = pick(draw, "Add Mul Div Greater Where Expand PRelu")
    kind = "f32" if op == "PRelu" else draw.choice(("f32", "f32", "f32", "i64", "i32"))
    part = [draw.choice((1, side)) for side in shape]
    x, other = data(kind, *shape), data(kind, *part, seed=1)
    name = f"{op} {kind} {label(shape)} by {label(part)}"
    if op == "Where":
        return Case(name, data("bool", *part), x, Fixed(x.min()))
    return Case(name, other, list(shape)) if op == "Expand" else Case(name, x, other)


def image(draw: random.Random, shape: Shape) -> Case:
    pools = "MaxPool AveragePool GlobalAveragePool GlobalMaxPool"
    op = pick(draw, f"{pools} Resize InstanceNormalization BatchNormalization")
    x, name, sides = data("f32", *shape), f"{op} {label(shape)}", shape[2:]
    if op in ("MaxPool", "AveragePool"):
        kernel, stride = draw.choice(((2, 2), (3, 1), (3, 2), (5, 1), (8, 8)))
        kernels = [min(side, kernel) for side in sides]
        pads = 2 * [(each - 1) // 2 for each in kernels]
        window: dict[str, Any] = {"strides": [stride] * len(sides), "pads": pads}
        return Case(f"{name} k{kernel} s{stride}", x, kernel_shape=kernels, **window)
    if op == "Resize" and len(sides) > 1:
        mode, factor = draw.choice(("nearest", "linear")), draw.choice((0.6, 2.0))
        sizes = [*shape[:2], *(math.ceil(side * factor) for side in sides)]
        name += f" {mode} x{factor}"
        return Case(name, x, None, None, sizes, mode=mode, deterministic=False)
    if op.endswith("Normalization"):
        each = Fixed(data("f32", shape[1]))
        return Case(name, x, *[each] * (4 if op.startswith("Batch") else 2))
    return Case(f"GlobalAveragePool {label(shape)}" if op == "Resize" else name, x)


def product(draw: random.Random, shape: Shape) -> Case:
    *batch, rows, k = shape
    columns = draw.choice([side for side in SIDES if side <= 8 * k and side * k < 1 << 20])
    x, name = data("f32", *shape), f"MatMul {label(shape)} by {columns}"
    if draw.random() < 0.5 or math.prod(batch) * k * columns > 1 << 21:
        return Case(f"{name} constant", x, weights(k, columns))
    return Case(name, x, data("f32", *batch, k, columns, seed=1))


def cases(size: Size, seed: int, count: int = 1500) -> Iterator[Case]:
    draw = random.Random(seed)
    makers: list[Callable[[random.Random, Shape], Case]] = [fold, move, broadcast, image] * 2
    for make in draw.choices([*makers, product], k=count):
        rank = draw.choice((3, 4, 4) if make is image else (2, 3, 4))
        yield make(draw, draw_shape(draw, rank, 8000 * size.scale**2))
