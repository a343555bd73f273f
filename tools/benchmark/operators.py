"""The core operators beside ONNX Runtime and OpenVINO, or beside PyTorch where those lack the form.

The target for each row is twice the speed of the faster peer, or at most 1.25 times the time of a
memcpy that moves as many bytes. The rows named "drawn" come from --seed: change it to time shapes
that nobody has tuned for.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from contenders import COPY, OURS, PEERS, TORCH, Array, Case
from formulas import HIGH, LOW, Clip, Formula, HardtanhGrad, InstanceNorm, MaxPool, ReluV2
from harness import Row, argument_parser, run_benchmark

TYPES: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TOLERANCES = {"f32": 1e-5, "f16": 2e-3, "bf16": 2e-2}
TARGET_SPEEDUP, TARGET_COPIES = 2.0, 1.25
DRAWN_ROWS = 18

PIPELINE: list[Formula] = [InstanceNorm(), Clip(), MaxPool(2, 2)]
# The formulas, the shape with channels on axis 1, and whether they lie last in memory.
TABLE: list[tuple[Sequence[Formula], tuple[int, ...], bool]] = [
    ([Clip()], (1, 64), False),
    ([Clip()], (1, 32, 56, 56), False),
    ([Clip()], (16, 64, 128, 128), False),
    ([InstanceNorm()], (1, 128, 56, 56), False),
    ([InstanceNorm()], (1, 32, 64, 64, 64), False),
    ([MaxPool(2, 2)], (1, 32, 64, 64, 64), False),
    ([MaxPool(3, 2, 1)], (1, 64, 16, 56, 56), False),
    ([MaxPool(3, 1, 1)], (1, 192, 8, 28, 28), False),
    ([MaxPool(3, dilation=2)], (1, 32, 32, 32, 32), False),
    (PIPELINE, (1, 32, 64, 64, 64), False),
    ([HardtanhGrad()], (1, 32, 64, 64, 64), False),
    ([ReluV2()], (1, 32, 64, 64, 64), False),
    ([InstanceNorm()], (1, 32, 64, 64, 64), True),
    ([MaxPool(2, 2)], (1, 32, 64, 64, 64), True),
    ([MaxPool(3, 1, 1)], (1, 192, 8, 28, 28), True),
    (PIPELINE, (1, 32, 64, 64, 64), True),
]


@dataclass(frozen=True)
class Problem:
    formulas: Sequence[Formula]
    shape: tuple[int, ...]
    channels_last: bool
    type: str
    label: str = ""

    @property
    def name(self) -> str:
        shape = (
            (self.shape[0], *self.shape[2:], self.shape[1]) if self.channels_last else self.shape
        )
        parts = [" + ".join(map(str, self.formulas)), "x".join(map(str, shape))]
        return ", ".join(
            filter(None, [*parts, "NDHWC" * self.channels_last, self.type, self.label])
        )

    def stored(self, array: Array) -> Array:
        moved = np.moveaxis(array, 1, -1) if self.channels_last and array.ndim > 1 else array
        return np.array(moved, TYPES[self.type], order="C")

    def arrays(self, names: Sequence[str]) -> dict[str, Array]:
        """Float32 that the problem's type holds exactly."""
        generator = np.random.default_rng(0)
        arrays = {"low": np.array(LOW), "high": np.array(HIGH)}
        for name in sorted(set(names) - set(arrays)):
            shape = self.shape if name in ("x", "grad") else self.shape[1:2]
            arrays[name] = generator.standard_normal(shape, np.float32)
        return {name: arrays[name].astype(TYPES[self.type]).astype(np.float32) for name in names}

    def save_model(self, path: Path, fed: dict[str, Array], constants: dict[str, Array]) -> None:
        # Not at the top: every contender's process imports this file.
        from onnx import helper, numpy_helper, save

        nodes, value = [], "x"
        for index, formula in enumerate(self.formulas):
            node = formula.node(self.channels_last)
            domain, _, op = node.op.rpartition(".")
            inputs, value = [value, *node.inputs], f"y{index}"
            outputs = [value, *node.other_outputs]
            nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **node.attributes))
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[self.type]))
        graph = helper.make_graph(
            nodes,
            "benchmark",
            [helper.make_tensor_value_info(n, element_type, a.shape) for n, a in fed.items()],
            [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("npu", 1)]
        save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)

    def make_case(self, folder: Path) -> Case:
        nodes = [formula.node(self.channels_last) for formula in self.formulas]
        named = self.arrays(["x", *(name for node in nodes for name in node.inputs)])
        expected = named["x"]
        for formula in self.formulas:
            expected = formula.numpy(expected, named)
        fed: dict[str, Array] = {
            name: self.stored(named[name]) for name in ("x", "grad") if name in named
        }
        constants = {name: array for name, array in named.items() if name not in fed}
        self.save_model(
            folder / "model.onnx", fed, {n: self.stored(a) for n, a in constants.items()}
        )
        files = fed | {"expected": self.stored(expected)}
        for name, array in files.items():
            np.save(folder / f"{name}.npy", array)
        mask_bytes = expected.size // 8 if nodes[-1].other_outputs else 0
        return Case(
            self.name,
            folder / "model.onnx",
            {name: folder / f"{name}.npy" for name in fed},
            [folder / "expected.npy"],
            TOLERANCES[self.type],
            peers=[TORCH] if any(node.op.startswith("npu.") for node in nodes) else PEERS,
            precision="bf16" if self.type == "bf16" else "f32",
            torch_function=TorchFunction(self, constants),
            moved_bytes=sum(array.nbytes for array in files.values()) + mask_bytes,
        )


