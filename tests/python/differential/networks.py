"""Rules for the layers of networks: products, convolutions, pools, norms and recurrences."""

import numpy as np

from differential.choices import MAX_ELEMENTS, SIZES, is_float, product, rule


def weights(c, shape, dtype, fan_in):
    return c.array(shape, dtype, max(fan_in, 1) ** -0.5)


def operands_of_product(c, x, dtype):
    depth, width = x.shape[-1], c.pick(*SIZES)
    if x.size // max(depth, 1) * width > 4 * MAX_ELEMENTS:
        width = 2
    batch = c.pick(x.shape[:-2], c.broadcastable(x.shape[:-2]))
    batch = batch if c.chance() and product(batch) * depth * width < MAX_ELEMENTS else []
    return weights(c, [*batch, depth, width] if c.chance(0.9) else [depth], dtype, depth)


@rule("MatMul", sums=True)
def matrix_product(c):
    x = c.operand(1, empty=True)
    return c.node(x, operands_of_product(c, x, x.dtype))


@rule("Gemm", sums=True)
def general_matrix_product(c):
    x, flip_x, flip_w = c.operand(2, 2), c.flag(), c.flag()
    rows, depth = x.shape[::-1] if flip_x else x.shape
    width = c.pick(*SIZES) if rows < 1000 else 2
    w = weights(c, [width, depth] if flip_w else [depth, width], x.dtype, depth)
    bias = c.maybe(c.array(c.broadcastable([rows, width]), x.dtype), 0.7 if c.opset >= 11 else 1)
    alpha, beta = (c.maybe(c.pick(0.5, -2.0), 0.3 * is_float(x.dtype)) for _ in range(2))
    return c.node(x, w, bias, transA=flip_x, transB=flip_w, alpha=alpha, beta=beta)


@rule("MatMulInteger")
def integer_matrix_product(c):
    x = c.operand(2, 4)
    w = operands_of_product(c, x, c.dtype(1))
    return c.node(x, w, c.maybe(c.array([], x.dtype)), c.maybe(c.array([], w.dtype)))


