"""A model's name or a checkpoint file -> a CLIP with its weights, and its preprocessing."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from cliplab.data.checkpoints import (
    Weights,
    checkpoint_in,
    read_metadata,
    read_weights,
    write_checkpoint,
)
from cliplab.data.hub import MODELS, model_name
from cliplab.data.preprocess import Preprocess
from cliplab.errors import InputError
from cliplab.files import read_text, user_path
from cliplab.model import CLIP
from cliplab.towers.geometric import fold_geometric
from cliplab.towers.long_text import fold_long_clip
from cliplab.towers.registers import remove_additions, widen
from cliplab.towers.resnet import ModifiedResNet
from cliplab.towers.variants import ConvStem, activation_of, use_gelu, use_stem

FORMAT = "clip-1"
REGISTERS = "visual.register_tokens"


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
    device = check_device(device)
    path = find_checkpoint(str(name_or_path), download_root)
    metadata = read_metadata(path, FORMAT, required=False)
    weights = read_weights(path)
    try:
        weights = fold_long_clip(fold_geometric(weights))
        sizes = infer_sizes(weights)
    except (KeyError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a CLIP checkpoint in OpenAI's layout: it lacks {error}."
        ) from None
    with SkipInitialisation():
        model = CLIP(**metadata.get("sizes", sizes))
        if is_resnet(weights):
            model.visual = build_resnet(weights)  # type: ignore[assignment]
        elif has_stem(weights):
            use_stem(model.visual)
        if REGISTERS in weights:
            room = torch.empty(len(weights[REGISTERS]), sizes["vision_width"])
            gates = count_blocks(weights, "visual.transformer.intermediate_fusion_mlps.")
            widen(
                model.visual, room, room, gates if "visual.fusion_mlp.0.bias" in weights else None
            )
    if (metadata.get("activation") or open_clip_activation(path)) == "gelu":
        use_gelu(model)
    check_fit(model, weights, path)
    model.load_state_dict(weights, assign=True)  # uses the file's memory, without a copy
    if not additions:
        remove_additions(model.visual)
    return model.to(device).eval(), Preprocess(model.visual.input_resolution)


def save(model: CLIP, path: str | Path) -> None:
    """A safetensors file that `load` turns into the same model."""
    write_checkpoint(Path(path), model.state_dict(), architecture(model))


def architecture(model: CLIP) -> dict[str, Any]:
    """What a checkpoint records beside the weights."""
    heads = next(m.num_heads for m in model.transformer.modules() if hasattr(m, "num_heads"))
    sizes = infer_sizes(model.state_dict()) | {"transformer_heads": heads}
    return {"format": FORMAT, "sizes": sizes, "activation": activation_of(model)}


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


def infer_sizes(weights: Weights) -> dict[str, int]:
    """The arguments of CLIP, read from the shapes of its weights."""
    width, embed_dim = weights["text_projection"].shape
    if is_resnet(weights):  # a ViT with no blocks holds its place
        vision_width, patch_size, grid = 1, 1, 1
    else:
        vision_width, _, patch_size, _ = weights["visual.conv1.weight"].shape
        patch_size *= ConvStem.SHRINK if has_stem(weights) else 1
        patches = len(weights["visual.positional_embedding"]) - 1 - len(weights.get(REGISTERS, ()))
        grid = round(math.sqrt(patches))
    return {
        "embed_dim": embed_dim,
        "image_resolution": grid * patch_size,
        "vision_layers": count_blocks(weights, "visual.transformer.resblocks."),
        "vision_width": vision_width,
        "vision_patch_size": patch_size,
        "context_length": len(weights["positional_embedding"]),
        "vocab_size": len(weights["token_embedding.weight"]),
        "transformer_width": width,
        "transformer_heads": max(1, width // 64),
        "transformer_layers": count_blocks(weights, "transformer.resblocks."),
    }


def is_resnet(weights: Weights) -> bool:
    return "visual.attnpool.positional_embedding" in weights


def has_stem(weights: Weights) -> bool:
    return "visual.conv1.before.0.weight" in weights


def build_resnet(weights: Weights) -> ModifiedResNet:
    """An image tower of the size that these weights need."""
    cells, channels = weights["visual.attnpool.positional_embedding"].shape
    return ModifiedResNet(
        input_resolution=32 * round((cells - 1) ** 0.5),
        width=channels // 32,
        layers=[count_blocks(weights, f"visual.layer{i}.") for i in (1, 2, 3, 4)],
        output_dim=weights["text_projection"].shape[1],
    )


def count_blocks(weights: Weights, prefix: str) -> int:
    """How many numbered parts follow the prefix."""
    return len({key[len(prefix) :].split(".")[0] for key in weights if key.startswith(prefix)})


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


def check_fit(model: nn.Module, weights: Weights, path: Path) -> None:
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
            f"The weights in {path} do not fit the model: {'; '.join(found)}. "
            "If you have edited model.py, check it: uv run python test.py."
        )


class SkipInitialisation(TorchFunctionMode):
    """While active, layers get no random values. Drawing them would take a second."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "").endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)
