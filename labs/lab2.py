"""Lab 2: beyond zero-shot. The lesson is docs/lab2.md.

Each docstring says what its function must do. No function may change its arguments.
Check your work: uv run python test.py --lab=2
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def stable_softmax(logits: Tensor) -> Tensor:
    """Probabilities for logits of any size, such as 500 or -500. [rows, classes] in and out."""
    # Exercise softmax: Do without PyTorch's own softmax.
    shifted = logits - logits.amax(dim=-1, keepdim=True)
    weights = shifted.exp()
    return weights / weights.sum(dim=-1, keepdim=True)
    # End of exercise.


class Calibration(NamedTuple):
    """The three tensors are [bins]. An empty bin has a confidence and an accuracy of 0."""

    error: float  # the expected calibration error, from 0 to 1
    counts: Tensor  # how many answers are in each bin
    confidence: Tensor  # their mean confidence
    accuracy: Tensor  # the share of them that is right


def calibration(confidence: Tensor, correct: Tensor, bins: int) -> Calibration:
    """How far a classifier's confidence is from its accuracy.

    confidence is [answers], above 0 and at most 1. correct is [answers], of booleans.
    The bins are equally wide, and each includes its upper edge: with 4, the first is (0, 0.25].
    """
    # Exercise calibration: Do without scikit-learn.
    place = (confidence * bins).ceil() - 1  # [answers]
    counts, mean_confidence, accuracy = torch.zeros(3, bins)
    for i in range(bins):
        members = place == i
        if members.any():
            counts[i] = members.sum()
            mean_confidence[i] = confidence[members].mean()
            accuracy[i] = correct[members].float().mean()
    error = (counts * (accuracy - mean_confidence).abs()).sum() / len(confidence)
    return Calibration(error.item(), counts, mean_confidence, accuracy)
    # End of exercise.


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The temperature under which the labels are likeliest, to within 1%.

    logits is [images, classes], and labels is [images]. The answer lies between 0.1 and 10.
    """
    # Exercise temperature: Any method of search will do.
    true_logits = logits[torch.arange(len(labels)), labels]
    low, high = 0.1, 10.0
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        # The loss falls with a higher temperature while the model expects more than it gets.
        expected_logits = ((logits / middle).softmax(dim=1) * logits).sum(dim=1)
        if (expected_logits - true_logits).mean() > 0:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)
    # End of exercise.


def paired_bootstrap(first: Tensor, second: Tensor, resamples: int) -> tuple[float, float]:
    """The 95% percentile interval of the second classifier's gain over the first, in points.

    first and second are [images], and tell whether each classifier got that image right.
    From 60% to 62% is a gain of 2 points. Returns the lower and the upper end.
    """
    # Exercise bootstrap: Do without SciPy. A Python loop over the images is too slow.
    gains = 100 * (second.float() - first.float())  # [images]
    means = torch.empty(resamples)
    for i in range(resamples):
        drawn = torch.randint(len(gains), (len(gains),))
        means[i] = gains[drawn].mean()
    return means.quantile(0.025).item(), means.quantile(0.975).item()
    # End of exercise.


def fit_probe(
    features: Tensor, labels: Tensor, prior: Tensor, weight: Tensor, bias: Tensor, strength: float
) -> tuple[Tensor, Tensor]:
    """The weight and the bias that minimise the probe's loss, without gradients attached.

    features  [images, embed_dim]
    labels    [images]
    prior     [images, classes]     the zero-shot logits, which the probe corrects
    weight    [classes, embed_dim]  where the search starts
    bias      [classes]             likewise
    strength                        of the penalty; the lesson calls it lambda

    The probabilities that result must be within 0.01 of those at the true minimum.
    """
    # Exercise probe: Do without scikit-learn.
    weight, bias = weight.clone().requires_grad_(), bias.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weight, bias],
        max_iter=100,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def loss_and_gradient() -> Tensor:
        optimizer.zero_grad()
        logits = prior + F.linear(features, weight, bias)  # [images, classes]
        loss = F.cross_entropy(logits, labels) + strength * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(loss_and_gradient)
    return weight.detach(), bias.detach()
    # End of exercise.


def sinkhorn_bias(logits: Tensor, rounds: int) -> Tensor:
    """A bias for each class that evens out the answers. [images, classes] -> [classes].

    It starts at 0, and is updated `rounds` times. In the limit, the probabilities of
    logits + bias give every class the same share of the images.
    """
    # Exercise sinkhorn: The lesson has the update.
    classes = logits.shape[1]
    bias = logits.new_zeros(classes)
    for _ in range(rounds):
        shares = (logits + bias).softmax(dim=1).mean(dim=0)  # [classes]
        bias = bias - (classes * shares).log()
    return bias
    # End of exercise.


def prompt_logits(
    encode: Callable[[Tensor], Tensor], context: Tensor, names: Tensor, images: Tensor, scale: float
) -> Tensor:
    """Zero-shot logits [images, classes], for prompts whose first words are free vectors.

    encode   the frozen text tower: [classes, seq, width] -> [classes, embed_dim], not of length 1
    context  [words, width]               the free vectors, which all classes share
    names    [classes, seq - words, width]  the embedded start token, name, end token and padding
    images   [images, embed_dim]          features of length 1
    """
    # Exercise prompt_logits: Each prompt reads: start, context, name, end.
    shared = context.expand(len(names), -1, -1)  # [classes, words, width]
    prompts = torch.cat([names[:, :1], shared, names[:, 1:]], dim=1)
    class_features = F.normalize(encode(prompts), dim=1)
    return scale * images @ class_features.T
    # End of exercise.


def learn_prompt(
    logits_of: Callable[[Tensor], Tensor], context: Tensor, labels: Tensor, steps: int, lr: float
) -> tuple[Tensor, list[float]]:
    """The context after `steps` steps of Adam on the cross-entropy, and the loss before each.

    logits_of maps a context [words, width] to the logits of all training images. Adam has
    PyTorch's default settings but for `lr`. The returned context has no gradient attached.
    """
    # Exercise learn_prompt: Only the context may change.
    context = context.detach().clone().requires_grad_()
    optimizer = torch.optim.Adam([context], lr=lr)
    losses = []
    for _ in range(steps):
        loss = F.cross_entropy(logits_of(context), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return context.detach(), losses
    # End of exercise.
