"""Decoder: a language model, with its KV cache kept inside the session."""

import json
import operator
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxrun._errors import InvalidArgument, InvalidInput, InvalidModel, SystemFailure, Unsupported
from onnxrun._session import InferenceSession
from onnxrun._thread_pool import ThreadPool
from onnxrun._values import DTYPES

_NO_AXIS = -1
_CACHE_AXIS = 2  # of [batch, head, position, feature]
_FED_INPUTS = {"input_ids", "attention_mask", "position_ids"}

# A prompt goes in chunks, which bounds the memory of the intermediate values.
_CHUNK = 256
# Up to this many tokens get logits that nobody reads. For more, it is cheaper to read the weights a
# second time, for the last token alone.
_FEW_TOKENS = 16


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON object, which is empty if there is no such file."""
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
    except OSError as error:
        raise SystemFailure(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidModel(f"{path} is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise InvalidModel(f"{path} does not hold a JSON object")
    return settings


class _Description(NamedTuple):
    """What a folder says about its model, beyond the graph."""

    file: Path
    vocabulary_size: int
    context_length: int
    end_tokens: list[int]
    head_size: int | None
    window: int | None


def _describe(folder: Path) -> _Description:
    """onnxruntime-genai's builder writes genai_config.json, and optimum writes config.json."""
    if not folder.is_dir():
        raise SystemFailure(f"{folder} is not a folder")
    path = folder / "genai_config.json"
    if path.exists():
        model = read_settings(path).get("model", {})
    else:
        path = folder / "config.json"
        if not path.exists():
            raise SystemFailure(f"{folder} has neither genai_config.json nor config.json")
        model = read_settings(path) | read_settings(folder / "generation_config.json")
    decoder = model.get("decoder", {})
    file = folder / decoder.get("filename", "model.onnx")
    nested = folder / "onnx" / file.name
    lengths = ("context_length", "max_position_embeddings", "n_positions")
    context_length = next((model[key] for key in lengths if key in model), None)
    if not isinstance(model.get("vocab_size"), int) or not isinstance(context_length, int):
        raise InvalidModel(f"{path} must give vocab_size, and one of {', '.join(lengths)}")
    ends = model.get("eos_token_id")
    return _Description(
        nested if nested.exists() and not file.exists() else file,
        model["vocab_size"],
        context_length,
        [ends] if isinstance(ends, int) else list(ends or ()),
        decoder.get("head_size"),
        decoder.get("sliding_window", {}).get("window_size"),
    )


class _State(NamedTuple):
    """The arguments of keep_state."""

    input: int
    output: int
    axis: int
    initial: NDArray[Any]


def _start_state(
    name: str, declared: list[int | str | None], description: _Description
) -> tuple[int, list[int]]:
    """The axis along which a past input grows, and its shape before the first token."""
    axis, shape = _NO_AXIS, []
    for index, dimension in enumerate(declared):
        size: int | None
        if isinstance(dimension, int):
            size = dimension
        elif index == 0:
            size = 1
        elif dimension == "past_sliding_length":
            # With room to spare, it takes tokens in place, and only now and then drops some.
            size = description.window and description.window + description.window // 4
        elif index == _CACHE_AXIS:
            axis, size = index, 0
        else:
            size = description.head_size if index == _CACHE_AXIS + 1 else None
        if size is None:
            raise Unsupported(f"the size of axis {index} of input {name!r} is not known")
        shape.append(size)
    return axis, shape


