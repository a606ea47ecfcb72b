"""The same weights for transformers and ONNX Runtime, so that all peers do the same work."""

from pathlib import Path

import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

from cliplab.generate.export import write_tokenizer
from cliplab.model import CLIP
from cliplab.towers.transformers_layout import for_transformers


def convert(model: CLIP, folder: Path) -> None:
    """A ViT-B as a transformers folder, with its image tower in ONNX, float32 and stock int8."""
    config = transformers.CLIPConfig(vision_config={"patch_size": model.visual.conv1.stride[0]})
    clip = transformers.CLIPModel(config)
    clip.load_state_dict(for_transformers(model.state_dict()))
    clip.save_pretrained(folder)
    write_tokenizer(folder, model.context_length)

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
