"""A model's name or a checkpoint file -> a CLIP with its weights, and its preprocessing.

Loading has three steps. Read the weights. Find the settings that weights do not tell,
such as the activation. Then build your model.py in the right sizes, and fill it.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from cliplab.console import note
from cliplab.data import checkpoints, repositories
from cliplab.data.checkpoints import Weights
from cliplab.data.hub import MODELS, model_name
from cliplab.data.preprocess import Preprocess
from cliplab.data.repositories import OPEN_CLIP_CONFIG, TRANSFORMERS_CONFIG
from cliplab.defaults import CLIP_ONLY, WITH_TEXT
from cliplab.errors import InputError
from cliplab.files import user_path
from cliplab.loaded_model import LoadedModel
from cliplab.model import CLIP
from cliplab.towers import open_clip_config, transformers_config
from cliplab.towers.build import build_clip, image_resolution, infer_sizes
from cliplab.towers.convert import without_additions
from cliplab.towers.copies import unwrapped
from cliplab.towers.devices import check_device
from cliplab.towers.geometric import fold_geometric
from cliplab.towers.lineage import descends_from_openai
from cliplab.towers.long_text import fold_long_clip
from cliplab.towers.transformers_layout import from_transformers, is_transformers_layout
from cliplab.towers.variants import ACTIVATIONS, Settings, settings_of

FORMAT = "clip-1"
WIDEST_OPENAI_VIT = 1024
# Which images a loaded run was trained on, so that a saved copy is not tested on them either.
TRAINED_ON: WeakKeyDictionary[CLIP, list[str]] = WeakKeyDictionary()


def available_models() -> list[str]:
    """The names that `load` can download."""
    return list(MODELS)


def load(
    name: str | Path = "ViT-B/32",
    device: str | int | torch.device = "cpu",
    jit: bool = False,
    download_root: str | Path | None = None,
    additions: bool = True,
    activation: str | None = None,
) -> tuple[CLIP, Preprocess]:
    """The model, in float32 and ready to evaluate, and the function that prepares its images.

    `jit` is accepted as in OpenAI's package, and changes nothing. A named model is looked for
    in `download_root`, and put there if it is not. `load_model` explains the other arguments.
    """
    if download_root is not None and not user_path(name).exists():
        name = find_in_download_root(str(name), user_path(download_root))
    loaded = load_model(name, device, None, additions, activation, CLIP_ONLY)
    return loaded.clip, loaded.preprocess


def load_model(
    name: str | Path,
    device: str | int | torch.device = "cpu",
    data_dir: str | Path | None = None,
    additions: bool = True,
    activation: str | None = None,
    types: Collection[str] = WITH_TEXT,
) -> LoadedModel:
    """The network with its tokenizer, its preprocessing and its scoring.

    Without `additions`, a model's registers and gates are left out. `activation` is "gelu" or
    "quick_gelu", and is needed for a checkpoint that does not tell which it was trained with.
    A model that is none of these `types` is refused.
    """
    device = check_device(device)
    path = find_checkpoint(str(name), data_dir, types)
    if (kind := repositories.model_type(path)) != "clip":
        return LoadedModel.with_transformers(path, kind, device)
    weights, config = checkpoints.read_weights(path), path.with_name(OPEN_CLIP_CONFIG)
    if is_transformers_layout(weights):
        weights, config = from_transformers(weights), path.with_name(TRANSFORMERS_CONFIG)
    weights = fold_long_clip(fold_geometric(weights))
    settings = find_settings(path, config, weights, activation)
    network = build_clip(weights if additions else without_additions(weights), settings, path)
    if record := checkpoints.own_metadata(path).get("trained_on"):
        TRAINED_ON[network] = record
    return LoadedModel.of(network.to(device))


def find_checkpoint(
    name: str, data_dir: str | Path | None, types: Collection[str] = WITH_TEXT
) -> Path:
    """The weights that a name, a path or a repository on Hugging Face stands for."""
    given = user_path(name)
    if (own := checkpoints.checkpoint_in(given)).is_file():
        path = own
    elif in_folder := repositories.weights_in(given):
        path = in_folder
    elif known := model_name(name):
        path = MODELS[known].fetch(data_dir)
    elif repositories.is_repository(name):
        path = repositories.fetch_repository(name, data_dir, types)
    else:
        raise InputError(
            f"{name} is neither a file nor a model. The models are {', '.join(MODELS)}, "
            "a folder with weights in it, or ORG/NAME on Hugging Face."
        )
    repositories.check_type(name, repositories.model_type(path), types)
    return path


def find_in_download_root(name: str, folder: Path) -> str | Path:
    """The file that OpenAI's package has left in the folder, or else our own copy in it."""
    theirs = folder / f"{name.replace('/', '-').replace('@', '-')}.pt"
    if theirs.is_file():
        return theirs
    if known := model_name(name):
        with suppress(PermissionError):  # a class may share a folder that it cannot write to
            return MODELS[known].copy_into(folder)
    return name


