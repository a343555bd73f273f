"""Builds a tiny random model of each family with onnxruntime-genai's builder, and decodes with it
beside ONNX Runtime: genai_builder.py FOLDER

It needs torch, transformers 5, onnx-ir and onnxruntime-genai. Files that FOLDER has are used again.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import onnxruntime_genai
import tokenizers
import torch
import transformers
from comparing import compare

sys.path.insert(0, str(Path(onnxruntime_genai.__file__).parent / "models"))
import builder  # noqa: E402

TOKENS = {"vocab_size": 128, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SMALL = TOKENS | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.15,
    "head_dim": 16,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LFM2 = SMALL | {"layer_types": ["conv", "full_attention"]}
QWEN35 = SMALL | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
VISION = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 64,
}
WHISPER = TOKENS | {"d_model": 64, "max_target_positions": 32, "decoder_start_token_id": 1}
WHISPER |= {"suppress_tokens": None, "begin_suppress_tokens": None, "init_std": 0.15}
for side in "encoder", "decoder":
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}

FAMILIES = {
    "LlamaForCausalLM": SMALL | {"tie_word_embeddings": True},
    "MistralForCausalLM": SMALL | {"sliding_window": 4},
    "Qwen3ForCausalLM": SMALL | {"tie_word_embeddings": True},
    "Gemma2ForCausalLM": SMALL | {"sliding_window": 4},
    "PhiForCausalLM": SMALL | {"num_attention_heads": 2, "head_dim": 32},
    "Phi3ForCausalLM": SMALL | {"original_max_position_embeddings": 8, "rope_scaling": LONG_ROPE},
    "GptOssForCausalLM": SMALL
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 4},
    "Lfm2ForCausalLM": LFM2 | {"block_multiple_of": 32},
    "Lfm2MoeForCausalLM": LFM2 | EXPERTS | {"num_dense_layers": 1},
    "Qwen3_5ForConditionalGeneration": {"text_config": QWEN35, "vision_config": VISION},
    "Qwen3_5MoeForConditionalGeneration": {
        "text_config": QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 64},
        "vision_config": VISION,
    },
    "WhisperForConditionalGeneration": WHISPER,
}
# The builder quantises gpt-oss only from its published checkpoint.
PRECISIONS = {"LlamaForCausalLM": ["int4", "int8", "fp16", "fp32"], "GptOssForCausalLM": ["fp32"]}


def save_checkpoint(family, folder):
    torch.manual_seed(0)
    kind = getattr(transformers, family)
    kind(kind.config_class(**FAMILIES[family])).save_pretrained(folder)
    words = tokenizers.models.WordLevel({str(number): number for number in range(128)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="2").save_pretrained(
        folder
    )
    if "Whisper" in family:
        transformers.WhisperFeatureExtractor().save_pretrained(folder)


def build(family, precision, folder):
    built, checkpoint = folder / f"{family}-{precision}", folder / family
    if not (built / "genai_config.json").exists():
        built.mkdir(parents=True, exist_ok=True)
        save_checkpoint(family, checkpoint)
        arguments = None, str(checkpoint), str(built), precision, "cpu", str(folder / "cache")
        with contextlib.redirect_stdout(io.StringIO()):
            builder.create_model(
                *arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"])
            )
    return built


def main(folder):
    passed = True
    for family in FAMILIES:
        for precision in PRECISIONS.get(family, ["int4", "fp32"]):
            built = build(family, precision, folder)
            decoder = json.loads((built / "genai_config.json").read_text())["model"]["decoder"]
            for path in sorted(built.glob("*.onnx")):
                # The float16 graph takes several tokens only as a first prompt.
                later = 1 if precision == "fp16" else 3
                lengths = [1] if path.stem == "encoder" else [7, 1, 1, later, 1, 1, 1, 1]
                passed &= compare(path, lengths, sizes={"kv_cache_dim": decoder["head_size"]})
    return passed


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
