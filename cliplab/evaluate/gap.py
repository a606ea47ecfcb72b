"""The modality gap: CLIP keeps images and texts in two separate regions of its space."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs

BINS = np.linspace(-1, 1, 201)  # for the Jensen-Shannon distance
MAX_CAPTIONS = 5000  # the number of cosines grows as its square
COSINE_NAMES = {
    "matching": "an image and its caption",
    "image_text": "any image and any caption",
    "text_text": "two captions",
}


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


def centred(features: Tensor, reference: Tensor) -> Tensor:
    """The features, centred on the mean of `reference`. It is the cheapest way to close the gap."""
    return subtract_mean(features, unit_mean(reference))


def unit_mean(features: Tensor) -> Tensor:
    """The mean of the features after each is given length 1. [embed_dim]."""
    return F.normalize(features).mean(dim=0)


def subtract_mean(features: Tensor, mean: Tensor) -> Tensor:
    """Subtract the mean from the unit features, and give them length 1 again."""
    return F.normalize(F.normalize(features) - mean)


def similarities(images: Tensor, captions: Tensor, image_ids: Tensor) -> dict[str, np.ndarray]:
    """The cosines of matching pairs, of all image-caption pairs, and of all caption pairs."""
    images, captions = F.normalize(images), F.normalize(captions)
    matching = (images[image_ids] * captions).sum(dim=1)
    some = torch.randperm(len(captions), generator=torch.Generator().manual_seed(0))[:MAX_CAPTIONS]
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
        labs.lab5.modality_gap(images, captions).item(),
        jensen_shannon(*compared),
        wasserstein(*compared),
        *(Spread(float(x.mean()), float(x.std())) for x in cosines.values()),
    )


def jensen_shannon(a: np.ndarray, b: np.ndarray) -> float:
    """0 for two sets of cosines with equal histograms, and 1 if they do not overlap."""
    from scipy.spatial.distance import jensenshannon  # slow to import

    distance = jensenshannon(np.histogram(a, BINS)[0], np.histogram(b, BINS)[0], base=2)
    return float(np.nan_to_num(distance))  # rounding can leave it the root of a negative zero


def wasserstein(a: np.ndarray, b: np.ndarray) -> float:
    """How far the cosines of one set must move, on average, to be distributed as the other's."""
    from scipy.stats import wasserstein_distance  # slow to import

    # Fine histograms stand in for the cosines, as sorting millions of them would take seconds.
    (counts_a, edges), (counts_b, _) = (np.histogram(x, 20_000, (-1, 1)) for x in (a, b))
    return float(wasserstein_distance(edges[1:], edges[1:], counts_a, counts_b))
