"""Element-wise operators, casts, quantisation and strings."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from .case import Case, Fixed, Size, indices, uniform, weights

ANY_ARGUMENT = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Swish Tanh ThresholdedRelu"""
BELOW_ONE = "Acos Asin Atanh Log Reciprocal Sqrt Tan"
BINARY = "Add Sub Mul Div Max Min Sum Mean Equal Greater GreaterOrEqual Less LessOrEqual"


def unary(size: Size) -> Iterator[Case]:
    x = uniform(*size.image)
    for op in ANY_ARGUMENT.split():
        yield Case(op, x)
    for op in BELOW_ONE.split():
        yield Case(op, uniform(*size.image, low=0.01, high=0.99))
    yield Case("Acosh", uniform(*size.image, low=1, high=9))
    yield Case("Gelu tanh", x, approximate="tanh")
    yield Case("Clip", x, -1.0, 1.0)
    for op in ("Sigmoid", "Exp", "Tanh", "Sqrt"):
        yield Case(f"{op} f64", uniform(*size.image, low=0, dtype=np.float64))
    yield Case("Tanh f16", uniform(*size.image, dtype=np.float16))
    yield Case("Not", indices(2, *size.image, dtype=bool))
    yield Case("BitwiseNot i32", indices(999, *size.image, dtype=np.int32))


def binary(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    x, positive = uniform(*size.image), uniform(*size.image, low=0.5, seed=1)
    for op in BINARY.split():
        yield Case(op, x, positive)
    yield Case("Add by channel", x, weights(channels, 1, 1))
    yield Case("Mul by row", x, weights(width))
    yield Case("Div by column", x, uniform(batch, channels, height, 1, low=1))
    yield Case("Sub outer", uniform(batch, channels, height, 1), uniform(1, 1, 1, width))
    yield Case("Mul by three", uniform(x.size // 3, 3), weights(3))
    yield Case("Sum of three", x, positive, uniform(*size.image, seed=2))
    yield Case("Add f16", *(uniform(*size.image, dtype=np.float16, seed=seed) for seed in (0, 1)))
    yield Case("PRelu", x, weights(channels, 1, 1))
    yield Case("Pow", positive, x)
    yield Case("Pow square", x, 2.0)
    yield Case("Pow cube", x, 3.0)
    yield Case("Mod f32", x, positive, fmod=1)
    truths = [indices(2, *size.image, dtype=bool, seed=seed) for seed in (0, 1)]
    yield Case("Where", truths[0], x, positive)
    yield Case("Where by mask", indices(2, height, width, dtype=bool), x, -1e9)
    for op in ("And", "Or", "Xor"):
        yield Case(op, *truths)
    for op in ("Add", "Mul", "Div", "Mod", "Equal", "Max"):
        yield Case(
            f"{op} i64",
            indices(9999, *size.image),
            uniform(*size.image, low=1, high=99, dtype=np.int64),
        )
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div"):
        yield Case(
            f"{op} i32",
            *(uniform(*size.image, low=1, high=high, dtype=np.int32) for high in (999, 99)),
        )
    yield Case(
        "BitShift u8",
        *(indices(limit, *size.image, dtype=np.uint8) for limit in (256, 8)),
        direction="LEFT",
    )


def conversions(size: Size) -> Iterator[Case]:
    x, pixels = uniform(*size.image), indices(256, *size.image, dtype=np.uint8)
    yield Case("Cast f32 to f16", x, to=TensorProto.FLOAT16)
    yield Case("CastLike", x, Fixed(np.zeros(1)))
    yield Case("BitCast", x, to=TensorProto.INT32)
    yield Case("Cast f32 to i64", x, to=TensorProto.INT64)
    yield Case("Cast f32 to bool", x, to=TensorProto.BOOL)
    yield Case("Cast f16 to f32", uniform(*size.image, dtype=np.float16), to=TensorProto.FLOAT)
    yield Case("Cast u8 to f32", pixels, to=TensorProto.FLOAT)
    yield Case("Cast i64 to i32", indices(9999, *size.image), to=TensorProto.INT32)
    zero, scales = (
        Fixed(np.array(128, np.uint8)),
        Fixed(uniform(size.image[1], low=0.01, high=0.02)),
    )
    yield Case("QuantizeLinear", x, 0.02, zero)
    yield Case("QuantizeLinear by channel", x, scales)
    yield Case("DequantizeLinear", pixels, 0.02, zero)
    yield Case("DequantizeLinear by channel", pixels, scales)
    yield Case("DynamicQuantizeLinear", x, outputs=3)


def text(size: Size) -> Iterator[Case]:
    numbers = indices(5000, 100 * size.scale**2)
    lines = np.array([f"Item {number} of the list" for number in numbers], object)
    yield Case("StringConcat", lines, lines)
    yield Case("StringSplit", lines, outputs=2)
    yield Case("StringNormalizer", lines, case_change_action="LOWER", locale="C")
    yield Case("RegexFullMatch", lines, pattern="[A-Z][a-z]+ [0-9]*7 .*")
    yield Case("Cast i64 to string", numbers, to=TensorProto.STRING)
    yield Case(
        "TfIdfVectorizer",
        indices(500, 4 * size.scale, 60 * size.scale),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=1,
        ngram_counts=[0, 300],
        ngram_indexes=list(range(450)),
        pool_int64s=2 * list(range(300)),
    )


def cases(size: Size) -> Iterator[Case]:
    for family in (unary, binary, conversions, text):
        yield from family(size)
