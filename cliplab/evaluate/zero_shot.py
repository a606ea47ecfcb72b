"""Lab 1's zero-shot steps, put together for the commands that need more than `zero_shot`."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from cliplab import labs
from cliplab.data.datasets import Dataset
from cliplab.data.prompts import PAPER_TEMPLATES, fill
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.predictions import Predictions


def class_features(
    encoder: Encoder, classes: Sequence[str], templates: Sequence[str] = PAPER_TEMPLATES
) -> Tensor:
    """A feature of length 1 for each class, averaged over the templates. [classes, embed_dim]."""
    prompts = fill(templates, classes)
    if len(templates) == 1:  # there is nothing to average, so model.py alone will do
        return F.normalize(encoder.texts([prompt for (prompt,) in prompts]))
    return labs.lab1.ensemble(labs.lab1.encode_prompts(encoder, prompts))


def predict_classes(dataset: Dataset, images: Tensor, classes: Tensor, scale: float) -> Predictions:
    """The zero-shot answers, from image and class features of length 1."""
    logits = labs.lab1.score(images, classes, scale)
    return Predictions(dataset, images, logits, labs.lab1.predict(logits))
