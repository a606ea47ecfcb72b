"""Retrieval: finding the image for a caption, and the caption for an image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs
from cliplab.data.pairs import Pairs
from cliplab.embed.encoder import Encoder

KS = (1, 5, 10)


@dataclass(frozen=True)
class Retrieval:
    """Recall at each K, in percent. It falls as the gallery grows, so the sizes come along."""

    images: int
    captions: int
    text_to_image: dict[str, float]
    image_to_text: dict[str, float]


@dataclass(frozen=True)
class EncodedPairs:
    """The pairs whose images can be read, and their features."""

    pairs: Pairs
    images: Tensor  # [images, embed_dim]
    captions: Tensor  # [captions, embed_dim]
    image_ids: Tensor  # [captions], the row of each caption's image


def measure_retrieval(images: Tensor, captions: Tensor, image_ids: Tensor) -> Retrieval:
    """Recall in both directions, from features. Any of an image's captions is a match."""
    both = labs.lab3.recall_both_ways(F.normalize(images), F.normalize(captions), image_ids, KS)
    by_k = ({f"r{k}": float(x) for k, x in zip(KS, recalls, strict=True)} for recalls in both)
    return Retrieval(len(images), len(captions), *by_k)


def encode_pairs(encoder: Encoder, pairs: Pairs) -> EncodedPairs:
    """Long captions are cut, and an image that cannot be read is left out with its captions."""
    pairs, images = encoder.pairs(pairs)
    captions = encoder.texts(pairs.captions, truncate=True)
    return EncodedPairs(pairs, images, captions, torch.tensor(pairs.image_ids))


def retrieve(encoder: Encoder, pairs: Pairs) -> Retrieval:
    """Recall in both directions."""
    encoded = encode_pairs(encoder, pairs)
    return measure_retrieval(encoded.images, encoded.captions, encoded.image_ids)
