"""What a classifier said about a data set, and how often it was right."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab.data.datasets import Dataset


@dataclass(frozen=True)
class Confusion:
    true: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Cost:
    """How fast and how large a classifier is. The speed includes decoding the images."""

    images_per_second: float
    parameters: int

    def __str__(self) -> str:
        return f"{self.images_per_second:,.0f} images/s, {self.parameters / 1e6:.1f}M parameters"


@dataclass(frozen=True)
class Predictions:
    """The result of any classifier in the project. Accuracies are percentages."""

    dataset: Dataset
    features: Tensor  # [images, embed_dim], what the classifier was given
    logits: Tensor  # [images, classes]
    predicted: Tensor  # [images]

    @property
    def labels(self) -> Tensor:
        return torch.tensor(self.dataset.labels)

    @property
    def correct(self) -> Tensor:
        return self.predicted == self.labels

    @property
    def confidence(self) -> Tensor:
        """The probability of each image's predicted class."""
        return self.logits.softmax(dim=1).gather(1, self.predicted[:, None])[:, 0]

    @property
    def top1(self) -> float:
        return 100 * int(self.correct.sum()) / len(self.dataset)

    @property
    def top5(self) -> float:
        best = self.logits.topk(min(5, self.logits.shape[1]), dim=1).indices  # [images, 5]
        return 100 * int((best == self.labels[:, None]).sum()) / len(self.dataset)

    @property
    def loss(self) -> float:
        """The mean cross-entropy with the true classes."""
        return F.cross_entropy(self.logits, self.labels).item()

    @property
    def error(self) -> float:
        """The 95% sampling error of top-1, in points."""
        return sampling_error(self.top1, len(self.dataset))

    def per_class(self) -> dict[str, float]:
        """The accuracy on each class that has images, worst first."""
        classes = self.dataset.classes
        totals = self.labels.bincount(minlength=len(classes)).tolist()
        hits = self.labels[self.correct].bincount(minlength=len(classes)).tolist()
        rows = [(classes[i], 100 * hits[i] / total) for i, total in enumerate(totals) if total]
        return dict(sorted(rows, key=lambda row: row[1]))

    def confusions(self) -> list[Confusion]:
        """Every pair of a true class and a wrong answer, the most frequent first."""
        classes = self.dataset.classes
        codes = (self.labels * len(classes) + self.predicted)[~self.correct]
        codes, counts = codes.unique(return_counts=True)
        found = [
            Confusion(classes[code // len(classes)], classes[code % len(classes)], count)
            for code, count in zip(codes.tolist(), counts.tolist(), strict=True)
        ]
        return sorted(found, key=lambda confusion: -confusion.count)

    def confident_mistakes(self, count: int) -> list[int]:
        """The rows of the wrong answers that the classifier was surest of."""
        order = self.confidence.argsort(descending=True, stable=True)
        return order[~self.correct[order]][:count].tolist()


def sampling_error(accuracy: float, images: int) -> float:
    """Half the width of Wilson's 95% interval, which stays sensible near 0% and 100%."""
    share, z = accuracy / 100, 1.96
    spread = math.sqrt(share * (1 - share) / images + z**2 / (4 * images**2))
    return 100 * z * spread / (1 + z**2 / images)
