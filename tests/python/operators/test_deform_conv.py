"""DeformConv against its definition in float64."""

import numpy as np
import pytest
from support import check_op, f32, f64, fails_op, random


def definition(x, w, offsets, bias, mask, group, offset_group, stride, pad, dilation):
    """Linear interpolation is a sum over all inputs, each weighted by a hat function per axis."""
    (batch, channels, *sizes), kernel, outputs = x.shape, w.shape[2:], offsets.shape[2:]
    rank, taps = len(sizes), int(np.prod(kernel))
    starts = np.indices(outputs).reshape(rank, -1) * stride - pad
    reach = np.indices(kernel).reshape(rank, taps).T[..., None] * dilation
    at = f64(offsets).reshape(batch, offset_group, taps, rank, -1) + starts + reach
    distances = np.abs(at[..., None] - np.indices(sizes).reshape(rank, 1, -1))
    hats = np.maximum(1 - distances, 0).prod(3) * f64(mask).reshape(*at.shape[:3], -1, 1)
    images = f64(x).reshape(batch, offset_group, channels // offset_group, -1)
    samples = np.einsum("ngtpi,ngci->ngctp", hats, images).reshape(batch, group, -1, hats.shape[3])
    y = f64(w).reshape(group, len(w) // group, -1) @ samples
    return (y.reshape(batch, len(w), -1) + f64(bias)[:, None]).reshape(batch, len(w), *outputs)


@pytest.mark.parametrize(
    "shape, filters, kernel, group, offset_group, stride, pad, dilation, dtype, tolerance",
    [
        ((2, 20, 9, 8), 35, (3, 3), 1, 1, 1, 1, 1, np.float32, 1e-4),
        ((1, 12, 7, 8), 6, (2, 3), 3, 2, 2, 2, 2, np.float32, 1e-4),
        ((2, 4, 30), 4, (5,), 4, 4, 1, 0, 1, np.float32, 1e-4),
        ((1, 3, 4, 3, 5), 2, (2, 1, 3), 1, 3, 1, 1, 1, np.float64, 1e-12),
        ((1, 4, 5, 5), 2, (2, 2), 2, 1, 1, 0, 1, np.float16, 4e-3),
    ],
)
@pytest.mark.parametrize("constant", [(), (1, 3)])
def test_against_the_definition(
    shape, filters, kernel, group, offset_group, stride, pad, dilation, dtype, tolerance, constant
):
    rank, taps = len(kernel), offset_group * int(np.prod(kernel))
    outputs = [
        (n + 2 * pad - (k - 1) * dilation - 1) // stride + 1 for n, k in zip(shape[2:], kernel)
    ]
    weights, per_tap = (filters, shape[1] // group, *kernel), (shape[0], taps, *outputs)
    shapes = [shape, weights, (shape[0], taps * rank, *outputs), (filters,), per_tap]
    inputs = [random(*each, dtype=dtype, seed=seed) for seed, each in enumerate(shapes)]
    expected = definition(*inputs, group, offset_group, stride, pad, dilation).astype(dtype)
    window = {"strides": [stride] * rank, "pads": [pad] * 2 * rank, "dilations": [dilation] * rank}
    groups = {"group": group, "offset_group": offset_group}
    check_op(
        "DeformConv", inputs, expected, tolerance, tolerance, None, constant, **window, **groups
    )


def test_wild_offsets_sample_nothing():
    offsets = f32([[[np.nan, np.inf, -1e30, 0.5]]])
    check_op("DeformConv", [f32([[[1, 2, 3, 4]]]), f32([[[1]]]), offsets], f32([[[0, 0, 0, 2]]]))


def test_refusals():
    x, w, offsets = random(1, 4, 3, 3), random(2, 4, 2, 2), random(1, 8, 2, 2)
    fails_op(r"must have shape \[1, 8, 2, 2\]", "DeformConv", [x, w, offsets[:, :4]])
    fails_op(r"must have shape \[1, 4, 2, 2\]", "DeformConv", [x, w, offsets, None, offsets])
    fails_op("group = 0", "DeformConv", [x, w, offsets], constant=[1], group=0)
    fails_op("offset_group = 3", "DeformConv", [x, w, offsets], offset_group=3)
