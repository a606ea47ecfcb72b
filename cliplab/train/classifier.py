"""A supervised classifier: model.py's ViT, with one output for each class."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliplab.console import progress
from cliplab.data.checkpoints import checkpoint_in, read_metadata, read_weights
from cliplab.data.datasets import Dataset
from cliplab.data.preprocess import MEAN, STD, Preprocess
from cliplab.embed.shortcuts import pruned_if_valid
from cliplab.errors import InputError
from cliplab.evaluate.predictions import Predictions
from cliplab.model import CLIP, VisionTransformer
from cliplab.towers.build import SkipInitialisation, check_fit, vit_design
from cliplab.towers.variants import VariantViT, ViTDesign, settings_of
from cliplab.train.pixels import decode_once

FORMAT = "vit-1"


@dataclass(frozen=True)
class Design:
    """The network and its preprocessing. A checkpoint records it."""

    image_size: int
    patch_size: int
    width: int
    depth: int
    heads: int
    activation: str = "quick_gelu"
    stem: bool = False
    dropout: float = 0
    mean: Sequence[float] = MEAN
    std: Sequence[float] = STD


class Classifier:
    def __init__(self, design: Design, classes: list[str]):
        self.design, self.classes = design, classes
        sizes = (design.image_size, design.patch_size, design.width, design.depth, design.heads)
        choices = (design.activation, design.dropout, design.stem)
        self.vit = VariantViT(ViTDesign(*sizes, len(classes), *choices))
        self.preprocess = Preprocess(design.image_size, design.mean, design.std)

    @property
    def metadata(self) -> dict[str, Any]:
        return {"format": FORMAT, "design": asdict(self.design), "classes": self.classes}

    def inputs(self, pixels: Tensor) -> Tensor:
        return self.preprocess.normalize(pixels.to(self.vit.proj.device))

    @torch.no_grad()
    def predictions(self, dataset: Dataset) -> Predictions:
        """The answers for the images that can be read."""
        if dataset.classes != self.classes:
            known = ", ".join(self.classes[:3])
            raise InputError(f"The ViT knows other classes ({known}, ...). Pass its --dataset.")
        rows, pixels = decode_once(dataset.images, self.design.image_size)
        network, parts = pruned_if_valid(self.vit), []
        with progress("Classifying", len(rows), "image") as bar:
            for batch in pixels.split(max(1, 1600 // len(self.vit.positional_embedding))):
                parts.append(network(self.inputs(batch)).cpu())
                bar.update(len(batch))
        logits = torch.cat(parts)
        return Predictions(dataset.select(rows), logits, logits, logits.argmax(dim=1))


def load_classifier(path: str | Path) -> Classifier:
    """A checkpoint from `cliplab train-vit`, or the best one in its folder."""
    path = checkpoint_in(Path(path))
    metadata = read_metadata(path, FORMAT)
    with SkipInitialisation():
        classifier = Classifier(Design(**metadata["design"]), metadata["classes"])
    weights = read_weights(path)
    check_fit(classifier.vit, weights, path)
    classifier.vit.load_state_dict(weights)
    return classifier


def from_clip(clip: CLIP, classes: list[str], class_features: Tensor) -> Classifier:
    """CLIP's image tower, starting as its zero-shot classifier for these classes."""
    vit = clip.visual
    if not isinstance(vit, VisionTransformer):
        raise InputError("--init needs one of the ViT models, such as ViT-B/32.")
    settings = settings_of(clip)
    tower = vit_design(clip.state_dict(), settings)
    sizes = (tower.resolution, tower.patch_size, tower.width, tower.layers, tower.heads)
    design = Design(*sizes, tower.activation, tower.stem, mean=settings.mean, std=settings.std)
    with SkipInitialisation():
        classifier = Classifier(design, classes)
    weights = vit.state_dict()
    # CLIP scales unit features by 100. Unnormalised, its features are about 10 long.
    weights["proj"] = 10 * weights["proj"].cpu() @ (class_features - class_features.mean(dim=0)).T
    classifier.vit.load_state_dict(weights)
    # The first third finds edges and textures, which serve any task. Freezing it saves time.
    new = classifier.vit.requires_grad_(False)
    for part in (*new.transformer.resblocks[tower.layers // 3 :], new.ln_post, new.proj):
        part.requires_grad_(True)
    return classifier
