"""Convolutions by their definitions, in float64, one tap at a time."""

import numpy as np


def _geometry(rank, strides, dilations, pads):
    pads = pads or [0] * 2 * rank
    return strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]


def _under_tap(tap, counts, strides, dilations):
    spans = zip(tap, counts, strides, dilations)
    return (..., *(slice(t * d, t * d + max((n - 1) * s + 1, 0), s) for t, n, s, d in spans))


def _with_bias(y, bias):
    return y if bias is None else y + np.float64(bias).reshape(-1, *[1] * (y.ndim - 2))


@np.errstate(invalid="ignore")
def convolve(x, w, bias=None, strides=None, dilations=None, pads=None, group=1):
    strides, dilations, before, after = _geometry(x.ndim - 2, strides, dilations, pads)
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(before, after)])
    spans = zip(x.shape[2:], w.shape[2:], strides, dilations)
    counts = [(size - (k - 1) * d - 1) // s + 1 for size, k, s, d in spans]
    x = x.reshape(len(x), group, w.shape[1], *x.shape[2:])
    w = w.astype(np.float64).reshape(group, len(w) // group, *w.shape[1:])
    y = np.zeros((len(x), *w.shape[:2], np.prod(counts)))
    for tap in np.ndindex(w.shape[3:]):
        inputs = x[_under_tap(tap, counts, strides, dilations)]
        y += w[(..., *tap)] @ inputs.reshape(*x.shape[:3], y.shape[-1])
    return _with_bias(y.reshape(len(x), group * w.shape[1], *counts), bias)


def convolve_transposed(
    x, w, bias=None, strides=None, dilations=None, pads=None, group=1, output_padding=None
):
    strides, dilations, before, after = _geometry(x.ndim - 2, strides, dilations, pads)
    counts = x.shape[2:]
    spans = zip(counts, w.shape[2:], strides, dilations, output_padding or [0] * len(counts))
    sizes = [(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in spans]
    x = x.astype(np.float64).reshape(len(x), group, len(w) // group, -1)
    w = w.astype(np.float64).reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    y = np.zeros((len(x), group * w.shape[1], *sizes))
    for tap in np.ndindex(w.shape[3:]):
        product = w[(..., *tap)] @ x
        y[_under_tap(tap, counts, strides, dilations)] += product.reshape(*y.shape[:2], *counts)
    kept = (slice(b, size - a) for b, a, size in zip(before, after, sizes))
    return _with_bias(y[(..., *kept)], bias)
