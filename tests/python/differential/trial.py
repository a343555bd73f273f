"""One seed: grows a random graph, checking each node and then the whole."""

import numpy as np
import onnx
import onnxrun
import support
from onnx import helper

from differential import elementwise, indexing, networks  # noqa: F401 (they register their rules)
from differential.choices import MAX_ELEMENTS, RULES, Choices, is_float
from differential.peers import TOLERANCES, difference, opinions

# Besides graphs of any operators, two kinds in which fusions and layouts come into play.
THEMES = (
    """Conv Conv Conv Conv ConvTranspose InstanceNormalization InstanceNormalization MaxPool MaxPool
    BatchNormalization GroupNormalization AveragePool GlobalAveragePool Relu Relu Clip Clip Sigmoid
    LeakyRelu PRelu HardSwish Add Add Mul Concat Concat Pad Resize Slice Split Transpose Flatten
    ReduceMean DepthToSpace Softmax""",
    """MatMul MatMul MatMul Gemm Add Add Mul Sub Softmax LayerNormalization RMSNormalization Gelu
    Tanh Relu Reshape Reshape Transpose Transpose Split Concat Slice Gather Expand Unsqueeze Squeeze
    Where ReduceMean ReduceSum Einsum NonZero Compress Tile Identity Erf""",
)
# Runs of operators that passes look for. A themed graph is made of these and of single operators.
MOTIFS = (
    """Conv BatchNormalization Relu, Conv Add Relu, Conv Sigmoid Mul, Pad Conv, Resize Conv,
    Conv InstanceNormalization Relu Conv, InstanceNormalization Clip MaxPool, Conv Relu MaxPool,
    InstanceNormalization LeakyRelu Pad Conv, ConvTranspose Concat Conv, Conv Conv Concat,
    Conv Clip Conv Clip Conv Add, GlobalAveragePool Conv Sigmoid Mul, Conv Split Conv Concat""",
    """MatMul Add Gelu, MatMul Add Add LayerNormalization, MatMul Mul Add Softmax MatMul,
    MatMul Reshape Transpose MatMul, ReduceMean Sub Mul ReduceMean, Transpose Reshape MatMul""",
)
OPSETS = (7, 8, 9, 10, 11, 12, 13, 13, 15, 16, 17, 17, 18, 18, 19, 20, 21, 22, 23, 24, 25, 28)
# A GPU has other polynomials for these, or sums in another order.
APPROXIMATED = """Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid
    HardSwish Log Mish Pow Selu Sigmoid Sin Sinh Softplus Swish Tan Tanh"""
LARGEST_OPERAND = 1e3  # beyond it, half types and integers soon overflow


class Fault(AssertionError):
    pass


