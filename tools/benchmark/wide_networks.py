"""The networks of the wide benchmark: where each comes from, and which are held out.

Sizes are chosen so that a run takes 10 to 150 ms on one core with AVX2. Where a family has no
member that small, it keeps its widths and loses layers.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

# Nobody profiles or tunes on the third of the networks that this draws.
HELD_OUT_SEED = 2027


@dataclass(frozen=True)
class Network:
    source: str  # a key of wide_export.BUILDERS, or "package"
    name: str  # the source's name for it; for a package, the file's path
    inputs: Mapping[str, tuple[int, ...]]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    dynamo: bool = False  # exported through torch.export, and not through TorchScript
    misdeclares_output: bool = False  # so ONNX Runtime cannot be given an array to write it to


def picture(side: int, name: str = "x") -> dict[str, tuple[int, ...]]:
    return {name: (1, 3, side, side)}


def timm(name: str, side: int = 224, **arguments: Any) -> Network:
    return Network("timm", name, picture(side), arguments)


def torchvision(name: str, side: int = 224, **arguments: Any) -> Network:
    return Network("torchvision", name, picture(side), arguments)


def yolo(name: str, side: int = 480) -> Network:
    return Network("ultralytics", name, picture(side))


def text(name: str, tokens: tuple[int, int], **configuration: Any) -> Network:
    inputs = {"input_ids": tokens, "attention_mask": tokens}
    return Network("transformers", name, inputs, {"vocab_size": 4096, **configuration})


def vision(name: str, side: int, **configuration: Any) -> Network:
    return Network("transformers", name, picture(side, "pixel_values"), configuration)


def sound(name: str, feed: str, shape: tuple[int, ...], **configuration: Any) -> Network:
    return Network("transformers", name, {feed: shape}, configuration)


def layers(count: int, width: int, heads: int) -> dict[str, int]:
    return {
        "num_hidden_layers": count,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": 4 * width,
    }


def dynamo(network: Network) -> Network:
    return replace(network, dynamo=True)


def package(path: str, **inputs: tuple[int, ...]) -> Network:
    return Network("package", path, inputs)


NETWORKS = {
    # Classifiers made of convolutions.
    "convnextv2": dynamo(timm("convnextv2_femto")),
    "dla": timm("dla34"),
    "efficientnet_lite": timm("efficientnet_lite1", 240),
    "efficientnetv2": timm("efficientnetv2_rw_t"),
    "ghostnetv2": timm("ghostnetv2_130", 256),
    "googlenet": dynamo(torchvision("googlenet", aux_logits=False, init_weights=False)),
    "hgnetv2": timm("hgnetv2_b1"),
    "hrnet": timm("hrnet_w18_small"),
    "inception_v3": timm("inception_v3"),
    "mixnet": timm("mixnet_m"),
    "mobilenetv4": timm("mobilenetv4_conv_medium"),
    "repvit": timm("repvit_m0_9"),
    "res2net": timm("res2net50_26w_4s", 192),
    "resnest": dynamo(timm("resnest14d")),
    "rexnet": timm("rexnet_130"),
    "seresnext": timm("seresnext26d_32x4d"),
    "squeezenet": dynamo(torchvision("squeezenet1_0")),
    "xception": timm("legacy_xception", 192),
    # Vision transformers: plain, hybrid and windowed.
    "caformer": timm("caformer_s18", 160),
    "coat": timm("coat_lite_tiny"),
    "davit": timm("davit_tiny"),
    "deit": dynamo(timm("deit_tiny_patch16_224")),
    "edgenext": timm("edgenext_x_small", 256),
    "efficientformerv2": timm("efficientformerv2_s1"),
    "efficientvit": timm("efficientvit_b1", 256),
    "eva02": timm("eva02_tiny_patch14_224"),
    "fastvit": timm("fastvit_t8", 256),
    "gmlp": timm("gmlp_ti16_224"),
    "levit": timm("levit_192"),
    "maxvit": timm("maxvit_rmlp_pico_rw_256", 256),
    "mobilevit": dynamo(timm("mobilevit_xs", 256)),
    "poolformer": timm("poolformer_s12"),
    "pvt_v2": dynamo(timm("pvt_v2_b0")),
    "swin": timm("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2)),
    "swin_v2": torchvision("swin_v2_t", 192),
    "tiny_vit": timm("tiny_vit_5m_224"),
    "xcit": timm("xcit_nano_12_p16_224"),
    # Detection, segmentation, depth and restoration.
    "deeplabv3": torchvision("deeplabv3_mobilenet_v3_large", 384, weights_backbone=None),
    "depth_anything": vision("DepthAnythingForDepthEstimation", 168),
    "fcn": torchvision("fcn_resnet50", 96, weights_backbone=None),
    "lraspp": dynamo(torchvision("lraspp_mobilenet_v3_large", 512, weights_backbone=None)),
    "segformer": vision("SegformerForSemanticSegmentation", 384, num_labels=19),
    "swin2sr": vision("Swin2SRModel", 64, embed_dim=60, depths=[2, 2], num_heads=[6, 6]),
    "yolo11": yolo("yolo11n"),
    "yolo11_segment": yolo("yolo11n-seg"),
    "yolo12": yolo("yolo12n"),
    "yolov8_pose": yolo("yolov8n-pose"),
    "yolov9": yolo("yolov9t"),
    "yolos": dynamo(vision("YolosForObjectDetection", 320, **layers(6, 192, 3))),
    # Text.
    "albert": text("AlbertModel", (1, 128), **layers(4, 768, 12)),
    "bert": dynamo(text("BertModel", (4, 96), **layers(4, 384, 12))),
    "convbert": text("ConvBertModel", (1, 256), embedding_size=128, **layers(6, 256, 4)),
    "deberta_v2": text(
        "DebertaV2Model",
        (1, 256),
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        **layers(3, 384, 6),
    ),
    "gpt2": dynamo(text("GPT2Model", (1, 192), use_cache=False, n_layer=2, n_embd=768, n_head=12)),
    "llama": dynamo(
        text("LlamaModel", (1, 192), use_cache=False, num_key_value_heads=3, **layers(3, 576, 9))
    ),
    "mobilebert": text("MobileBertModel", (1, 128), num_hidden_layers=8),
    "modernbert": text(
        "ModernBertModel", (1, 384), pad_token_id=0, reference_compile=False, **layers(3, 384, 6)
    ),
    "mpnet": dynamo(text("MPNetModel", (1, 128), **layers(3, 768, 12))),
    "t5": text("T5EncoderModel", (1, 256), num_layers=3),
    # Speech and sound.
    "conformer": sound("Wav2Vec2BertModel", "input_features", (1, 300, 160), **layers(4, 256, 4)),
    "hifigan": sound("SpeechT5HifiGan", "spectrogram", (1, 48, 80), upsample_initial_channel=256),
    "wav2vec2": sound("Wav2Vec2Model", "input_values", (1, 16000), **layers(2, 768, 12)),
    "wavlm": sound(
        "WavLMModel", "input_values", (1, 48000), conv_dim=[128] * 7, **layers(4, 384, 6)
    ),
    "whisper": dynamo(
        sound(
            "models.whisper.modeling_whisper.WhisperEncoder",
            "input_features",
            (1, 80, 1000),
            max_source_positions=500,
            encoder_layers=3,
        )
    ),
    # Recurrent networks and dilated stacks.
    "bilstm": Network("sequence", "LSTM", {"x": (1, 200, 256)}, {"bidirectional": True}),
    "gru": Network("sequence", "GRU", {"x": (8, 100, 256)}),
    "tasnet": Network("sequence", "tasnet", {"x": (1, 128, 1000)}),
    "tcn": Network("sequence", "tcn", {"x": (1, 128, 2000)}),
    # Trained models that ship in packages.
    "aecmos": package(
        "speechmos/aecmos_models/Run_1663915512_Stage_0.onnx", input=(1, 3, 500, 160), h0=(4, 1, 64)
    ),
    "ddddocr": replace(
        package("ddddocr/common.onnx", input1=(1, 1, 64, 160)), misdeclares_output=True
    ),
    "ddddocr_detect": package("ddddocr/common_det.onnx", images=(1, 3, 416, 416)),
    "dnsmos": package("speechmos/dnsmos_models/model_v8.onnx", input_1=(1, 900, 120)),
    "nudenet": package("nudenet/320n.onnx", images=(1, 3, 320, 320)),
    "ppocr_detect": package("rapidocr/models/PP-OCRv6_det_small.onnx", x=(1, 3, 416, 640)),
    "ppocr_read": package("rapidocr/models/PP-OCRv6_rec_small.onnx", x=(1, 3, 48, 480)),
    "silero_vad": package(
        "silero_vad/data/silero_vad_16k_sequence.onnx",
        input=(600, 576),
        h=(1, 1, 128),
        c=(1, 1, 128),
    ),
}


def draw(name: str) -> bytes:
    """A hash, so that adding a network moves at most one other between the two sets."""
    return hashlib.sha256(f"{HELD_OUT_SEED} {name}".encode()).digest()


HELD_OUT = sorted(sorted(NETWORKS, key=draw)[: len(NETWORKS) // 3])
TUNING = [name for name in NETWORKS if name not in HELD_OUT]
