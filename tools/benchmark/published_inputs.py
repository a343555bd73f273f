"""The published models, and real inputs: a text, its phonemes, that speech, and a photograph."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from contenders import Array, Feed

TEXT = (
    "The ferry left the harbour at dawn, and by noon the island had come into view. Most of the "
    "passengers stayed on deck to watch the cliffs, where thousands of sea birds nest each spring. "
    "The captain said that the weather would hold until the evening, but nobody believed him. "
)
# Its first sentence, as a phonemiser spells it.
PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ æt dˈɔːn, ænd baɪ nˈuːn ðɪ ˈaɪlənd hæd kˈʌm ˌɪntʊ vjˈuː."  # noqa: RUF001
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnxrun"
MINILM = "Xenova/all-MiniLM-L6-v2"
EXPORTS = {
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "vit": ("google/vit-base-patch16-224", "image-classification"),
    "cross-encoder": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "detr": ("facebook/detr-resnet-50", "object-detection"),
}
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# Start, English, transcribe, no timestamps.
WHISPER_PROMPT = [50258, 50259, 50359, 50363]


def download(repository: str, file: str) -> Path:
    return Path(import_module("huggingface_hub").hf_hub_download(repository, file))


def exported(cache: Path, name: str) -> Path:
    folder = cache / name
    if not folder.exists():
        repository, task = EXPORTS[name]
        unfinished = cache / f"{name}.unfinished"
        command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        command += ["--opset", "18", "--model", repository, "--task", task, str(unfinished)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        unfinished.rename(folder)
    return folder


def tokenize(tokenizer_file: Path, length: int) -> Array:
    tokenizer = import_module("tokenizers").Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    return np.array([tokenizer.encode(TEXT * (1 + length // 40)).ids], np.int64)


def open_reference(model: Path) -> Any:
    """Inputs that come from another run are made by ONNX Runtime, so that all get the same."""
    library = import_module("onnxruntime")
    library.set_default_logger_severity(4)
    return library.InferenceSession(str(model), providers=["CPUExecutionProvider"])


def run_reference(model: Path, feed: Feed) -> Feed:
    session = open_reference(model)
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, feed)))


def sentence(repository: str, length: int) -> Feed:
    ids = tokenize(download(repository, "tokenizer.json"), length)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def photograph(folder: Path) -> Feed:
    """A cat, by Stefan van der Walt (CC0), prepared as the model asks."""
    processor = import_module("transformers").AutoImageProcessor.from_pretrained(
        folder, use_fast=False
    )
    pixels = processor(import_module("skimage.data").chelsea(), return_tensors="np")
    return {"pixel_values": np.ascontiguousarray(pixels["pixel_values"])}


def piper() -> tuple[Path, Feed]:
    numbers = json.loads(download(PIPER[0], PIPER[1] + ".json").read_bytes())["phoneme_id_map"]
    ids = np.array([[numbers[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]], np.int64)
    # The scales of the noise, the length, and the noise of the durations.
    scales = np.array([0, 1, 0], np.float32)
    return download(*PIPER), {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def kokoro() -> tuple[Path, Feed]:
    """In the neutral style of all zeros, which needs no voice file."""
    numbers = json.loads(download(KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    return download(KOKORO, "onnx/model.onnx"), {
        "input_ids": np.array([[numbers[symbol] for symbol in f"${PHONEMES}$"]], np.int64),
        "style": np.zeros((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def spectrogram() -> Feed:
    """Of Piper's speech, resampled from its rate to Whisper's."""
    speech = run_reference(*piper())["output"].ravel()
    speech = import_module("scipy.signal").resample_poly(speech, 16000, 22050)
    extract = import_module("transformers").WhisperFeatureExtractor()
    features = extract(speech, sampling_rate=16000, return_tensors="np")["input_features"]
    return {"input_features": np.ascontiguousarray(features)}


def empty_caches(parts: list[str], layers: int, heads: int) -> Feed:
    return {
        f"past_key_values.{layer}.{part}{side}": np.zeros((1, heads, 0, 64), np.float32)
        for layer in range(layers)
        for part in parts
        for side in ("key", "value")
    }


def gpt2_prompt(model: Path) -> Feed:
    ids = tokenize(model.with_name("tokenizer.json"), 48)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return feed | {"position_ids": np.arange(ids.size)[None]} | empty_caches([""], 6, 12)


def whisper_prompt(encoder: Path) -> Feed:
    return empty_caches(["decoder.", "encoder."], 4, 6) | {
        "input_ids": np.array([WHISPER_PROMPT], np.int64),
        "encoder_hidden_states": run_reference(encoder, spectrogram())["last_hidden_state"],
        "use_cache_branch": np.array([False]),
    }


def next_step(feed: Feed, outputs: Feed) -> Feed:
    """The inputs of a decoder for the likeliest next token."""
    feed = feed | {"input_ids": outputs["logits"][:, -1:].argmax(-1)}
    feed |= {
        name.replace("present", "past_key_values"): x
        for name, x in outputs.items()
        if name != "logits"
    }
    if "position_ids" in feed:
        feed["position_ids"] = feed["position_ids"][:, -1:] + 1
        feed["attention_mask"] = np.ones((1, feed["attention_mask"].size + 1), np.int64)
    return feed


def after_prompt(model: Path, prompt: Feed) -> Feed:
    return next_step(prompt, run_reference(model, prompt))