class Trial:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.opset = int(self.generator.choice(OPSETS))
        self.instruction_set = str(self.generator.choice(support.instruction_sets()))
        self.nodes, self.confirmed = [], []
        self.values, self.fed, self.constants = {}, {}, {}  # arrays by name
        self.inexact = set()  # the names of values that optimising may change slightly

    def candidates(self, sharp):
        return [
            value
            for name, value in self.values.items()
            if name not in self.constants
            and not (sharp and name in self.inexact)
            and value.size <= 2 * MAX_ELEMENTS
            and (np.abs(value.astype(np.float64)) < LARGEST_OPERAND).all()
            and (name not in self.fed or name.endswith("_0"))
        ]

    def name_of(self, array, position):
        if array is None:
            return ""
        known = [name for name, value in self.values.items() if value is array]
        return known[0] if known else f"in{len(self.nodes)}_{position}"

    def grow(self, op, prefers_float32):
        if not onnx.defs.has(op, self.opset):
            return
        schema, rule = onnx.defs.get_schema(op, self.opset), RULES[op]
        if schema.deprecated:
            return
        candidates = self.candidates(rule.sharp)
        draft = rule.make(Choices(self.generator, schema, self.opset, candidates, prefers_float32))
        if draft is None:
            return
        inputs = [self.name_of(array, position) for position, array in enumerate(draft.inputs)]
        outputs = [f"out{len(self.nodes)}_{index}" for index in range(draft.output_count)]
        node = support.node(op, inputs, outputs, **draft.attributes)
        feed = {name: array for name, array in zip(inputs, draft.inputs) if name}
        results = self.check_node(schema, node, feed)
        if results is None:
            return
        for name in sorted(feed.keys() - self.values.keys()):
            is_fed = self.generator.random() < (0.95 if name.endswith("_0") else 0.3)
            self.values[name] = (self.fed if is_fed else self.constants)[name] = feed[name]
        self.nodes.append(node)
        self.values.update(zip(outputs, results))
        if (
            rule.sums
            or (support.DEVICE and op in APPROXIMATED.split())
            or self.inexact & feed.keys()
        ):
            self.inexact.update(n for n in outputs if is_float(self.values[n].dtype))

    def check_node(self, schema, node, feed):
        """Our outputs, or None if no peer can run the node."""
        types = {name: support.type_of(value) for name, value in feed.items()}
        imports = [helper.make_opsetid("", self.opset)]
        try:
            declared = onnx.shape_inference.infer_node_outputs(
                schema, node, types, None, None, imports
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return None
        options = {"threads": 1, "optimize": False, "instruction_set": self.instruction_set}
        try:
            ours = support.run(node, feed, opset=self.opset, separate_allocations=True, **options)
        except onnxrun.Error as error:
            ours = error
        complaints = []
        for peer, theirs, tolerance in opinions(node, feed, self.opset):
            failed = isinstance(ours, onnxrun.Error)
            complaint = str(ours) if failed else difference(ours, theirs, tolerance)
            complaint = complaint or wrong_type(node, ours, declared)
            if not complaint:
                self.confirmed.append(node.op_type)
                return ours
            complaints.append(f"against {peer}: {complaint}")
        if complaints:
            raise Fault(self.report([node], feed, complaints))
        return None

    def check_graph(self):
        read = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output]
        outputs = [name for name in made if name not in read or self.generator.random() < 0.1]
        dynamic, nested = self.generator.random(2) < (0.3, 0.1)

        def model_of(nodes):
            nodes, results = as_branch(nodes, outputs) if nested else (nodes, outputs)
            return support.make_model(nodes, self.fed, results, self.constants, dynamic, self.opset)

        rounded = self.with_float16_rounded()
        model = model_of(rounded)
        try:
            self.compare(model, self.fed, {name: self.values[name] for name in outputs})
            self.compare_with_nan(model, outputs)
            # Without the Casts, a GPU still rounds where the CPU does not.
            if len(rounded) > len(self.nodes) and not support.DEVICE:
                self.compare_with_unoptimised(model_of(self.nodes), self.fed, outputs)
        except (onnxrun.Error, Fault) as error:
            raise Fault(self.report(self.nodes, self.values, [str(error)])) from None

    def with_float16_rounded(self):
        """The nodes, with a Cast after each float16 result: it was rounded when checked alone."""
        nodes = []
        for node in self.nodes:
            nodes.append(copied := onnx.NodeProto.FromString(node.SerializeToString()))
            for index, name in enumerate(node.output):
                if self.values[name].dtype == np.float16:
                    copied.output[index] = f"wide_{name}"
                    nodes.append(
                        support.node("Cast", f"wide_{name}", name, to=onnx.TensorProto.FLOAT16)
                    )
        return nodes

    def compare(self, model, feed, expected):
        # Rounding to a half type between two nodes can turn a last bit into a whole unit.
        coarsest = max((TOLERANCES[self.values[n].dtype.name] for n in self.inexact), default=0)
        sessions = [
            support.load(
                model, threads=threads, instruction_set=self.instruction_set, **support.DEVICE
            )
            for threads in (1, support.SEVERAL_THREADS)
        ]
        first, *others = (session.run(None, feed) for session in sessions + sessions[:1])
        for index, (name, value) in enumerate(expected.items()):
            tolerance = 4 * coarsest if name in self.inexact else 0
            if complaint := difference([first[index]], [value], tolerance):
                raise Fault(f"optimised {name}: {complaint}")
            if any(difference([other[index]], [first[index]], 0) for other in others):
                raise Fault(f"{name} differs between runs")

    def compare_with_nan(self, model, outputs):
        """Optimising must neither swallow a NaN nor spread it."""
        # Not in weights: whether padding meets those at all is left open.
        floats = [
            n for n, v in self.fed.items() if n.endswith("_0") and is_float(v.dtype) and v.size
        ]
        if not floats or self.generator.random() < 0.6:
            return
        name = floats[0]
        feed = self.fed | {name: self.fed[name].copy()}
        feed[name].flat[self.generator.integers(feed[name].size)] = np.nan
        try:
            self.compare_with_unoptimised(model, feed, outputs)
        except Fault as fault:
            raise Fault(f"with a NaN in {name}, {fault}") from None

    def compare_with_unoptimised(self, model, feed, outputs):
        options = {"threads": 1, "optimize": False, "instruction_set": self.instruction_set}
        try:
            expected = support.run(model, feed, **options)
        except onnxrun.Error:
            return  # other values have changed a shape, or are not valid parameters
        self.compare(model, feed, dict(zip(outputs, expected)))

    def report(self, nodes, values, complaints):
        def describe(name):
            if not name:
                return "_"
            value = values[name]
            contents = f"={value.tolist()}" if value.size <= 8 else ""
            kind = "constant " if name in self.constants else ""
            return f"{name}: {kind}{value.dtype}{list(value.shape)}{contents}"

        lines = [f"opset {self.opset}, {self.instruction_set}"]
        for node in nodes:
            arguments = [describe(name) for name in node.input]
            arguments += [helper.printable_attribute(attribute) for attribute in node.attribute]
            lines.append(f"{', '.join(node.output)} = {node.op_type}({', '.join(arguments)})")
        return "\n    ".join(lines + complaints)


