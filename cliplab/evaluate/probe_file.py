"""A probe as a safetensors file, with its classes and the image tower that it belongs to."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from cliplab.embed.fingerprint import image_weights_digest
from cliplab.errors import InputError
from cliplab.evaluate.probe import Probe
from cliplab.files import atomic
from cliplab.model import CLIP

FORMAT = "cliplab-probe-1"


def save_probe(path: Path, probe: Probe, classes: list[str], model: CLIP, model_name: str) -> None:
    metadata = {
        "format": FORMAT,
        "classes": json.dumps(classes),
        "penalty": str(probe.penalty),
        "model": json.dumps(model_name),
        "image_weights": image_weights_digest(model),
    }
    with atomic(path) as draft:
        draft.write_bytes(save({"weight": probe.weight.contiguous(), "bias": probe.bias}, metadata))


def load_probe(path: Path, model: CLIP) -> tuple[Probe, list[str]]:
    """The probe and its classes. Another model's features would give nonsense, and are refused."""
    path = path / "best.safetensors" if path.is_dir() else path
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"{path} is not a probe. Make one with `cliplab probe --out=DIR`.")
            weight, bias = file.get_tensor("weight"), file.get_tensor("bias")
    except SafetensorError:
        raise InputError(f"{path} is damaged, or is not a probe. Copy it again.") from None
    if metadata["image_weights"] != image_weights_digest(model):
        name = json.loads(metadata["model"])
        raise InputError(f"{path} was fitted on other weights. Pass --model={name}.")
    return Probe(weight, bias, float(metadata["penalty"])), json.loads(metadata["classes"])
