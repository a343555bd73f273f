"""Naive float64 pools and instance normalisation, and models that give them either layout."""

import itertools

import numpy as np
from support import node


def output_size(size, kernel, stride, dilation, begin, end, ceil):
    slack = size + begin + end - (kernel - 1) * dilation - 1
    count = (-(-slack // stride) if ceil else slack // stride) + 1
    return count - (ceil and (count - 1) * stride >= size + begin)


def taps(x, fill, kernel_shape, strides=None, dilations=None, pads=None, ceil_mode=0, beyond=None):
    """One array per tap, stacked. Pads hold `fill`; what ceil mode adds to them holds `beyond`."""
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * 2 * rank
    axes = list(zip(x.shape[2:], kernel_shape, strides, dilations, pads[:rank], pads[rank:]))
    sizes = [output_size(*axis, ceil_mode) for axis in axes]
    x = np.pad(x.astype(np.float64), [(0, 0)] * 2 + [a[4:] for a in axes], constant_values=fill)
    extra = [(0, 0)] * 2 + [(0, stride) for stride in strides]
    x = np.pad(x, extra, constant_values=fill if beyond is None else beyond)
    views = []
    for tap in itertools.product(*map(range, kernel_shape)):
        places = zip(tap, dilations, strides, sizes)
        views.append(x[..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in places)])
    return np.stack(views)


def max_pool(x, **window):
    return taps(x, -np.inf, **window).max(0).astype(x.dtype)


def average_pool(x, count_include_pad=0, **window):
    counts = taps(np.ones_like(x), count_include_pad, beyond=0, **window).sum(0)
    with np.errstate(invalid="ignore"):
        return (taps(x, 0, **window).sum(0) / counts).astype(x.dtype)


def instance_norm(x, gamma, beta, epsilon=1e-5):
    """Returns y, the mean and the variance, for channels on axis 1."""
    x, axes = x.astype(np.float64), tuple(range(2, x.ndim))
    gamma, beta = (a.astype(np.float64).reshape(-1, *[1] * len(axes)) for a in (gamma, beta))
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        return (x - mean) / np.sqrt(variance + epsilon) * gamma + beta, mean, variance


def random_window(generator, shape):
    """Attributes that leave at least one output on each spatial axis of `shape`."""
    window = {"kernel_shape": [], "strides": [], "dilations": []}
    begins, ends = [], []
    for size in shape[2:]:
        while True:
            kernel = int(generator.choice([1, 2, 2, 3, 3, 4, 5]))
            dilation = int(generator.choice([1, 1, 1, 2, 3]))
            extent = (kernel - 1) * dilation + 1
            begin, end = generator.integers(0, extent, 2) * generator.integers(0, 2)
            if size + begin + end >= extent:
                break
        window["kernel_shape"].append(kernel)
        window["strides"].append(int(generator.choice([1, 1, 2, 2, 3, 5, 40])))
        window["dilations"].append(dilation)
        begins.append(int(begin))
        ends.append(int(end))
    return window | {"pads": begins + ends, "ceil_mode": int(generator.integers(0, 2))}


def random_shape(generator, rank, elements=60_000):
    channels = int(generator.choice([1, 2, 3, 5, 8, 12, 16, 19, 40, 70]))
    shape = [int(generator.integers(1, 3)), channels]
    room = elements / shape[0] / channels
    for left in range(rank, 0, -1):
        shape.append(int(generator.integers(1, max(2, 1.5 * room ** (1 / left)))))
        room = max(room / shape[-1], 1)
    return shape


def channels_last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def laid_out(nodes, x, last):
    """The nodes and the feed with which `nodes` see x, with its channels last in memory or not."""
    if not last:
        return nodes, {"x": x}
    view = node("Transpose", "stored", "x", perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])
    return [view, *nodes], {"stored": channels_last(x)}