def wrong_type(node, outputs, declared):
    for name, value in zip(node.output, outputs):
        wanted = declared[name].tensor_type.elem_type if name in declared else 0
        if wanted and value.dtype != helper.tensor_dtype_to_np_dtype(wanted):
            return f"{name} is {value.dtype}, not {helper.tensor_dtype_to_np_dtype(wanted)}"
    return None


def choose_operators(generator, theme):
    chosen, count = [], generator.integers(1, 9)
    while len(chosen) < count:
        if theme is None:
            chosen.append(generator.choice(list(RULES)))
        elif generator.random() < 0.4:
            chosen += generator.choice(MOTIFS[theme].split(",")).split()
        else:
            chosen.append(generator.choice(THEMES[theme].split()))
    return chosen


def try_seed(seed, operators=()):
    """Raises Fault, or returns the operators of the nodes that a peer confirmed."""
    trial = Trial(seed)
    theme = None if operators or seed % 4 >= len(THEMES) else seed % 4
    if operators:
        operators = trial.generator.choice(operators, trial.generator.integers(1, 9))
    with np.errstate(all="ignore"):
        for op in list(operators) or choose_operators(trial.generator, theme):
            trial.grow(str(op), prefers_float32=theme is not None and seed % 32 >= 4)
        if trial.nodes:
            trial.check_graph()
    return trial.confirmed


def as_branch(nodes, outputs):
    """The nodes inside an If, which reads all their operands from outside."""
    branch = support.make_graph(nodes, outputs=outputs)
    results = [f"chosen_{name}" for name in outputs]
    choice = support.node("If", "which", results, then_branch=branch, else_branch=branch)
    return [support.node("Constant", "", "which", value=np.array(True)), choice], results
