"""Zero-shot multi-label classification, measured by mean average precision (mAP)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cliplab import labs
from cliplab.data.folders import picture_batches
from cliplab.data.multilabel import MultiLabel
from cliplab.embed.encoder import Encoder
from cliplab.errors import InputError

IMAGES_AT_ONCE = 64
CROP_SHARE = 0.5  # of the photo's width and height
CROPS_ACROSS = 3


@dataclass(frozen=True)
class Ranking:
    """Scores for every class in every image. Average precisions are percentages."""

    scores: Tensor  # [images, classes]
    per_class: dict[str, float]  # worst first, without the classes that no image shows

    @property
    def map(self) -> float:
        return sum(self.per_class.values()) / len(self.per_class)


def crops_of(picture: Image.Image, size: int) -> Iterator[Image.Image]:
    """The whole picture, and then a grid of overlapping parts. Each is squashed to a square."""
    yield picture.resize((size, size))
    starts = torch.linspace(0, 1 - CROP_SHARE, CROPS_ACROSS).tolist()
    for top in starts:
        for left in starts:
            box = (left, top, left + CROP_SHARE, top + CROP_SHARE)
            x0, y0, x1, y1 = (edge * side for edge, side in zip(box, picture.size * 2, strict=True))
            yield picture.resize((size, size), box=(x0, y0, x1, y1))


def encode_crops(encoder: Encoder, data: MultiLabel) -> tuple[MultiLabel, Tensor]:
    """The images that can be read, and unit features of their crops. [images, crops, embed_dim]."""
    size, row_of = encoder.loaded.preprocess.size, {x: i for i, x in enumerate(data.pairs.images)}
    rows, parts = [], []
    for batch in picture_batches(data.pairs.images, IMAGES_AT_ONCE, size):
        crops = [crop for picture in batch.values() for crop in crops_of(picture, size)]
        parts.append(F.normalize(encoder.images(crops)).unflatten(0, (len(batch), -1)))
        rows += [row_of[path] for path in batch]
    return replace(data, pairs=data.pairs.select(rows)), torch.cat(parts)


def rank(data: MultiLabel, scores: Tensor) -> Ranking:
    present = data.present()
    precisions = {
        name: 100 * float(labs.lab3.average_precision(scores[:, i], present[:, i]))
        for i, name in enumerate(data.classes)
        if present[:, i].any()
    }
    if not precisions:
        raise InputError("None of these images has a label. Use more of them.")
    return Ranking(scores, dict(sorted(precisions.items(), key=lambda item: item[1])))


def rankings(data: MultiLabel, crops: Tensor, classes: Tensor, scale: float) -> dict[str, Ranking]:
    """Three ways to score, the best first. `classes` is [classes, embed_dim], of length 1."""
    cosines = crops @ classes.T  # [images, crops, classes]
    return {
        f"softmax over {crops.shape[1]} crops": rank(
            data, labs.lab3.presence_scores(cosines, scale)
        ),
        "softmax": rank(data, labs.lab3.presence_scores(cosines[:, :1], scale)),
        "cosines": rank(data, cosines[:, 0]),
    }