class TorchFunction:
    def __init__(self, problem: Problem, constants: dict[str, Array]) -> None:
        self.problem, self.constants = problem, constants
        self.tensors: dict[str, Any] = {}

    def __call__(self, x: Any, grad: Any = None) -> list[Any]:
        self.tensors = self.tensors or {n: x.new_tensor(a) for n, a in self.constants.items()}
        x = x.movedim(-1, 1) if self.problem.channels_last else x
        for formula in self.problem.formulas:
            x = formula.torch(x, self.tensors | {"grad": grad})
        return [x.movedim(1, -1) if self.problem.channels_last else x]


def draw_problem(generator: random.Random, index: int) -> Problem:
    channels_last = index % 3 == 2
    rank = 3 if channels_last else generator.choice([1, 2, 2, 3, 3])
    batch = generator.choice([1, 1, 2, 4])
    channels = generator.choice([1, 3, 6, 12, 20, 24, 40, 48, 96, 200, 512])
    side = (2 ** generator.uniform(17, 22.5) / batch / channels) ** (1 / rank)
    sizes = [max(5, round(side * 2 ** generator.uniform(-0.5, 0.5))) for _ in range(rank)]
    kernel = generator.choice([2, 2, 3, 3, 4, 5])
    dilation = generator.choice([1, 1, 1, 2]) if kernel < 4 else 1
    pad = generator.choice([0, kernel // 2])
    pool = MaxPool(kernel, generator.choice([1, 2, 2, kernel]), pad, dilation, rank)
    kinds: list[list[Formula]] = [[pool], [pool], [InstanceNorm()], [InstanceNorm(), Clip(), pool]]
    kind = generator.choice(["f32", "f32", "f16", "bf16"])
    return Problem(generator.choice(kinds), (batch, channels, *sizes), channels_last, kind, "drawn")


def problems(seed: int) -> Iterator[Problem]:
    for kind in TYPES:
        yield from (Problem(*entry, kind) for entry in TABLE)
    generator = random.Random(seed)
    yield from (draw_problem(generator, index) for index in range(DRAWN_ROWS))


def print_misses(rows: Sequence[Row]) -> None:
    judged = [row for row in rows if row.speedup and row.copies]
    misses = [
        row
        for row in judged
        if (row.speedup or 0) < TARGET_SPEEDUP and (row.copies or math.inf) > TARGET_COPIES
    ]
    print(f"{len(judged) - len(misses)} of {len(judged)} rows meet the target.")
    for row in misses:
        print(f"- Missed: {row.case.name}; threads: {row.threads}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the drawn rows")
    options = parser.parse_args()
    makers = {problem.name: problem.make_case for problem in problems(options.seed)}
    run_benchmark(makers, options, (OURS, *PEERS, TORCH, COPY), summarize=print_misses)


if __name__ == "__main__":
    main()
