"""Real jobs for packages that use ONNX Runtime. swap.py runs each in a process of its own:

    swap_jobs.py PACKAGE CACHE ANSWER_FILE

That pickles the job's answer, and then times the job once for each line of input. Nothing here
knows of onnxrun. A job sets its package up, and returns a function that does the work, from raw
input to final answer, with the package's defaults.
"""

import importlib.util
import json
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from published_inputs import MINILM, PHONEMES, PIPER, TEXT, download, exported

Work = Callable[[], Any]


@dataclass(frozen=True)
class Job:
    summary: str
    start: Callable[[Path], Work]  # is given a folder for what it makes once
    tolerance: float  # for each number of the answer; all else in it must be equal


JOBS: dict[str, Job] = {}


def job(package: str, summary: str, tolerance: float = 1e-4) -> Callable[[Any], Any]:
    return lambda start: JOBS.setdefault(package, Job(summary, start, tolerance))


def package_file(package: str, name: str) -> str:
    spec = importlib.util.find_spec(package)
    if not spec or not spec.origin:
        raise ModuleNotFoundError(f"No module named {package!r}")
    return str(Path(spec.origin).parent / name)


def passages(count: int) -> list[str]:
    """Of 8 to 100 words."""
    words = TEXT.split() * 4
    return [" ".join(words[index % 50 :][: 8 + index * 37 % 93]) for index in range(count)]


def photographs() -> list[str]:
    return [package_file("ultralytics", f"assets/{name}.jpg") for name in ("bus", "zidane")]


def piper_voice() -> Path:
    download(PIPER[0], PIPER[1] + ".json")
    return download(*PIPER)


def speak(voice: Any) -> Any:
    """Without noise, so that runs can be compared."""
    from piper import SynthesisConfig

    chunks = voice.synthesize(TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def speech(cache: Path) -> Any:
    """Piper's reading of the text, at 16 kHz, between seconds of silence."""
    path = cache / "speech.npy"
    if not path.exists():
        from piper import PiperVoice
        from scipy.signal import resample_poly

        samples = resample_poly(speak(PiperVoice.load(piper_voice())), 16000, 22050)
        np.save(path, np.pad(samples, 16000).astype(np.float32))
    return np.load(path)


@job("magika", "names the types of 100 files")
def magika(cache: Path) -> Work:
    from magika import Magika

    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:100]
    model = Magika()
    return lambda: [(str(r.output.label), r.score) for r in model.identify_paths(files)]


@job("fastembed", "embeds 384 passages with MiniLM, in two workers that it starts")
def fastembed(cache: Path) -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    folder = download(MINILM, "onnx/model.onnx").parents[1]
    for name in "config", "tokenizer", "tokenizer_config", "special_tokens_map":
        download(MINILM, f"{name}.json")
    model = TextEmbedding(MINILM, specific_model_path=str(folder), lazy_load=True)
    return lambda: np.array(list(model.embed(passages(384), batch_size=32, parallel=2)))


@job("sentence-transformers", "embeds 64 passages with MiniLM")
def sentence_transformers(cache: Path) -> Work:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        MINILM, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return lambda: model.encode(passages(64), normalize_embeddings=True)


@job("optimum", "continues a text by 32 tokens with DistilGPT2, with I/O binding")
def optimum(cache: Path) -> Work:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    folder = exported(cache, "distilgpt2")
    model = ORTModelForCausalLM.from_pretrained(folder, use_io_binding=True)
    prompt = AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
    settings = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(**prompt, **settings).tolist()


# Activations are rounded to 8 bits, where the slightest difference flips a code.
@job("flashrank", "ranks 32 passages with a quantised cross-encoder", tolerance=0.05)
def flashrank(cache: Path) -> Work:
    from flashrank import Ranker, RerankRequest

    # The package knows its models by name. This one is made the same way, with half the layers.
    name = "ms-marco-MiniLM-L-12-v2"
    model = cache / name / "flashrank-MiniLM-L-12-v2_Q.onnx"
    if not model.exists():
        from onnxruntime.quantization import quantize_dynamic

        shutil.copytree(exported(cache, "cross-encoder"), model.parent, dirs_exist_ok=True)
        quantize_dynamic(model.with_name("model.onnx"), model)
    ranker = Ranker(name, str(cache))

    def work() -> Any:
        texts = [{"id": index, "text": text} for index, text in enumerate(passages(32))]
        ranked = ranker.rerank(RerankRequest("Where do the birds nest?", texts))
        return [float(passage["score"]) for passage in sorted(ranked, key=lambda p: p["id"])]

    return work


# The flow and the vocoder magnify rounding a few hundred times, and the peak is then scaled to 1.
@job("piper-tts", "reads three sentences aloud", tolerance=5e-3)
def piper(cache: Path) -> Work:
    from piper import PiperVoice

    voice = PiperVoice.load(piper_voice())
    return lambda: speak(voice)


@job("silero-vad", "finds the speech in 17 seconds of sound, 32 ms at a time")
def silero_vad(cache: Path) -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    sound, model = torch.from_numpy(speech(cache)), load_silero_vad(onnx=True)
    return lambda: [(part["start"], part["end"]) for part in get_speech_timestamps(sound, model)]


