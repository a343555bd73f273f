"""Decoder, onnxrun-generate and the C example."""

import json
import subprocess
import sys

import language_models as models
import numpy as np
import onnxrun
import pytest
from support import BUILD, ROOT, assert_same

TOKENS = np.random.default_rng(0).integers(models.VOCABULARY, size=models.CONTEXT).tolist()


def assert_follows(logits, tokens, form="grouped"):
    assert_same(logits, models.expected_logits(tokens, form), 1e-4, 1e-4)


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(models.expected_logits(tokens, "grouped").argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("form", models.FORMS)
def test_appending_and_rewinding(tmp_path, form):
    decoder = onnxrun.Decoder(models.save(tmp_path, form), threads=3)
    for kept, end in [(0, 5), (5, 6), (6, 1100), (1100, 1101), (700, 703), (0, 1), (1, 30)]:
        decoder.rewind(kept)
        assert_follows(decoder.append(TOKENS[kept:end]), TOKENS[:end], form)
        assert decoder.tokens == TOKENS[:end]


@pytest.mark.parametrize("form", ["grouped", "recurrent"])
def test_a_float16_cache(tmp_path, form):
    decoder = onnxrun.Decoder(models.save(tmp_path, form), threads=3, float16_kv_cache=True)
    for kept, end in [(0, 5), (5, 6), (6, 1100), (1100, 1101), (700, 703)]:
        decoder.rewind(kept)
        expected = models.expected_logits(TOKENS[:end], form, np.float16)
        assert_same(decoder.append(TOKENS[kept:end]), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("form", ["attention", "concat"])
def test_other_caches_cannot_be_kept_in_float16(tmp_path, form):
    with pytest.raises(onnxrun.InvalidInput, match="0.key.*only GroupQueryAttention"):
        onnxrun.Decoder(models.save(tmp_path, form), float16_kv_cache=True)


@pytest.mark.parametrize("form", ["grouped", "recurrent"])
def test_a_prompt_that_is_interrupted_between_chunks_leaves_no_trace(tmp_path, form, monkeypatch):
    decoder = onnxrun.Decoder(models.save(tmp_path, form))
    decoder.append(TOKENS[:4])
    step = decoder._step

    def step_and_stop(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(decoder, "_step", step_and_stop)
        decoder.append(TOKENS[100:800])
    assert len(decoder) == 4
    assert_follows(decoder.append(TOKENS[4:5]), TOKENS[:5], form)


def test_a_graph_that_takes_several_tokens_only_at_the_start(tmp_path, monkeypatch):
    decoder = onnxrun.Decoder(models.save(tmp_path, "grouped"))
    step = decoder._step

    def picky_step(tokens, past, wanted):
        if past and len(tokens) > 1:
            raise onnxrun.InvalidInput("shapes do not broadcast")
        return step(tokens, past, wanted)

    monkeypatch.setattr(decoder, "_step", picky_step)
    for kept, end in [(0, 600), (600, 603), (603, 700), (0, 3)]:
        decoder.rewind(kept)
        assert_follows(decoder.append(TOKENS[kept:end]), TOKENS[:end])


def test_mistakes_are_named_and_change_nothing(tmp_path):
    with pytest.raises(onnxrun.SystemFailure, match="neither genai_config.json nor config.json"):
        onnxrun.Decoder(tmp_path)
    decoder = onnxrun.Decoder(models.save(tmp_path, "grouped"))
    decoder.append([1, 2])
    for tokens, message in [
        ([], "at least one"),
        ([3, -1], "token -1 is out of range"),
        ([50], "token 50 is out of range"),
        (TOKENS[1:], "context of 1200"),
    ]:
        with pytest.raises(onnxrun.InvalidInput, match=message):
            decoder.append(tokens)
    with pytest.raises(onnxrun.InvalidArgument, match="3 cannot be kept"):
        decoder.rewind(3)
    assert_follows(decoder.append([3]), [1, 2, 3])
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(onnxrun.SystemFailure, match="model.onnx"):
        onnxrun.Decoder(tmp_path)


def test_generating_stops_at_an_end_token_and_at_a_full_context(tmp_path):
    answer = greedy([1, 2], 6)
    decoder = onnxrun.Decoder(models.save(tmp_path, "grouped", max_position_embeddings=7))
    assert list(decoder.generate([1, 2])) == answer
    decoder = onnxrun.Decoder(models.save(tmp_path, "grouped", eos_token_id=[answer[4]]))
    assert list(decoder.generate([1, 2])) == answer[: answer.index(answer[4])]


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, [0.1, 0.4, 0, 0.3, 0.2]),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7, 0]),
        ({"top_p": 0.75}, [0, 4 / 9, 0, 3 / 9, 2 / 9]),
    ],
)
def test_sampling_follows_the_distribution(tmp_path, monkeypatch, options, expected):
    decoder = onnxrun.Decoder(models.save(tmp_path, "grouped"))
    logits = np.float32([np.log(0.1), np.log(0.4), -np.inf, np.log(0.3), np.log(0.2)]) * 2
    monkeypatch.setattr(decoder, "append", lambda tokens: logits)
    drawn = list(decoder.generate([1], 1000, temperature=2, seed=0, **options))
    shares = np.bincount(drawn, minlength=5) / 1000
    assert shares == pytest.approx(expected, abs=0.05)
    assert (shares == 0).tolist() == [share == 0 for share in expected]


def generate(*arguments, status=0):
    line = [BUILD / "onnxrun-generate", *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def test_the_command(tmp_path):
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    models.save(tmp_path, "grouped")
    assert "tokenizer.json" in generate(tmp_path, "w1", status=1)
    tokenizer = Tokenizer(WordLevel({f"w{n}": n for n in range(models.VOCABULARY)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = (
        "{{ bos_token }} {{ messages[0].content }}{% if add_generation_prompt %} w9{% endif %}"
    )
    settings = {"bos_token": {"content": "w7"}, "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))

    def text(prompt):
        return " ".join(f"w{token}" for token in greedy(prompt, 5)) + "\n"

    assert generate(tmp_path, "w1 w2", "--max-tokens", 5) == text([7, 1, 2, 9])
    assert generate(tmp_path, "w1 w2", "--max-tokens", 5, "--raw") == " " + text([1, 2])
    assert "context of 1200" in generate(tmp_path, "w1 " * 1300, status=1)
    assert "negative" in generate(tmp_path, "w1", "--temperature", -1, status=2)
    (tmp_path / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    assert "unsafe" in generate(tmp_path, "w1", status=1)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    from onnxrun.generate import load_tokenizer

    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(onnxrun.Error, match="tokenizers is missing"):
        load_tokenizer(tmp_path)


def test_the_c_example(tmp_path):
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{BUILD}"]
    source, program = ROOT / "examples/generate.c", tmp_path / "generate"
    subprocess.run(["cc", *flags, source, f"-L{BUILD}", "-lonnxrun", "-o", program], check=True)
    line = [program, models.save(tmp_path, "grouped") / "model.onnx", "8", "6", "3", "1", "4"]
    assert list(map(int, subprocess.check_output(line).split())) == greedy([3, 1, 4], 6)
