"""Weights -> the CLIP that they belong to. Their names and shapes tell its sizes and its parts."""

import math
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from cliplab.data.checkpoints import Weights
from cliplab.data.preprocess import MEAN, STD, Resizing
from cliplab.errors import InputError
from cliplab.model import CLIP
from cliplab.towers.registers import RegisterViT
from cliplab.towers.resnet import ModifiedResNet
from cliplab.towers.variants import (
    ConvStem,
    Settings,
    VariantCLIP,
    VariantViT,
    ViTDesign,
    usual_heads,
)

REGISTERS = "visual.register_tokens"


def build_clip(weights: Weights, settings: Settings, source: object = "the model") -> CLIP:
    """A CLIP in evaluation mode that uses these tensors, without copying them.

    It is a plain CLIP from model.py wherever that will do. `source` is named in errors.
    """
    sizes = infer_sizes(weights, source)
    sizes["transformer_heads"] = settings.text_heads or sizes["transformer_heads"]
    is_plain_vit = not (is_resnet(weights) or has_stem(weights) or REGISTERS in weights)
    has_usual_heads = settings.vision_heads in (None, usual_heads(sizes["vision_width"]))
    is_usual = (settings.activation, *settings.mean, *settings.std) == ("quick_gelu", *MEAN, *STD)
    with SkipInitialisation():
        if is_plain_vit and has_usual_heads and is_usual and settings.resizing == Resizing():
            model = CLIP(**sizes)
        else:
            model = VariantCLIP(sizes, build_image_tower(weights, settings), settings)
    check_fit(model, weights, source)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def infer_sizes(weights: Weights, source: object = "the model") -> dict[str, int]:
    """The arguments of CLIP, read from the shapes of its weights."""
    try:
        width, embed_dim = weights["text_projection"].shape
        context_length = len(weights["positional_embedding"])
        vocab_size = len(weights["token_embedding.weight"])
        vision_width, patch_size, grid = (1, 1, 1) if is_resnet(weights) else vit_sizes(weights)
    except (KeyError, ValueError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a shape is wrong"
        raise InputError(f"{source} is not a CLIP checkpoint: {cause}.") from None
    return {
        "embed_dim": embed_dim,
        "image_resolution": grid * patch_size,
        "vision_layers": count_blocks(weights, "visual.transformer.resblocks."),
        "vision_width": vision_width,
        "vision_patch_size": patch_size,
        "context_length": context_length,
        "vocab_size": vocab_size,
        "transformer_width": width,
        "transformer_heads": usual_heads(width),
        "transformer_layers": count_blocks(weights, "transformer.resblocks."),
    }


def vit_sizes(weights: Weights) -> tuple[int, int, int]:
    """The image tower's width, its patch size, and its number of patches along one side."""
    width, _, patch_size, _ = weights["visual.conv1.weight"].shape
    patches = len(weights["visual.positional_embedding"]) - 1 - len(weights.get(REGISTERS, ()))
    return width, patch_size * (ConvStem.STRIDE if has_stem(weights) else 1), math.isqrt(patches)


def image_resolution(weights: Weights) -> int:
    if is_resnet(weights):  # it ends in a grid of cells, each 32 pixels wide, and their mean
        return 32 * math.isqrt(len(weights["visual.attnpool.positional_embedding"]) - 1)
    _, patch_size, grid = vit_sizes(weights)
    return patch_size * grid


def vit_design(weights: Weights, settings: Settings) -> ViTDesign:
    sizes = infer_sizes(weights)
    return ViTDesign(
        sizes["image_resolution"],
        sizes["vision_patch_size"],
        sizes["vision_width"],
        sizes["vision_layers"],
        settings.vision_heads or usual_heads(sizes["vision_width"]),
        sizes["embed_dim"],
        settings.activation,
        stem=has_stem(weights),
    )


def build_image_tower(weights: Weights, settings: Settings) -> nn.Module:
    if is_resnet(weights):
        channels = weights["visual.attnpool.positional_embedding"].shape[1]
        layers = [count_blocks(weights, f"visual.layer{i}.") for i in (1, 2, 3, 4)]
        resolution = image_resolution(weights)
        return ModifiedResNet(
            resolution, channels // 32, layers, weights["text_projection"].shape[1]
        )
    design = vit_design(weights, settings)
    if REGISTERS not in weights:
        return VariantViT(design)
    gates = count_blocks(weights, "visual.transformer.intermediate_fusion_mlps.")
    is_gated = "visual.fusion_mlp.0.bias" in weights
    return RegisterViT(design, len(weights[REGISTERS]), gates if is_gated else None)


def is_resnet(weights: Weights) -> bool:
    return "visual.attnpool.positional_embedding" in weights


def has_stem(weights: Weights) -> bool:
    return "visual.conv1.before.0.weight" in weights


def count_blocks(weights: Weights, prefix: str) -> int:
    """How many numbered parts follow the prefix."""
    return len({key[len(prefix) :].split(".")[0] for key in weights if key.startswith(prefix)})


def check_fit(model: nn.Module, weights: Weights, source: object) -> None:
    """Refuse weights that differ from the model in any name or shape."""
    wanted = model.state_dict()
    faults = {
        "missing from the file": [key for key in wanted if key not in weights],
        "not in the model": [key for key in weights if key not in wanted],
        "of another shape": [
            key for key in wanted if key in weights and wanted[key].shape != weights[key].shape
        ],
    }
    found = [
        f"{len(keys)} {fault} ({', '.join(keys[:5])}{', ...' * (len(keys) > 5)})"
        for fault, keys in faults.items()
        if keys
    ]
    if found:
        raise InputError(
            f"The weights in {source} do not fit the model: {'; '.join(found)}. "
            "If you have edited model.py, check it: uv run python test.py."
        )


class SkipInitialisation(TorchFunctionMode):
    """While active, layers get no random values. Drawing them would take a second for a CLIP."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "").endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)
