"""BLEU and CIDEr from COCO's evaluation library, and a baseline that writes nothing itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab.data.pairs import Pairs

# COCO's own tokenizer needs Java. Like it, this drops punctuation and splits off 's.
WORD = regex.compile(r"'s\b|\w+(?:-\w+)*")


@dataclass(frozen=True)
class Scores:
    """Each is 100 times the library's figure."""

    bleu1: float
    bleu4: float
    cider: float


def score_captions(captions: Sequence[str], pairs: Pairs) -> Scores:
    """One caption for each image of the pairs, against all of that image's own."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider

    def words(text: str) -> str:
        return " ".join(WORD.findall(text.lower()))

    written = {image: [words(caption)] for image, caption in enumerate(captions)}
    references: dict[int, list[str]] = {image: [] for image in written}
    for image, caption in zip(pairs.image_ids, pairs.captions, strict=True):
        references[image].append(words(caption))
    bleu, _ = Bleu(4).compute_score(references, written, verbose=0)
    cider, _ = Cider().compute_score(references, written)
    return Scores(100 * bleu[0], 100 * bleu[3], 100 * float(cider))


def nearest_captions(images: Tensor, features: Tensor, captions: Sequence[str]) -> list[str]:
    """For each image, the caption whose feature has the highest cosine with the image's."""
    features = F.normalize(features)
    nearest = torch.cat([(batch @ features.T).argmax(dim=1) for batch in images.split(1000)])
    return [captions[i] for i in nearest.tolist()]
