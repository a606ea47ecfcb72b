"""Retrieval: finding the image for a caption, and the caption for an image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs
from cliplab.data.pairs import Pairs
from cliplab.embed.encoder import Encoder

KS = (1, 5, 10)
QUERIES_AT_ONCE = 1000  # all scores at once would need memory for queries x items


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


def recalls(
    queries: Tensor, query_ids: Tensor, items: Tensor, item_ids: Tensor
) -> dict[str, float]:
    """The percentage of queries that find a match, as {"r1": ..., "r5": ..., "r10": ...}."""
    hits = dict.fromkeys(KS, 0)
    for rows in torch.arange(len(queries)).split(QUERIES_AT_ONCE):
        scores = queries[rows] @ items.T  # [queries, items]
        for k in KS:
            found = labs.lab3.found_in_top_k(scores, query_ids[rows], item_ids, min(k, len(items)))
            hits[k] += int(found.sum())
    return {f"r{k}": 100 * hits[k] / len(queries) for k in KS}


def measure_retrieval(images: Tensor, captions: Tensor, image_ids: Tensor) -> Retrieval:
    """Recall in both directions, from features. Any of an image's captions is a match."""
    images, captions = F.normalize(images), F.normalize(captions)
    own_ids = torch.arange(len(images))
    return Retrieval(
        len(images),
        len(captions),
        text_to_image=recalls(captions, image_ids, images, own_ids),
        image_to_text=recalls(images, own_ids, captions, image_ids),
    )


def encode_pairs(encoder: Encoder, pairs: Pairs) -> EncodedPairs:
    """Long captions are cut, and an image that cannot be read is left out with its captions."""
    pairs, images = encoder.pairs(pairs)
    captions = encoder.texts(pairs.captions, truncate=True)
    return EncodedPairs(pairs, images, captions, torch.tensor(pairs.image_ids))


def retrieve(encoder: Encoder, pairs: Pairs) -> Retrieval:
    """Recall in both directions."""
    encoded = encode_pairs(encoder, pairs)
    return measure_retrieval(encoded.images, encoded.captions, encoded.image_ids)
