"""Lab 2: beyond zero-shot. The lesson is docs/lab2.md.

Check your work: uv run python test.py --lab=2
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def stable_softmax(logits: Tensor) -> Tensor:
    """Probabilities for logits of any size. [rows, classes] in and out."""
    # Exercise softmax: Set probabilities to exp(logits), scaled so that each row sums
    # to 1. Logits of 500 or -500 must work. Do without PyTorch's own softmax.
    weights = (logits - logits.amax(dim=-1, keepdim=True)).exp()
    probabilities = weights / weights.sum(dim=-1, keepdim=True)
    # End of exercise.
    return probabilities


def probe_loss(
    start: Tensor, features: Tensor, labels: Tensor, weight: Tensor, bias: Tensor, strength: float
) -> Tensor:
    """The loss of a linear probe: logistic regression with an L2 penalty.

    start is [images, classes], the zero-shot logits. features is [images, embed_dim],
    labels is [images], weight is [classes, embed_dim] and bias is [classes].
    """
    # Exercise probe_loss: The logits are start plus a linear layer, made of weight and
    # bias, on the features. Set loss to their mean cross-entropy with the labels,
    # plus strength times the sum of the squared weights.
    logits = start + features @ weight.T + bias  # [images, classes]
    loss = F.cross_entropy(logits, labels) + strength * weight.square().sum()
    # End of exercise.
    return loss
