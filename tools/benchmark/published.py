"""Published models of text, speech and vision, unedited and on real inputs.

Each is downloaded from Hugging Face, or exported from there by Optimum, on first use. The error is
against ONNX Runtime. The MiniLM rows need only huggingface_hub and tokenizers 0.22:

    published.py --rows MiniLM --only onnxrun onnxruntime --quick

The other rows need all of requirements.txt.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import published_inputs as inputs
from contenders import COPY, OURS, Array, Case, Feed, Run
from harness import TITLES, CaseMaker, Row, argument_parser, print_cells, run_benchmark
from published_inputs import MINILM, exported

# More than a session keeps plans for, so that every call meets a new shape.
LENGTHS = range(20, 140, 10)
# Rounding to 8 bits flips at the slightest difference in its input, and so does all that follows.
INT8_TOLERANCE = 0.1
BF16_TOLERANCE = 0.05
# Piper's flow and vocoder magnify the rounding of its text encoder a few hundred times: each of the
# three runtimes is up to 3e-4 from a run in float64, so two of them can be twice that apart.
PIPER_TOLERANCE = 1e-3
# Kokoro's vocoder reads the phases of a spectrum. In the first and last bins, whose imaginary parts
# are zero, rounding noise decides between pi and -pi, and so any two runtimes give different
# waveforms. Its row checks the length alone; a second feeds this value, and checks the waveform.
KOKORO_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


def make_case(name: str, folder: Path, model: Path, feed: Feed, **settings: Any) -> Case:
    paths = {key: folder / f"input{index}.npy" for index, key in enumerate(feed)}
    for key, path in paths.items():
        np.save(path, feed[key])
    return Case(name, model, paths, **settings)


def prefix_of(feed: Feed, length: int) -> Feed:
    prefix = {name: x[:, :length] if x.ndim == 2 else x for name, x in feed.items()}
    return prefix | ({"input_lengths": np.array([length])} if "input_lengths" in feed else {})


def run_prefixes(run: Run, feed: Feed) -> list[Array]:
    return [y for length in LENGTHS for y in run(prefix_of(feed, length)).values()]


def decode(steps: int, run: Run, feed: Feed) -> list[Array]:
    """Greedily. Each token shapes the next logits, so equal logits mean equal tokens."""
    logits = []
    for _ in range(steps):
        outputs = run(feed)
        logits.append(outputs["logits"])
        feed = inputs.next_step(feed, outputs)
    return logits


def run_for_length(run: Run, feed: Feed) -> list[Array]:
    return [np.array(run(feed)["waveform"].shape)]


def kokoro_given_spectrum(cache: Path) -> tuple[Path, Feed, dict[str, Any]]:
    path, feed = inputs.kokoro()
    model, edited = onnx.load(path), cache / "kokoro-given-spectrum.onnx"
    cache.mkdir(parents=True, exist_ok=True)
    spectrum = onnx.helper.make_tensor_value_info(
        KOKORO_SPECTRUM, onnx.TensorProto.FLOAT, [1, 22, None]
    )
    model.graph.output.append(spectrum)
    onnx.save(model, edited)
    feed[KOKORO_SPECTRUM] = inputs.run_reference(edited, feed)[KOKORO_SPECTRUM]
    model.graph.output.pop()
    model.graph.input.append(spectrum)
    model.graph.node.remove(next(n for n in model.graph.node if KOKORO_SPECTRUM in n.output))
    onnx.save(model, edited)
    return edited, feed, {}


def minilm(
    length: int, file: str = "model.onnx", **settings: Any
) -> tuple[Path, Feed, dict[str, Any]]:
    return inputs.download(MINILM, f"onnx/{file}"), inputs.sentence(MINILM, length), settings


def matrix_bytes(model: Path) -> int:
    """Of the weights that a run reads whole: all but the tables that it only looks rows up in."""
    graph = onnx.load(model).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    weights = (weight for weight in graph.initializer if weight.name in read)
    return sum(onnx.numpy_helper.to_array(weight).nbytes for weight in weights)


def decoding(model: Path, feed: Feed, steps: int) -> tuple[Path, Feed, dict[str, Any]]:
    weights, caches = matrix_bytes(model), sum(x.nbytes for x in feed.values())
    reading = {"moved_bytes": weights + caches, "weight_bytes": weights}
    return model, feed, {"program": partial(decode, steps), "runs": steps, **reading}


def row_makers(cache: Path) -> dict[str, CaseMaker]:
    folder = partial(exported, cache)
    changing: dict[str, Any] = {"program": run_prefixes, "runs": len(LENGTHS)}

    def gpt2() -> Path:
        return folder("distilgpt2") / "model.onnx"

    def whisper(part: str) -> Path:
        return folder("whisper-tiny") / f"{part}.onnx"

    def whisper_prompt() -> Feed:
        return inputs.whisper_prompt(whisper("encoder_model"))

    def whisper_step() -> Feed:
        feed = inputs.after_prompt(whisper("decoder_model_merged"), whisper_prompt())
        return {name: x for name, x in feed.items() if name.startswith(("input_ids", "past"))}

    def vision(name: str) -> tuple[Path, Feed, dict[str, Any]]:
        return folder(name) / "model.onnx", inputs.photograph(folder(name)), {}

    rows: dict[str, Any] = {f"MiniLM, {n} tokens": partial(minilm, n) for n in (16, 128, 512)}
    rows |= {
        "MiniLM, changing lengths": partial(minilm, LENGTHS.stop, **changing),
        "MiniLM bf16, 128 tokens": partial(minilm, 128, precision="bf16", tolerance=BF16_TOLERANCE),
        "MiniLM int8, 128 tokens": partial(
            minilm, 128, "model_quantized.onnx", tolerance=INT8_TOLERANCE
        ),
        "ViT-Base": partial(vision, "vit"),
        "DETR": partial(vision, "detr"),
        "Whisper-tiny encoder": lambda: (whisper("encoder_model"), inputs.spectrogram(), {}),
        "Whisper-tiny decoder, prompt": lambda: (
            whisper("decoder_model_merged"),
            whisper_prompt(),
            {},
        ),
        "Whisper-tiny decoder, per token": lambda: decoding(
            whisper("decoder_with_past_model"), whisper_step(), 20
        ),
        "DistilGPT2, prompt": lambda: (gpt2(), inputs.gpt2_prompt(gpt2()), {}),
        "DistilGPT2, per token": lambda: decoding(
            gpt2(), inputs.after_prompt(gpt2(), inputs.gpt2_prompt(gpt2())), 32
        ),
        "Piper": lambda: (*inputs.piper(), {"tolerance": PIPER_TOLERANCE}),
        "Piper, changing lengths": lambda: (
            *inputs.piper(),
            {"tolerance": PIPER_TOLERANCE, **changing},
        ),
        "Kokoro, length checked": lambda: (
            *inputs.kokoro(),
            {"program": run_for_length, "tolerance": 0},
        ),
        "Kokoro, given its spectrum": partial(kokoro_given_spectrum, cache),
    }

    def make(name: str, scratch: Path) -> Case:
        model, feed, settings = rows[name]()
        return make_case(name, scratch, model, feed, **settings)

    return {name: partial(make, name) for name in rows}


def print_start_up(rows: Sequence[Row]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row.results if name != COPY))
    titles = " / ".join(TITLES[name] for name in names)
    print(
        f"\n| {titles} | Threads | Load and first job, ms | Error |\n| --- | ---: | ---: | ---: |"
    )
    for row in rows:
        results = [row.results.get(name) for name in names]
        times = " / ".join(f"{1e3 * r.start_up_seconds:.0f}" if r else "-" for r in results)
        errors = " / ".join(f"{r.error:.1g}" if r and r.error is not None else "-" for r in results)
        print(f"| {row.case.name} | {row.threads} | {times} | {errors} |")


def print_memory_rates(rows: Sequence[Row]) -> None:
    """A token reads the weights once, and the caches. They count at their size in the file, so the
    share can pass 100% where onnxrun stores float32 weights as halves, as it does Whisper's."""
    rows = [row for row in rows if row.case.weight_bytes and {OURS, COPY} <= row.results.keys()]
    if rows:
        print("\n| Decoding | Threads | Weights, MB | Memory, GB/s | Share | With the caches |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for row in rows:
        weights, total = row.case.weight_bytes, row.case.moved_bytes
        rate = total / (row.results[COPY].seconds * row.case.runs)
        shares = [f"{size / rate / row.results[OURS].seconds:.0%}" for size in (weights, total)]
        cells = [row.case.name, str(row.threads), f"{weights / 1e6:.0f}", f"{rate / 1e9:.1f}"]
        print_cells([*cells, *shares])


def summarize(rows: Sequence[Row]) -> None:
    print_start_up(rows)
    print_memory_rates(rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--cache", type=Path, default=inputs.CACHE, help="for exported models")
    options = parser.parse_args()
    run_benchmark(row_makers(options.cache), options, fresh_processes=True, summarize=summarize)


if __name__ == "__main__":
    main()