class Decoder:
    """A decoder-only language model from onnxruntime-genai's builder or optimum, and its tokens.

    A call that fails, or is interrupted, leaves the tokens as they were. Calls from several threads
    take turns.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        threads: int | ThreadPool = 0,
        *,
        cache_folder: str | os.PathLike[str] | None = None,
        cache_limit: int = 0,
        float16_kv_cache: bool = False,
    ) -> None:
        description = _describe(Path(folder))
        self.vocabulary_size = description.vocabulary_size
        self.context_length = description.context_length
        self.end_tokens = description.end_tokens
        self._session = session = InferenceSession(
            description.file, threads=threads, cache_folder=cache_folder, cache_limit=cache_limit
        )
        self._ports = {port[0]: port for port in session._inputs if port[0] in _FED_INPUTS}
        outputs = session._output_indices
        if "input_ids" not in self._ports or "logits" not in outputs:
            raise Unsupported(f"{description.file} needs an input input_ids and an output logits")
        self._logits = outputs["logits"]
        self._states = []
        for index, (name, _, element, _, _, declared, _, has_default) in enumerate(session._inputs):
            present = re.sub("^past(_key_values)?", "present", name)
            if present != name and present in outputs and declared:
                axis, shape = _start_state(name, declared, description)
                initial = np.zeros(shape, DTYPES[element])
                if float16_kv_cache and axis == _CACHE_AXIS and initial.dtype == np.float32:
                    initial = initial.astype(np.float16)
                self._states.append(_State(index, outputs[present], axis, initial))
            elif name not in _FED_INPUTS and not has_default:
                raise Unsupported(f"{description.file} has an input {name!r}, which is no cache")
        if not self._states:
            raise Unsupported(f"{description.file} has no past inputs: export it with a KV cache")
        self._lock = threading.RLock()
        self._tokens: list[int] = []
        # How many of the tokens the state stands for. After an interruption, it may hold more.
        self._cached = 0
        self._may_hold_more = False
        # The builder's graphs without GroupQueryAttention refuse several tokens after a past.
        self._takes_chunks = True
        self._restart()

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def tokens(self) -> list[int]:
        return list(self._tokens)

    def append(self, token_ids: Iterable[int]) -> NDArray[np.float32]:
        """Adds the tokens, and returns the logits that follow the last."""
        with self._lock:
            added = self._check(token_ids)
            try:
                logits = self._read(added)
            except InvalidInput:
                if not self._takes_chunks:
                    raise
                self._takes_chunks = False
                try:
                    logits = self._read(added)
                except InvalidInput:
                    self._takes_chunks = True
                    raise
            # A view would keep the other positions' logits alive.
            last = logits[0, -1].astype(np.float32, copy=logits.shape[1] > 1)
            self._tokens += added
            self._cached, self._may_hold_more = len(self._tokens), False
            return last

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        with self._lock:
            if not 0 <= operator.index(length) <= len(self):
                raise InvalidArgument(f"there are {len(self)} tokens, so {length} cannot be kept")
            if length < self._cached:
                self._may_hold_more, self._cached = True, length
            del self._tokens[length:]

    def generate(
        self,
        token_ids: Iterable[int],
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Appends the tokens, and yields those that follow, up to an end token or a full context.

        Each is appended when the next is asked for. A temperature of 0 takes the likeliest.
        """
        if not (temperature >= 0 and top_k >= 0 and 0 < top_p <= 1 and (max_tokens or 0) >= 0):
            raise InvalidArgument(
                "temperature, top_k and max_tokens cannot be negative, and top_p is in (0, 1]"
            )
        random = np.random.default_rng(seed)
        logits = self.append(token_ids)
        room = self.context_length - len(self) + 1
        count = room if max_tokens is None else min(max_tokens, room)
        for index in range(count):
            token = _sample(logits, temperature, top_k, top_p, random)
            if token in self.end_tokens:
                return
            yield token
            if index + 1 < count:
                logits = self.append([token])

    def cancel(self) -> None:
        """Makes the step that another thread has in progress raise Cancelled."""
        self._session.cancel()

    def _check(self, token_ids: Iterable[int]) -> list[int]:
        tokens = [operator.index(token) for token in token_ids]
        if not tokens:
            raise InvalidInput("there must be at least one token to append")
        for token in (min(tokens), max(tokens)):
            if not 0 <= token < self.vocabulary_size:
                raise InvalidInput(
                    f"token {token} is out of range: the vocabulary has {self.vocabulary_size}"
                )
        if len(self) + len(tokens) > self.context_length:
            raise InvalidInput(
                f"{len(self)} tokens and {len(tokens)} more do not fit the model's context of "
                f"{self.context_length}"
            )
        return tokens

    def _read(self, added: list[int]) -> Any:
        """Brings the state up to the tokens and those added, and returns the last step's logits."""
        if self._may_hold_more:
            self._cut_state()
        self._may_hold_more = True
        if not self._takes_chunks and len(self) + len(added) - self._cached > _FEW_TOKENS:
            self._restart()
        start = self._cached
        pending = self._tokens[start:] + added
        size = _CHUNK if self._takes_chunks else 1 if start else len(pending)
        quiet = len(pending) - 1 if len(pending) > min(_FEW_TOKENS, size) else 0
        for first in range(0, quiet, size):
            self._step(pending[first : min(first + size, quiet)], start + first, [])
        return self._step(pending[quiet:], start + quiet, [self._logits])[0]

    def _restart(self) -> None:
        self._cached = 0
        for state in self._states:
            self._session._native.keep_state(*state)

    def _cut_state(self) -> None:
        """Recurrent state and sliding caches cannot go back, so those start again from nothing."""
        if any(state.axis == _NO_AXIS for state in self._states):
            self._restart()
        else:
            self._session._native.rewind(self._cached)

    def _step(self, tokens: list[int], past: int, wanted: list[int]) -> list[Any]:
        total = past + len(tokens)
        feed = {}
        for name, (_, _, element, _, _, shape, _, _) in self._ports.items():
            if name == "input_ids":
                feed[name] = np.array([tokens], DTYPES[element])
            elif name == "attention_mask":
                feed[name] = np.ones((1, total), DTYPES[element])
            else:
                feed[name] = np.arange(past, total, dtype=DTYPES[element])[None]
                if shape and len(shape) == 3:  # time, height and width, which are the same in text
                    feed[name] = np.stack([feed[name]] * 3)
        return self._session._native.run(wanted, feed, self) or []


def _sample(
    logits: NDArray[np.float32],
    temperature: float,
    top_k: int,
    top_p: float,
    random: np.random.Generator,
) -> int:
    if temperature == 0:
        return int(logits.argmax())
    tokens = np.arange(len(logits))
    if 0 < top_k < len(logits):
        tokens = np.argpartition(logits, -top_k)[-top_k:]
    if top_p < 1:
        tokens = tokens[np.argsort(-logits[tokens])]
    totals = np.cumsum(np.exp((logits[tokens].astype(np.float64) - logits.max()) / temperature))
    kept = totals[np.searchsorted(totals, top_p * totals[-1])]
    return int(tokens[np.searchsorted(totals, random.random() * kept, side="right")])
