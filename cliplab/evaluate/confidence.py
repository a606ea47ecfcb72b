"""Probabilities, and whether they can be believed.

A classifier is calibrated if, of the answers that it gives 80%, 80% are right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cliplab import labs
from cliplab.errors import InputError


@dataclass(frozen=True)
class Bin:
    """The answers whose confidence lies in one narrow range."""

    count: int
    confidence: float  # their mean, from 0 to 1
    accuracy: float  # the share that is right, from 0 to 1


def zero_shot_confidence(sims: Sequence[float] | Tensor, tau: float) -> tuple[int, float]:
    """The index of the best similarity, and its probability at the temperature tau.

    A tie goes to the smallest index. The probability is rounded to 4 decimals.
    """
    values = torch.as_tensor(sims, dtype=torch.float64, device="cpu").detach()
    if values.ndim != 1 or len(values) == 0 or not values.isfinite().all():
        raise InputError("sims must be one list of finite numbers, and not empty.")
    if not 0 < tau < math.inf:
        raise InputError(f"tau must be a finite number above 0, and is {tau}.")
    index = int(values.argmax())
    # A tiny tau could overflow the division, unless nothing is above 0.
    probabilities = labs.lab2.stable_softmax((values - values[index])[None] / tau)[0]
    return index, round(probabilities[index].item(), 4)


def reliability(confidence: Tensor, correct: Tensor, bins: int = 15) -> list[Bin]:
    """The answers, sorted into equal ranges of confidence. Empty ranges are left out."""
    place = ((confidence * bins).ceil() - 1).clamp(0, bins - 1)
    members = [place == i for i in place.unique()]
    return [
        Bin(int(rows.sum()), confidence[rows].mean().item(), correct[rows].float().mean().item())
        for rows in members
    ]


def calibration_error(confidence: Tensor, correct: Tensor) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, 0 to 1."""
    bins = reliability(confidence, correct)
    return sum(b.count * abs(b.confidence - b.accuracy) for b in bins) / len(confidence)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits, from 0.1 to 10, at which mean confidence equals accuracy."""
    best, predicted = logits.max(dim=1)
    # Laplace smoothing: with few images, an accuracy of 100% must not be taken as certainty.
    accuracy = (int((predicted == labels).sum()) + 1) / (len(labels) + 2)
    low, high = 0.1, 10.0
    for _ in range(16):  # confidence falls as the temperature rises, so use bisection
        middle = math.sqrt(low * high)
        confidence = (best / middle - (logits / middle).logsumexp(dim=1)).exp().mean()
        low, high = (middle, high) if confidence > accuracy else (low, middle)
    return math.sqrt(low * high)
