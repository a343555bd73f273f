"""Rules for element-wise operators, casts, quantisation and reductions."""

import numpy as np
from onnx import helper

from differential.choices import DTYPES, is_float, rule


def with_specials(c, x):
    """Sometimes plants NaN and infinities in an operand that is new."""
    if is_float(x.dtype) and x.size and not any(x is v for v in c.candidates) and c.chance(0.2):
        for special in (np.nan, np.inf, -np.inf, 0.0):
            x.flat[c.integer(0, x.size - 1)] = special
    return x


@rule(
    "Abs Neg Relu Sigmoid Tanh Softplus Softsign Atan Asinh HardSwish Mish Identity Not BitwiseNot"
)
def smooth(c):
    return c.node(c.operand(empty=True))


@rule("Erf")
def erf(c):
    x = c.operand(empty=True)
    return c.node(x) if is_float(x.dtype) else None  # how integer results round is not specified


@rule(
    "Floor Ceil Round Sign Reciprocal Sqrt Log Exp IsNaN "
    "Sin Cos Tan Asin Acos Sinh Cosh Acosh Atanh",
    sharp=True,
)
def sharp(c):
    return c.node(with_specials(c, c.operand(empty=True)))


@rule("IsInf", sharp=True)
def is_infinite(c):
    return c.node(with_specials(c, c.operand()), detect_negative=c.flag(), detect_positive=c.flag())


@rule("Elu Selu Celu LeakyRelu HardSigmoid Gelu Swish")
def activation(c):
    alpha, beta, gamma = (c.maybe(c.pick(0.125, 0.3, 1.5)) for _ in range(3))
    approximate = c.pick(None, "none", "tanh")
    return c.node(
        c.operand(empty=True), alpha=alpha, beta=beta, gamma=gamma, approximate=approximate
    )


@rule("ThresholdedRelu Shrink", sharp=True)
def threshold(c):
    alpha, lambd, bias = c.maybe(0.5), c.maybe(c.pick(1.0, 1.5)), c.maybe(1.0)
    return c.node(c.operand(empty=True), alpha=alpha, lambd=lambd, bias=bias)


@rule("Clip")
def clip(c):
    x = c.operand(empty=True)
    low, high = (c.maybe(c.array([], x.dtype), 0.8) for _ in range(2))
    return c.node(x, min=low, max=high)


