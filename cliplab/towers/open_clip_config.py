"""open_clip's config file -> Settings. Every setting in it is honoured or refused."""

from pathlib import Path
from typing import Any

from PIL import Image

from cliplab.data.preprocess import MEAN, STD, Resizing
from cliplab.data.repositories import read_json, reading
from cliplab.errors import InputError
from cliplab.towers.variants import Settings

# The sizes that a config states, by their names among the arguments of CLIP.
SIZES = {
    ("vision_cfg", "image_size"): "image_resolution",
    ("vision_cfg", "layers"): "vision_layers",
    ("vision_cfg", "width"): "vision_width",
    ("vision_cfg", "patch_size"): "vision_patch_size",
    ("text_cfg", "context_length"): "context_length",
    ("text_cfg", "vocab_size"): "vocab_size",
    ("text_cfg", "width"): "transformer_width",
    ("text_cfg", "layers"): "transformer_layers",
    ("model_cfg", "embed_dim"): "embed_dim",
    ("preprocess_cfg", "size"): "image_resolution",
}
HONOURED = {"vision_cfg", "text_cfg", "quick_gelu", "head_width", "heads", "mean", "std"}
# These matter only in training, or only to parts that are switched on by another setting.
NO_EFFECT = {
    *("patch_dropout", "init_logit_scale", "output_dict", "output_tokens", "fill_color"),
    *("attn_pooler_queries", "attn_pooler_heads", "timm_pool", "timm_proj", "tiktoken_name"),
    *("hf_model_pretrained", "hf_proj_type", "hf_pooler_type", "final_ln_after_pool"),
    *("pos_embed", "rope_temperature", "mlp_type", "norm_eps", "norm_placement"),
}
# The values with which open_clip computes what model.py does. Any other setting must be off.
REQUIRED: dict[str, list[object]] = {
    "mlp_ratio": [4],
    "pool_type": ["tok", "argmax"],
    "pos_embed_type": ["learnable"],
    "proj_type": ["linear"],
    "text_arch": ["clip"],
    "attention_mode": ["causal"],
    "mode": ["RGB"],
    "interpolation": ["bicubic", "bilinear"],
    "resize_mode": ["shortest", "squash"],
}


def read_config(path: Path, sizes: dict[str, int], resolution: int) -> Settings:
    """The settings for weights of these sizes. `resolution` is that of the image tower."""
    with reading(path):
        config = read_json(path)
        model = config["model_cfg"]
        sections = {"model_cfg": model, "preprocess_cfg": config.get("preprocess_cfg") or {}}
        sections |= {name: model.get(name) or {} for name in ("vision_cfg", "text_cfg")}
        for section, entries in sections.items():
            for key, value in entries.items():
                check_setting(path, section, key, value, sizes | {"image_resolution": resolution})
        return settings_from(sections, sizes)


def check_setting(path: Path, section: str, key: str, value: Any, sizes: dict[str, int]) -> None:
    is_resnet = sizes["vision_layers"] == 0
    if name := SIZES.get((section, key)):
        is_known = not (is_resnet and name.startswith("vision_"))
        if is_known and value not in (sizes[name], [sizes[name]] * 2):
            raise InputError(
                f"{path} gives {section}.{key} as {value}, and the weights beside it have "
                f"{sizes[name]}. Put the checkpoint in a folder with its own config."
            )
        return
    if key in REQUIRED:
        is_supported = value in REQUIRED[key]
    elif key == "head_width" and is_resnet:
        is_supported = value == 64
    else:
        is_supported = key in HONOURED or key in NO_EFFECT or not value
    if not is_supported:
        raise InputError(
            f"{path} sets {section}.{key} to {value!r}, which model.py does not do. "
            "Use another checkpoint."
        )


def settings_from(sections: dict[str, dict[str, Any]], sizes: dict[str, int]) -> Settings:
    vision, text, pixels = (sections[name] for name in ("vision_cfg", "text_cfg", "preprocess_cfg"))
    vision_heads = max(1, sizes["vision_width"] // vision.get("head_width", 64))
    text_heads = text.get("heads", 8 if text else sizes["transformer_heads"])  # open_clip's default
    if (
        text_heads < 1
        or sizes["vision_width"] % vision_heads
        or sizes["transformer_width"] % text_heads
    ):
        raise ValueError("its attention heads do not divide the towers' widths")
    mean, std = per_channel(pixels.get("mean") or MEAN), per_channel(pixels.get("std") or STD)
    if min(std) <= 0:
        raise ValueError("its std is not above 0")
    activation = "quick_gelu" if sections["model_cfg"].get("quick_gelu") else "gelu"
    resample = int(Image.Resampling[pixels.get("interpolation", "bicubic").upper()])
    resizing = Resizing(squash=pixels.get("resize_mode") == "squash", resample=resample)
    return Settings(activation, vision_heads, text_heads, mean, std, resizing)


def per_channel(value: Any) -> tuple[float, ...]:
    """A mean or a standard deviation may be one number for red, green and blue."""
    red, green, blue = value if isinstance(value, list | tuple) else [value] * 3
    return float(red), float(green), float(blue)
