"""The names that the transformers library gives to model.py's weights, in both directions.

Besides the names, two things differ. transformers keeps queries, keys and values in three
matrices where we have one, and it stores the final projections transposed.
"""

import torch
from torch import Tensor

from cliplab.data.checkpoints import Weights

# Pairs of our name and theirs. They are replaced in this order, in either direction.
CLIP_NAMES = (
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
# The same for an ImageNet ViT, which is only read.
VIT_NAMES = (
    ("transformer.resblocks", "encoder.layer"),
    ("conv1", "embeddings.patch_embeddings.projection"),
    ("class_embedding", "embeddings.cls_token"),
    ("positional_embedding", "embeddings.position_embeddings"),
    ("attn.q_proj", "attention.attention.query"),
    ("attn.k_proj", "attention.attention.key"),
    ("attn.v_proj", "attention.attention.value"),
    ("attn.out_proj", "attention.output.dense"),
    ("mlp.c_fc", "intermediate.dense"),
    ("mlp.c_proj", "output.dense"),
    ("ln_1", "layernorm_before"),
    ("ln_2", "layernorm_after"),
    ("ln_post", "layernorm"),
)
PROJECTIONS = ("text_projection", "visual.proj")


def is_transformers_layout(weights: Weights) -> bool:
    return "text_model.embeddings.token_embedding.weight" in weights


def transformers_names(key: str) -> list[str]:
    """A key's name in transformers, or three names where it splits queries, keys and values."""
    for ours, theirs in CLIP_NAMES:
        key = key.replace(ours, theirs)
    return split_names(key)


def split_names(key: str) -> list[str]:
    return list(dict.fromkeys(key.replace("in_proj_", f"{letter}_proj.") for letter in "qkv"))


def for_transformers(weights: Weights) -> Weights:
    """A CLIP's weights in transformers' layout."""
    renamed: Weights = {}
    for key, value in weights.items():
        names = transformers_names(key)
        parts = value.chunk(3) if len(names) == 3 else [value.T if key in PROJECTIONS else value]
        renamed |= {name: part.cpu().contiguous() for name, part in zip(names, parts, strict=True)}
    return renamed


def from_transformers(weights: Weights, names: tuple[tuple[str, str], ...] = CLIP_NAMES) -> Weights:
    """The inverse of `for_transformers`. A key that has no place stays, and is refused later."""
    renamed: Weights = {}
    for key, value in weights.items():
        for ours, theirs in names:
            key = key.replace(theirs, ours)
        if not key.endswith("position_ids"):  # old versions saved this range of numbers
            renamed[key] = value.t().contiguous() if key in PROJECTIONS else value
    for joined in [key.replace("q_proj.", "in_proj_") for key in renamed if "q_proj." in key]:
        parts: list[Tensor] = [renamed[name] for name in split_names(joined) if name in renamed]
        if [part.shape for part in parts] == [parts[0].shape] * 3:
            renamed[joined] = torch.cat([renamed.pop(name) for name in split_names(joined)])
    return renamed
