"""The linear probe: logistic regression on frozen image features.

It starts from the zero-shot classifier and learns a correction, so a few images
per class already help.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs
from cliplab.data.datasets import Dataset, balanced_order
from cliplab.evaluate.adapt import whitening
from cliplab.evaluate.confidence import fit_temperature
from cliplab.evaluate.predictions import Predictions

# Tried from the strongest down, and divided by the number of training images.
PENALTIES = (300, 100, 30, 10, 3, 1, 0.3, 0.1)
MIN_HELD_OUT = 200
DEFAULT_PENALTY = 100  # for the few-shot curve, which has no images to spare
ZERO_SHOT_SCALE = 50  # half of CLIP's own scale, so that the labelled images can overrule it


@dataclass(frozen=True)
class Probe:
    """A linear classifier of image features that have length 1."""

    weight: Tensor  # [classes, embed_dim]
    bias: Tensor  # [classes]
    penalty: float

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def predictions(self, dataset: Dataset, features: Tensor) -> Predictions:
        logits = self.logits(features)
        return Predictions(dataset, features, logits, logits.argmax(dim=1))


class ProbeFitter:
    """Fits probes to one set of features. Each fit starts where the last one ended."""

    def __init__(self, features: Tensor, class_features: Tensor):
        self.mean = features.mean(dim=0)
        centred = features - self.mean
        # Whitened features need fewer steps, and one penalty suits all of their directions.
        self.matrix = whitening(centred, 0.5)
        whitened = centred @ self.matrix
        spread = whitened.square().mean().sqrt().clamp(min=1e-6)
        self.whitened, self.matrix = whitened / spread, self.matrix / spread
        self.zero_shot_weight = ZERO_SHOT_SCALE * class_features
        self.start = centred @ self.zero_shot_weight.T  # [images, classes]
        self.weight, self.bias = torch.zeros_like(class_features), torch.zeros(len(class_features))

    @torch.enable_grad()
    def fit(self, rows: list[int], labels: Tensor, penalty: float) -> Probe:
        """Fit a probe to the images in these rows."""
        examples = (self.whitened[rows], labels[rows], self.start[rows])
        weight, bias = labs.lab2.fit_probe(*examples, self.weight, self.bias, penalty / len(rows))
        # A class with no image here would sink without limit. It keeps its zero-shot logit.
        is_present = labels[rows].bincount(minlength=len(bias)) > 0
        bias = torch.where(is_present, bias - bias[is_present].mean(), 0)
        self.weight, self.bias = weight, bias
        weight = weight @ self.matrix.T + self.zero_shot_weight
        return Probe(weight, bias - weight @ self.mean, penalty)


def fit_probe(features: Tensor, labels: Tensor, class_features: Tensor, seed: int = 0) -> Probe:
    """The probe for all of the images, with the penalty that suits held-out ones best."""
    rows = sorted(balanced_order(labels.tolist(), seed), key=labels.tolist().__getitem__)
    # Hold out one fifth. If that is too few images to judge by, use five-fold cross-validation.
    fold_count = 1 if len(rows) >= 5 * MIN_HELD_OUT else min(5, len(rows))
    folds = [rows[i::5] for i in range(fold_count)]
    fitters = [ProbeFitter(features, class_features) for _ in folds]
    held_labels = torch.cat([labels[held] for held in folds])

    results = []  # of (loss, penalty, temperature)
    for penalty in PENALTIES if len(rows) > 1 else ():
        parts = []
        for fitter, held in zip(fitters, folds, strict=True):
            probe = fitter.fit(sorted(set(rows) - set(held)), labels, penalty)
            parts.append(probe.logits(features[held]))
        # A strong penalty makes a probe underconfident. A temperature cures that, so fit one first.
        temperature = fit_temperature(logits := torch.cat(parts), held_labels)
        loss = F.cross_entropy(logits / temperature, held_labels).item()
        results.append((loss, penalty, temperature))
        if fold_count == 1 and loss > min(results)[0]:  # past the best, and each fit takes a while
            break
    _, penalty, temperature = min(results, default=(0, DEFAULT_PENALTY, 1))
    probe = fitters[0].fit(rows, labels, penalty)
    return Probe(probe.weight / temperature, probe.bias / temperature, penalty)


def few_shot_probes(
    features: Tensor, labels: Tensor, class_features: Tensor, seed: int = 0
) -> dict[int, Probe]:
    """Probes for 1, 2, 4, 8 and 16 images per class, as far as every class has that many."""
    counts = labels.unique(return_counts=True)[1]
    order = balanced_order(labels.tolist(), seed)
    probes = {}
    for shots in (count for count in (1, 2, 4, 8, 16) if count <= counts.min()):
        rows = order[: shots * len(counts)]
        fitter = ProbeFitter(features[rows], class_features)
        probes[shots] = fitter.fit(list(range(len(rows))), labels[rows], DEFAULT_PENALTY)
    return probes
