"""The modality gap: CLIP keeps images and texts in two separate regions of its space."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

BINS = np.linspace(-1, 1, 201)  # for the Jensen-Shannon distance
MOST_CAPTIONS = 5000  # the number of cosines grows as its square


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float


@dataclass(frozen=True)
class Gap:
    """docs/lab5.md defines each figure. The two distances compare image_text with text_text."""

    gap: float
    jensen_shannon: float
    wasserstein: float
    matching: Spread
    image_text: Spread
    text_text: Spread


def modality_gap(images: Tensor, texts: Tensor) -> Tensor:
    """One number from 0 to 2, for features [images, embed_dim] and [texts, embed_dim]."""
    # Exercise gap: Give every feature length 1. Then set gap to the Euclidean distance
    # between the mean image and the mean text. The means are not normalised again.
    gap = (F.normalize(images).mean(dim=0) - F.normalize(texts).mean(dim=0)).norm()
    # End of exercise.
    return gap


def centred(features: Tensor, reference: Tensor) -> Tensor:
    """Unit features, less the mean of others of their kind: the cheapest way to close the gap."""
    return F.normalize(F.normalize(features) - F.normalize(reference).mean(dim=0))


def similarities(images: Tensor, captions: Tensor, image_ids: Tensor) -> dict[str, np.ndarray]:
    """The cosines of matching pairs, of all image-caption pairs, and of all caption pairs."""
    images, captions = F.normalize(images), F.normalize(captions)
    matching = (images[image_ids] * captions).sum(dim=1)
    some = torch.randperm(len(captions), generator=torch.Generator().manual_seed(0))[:MOST_CAPTIONS]
    images, captions = images[image_ids[some].unique()], captions[some]
    each_once = torch.ones(len(some), len(some), dtype=torch.bool).triu(diagonal=1)
    return {
        "matching": matching.numpy(),
        "image_text": (images @ captions.T).flatten().numpy(),
        "text_text": (captions @ captions.T).numpy()[each_once.numpy()],
    }


def measure_gap(images: Tensor, captions: Tensor, cosines: dict[str, np.ndarray]) -> Gap:
    """The gap, and figures on the cosines from `similarities`."""
    compared = [cosines[name].clip(-1, 1) for name in ("image_text", "text_text")]
    return Gap(
        modality_gap(images, captions).item(),
        jensen_shannon(*compared),
        wasserstein(*compared),
        *(Spread(float(x.mean()), float(x.std())) for x in cosines.values()),
    )


def jensen_shannon(a: np.ndarray, b: np.ndarray) -> float:
    """0 for two sets of cosines with equal histograms, and 1 if they do not overlap."""
    p, q = (torch.tensor(np.histogram(x, BINS)[0] / len(x)) for x in (a, b))
    mixed, first, second = (torch.special.entr(x).sum() for x in ((p + q) / 2, p, q))
    return float(((mixed - (first + second) / 2) / np.log(2)).clamp(min=0).sqrt())


def wasserstein(a: np.ndarray, b: np.ndarray) -> float:
    """How far the cosines of one set must move, on average, to lie as the other's do.

    It is the area between the two cumulative histograms. Bins spare sorting millions.
    """
    p, q = (np.histogram(x, 20_000, (-1, 1))[0].cumsum() / len(x) for x in (a, b))
    return float(2 * np.abs(p - q).mean())
