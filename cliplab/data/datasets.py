"""Images with a class each."""

import dataclasses
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cliplab.console import note
from cliplab.data.cifar import CIFAR, Cifar, read_cifar
from cliplab.data.folders import files_below, is_hidden
from cliplab.data.images import ImageSource
from cliplab.data.labels import distinct_labels
from cliplab.errors import InputError
from cliplab.files import user_path
from cliplab.tokenizer import clean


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


def hold_out(labels: Sequence[int], share: float, seed: int) -> tuple[list[int], list[int]]:
    """The rows to keep, and that share of each class to hold out. A lone image is kept."""
    quota = {label: max(n > 1, round(share * n)) for label, n in Counter(labels).items()}
    kept: list[int] = []
    held: list[int] = []
    for row in balanced_order(labels, seed):
        quota[labels[row]] -= 1
        (held if quota[labels[row]] >= 0 else kept).append(row)
    return sorted(kept), sorted(held)


def load_dataset(name: str, split: str = "test", data_dir: str | Path | None = None) -> Dataset:
    """The "train" or "test" images of cifar10, cifar100 or a folder.

    A folder has one subfolder per class, either directly or within `train` and `test`.
    """
    if cifar := cifar_named(name):
        images, labels = read_cifar(cifar, split, data_dir)
        names = [f"{split} {row}" for row in range(len(images))]
        return Dataset(cifar.name, cifar.classes, images, labels, names)

    root = user_path(name)
    if not root.is_dir():
        raise InputError(f"{name} is not a data set. Use cifar10, cifar100 or a folder.")
    parts = split_folders(root) or {split: root}
    spelled = [class_name(folder) for part in parts.values() for folder in subfolders(part)]
    if len({clean(text) for text in spelled}) < 2:
        raise InputError(f"{root} needs one subfolder of images per class, and at least two.")
    classes = distinct_labels(sorted(spelled))
    label_of = {clean(text): label for label, text in enumerate(classes)}
    images, labels = [], []
    for folder in visible(parts[split]):
        if not folder.is_dir():
            note(f"Skipped: {folder} is in no class's subfolder.")
            continue
        files = files_below(folder)
        images += files
        labels += [label_of[clean(class_name(folder))]] * len(files)
    if not images:
        raise InputError(f"The subfolders of {parts[split]} hold no images. Add some.")
    return Dataset(name, classes, images, labels, [str(path) for path in images])


def load_train_and_test(name: str, data_dir: str | Path | None = None) -> tuple[Dataset, Dataset]:
    """Both splits. A folder that has none gives about a fifth of its images to the test."""
    test = load_dataset(name, "test", data_dir)
    if cifar_named(name) or split_folders(user_path(name)):
        return load_dataset(name, "train", data_dir), test
    # By name, so that adding a photo cannot move an earlier one from training to the test.
    is_held = [zlib.crc32(os.fsencode(Path(file).name)) % 5 == 0 for file in test.names]
    kept, held = ([i for i, x in enumerate(is_held) if x == side] for side in (False, True))
    if not (kept and held):
        raise InputError(f"{name} has too few images to split for training and a test. Add more.")
    return test.select(kept), test.select(held)


def cifar_named(name: str) -> Cifar | None:
    return CIFAR.get(name.lower().replace("-", ""))


def split_folders(root: Path) -> dict[str, Path]:
    """The folders of the training and the test images, if there are both, with classes inside."""
    named = {folder.name.lower(): folder for folder in subfolders(root) if subfolders(folder)}
    train = next((named[name] for name in ("train", "training") if name in named), None)
    tests = ("test", "testing", "val", "valid", "validation")
    test = next((named[name] for name in tests if name in named), None)
    if train and not test and not any(path.is_file() for path in visible(train)):
        raise InputError(f"{root} has no test folder with classes in it. Pass --dataset={train}.")
    return {"train": train, "test": test} if train and test else {}


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not is_hidden(name)]


def class_name(folder: Path) -> str:
    """A folder called maple_tree holds the class "maple tree"."""
    return " ".join(folder.name.replace("_", " ").split()) or folder.name