def find_settings(path: Path, config: Path, weights: Weights, activation: str | None) -> Settings:
    """What the weights do not tell. It comes from the file, a config or the user: never a guess."""
    if activation not in (None, *ACTIVATIONS):
        raise InputError(f"{activation} is not an activation. Use {' or '.join(ACTIVATIONS)}.")
    metadata = checkpoints.read_metadata(path, FORMAT, required=False)
    sizes = infer_sizes(weights, path)
    if metadata:
        basic = {"activation": metadata["activation"]}
        basic["text_heads"] = metadata["sizes"]["transformer_heads"]
        settings = Settings.from_dict(metadata.get("model_settings", basic))
    elif config.is_file() and config.name == TRANSFORMERS_CONFIG:
        is_openais = descends_from_openai(weights)
        settings = transformers_config.read_clip_config(path.parent, sizes, is_openais)
    elif config.is_file():
        settings = open_clip_config.read_config(config, sizes, image_resolution(weights))
    elif checkpoints.is_torchscript(path) or descends_from_openai(weights):
        return Settings(activation or "quick_gelu")  # only OpenAI's own TorchScript gets this far
    else:
        return settings_from_user(path, config, sizes, activation)
    if activation not in (None, settings.activation):
        note(f"{path} says that its activation is {settings.activation}, so that is used.")
    return settings


def settings_from_user(
    path: Path, config: Path, sizes: dict[str, int], activation: str | None
) -> Settings:
    """If the user names the activation, assume OpenAI's head width and preprocessing."""
    remedy = f"Put its {config.name} beside it"
    widths = (sizes["vision_width"], sizes["transformer_width"])
    if widths[0] > WIDEST_OPENAI_VIT or any(width > 64 and width % 64 for width in widths):
        raise InputError(f"The weights in {path} do not tell how wide its heads are. {remedy}.")
    if activation is None:
        raise InputError(
            f"{path} is not from OpenAI's weights, and does not tell its activation. {remedy}. Or, "
            "if its heads are 64 wide and its preprocessing is OpenAI's, pass --activation=gelu "
            'or --activation=quick_gelu (in Python, activation="gelu").'
        )
    return Settings(activation)


def save(model: CLIP, path: str | Path) -> None:
    """Write a safetensors file, whatever its suffix, that `load` turns into the same model."""
    model = unwrapped(model)
    weights = checkpoints.without_wrappers(model.state_dict())
    reloaded = build_clip(fold_geometric(weights), settings_of(model))
    if changed := layer_settings(model) - layer_settings(reloaded):
        raise InputError(
            f"A checkpoint cannot record the layer {min(changed)}. Make that change in model.py, "
            "or keep the weights with torch.save(model.state_dict(), ...)."
        )
    record = {"trained_on": TRAINED_ON[model]} if model in TRAINED_ON else {}
    checkpoints.write_checkpoint(user_path(path), weights, architecture(model) | record)


def layer_settings(model: CLIP) -> set[str]:
    """Each activation and layer norm with its settings, which its weights do not show."""
    named = checkpoints.without_wrappers(dict(model.named_modules(remove_duplicate=False)))
    chosen = (name for name in named if name.rpartition(".")[2].startswith(("gelu", "ln_")))
    return {f"{name} = {named[name]}" for name in chosen}


def architecture(model: CLIP) -> dict[str, Any]:
    """What a checkpoint records beside the weights."""
    sizes = infer_sizes(checkpoints.without_wrappers(model.state_dict()))
    settings = settings_of(model)
    sizes["transformer_heads"] = settings.text_heads or sizes["transformer_heads"]
    facts = {"sizes": sizes, "activation": settings.activation, "model_settings": asdict(settings)}
    return {"format": FORMAT, **facts}
