"""Sums the time that steps take beyond their limits, by kind of step, from onnxrun's own profile.

A step's limit is the longer of two times: its operations at the rate of a product that lies in
cache, and its operands' bytes at the rate of a copy. Operations are counted as the operator defines
them, so a step that needs fewer multiplies can beat its limit, and then loses nothing. Times are
shares of their network's, so that every network counts the same.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnxrun
from contenders import Case, Feed, load_array
from onnx import TensorProto, helper, numpy_helper

# Activations mostly lie in the last cache, as an array of this many floats does.
COPIED_FLOATS = 1 << 19
ROWS = 30


@dataclass(frozen=True)
class Limits:
    flops: float
    bytes: float


@dataclass(frozen=True)
class Loss:
    network: str
    step: onnxrun.Step
    share: float  # of the network's time
    lost: float  # the part of that share which is beyond the limit


def fastest_steps(session: onnxrun.InferenceSession, feed: Feed, rounds: int) -> list[onnxrun.Step]:
    """Each step at its best, which leaves out most of the machine's noise."""
    runs = []
    for _ in range(rounds + 1):
        session.run(None, feed)
        runs.append(session.get_profile().steps)
    return [min(same, key=lambda step: step.seconds) for same in zip(*runs)]


def lone_step(
    op: str, shape: Sequence[int], *weights: Sequence[int], isa: str | None
) -> onnxrun.Step:
    constants = [numpy_helper.from_array(np.full(size, 1 / 3, np.float32), "w") for size in weights]
    node = helper.make_node(op, ["x", *(constant.name for constant in constants)], ["y"])
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    model = helper.make_model(helper.make_graph([node], op, [x], [y], constants))
    session = onnxrun.InferenceSession(
        model.SerializeToString(), threads=1, profile=True, instruction_set=isa
    )
    return fastest_steps(session, {"x": np.ones(shape, np.float32)}, 20)[0]


def measure_limits(isa: str | None) -> Limits:
    product = lone_step("MatMul", (96, 256), (256, 192), isa=isa)
    copy = lone_step("Relu", (COPIED_FLOATS,), isa=isa)
    return Limits(product.flops / product.seconds, copy.bytes / copy.seconds)


def kind_of(step: onnxrun.Step) -> str:
    """The operator that does most of the work, and its algorithm without the sizes."""
    operators = step.op.split(" + ")
    if "attention" in step.kernel:
        return "attention"
    heavy = [op for op in operators if op in ("Conv", "ConvTranspose", "MatMul", "Gemm")]
    algorithm = re.split(r",| \(| \d", step.kernel)[0]
    return f"{heavy[0]}: {algorithm}" if heavy else algorithm


def profile(case: Case, rounds: int, isa: str | None) -> list[onnxrun.Step]:
    session = onnxrun.InferenceSession(case.model, threads=1, profile=True, instruction_set=isa)
    feed = {name: load_array(path) for name, path in case.inputs.items()}
    return fastest_steps(session, feed, rounds)


def losses_of(network: str, steps: Sequence[onnxrun.Step], limits: Limits) -> list[Loss]:
    total = sum(step.seconds for step in steps)

    def lost(step: onnxrun.Step) -> float:
        return max(step.seconds - max(step.flops / limits.flops, step.bytes / limits.bytes), 0)

    return [Loss(network, step, step.seconds / total, lost(step) / total) for step in steps]


def print_groups(
    losses: Sequence[Loss], key: Callable[[onnxrun.Step], str], title: str, networks: int
) -> None:
    groups = defaultdict(list)
    for loss in losses:
        groups[key(loss.step)].append(loss)
    print(f"\n| {title} | Steps | Time | Lost | GFLOP/s | GB/s | Loses most in |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name in sorted(groups, key=lambda name: -sum(loss.lost for loss in groups[name]))[:ROWS]:
        group = groups[name]
        by_network: dict[str, float] = defaultdict(float)
        for loss in group:
            by_network[loss.network] += loss.lost
        worst = sorted(by_network, key=by_network.__getitem__, reverse=True)[:3]
        seconds = sum(loss.step.seconds for loss in group)
        print(
            f"| {name} | {len(group)} | {sum(loss.share for loss in group) / networks:.1%} "
            f"| {sum(loss.lost for loss in group) / networks:.2%} "
            f"| {sum(loss.step.flops for loss in group) / seconds / 1e9:.0f} "
            f"| {sum(loss.step.bytes for loss in group) / seconds / 1e9:.0f} "
            f"| {', '.join(f'{network} {by_network[network]:.0%}' for network in worst)} |"
        )


def print_losses(profiles: Mapping[str, Sequence[onnxrun.Step]], limits: Limits) -> None:
    losses = [loss for name, steps in profiles.items() for loss in losses_of(name, steps, limits)]
    print(f"Limits: {limits.flops / 1e9:.0f} GFLOP/s and {limits.bytes / 1e9:.0f} GB/s.")
    print(f"Lost in all: {sum(loss.lost for loss in losses) / len(profiles):.0%} of the time.")
    print_groups(losses, kind_of, "Kind", len(profiles))
    print_groups(
        losses,
        lambda step: f"{step.op}: {step.kernel}, {step.flops / 1e6:.0f} MFLOP",
        "Step",
        len(profiles),
    )


def report_losses(cases: Sequence[Case], rounds: int, isa: str | None) -> None:
    profiles, seen = {}, []
    for case in cases:
        profiles[case.name] = profile(case, rounds, isa)
        # The machine has slow spells, which must not lower the limits.
        seen.append(measure_limits(isa))
    print_losses(profiles, Limits(max(x.flops for x in seen), max(x.bytes for x in seen)))
