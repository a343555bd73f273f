"""The CUDA back end beside PyTorch, eager and compiled, with inputs and outputs on the GPU.

Each contender is timed twice: "GPU" is the time in its kernels, as CUPTI reports it, and "call" is
the clock's time from the call in Python until the GPU has finished. The floor moves each input and
output once, at the rate of a large copy. The first judges operators, the second the U-Net.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxrun
import torch
from architectures import UNet
from formulas import Clip, Formula, HardtanhGrad, InstanceNorm, MaxPool, ReluV2
from harness import print_cells
from operators import PIPELINE, TOLERANCES, Problem, TorchFunction
from torch.fx.experimental.proxy_tensor import make_fx

DEVICE = "cuda"
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
CONTENDERS = ("onnxrun", "eager", "compiled")
ROUNDS, CALLS = 5, 10
U_NET_WIDTHS = (32, 64, 128, 256)
U_NET_SPEEDUP, U_NET_TOLERANCE, FIRST_RESULT_SECONDS = 5.0, 2e-2, 3.0

Call = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Target:
    formulas: Sequence[Formula]
    floors: float = float("inf")  # at most so many times the floor
    speedup: float = 0.0  # at least, over the faster PyTorch
    layouts: Sequence[bool] = (False, True)  # whether the channels are last


TARGETS = [
    Target([Clip()], floors=1.1, layouts=[False]),
    Target([HardtanhGrad()], floors=1.1, layouts=[False]),
    Target([ReluV2()], floors=1.1, layouts=[False]),
    Target([InstanceNorm()], floors=1.6),
    Target([MaxPool(2, 2)], floors=1.1),
    Target([MaxPool(3, 1, 1)], speedup=5),
    Target(PIPELINE, speedup=2),
]


@dataclass(frozen=True)
class Times:
    gpu: float
    call: float


def call_seconds(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def gpu_seconds(call: Call) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            call_seconds(call)
    on_gpu = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    return float(sum(event.time_range.elapsed_us() for event in on_gpu)) * 1e-6 / CALLS


def measure(calls: Sequence[Call]) -> list[Times]:
    """The contenders take turns, and the first round only warms them up."""
    rounds = [[[call_seconds(c) for _ in range(CALLS)] for c in calls] for _ in range(1 + ROUNDS)]
    return [
        Times(gpu_seconds(call), statistics.median(t for turns in rounds[1:] for t in turns[index]))
        for index, call in enumerate(calls)
    ]


def copy_rate() -> float:
    """Bytes read and written in a second."""
    source = torch.randn(1 << 28, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * source.nbytes / measure([lambda: [target.copy_(source)]])[0].gpu


def relative_error(ours: Any, expected: torch.Tensor) -> float:
    return float((torch.from_dlpack(ours).float() - expected).abs().max() / expected.abs().max())


def report(
    name: str, times: Sequence[Times], floor: float | None, error: float, verdict: str
) -> None:
    cells = [f"{1e3 * each.gpu:.3f} / {1e3 * each.call:.3f}" for each in times]
    print_cells([name, *cells, f"{1e3 * floor:.3f}" if floor else "", f"{error:.0e}", verdict])


def judge(is_right: bool, is_fast: bool) -> str:
    return "WRONG" if not is_right else "met" if is_fast else "missed"


def time_operator(problem: Problem, target: Target, rate: float, folder: Path) -> str:
    names = [name for formula in problem.formulas for name in formula.node(False).inputs]
    constants = problem.arrays([name for name in names if name != "grad"])
    shape = problem.shape
    stored = (shape[0], *shape[2:], shape[1]) if problem.channels_last else shape
    feed = {
        name: torch.randn(stored, device=DEVICE, dtype=TYPES[problem.type])
        for name in ["x", *(name for name in names if name == "grad")]
    }
    declared: dict[str, Any] = feed  # only their shapes are read
    problem.save_model(
        folder / "model.onnx",
        declared,
        {name: problem.stored(array) for name, array in constants.items()},
    )
    session = onnxrun.InferenceSession(folder / "model.onnx", device="cuda", device_outputs=True)
    eager = partial(TorchFunction(problem, constants), *feed.values())
    eager()
    # Traced first, so that no Python of the formulas can split the compiler's graph.
    traced = make_fx(lambda *inputs: eager.func(*inputs))(*feed.values())
    torch.compiler.reset()
    compiled = partial(torch.compile(traced, dynamic=False), *feed.values())
    (expected,) = TorchFunction(problem, constants)(*(x.float() for x in feed.values()))
    outputs = session.run(None, feed)
    error = relative_error(outputs[0], expected)
    floor = sum(x.nbytes for x in [*feed.values(), *map(torch.from_dlpack, outputs)]) / rate
    del outputs, expected
    times = measure([partial(session.run, None, feed), eager, compiled])
    ours, peer = times[0].gpu, min(each.gpu for each in times[1:])
    is_fast = ours <= target.floors * floor and peer >= target.speedup * ours
    verdict = judge(error <= TOLERANCES[problem.type], is_fast)
    report(problem.name, times, floor, error, verdict)
    return verdict


def time_u_net(side: int, command: str, folder: Path) -> Iterator[str]:
    network = UNet(U_NET_WIDTHS).eval().to(DEVICE).half()
    x = torch.randn(1, 1, side, side, side, device=DEVICE).half()
    model = folder / "u_net.onnx"
    torch.onnx.export(network, (x,), model, input_names=["x"], opset_version=17, dynamo=False)
    expected = network.float()(x.float())
    session = onnxrun.InferenceSession(model, device="cuda", device_outputs=True)
    error = relative_error(session.run(None, {"x": x})[0], expected)
    for name, layout in [
        ("", torch.contiguous_format),
        (", PyTorch in NDHWC", torch.channels_last_3d),
    ]:
        network = network.half().to(memory_format=layout)
        torch.compiler.reset()
        peers = [partial(module, x) for module in (network, torch.compile(network))]
        ours, eager, compiled = times = measure([partial(session.run, None, {"x": x}), *peers])
        is_fast = eager.call >= U_NET_SPEEDUP * ours.call and compiled.call > ours.call
        verdict = judge(error <= U_NET_TOLERANCE, is_fast)
        report(f"U-Net, 1x{side}^3, f16{name}", times, None, error, verdict)
        yield verdict
    np.save(folder / "x.npy", x.cpu().numpy())
    start = time.perf_counter()
    subprocess.run(
        [command, model, folder / "x.npy", "-o", folder / "y.npy", "--device", "cuda"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    seconds = time.perf_counter() - start
    verdict = judge(True, seconds <= FIRST_RESULT_SECONDS)
    print(
        f"\nThe command, from its start to the U-Net's result: {seconds:.2f} s, {verdict}.\n",
        flush=True,
    )
    yield verdict
    subprocess.run([command, "bench", model, "--profile", "--device", "cuda"], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="only rows that match this regular expression")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=["f32", "f16"])
    parser.add_argument("--side", type=int, default=128, help="of the volumes")
    parser.add_argument("--command", default="onnxrun", help="for the time to a first result")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    rate = copy_rate()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"A copy moves {rate / 1e12:.2f} TB/s.\n")
    print_cells(
        ["Case", *(f"{name}, GPU / call, ms" for name in CONTENDERS), "Floor", "Error", "Target"]
    )
    print_cells(["---"] + ["---:"] * (len(CONTENDERS) + 3))
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        for kind in options.types:
            for target in TARGETS:
                for last in target.layouts:
                    problem = Problem(target.formulas, (2, 32, *[options.side] * 3), last, kind)
                    if re.search(options.filter, problem.name):
                        verdicts.append(time_operator(problem, target, rate, Path(folder)))
        if re.search(options.filter, "U-Net"):
            verdicts += time_u_net(options.side, options.command, Path(folder))
    print(f"\n{verdicts.count('met')} of {len(verdicts)} targets are met.")
    return "WRONG" in verdicts


if __name__ == "__main__":
    sys.exit(main())
