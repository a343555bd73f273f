"""A tiny language model, in each way that exporters spell its KV cache, and the same in NumPy."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper
from support import f32, i64, make_model, node, random

VOCABULARY, HEADS, KEY_HEADS, HEAD_SIZE, CONTEXT = 50, 4, 2, 8, 1200
WIDTH = HEADS * HEAD_SIZE
FORMS = ["grouped", "attention", "concat", "recurrent"]
WEIGHTS = {
    "table": random(VOCABULARY, WIDTH),
    "wq": random(WIDTH, WIDTH) / 6,
    "wk": random(WIDTH, KEY_HEADS * HEAD_SIZE) / 6,
    "wv": random(WIDTH, KEY_HEADS * HEAD_SIZE, seed=1) / 6,
    "head": random(WIDTH, VOCABULARY),
}
PASTS, PRESENTS = "past_key_values.0.key past_key_values.0.value", "present.0.key present.0.value"


def expected_logits(tokens, form, cache_type=np.float64):
    x = WEIGHTS["table"][tokens].astype(np.float64)
    q = (x[-1] @ WEIGHTS["wq"]).reshape(KEY_HEADS, -1, HEAD_SIZE)
    k, v = ((x @ WEIGHTS[name]).reshape(-1, KEY_HEADS, HEAD_SIZE) for name in ("wk", "wv"))
    k, v = k.astype(cache_type), v.astype(cache_type)
    weights = np.exp(np.einsum("hgd,thd->hgt", q, k) / HEAD_SIZE**0.5)
    mixed = np.einsum("hgt,thd->hgd", weights / weights.sum(-1, keepdims=True), v).ravel()
    return f32((mixed + (x.max(0).clip(0) if form == "recurrent" else 0)) @ WEIGHTS["head"])


def grouped():
    return [
        node("ReduceSum", "attention_mask one", "counts"),
        node("Sub", "counts one", "last"),
        node("Cast", "last", "last_keys", to=TensorProto.INT32),
        node("Shape", "attention_mask", "length", start=1),
        node("Cast", "length", "total", to=TensorProto.INT32),
        node(
            "com.microsoft.GroupQueryAttention",
            f"q k v {PASTS} last_keys total",
            f"mixed {PRESENTS}",
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
        ),
    ]


def attention():
    heads = {"q_num_heads": HEADS, "kv_num_heads": KEY_HEADS}
    return [node("Attention", f"q k v _ {PASTS}", f"mixed {PRESENTS}", is_causal=1, **heads)]


def concat():
    """As optimum has it, with the heads repeated. Only the last query's result is right."""
    nodes = []
    for name in "qkv":
        nodes += [
            node("Reshape", f"{name} split", f"{name}_split"),
            node("Transpose", f"{name}_split", f"{name}_heads", perm=[0, 2, 1, 3]),
        ]
    for name, past, present in zip("kv", PASTS.split(), PRESENTS.split()):
        nodes.append(node("Concat", f"{past} {name}_heads", present, axis=-2))
    for name, present in zip("kv", PRESENTS.split()):
        nodes += [
            node("Unsqueeze", f"{present} two", f"{name}_single"),
            node("Expand", f"{name}_single group", f"{name}_repeated"),
            node("Reshape", f"{name}_repeated repeated", f"{name}_all"),
        ]
    return [
        *nodes,
        node("Transpose", "k_all", "k_columns", perm=[0, 1, 3, 2]),
        node("MatMul", "q_heads k_columns", "products"),
        node("Mul", "products scale", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v_all", "by_head"),
        node("Transpose", "by_head", "by_token", perm=[0, 2, 1, 3]),
        node("Reshape", "by_token joined", "mixed"),
    ]


def build(form):
    def tensor(element, *shape):
        return helper.make_tensor_type_proto(element, shape)

    cache = tensor(TensorProto.FLOAT, "batch", KEY_HEADS, "past", HEAD_SIZE)
    inputs = {
        "input_ids": tensor(TensorProto.INT64, "batch", "tokens"),
        "attention_mask": tensor(TensorProto.INT64, "batch", "total"),
    } | dict.fromkeys(PASTS.split(), cache)
    outputs = f"logits {PRESENTS}"
    nodes = [node("Gather", "table input_ids", "x")]
    nodes += [node("MatMul", f"x w{name}", name) for name in "qkv"]
    nodes += {"attention": attention, "concat": concat}.get(form, grouped)()
    if form == "recurrent":  # it also has state of a fixed size
        inputs["past.0.peak"] = tensor(TensorProto.FLOAT, "batch", 1, WIDTH)
        outputs += " present.0.peak"
        nodes += [
            node("ReduceMax", "x one", "peak"),
            node("Max", "peak past.0.peak", "present.0.peak"),
            node("Add", "mixed present.0.peak", "hybrid"),
        ]
    nodes.append(node("MatMul", ["hybrid" if form == "recurrent" else "mixed", "head"], "logits"))
    constants = WEIGHTS | {
        "one": i64([1]),
        "two": i64([2]),
        "split": i64([0, 0, -1, HEAD_SIZE]),
        "group": i64([1, 1, HEADS // KEY_HEADS, 1, 1]),
        "repeated": i64([0, HEADS, -1, HEAD_SIZE]),
        "joined": i64([0, 0, WIDTH]),
        "scale": f32(HEAD_SIZE**-0.5),
    }
    return make_model(nodes, inputs, outputs, constants, opset=23)


def save(folder, form, **settings):
    onnx.save(build(form), folder / "model.onnx")
    settings = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT} | settings
    (folder / "config.json").write_text(json.dumps(settings))
    return folder
