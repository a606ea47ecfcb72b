"""A model's name or a checkpoint file -> a CLIP with its weights, and its preprocessing."""

import json
from pathlib import Path
from typing import Any

import torch

from cliplab.data.checkpoints import checkpoint_in, read_metadata, read_weights, write_checkpoint
from cliplab.data.hub import MODELS, model_name
from cliplab.data.preprocess import Preprocess
from cliplab.errors import InputError
from cliplab.files import read_text, user_path
from cliplab.loaded_model import LoadedModel
from cliplab.model import CLIP
from cliplab.towers.build import build_clip, infer_sizes
from cliplab.towers.convert import without_additions
from cliplab.towers.geometric import fold_geometric
from cliplab.towers.long_text import fold_long_clip
from cliplab.towers.variants import Settings, settings_of

FORMAT = "clip-1"


def available_models() -> list[str]:
    """The names that `load` can download."""
    return list(MODELS)


def load(
    name_or_path: str | Path = "ViT-B/32",
    device: str | torch.device = "cpu",
    jit: bool = False,
    download_root: str | Path | None = None,
    additions: bool = True,
) -> tuple[CLIP, Preprocess]:
    """The model, in float32 and ready to evaluate, and the function that prepares its images.

    `download_root` is a folder written by `cliplab download`, and is searched first.
    `jit` is accepted as in OpenAI's package, and changes nothing.
    Without `additions`, a model's registers and gates are left out.
    """
    loaded = load_model(name_or_path, device, download_root, additions)
    return loaded.network, loaded.preprocess


def load_model(
    name: str | Path,
    device: str | torch.device = "cpu",
    data_dir: str | Path | None = None,
    additions: bool = True,
) -> LoadedModel:
    """The network with its tokenizer, its preprocessing and its scoring."""
    device = check_device(device)
    path = find_checkpoint(str(name), data_dir)
    metadata = read_metadata(path, FORMAT, required=False)
    weights = fold_long_clip(fold_geometric(read_weights(path)))
    activation = metadata.get("activation") or open_clip_activation(path)
    settings = Settings(activation, text_heads=metadata.get("sizes", {}).get("transformer_heads"))
    network = build_clip(weights if additions else without_additions(weights), settings, path)
    return LoadedModel.of(network.to(device))


def save(model: CLIP, path: str | Path) -> None:
    """A safetensors file that `load` turns into the same model."""
    write_checkpoint(Path(path), model.state_dict(), architecture(model))


def architecture(model: CLIP) -> dict[str, Any]:
    """What a checkpoint records beside the weights."""
    sizes, settings = infer_sizes(model.state_dict()), settings_of(model)
    sizes["transformer_heads"] = settings.text_heads or sizes["transformer_heads"]
    return {"format": FORMAT, "sizes": sizes, "activation": settings.activation}


def check_device(name: str | torch.device) -> torch.device:
    """The device, set to full float32, if this machine has it."""
    if str(name) == "cpu":
        return torch.device("cpu")
    working = ["cpu"]
    if torch.cuda.is_available():
        working += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        working += ["mps", "mps:0"]
    if str(name).lower() not in working:
        raise InputError(f"The device {name} is not available. These work: {', '.join(working)}.")
    torch.backends.cudnn.allow_tf32 = False  # or CUDA's convolutions keep only 10 bits
    return torch.device(str(name).lower())


def find_checkpoint(name: str, data_dir: str | Path | None) -> Path:
    """The file that a name or a path stands for."""
    path = checkpoint_in(user_path(name))
    if path.is_file():
        return path
    if known := model_name(name):
        return MODELS[known].fetch(data_dir)
    raise InputError(f"{name} is neither a file nor a model. The models are {', '.join(MODELS)}.")


def open_clip_activation(checkpoint: Path) -> str:
    """Weights do not tell the activation. open_clip records it in a file beside them."""
    path = checkpoint.with_name("open_clip_config.json")
    if not path.is_file():
        return "quick_gelu"
    try:
        config = json.loads(read_text(path))["model_cfg"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Copy it again.") from None
    if config.get("vision_cfg", {}).get("head_width", 64) != 64:
        raise InputError(f"{path} asks for attention heads that are not 64 wide, as CLIP's are.")
    return "quick_gelu" if config.get("quick_gelu") else "gelu"
