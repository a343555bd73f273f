"""Random programs of If, Loop, Scan and sequences, nested, against interpreter.py.

They are valid by construction, since each value has one of a few kinds. Branches and trip counts
depend only on whole numbers, so rounding cannot change the path that a program takes.
"""

import itertools

import numpy as np
import onnx
import onnxrun
import support
from onnx import TensorProto, helper

from differential.interpreter import run_graph
from differential.peers import difference
from differential.trial import Fault

DEEPEST = 3


class Block:
    """A graph that is being made. It sees the values of the graphs around it."""

    def __init__(self, program, kinds, outer=None):
        self.program, self.depth = program, outer.depth + 1 if outer else 0
        self.inputs = [(program.new_name(), kind) for kind in kinds]
        self.values = (outer.values if outer else []) + self.inputs
        self.nodes = []

    def emit(self, op, inputs, kinds=(None,), **attributes):
        """Later rules may pick the outputs that have a kind. Returns the first."""
        outputs = [self.program.new_name() for _ in kinds]
        self.nodes.append(support.node(op, inputs, outputs, **attributes))
        self.values += zip(outputs, kinds)
        return outputs[0]

    def constant(self, value, kind=None):
        return self.emit("Constant", [], [kind], value=np.asarray(value))

    def get(self, kind):
        """Most often a recent value."""
        fitting = [name for name, own in self.values if own == kind]
        return self.program.pick(*fitting[-self.program.pick(1, 2, 100) :])

    def grow(self, count):
        for _ in range(count):
            nests = self.depth < DEEPEST and self.program.generator.random() < 0.5 / (
                1 + self.depth
            )
            self.program.pick(*(NESTING_RULES if nests else RULES))(self)

    def finish(self, kinds):
        """An output may be an input, a constant or an outer value, and may repeat."""
        outputs = [self.get(kind) for kind in kinds]
        inputs, outputs = (
            [helper.make_value_info(name, self.program.types[kind]) for name, kind in ports]
            for ports in (self.inputs, zip(outputs, kinds))
        )
        return helper.make_graph(self.nodes, self.program.new_name(), inputs, outputs)

    def as_body(self, kinds):
        self.grow(self.program.pick(0, 1, 2, 4))
        return self.finish(kinds)


