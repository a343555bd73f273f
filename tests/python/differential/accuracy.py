"""Products and convolutions of ugly data, with every output judged against its own terms."""

import numpy as np
from convolutions import convolve, convolve_transposed
from support import instruction_sets, load, node

from differential.trial import Fault

TOLERANCES = {"f32": 2.0**-15, "bf16": 2.0**-6}
UNDERFLOW = 2.0**-120

# Each layer is large enough for a fast path: (operator, input, weights, attributes).
LAYERS = [
    ("Conv", (1, 16, 22, 19), (32, 16, 3, 3), {"pads": [1] * 4}),
    ("Conv", (2, 40, 13, 18), (40, 40, 3, 3), {}),
    ("Conv", (1, 160, 14, 14), (48, 160, 3, 3), {"pads": [1] * 4}),
    ("Conv", (6, 96, 2, 2), (64, 96, 3, 3), {"pads": [1] * 4}),
    ("Conv", (1, 48, 16, 16), (32, 24, 3, 3), {"pads": [1] * 4, "group": 2}),
    ("Conv", (1, 16, 3, 14, 15), (32, 16, 3, 3, 3), {"pads": [1] * 6}),
    ("Conv", (1, 32, 8, 12, 12), (48, 32, 3, 3, 3), {"pads": [1] * 6}),
    ("Conv", (1, 32, 18, 21), (32, 32, 5, 5), {"pads": [2] * 4}),
    ("Conv", (1, 40, 6, 12, 12), (16, 40, 5, 5, 5), {"pads": [2] * 6}),
    ("Conv", (1, 48, 23, 22), (32, 48, 3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
    ("Conv", (1, 96, 250), (48, 96, 5), {"pads": [4, 4], "dilations": [2]}),
    ("Conv", (1, 96, 11, 12), (48, 96, 1, 7), {"pads": [0, 3, 0, 3]}),
    ("Conv", (1, 96, 260), (64, 96, 8), {"pads": [7, 0]}),
    ("Conv", (2, 64, 150), (32, 64, 3), {"pads": [2, 0]}),
    ("Conv", (1, 64, 260), (64, 64, 7), {"pads": [6, 0]}),
    ("Conv", (1, 48, 330), (32, 48, 11), {"pads": [15, 15], "dilations": [3]}),
    ("Conv", (1, 64, 12, 5, 6), (48, 64, 3, 1, 1), {"pads": [1, 0, 0] * 2}),
    ("Conv", (1, 144, 9, 11), (128, 144, 1, 1), {}),
    ("Conv", (1, 96, 11, 11), (112, 96, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
    ("Conv", (1, 24, 14, 30), (2, 24, 5, 5), {"pads": [2] * 4}),
    ("Conv", (1, 24, 12, 12), (24, 1, 3, 3), {"pads": [1] * 4, "group": 24}),
    ("ConvTranspose", (1, 24, 9, 9), (24, 3, 4, 4), {"strides": [2, 2]}),
    ("MatMul", (40, 64), (64, 128), {}),
    ("MatMul", (33, 384), (384, 200), {}),
    ("MatMul", (20, 1000), (1000, 130), {}),
]


def some(generator, shape, axes, share):
    """A mask that varies along `axes` alone, of which about `share` is set."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(generator.random(sizes) < share, shape)


def region(generator, shape, axes):
    """A mask of one box along `axes`."""
    mask = np.zeros(shape, bool)
    ends = [sorted(generator.integers(0, size + 1, 2)) for size in shape]
    mask[tuple(slice(a, b + 1) if i in axes else slice(None) for i, (a, b) in enumerate(ends))] = 1
    return mask


def units(generator, shape, axes, decades):
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return 10 ** generator.uniform(-decades, decades, sizes)


def spoil_inputs(generator, x):
    """Axis 1 has the channels, and the others the pixels or rows."""
    every, pixels = range(x.ndim), [axis for axis in range(x.ndim) if axis != 1]
    where = [pixels, every][generator.integers(2)]
    big = 10 ** generator.uniform(0.5, generator.choice([2, 4, 20]))
    channels = some(generator, x.shape, [1], generator.choice([0.1, 0.5, 2]))
    kinds = {
        "positive": lambda: np.maximum(x - generator.uniform(0, 2), 0),
        "offset": lambda: x + min(big, 1e4),
        "fill value": lambda: np.where(region(generator, x.shape, pixels) & channels, -big, x),
        "hot pixels": lambda: np.where(some(generator, x.shape, where, 0.004), x * big, x),
        "hole": lambda: np.where(region(generator, x.shape, pixels) & channels, 0, x),
        "dim region": lambda: np.where(region(generator, x.shape, pixels), x / big, x),
        "scattered holes": lambda: np.where(some(generator, x.shape, where, 0.8), 0, x),
        "flat region": lambda: np.where(region(generator, x.shape, pixels), x.flat[0], x),
        "heavy tails": lambda: x * np.exp(generator.normal(0, generator.uniform(0.5, 3), x.shape)),
        "one-hot": lambda: np.float64(x == x.max(1, keepdims=True)),
        "equal channels": lambda: np.broadcast_to(x[:, :1], x.shape),
        "mixed units": lambda: x * units(generator, x.shape, [1], generator.uniform(0.5, 6)),
        "mixed pixels": lambda: x * units(generator, x.shape, pixels, generator.uniform(0.3, 3)),
    }
    return kinds[generator.choice(list(kinds))]()


def spoil_weights(generator, w):
    """Axis 0 has the outputs, axis 1 the channels, and the others the taps."""
    every, taps = range(w.ndim), range(2, w.ndim)
    share = generator.choice([0.01, 0.2, 0.5, 0.9])
    small = generator.choice([0, 0, 1e-2, 1e-6])
    kinds = {
        "positive": lambda: np.abs(w),
        "nearly equal": lambda: 0.1 + w * small,
        "few values": lambda: np.round(w * 2) / 10,
        "pruned": lambda: np.where(some(generator, w.shape, every, share), w * small, w),
        "pruned kernels": lambda: np.where(some(generator, w.shape, [0, 1], share), w * small, w),
        "pruned taps": lambda: np.where(some(generator, w.shape, [0, *taps], share), w * small, w),
        "dead channels": lambda: np.where(some(generator, w.shape, [1], share), w * small, w),
        "dead outputs": lambda: np.where(some(generator, w.shape, [0], share), w * small, w),
        "block": lambda: np.where(region(generator, w.shape, [0, 1]), w * small, w),
        "heavy tails": lambda: w * np.exp(generator.normal(0, generator.uniform(0.5, 2), w.shape)),
        "mixed units": lambda: w * units(generator, w.shape, [generator.integers(2)], 4),
    }
    return kinds[generator.choice(list(kinds))]()


def draw(seed):
    generator = np.random.default_rng(seed)
    op, x_shape, w_shape, attributes = LAYERS[seed % len(LAYERS)]
    x, w = generator.standard_normal(x_shape), generator.standard_normal(w_shape)
    for _ in range(generator.integers(1, 4)):
        x = spoil_inputs(generator, x)
    for _ in range(generator.choice([0, 0, 1, 1, 2])):
        w = (
            spoil_weights(generator, w)
            if op == "Conv"
            else spoil_weights(generator, w.swapaxes(0, 1)).swapaxes(0, 1)
        )
    return op, np.float32(np.clip(x, -1e22, 1e22)), np.float32(w), attributes


def define(op, x, w, attributes):
    if op == "MatMul":
        return np.float64(x) @ np.float64(w)
    return (convolve if op == "Conv" else convolve_transposed)(x, w, **attributes)


def check_promise(op, x, w, attributes, constant=True, **options):
    """Returns the largest error as a share of what is allowed, and the kernels that ran."""
    exact = define(op, x, w, attributes)
    terms = define(op, np.abs(x), np.abs(w), attributes)
    allowed = terms * TOLERANCES[options.get("precision", "f32")] + UNDERFLOW * (terms > 0)
    feed, constants = ({"x": x}, {"w": w}) if constant else ({"x": x, "w": w}, {})
    worst, kernels = 0, []
    for isa in instruction_sets():
        sessions = [
            load(
                node(op, "x w", **attributes),
                feed,
                constants=constants,
                instruction_set=isa,
                threads=threads,
                profile=True,
                **options,
            )
            for threads in ([1, 3] if isa == instruction_sets()[0] else [1])
        ]
        results = [session.run(None, feed)[0] for session in sessions]
        kernels += [step.kernel for step in sessions[0].get_profile().steps if step.flops]
        error = np.abs(results[0] - exact)
        if not (error <= allowed).all():
            raise Fault(f"{np.sum(~(error <= allowed))} outputs of {kernels[-1]}")
        np.testing.assert_array_equal(results[-1], results[0])
        worst = max(worst, np.max(error[terms > 0] / allowed[terms > 0], initial=0))
    return worst, kernels


def try_accuracy_seed(seed):
    return check_promise(
        *draw(seed), constant=seed % 7 != 0, precision="bf16" if seed % 11 == 0 else "f32"
    )
