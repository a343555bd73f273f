"""Writes one Llama model in the forms that language.py times: language_files.py MODEL FOLDER

MODEL is a name on the Hugging Face hub, or 1B for random weights in the shape of Llama 3.2 1B, with
SmolLM2's vocabulary. Forms that FOLDER already has are kept.
"""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "initializer_range": 0.02,
}


def save_checkpoint(name: str, folder: Path) -> None:
    transformers = import_module("transformers")
    transformers.set_seed(0)
    if name == "1B":
        name = SMALL
        config = transformers.AutoConfig.from_pretrained(name, **BILLION)
        model = transformers.AutoModelForCausalLM.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    model.bfloat16().save_pretrained(folder)


def run_module(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True)


def write_with_builder(checkpoint: Path, folder: Path) -> None:
    """The folder's name is the precision."""
    paths = "-i", checkpoint, "-o", folder, "-c", folder.parent / "cache"
    options = "-p", folder.name, "-e", "cpu", "--extra_options", "hf_token=false"
    run_module("onnxruntime_genai.models.builder", *paths, *options)


def write_with_optimum(checkpoint: Path, folder: Path) -> None:
    options = "--task", "text-generation-with-past", "--dtype", "fp32"
    run_module("optimum.exporters.onnx", "-m", checkpoint, *options, folder)


def write_openvino(checkpoint: Path, folder: Path) -> None:
    """Symmetric 4-bit weights throughout, which is OpenVINO's fastest form."""
    # OpenVINO's converter calls a function that PyTorch no longer exports.
    vars(import_module("torch.jit")).setdefault("trace", import_module("torch.jit._trace").trace)
    intel = import_module("optimum.intel")
    width = import_module("transformers").AutoConfig.from_pretrained(checkpoint).hidden_size
    weights = intel.OVWeightQuantizationConfig(
        bits=4, sym=True, ratio=1.0, all_layers=True, group_size=64 if width % 128 else 128
    )
    model = intel.OVModelForCausalLM.from_pretrained(
        checkpoint, export=True, compile=False, quantization_config=weights
    )
    model.save_pretrained(folder)


def write_gguf(checkpoint: Path, path: Path) -> None:
    """Q4_0 throughout, as `llama-quantize --pure` gives, and without a tokenizer."""
    gguf = import_module("gguf")
    config = import_module("transformers").AutoConfig.from_pretrained(checkpoint)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = import_module("safetensors.torch").load_file(checkpoint / "model.safetensors")
    for name, tensor in tensors.items():
        array, kind = tensor.float().numpy(), None
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and not halves
            halves = array.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if array.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q4_0
            array = gguf.quantize(array, kind)
        writer.add_tensor(names.get_name(name, [".weight"]), array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


FORMS = {
    "int4": write_with_builder,
    "int8": write_with_builder,
    "fp16": write_with_builder,
    "optimum": write_with_optimum,
    "openvino": write_openvino,
    "q4_0.gguf": write_gguf,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    options = parser.parse_args()
    checkpoint = options.folder / "checkpoint"
    if not checkpoint.exists():
        save_checkpoint(options.model, checkpoint)
    for form in options.forms:
        if not (options.folder / form).exists():
            FORMS[form](checkpoint, options.folder / form)


if __name__ == "__main__":
    main()