@rule("Add Sub Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def binary(c):
    x = with_specials(c, c.operand(empty=True))
    return c.node(*c.pick(list, reversed)([x, x if c.chance(0.1) else c.partner(x)]))


@rule("Equal Less Greater LessOrEqual GreaterOrEqual", sharp=True)
def comparison(c):
    return binary(c)


@rule("Div Mod", sharp=True)
def division(c):
    x = c.operand(empty=True)
    divisor = c.array(c.broadcastable(x.shape), x.dtype)
    divisor[divisor == 0] = 3
    return c.node(x, divisor, fmod=1 if is_float(x.dtype) else c.flag())


@rule("Pow", sharp=True, sums=True)
def power(c):
    x = c.operand(empty=True)
    dtype = c.dtype(1) if c.opset >= 12 and c.chance(0.3) else x.dtype
    shape = c.pick([], c.broadcastable(x.shape))
    if is_float(x.dtype) and is_float(dtype):
        return c.node(x, np.full(shape, c.pick(2, 3, 0.5, -1, 1.75), dtype))
    return c.node(x, c.uniform(0, 3, shape, np.int64).astype(dtype))


@rule("BitShift")
def shift(c):
    x = c.operand(empty=True)
    amounts = c.uniform(0, 7, c.broadcastable(x.shape), x.dtype)
    return c.node(x, amounts, direction=c.pick("LEFT", "RIGHT"))


@rule("PRelu")
def parametric_relu(c):
    x = c.operand(1)
    return c.node(x, c.array(c.broadcastable(x.shape), x.dtype))


@rule("Min Max Sum Mean", sums=True)
def variadic(c):
    x = c.operand(empty=True)
    shapes = [c.broadcastable(x.shape) if c.opset >= 8 else x.shape for _ in range(c.integer(0, 4))]
    return c.node(x, *(c.array(shape, x.dtype) for shape in shapes))


@rule("Where")
def where(c):
    allowed = c.dtypes(1)
    x = c.earlier(lambda value: value.dtype in allowed)
    x = c.array(c.shape(c.integer(0, 4), empty=True), c.dtype(1)) if x is None else x
    return c.node(c.partner(x, np.bool_), x, c.array(c.broadcastable(x.shape), x.dtype))


@rule("Cast CastLike", sharp=True)
def cast(c):
    x, target = c.operand(empty=True), c.pick(*c.dtypes())
    if is_float(x.dtype) and target.kind in "iu":
        # A float outside the integer's range has no defined result.
        limits = np.iinfo(target)
        if not ((x.astype(float) >= limits.min) & (x.astype(float) <= limits.max)).all():
            return None
    if c.op == "CastLike":
        return c.node(x, np.zeros(1, target))
    return c.node(x, to=helper.np_dtype_to_tensor_dtype(target))


def quantisation_parameters(c, x, scale_type, integer_type):
    axis, shape, block_size = c.axis(x.ndim), [], None
    if c.has("block_size") and c.chance(0.3):
        block_size, shape = c.pick(2, 3, 16), list(x.shape)
        shape[axis] = -(-shape[axis] // block_size)
    elif c.has("axis") and c.chance():
        shape = [x.shape[axis]]
    # Powers of two divide exactly, so every implementation sees the same ties.
    scale = np.asarray(2.0 ** c.uniform(-6, -1, shape, np.int64)).astype(scale_type)
    zero_point = (
        np.zeros(shape, np.int32) if integer_type == np.int32 else c.array(shape, integer_type)
    )
    return c.node(x, scale, zero_point, axis=axis, block_size=block_size)


@rule("QuantizeLinear", sharp=True)
def quantise(c):
    x = c.operand(1)
    return quantisation_parameters(c, x, x.dtype, c.dtype(2)) if is_float(x.dtype) else None


@rule("DequantizeLinear")
def dequantise(c):
    x = c.operand(1)
    return quantisation_parameters(c, x, np.float32, x.dtype)


@rule("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", sums=True)
def reduction(c):
    x = c.operand(1, empty=c.op not in ("ReduceMean", "ReduceMax", "ReduceMin"))
    if x.dtype.kind == "u" and (x > 100).any():
        return None
    axes = c.maybe(c.axes(x.ndim), 0.85)
    return c.node(x, axes=axes, keepdims=c.flag(), noop_with_empty_axes=c.flag())


@rule("ReduceProd ReduceLogSum ReduceLogSumExp", sharp=True, sums=True)
def delicate_reduction(c):
    dtype = c.pick(*filter(is_float, c.dtypes()))
    x = c.uniform(0.9, 1.1, c.shape(c.integer(1, 3)), dtype)
    return c.node(x, axes=[c.axis(x.ndim)], keepdims=c.flag())


@rule("ArgMax ArgMin", sharp=True)
def position_of_extreme(c):
    x = c.operand(1)
    return c.node(
        x, axis=c.maybe(c.axis(x.ndim), 0.8), keepdims=c.flag(), select_last_index=c.flag()
    )


@rule("Softmax LogSoftmax", sums=True)
def softmax(c):
    x = c.operand(2)
    return c.node(x, axis=c.pick(None, c.spell(x.ndim - 1, x.ndim), c.axis(x.ndim)))


@rule("Hardmax", sharp=True)
def hardmax(c):
    return softmax(c)


@rule("CumSum", sums=True)
def running_sum(c):
    x = c.operand(1, empty=True)
    axis = np.array(c.axis(x.ndim), c.dtype(1))
    return c.node(x, axis, exclusive=c.flag(), reverse=c.flag())


@rule("ConstantOfShape")
def constant_of_shape(c):
    value = c.array([1], c.pick(*DTYPES.values()))
    shape = np.array(c.shape(c.integer(0, 4), empty=True), np.int64)
    return c.node(shape, value=None if value.dtype.name == "bfloat16" else value)
