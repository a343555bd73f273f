"""The programs of control.py, run naively in NumPy.

Neither peer will do: the reference evaluator lacks Scan's axes and directions, and ONNX Runtime
1.32 returns uninitialised values for some of these programs.
"""

import numpy as np
from onnx import helper, numpy_helper

SIMPLE = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Mod": np.mod,
    "MatMul": np.matmul,
    "Cos": np.cos,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Gather": np.take,
    "Identity": lambda x: x,
    "Constant": numpy_helper.to_array,
    "Shape": lambda x: np.array(x.shape),
    "Slice": lambda x, starts, ends, axes=None: x[starts[0] : ends[0]],
    "Unsqueeze": lambda x, axes: x[None],
    "Transpose": np.transpose,
    "ReduceMax": lambda x, axes: x.max(0, keepdims=True),
    "Concat": lambda a, b, axis: np.concatenate([a, b]),
    "ConcatFromSequence": np.concatenate,
    "SplitToSequence": lambda x, size: np.split(x, range(size, len(x), size)),
    "SequenceConstruct": lambda *items: list(items),
    "SequenceLength": lambda items: np.array(len(items)),
    "SequenceAt": lambda items, at: items[at],
    "SequenceInsert": lambda items, x, at=None: (
        [*items, x] if at is None else [*items[:at], x, *items[at:]]
    ),
    "SequenceErase": lambda items, at=None: (
        items[:-1] if at is None else items[:at] + items[at + 1 :]
    ),
}


def run_if(outer, condition, then_branch, else_branch):
    return run_graph(then_branch if condition else else_branch, [], outer)


def run_loop(outer, limit, going, *carried, body):
    stacked = body.output[1 + len(carried) :]
    shapes = [[size.dim_value for size in port.type.tensor_type.shape.dim] for port in stacked]
    stacks = [np.zeros([0, *shape], np.float32) for shape in shapes]
    for iteration in range(limit):
        if not going:
            break
        going, *results = run_graph(body, [np.array(iteration), going, *carried], outer)
        carried, items = results[: len(carried)], results[len(carried) :]
        stacks = [np.concatenate([stack, item[None]]) for stack, item in zip(stacks, items)]
    return [*carried, *stacks]


def run_scan(outer, *inputs, body, **attributes):
    *states, scanned = inputs
    steps = [1 - 2 * attributes[f"scan_{side}_directions"][0] for side in ("input", "output")]
    results = []
    for item in np.moveaxis(scanned, attributes["scan_input_axes"][0], 0)[:: steps[0]]:
        *states, result = run_graph(body, [*states, item], outer)
        results.append(result)
    return [*states, np.stack(results[:: steps[1]], attributes["scan_output_axes"][0])]


def run_map(outer, items, shared, body):
    return [[run_graph(body, [item, shared], outer)[0] for item in items]]


NESTING = {"If": run_if, "Loop": run_loop, "Scan": run_scan, "SequenceMap": run_map}


def run_graph(graph, arguments, outer=None):
    values = (outer or {}) | {port.name: value for port, value in zip(graph.input, arguments)}
    for node in graph.node:
        inputs = [values[name] for name in node.input]
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if node.op_type in NESTING:
            outputs = NESTING[node.op_type](values, *inputs, **attributes)
        else:
            outputs = [SIMPLE[node.op_type](*inputs, *attributes.values())]
        values.update(zip(node.output, outputs, strict=True))
    return [values[port.name] for port in graph.output]
