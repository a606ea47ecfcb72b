"""The same weights for transformers and ONNX Runtime, so that all peers do the same work."""

import gzip
import json
from pathlib import Path

import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

from cliplab import tokenizer
from cliplab.model import CLIP

RENAMED = (
    ("visual.transformer.resblocks", "vision_model.encoder.layers"),
    ("transformer.resblocks", "text_model.encoder.layers"),
    ("visual.conv1", "vision_model.embeddings.patch_embedding"),
    ("visual.class_embedding", "vision_model.embeddings.class_embedding"),
    ("visual.positional_embedding", "vision_model.embeddings.position_embedding.weight"),
    ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("token_embedding", "text_model.embeddings.token_embedding"),
    ("visual.ln_pre", "vision_model.pre_layrnorm"),
    ("visual.ln_post", "vision_model.post_layernorm"),
    ("visual.proj", "visual_projection.weight"),
    ("text_projection", "text_projection.weight"),
    ("ln_final", "text_model.final_layer_norm"),
    ("ln_", "layer_norm"),
    ("attn.", "self_attn."),
    ("c_fc", "fc1"),
    ("c_proj", "fc2"),
)


def convert(model: CLIP, folder: Path) -> None:
    """A ViT-B as a transformers folder, with its image tower in ONNX, float32 and stock int8."""
    weights = {}
    for key, value in model.state_dict().items():
        for old, new in RENAMED:
            key = key.replace(old, new)
        if "in_proj_" in key:
            for letter, part in zip("qkv", value.chunk(3), strict=True):
                weights[key.replace("in_proj_", f"{letter}_proj.")] = part
        else:
            weights[key] = value.T if key.endswith("projection.weight") else value
    config = transformers.CLIPConfig(vision_config={"patch_size": model.visual.conv1.stride[0]})
    clip = transformers.CLIPModel(config)
    clip.load_state_dict(weights)
    clip.save_pretrained(folder)
    ends = {"<|startoftext|>": tokenizer.START_OF_TEXT, "<|endoftext|>": tokenizer.END_OF_TEXT}
    (folder / "vocab.json").write_text(json.dumps(tokenizer.vocabulary() | ends))
    (folder / "merges.txt").write_bytes(gzip.decompress(tokenizer.MERGES_FILE.read_bytes()))

    plain = folder / "onnxruntime.onnx"
    torch.onnx.export(
        model.visual,
        (torch.zeros(2, 3, 224, 224),),
        plain,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
        dynamo=False,  # its graph is the one that the stock quantiser accepts
    )
    quantize_dynamic(
        plain, folder / "onnxruntime-int8.onnx", ["MatMul", "Gemm"], weight_type=QuantType.QInt8
    )
