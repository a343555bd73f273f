"""Times language models beside ONNX Runtime, in tokens a second, and compares their perplexity.

A folder from onnxruntime-genai's builder is timed beside that library, plain and swapped. One from
optimum is timed beside a loop that feeds ONNX Runtime's presents back.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

PROMPT, DECODED = 512, 24
PAUSE_SECONDS = 0.1  # for the last contender's idle threads to stop spinning


class Genai:
    """Each contender has append and rewind, as onnxrun's Decoder does."""

    def __init__(self, folder: Path, threads: int, length: int) -> None:
        genai = import_module("onnxruntime_genai")
        config = genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = genai.Model(config)
        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=length + 1)
        self.generator = genai.Generator(self.model, parameters)

    def append(self, tokens: list[int]) -> Any:
        self.generator.append_tokens(tokens)
        return self.generator.get_logits()[0, -1]

    def rewind(self, length: int) -> None:
        self.generator.rewind_to(length)


class PlainLoop:
    def __init__(self, folder: Path, threads: int) -> None:
        runtime = import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = runtime.InferenceSession(folder / "model.onnx", options)
        self.names = [port.name for port in self.session.get_inputs()]
        self.caches = {
            port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
            for port in self.session.get_inputs()
            if port.name.startswith("past")
        }
        self.length = 0

    def append(self, tokens: list[int]) -> Any:
        past, self.length = self.length, self.length + len(tokens)
        feed = self.caches | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(past, self.length)[None],
        }
        presents = [name.replace("past_key_values", "present") for name in self.caches]
        logits, *caches = self.session.run(["logits", *presents], {n: feed[n] for n in self.names})
        self.caches = dict(zip(self.caches, caches))
        return logits[0, -1]

    def rewind(self, length: int) -> None:
        self.caches = {name: cache[:, :, :length].copy() for name, cache in self.caches.items()}
        self.length = length


def perplexity(model: Any, tokens: list[int]) -> float:
    model.rewind(0)
    losses = []
    for token, following in zip(tokens, tokens[1:]):
        logits = model.append([token]).astype(np.float64)
        losses.append(np.logaddexp.reduce(logits) - logits[following])
    return float(np.exp(np.mean(losses)))


def serve(name: str, folder: Path, threads: int, length: int) -> None:
    """Answers each line of input: a row to time, "memory", or the tokens of a text."""
    if name == "onnxrun":
        model = import_module("onnxrun").Decoder(folder, threads)
    else:
        model = PlainLoop(folder, threads) if name == "loop" else Genai(folder, threads, length)
    tokens = np.random.default_rng(0).integers(3, 100, length).tolist()
    held = 0
    for request in map(json.loads, sys.stdin):
        if request == "memory":
            result = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        elif isinstance(request, list):
            result, held = perplexity(model, request), 0
        else:  # the length of the past, or 0 for a prompt
            held = min(held, request)
            model.rewind(held)
            for first in range(held, request, PROMPT):
                model.append(tokens[first : min(first + PROMPT, request)])
            steps = (
                [[token] for token in tokens[request:][:DECODED]] if request else [tokens[:PROMPT]]
            )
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


def compare(options: argparse.Namespace, folder: Path, threads: int) -> None:
    contenders: dict[str, tuple[list[str], str]] = {"onnxrun": ([], "onnxrun")}
    if (folder / "genai_config.json").exists():
        contenders |= {"genai": ([], "genai"), "genai, swapped": ([options.swap], "genai")}
    else:
        contenders |= {"ONNX Runtime": ([], "loop")}
    length = max(PROMPT, *options.pasts) + DECODED
    print(f"\n| {folder.name}, threads: {threads} | {' | '.join(contenders)} | Ratio |")
    print("|---" + "|--:" * (len(contenders) + 1) + "|")

    def show(label: str, figures: list[float], digits: int = 0) -> None:
        cells = " | ".join(f"{figure:,.{digits}f}" for figure in figures)
        print(f"| {label} | {cells} | {figures[0] / figures[1]:.{max(digits, 2)}f} |", flush=True)

    with ExitStack() as stack:
        processes = []
        for prefix, name in contenders.values():
            line = [*prefix, sys.executable, __file__, "--serve", name, str(folder)]
            line += [str(threads), str(length)]
            process = subprocess.Popen(line, stdin=-1, stdout=-1, text=True)
            processes.append(stack.enter_context(process))
        for past in [0, *options.pasts]:
            rounds = [[ask(process, past) for process in processes] for _ in range(options.rounds)]
            label = f"Decode at {past:,}" if past else f"Prompt of {PROMPT}"
            show(label, [statistics.median(figures) for figures in zip(*rounds)], 1)
        show("Peak memory, MiB", [ask(process, "memory") for process in processes])
        if options.text:
            tokenizer = import_module("tokenizers").Tokenizer.from_file(f"{folder}/tokenizer.json")
            tokens = tokenizer.encode(options.text.read_text()).ids[:PROMPT]
            show("Perplexity", [ask(process, tokens) for process in processes], 3)


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 0], help="0 for all")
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
