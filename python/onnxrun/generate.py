"""The command onnxrun-generate: streams a language model's answer to a prompt."""

import argparse
import datetime
import json
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from onnxrun._decoder import Decoder, read_settings
from onnxrun._errors import Error, InvalidModel, SystemFailure


def import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise SystemFailure(f"{package} is missing: pip install 'onnxrun[generate]'") from None


def load_tokenizer(folder: Path) -> Any:
    tokenizers = import_extra("tokenizers")
    path = folder / "tokenizer.json"
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InvalidModel(f"{path}: {error}") from None
    # A prompt that is too long must be refused, not cut.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def find_template(folder: Path, settings: dict[str, Any]) -> str | None:
    path = folder / "chat_template.jinja"
    template = path.read_text("utf-8-sig") if path.exists() else settings.get("chat_template")
    if isinstance(template, list):
        return next((item["template"] for item in template if item["name"] == "default"), None)
    return template


def render(template: str, settings: dict[str, Any], prompt: str) -> str:
    """With the names that templates written for transformers expect. A template comes with the
    model, and so runs in a sandbox."""
    jinja2, sandbox = import_extra("jinja2"), import_extra("jinja2.sandbox")

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    special_tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    try:
        return str(
            environment.from_string(template).render(
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                raise_exception=refuse,
                strftime_now=datetime.datetime.now().strftime,
                **special_tokens,
            )
        )
    except jinja2.TemplateError as error:
        raise InvalidModel(f"the chat template fails: {error}") from None


def answer(options: argparse.Namespace) -> None:
    folder = options.folder
    decoder = Decoder(
        folder,
        options.threads,
        cache_folder=options.cache,
        float16_kv_cache=options.float16_kv_cache,
    )
    tokenizer = load_tokenizer(folder)
    settings = read_settings(folder / "tokenizer_config.json")
    template = None if options.raw else find_template(folder, settings)
    text = render(template, settings, options.prompt) if template else options.prompt
    prompt = tokenizer.encode(text, add_special_tokens=not template).ids
    # A token may be a part of a character, or carry a space only after another token.
    stream = import_extra("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
    if prompt and not template:
        stream.step(tokenizer, prompt[-1])
    sampling = options.temperature, options.top_k, options.top_p, options.seed
    for token in decoder.generate(prompt, options.max_tokens, *sampling):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


def main() -> int:
    parser = argparse.ArgumentParser(prog="onnxrun-generate", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="written by onnxruntime-genai's builder, or by optimum")
    add("prompt")
    add("--max-tokens", type=int, metavar="N", help="default: up to the end of the answer")
    add("--temperature", type=float, default=0.0, metavar="T", help="default: 0, which is greedy")
    add("--top-k", type=int, default=0, metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=float, default=1.0, metavar="P", help="or from those that add up to P")
    add("--seed", type=int, metavar="N", help="for repeatable sampling")
    add("--threads", type=int, default=0, metavar="N", help="default: one for each core")
    add("--cache", type=Path, metavar="FOLDER", help="keep the prepared model there, and map it")
    add("--float16-kv-cache", action="store_true", help="round keys and values, which halves them")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    options = parser.parse_args()
    if min(options.max_tokens or 0, options.top_k, options.seed or 0, options.threads) < 0:
        parser.error("a count or a seed cannot be negative")
    if not (options.temperature >= 0 and 0 < options.top_p <= 1):
        parser.error("the temperature cannot be negative, and P must be above 0 and at most 1")
    try:
        options.prompt.encode()
    except UnicodeError:
        parser.error("the prompt is not valid text in this locale")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    try:
        answer(options)
    except (Error, OSError, UnicodeError) as error:
        print(f"onnxrun-generate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
