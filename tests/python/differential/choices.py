"""What a rule draws on to make one node: operands, shapes, axes and attributes."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

RULES = {}
MAX_ELEMENTS = 60_000
# Around the widths of vectors and tiles.
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 130)
DTYPES = {
    f"tensor({name.lower()})": helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name))
    for name in "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()  # noqa: E501, SIM905
}


def rule(operators, sharp=False, sums=False):
    """Registers a function that makes a node of any of the operators.

    `sums`: the order of the arithmetic is free, so optimising may change the last bits.
    `sharp`: such a change in an operand could become a large one, so it gets no such operands.
    """

    def register(function):
        RULES.update((name, Rule(function, sharp, sums)) for name in operators.split())
        return function

    return register


@dataclass
class Rule:
    make: object
    sharp: bool
    sums: bool


@dataclass
class Draft:
    inputs: list  # arrays, and None for absent ones
    attributes: dict
    output_count: int


def is_float(dtype):
    return dtype.kind not in "iubO"


def product(shape):
    return math.prod(int(size) for size in shape)


class Choices:
    def __init__(self, generator, schema, opset, candidates, prefers_float32):
        self.generator = generator
        self.schema, self.op, self.opset = schema, schema.name, opset
        self.candidates = candidates  # earlier values of the graph, the newest last
        self.prefers_float32 = prefers_float32

    def chance(self, probability=0.5):
        return self.generator.random() < probability

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.generator.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def pick(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def flag(self):
        return self.pick(None, 0, 1)

    def has(self, name):
        return name in self.schema.attributes or any(i.name == name for i in self.schema.inputs)

    def spell(self, axis, rank):
        """Negative axes came with opset 11."""
        return int(axis) - rank if self.opset >= 11 and self.chance(0.4) else int(axis)

    def axis(self, rank):
        return self.spell(self.integer(0, rank - 1), rank)

    def axes(self, rank, least=1):
        chosen = self.generator.permutation(rank)[: self.integer(min(least, rank), rank)]
        return [self.spell(axis, rank) for axis in chosen]

    def dtypes(self, index=0):
        formal = self.schema.inputs[min(index, len(self.schema.inputs) - 1)]
        return [dtype for name, dtype in DTYPES.items() if name in formal.types]

    def dtype(self, index=0):
        allowed = self.dtypes(index)
        if np.float32 in allowed and self.chance(0.95 if self.prefers_float32 else 0.45):
            return np.dtype(np.float32)
        return self.pick(*allowed)

    def shape(self, rank, empty=False):
        shape = [self.pick(*SIZES[: self.pick(8, 12, len(SIZES))]) for _ in range(rank)]
        while product(shape) > MAX_ELEMENTS:
            shape[np.argmax(shape)] //= 2
        if empty and rank and self.chance(0.04):
            shape[self.integer(0, rank - 1)] = 0
        return shape

    def array(self, shape, dtype, scale=1.0):
        if is_float(np.dtype(dtype)):
            return np.asarray(self.generator.standard_normal(shape) * scale).astype(dtype)
        low, high = {"i": (-9, 9), "u": (0, 9), "b": (0, 1)}[np.dtype(dtype).kind]
        return self.uniform(low, high, shape, dtype)

    def uniform(self, low, high, shape, dtype):
        if is_float(np.dtype(dtype)):
            return np.asarray(self.generator.uniform(low, high, shape)).astype(dtype)
        return np.asarray(self.generator.integers(low, high + 1, shape)).astype(dtype)

    def earlier(self, fits):
        """A value of the graph that fits, most often the newest; or None."""
        fitting = [value for value in self.candidates if fits(value)]
        if not fitting:
            return None
        return fitting[-1] if self.chance(0.75) else self.pick(*fitting)

    def operand(self, lowest=0, highest=5, empty=False, fresh_shape=None):
        """The main input, with a rank in that range."""
        allowed = self.dtypes()
        found = self.earlier(
            lambda v: v.dtype in allowed and lowest <= v.ndim <= highest and (empty or v.size)
        )
        if found is not None:
            return found
        shape = fresh_shape or self.shape(self.integer(lowest, highest), empty)
        return self.array(shape, self.dtype())

    def image(self, lowest=3, highest=5):
        """An operand [N, C, spatial...]."""
        rank = 4 if lowest <= 4 <= highest and self.chance() else self.integer(lowest, highest)
        channels = self.pick(1, 2, 3, 4, 6, 8, 12, 16, 16, 20, 32, 40, 64)
        longest = self.pick(6, {3: 70, 4: 26}.get(rank, 11))
        shape = [self.pick(1, 1, 2), channels, *self.integers(1, longest, rank - 2)]
        if self.chance(0.3):  # large enough for Winograd's method
            sizes = self.integers(*{3: (60, 300), 4: (12, 34)}.get(rank, (7, 12)), rank - 2)
            shape = [1, self.pick(16, 24, 32, 50, 64), *sizes]
        return self.operand(lowest, highest, fresh_shape=shape)

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.pick(0, self.integer(0, len(shape))) :]
        chance_of_one = self.pick(0, 0.5, 0.8)
        return [1 if self.chance(chance_of_one) else size for size in kept]

    def partner(self, x, dtype=None):
        """Another operand that broadcasts with x."""
        dtype = dtype or x.dtype
        found = self.earlier(lambda v: v.dtype == dtype and v.shape == x.shape and v is not x)
        if found is not None and self.chance(0.7):
            return found
        shape = [] if self.chance(0.2) else self.broadcastable(x.shape)
        if x.size < 500 and self.chance(0.3):
            padded = [1] * (x.ndim - len(shape)) + shape
            shape = [2] + [3 if size == 1 else own for size, own in zip(x.shape, padded)]
        return self.array(shape, dtype)

    def node(self, *inputs, outputs=1, **named):
        """Named arguments become attributes or inputs, whichever this opset has; else nothing."""
        inputs, attributes = list(inputs), {}
        positions = {formal.name: index for index, formal in enumerate(self.schema.inputs)}
        for name, value in named.items():
            if value is None:
                continue
            if name in self.schema.attributes:
                is_tensor = self.schema.attributes[name].type.name == "TENSOR"
                plain = isinstance(value, np.ndarray) and not is_tensor
                attributes[name] = value.tolist() if plain else value
            elif name in positions:
                inputs += [None] * (positions[name] + 1 - len(inputs))
                is_array = isinstance(value, np.ndarray)
                inputs[positions[name]] = value if is_array else np.array(value, np.int64)
        while inputs and inputs[-1] is None:
            inputs.pop()
        return Draft(inputs, attributes, min(outputs, self.schema.max_output))
