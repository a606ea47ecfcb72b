"""A supervised classifier: model.py's ViT, with one output for each class."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliplab.console import progress
from cliplab.data.checkpoints import checkpoint_in, read_metadata, read_weights
from cliplab.data.datasets import Dataset
from cliplab.data.preprocess import MEAN, STD, Preprocess, Resizing
from cliplab.data.skipping import report_skipped
from cliplab.embed.batches import ImageReader, image_batches, images_per_batch, with_best_kernels
from cliplab.embed.shortcuts import checked, pruned_if_valid, sample_image
from cliplab.errors import InputError
from cliplab.evaluate.predictions import Predictions
from cliplab.towers.build import SkipInitialisation, check_fit
from cliplab.towers.variants import VariantViT, ViTDesign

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
    # A run resumes only if its design prints as before, and released runs printed none of these.
    resizing: Resizing = field(default=Resizing(), repr=False)
    has_ln_pre: bool = field(default=True, repr=False)
    norm_eps: float = field(default=1e-5, repr=False)


class Classifier:
    def __init__(self, design: Design, classes: list[str]):
        self.design, self.classes = design, classes
        sizes = (design.image_size, design.patch_size, design.width, design.depth, design.heads)
        choices = (design.activation, design.dropout, design.stem)
        norms = (design.has_ln_pre, design.norm_eps)
        self.vit = VariantViT(ViTDesign(*sizes, len(classes), *choices, *norms))
        self.preprocess = Preprocess(design.image_size, design.mean, design.std, design.resizing)

    @property
    def metadata(self) -> dict[str, Any]:
        return {"format": FORMAT, "design": asdict(self.design), "classes": self.classes}

    def inputs(self, pixels: Tensor) -> Tensor:
        return self.preprocess.normalize(pixels.to(self.vit.proj.device))

    def predictions(self, dataset: Dataset) -> Predictions:
        """The answers for the images that can be read."""
        if dataset.classes != self.classes:
            known = ", ".join(self.classes[:3])
            raise InputError(f"The ViT knows other classes ({known}, ...). Pass its --dataset.")
        plain, tokens = pruned_if_valid(self.vit), len(dataset) * len(self.vit.positional_embedding)
        tower = checked(lambda: with_best_kernels(plain, tokens), plain, sample_image(self.vit))
        reader = ImageReader(self.preprocess, self.vit.proj.device, images_per_batch(self.vit))
        rows, parts, faults = [], [], []
        with progress("Classifying", len(dataset), "image") as bar:
            for done, result in image_batches(reader, tower or plain, dataset.images):
                if isinstance(result, InputError):
                    faults.append(result)
                else:
                    rows += done
                    parts.append(result)
                bar.update(len(done))
        report_skipped(faults, len(dataset))
        logits = torch.cat(parts)
        return Predictions(dataset.select(rows), logits, logits, logits.argmax(dim=1))


def load_classifier(path: str | Path) -> Classifier:
    """A checkpoint from `cliplab train-vit`, or the best one in its folder."""
    path = checkpoint_in(Path(path))
    metadata = read_metadata(path, FORMAT)
    saved = metadata["design"]
    design = replace(Design(**saved), resizing=Resizing(**saved.get("resizing", {})))
    with SkipInitialisation():
        classifier = Classifier(design, metadata["classes"])
    weights = read_weights(path)
    check_fit(classifier.vit, weights, path)
    classifier.vit.load_state_dict(weights)
    return classifier