class Program:
    """The kinds are a square `matrix`; `rows` as wide, at least one; a `list` of such rows, not
    empty; a `stack` of matrices, perhaps none; a `count` from 0 to 4; and a `flag`."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.numbers = itertools.count()
        # On both sides of the size up to which values are computed while planning.
        self.width = width = self.pick(1, 3, 8, 20)
        shapes = {"matrix": [width, width], "rows": [None, width], "stack": [None, width, width]}
        self.types = {
            k: helper.make_tensor_type_proto(TensorProto.FLOAT, shapes[k]) for k in shapes
        }
        self.types["list"] = helper.make_sequence_type_proto(self.types["rows"])
        self.types["count"] = helper.make_tensor_type_proto(TensorProto.INT64, [])
        self.types["flag"] = helper.make_tensor_type_proto(TensorProto.BOOL, [])

    def new_name(self):
        return f"v{next(self.numbers)}"

    def pick(self, *options):
        return options[self.generator.integers(len(options))]

    def kinds(self, *counts):
        return [self.pick(*self.types) for _ in range(self.pick(*counts))]

    def example(self, kind):
        if kind == "list":
            return [self.example("rows") for _ in range(self.pick(1, 2, 3))]
        if kind in ("count", "flag"):
            return np.array(self.pick(0, 1, 2, 4), np.int64 if kind == "count" else bool)
        outer = {"matrix": [self.width], "rows": [self.pick(1, 2, 9)]}
        shape = [*outer.get(kind, [self.pick(1, 2, 3), self.width]), self.width]
        return self.generator.uniform(-1, 1, shape).astype(np.float32)


def arithmetic(b):
    kind = b.program.pick("matrix", "rows", "stack")
    op = b.program.pick("Mul", "MatMul") if kind == "rows" else b.program.pick("Sub", "MatMul")
    other = (
        b.emit("ReduceMax", [b.get("rows"), b.constant([0])]) if op == "Mul" else b.get("matrix")
    )
    scale = b.constant(np.float32(1 / b.program.width if op == "MatMul" else 1))
    result = b.emit("Mul", [b.emit(op, [b.get(kind), other]), scale])
    b.emit("Cos", [result], [kind])


def constant(b):
    kind = b.program.pick("matrix", "rows", "count", "flag")
    b.constant(b.program.example(kind), kind)


def rearrange(b):
    b.emit("Transpose", [b.get("matrix")], ["matrix"])
    joined = b.emit("Concat", [b.get("rows"), b.get(b.program.pick("rows", "matrix"))], axis=0)
    b.emit("Slice", [joined, b.constant([-30]), b.constant([99]), b.constant([0])], ["rows"])


def first_rows(b):
    end = b.emit("Add", [b.get("count"), b.constant([1])])
    b.emit("Slice", [b.get("rows"), b.constant([0]), end], ["rows"])


def measure(b):
    kind = b.program.pick("rows", "stack", "list")
    if kind == "list":
        size = b.emit("SequenceLength", [b.get(kind)])
    else:
        size = b.emit("Gather", [b.emit("Shape", [b.get(kind)]), b.constant(0)])
    b.emit("Mod", [b.emit("Add", [size, b.get("count")]), b.constant(5)], ["count"])


def compare(b):
    b.emit(b.program.pick("Less", "LessOrEqual"), [b.get("count"), b.get("count")], ["flag"])


def edit_list(b):
    items = b.get("list")
    place = b.emit("Mod", [b.get("count"), b.emit("SequenceLength", [items])])
    b.emit("SequenceAt", [items, place], ["rows"])
    longer = b.emit(
        "SequenceInsert", [items, b.get("rows"), *b.program.pick([], [], [place])], ["list"]
    )
    if b.program.pick(False, True):
        b.emit("SequenceErase", [longer, *b.program.pick([], [place])], ["list"])


def make_list(b):
    if b.program.pick(False, True):
        b.emit("SequenceConstruct", [b.get("rows"), b.get("matrix")], ["list"])
    else:
        b.emit("SplitToSequence", [b.get("rows"), b.constant(b.program.pick(1, 4))], ["list"])


def join_list(b):
    joined = b.emit("ConcatFromSequence", [b.get("list")], axis=0)
    b.emit("Slice", [joined, b.constant([-30]), b.constant([9999])], ["rows"])


def branch(b):
    kinds = b.program.kinds(1, 2, 3)
    bodies = {f"{side}_branch": Block(b.program, [], b).as_body(kinds) for side in ("then", "else")}
    b.emit("If", [b.get("flag")], kinds, **bodies)


def loop(b):
    carried, stacked = b.program.kinds(1, 2, 3), b.program.pick(0, 1, 2)
    body = Block(b.program, ["count", "flag", *carried], b)
    graph = body.as_body(["flag", *carried, *["matrix"] * stacked])
    inputs = [b.get("count"), b.program.pick(b.get("flag"), b.constant(True)), *map(b.get, carried)]
    b.emit("Loop", inputs, [*carried, *["stack"] * stacked], body=graph)


def scan(b):
    """Along any axis of a stack that is not empty."""
    states, axes = ["matrix"] * b.program.pick(0, 1, 2), [b.program.pick(0, 1, -1) for _ in "io"]
    graph = Block(b.program, [*states, "matrix"], b).as_body([*states, "matrix"])
    first = b.emit("Unsqueeze", [b.get("matrix"), b.constant([0])])
    stack = b.emit("Concat", [first, b.get("stack")], axis=0)
    orders = {0: [0, 1, 2], 1: [1, 0, 2], -1: [2, 1, 0]}
    inputs = [*map(b.get, states), b.emit("Transpose", [stack], perm=orders[axes[0]])]
    attributes = {"scan_input_axes": axes[:1], "scan_output_axes": axes[1:]}
    attributes |= {
        f"scan_{side}_directions": [b.program.pick(0, 1)] for side in ("input", "output")
    }
    b.emit("Scan", inputs, [*states, None], body=graph, num_scan_inputs=1, **attributes)
    stack = b.emit("Transpose", [b.nodes[-1].output[-1]], perm=orders[axes[1]])
    b.emit("Slice", [stack, b.constant([0]), b.constant([4])], ["stack"])


def map_list(b):
    graph = Block(b.program, ["rows", "matrix"], b).as_body(["rows"])
    b.emit("SequenceMap", [b.get("list"), b.get("matrix")], ["list"], body=graph)


RULES = [arithmetic] * 3 + [constant, rearrange, first_rows, measure, compare]
RULES += [edit_list, edit_list, make_list, join_list]
NESTING_RULES = [branch, branch, loop, loop, scan, map_list]


def operators_of(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def flatten(outputs):
    return [
        array for output in outputs for array in (output if isinstance(output, list) else [output])
    ]


def try_control_seed(seed, operators=()):
    """Raises Fault, or returns the program's operators. Sessions run it on changing inputs, and
    keep all results until the end."""
    program = Program(seed)
    block = Block(program, program.types)
    block.grow(program.pick(2, 5, 9))
    graph = block.finish([*program.types, *program.kinds(3)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    feeds = [{name: program.example(kind) for name, kind in block.inputs} for _ in range(4)]
    feeds.append(feeds[0])
    expected = [flatten(run_graph(graph, feed.values())) for feed in feeds]
    for options in (
        {"threads": 2},
        {"optimize": False, "separate_allocations": True, "threads": 1},
    ):
        try:
            session = support.load(model, **options, **support.DEVICE)
            results = [flatten(outputs) for outputs in [session.run(None, feed) for feed in feeds]]
            complaint = next(filter(None, map(difference, results, expected)), None)
        except (onnxrun.Error, ValueError) as error:
            complaint = str(error)
        if complaint:
            raise Fault(f"{complaint}, with {options}\n{onnx.printer.to_text(model)}")
    return list(operators_of(graph))
