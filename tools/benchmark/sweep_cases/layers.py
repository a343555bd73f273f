"""Reductions, norms, pools, products and recurrences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import Case, Fixed, Size, indices, uniform, weights

REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def reductions(size: Size) -> Iterator[Case]:
    image, tokens = uniform(*size.image), uniform(*size.tokens)
    near_one = uniform(*size.tokens, low=0.99, high=1.01)
    for name in REDUCTIONS.split():
        yield Case(f"Reduce{name} last", near_one, [-1])
    for op in ("ReduceSum", "ReduceMax"):
        yield Case(f"{op} channels", image, [1])
        yield Case(f"{op} outer and last", image, [0, 1, 3])
        yield Case(f"{op} all", image)
        yield Case(f"{op} of three", uniform(image.size // 3, 3), [1])
    yield Case("ReduceSum i64", indices(99, *size.tokens), [1])
    for op in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
        yield Case(f"{op} last", tokens, axis=-1)
        yield Case(f"{op} channels", image, axis=1)
    yield Case("Softmax of five", uniform(tokens.size // 5, 5))
    yield Case("CumSum last", tokens, -1)
    yield Case("CumSum sequence", tokens, 1, reverse=1)
    yield Case("CumProd", near_one, -1)
    yield Case("CumSum i64", indices(2, *size.tokens), -1)


def losses(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield Case(op, uniform(*size.image), indices(channels, batch, height, width))


def norms(size: Size) -> Iterator[Case]:
    image, tokens = uniform(*size.image), uniform(*size.tokens)
    by_channel, by_feature = Fixed(uniform(size.image[1], low=1)), weights(size.tokens[2])
    yield Case("LayerNormalization", tokens, by_feature, by_feature)
    yield Case("RMSNormalization", tokens, by_feature)
    yield Case("BatchNormalization", image, *4 * [by_channel])
    yield Case("InstanceNormalization", image, by_channel, by_channel)
    yield Case("GroupNormalization", image, by_channel, by_channel, num_groups=4)
    yield Case("MeanVarianceNormalization", image)
    yield Case("LRN", image, size=5)


def pools(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    image = uniform(*size.image)
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield Case(f"{op} 3x3 stride 2", image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield Case(f"Global{op}", image)
    for op in ("MaxPool", "AveragePool"):
        yield Case(f"{op} 5x5", image, kernel_shape=[5, 5], pads=[2] * 4)
        yield Case(
            f"{op} 1-D", uniform(batch, channels, height * width), kernel_shape=[4], strides=[3]
        )
    halving: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield Case("MaxPool with indices", image, outputs=2, **halving)
    yield Case("MaxPool u8", indices(256, *size.image, dtype=np.uint8), **halving)
    corners = np.arange(image.size).reshape(size.image)[..., ::2, ::2].copy()
    yield Case("MaxUnpool", uniform(*corners.shape), corners, **halving)


def convolutions(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    image, bias, same = uniform(*size.image), weights(40), [1] * 4
    yield Case("Conv 3x3", image, weights(40, channels, 3, 3), bias, pads=same)
    yield Case("Conv 1x1", image, weights(40, channels, 1, 1), bias)
    yield Case("Conv 5x5 stride 2", image, weights(40, channels, 5, 5), bias, strides=[2, 2])
    yield Case("Conv grouped", image, weights(40, channels // 4, 3, 3), bias, group=4)
    yield Case("Conv depthwise", image, weights(channels, 1, 3, 3), group=channels, pads=same)
    yield Case(
        "Conv from 3 channels",
        uniform(batch, 3, 2 * height, 2 * width),
        weights(40, 3, 7, 7),
        strides=[2, 2],
    )
    line = uniform(batch, channels, height * width // 4)
    yield Case("Conv 1-D dilated", line, weights(40, channels, 7), bias, dilations=[3])
    yield Case(
        "ConvTranspose 4x4 stride 2", image, weights(channels, 12, 4, 4), strides=[2, 2], pads=same
    )
    yield Case("ConvTranspose 1-D", line, weights(channels, 20, 16), strides=[8])
    yield Case("CausalConvWithState", line, weights(channels, 1, 4), outputs=2, opset=27)
    offsets = uniform(batch, 18, height, width)
    yield Case("DeformConv", image, weights(40, channels, 3, 3), offsets, pads=same)
    pixels, filters = (
        indices(256, *size.image, dtype=np.uint8),
        Fixed(uniform(40, channels, 3, 3, low=-60, high=60, dtype=np.int8)),
    )
    unsigned, signed = Fixed(np.array(128, np.uint8)), Fixed(np.array(0, np.int8))
    yield Case("ConvInteger", pixels, filters, unsigned, pads=same)
    yield Case(
        "QLinearConv", pixels, 0.02, unsigned, filters, 0.001, signed, 0.1, unsigned, pads=same
    )


def products(size: Size) -> Iterator[Case]:
    batch, length, features = size.tokens
    tokens, heads = uniform(*size.tokens), uniform(batch, 6, length, 40)
    yield Case("MatMul", tokens, weights(features, 328))
    yield Case("MatMul one row", uniform(1, features), weights(features, 3 * features))
    yield Case("MatMul batched", heads, uniform(batch, 6, 40, length))
    yield Case("MatMul 3x3 batch", *(uniform(length * 30, 3, 3, seed=seed) for seed in (0, 1)))
    yield Case(
        "MatMul f64",
        uniform(length, features, dtype=np.float64),
        uniform(features, 99, dtype=np.float64),
    )
    yield Case("Gemm", uniform(length, features), weights(328, features), weights(328), transB=1)
    yield Case(
        "Gemm transposed", uniform(length, features), uniform(length, 99), transA=1, alpha=0.5
    )
    yield Case("Einsum scores", heads, heads, equation="bhid,bhjd->bhij")
    yield Case("Einsum row products", tokens, tokens, equation="bij,bij->bi")
    yield Case("Attention", heads, heads, heads)
    yield Case("Attention causal", heads, heads, heads, is_causal=1)
    yield Case("Attention one query", uniform(batch, 6, 1, 40), heads, heads)
    yield Case(
        "RotaryEmbedding", heads, weights(512, 20), weights(512, 20), indices(512, batch, length)
    )
    packed = uniform(batch, length, 6 * 40, low=-0.2, high=0.2)
    yield Case(
        "LinearAttention",
        packed,
        packed,
        packed,
        outputs=2,
        q_num_heads=6,
        kv_num_heads=6,
        update_rule="linear",
        opset=27,
    )
    yield Case("Det", uniform(length * size.scale, 5, 5))
    codes, matrix = (
        indices(256, *size.tokens, dtype=np.uint8),
        Fixed(uniform(features, 328, low=-60, high=60, dtype=np.int8)),
    )
    unsigned, signed = Fixed(np.array(128, np.uint8)), Fixed(np.array(0, np.int8))
    yield Case("MatMulInteger", codes, matrix, unsigned)
    yield Case("QLinearMatMul", codes, 0.02, unsigned, matrix, 0.001, signed, 0.1, unsigned)


def recurrences(size: Size) -> Iterator[Case]:
    hidden = 40 + 20 * size.scale
    steps = uniform(11 * size.scale, size.tokens[0], 72)
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        matrices = [
            Fixed(uniform(2, gates * hidden, width, low=-0.05, high=0.05)) for width in (72, hidden)
        ]
        yield Case(
            op,
            steps,
            *matrices,
            weights(2, 2 * gates * hidden),
            hidden_size=hidden,
            direction="bidirectional",
        )


def cases(size: Size) -> Iterator[Case]:
    for family in (reductions, losses, norms, pools, convolutions, products, recurrences):
        yield from family(size)
