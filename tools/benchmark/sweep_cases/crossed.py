"""Common operators crossed with element types, broadcasts and axes."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .case import Array, Case, Fixed, Size, indices, uniform

TYPES: dict[str, type] = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "u16": np.uint16,
    "i32": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "bool": bool,
}
FLOATS, INTEGERS = "f16 f32 f64", "i8 u8 i16 u16 i32 u32 i64 u64"
WIDTHS = "u8 f16 f32 i64"  # one type of each size, for operators that only move elements


def data(kind: str, *shape: int, seed: int = 0) -> Array:
    """Positive, so that it serves as a divisor or the argument of a root."""
    if kind == "bool":
        return indices(2, *shape, dtype=bool, seed=seed)
    low, high = (0.1, 0.9) if kind in FLOATS else (1, 11)
    return uniform(*shape, low=low, high=high, dtype=TYPES[kind], seed=seed)


def crossed(*words: str) -> Iterator[tuple[str, ...]]:
    return itertools.product(*(line.split() for line in words))


def by_type(size: Size) -> Iterator[Case]:
    unary = "Abs Neg Sign Relu Floor Ceil Round Sqrt Reciprocal Log Exp Erf Sin Softplus Elu IsNaN"
    for op, kind in crossed(unary + " LeakyRelu HardSigmoid Sigmoid Gelu", "f16 f64"):
        yield Case(f"{op} of {kind}", data(kind, *size.image))
    for op, kind in itertools.chain(
        crossed("Abs Sign BitwiseNot Shrink", INTEGERS), crossed("Neg Relu", "i8 i32 i64")
    ):
        yield Case(f"{op} of {kind}", data(kind, *size.image))
    binary = "Add Sub Mul Div Min Max Equal Less GreaterOrEqual"
    for op, kind in itertools.chain(
        crossed(binary, f"f16 f64 {INTEGERS}"),
        crossed("Mod BitwiseAnd", INTEGERS),
        crossed("Pow PRelu", "f16 f64 i32 i64"),
    ):
        exponents = data(kind, *size.image, seed=1)
        yield Case(f"{op} of {kind}", data(kind, *size.image), exponents // 2 + 1)
    for kind in f"{FLOATS} {INTEGERS}".split():
        x, other = data(kind, *size.image), data(kind, *size.image, seed=1)
        yield Case(f"Clip of {kind}", x, Fixed(x.min()), Fixed(x.max() // 2))
        yield Case(f"Where of {kind}", data("bool", *size.image), x, other)
        yield Case(f"Where by row of {kind}", data("bool", size.image[-1]), x, Fixed(x.min()))


def casts(size: Size) -> Iterator[Case]:
    for source, target in itertools.permutations(TYPES, 2):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[target]))
        yield Case(f"Cast {source} as {target}", data(source, *size.image), to=to)
    count = 100 * size.scale**2
    for kind in ("f32", "f64", "i32", "u8"):
        x = data(kind, count)
        yield Case(f"Cast {kind} as text", x, to=TensorProto.STRING, deterministic=kind[0] != "f")
        to = helper.np_dtype_to_tensor_dtype(x.dtype)
        yield Case(f"Cast text as {kind}", x.astype(str).astype(object), to=to)


def broadcasts(size: Size) -> Iterator[Case]:
    count = 2400 * size.scale**2
    batch, channels, height, width = size.image
    shapes = {
        "a scalar": (size.image, ()),
        "channels": (size.image, (channels, 1, 1)),
        "planes": (size.image, (batch, 1, height, width)),
        "crossed axes": ((batch, channels, 1, width), (height, 1)),
        **{f"rows of {length}": ((count, length), (length,)) for length in (2, 7)},
        **{f"columns of {length}": ((count, length), (count, 1)) for length in (2, 7)},
        "pairs in the middle": ((count // 3, 3, 2, 2), (count // 3, 1, 2, 1)),
    }
    for (op, kind), (label, (whole, part)) in itertools.product(
        crossed("Add Div Less Max", "f32 f16 u8 i64"), shapes.items()
    ):
        yield Case(f"{op} {kind} by {label}", data(kind, *whole), data(kind, *part, seed=1))
    for kind, (label, (whole, part)) in itertools.product(WIDTHS.split(), shapes.items()):
        x = data(kind, *whole)
        yield Case(f"Where {kind} by {label}", data("bool", *part), x, x)
        yield Case(f"Expand {kind} from {label}", data(kind, *part), np.array(whole))


def along_axes(size: Size) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Shapes whose middle axis is the one that an operator works along."""
    count = 14400 * size.scale**2
    for length, inner in (
        (2, 1),
        (5, 1),
        (300, 1),
        (count, 1),
        (2, 3),
        (4, 60),
        (300, 2),
        (90, 80),
    ):
        yield f"{length}x{inner}", (count // length // inner, length, inner)


def folds(size: Size) -> Iterator[Case]:
    for label, shape in along_axes(size):
        for op, kind in itertools.chain(
            crossed("ReduceSum ReduceMean ReduceMin", "f16 f32 f64 i32 i64"),
            crossed("ReduceL2 ReduceLogSumExp ReduceProd", "f32 f64"),
            crossed("ReduceMax", "u8"),
        ):
            yield Case(f"{op} {kind} along {label}", data(kind, *shape), [1])
        for op, kind in itertools.chain(
            crossed("ArgMax", "f32 f64 u8 i32"),
            crossed("Softmax LogSoftmax", FLOATS),
            crossed("Hardmax LpNormalization", "f32"),
        ):
            underflows = (op, kind) == ("Softmax", "f16") and shape[1] > 10_000
            x = data(kind, *shape)
            yield Case(f"{op} {kind} along {label}", x, axis=1, deterministic=not underflows)
        for kind in ("f32", "f64", "i32", "i64"):
            x = data(kind, *shape)
            yield Case(f"CumSum {kind} along {label}", x, 1)
            yield Case(f"TopK {kind} along {label}", x, [2], outputs=2, axis=1)


def moves(size: Size) -> Iterator[Case]:
    for kind, (label, shape) in itertools.product(WIDTHS.split(), along_axes(size)):
        x, name, length = data(kind, *shape), f"{kind} along {label}", shape[1]
        yield Case(f"Concat {name}", x, x, axis=1)
        yield Case(f"Split {name}", x, outputs=2, axis=1, num_outputs=2)
        yield Case(f"Tile {name}", x, [1, 2, 1])
        yield Case(f"Slice {name}", x, [1], [length], [1])
        yield Case(f"Slice backwards {name}", x, [-1], [-length - 1], [1], [-1])
        yield Case(f"Pad {name}", x, [0, 1, 0, 0, 1, 0])
        yield Case(f"Pad edge {name}", x, [0, 1, 0, 0, 1, 0], mode="edge")
        yield Case(f"Gather {name}", x, indices(length, length), axis=1)
        yield Case(f"GatherElements {name}", x, indices(length, *shape), axis=1)
        yield Case(f"Transpose {name}", x, perm=[1, 0, 2])


def images(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    scales = {"x2": (2.0, 2.0), "x3 across": (1.0, 3.0), "x1.5": (1.5, 1.5), "halved": (0.5, 0.5)}
    for (kind, mode), (label, factors) in itertools.product(
        crossed("u8 f32 i32", "nearest linear"), scales.items()
    ):
        planes = data(kind, batch, channels // 4, height, width)
        pixels = data(kind, 1, 2 * height, 2 * width, 3)
        name = f"Resize {mode} {kind} {label}"
        loose: dict[str, Any] = {"mode": mode, "deterministic": kind == "f32" or mode == "nearest"}
        yield Case(name, planes, None, [1.0, 1.0, *factors], **loose)
        yield Case(f"{name} pixels", pixels, None, [1.0, *factors, 1.0], **loose)
    for kind in WIDTHS.split():
        x = data(kind, *size.image)
        yield Case(f"DepthToSpace {kind}", x, blocksize=2)
        yield Case(f"SpaceToDepth {kind}", x, blocksize=2)
        yield Case(f"Trilu {kind}", x, upper=0)
        yield Case(f"NonZero {kind}", x * data("bool", *size.image))
        yield Case(f"Compress {kind}", x, data("bool", width), axis=3)
        yield Case(f"Tile {kind} pixels", x.reshape(-1, 1)[: x.size // 3], [1, 3])
    windows: dict[str, Any] = {
        "2x2": {"kernel_shape": [2, 2], "strides": [2, 2]},
        "3x3": {"kernel_shape": [3, 3], "pads": [1] * 4},
    }
    for (op, kind), (label, window) in itertools.product(
        [*crossed("MaxPool", "f16 f64 i8"), *crossed("AveragePool LpPool", "f16")], windows.items()
    ):
        yield Case(f"{op} {kind} {label}", data(kind, *size.image), **window)


def norms(size: Size) -> Iterator[Case]:
    count = 14400 * size.scale**2
    for kind, length in itertools.product(FLOATS.split(), (4, 50, 1200)):
        name = f"{kind} rows of {length}"
        x, scale = data(kind, count // length, length), Fixed(data(kind, length))
        yield Case(f"LayerNormalization {name}", x, scale, scale)
        yield Case(f"LayerNormalization with statistics {name}", x, scale, scale, outputs=3)
        yield Case(f"RMSNormalization {name}", x, scale)
        planes, by_channel = x.reshape(-1, 12, length), Fixed(data(kind, 12))
        yield Case(f"InstanceNormalization {name}", planes, by_channel, by_channel)
        yield Case(f"GroupNormalization {name}", planes, by_channel, by_channel, num_groups=3)
        for label, batch, each in ((name, planes, by_channel), (f"{kind} {length} wide", x, scale)):
            inputs = (batch, *4 * [each])
            yield Case(f"BatchNormalization {label}", *inputs)
            # ONNX Runtime adds up float16 in float16, and can be far off.
            training: dict[str, Any] = {"training_mode": 1, "deterministic": kind != "f16"}
            yield Case(f"BatchNormalization training {label}", *inputs, outputs=3, **training)


def cases(size: Size) -> Iterator[Case]:
    for family in (by_type, casts, broadcasts, folds, moves, images, norms):
        yield from family(size)
