"""Stable Diffusion's files: finding them, and moving their text encoder into model.py."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliplab.console import note
from cliplab.errors import InputError
from cliplab.files import user_path
from cliplab.model import CLIP
from cliplab.towers.build import SkipInitialisation, build_clip
from cliplab.towers.transformers_layout import transformers_names
from cliplab.towers.variants import Settings

# A repository holds the same weights several times over. These are one copy, with no pickles.
FILES = ["model_index.json", "*/*.json", "*/*.txt", "*model.safetensors"]


def find_pipeline(name: str) -> Path:
    """A local folder, or the copy of a Hugging Face repository. A download tells its size first."""
    from huggingface_hub import snapshot_download

    if user_path(name).is_dir():
        return user_path(name)
    try:
        files = snapshot_download(name, allow_patterns=FILES, dry_run=True)
    except Exception:  # each HTTP library under the hub has errors of its own
        files = []  # offline, an earlier download will do
    if size := sum(file.file_size or 0 for file in files if file.will_download):
        note(f"Downloading {size / 1e6:,.0f} MB from {name}. This happens once. Ctrl+C stops it.")
    try:
        return Path(snapshot_download(name, allow_patterns=FILES, local_files_only=not size))
    except Exception:
        raise InputError(
            f"{name} is no folder, and could not be downloaded. Check the name, the network and "
            "the free disk space, or pass a local copy as --pipeline=FOLDER."
        ) from None


def load_pipeline(name: str, device: torch.device | str = "cpu") -> Any:
    """A StableDiffusionPipeline in float32, with its safety checker."""
    folder = find_pipeline(name)
    import diffusers  # slow to import
    import transformers

    diffusers.utils.logging.disable_progress_bar()
    transformers.utils.logging.disable_progress_bar()
    try:
        kind = diffusers.DiffusionPipeline.load_config(folder)["_class_name"]
        if kind != "StableDiffusionPipeline":
            raise ValueError(f"it holds a {kind}")
        pipeline = diffusers.StableDiffusionPipeline.from_pretrained(
            folder, use_safetensors=True, local_files_only=True, dtype=torch.float32
        )
    except Exception as error:  # a damaged part can raise almost anything
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{name} is not a whole Stable Diffusion 1 or 2 folder with safetensors ({cause})."
        ) from None
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def own_text_tower(encoder: Any) -> CLIP:
    """A CLIP from model.py with the weights of transformers' CLIPTextModel, and no image tower."""
    config = encoder.config
    text_sizes = (config.hidden_size, config.num_attention_heads, config.num_hidden_layers)
    with SkipInitialisation():
        empty = CLIP(1, 1, 0, 1, 1, config.max_position_embeddings, config.vocab_size, *text_sizes)
    weights = empty.state_dict()
    theirs = {k.removeprefix("text_model."): v for k, v in encoder.state_dict().items()}
    for key in weights:
        if transformers_names(key)[0].startswith("text_model."):
            parts = [theirs[name.removeprefix("text_model.")] for name in transformers_names(key)]
            weights[key] = torch.cat(parts) if len(parts) > 1 else parts[0]
    settings = Settings(config.hidden_act, text_heads=config.num_attention_heads)
    return build_clip(weights, settings).to(encoder.device)


@torch.no_grad()
def hidden_states(model: CLIP, ids: Tensor) -> Tensor:
    """Every token after the final norm, the padding too. [batch, context_length, width]."""
    return model.text_states(model.embed_text(ids.to(model.logit_scale.device)))
