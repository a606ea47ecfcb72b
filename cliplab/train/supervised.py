"""The supervised objective, and the presets of `cliplab train-vit`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor

from cliplab.data.checkpoints import Weights
from cliplab.data.datasets import Dataset, hold_out
from cliplab.errors import InputError
from cliplab.train.classifier import Classifier, Design
from cliplab.train.fast_blocks import image_tower_for_training
from cliplab.train.pixels import augmentation_plan, augmented, decode_once
from cliplab.train.processes import forward_in_parts
from cliplab.train.step import Recipe

VALIDATION_SHARE = 0.04


@dataclass(frozen=True)
class Preset:
    design: Design
    recipe: Recipe
    augment: bool = True


HALF = (0.5, 0.5, 0.5)  # as mean and standard deviation, it scales pixels to [-1, 1]
PRESETS = {
    "default": Preset(
        Design(image_size=32, patch_size=8, width=128, depth=3, heads=4, stem=True),
        Recipe(epochs=16, batch_size=64, lr=8e-4, patience=6),
    ),
    "classic": Preset(
        Design(
            64, 4, width=256, depth=6, heads=8, activation="gelu", dropout=0.1, mean=HALF, std=HALF
        ),
        Recipe(10, 128, lr=3e-4, weight_decay=1e-4, schedule="halve", patience=5, micro_batch=16),
        augment=False,
    ),
}
FROM_CLIP = Recipe(epochs=1, batch_size=32, lr=1.5e-5)
FROM_IMAGENET = Recipe(epochs=1, batch_size=32, lr=1e-4)


class Supervised:
    """The objective for the training loop: the cross-entropy with each image's class."""

    def __init__(self, classifier: Classifier, train: Dataset, augment: bool = True, seed: int = 0):
        rows, self.pixels = decode_once(train.images, classifier.preprocess)
        train = train.select(rows)
        labels = train.labels
        self.train_rows, self.validation_rows = hold_out(
            labels, VALIDATION_SHARE, seed, train.groups
        )
        if not self.validation_rows:
            raise InputError("Training needs at least two images of a class. Add more.")
        self.labels = torch.tensor(labels)
        self.classifier, self.augment = classifier, augment
        self.model, self.metadata = classifier.vit, classifier.metadata
        # An output layer of zeros is new on a pretrained ViT, and has the most to learn.
        self.new_parameters: Sequence[Tensor] = () if self.model.proj.any() else [self.model.proj]
        self.network = image_tower_for_training(classifier.vit, classifier.design.image_size)
        digest = xxhash.xxh3_64(self.pixels.numpy().data)
        digest.update(repr((labels, train.classes)).encode())
        self.settings = {"data": digest.hexdigest(), "design": repr(classifier.design)}

    def loss(self, rows: Tensor, training: bool, micro_batch: int | None) -> tuple[Tensor, float]:
        self.network.train(training)
        plan = augmentation_plan(rows, augment=training and self.augment)
        logits = forward_in_parts(self.logits, plan, micro_batch)
        labels = self.labels[rows].to(logits.device)
        right = logits.argmax(dim=1) == labels
        return F.cross_entropy(logits, labels), 100 * right.float().mean().item()

    def logits(self, plan: Tensor) -> Tensor:
        return self.network(self.classifier.inputs(augmented(self.pixels, plan)))

    def constrain(self) -> None:
        """Nothing is constrained."""

    def finished_weights(self) -> Weights:
        return self.model.state_dict()
