"""Writing a text tower as a folder that the transformers library opens."""

import gzip
import json
from pathlib import Path

from safetensors.torch import save_file

from cliplab import tokenizer
from cliplab.clip_loader import architecture
from cliplab.files import atomic, check_new_folder
from cliplab.model import CLIP
from cliplab.towers.transformers_layout import for_transformers

START, END = "<|startoftext|>", "<|endoftext|>"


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
