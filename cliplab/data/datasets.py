"""Images with a class each."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cliplab.data.cifar import CIFAR, read_cifar
from cliplab.data.images import ImageSource
from cliplab.errors import InputError


@dataclass(frozen=True)
class Dataset:
    """Image i shows classes[labels[i]], and is called names[i] in reports."""

    name: str
    classes: list[str]
    images: list[ImageSource]
    labels: list[int]
    names: list[str]

    def __len__(self) -> int:
        return len(self.images)

    def select(self, rows: Sequence[int]) -> "Dataset":
        """Only these images."""
        return dataclasses.replace(
            self,
            images=[self.images[i] for i in rows],
            labels=[self.labels[i] for i in rows],
            names=[self.names[i] for i in rows],
        )

    def sample(self, count: int | None, seed: int = 0) -> "Dataset":
        """`count` images, as evenly over the classes as can be. None means all."""
        if count is None or count >= len(self):
            return self
        return self.select(sorted(balanced_order(self.labels, seed)[:count]))


def balanced_order(labels: Sequence[int], seed: int) -> list[int]:
    """A shuffle that takes one image of every class, then a second, and so on.

    Any start of it is a balanced sample, and holds every shorter one.
    """
    random = np.random.RandomState(seed)  # its numbers stay the same in every NumPy version
    shuffled = random.permutation(len(labels))
    shuffled_labels = np.asarray(labels)[shuffled]
    turn = np.empty(len(labels), dtype=int)
    for label in set(labels):
        members = shuffled_labels == label
        turn[members] = np.arange(members.sum())
    return shuffled[turn.argsort(kind="stable")].tolist()


def load_dataset(name: str, split: str = "test", data_dir: str | Path | None = None) -> Dataset:
    """The "train" or "test" images of cifar10 or cifar100."""
    cifar = CIFAR.get(name.lower().replace("-", ""))
    if cifar is None:
        raise InputError(f"{name} is not a data set. Use cifar10 or cifar100.")
    images, labels = read_cifar(cifar, split, data_dir)
    names = [f"{split} {row}" for row in range(len(images))]
    return Dataset(cifar.name, cifar.classes, images, labels, names)
