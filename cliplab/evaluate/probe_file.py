"""A probe as a safetensors file, with its classes and the image tower that it belongs to."""

from pathlib import Path

from cliplab.data.checkpoints import checkpoint_in, read_metadata, read_weights, write_checkpoint
from cliplab.embed.fingerprint import weights_digest
from cliplab.errors import InputError
from cliplab.evaluate.probe import Probe
from cliplab.model import CLIP

FORMAT = "probe-1"


def save_probe(path: Path, probe: Probe, classes: list[str], model: CLIP, model_name: str) -> None:
    metadata = {
        "format": FORMAT,
        "classes": classes,
        "penalty": probe.penalty,
        "model": model_name,
        "image_weights": weights_digest(model.visual),
    }
    write_checkpoint(path, {"weight": probe.weight, "bias": probe.bias}, metadata)


def load_probe(path: Path, model: CLIP) -> tuple[Probe, list[str]]:
    """The probe and its classes. Another model's features would give nonsense, and are refused."""
    path = checkpoint_in(path)
    metadata = read_metadata(path, FORMAT)
    if metadata["image_weights"] != weights_digest(model.visual):
        raise InputError(f"{path} was fitted on other weights. Pass --model={metadata['model']}.")
    weights = read_weights(path)
    return Probe(weights["weight"], weights["bias"], metadata["penalty"]), metadata["classes"]
