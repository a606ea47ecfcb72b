"""Searching photos. The embedding cache is the index, so there is none to keep up to date."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch.nn.functional as F

from cliplab.embed.encoder import Encoder
from cliplab.errors import InputError


@dataclass(frozen=True)
class Match:
    image: str
    cosine: float


def search(
    encoder: Encoder, photos: Sequence[Path], query: str | Path, top_k: int = 12
) -> list[Match]:
    """The best photos for a description (a str) or an example image (a Path), best first."""
    if isinstance(query, str) and not query.strip():
        raise InputError('The query is empty. Describe a photo, as in "a dog in the snow".')
    wanted = encoder.texts([query]) if isinstance(query, str) else encoder.images([query])
    found = encoder.readable_images(photos)
    cosines = F.normalize(found.features) @ F.normalize(wanted)[0]  # [photos]
    best = cosines.argsort(descending=True, stable=True)[:top_k].tolist()
    return [Match(str(photos[found.rows[i]]), cosines[i].item()) for i in best]
