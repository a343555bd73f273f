"""Rules for operators that move, select and resample elements."""

import numpy as np
from onnx import helper

from differential.choices import MAX_ELEMENTS, is_float, product, rule


@rule("Transpose")
def transpose(c):
    x = c.operand(1, empty=True)
    return c.node(x, perm=c.maybe(c.generator.permutation(x.ndim).tolist(), 0.9))


@rule("Reshape")
def reshape(c):
    x = c.operand()
    shape = list(x.shape)
    for _ in range(c.integer(1, 3)):
        at = c.integer(0, max(len(shape) - 1, 0))
        merged = product(shape[at : at + 2])
        factor = c.pick(*(f for f in (1, 2, 3, 4, 8, 16) if merged % f == 0))
        shape[at : at + 2] = c.pick(
            [merged], [merged // factor, factor], [factor, merged // factor]
        )
    shape = [0 if x.shape[i : i + 1] == (n,) and c.chance(0.3) else n for i, n in enumerate(shape)]
    if c.chance():
        shape[c.integer(0, len(shape) - 1)] = -1
    return c.node(x, shape=shape)


@rule("Flatten")
def flatten(c):
    x = c.operand(1, empty=True)
    return c.node(x, axis=c.pick(None, x.ndim, c.axis(x.ndim)))


@rule("Squeeze")
def squeeze(c):
    x = c.operand(1)
    ones = [
        c.spell(axis, x.ndim) for axis, size in enumerate(x.shape) if size == 1 and c.chance(0.7)
    ]
    return c.node(x, axes=ones or None)


@rule("Unsqueeze")
def unsqueeze(c):
    x, added = c.operand(0, 4, empty=True), c.integer(1, 2)
    rank = x.ndim + added
    return c.node(x, axes=[c.spell(axis, rank) for axis in c.generator.permutation(rank)[:added]])


@rule("Shape Size")
def measure(c):
    x = c.operand(empty=True)
    return c.node(x, start=c.maybe(c.integer(-6, 6)), end=c.maybe(c.integer(-6, 6)))


@rule("Expand")
def expand(c):
    x = c.operand(0, 4)
    grows = x.size < MAX_ELEMENTS // 30
    shape = [c.pick(1, 3 if size == 1 and grows else size) for size in x.shape]
    return c.node(x, shape=c.pick(shape, shape[1:], [2, *shape]))


@rule("Tile")
def tile(c):
    x = c.operand(1, 4, empty=True)
    return c.node(x, repeats=c.integers(1, 3 if x.size < MAX_ELEMENTS // 30 else 1, x.ndim))


@rule("Concat")
def concat(c):
    x = c.operand(1, empty=True)
    axis = 1 if x.ndim > 1 and c.chance() else c.integer(0, x.ndim - 1)

    def others(shape):
        return [*shape[:axis], *shape[axis + 1 :]]

    parts = [x]
    for _ in range(c.integer(0, 3)):
        part = c.earlier(
            lambda v: (
                (v.dtype, v.ndim, others(v.shape)) == (x.dtype, x.ndim, others(x.shape))
                and (v is not x or c.chance(0.3))
            )
        )
        shape = [*x.shape[:axis], c.pick(0, 1, 3, 16), *x.shape[axis + 1 :]]
        parts.insert(c.integer(0, len(parts)), c.array(shape, x.dtype) if part is None else part)
    return c.node(*parts, axis=c.spell(axis, x.ndim))


@rule("Split")
def split(c):
    x = c.operand(1)
    axis, count = c.axis(x.ndim), c.integer(1, 4)
    size = x.shape[axis]
    if c.has("num_outputs") and -(-size // count) * (count - 1) < size and c.chance():
        return c.node(x, axis=axis, num_outputs=count, outputs=count)
    if not c.has("num_outputs") and size % count == 0 and c.chance():
        return c.node(x, axis=axis, outputs=count)
    sizes = np.diff([0, *sorted(c.integers(0, size, count - 1)), size])
    return c.node(x, axis=axis, split=sizes, outputs=count)


@rule("Slice")
def slice_(c):
    x = c.operand(1, empty=True)
    axes = c.axes(x.ndim)[: c.integer(1, 3)]
    starts, ends, steps = [], [], []
    for size in (x.shape[axis] for axis in axes):
        steps.append(c.pick(1, 1, 1, 2, 3, -1, -2) if c.has("steps") else 1)
        low = c.pick(0, c.integer(0, size // 2), -size - 2, c.integer(-size, size))
        high = c.pick(size, c.integer(size // 2, size + 2), -1, 2**31 - 2)
        starts.append(low if steps[-1] > 0 else high)
        ends.append(high if steps[-1] > 0 else low)
    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    dtype = c.pick(np.int32, np.int64)
    return c.node(x, **{name: np.array(values, dtype) for name, values in lists.items()})


@rule("Pad")
def pad(c):
    x = c.operand(1)
    mode = c.pick("constant", "constant", "reflect", "edge", "wrap" if c.opset >= 19 else "edge")
    chosen = c.maybe(c.axes(x.ndim), 0.3) if c.has("axes") else None
    axes = range(x.ndim) if chosen is None else chosen
    untouched = range(c.pick(0, 2)) if x.ndim > 2 else ()

    def amount(axis):
        size = x.shape[axis]
        # Whether other modes see the elements that a negative pad removes is not specified.
        least = -(size // 3) if mode == "constant" and c.chance(0.2) else 0
        return 0 if axis in untouched else c.integer(least, min(3, size - (mode == "reflect")))

    value = c.maybe(c.array([], x.dtype)) if mode == "constant" else None
    pads = [amount(axis) for _ in range(2) for axis in axes]
    return c.node(x, pads=pads, mode=mode, value=value, constant_value=value, axes=chosen)


@rule("CenterCropPad")
def centre_crop_pad(c):
    x = c.operand(1, 3)
    axes = c.axes(x.ndim)
    return c.node(x, shape=[max(1, x.shape[axis] + c.integer(-4, 4)) for axis in axes], axes=axes)


@rule("DepthToSpace SpaceToDepth")
def blocks(c):
    size = c.pick(2, 2, 3)
    multiples = (1, size * size, 1, 1) if c.op == "DepthToSpace" else (1, 1, size, size)
    x = c.operand(4, 4, fresh_shape=[n * m for n, m in zip(c.integers(1, 9, 4), multiples)])
    if any(n % m for n, m in zip(x.shape, multiples)):
        return None
    return c.node(x, blocksize=size, mode=c.pick(None, "DCR", "CRD"))


@rule("Trilu")
def triangle(c):
    return c.node(c.operand(2, empty=True), k=c.maybe(c.integer(-6, 6)), upper=c.flag())


@rule("EyeLike")
def eye(c):
    dtype = c.maybe(helper.np_dtype_to_tensor_dtype(c.dtype()))
    return c.node(c.operand(2, 2), k=c.maybe(c.integer(-4, 4)), dtype=dtype)


def indices_into(c, size, shape, dtype):
    return c.uniform(-size if c.opset >= 11 else 0, size - 1, shape, dtype)


@rule("Gather")
def gather(c):
    x = c.operand(1, 4)
    axis = c.axis(x.ndim)
    shape = c.integers(1, c.pick(2, 9) if x.size // x.shape[axis] < 1000 else 2, c.integer(0, 2))
    return c.node(x, indices_into(c, x.shape[axis], shape, c.dtype(1)), axis=axis)


@rule("GatherElements")
def gather_elements(c):
    x = c.operand(1)
    axis, shape = c.axis(x.ndim), [c.pick(size, c.integer(1, size)) for size in x.shape]
    shape[axis] = c.integer(1, x.shape[axis] + 2)
    return c.node(x, indices_into(c, x.shape[axis], shape, c.dtype(1)), axis=axis)


@rule("GatherND")
def gather_nd(c):
    x = c.operand(1, 4)
    batch = c.integer(0, x.ndim - 1) if c.has("batch_dims") else 0
    shape = [*x.shape[:batch], *c.integers(1, 3, c.integer(0, 2))]
    sizes = x.shape[batch : c.integer(batch + 1, x.ndim)]
    indices = np.stack([indices_into(c, size, shape, np.int64) for size in sizes], -1)
    return c.node(x, indices, batch_dims=batch)


def scatter_reduction(c, x):
    if not c.has("reduction") or x.dtype == np.bool_:
        return None
    return c.pick(None, "add", "mul", *(["min", "max"] if c.opset >= 18 else []))


@rule("ScatterElements Scatter")
def scatter_elements(c):
    x = c.operand(1)
    axis = c.axis(x.ndim)
    # The order of updates to one element is not specified, so each has at most one.
    distinct = np.argsort(c.generator.random(x.shape), axis).astype(c.dtype(1))
    indices = distinct[tuple(slice(c.integer(1, size)) for size in x.shape)].copy()
    if c.opset >= 11 and c.chance():
        indices -= x.shape[axis]
    updates = c.array(indices.shape, x.dtype)
    return c.node(x, indices, updates, axis=axis, reduction=scatter_reduction(c, x))


@rule("ScatterND")
def scatter_nd(c):
    x = c.operand(1, 4)
    depth = c.integer(1, x.ndim)
    flat = c.generator.permutation(product(x.shape[:depth]))[: c.integer(1, 40)]
    indices = np.stack(np.unravel_index(flat, x.shape[:depth]), -1)
    updates = c.array([len(flat), *x.shape[depth:]], x.dtype)
    return c.node(x, indices, updates, reduction=scatter_reduction(c, x))


@rule("OneHot")
def one_hot(c):
    depth = c.integer(1, 20)
    indices = indices_into(c, depth, c.integers(1, 9, c.integer(1, 3)), np.int64)
    values = c.array([2], c.dtype(2))
    return c.node(indices, np.array(depth), values, axis=c.maybe(c.axis(indices.ndim + 1)))


@rule("Compress")
def compress(c):
    x = c.operand(1)
    axis = c.maybe(c.axis(x.ndim), 0.8)
    size = x.size if axis is None else x.shape[axis]
    return c.node(x, c.array([c.pick(size, c.integer(1, size))], np.bool_), axis=axis)


@rule("NonZero", sharp=True)
def non_zero(c):
    return c.node(c.operand(1, empty=True))


@rule("TopK", sharp=True)
def top(c):
    x = c.operand(1)
    axis = c.axis(x.ndim)
    count = c.pick(1, x.shape[axis], c.integer(1, x.shape[axis]))
    return c.node(x, k=count, K=[count], axis=axis, largest=c.flag(), outputs=2)


@rule("Unique", sharp=True)
def unique(c):
    x = c.operand(1, 3)
    # The reference mishandles sorted = 0, and ONNX Runtime has only some types.
    order = c.flag() if is_float(x.dtype) or x.dtype in (np.int8, np.int64) else None
    return c.node(x, axis=c.maybe(c.axis(x.ndim)), sorted=order, outputs=c.integer(1, 4))


@rule("ReverseSequence")
def reverse_sequence(c):
    x, batch_axis = c.operand(2), c.integer(0, 1)
    lengths = c.uniform(1, x.shape[1 - batch_axis], [x.shape[batch_axis]], np.int64)
    return c.node(x, lengths, batch_axis=batch_axis, time_axis=1 - batch_axis)


@rule("Range")
def range_(c):
    dtype = c.dtype()
    start, limit = (np.array(c.integer(-40, 40), dtype) for _ in range(2))
    return c.node(start, limit, np.array(c.pick(1, 3, -2, 0.75 if is_float(dtype) else 7), dtype))


@rule("Resize Upsample", sums=True)
def resize(c):
    x = c.image(4, 4) if c.chance(0.8) else c.image()
    mode = c.pick("nearest", "linear", "cubic" if c.opset >= 11 and x.ndim == 4 else "linear")
    if x.size > MAX_ELEMENTS // 3 or (mode != "nearest" and not is_float(x.dtype)):
        return None
    factors = (1, 1.5, 2, 2, 3) + ((0.5, 0.75) if c.op == "Resize" else ())
    scales = np.array([1, 1, *(c.pick(*factors) for _ in x.shape[2:])], np.float32)
    sizes = (scales * x.shape).astype(np.int64)
    # Only the reference has all integer types, and it treats an axis that shrinks to 1 as longer.
    if sizes[2:].min() < (1 if is_float(x.dtype) else 2):
        return None
    if not c.has("sizes"):
        return c.node(x, scales=scales, mode=mode)
    transforms = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    nothing = np.zeros(0, np.float32) if c.opset < 13 else None
    by_sizes = c.chance()
    return c.node(
        x,
        roi=nothing,
        scales=nothing if by_sizes else scales,
        sizes=sizes if by_sizes else None,
        mode=mode,
        coordinate_transformation_mode=c.pick(
            *transforms, *["half_pixel_symmetric"] * (c.opset > 18)
        ),
        nearest_mode=c.pick(None, "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=c.maybe(-0.5),
        exclude_outside=c.flag() if mode == "cubic" else None,
        antialias=c.maybe(1, 0.2) if mode != "nearest" else None,
    )


@rule("GridSample", sums=True)
def grid_sample(c):
    x = c.image(4, 5 if c.opset >= 20 else 4)
    if not is_float(x.dtype):
        return None
    shape = [x.shape[0], *c.integers(1, 6, x.ndim - 2), x.ndim - 2]
    modes = ["linear", "nearest", "cubic"] if c.opset >= 20 else ["bilinear", "nearest", "bicubic"]
    mode = c.pick(*modes[: 7 - x.ndim])
    return c.node(
        x,
        c.uniform(-1.4, 1.4, shape, x.dtype),
        mode=mode,
        # ONNX Runtime pads the position instead of each tap, and the reference lacks this name.
        padding_mode=None if mode == "bicubic" else c.pick(None, "border", "reflection"),
        align_corners=c.flag() if min(x.shape[2:]) > 1 else 0,
    )


@rule("AffineGrid", sums=True)
def affine_grid(c):
    rank, batch = c.integer(2, 3), c.integer(1, 3)
    size = [batch, 1, *c.integers(2, 12, rank)]
    return c.node(c.array([batch, rank, rank + 1], c.dtype()), size=size, align_corners=c.flag())


@rule("RoiAlign", sums=True)
def roi_align(c):
    x, count = c.image(4, 4), c.integer(1, 4)
    corners = np.sort(c.uniform(0, max(x.shape[2:]), [count, 2, 2], np.float32), 1)
    return c.node(
        x,
        corners.reshape(count, 4).astype(x.dtype),
        c.uniform(0, x.shape[0] - 1, [count], np.int64),
        output_height=c.integer(1, 4),
        output_width=c.integer(1, 4),
        sampling_ratio=c.integer(0, 3),
        spatial_scale=c.maybe(0.5),
        mode=c.pick("avg", "max"),
        coordinate_transformation_mode=c.pick("half_pixel", "output_half_pixel"),
    )


@rule("NonMaxSuppression", sharp=True)
def suppression(c):
    batch, classes, count = c.integer(1, 2), c.integer(1, 3), c.integer(1, 60)
    return c.node(
        c.uniform(0, 4, [batch, count, 4], np.float32),
        c.uniform(0, 1, [batch, classes, count], np.float32),
        np.array([c.integer(0, 20)]),
        c.uniform(0, 1, [1], np.float32),
        c.maybe(c.uniform(0, 1, [1], np.float32)),
        center_point_box=c.flag(),
    )


@rule("Col2Im", sums=True)
def columns_to_image(c):
    rank = c.integer(2, 3)
    image, block = np.array(c.integers(5, 9, rank)), np.array(c.integers(1, 3, rank))
    strides, dilations, pads = (
        c.integers(1, 2, rank),
        c.integers(1, 2, rank),
        c.integers(0, 1, 2 * rank),
    )
    positions = (image + pads[:rank] + pads[rank:] - (block - 1) * dilations - 1) // strides + 1
    x = c.array([c.integer(1, 2), c.integer(1, 3) * product(block), product(positions)], np.float32)
    return c.node(x, image, block, strides=strides, dilations=dilations, pads=pads)


@rule("DFT", sums=True)
def fourier_transform(c):
    parts, inverse = c.integer(1, 2), c.chance(0.3)
    x = c.array([*c.shape(c.integer(2, 3)), parts], c.dtype())
    axis = c.integer(1, x.ndim - 2)
    length = c.maybe(max(1, x.shape[axis] + c.integer(-3, 3)), 0.3)
    onesided = c.flag() if parts == 1 and not inverse else None
    return c.node(x, dft_length=length, axis=axis, inverse=int(inverse), onesided=onesided)


@rule("STFT", sums=True)
def short_time_fourier_transform(c):
    length = c.pick(4, 15, 16, 50, 64)
    x = c.array([c.integer(1, 2), length + c.integer(0, 200), 1], c.dtype())
    window = c.maybe(c.array([length], x.dtype))
    return c.node(
        x, frame_step=c.integer(1, 30), window=window, frame_length=length, onesided=c.flag()
    )


@rule("HannWindow HammingWindow BlackmanWindow")
def window_function(c):
    return c.node(size=c.integer(2, 100), periodic=c.flag())
