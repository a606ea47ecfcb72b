"""Probabilities, and whether they can be believed.

A classifier is calibrated if, of the answers that it gives 80%, 80% are right.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cliplab import labs
from cliplab.errors import InputError
from cliplab.evaluate.predictions import Predictions

if TYPE_CHECKING:
    from labs.lab2 import Calibration

BINS = 15
RESAMPLES = 2000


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


def calibration_of(run: Predictions) -> "Calibration":
    """The reliability diagram's bins, and the calibration error."""
    probabilities = labs.lab2.stable_softmax(run.logits)
    confidence = probabilities.gather(1, run.predicted[:, None])[:, 0]
    return labs.lab2.Calibration(*labs.lab2.calibration(confidence, run.correct, BINS))


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Lab 2's temperature, made safe for few images.

    If all of them are right, the likeliest temperature is 0, which claims certainty. So one
    mistake is added: a typical image again, labelled with its second choice.
    """
    top = logits.topk(2, dim=1)
    row = (top.values[:, 0] - top.values[:, 1]).median(dim=0).indices
    logits, labels = (
        torch.cat([logits, logits[row, None]]),
        torch.cat([labels, top.indices[row, 1:]]),
    )
    return float(labs.lab2.fit_temperature(logits, labels))


def gain_interval(first: Predictions, second: Predictions) -> tuple[float, float]:
    """The 95% interval of the second's gain in top-1. The same runs give the same interval."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        low, high = labs.lab2.paired_bootstrap(first.correct, second.correct, RESAMPLES)
    return float(low), float(high)
