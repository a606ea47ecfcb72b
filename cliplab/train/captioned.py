"""Training data for CLIP: each distinct image with the numbers of its distinct captions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
import xxhash
from torch import Tensor

from cliplab.data.copies import copy_groups
from cliplab.data.datasets import Dataset
from cliplab.data.images import ImageSource
from cliplab.data.pairs import Pairs
from cliplab.data.prompts import fill
from cliplab.loaded_model import LoadedModel
from cliplab.model import CLIP
from cliplab.train.pixels import decode_once

CAPTIONS_PER_IMAGE = 5  # in one batch


@dataclass(frozen=True)
class Captioned:
    """Equal images share a number, and so do captions with equal tokens."""

    pixels: Tensor  # [images, 3, size, size]
    texts: list[tuple[int, ...]]
    texts_of: dict[int, list[int]]  # by row of pixels; a repeat of an earlier image has no entry
    sources: list[int]  # for each row of pixels, which of the given images it is
    groups: list[int]  # for each row of pixels; copies of one picture have the same number
    digest: str

    def batch(self, images: list[int]) -> tuple[Tensor, Tensor]:
        """Some captions of these images, and which match which: [texts] and [images, texts]."""
        column: dict[int, int] = {}
        for image in images:
            own = self.texts_of[image]
            for i in torch.randperm(len(own))[:CAPTIONS_PER_IMAGE].tolist():
                column.setdefault(own[i], len(column))
        positive = torch.zeros(len(images), len(column), dtype=torch.bool)
        for row, image in zip(positive.numpy(), images, strict=True):
            row[[column[text] for text in self.texts_of[image] if text in column]] = True
        return torch.tensor(list(column)), positive


def from_pairs(pairs: Pairs, model: CLIP) -> Captioned:
    captions: list[list[int]] = [[] for _ in pairs.images]
    for caption, image in enumerate(pairs.image_ids):
        captions[image].append(caption)
    return prepare(pairs.images, pairs.captions, captions, model, copy_groups(pairs.images))


def from_classes(dataset: Dataset, templates: Sequence[str], model: CLIP) -> Captioned:
    """Each image's captions are its class's name in every template."""
    prompts = [prompt for group in fill(templates, dataset.classes) for prompt in group]
    count = len(templates)
    captions = [range(label * count, (label + 1) * count) for label in dataset.labels]
    return prepare(dataset.images, prompts, captions, model, dataset.groups)


def prepare(
    images: Sequence[ImageSource],
    captions: Sequence[str],
    captions_of: Sequence[Iterable[int]],
    model: CLIP,
    groups: Sequence[int] | None = None,
) -> Captioned:
    numbers: dict[tuple[int, ...], int] = {}
    loaded = LoadedModel.of(model)
    tokens = loaded.tokenizer.token_ids(captions, truncate=True)
    number_of = [numbers.setdefault(ids, len(numbers)) for ids in tokens]

    sources, pixels = decode_once(images, loaded.preprocess)
    first: dict[int, int] = {}
    texts_of: dict[int, list[int]] = {}
    for row, (source, image) in enumerate(zip(sources, pixels.numpy(), strict=True)):
        same = first.setdefault(xxhash.xxh3_128_intdigest(image.data), row)
        own = [*texts_of.get(same, ()), *(number_of[i] for i in captions_of[source])]
        texts_of[same] = list(dict.fromkeys(own))
    digest = xxhash.xxh3_64_hexdigest(repr((list(first), list(numbers), texts_of)).encode())
    own_groups = sources if groups is None else [groups[source] for source in sources]
    return Captioned(pixels, list(numbers), texts_of, sources, own_groups, digest)
