"""Our weights under the names that the transformers library gives them."""

import gzip
import json
from pathlib import Path

from safetensors.torch import save_file

from cliplab import tokenizer
from cliplab.clip_loader import architecture
from cliplab.data.checkpoints import Weights
from cliplab.files import atomic, check_new_folder
from cliplab.model import CLIP

RENAMED = (  # in this order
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
START, END = "<|startoftext|>", "<|endoftext|>"


def transformers_names(key: str) -> list[str]:
    """A key's name in transformers, or three names where it splits queries, keys and values."""
    for ours, theirs in RENAMED:
        key = key.replace(ours, theirs)
    return list(dict.fromkeys(key.replace("in_proj_", f"{letter}_proj.") for letter in "qkv"))


def for_transformers(weights: Weights) -> Weights:
    renamed: Weights = {}
    for key, value in weights.items():
        names = transformers_names(key)
        parts = value.chunk(3) if len(names) == 3 else [value.T if is_projection(key) else value]
        renamed |= {name: part.cpu().contiguous() for name, part in zip(names, parts, strict=True)}
    return renamed


def is_projection(key: str) -> bool:
    return key in ("text_projection", "visual.proj")


def export_text_tower(model: CLIP, folder: Path) -> None:
    """A folder for CLIPTextModel, CLIPTextModelWithProjection and CLIPTokenizer."""
    check_new_folder(folder)
    design = architecture(model)
    sizes = design["sizes"]
    config = {
        "model_type": "clip_text_model",
        "architectures": ["CLIPTextModelWithProjection"],
        "vocab_size": sizes["vocab_size"],
        "max_position_embeddings": sizes["context_length"],
        "hidden_size": sizes["transformer_width"],
        "intermediate_size": 4 * sizes["transformer_width"],
        "num_attention_heads": sizes["transformer_heads"],
        "num_hidden_layers": sizes["transformer_layers"],
        "projection_dim": sizes["embed_dim"],
        "hidden_act": design["activation"],
        "bos_token_id": tokenizer.START_OF_TEXT,
        "eos_token_id": tokenizer.END_OF_TEXT,
    }
    weights = model.state_dict()
    weights = {k: v for k, v in weights.items() if not k.startswith(("visual.", "logit_scale"))}
    with atomic(folder / "model.safetensors") as draft:
        save_file(for_transformers(weights), draft, {"format": "pt"})
    write_tokenizer(folder, model.context_length)
    (folder / "config.json").write_text(json.dumps(config, indent=2))  # written last


def write_tokenizer(folder: Path, context_length: int) -> None:
    ends = {START: tokenizer.START_OF_TEXT, END: tokenizer.END_OF_TEXT}
    settings = {"tokenizer_class": "CLIPTokenizer", "model_max_length": context_length}
    (folder / "vocab.json").write_text(json.dumps(tokenizer.vocabulary() | ends))
    (folder / "merges.txt").write_bytes(gzip.decompress(tokenizer.MERGES_FILE.read_bytes()))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
