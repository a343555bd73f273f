"""The contenders of language.py. Each has `append` and `rewind`, as onnxrun's Decoder does, and is
made from the model's folder, a number of threads, and the most tokens that it will hold."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

CHUNK = 512  # the most tokens in one step
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def token_inputs(tokens: list[int], past: int) -> dict[str, Any]:
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens))[None],
    }


class Genai:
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
    """ONNX Runtime, with its presents fed back by hand."""

    def __init__(self, folder: Path, threads: int, length: int) -> None:
        runtime = import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        # On the builder's float16 graph, it would reuse a buffer of the wrong shape, and fail.
        options.enable_mem_reuse = folder.name != "fp16"
        self.session = runtime.InferenceSession(folder / "model.onnx", options)
        self.names = [port.name for port in self.session.get_inputs()]
        config = folder / "genai_config.json"
        size = config.exists() and json.loads(config.read_text())["model"]["decoder"]["head_size"]
        self.caches = {
            port.name: np.zeros((1, port.shape[1], 0, size or port.shape[3]), TYPES[port.type])
            for port in self.session.get_inputs()
            if port.name.startswith("past")
        }
        self.length = 0

    def append(self, tokens: list[int]) -> Any:
        past, self.length = self.length, self.length + len(tokens)
        feed = self.caches | token_inputs(tokens, past)
        presents = [name.replace("past_key_values", "present") for name in self.caches]
        logits, *caches = self.session.run(["logits", *presents], {n: feed[n] for n in self.names})
        self.caches = dict(zip(self.caches, caches))
        return logits[0, -1]

    def rewind(self, length: int) -> None:
        self.caches = {name: cache[:, :, :length].copy() for name, cache in self.caches.items()}
        self.length = length


class LlamaCpp:
    def __init__(self, folder: Path, threads: int, length: int, flash: bool = True) -> None:
        self.library = library = import_module("llama_cpp")
        import_module("llama_cpp._logger").set_verbose(False)
        library.llama_backend_init()
        path = bytes(folder.parent / "q4_0.gguf")
        loading = library.llama_model_default_params()
        loading.load_mode = library.LLAMA_LOAD_MODE_NONE  # a mapping would count beside its copy
        model = library.llama_model_load_from_file(path, loading)
        self.words = library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))
        options = library.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = length, CHUNK, CHUNK
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash)
        self.context = library.llama_init_from_model(model, options)

    def append(self, tokens: list[int]) -> Any:
        library = self.library
        array = (library.llama_token * len(tokens))(*tokens)
        if library.llama_decode(self.context, library.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(library.llama_get_logits_ith(self.context, -1), [self.words])

    def rewind(self, length: int) -> None:
        self.library.llama_memory_seq_rm(self.library.llama_get_memory(self.context), 0, length, -1)


class OpenVino:
    """Its own stateful model. As in OpenVINO GenAI, only the last token gets logits."""

    def __init__(self, folder: Path, threads: int, length: int) -> None:
        self.library = library = import_module("openvino")
        core = library.Core()
        model = core.read_model(folder.parent / "openvino" / "openvino_model.xml")
        hidden = model.output("logits").node.input_value(0).node.input(0)
        last = library.opset13.slice(hidden.get_source_output(), [-1], [length], [1], [1])
        hidden.replace_source_output(last.output(0))
        model.validate_nodes_and_infer_types()
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        self.request = core.compile_model(model, "CPU", options).create_infer_request()
        self.length = 0

    def append(self, tokens: list[int]) -> Any:
        past, self.length = self.length, self.length + len(tokens)
        feed = token_inputs(tokens, past) | {"beam_idx": np.zeros(1, np.int32)}
        return self.request.infer(feed, share_inputs=True, share_outputs=True)[0][0, -1]

    def rewind(self, length: int) -> None:
        if length == 0:
            self.request.reset_state()
        elif length < self.length:
            for cache in self.request.query_state():
                cache.state = self.library.Tensor(cache.state.data[:, :, :length].copy())
        self.length = length


class PlainRead:
    """The ceiling of decoding: it only reads as many bytes as 4-bit weights and a float32 cache."""

    def __init__(self, folder: Path, threads: int, length: int) -> None:
        sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        heads = sizes["num_hidden_layers"] * sizes["num_key_value_heads"]
        self.token_words = 2 * heads * sizes["head_size"]
        self.weight_words = (folder.parent / "q4_0.gguf").stat().st_size // 4
        self.words = np.ones(self.weight_words + length * self.token_words, np.uint32)
        self.pool, self.threads, self.length = ThreadPoolExecutor(threads), threads, 0

    def append(self, tokens: list[int]) -> Any:
        self.length += len(tokens)
        held = self.words[: self.weight_words + self.length * self.token_words]
        own, *parts = np.array_split(held, self.threads)
        others = self.pool.map(np.max, parts)
        return np.array([own.max(), *others])

    def rewind(self, length: int) -> None:
        self.length = length


def onnxrun_decoder(folder: Path, threads: int, length: int, **options: bool) -> Any:
    return import_module("onnxrun").Decoder(folder, threads, **options)


CONTENDERS: dict[str, Callable[[Path, int, int], Any]] = {
    "onnxrun": onnxrun_decoder,
    "onnxrun, float16 cache": partial(onnxrun_decoder, float16_kv_cache=True),
    "genai": Genai,
    "genai, swapped": Genai,
    "ONNX Runtime": PlainLoop,
    "llama.cpp": LlamaCpp,
    "llama.cpp, no flash": partial(LlamaCpp, flash=False),
    "OpenVINO": OpenVino,
    "plain read": PlainRead,
}
