"""A model's name or a checkpoint file -> a CLIP with its weights, and its preprocessing."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cliplab.data.hub import MODELS, model_name
from cliplab.data.preprocess import Preprocess
from cliplab.errors import InputError
from cliplab.files import read_text
from cliplab.model import CLIP, ResidualAttentionBlock
from cliplab.towers.resnet import ModifiedResNet

Weights = dict[str, Tensor]

# OpenAI's own downloads are TorchScript: programs, not only numbers. These four are trusted.
OPENAI_SHA256 = {
    "afeb0e10f9e5a86da6080e35cf09123aca3b358a0c3e3b6c78a7b63bc04b6762",  # RN50.pt
    "40d365715913c9da98579312b702a82c18be219cc2a73407c4526f58eba950af",  # ViT-B-32.pt
    "5806e77cd80f8b59890b7e101eabd078d9fb84e6937f9e85e4ecb61988df416f",  # ViT-B-16.pt
    "b8cca3fd41ae0c99ba7e8951adf17d267cdb84cd88be6f7c2e0eca1737a03836",  # ViT-L-14.pt
}
NOT_WEIGHTS = {"input_resolution", "context_length", "vocab_size"}  # sizes that they also hold


def available_models() -> list[str]:
    """The names that `load` can download."""
    return list(MODELS)


def load(
    name_or_path: str | Path = "ViT-B/32",
    device: str | torch.device = "cpu",
    jit: bool = False,
    download_root: str | Path | None = None,
) -> tuple[CLIP, Preprocess]:
    """The model, in float32 and ready to evaluate, and the function that prepares its images.

    `download_root` is a folder written by `cliplab download`, and is searched first.
    `jit` is accepted as in OpenAI's package, and changes nothing.
    """
    device = check_device(device)
    path = find_checkpoint(str(name_or_path), download_root)
    weights = read_weights(path)
    try:
        sizes = infer_sizes(weights)
    except (KeyError, ValueError, IndexError) as error:
        raise InputError(
            f"{path} is not a CLIP checkpoint in OpenAI's layout: it lacks {error}."
        ) from None
    with SkipInitialisation():
        model = CLIP(**sizes)
        if is_resnet(weights):
            model.visual = build_resnet(weights)  # type: ignore[assignment]
    follow_open_clip_config(model, path.with_name("open_clip_config.json"))
    check_fit(model, weights, path)
    model.load_state_dict(weights, assign=True)  # uses the file's memory, without a copy
    if device.type == "cuda":  # its convolutions would round to 10 bits of precision
        torch.backends.cudnn.allow_tf32 = False
    return model.to(device).eval(), Preprocess(model.visual.input_resolution)


def check_device(name: str | torch.device) -> torch.device:
    """The device, if this machine has it."""
    if str(name) == "cpu":
        return torch.device("cpu")
    working = ["cpu"]
    if torch.cuda.is_available():
        working += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        working += ["mps", "mps:0"]
    if str(name).lower() not in working:
        raise InputError(f"The device {name} is not available. These work: {', '.join(working)}.")
    return torch.device(str(name).lower())


def find_checkpoint(name: str, data_dir: str | Path | None) -> Path:
    """The file that a name or a path stands for."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if known := model_name(name):
        return MODELS[known].fetch(data_dir)
    raise InputError(f"{name} is neither a file nor a model. The models are {', '.join(MODELS)}.")


def read_weights(path: Path) -> Weights:
    """The tensors in a checkpoint, in float32: float16 is slow on a CPU and unsafe to train."""
    if path.suffix.lower() == ".safetensors":
        try:
            weights = load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged or cut off ({error}). Copy it again.") from None
    elif is_torchscript(path):
        weights = read_openai_archive(path)
    else:
        weights = read_state_dict(path)
    return {
        key.removeprefix("module."): value.float() if value.is_floating_point() else value
        for key, value in weights.items()
        if key not in NOT_WEIGHTS
    }


def is_torchscript(path: Path) -> bool:
    """Whether the file is an archive with a program in it."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def read_openai_archive(path: Path) -> Weights:
    """The weights in one of OpenAI's own .pt files."""
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() not in OPENAI_SHA256:
            raise InputError(
                f"{path} holds code, and is not one of OpenAI's files. Use a safetensors file."
            )
        file.seek(0)
        return torch.jit.load(file, map_location="cpu").state_dict()


def read_state_dict(path: Path) -> Weights:
    """The weights in a file from `torch.save`. No code in it can run."""
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # unpickling a damaged file can raise almost anything
        raise InputError(
            f"{path} is damaged, or holds code as well as tensors. "
            "Save only the model's state_dict(), or use a safetensors file."
        ) from None
    weights = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(x, Tensor) for x in weights.values()):
        raise InputError(f"{path} is not a state dict. Save only the model's state_dict().")
    return weights


def infer_sizes(weights: Weights) -> dict[str, int]:
    """The arguments of CLIP, read from the shapes of its weights."""
    width, embed_dim = weights["text_projection"].shape
    if is_resnet(weights):  # a ViT with no blocks holds its place
        vision_width, patch_size, grid = 1, 1, 1
    else:
        vision_width, _, patch_size, _ = weights["visual.conv1.weight"].shape
        grid = round((len(weights["visual.positional_embedding"]) - 1) ** 0.5)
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


def follow_open_clip_config(model: CLIP, path: Path) -> None:
    """Weights do not tell the activation. open_clip records it in a file beside them."""
    if not path.is_file():
        return
    try:
        config = json.loads(read_text(path))["model_cfg"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Copy it again.") from None
    if not config.get("quick_gelu", False):
        for block in model.modules():
            if isinstance(block, ResidualAttentionBlock):
                block.mlp.gelu = nn.GELU()


def check_fit(model: CLIP, weights: Weights, path: Path) -> None:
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
            "If you have edited model.py, run python test.py."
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
