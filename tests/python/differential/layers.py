"""Random networks with layers as wide as real ones, since narrow ones never reach the fast paths.

A quantised network has powers of two for scales. Its arithmetic is then exact in any order, so
every path must give the very same values, and no step of rounding can hide a fault.
"""

import copy
import re

import numpy as np
import onnxrun
import support
from onnx import TensorProto

from differential.peers import difference, run_model_in_onnxruntime
from differential.trial import Fault

OPSET = 21
TOLERANCE = 1e-4
WIDTHS = (3, 8, 12, 16, 17, 24, 32, 40, 48, 63, 64, 72, 96, 100, 128, 144, 200)
MOST_PIXELS = 2500
BLOCKS = """inverted inverted inverted bottleneck any_layer any_layer any_layer depthwise split
    concatenate pool transposed excite tokens upsample"""


class Network:
    """Values are names. Each node is run as it is added, which gives shapes and scales."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.is_quantized = seed % 3 == 0
        self.rank = self.pick(1, 2, 2, 2, 2, 3)
        self.byte = self.pick(np.uint8, np.int8, None)
        self.nodes, self.constants, self.outputs, self.codes = [], {}, [], {}
        batch = self.pick(1, 1, 2, 3)
        longest = int((MOST_PIXELS / batch) ** (1 / self.rank))
        sizes = self.generator.integers(1, self.pick(8, longest, longest) + 1, self.rank)
        self.values = {"x": self.normal(batch, self.pick(*WIDTHS), *sizes)}
        x = self.settle("x")
        for _ in range(self.pick(1, 2, 3, 4)):
            if self.values[x][:, 0].size <= 2 * MOST_PIXELS:
                x = getattr(self, self.pick(*BLOCKS.split()))(x)
        self.outputs.append(self.add("Identity", [x]))

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def chance(self, probability):
        return self.generator.random() < probability

    def each_axis(self, *choices):
        if self.chance(0.7):
            return [self.pick(*choices)] * self.rank
        return [self.pick(*choices) for _ in range(self.rank)]

    def normal(self, *shape):
        return self.generator.standard_normal(shape, np.float32)

    def width(self, x):
        return self.values[x].shape[1]

    def add(self, op, inputs, output_count=1, **attributes):
        """Inputs that are not names become constants."""
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"c{len(self.constants)}")
            if not isinstance(value, str):
                self.constants[names[-1]] = self.values[names[-1]] = support.as_value(value)
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(support.node(op, names, outputs, **attributes))
        feed = {name: self.values[name] for name in names if name}
        results = support.run(self.nodes[-1], feed, opset=OPSET, threads=1, optimize=False)
        self.values.update(zip(outputs, results))
        return outputs[0] if output_count == 1 else outputs

    def grid_for(self, values):
        """A scale and a zero point."""
        byte = self.byte or self.pick(np.uint8, np.int8)
        scale = 2 ** np.ceil(np.log2(max(np.abs(values).max(), 1e-3) / self.pick(128, 300)))
        zero = self.generator.integers(100, 156) if values.min() < 0 else self.pick(0, 0, 0, 7)
        return [np.float32(scale), byte(zero + np.iinfo(byte).min)]

    def dequantize(self, codes, grid):
        x = self.add("DequantizeLinear", [codes, *grid])
        self.codes[x] = [codes, *grid]
        return x

    def settle(self, x):
        """Ends a layer. Now and then its result gets a second reader."""
        if self.is_quantized:
            grid = self.grid_for(self.values[x])
            x = self.dequantize(self.add("QuantizeLinear", [x, *grid]), grid)
        if self.chance(0.08):
            seen = self.codes[x][0] if x in self.codes and self.chance(0.5) else x
            if self.chance(0.5):
                seen = self.add("Slice", [seen, [0], [self.pick(1, 5)], [self.pick(0, 1, 2)]])
            if self.chance(0.3):
                seen = self.add("Transpose", [seen], perm=[0, *range(2, self.rank + 2), 1])
            self.outputs += [seen] * (seen != "x")
        return x

    def activate(self, x):
        kind = self.pick(None, "Relu", "Relu", "Clip", "Clip", "LeakyRelu", "Sigmoid", "HardSwish")
        if kind is None or (self.is_quantized and kind == "HardSwish"):
            return self.settle(x)
        if self.is_quantized and x not in self.codes and (kind == "Sigmoid" or self.chance(0.3)):
            x = self.settle(x)
        if kind == "Sigmoid":
            return self.settle(self.add("Mul", [x, self.settle(self.add(kind, [x]))]))
        if kind == "Clip":
            return self.settle(self.add(kind, [x, self.pick(0.0, -1.0), self.pick(6.0, 1.5)]))
        return self.settle(self.add(kind, [x], **{"alpha": 0.125} if kind == "LeakyRelu" else {}))

    def multiply(self, op, x, shape, fan_in, bias_count=0, **attributes):
        """A Conv, ConvTranspose or MatMul with new weights."""
        weights = self.normal(*shape) * np.float32(fan_in**-0.5)
        bias = [self.normal(bias_count) / 2] if bias_count and self.chance(0.8) else []
        if not self.is_quantized:
            return self.add(op, [x, weights, *bias], **attributes)
        per_channel = op == "Conv" and self.chance(0.5)
        exponents = self.generator.integers(-1, 1, shape[:1] if per_channel else ())
        scales = np.float32(2.0 ** (exponents + np.round(np.log2(fan_in**-0.5 / 32))))
        byte, zero = self.pick(*[(np.int8, 0)] * 4, (np.int8, 3), (np.uint8, 128), (np.uint8, 99))
        codes = np.clip(self.normal(*shape) * 40 + zero, np.iinfo(byte).min, np.iinfo(byte).max)
        weights = [codes.astype(byte), scales, np.full(np.shape(scales), zero, byte)]
        bias = [np.int32(value * 2000) for value in bias]
        inputs = [x, self.add("DequantizeLinear", weights, axis=0)]
        inputs += [
            self.add("DequantizeLinear", [b, scales * self.codes[x][1]], axis=0) for b in bias
        ]
        y = self.add(op, inputs, **attributes)
        if op == "ConvTranspose" or self.chance(0.8):
            return y
        del self.nodes[-len(inputs) :]
        grid = self.grid_for(self.values[y])
        inputs = [*self.codes[x], *weights, *grid, *bias]
        return self.dequantize(self.add(f"QLinear{op}", inputs, **attributes), grid)

    def convolve(self, x, width, kernel=None, group=1, strides=None, dilations=None, slack=0):
        """The pads keep the size, but for `slack`, and are not always even."""
        kernel, dilations = kernel or [1] * self.rank, dilations or [1] * self.rank
        totals = [(size - 1) * dilation + slack for size, dilation in zip(kernel, dilations)]
        is_even = self.chance(0.8)
        before = [total // 2 if is_even else self.pick(0, total) for total in totals]
        shape = (width, self.width(x) // group, *kernel)
        pads = before + [total - pad for total, pad in zip(totals, before)]
        if not self.is_quantized and any(pads) and self.chance(0.1):
            widths = [0, 0, *before, 0, 0, *pads[self.rank :]]
            x, pads = self.add("Pad", [x, widths], mode=self.pick("constant", "edge", "wrap")), None
        window = {"pads": pads, "dilations": dilations, "strides": strides, "group": group}
        return self.multiply("Conv", x, shape, np.prod(shape[1:]), width, **window)

    def some_group(self, x):
        return self.pick(
            *(g for g in (1, 1, 1, 2, 3, 4, 8, self.width(x)) if self.width(x) % g == 0)
        )

    def residual(self, x, y):
        y = self.settle(y) if self.is_quantized and self.chance(0.7) else y
        return self.activate(self.add("Add", self.pick([x, y], [y, x])))

    def depthwise(self, x, strides=None):
        kernel = self.each_axis(3, 3, 3, 3, 5, 1, 2 if self.rank == 3 else 7)
        dilations = self.each_axis(1, 1, 1, 1, 2)
        width = self.width(x)
        return self.activate(self.convolve(x, width, kernel, width, strides, dilations))

    def inverted(self, x):
        strides = self.pick(None, None, self.each_axis(1, 2, 2, 3))
        y = self.depthwise(self.activate(self.convolve(x, self.pick(*WIDTHS[5:]))), strides)
        y = self.excite(y) if self.chance(0.25) else y
        if strides:
            return self.settle(self.convolve(y, self.pick(*WIDTHS)))
        return self.residual(x, self.convolve(y, self.width(x)))

    def bottleneck(self, x):
        y = self.activate(self.convolve(x, self.pick(*WIDTHS[:11])))
        y = self.convolve(y, self.width(y), self.each_axis(3, 3, 1), self.some_group(y))
        return self.residual(x, self.convolve(self.activate(y), self.width(x)))

    def any_layer(self, x):
        group = self.some_group(x)
        width = group * max(self.pick(*WIDTHS) // group, 1)
        kernel = self.each_axis(1, 1, 2, 3, 3, *[4, 5] * (self.rank < 3))
        window = self.each_axis(1, 1, 2, 3), self.each_axis(1, 1, 1, 2, 3), self.pick(0, 0, 1, 4)
        y = self.convolve(x, width, kernel, group, *window)
        if self.is_quantized or self.chance(0.7):
            return self.activate(y)
        scale, shift, mean = self.normal(3, width)
        if self.chance(0.5) and self.values[y][0, 0].size > 100:
            return self.activate(self.add("InstanceNormalization", [y, scale, shift]))
        return self.activate(self.add("BatchNormalization", [y, scale, shift, mean, 1 + mean**2]))

    def transposed(self, x):
        group = self.some_group(x)
        outputs = 1 if group == self.width(x) else self.pick(1, 2, 3, 5, 8, 16, 20, 32)
        strides = self.each_axis(1, 2, 2, 3 if self.rank < 3 else 1)
        kernel = self.each_axis(1, 2, 3, 4, 5 if self.rank < 3 else 2)
        pads = [int(self.generator.integers((size + 1) // 2)) for size in kernel * 2]
        extra = [int(self.generator.integers(stride)) for stride in strides]
        window = {"strides": strides, "pads": pads, "output_padding": extra, "group": group}
        shape = (self.width(x), outputs, *kernel)
        fan_in = self.width(x) // group * np.prod(kernel)
        return self.activate(
            self.multiply("ConvTranspose", x, shape, fan_in, group * outputs, **window)
        )

    def excite(self, x):
        if self.is_quantized:  # a mean is not exact
            return x
        gate = self.activate(self.convolve(self.add("GlobalAveragePool", [x]), self.pick(4, 24)))
        gate = self.add(self.pick("Sigmoid", "HardSigmoid"), [self.convolve(gate, self.width(x))])
        return self.settle(self.add("Mul", self.pick([x, gate], [gate, x])))

    def split(self, x):
        if self.width(x) < 2:
            return x
        first = self.pick(self.width(x) // 2, 1)
        parts = self.add("Split", [x, [first, self.width(x) - first]], 2, axis=1)
        kept, y = map(self.settle, parts)
        y = self.activate(self.convolve(self.depthwise(y), self.pick(*WIDTHS[:12])))
        return self.settle(self.add("Concat", self.pick([kept, y], [y, kept]), axis=1))

    def concatenate(self, x):
        axis = self.pick(1, 1, 1, 2, -1)
        width = self.pick(*WIDTHS[:12]) if axis == 1 else self.width(x)
        first = self.activate(self.convolve(x, width))
        second = self.depthwise(first)
        parts = self.pick([x, second], [second, first], [first, x, second], [second, second])
        return self.settle(self.add("Concat", parts, axis=axis))

    def pool(self, x):
        kernel = self.each_axis(2, 3, 3, 5)
        window = {"kernel_shape": kernel, "pads": [size // 2 for size in kernel] * 2}
        op = "MaxPool" if self.is_quantized else self.pick("MaxPool", "AveragePool")
        return self.settle(self.add(op, [x], strides=self.each_axis(1, 2, 2), **window))

    def upsample(self, x):
        scales = support.f32([1, 1, *self.each_axis(1, 2, 2)])
        y = self.add("Resize", [x, "", scales])
        y = self.settle(y) if self.is_quantized else y
        return self.depthwise(self.activate(self.convolve(y, self.pick(*WIDTHS[:9]))))

    def tokens(self, x):
        """Two linear layers across the channels, as in ConvNeXt."""
        y = self.settle(self.add("Transpose", [x], perm=[0, *range(2, self.rank + 2), 1]))
        for width in self.pick(*WIDTHS, 300, 800), self.width(x):
            depth = self.values[y].shape[-1]
            y = self.multiply("MatMul", y, (depth, width), depth)
            y = self.activate(self.add("Add", [y, np.round(self.normal(width) * 8) / 16]))
        y = self.add("Transpose", [y], perm=[0, self.rank + 1, *range(1, self.rank + 1)])
        return self.residual(x, y)

    def model(self, rewrite=lambda node: [node]):
        nodes = [part for node in self.nodes for part in rewrite(node)]
        outputs = list(dict.fromkeys(self.outputs))
        read = {name for node in self.nodes for name in node.input}
        constants = {name: value for name, value in self.constants.items() if name in read}
        inputs = {"x": self.values["x"]}
        return support.make_model(nodes, inputs, outputs, constants, True, OPSET)


def in_float64(node):
    """Convolutions in that type have no fast paths."""
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul"):
        return [node]
    wide = copy.deepcopy(node)
    wide.input[:] = [f"{node.output[0]}_input{index}" for index in range(len(node.input))]
    wide.output[0] += "_wide"
    casts = [
        support.node("Cast", a, b, to=TensorProto.DOUBLE) for a, b in zip(node.input, wide.input)
    ]
    return [*casts, wide, support.node("Cast", wide.output, node.output, to=TensorProto.FLOAT)]


def expect(what, actual, expected, tolerance=0):
    if complaint := difference(actual, expected, tolerance):
        raise Fault(f"{what}: {complaint}")


def check_network(network, options):
    """Returns the steps that ran last."""
    model, x = network.model(), network.values["x"]
    tolerance = 0 if network.is_quantized else TOLERANCE
    plain = support.load(network.model(in_float64), threads=1, optimize=False, **options)
    alone = support.load(model, threads=1, **options)
    threads = network.pick(2, 3, 7)
    shared = support.load(
        model, threads=threads, profile=True, separate_allocations=True, **options
    )

    def check(what, x):
        results = alone.run(None, {"x": x})
        expect(f"{what}, against float64", results, plain.run(None, {"x": x}), tolerance)
        expect(f"{what}, on {threads} threads", shared.run(None, {"x": x}), results)
        return results

    first = check("first input", x)
    if not network.is_quantized:  # ONNX Runtime lacks some mixtures of signed and unsigned bytes
        expect("against ONNX Runtime", first, run_model_in_onnxruntime(model, {"x": x}), tolerance)
    sizes = [max(size + network.pick(-3, -1, 0, 1, 2), 1) for size in x.shape[2:]]
    check(f"sizes {sizes}", network.normal(network.pick(1, 2), x.shape[1], *sizes))
    spoilt = x.copy()
    spoilt[-1].flat[network.generator.integers(x[0].size)] = network.pick(np.nan, np.inf)
    others = [result[: len(x) - 1] for result in check("one value not finite", spoilt)]
    expect("the rest of the batch", others, [result[: len(x) - 1] for result in first])
    expect("first input again", alone.run(None, {"x": x}), first)
    return shared.get_profile().steps


def try_layers_seed(seed, _operators=()):
    """Raises Fault, or returns the kinds of kernel that ran."""
    network = Network(seed)
    names = support.instruction_sets()
    options = {"instruction_set": network.pick(names[0], names[0], *names)}
    try:
        with np.errstate(all="ignore"):
            steps = check_network(network, options)
    except (Fault, onnxrun.Error) as error:
        raise Fault(f"{options}, x of {network.values['x'].shape}, {error}") from None
    return [re.split("[ ,]", name)[0] for step in steps for name in (step.kernel or "").split("; ")]