@job("faster-whisper", "finds the speech in five minutes of sound")
def faster_whisper(cache: Path) -> Work:
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    sound, options = np.resize(speech(cache), 300 * 16000), VadOptions(min_silence_duration_ms=300)
    return lambda: [(part["start"], part["end"]) for part in get_speech_timestamps(sound, options)]


@job("ultralytics", "detects faces in two photographs with a YOLOv8n, at 640 pixels", 1e-2)
def ultralytics(cache: Path) -> Work:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(cache)}
    from ultralytics import YOLO

    model = YOLO(package_file("nudenet", "320n.onnx"), task="detect")  # it has trained weights
    settings = {"imgsz": 640, "conf": 0.05, "verbose": False}
    return lambda: [model(path, **settings)[0].boxes.data.numpy() for path in photographs()]


@job("nudenet", "checks two photographs")
def nudenet(cache: Path) -> Work:
    from nudenet import NudeDetector

    detector = NudeDetector()
    return lambda: [
        [(found["class"], found["score"], found["box"]) for found in detector.detect(path)]
        for path in photographs()
    ]


@job("rapidocr", "reads a scanned page")
def rapidocr(cache: Path) -> Work:
    from rapidocr import RapidOCR
    from skimage.data import page

    engine, scan = RapidOCR(), page()

    def work() -> Any:
        result = engine(scan)
        return result.txts, result.scores, result.boxes

    return work


@job("ddddocr", "reads ten pictures of words")
def ddddocr(cache: Path) -> Work:
    from ddddocr import DdddOcr
    from PIL import Image, ImageDraw

    words = TEXT.split()[:10]
    pictures = [Image.new("RGB", (40 + 20 * len(word), 60), "white") for word in words]
    for picture, word in zip(pictures, words):
        ImageDraw.Draw(picture).text((15, 8), word, "black", font_size=36)
    reader = DdddOcr(show_ad=False)
    return lambda: [reader.classification(picture) for picture in pictures]


@job("sherpa-onnx", "reads a sentence aloud, from C++", tolerance=5e-3)
def sherpa_onnx(cache: Path) -> Work:
    import sherpa_onnx as sherpa

    model, tokens = cache / "sherpa-voice.onnx", cache / "sherpa-tokens.txt"
    if not tokens.exists():  # Piper's voice, with its settings where this package reads them
        import onnx

        about = json.loads(download(PIPER[0], PIPER[1] + ".json").read_bytes())
        proto = onnx.load(download(*PIPER))
        fixed = {"model_type": "vits", "comment": "piper", "language": "English", "n_speakers": "1"}
        own = {"voice": about["espeak"]["voice"], "sample_rate": str(about["audio"]["sample_rate"])}
        onnx.helper.set_model_props(proto, fixed | own | {"has_espeak": "1"})
        onnx.save(proto, model)
        lines = [f"{symbol} {ids[0]}\n" for symbol, ids in about["phoneme_id_map"].items()]
        tokens.write_text("".join(lines), "utf-8")
    voice = sherpa.OfflineTtsVitsModelConfig(
        model=str(model), tokens=str(tokens), noise_scale=0, noise_scale_w=0
    )
    speaker = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=voice)))
    request = sherpa.GenerationConfig()
    request.phoneme_codepoints = [list(map(ord, PHONEMES))]
    return lambda: np.array(speaker.generate(TEXT, request).samples)


@job("onnxruntime-genai", "counts on for 48 tokens with SmolLM2-135M in 4 bits, from C++")
def onnxruntime_genai(cache: Path) -> Work:
    import onnxruntime_genai as genai

    folder = cache / "smollm2-int4"
    if not (folder / "genai_config.json").exists():
        # The package's model builder needs a newer transformers than Optimum allows.
        tools = cache / "genai-builder"
        if not (tools / "transformers").exists():
            install = ["pip", "install", "--no-compile", "--target", str(tools)]
            subprocess.run(
                [sys.executable, "-m", *install, "transformers==5.27.1", "onnx-ir"], check=True
            )
        build = ["onnxruntime_genai.models.builder", "-m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
        build += ["-o", str(folder), "-c", str(tools / "downloads"), "-p", "int4", "-e", "cpu"]
        build += ["--extra_options", "hf_token=false"]
        subprocess.run(
            [sys.executable, "-m", *build], check=True, env=os.environ | {"PYTHONPATH": str(tools)}
        )
    model = genai.Model(str(folder))
    # In counting, each next token wins by more than the rounding of 4-bit products.
    prompt = genai.Tokenizer(model).encode(", ".join(map(str, range(1, 21))))
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=len(prompt) + 48, do_sample=False)

    def work() -> Any:
        generator = genai.Generator(model, settings)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0)

    return work


def main() -> None:
    package, cache, answer_file = sys.argv[1:]
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # packages print
    work = JOBS[package].start(Path(cache))
    Path(answer_file).write_bytes(pickle.dumps(work()))
    print("ready", file=replies)
    for _ in sys.stdin:
        start = time.perf_counter()
        work()
        print(time.perf_counter() - start, file=replies)


if __name__ == "__main__":
    main()