def scale_and_zero_point(c, dtype, exponent, shape=(), multiple=1):
    """With powers of two for scales, every implementation sees the same ties."""
    scale = np.asarray(2.0 ** c.uniform(exponent - 1, exponent, shape, np.int64), np.float32)
    return scale, np.full(shape, c.array([], dtype) // multiple * multiple)


@rule("QLinearMatMul QLinearConv")
def quantised_product(c):
    x = c.image() if c.op == "QLinearConv" else c.operand(2, 4)
    if x.dtype.kind not in "iu":
        return None
    attributes, bias, per_channel = {}, None, ()
    if c.op == "QLinearConv":
        attributes, (groups, width) = window(c, x.shape[2:], x.dtype == np.uint8), grouping(c, x)
        w = c.array([groups * width, x.shape[1] // groups, *attributes["kernel_shape"]], c.dtype(3))
        attributes["group"], bias = groups, c.maybe(c.array(w.shape[:1], np.int32))
        # The reference broadcasts such scales only in two dimensions.
        per_channel = c.pick((), w.shape[:1]) if x.ndim == 4 or x.dtype == np.uint8 else ()
    else:
        w = operands_of_product(c, x, c.dtype(3))
    return c.node(
        x,
        *scale_and_zero_point(c, x.dtype, -1),
        w,
        *scale_and_zero_point(c, w.dtype, -1, per_channel),
        # The reference adds this zero point before it rounds, so an odd one would flip the ties.
        *scale_and_zero_point(c, x.dtype, 1, multiple=2 if x.dtype == np.int8 else 1),
        bias,
        **attributes,
    )


@rule("Einsum", sums=True)
def einsum(c):
    x = c.operand(1, 4)
    first = "".join(c.generator.permutation(list("abcD"))[: x.ndim])
    sizes = dict(zip("abcDef", c.integers(1, 5, 6))) | dict(zip(first, x.shape))
    terms, operands = [first], [x]
    for _ in range(c.pick(0, 1, 1, 1, 2)):
        term = "".join(c.generator.choice(list(sizes), c.integer(0, 3), replace=c.chance(0.2)))
        shape = [sizes[letter] for letter in term]
        if product(shape) <= MAX_ELEMENTS:
            terms.append(term)
            operands.append(weights(c, shape, x.dtype, product(shape) ** 0.5))
    if product(sizes.values()) > 30 * MAX_ELEMENTS:
        return None
    letters = sorted(set("".join(terms)))
    output = "".join(c.generator.permutation(letters)[: c.integer(0, min(4, len(letters)))])
    return c.node(*operands, equation=",".join(terms) + c.pick("", *["->" + output] * 3))


@rule("Det", sharp=True, sums=True)
def determinant(c):
    size = c.pick(1, 2, 3, 4, 9, 40)
    x = weights(c, [*c.integers(1, 3, c.integer(0, 2)), size, size], np.float64, 9 * size)
    return c.node((x + np.eye(size)[c.generator.permutation(size)]).astype(c.dtype()))


def window(c, sizes, may_pad_automatically=True):
    """Attributes of a window that fits the sizes, and whose every position reaches the input."""
    rank, plain = len(sizes), c.chance()
    usual, stride = c.pick(1, 2, 3, 3, 3, 5), c.pick(1, 1, 2)
    kernel = [usual if plain else c.integer(1, 4) for _ in sizes]
    strides = [stride if plain else c.integer(1, 3) for _ in sizes]
    dilations = [1 if plain or not c.has("dilations") else c.pick(1, 1, 2) for _ in sizes]
    pads = [k // 2 if plain else c.integer(0, k - 1) for k in kernel * 2]
    automatic = may_pad_automatically and c.chance(0.15)
    auto_pad = c.pick("SAME_UPPER", "SAME_LOWER", "VALID") if automatic else None
    for axis, size in enumerate(sizes):
        # With SAME, both peers ignore dilations in pools, and shift windows that are narrower than
        # their stride; the specification does neither.
        if automatic or dilations[axis] > size:
            dilations[axis] = 1
        padding = 0 if automatic else pads[axis] + pads[rank + axis]
        if (kernel[axis] - 1) * dilations[axis] >= size + padding:
            kernel[axis], pads[axis], pads[rank + axis] = 1, 0, 0
        if automatic:
            strides[axis] = min(strides[axis], kernel[axis])
    return {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations,
        "pads": None if automatic else pads,
        "auto_pad": auto_pad,
    }


def grouping(c, x):
    """A number of groups, and the output channels of each."""
    channels = x.shape[1]
    groups = c.pick(1, 1, 1, channels, *(g for g in (2, 3, 4) if channels % g == 0))
    widths = (1, 1, 1, 2) if groups == channels > 1 else (1, 3, 4, 8, 16, 16, 24, 32, 40, 64)
    width = c.pick(*widths)
    return groups, width if x.size // channels * groups * width < 2 * MAX_ELEMENTS else 1


@rule("Conv ConvInteger", sums=True)
def convolution(c):
    x = c.image()
    # ONNX Runtime lacks some forms in int8, and the reference takes VALID for SAME.
    attributes, (groups, width) = window(c, x.shape[2:], x.dtype != np.int8), grouping(c, x)
    shape = [groups * width, x.shape[1] // groups, *attributes["kernel_shape"]]
    if product(shape) > 4 * MAX_ELEMENTS:
        return None
    if c.op == "ConvInteger":
        w = c.array(shape, c.dtype(1))
        rest = [c.maybe(c.array([], x.dtype)), c.maybe(c.array([], w.dtype))]
    else:
        w = weights(c, shape, x.dtype, product(shape[1:]))
        rest = [c.maybe(c.array(shape[:1], x.dtype), 0.7)]
    return c.node(x, w, *rest, group=groups, **attributes)


@rule("ConvTranspose", sums=True)
def transposed_convolution(c):
    x = c.image()
    attributes, (groups, width) = window(c, x.shape[2:]), grouping(c, x)
    shape = [x.shape[1], width, *attributes["kernel_shape"]]
    if x.size > MAX_ELEMENTS // 3 or product(shape) > 4 * MAX_ELEMENTS:
        return None
    if min(x.shape[2:]) < 3:
        attributes["pads"] = None  # which might crop the whole output
    extra = [c.integer(0, stride - 1) for stride in attributes["strides"]]
    return c.node(
        x,
        weights(c, shape, x.dtype, product(shape) // width // groups),
        c.maybe(c.array([groups * width], x.dtype), 0.7),
        group=groups,
        output_padding=None if attributes["auto_pad"] else c.maybe(extra),
        **attributes,
    )


@rule("DeformConv", sums=True)
def deformable_convolution(c):
    x = c.array([c.integer(1, 2), c.pick(2, 4, 6), *c.integers(3, 7, 2)], c.dtype())
    attributes, groups, offset_groups = window(c, x.shape[2:], False), c.pick(1, 2), c.pick(1, 2)
    kernel, pads = np.array(attributes["kernel_shape"]), attributes["pads"]
    room = np.array(x.shape[2:]) + pads[:2] + pads[2:] - (kernel - 1) * attributes["dilations"] - 1
    outputs, taps = room // attributes["strides"] + 1, offset_groups * product(kernel)
    w = weights(c, [groups * c.integer(1, 3), x.shape[1] // groups, *kernel], x.dtype, taps)
    offsets = c.array([x.shape[0], 2 * taps, *outputs], x.dtype)
    bias, mask = c.array(w.shape[:1], x.dtype), c.array([x.shape[0], taps, *outputs], x.dtype)
    return c.node(
        x,
        w,
        offsets,
        c.maybe(bias),
        c.maybe(mask),
        group=groups,
        offset_group=offset_groups,
        **attributes,
    )


@rule("MaxPool")
def max_pool(c):
    x = c.image()
    # Which of several equal elements gives the index is not specified.
    with_indices = c.chance(0.2) and np.unique(x).size == x.size and x.dtype.kind == "f"
    is_new = not any(x is value for value in c.candidates)
    return c.node(x, **pool_window(c, x), outputs=1 + (with_indices and is_new))


@rule("MaxUnpool")
def max_unpool(c):
    x = c.image()
    if x.size > MAX_ELEMENTS // 8:
        return None
    kernel = c.integers(1, 2, x.ndim - 2)
    indices = c.generator.permutation(x.size * product(kernel))[: x.size].reshape(x.shape)
    return c.node(x, indices, kernel_shape=kernel, strides=kernel)


def pool_window(c, x):
    attributes = window(c, x.shape[2:])
    return attributes | {"ceil_mode": None if attributes["auto_pad"] else c.maybe(1, 0.25)}


@rule("AveragePool LpPool", sums=True)
def summing_pool(c):
    x = c.image()
    return c.node(x, count_include_pad=c.flag(), p=c.pick(None, 1, 3), **pool_window(c, x))


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool", sums=True)
def global_pool(c):
    return c.node(c.image(), p=c.pick(None, 1, 3))


@rule("LRN", sums=True)
def local_response(c):
    alpha, beta, bias = c.maybe(0.1), c.maybe(0.5), c.maybe(2.0)
    return c.node(c.image(4, 4), size=c.pick(1, 3, 5), alpha=alpha, beta=beta, bias=bias)


# A norm divides by the deviation, which magnifies rounding errors unless epsilon bounds it.
EPSILON = 0.05


@rule("InstanceNormalization BatchNormalization", sums=True)
def channel_norm(c):
    x = c.image()
    scale, bias, mean = (c.array([x.shape[1]], x.dtype) for _ in range(3))
    statistics = [mean, c.uniform(0.5, 2, mean.shape, x.dtype)] * (c.op == "BatchNormalization")
    return c.node(x, scale, bias, *statistics, epsilon=EPSILON)


@rule("GroupNormalization", sums=True)
def group_norm(c):
    x = c.image()
    groups = c.pick(*(g for g in (1, 2, 3, 4, x.shape[1]) if x.shape[1] % g == 0))
    scale, bias = (c.array([x.shape[1]], x.dtype) for _ in range(2))
    return c.node(x, scale, bias, num_groups=groups, epsilon=EPSILON)


@rule("LayerNormalization RMSNormalization", sums=True)
def layer_norm(c):
    x = c.operand(1)
    axis = c.pick(-1, c.axis(x.ndim))
    scale, bias = (c.array(x.shape[axis:], x.dtype) for _ in range(2))
    outputs = c.pick(1, 1, 3) if x.dtype == np.float32 else 1
    return c.node(x, scale, B=c.maybe(bias), axis=axis, epsilon=EPSILON, outputs=outputs)


@rule("LpNormalization", sharp=True, sums=True)
def lp_norm(c):
    x = c.array(c.shape(c.integer(1, 4)), c.dtype())
    return c.node(x, axis=c.axis(x.ndim), p=c.pick(None, 1, 2))


@rule("MeanVarianceNormalization", sharp=True, sums=True)
def mean_variance_norm(c):
    x = c.array(c.integers(3, 9, 4), np.float32)
    return c.node(x, axes=c.pick(None, [2, 3], [1, 2, 3]))


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", sums=True)
def loss(c):
    x = c.operand(2, 4)
    labels = c.uniform(0, x.shape[1] - 1, [x.shape[0], *x.shape[2:]], c.dtype(1))
    class_weights = c.maybe(c.uniform(0.5, 2, [x.shape[1]], x.dtype))
    reduction, ignored = c.pick(None, "none", "sum"), c.maybe(0) if labels.any() else None
    return c.node(x, labels, class_weights, reduction=reduction, ignore_index=ignored)


@rule("Attention", sums=True)
def attention(c):
    batch, shared_heads, queries, keys = c.integer(1, 2), c.integer(1, 2), *c.shape(2)
    heads, size, dtype = shared_heads * c.integer(1, 2), c.pick(4, 8, 20, 64), c.dtype()
    q = c.array([batch, heads, queries, size], dtype)
    k = c.array([batch, shared_heads, keys, size], dtype)
    v = c.array([batch, shared_heads, keys, c.pick(size, 6)], dtype)
    mask = c.array([*c.broadcastable([batch, heads]), queries, keys], c.pick(dtype, np.bool_))
    mask[..., 0] = 1  # what a query that sees no key gets is not specified
    attributes = {"is_causal": c.flag(), "scale": c.maybe(0.25), "softcap": c.maybe(5.0, 0.2)}
    if c.chance():
        q, k, v = (a.transpose(0, 2, 1, 3).reshape(batch, a.shape[2], -1).copy() for a in (q, k, v))
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared_heads}
    return c.node(q, k, v, None if attributes["softcap"] else c.maybe(mask), **attributes)


@rule("RotaryEmbedding", sums=True)
def rotary_embedding(c):
    batch, heads, length, half = c.integers(1, 6, 4)
    x = c.array([batch, heads, length, 2 * half + c.pick(0, 4)], c.dtype())
    positions = c.maybe(c.uniform(0, 9, [batch, length], np.int64))
    shape = [batch, length, half] if positions is None else [10, half]
    cos, sin = c.array(shape, x.dtype), c.array(shape, x.dtype)
    return c.node(x, cos, sin, positions, interleaved=c.flag(), rotary_embedding_dim=2 * half)


@rule("RNN GRU LSTM", sums=True)
def recurrent(c):
    x = c.operand(3, 3, fresh_shape=[c.integer(1, 9), c.pick(1, 1, 2, 7), c.pick(*SIZES)])
    length, batch, width = x.shape
    direction, size = c.pick(None, "reverse", "bidirectional"), c.pick(*SIZES[:-3])
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[c.op]
    if length * batch > 2000:
        return None
    gate, squash = c.pick("Sigmoid", "HardSigmoid"), c.pick("Tanh", "Softsign")
    activations = {"RNN": [squash], "GRU": [gate, squash], "LSTM": [gate, squash, "Tanh"]}[c.op]
    return c.node(
        x,
        weights(c, [count, gates * size, width], x.dtype, width),
        weights(c, [count, gates * size, size], x.dtype, 2 * size),
        B=c.maybe(c.array([count, 2 * gates * size], x.dtype)),
        sequence_lens=c.maybe(c.uniform(1, length, [batch], np.int32), 0.3),
        initial_h=c.maybe(c.array([count, batch, size], x.dtype)),
        initial_c=c.maybe(c.array([count, batch, size], x.dtype)),
        P=c.maybe(c.array([count, 3 * size], x.dtype), 0.3),
        hidden_size=size,
        direction=direction,
        activations=c.maybe(activations * count, 0.3),
        clip=c.maybe(1.5, 0.2),
        linear_before_reset=c.flag(),
        input_forget=c.maybe(1, 0.2),
        outputs=c.integer(1, 3),
    )
