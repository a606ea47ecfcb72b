"""transformers' config files -> Settings and preprocessing. Each setting is honoured or refused."""

from pathlib import Path
from typing import Any

from PIL import Image

from cliplab import tokenizer
from cliplab.data.preprocess import MEAN, STD, Preprocess, Resizing
from cliplab.data.repositories import (
    CLIP_VOCABULARIES,
    PREPROCESSOR_CONFIGS,
    TRANSFORMERS_CONFIG,
    first_in,
    read_json,
    reading,
)
from cliplab.errors import InputError
from cliplab.towers.open_clip_config import per_channel
from cliplab.towers.variants import ACTIVATIONS, Settings

# A saved config leaves out what equals transformers' defaults, which differ by type of model.
HALF = {"image_mean": 0.5, "image_std": 0.5}
CROPPED = {"image_mean": MEAN, "image_std": STD, "do_center_crop": True}
PREPROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "clip": CROPPED,
    "dinov2": CROPPED,
    "siglip": HALF,
    "vit": HALF | {"resample": Image.Resampling.BILINEAR},
}
DEFAULT_HEADS = {"vision": 12, "text": 8}
OLD_END_OF_TEXT = 2  # in early configs; transformers then takes the highest id, as model.py does


def read_clip_config(folder: Path, sizes: dict[str, int], is_openais: bool) -> Settings:
    """The settings for a CLIP of these sizes. A fine-tune of OpenAI's needs no preprocessor."""
    path = folder / TRANSFORMERS_CONFIG
    config = read_json(path)
    with reading(path):
        # Early versions of transformers wrote a second copy, which overrules the first.
        vision, text = (
            config.get(f"{name}_config_dict") or config.get(f"{name}_config") or {}
            for name in ("vision", "text")
        )
        activation = vision.get("hidden_act", "quick_gelu")
        require(path, "hidden_act", activation, *ACTIVATIONS)
        require(path, "the text's hidden_act", text.get("hidden_act", "quick_gelu"), activation)
        end = text.get("eos_token_id", tokenizer.END_OF_TEXT)
        require(path, "eos_token_id", end, tokenizer.END_OF_TEXT, OLD_END_OF_TEXT)
        heads = [
            tower_heads(path, vision, sizes["vision_width"], DEFAULT_HEADS["vision"]),
            tower_heads(path, text, sizes["transformer_width"], DEFAULT_HEADS["text"]),
        ]
    check_vocabulary(folder, sizes["vocab_size"])
    if is_openais and not first_in(folder, PREPROCESSOR_CONFIGS):
        return Settings(activation, heads[0], heads[1])
    pixels = read_preprocessor(folder, "clip", sizes["image_resolution"])
    mean, std = tuple(pixels.mean), tuple(pixels.std)
    return Settings(activation, heads[0], heads[1], mean, std, pixels.resizing)


def tower_heads(path: Path, tower: dict[str, Any], width: int, default: int) -> int:
    """The number of attention heads, if the rest of the tower's config suits model.py."""
    require(path, "layer_norm_eps", tower.get("layer_norm_eps", 1e-5), 1e-5)
    if tower.get("hidden_size", width) != width:
        raise InputError(
            f"{path} gives hidden_size as {tower['hidden_size']}, and the weights beside it have "
            f"{width}. Put the checkpoint in a folder with its own config."
        )
    heads = int(tower.get("num_attention_heads", default))
    if heads < 1 or width % heads:
        raise ValueError("its attention heads do not divide the tower's width")
    return heads


def check_vocabulary(folder: Path, vocab_size: int) -> None:
    """Refuse a CLIP with its own tokenizer, as ours would give it the wrong words."""
    is_same = vocab_size == tokenizer.END_OF_TEXT + 1
    if is_same and (path := first_in(folder, CLIP_VOCABULARIES)):
        with reading(path):
            saved = read_json(path)
            theirs = saved["model"]["vocab"] if path.name == "tokenizer.json" else saved
            is_same = isinstance(theirs, dict) and tokenizer.vocabulary().items() <= theirs.items()
    if not is_same:
        raise InputError(
            f"The model in {folder} has another vocabulary than CLIP's, which tokenizer.py "
            "cannot give it. Use another checkpoint."
        )


def read_preprocessor(folder: Path, kind: str, resolution: int | None = None) -> Preprocess:
    """How the model's images are prepared. They must come out `resolution` wide, if it is given."""
    path = first_in(folder, PREPROCESSOR_CONFIGS)
    if path is None:
        raise InputError(
            f"{folder} does not say how to prepare images. Put the model's "
            f"{PREPROCESSOR_CONFIGS[0]} there, or that of the model that it was tuned from."
        )
    saved = read_json(path)
    with reading(path):
        given = saved["image_processor"] if path.name == "processor_config.json" else saved
        config = PREPROCESSOR_DEFAULTS[kind] | {k: v for k, v in given.items() if v is not None}
        for key in ("do_resize", "do_rescale"):
            require(path, key, config.get(key, True), True)
        require(path, "1 / rescale_factor", round(1 / config.get("rescale_factor", 1 / 255)), 255)
        side, squash = side_of(path, config.get("size", 224), kind)
        is_cropped = config.get("do_center_crop")
        size = side_of(path, config.get("crop_size", 224), kind)[0] if is_cropped else side
        require(path, "do_center_crop", bool(is_cropped or squash), True)
        require(path, "the images' size", size, resolution or size)
        if not 0 < size <= side <= 4 * size:
            raise ValueError("its size does not suit its crop_size")
        is_normalised = config.get("do_normalize", True)
        mean = per_channel(config["image_mean"] if is_normalised else 0)
        std = per_channel(config["image_std"] if is_normalised else 1)
        if min(std) <= 0:
            raise ValueError("its image_std is not above 0")
        resample = Image.Resampling(config.get("resample", Image.Resampling.BICUBIC))
    resizing = Resizing(None if side == size else side, squash, int(resample), round_down=True)
    return Preprocess(size, mean, std, resizing)


def side_of(path: Path, size: Any, kind: str) -> tuple[int, bool]:
    """The side that a `size` setting gives, and whether it is that of both sides."""
    if isinstance(size, int):
        return size, kind in ("siglip", "vit")
    size = {key: value for key, value in size.items() if value is not None}
    if list(size) == ["shortest_edge"]:
        return int(size["shortest_edge"]), False
    side = size.get("height")
    require(path, "size", size, {"height": side, "width": side})
    return int(side), True


def require(path: Path, key: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise InputError(
            f"{path} sets {key} to {value!r}, and this model can only run with "
            f"{' or '.join(map(repr, supported))}. Use another checkpoint."
        )
