"""Better answers from the unlabelled images themselves.

Zero-shot CLIP judges each image alone. A whole data set tells more:

1. CLIP favours some class names. If the classes are about equally common, evening
   out the answers removes that bias.
2. Images that look alike are usually of one class, so neighbours can vote.
3. The surest images of a class show what it looks like, better than its name does.

A second image model, such as DINOv2, may tell better than CLIP which images look alike.
The constants were chosen on CIFAR-100's training images.
"""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs
from cliplab.console import note
from cliplab.evaluate.predictions import Predictions
from cliplab.loaded_model import LoadedModel

MIN_IMAGES_PER_CLASS = 8  # with fewer, most of an image's neighbours are of other classes
NEIGHBOURS = 15
MAX_BIAS_STEP = math.log(1e9)  # for a class that no image is given to
MAX_CANDIDATES = 20_000  # for neighbours; beyond that, time would grow with the square
# How much each kind of evidence counts, beside the zero-shot logits.
FIRST_VOTE_WEIGHT, SECOND_VOTE_WEIGHT, DISCRIMINANT_WEIGHT = 1.3, 0.35, 0.22
LOOKS_WEIGHT = 2  # the length of a second model's features, beside CLIP's of length 1
ROUNDS_WITH_LOOKS = 3  # better neighbours make it pay to learn from the adapted answers again


def adapt(zero_shot: Predictions, looks: Tensor | None = None) -> Predictions:
    """The same images, classified again. Their labels are not looked at.

    `looks` are a second model's features of these images, [images, width].
    """
    logits = adapted_logits(zero_shot.features, zero_shot.logits, looks)
    return dataclasses.replace(zero_shot, logits=logits, predicted=logits.argmax(dim=1))


def without_margin(model: LoadedModel) -> LoadedModel:
    """The second model, cropping no margin. It does better if it sees all that CLIP sees."""
    resizing = dataclasses.replace(model.preprocess.resizing, short_side=None)
    preprocess = dataclasses.replace(model.preprocess, resizing=resizing)
    return dataclasses.replace(model, preprocess=preprocess)


def adapted_logits(features: Tensor, logits: Tensor, looks: Tensor | None = None) -> Tensor:
    """Better logits [images, classes], from unit features and their zero-shot logits."""
    per_class = len(features) / logits.shape[1]
    if per_class < MIN_IMAGES_PER_CLASS:
        note(f"Adapting needs {MIN_IMAGES_PER_CLASS} images per class or more, so nothing changes.")
        return logits
    if looks is not None:
        features = torch.cat([features, LOOKS_WEIGHT * F.normalize(looks)], dim=1)
    reliability = 1.1 * per_class / (per_class + 10)
    centred = features - features.mean(dim=0)
    neighbours = nearest(centred @ whitening(centred, 1.5), min(NEIGHBOURS, int(per_class / 2)))
    balancing = choose_balancing(logits, neighbours)

    def votes_of(voters: Tensor) -> Tensor:
        return reliability * (neighbours_mean(voters, neighbours) + 0.01).log()

    votes = votes_of(balance(logits, balancing))
    adapted = balance(logits + FIRST_VOTE_WEIGHT * votes, balancing)
    for _ in range(1 if looks is None else ROUNDS_WITH_LOOKS):
        discriminant = reliability * discriminant_scores(centred, adapted)
        evidence = SECOND_VOTE_WEIGHT * votes + DISCRIMINANT_WEIGHT * discriminant
        adapted = balance(logits + evidence, balancing)
        votes = votes_of(adapted)
    return adapted


def whitening(centred: Tensor, shrinkage: float) -> Tensor:
    """The matrix that evens out the spread of the features in all directions.

    `shrinkage` keeps it from blowing up directions that hold only noise.
    """
    spread, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    return directions / (spread.clamp(min=0) + shrinkage * spread.mean() + 1e-12).sqrt()


def nearest(features: Tensor, count: int) -> Tensor:
    """The rows of each image's nearest other images. [images, count]."""
    features = F.normalize(features)
    pool = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))
    pool = pool[:MAX_CANDIDATES]
    candidates = features[pool].T
    found = []
    for rows in torch.arange(len(features)).split(500):
        cosines = (features[rows] @ candidates).masked_fill_(rows[:, None] == pool, -2)
        found.append(pool[cosines.topk(count, dim=1).indices])
    return torch.cat(found)


def neighbours_mean(logits: Tensor, neighbours: Tensor) -> Tensor:
    """The mean probabilities of each image's neighbours. [images, classes]."""
    return F.embedding_bag(neighbours, logits.softmax(dim=1), mode="mean")


def balance(logits: Tensor, balancing: float) -> Tensor:
    """Sinkhorn balancing, damped by `balancing`. At 1, all classes get equal shares."""
    bias = torch.zeros(logits.shape[1])
    for _ in range(30 if balancing else 0):
        step = labs.lab2.sinkhorn_bias(logits + bias, 1).clamp(max=MAX_BIAS_STEP)
        bias = balancing * (bias + step)
    return logits + bias


def choose_balancing(logits: Tensor, neighbours: Tensor) -> float:
    """The most balancing that still lets neighbours agree.

    If the classes are really skewed, balancing splits the common ones between
    several names. Neighbours then disagree, which shows without any label.
    """
    agreement = {}
    for balancing in (0.0, 0.3, 0.5, 0.7, 0.85, 1.0):
        balanced = balance(logits, balancing)
        agreement[balancing] = (
            balanced.softmax(dim=1) * neighbours_mean(balanced, neighbours)
        ).sum()
    return max(e for e, score in agreement.items() if score >= 0.98 * max(agreement.values()))


def discriminant_scores(centred: Tensor, logits: Tensor) -> Tensor:
    """How far each image lies towards each class's surest images. [images, classes].

    This is linear discriminant analysis: directions count for less if images of
    one class differ along them.
    """
    probabilities = logits.softmax(dim=1)
    sizes = probabilities.sum(dim=0)  # [classes]
    rank = logits.log_softmax(dim=1).argsort(dim=0, descending=True).argsort(dim=0)
    weights = probabilities * (rank < 1.5 * sizes)
    means = weights.T @ centred / (weights.sum(dim=0)[:, None] + 1e-9)  # [classes, embed_dim]

    matrix = whitening(centred - means[logits.argmax(dim=1)], 0.5)
    means = means @ matrix
    typical_length = means.norm(dim=1) @ sizes / sizes.sum()
    # A class with hardly any images has an unreliable mean, so its scores are shrunk.
    lengths = typical_length * sizes / (sizes + 3)
    return centred @ matrix @ (F.normalize(means) * lengths[:, None]).T
