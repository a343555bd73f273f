"""Times language models beside their peers, in tokens a second, and compares memory and perplexity.

Each folder is one form of a model, as language_files.py writes them. The builder's int4 form is
timed beside onnxruntime-genai, llama.cpp and OpenVINO, whose files lie next to it. Its int8 form
is timed beside onnxruntime-genai, and the rest beside a loop that feeds ONNX Runtime's presents.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from language_peers import CHUNK, CONTENDERS

PROMPT, DECODED = 512, 24
PAUSE_SECONDS = 0.1  # for the last contender's idle threads to stop spinning
SWAPPED = "genai, swapped"  # onnxruntime-genai, with onnxrun in the place of ONNX Runtime
ROUNDED, CEILING = "onnxrun, float16 cache", "plain read"
NO_PEERS = {"onnxrun", SWAPPED, ROUNDED, CEILING}


def perplexity(model: Any, tokens: list[int]) -> float:
    model.rewind(0)
    losses = []
    for token, following in zip(tokens, tokens[1:]):
        logits = model.append([token]).astype(np.float64)
        losses.append(np.logaddexp.reduce(logits) - logits[following])
    return float(np.exp(np.mean(losses)))


def serve(name: str, folder: Path, threads: int, length: int) -> None:
    """Answers each line of input: a row to time, "memory", or the tokens of a text."""
    model = CONTENDERS[name](folder, threads, length)
    tokens = np.random.default_rng(0).integers(3, 100, length).tolist()
    held = 0
    for request in map(json.loads, sys.stdin):
        if request == "memory":
            result = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        elif name == CEILING and not (request and isinstance(request, int)):
            result = float("nan")  # it only stands for decoding
        elif isinstance(request, list):
            result, held = perplexity(model, request), 0
        else:  # the length of the past, or 0 for a prompt
            held = min(held, request)
            model.rewind(held)
            for first in range(held, request, CHUNK):
                model.append(tokens[first : min(first + CHUNK, request)])
            if request:  # the first step after a rewind may move the cache
                model.append([tokens[request]])
                steps = [[token] for token in tokens[request + 1 :][:DECODED]]
            else:
                steps = [tokens[:PROMPT]]
            start = time.perf_counter()
            for step in steps:
                model.append(step)
            count = sum(map(len, steps))
            result, held = count / (time.perf_counter() - start), request + count
        print(result, flush=True)


def ask(process: "subprocess.Popen[str]", request: object) -> float:
    assert process.stdin and process.stdout
    time.sleep(PAUSE_SECONDS)
    print(json.dumps(request), file=process.stdin, flush=True)
    if answer := process.stdout.readline():
        return float(answer)
    raise SystemExit("a contender has failed")


def usual_peers(folder: Path) -> list[str]:
    # onnxruntime-genai cannot decode with its own builder's float16 graph on a CPU.
    if folder.name == "fp16" or not (folder / "genai_config.json").exists():
        return ["ONNX Runtime"]
    files = {"OpenVINO": "openvino"}
    files |= dict.fromkeys(["llama.cpp", "llama.cpp, no flash", CEILING], "q4_0.gguf")
    others = [name for name, file in files.items() if (folder.parent / file).exists()]
    return [ROUNDED, "genai", *others] if folder.name == "int4" else ["genai"]


def compare(options: argparse.Namespace, folder: Path, threads: int) -> None:
    names = ["onnxrun", *(options.peers or usual_peers(folder))]
    length = max(PROMPT, *options.pasts) + DECODED + 1
    print(f"\n| {folder}, threads: {threads} | {' | '.join(names)} | To the best peer |")
    print("|---" + "|--:" * (len(names) + 1) + "|")

    def show(label: str, figures: list[float], best: Callable[..., float], digits: int) -> None:
        peers = [figure for name, figure in zip(names, figures) if name not in NO_PEERS]
        cells = " | ".join(f"{figure:,.{digits}f}" for figure in figures)
        print(f"| {label} | {cells} | {figures[0] / best(peers):.{max(digits, 2)}f} |", flush=True)

    with ExitStack() as stack:
        processes = []
        for name in names:
            prefix = [options.swap] if name == SWAPPED else []
            line = [*prefix, sys.executable, __file__, "--serve", name, str(folder)]
            line += [str(threads), str(length)]
            process = subprocess.Popen(line, stdin=-1, stdout=-1, text=True)
            processes.append(stack.enter_context(process))
        for past in [0, *options.pasts]:
            rounds = [[ask(process, past) for process in processes] for _ in range(options.rounds)]
            label = f"Decode at {past:,}" if past else f"Prompt of {PROMPT}"
            show(label, [statistics.median(figures) for figures in zip(*rounds)], max, 1)
        show("Peak memory, MiB", [ask(process, "memory") for process in processes], min, 0)
        if options.text:
            tokenizer = import_module("tokenizers").Tokenizer.from_file(f"{folder}/tokenizer.json")
            tokens = tokenizer.encode(options.text.read_text()).ids[:PROMPT]
            show("Perplexity", [ask(process, tokens) for process in processes], min, 3)


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, len(os.sched_getaffinity(0))])
    parser.add_argument("--peers", nargs="+", choices=list(CONTENDERS)[1:])
    parser.add_argument("--pasts", nargs="+", type=int, default=[64, 4096])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, help="a file to measure perplexity on")
    parser.add_argument("--swap", default="onnxrun-swap", help="where that command is")
    options = parser.parse_args()
    for folder in options.folders:
        for threads in options.threads:
            compare(options, folder, threads)


if __name__ == "__main__":
    main()
