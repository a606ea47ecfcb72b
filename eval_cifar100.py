"""Zero-shot accuracy: classify a data set by the names of its classes alone.

python eval_cifar100.py --num_samples=1000
python eval_cifar100.py --num_samples=1000 --prompt_template="a photo of a {}."
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab.data.datasets import Dataset
from cliplab.evaluate.predictions import Predictions

if TYPE_CHECKING:  # so that these exercises can be checked while model.py is unfinished
    from cliplab.embed.encoder import Encoder


def encode_prompts(encoder: "Encoder", prompts: Sequence[Sequence[str]]) -> Tensor:
    """A feature of length 1 for each prompt of each class. [classes, templates, embed_dim]."""
    features = encoder.texts([prompt for of_class in prompts for prompt in of_class])
    features = features.unflatten(0, (len(prompts), -1))  # [classes, templates, embed_dim]

    # Exercise text_features: Give every prompt's feature length 1.
    features = features / features.norm(dim=-1, keepdim=True)
    # End of exercise.
    return features


def encode_images(encoder: "Encoder", dataset: Dataset) -> tuple[Dataset, Tensor]:
    """The images that can be read, and a feature of length 1 for each. [images, embed_dim]."""
    dataset, features = encoder.dataset(dataset)

    # Exercise image_features: Give every image's feature length 1.
    features = features / features.norm(dim=-1, keepdim=True)
    # End of exercise.
    return dataset, features


def score(image_features: Tensor, class_features: Tensor, scale: float) -> Tensor:
    """How well each image matches each class. [images, classes]."""
    # Exercise score: Set logits to the cosine of each image with each class, times
    # scale. The features have length 1 already.
    logits = scale * image_features @ class_features.T
    # End of exercise.
    return logits


def predict(logits: Tensor) -> Tensor:
    """The chosen class for each image: [images, classes] -> [images]."""
    # Exercise predict: Set predicted to the index of each image's best class.
    predicted = logits.argmax(dim=1)
    # End of exercise.
    return predicted


def ensemble(features: Tensor) -> Tensor:
    """One feature of length 1 per class: [classes, templates, embed_dim] -> [classes, embed_dim].

    Each wording has quirks of its own, and they partly cancel in the average.
    """
    # Exercise ensemble: Set class_features to the average of each class's prompts.
    # An average of different directions is shorter than 1, so restore the length.
    class_features = features.mean(dim=1)
    class_features = class_features / class_features.norm(dim=-1, keepdim=True)
    # End of exercise.
    return class_features


def zero_shot(
    encoder: "Encoder", dataset: Dataset, prompts: Sequence[Sequence[str]]
) -> Predictions:
    """Classify every image. prompts[i] are the sentences for class i."""
    class_features = ensemble(encode_prompts(encoder, prompts))  # [classes, embed_dim]
    dataset, image_features = encode_images(encoder, dataset)  # [images, embed_dim]
    logits = score(image_features, class_features, encoder.scale)  # [images, classes]
    return Predictions(dataset, image_features, logits, predict(logits))


if __name__ == "__main__":
    from cliplab.commands.cli import run_command

    run_command("eval")  # reads the flags, calls zero_shot above, and prints the results
