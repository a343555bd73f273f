"""Damages a valid node: it must then give some result or an error, and never crash or hang."""

import contextlib

import numpy as np
import onnx
import onnxrun
import support

from differential.choices import RULES, Choices, is_float
from differential.trial import OPSETS

INTEGERS = (0, -1, 1, 2, 7, -100, 1000, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 1e-30, 1e9, -3e38, 3e38, np.inf, -np.inf, np.nan)
# Keeps a valid request for a huge output from taking long.
MEMORY_LIMIT = 32 << 20


def damage_attribute(c, attributes):
    numeric = [
        n for n, a in sorted(c.schema.attributes.items()) if a.type.name[:3] in ("INT", "FLO")
    ]
    if not numeric:
        return
    name = c.pick(*numeric)
    kind = c.schema.attributes[name].type.name
    extreme = c.pick(*(INTEGERS if kind.startswith("INT") else FLOATS))
    if not kind.endswith("S"):
        attributes[name] = extreme
        return
    values = list(attributes.get(name) or [extreme])
    at = c.integer(0, len(values) - 1)
    replaced = [*values[:at], extreme, *values[at + 1 :]]
    attributes[name] = c.pick(replaced, replaced, [extreme] * len(values), values[1:] or values * 9)


def damage_array(c, array):
    if array.size and c.chance():
        array = array.copy()
        extreme = np.array(c.pick(*(FLOATS if is_float(array.dtype) else INTEGERS)))
        array.flat[c.pick(c.integer(0, array.size - 1), slice(None))] = extreme.astype(array.dtype)
        return array
    shape, at = list(array.shape), c.integer(0, max(array.ndim - 1, 0))
    shape[at : at + 1] = c.pick([], [0], [0], [1], [3], [1, *shape[at : at + 1]])
    return np.resize(array, shape)


def empty_everywhere(c, inputs):
    """Sets one size to zero wherever it occurs, which often leaves the node valid."""
    size = c.pick(1, *(n for array in inputs if array is not None for n in array.shape))
    return [
        a if a is None else np.resize(a, [0 if n == size else n for n in a.shape]) for a in inputs
    ]


def try_hostile_seed(seed, operators=()):
    """Returns the operator that was tried, in a list."""
    generator = np.random.default_rng(seed)
    op, opset = str(generator.choice(operators or list(RULES))), int(generator.choice(OPSETS))
    if not onnx.defs.has(op, opset) or onnx.defs.get_schema(op, opset).deprecated:
        return []
    c = Choices(generator, onnx.defs.get_schema(op, opset), opset, [], prefers_float32=False)
    with np.errstate(all="ignore"):
        if (draft := RULES[op].make(c)) is None:
            return []
        for _ in range(c.pick(1, 1, 2)):
            at = c.integer(0, len(draft.inputs) - 1)
            if c.chance(0.15):
                draft.inputs = empty_everywhere(c, draft.inputs)
            elif c.chance(0.45):
                damage_attribute(c, draft.attributes)
            elif draft.inputs[at] is not None:
                draft.inputs[at] = damage_array(c, draft.inputs[at])
    names = ["" if array is None else f"x{index}" for index, array in enumerate(draft.inputs)]
    arrays = {name: array for name, array in zip(names, draft.inputs) if name}
    constants = {name: arrays.pop(name) for name in list(arrays) if c.chance(0.4)}
    node = support.node(op, names, [f"y{i}" for i in range(draft.output_count)], **draft.attributes)
    options = {"instruction_set": c.pick(*support.instruction_sets()), "threads": c.integer(1, 2)}
    options |= {"separate_allocations": True, "memory_limit": MEMORY_LIMIT}
    with contextlib.suppress(onnxrun.Error):
        support.run(node, arrays, constants=constants, opset=opset, **options, **support.DEVICE)
    return [op]
