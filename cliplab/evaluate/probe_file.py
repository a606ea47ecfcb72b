"""A probe as a safetensors file, with its classes and the image tower that it belongs to."""

from pathlib import Path

from torch import nn

from cliplab.data.checkpoints import read_head, weights_digest, write_checkpoint
from cliplab.evaluate.probe import Probe

FORMAT = "probe-1"


def save_probe(
    path: Path, probe: Probe, classes: list[str], tower: nn.Module, model_name: str
) -> None:
    metadata = {
        "format": FORMAT,
        "classes": classes,
        "penalty": probe.penalty,
        "model": model_name,
        "image_weights": weights_digest(tower),
    }
    write_checkpoint(path, {"weight": probe.weight, "bias": probe.bias}, metadata)


def load_probe(path: Path, tower: nn.Module) -> tuple[Probe, list[str]]:
    """The probe and its classes. Another model's features would give nonsense, and are refused."""
    weights, metadata = read_head(path, FORMAT, "image_weights", tower)
    return Probe(weights["weight"], weights["bias"], metadata["penalty"]), metadata["classes"]
