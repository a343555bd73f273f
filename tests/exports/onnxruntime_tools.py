"""Exports tiny random models with optimum, puts them through ONNX Runtime's optimisers and
quantisers, and runs every file beside ONNX Runtime: onnxruntime_tools.py FOLDER

It needs tools/benchmark/requirements.txt. Files that FOLDER has are used again.
"""

import contextlib
import functools
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from comparing import compare
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_bnb4_quantizer
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.transformers.optimizer import optimize_model
from optimum.exporters.onnx import onnx_export_from_model

SMALL = {"vocab_size": 128, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 128, "initializer_range": 0.15, "attn_implementation": "eager"}
BART = {"vocab_size": 128, "d_model": 64, "init_std": 0.15, "attn_implementation": "eager"}
for side in "encoder", "decoder":
    BART |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
T5 = {"vocab_size": 128, "d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 4}
MOBILENET = {"image_size": 32, "depth_multiplier": 0.25, "initializer_range": 0.3}

# The configuration, optimum's task, and the optimiser's name for the family.
MODELS = {
    "BertModel": (SMALL, "feature-extraction", "bert"),
    "GPT2LMHeadModel": (SMALL, "text-generation-with-past", "gpt2"),
    "LlamaForCausalLM": (SMALL | {"num_key_value_heads": 2}, "text-generation-with-past", "gpt2"),
    "T5ForConditionalGeneration": (T5, "text2text-generation-with-past", "t5"),
    "BartForConditionalGeneration": (BART, "text2text-generation-with-past", "bart"),
    "ViTModel": (SMALL | {"image_size": 32}, "feature-extraction", "vit"),
    "MobileNetV2ForImageClassification": (MOBILENET, "image-classification", None),
}


class Pictures(quantization.CalibrationDataReader):
    def __init__(self):
        pixels = np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)
        self.feeds = iter([{"pixel_values": pixels}])

    def get_next(self):
        return next(self.feeds, None)


def static(source, target, **options):
    bytes_ = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantization.quantize_static(source, target, Pictures(), **bytes_ | options)


def dynamic(source, target):
    options = {"weight_type": QuantType.QUInt8, "extra_options": {"DefaultTensorType": 1}}
    quantization.quantize_dynamic(source, target, **options)


def weights_only(kind, *arguments, **options):
    def quantize(source, target):
        quantizer = kind(onnx.load(source), *arguments, **options)
        quantizer.process()
        quantizer.model.save_model_to_file(target)

    return quantize


def extended(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = target, 4
    onnxruntime.InferenceSession(source, options)


blocks = functools.partial(weights_only, nbits.MatMulNBitsQuantizer, block_size=32)
tables = functools.partial(blocks, op_types_to_quantize=("MatMul", "Gather"))
FOR_TEXT = {
    "rows": tables(quant_axes=(("MatMul", 0), ("Gather", 1))),
    "columns": tables(quant_axes=(("MatMul", 0), ("Gather", 0))),
    "qdq": blocks(quant_format=QuantFormat.QDQ),
    "hqq": blocks(algo_config=nbits.HQQWeightOnlyQuantConfig(32)),
    "fp4": weights_only(matmul_bnb4_quantizer.MatMulBnb4Quantizer, 0, 64),
    "nf4": weights_only(matmul_bnb4_quantizer.MatMulBnb4Quantizer, 1, 64),
}
WIDE = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt4}
FOR_PICTURES = {
    "qdq": static,
    "qoperator": functools.partial(static, quant_format=QuantFormat.QOperator),
    "wide": functools.partial(static, extra_options={"UseQDQContribOps": True}, **WIDE),
}


def apply(tool, name, source):
    """The tools fail on some of each other's files, and then write nothing."""
    target = source.with_suffix(f".{name}.onnx")
    with contextlib.suppress(Exception):
        tool(str(source), str(target))
    return target if target.exists() else source


def export(name, folder):
    settings, task, family = MODELS[name]
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings)).eval()
    onnx_export_from_model(model, folder, task=task, do_validation=False, opset=17)

    def fuse(source, target):
        optimize_model(source, family, 4, 64, opt_level=0).save_model_to_file(target)

    for path in list(folder.glob("*.onnx")):
        apply(dynamic, "dynamic", apply(fuse, "fused", path) if family else path)
        tools = FOR_PICTURES if "image_size" in settings else {} if "text2" in task else FOR_TEXT
        for suffix, tool in tools.items():
            apply(tool, suffix, path)
    for path in list(folder.glob("*.onnx")):
        apply(extended, "extended", path)


def main(folder):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    passed = True
    for name in MODELS:
        if not (folder / name).exists():
            export(name, folder / name)
        for path in sorted((folder / name).glob("*.onnx")):
            passed &= compare(path, [1 if "past" in path.name or "merged" in path.name else 6], 3)
    return passed


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
