"""Classification data sets: loading, sampling, and splitting into training and test images."""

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
from cliplab.data.folders import files_below
from cliplab.data.images import ImageSource
from cliplab.data.labels import distinct_labels
from cliplab.data.splits import split_folders, subfolders, visible
from cliplab.errors import InputError
from cliplab.files import user_path
from cliplab.tokenizer import clean


@dataclass(frozen=True)
class Dataset:
    """Image i shows classes[labels[i]], and is called names[i] in reports.

    Images with equal `groups` are copies of one picture. None means that copies were not sought.
    """

    name: str
    classes: list[str]
    images: list[ImageSource]
    labels: list[int]
    names: list[str]
    groups: list[int] | None = None

    def __len__(self) -> int:
        return len(self.images)

    def select(self, rows: Sequence[int]) -> "Dataset":
        """The data set with only these rows."""
        return dataclasses.replace(
            self,
            images=[self.images[i] for i in rows],
            labels=[self.labels[i] for i in rows],
            names=[self.names[i] for i in rows],
            groups=None if self.groups is None else [self.groups[i] for i in rows],
        )

    def sample(self, count: int | None, seed: int = 0) -> "Dataset":
        """A class-balanced sample of `count` images. None means all of them."""
        if count is None or count >= len(self):
            return self
        return self.select(sorted(balanced_order(self.labels, seed)[:count]))


def balanced_order(labels: Sequence[int], seed: int) -> list[int]:
    """A shuffle that takes one image of every class, then a second, and so on.

    Every prefix of it is a balanced sample, so a larger sample contains every smaller one.
    """
    random = np.random.RandomState(seed)  # its numbers stay the same in every NumPy version
    shuffled = random.permutation(len(labels))
    shuffled_labels = np.asarray(labels)[shuffled]
    turn = np.empty(len(labels), dtype=int)
    for label in set(labels):
        members = shuffled_labels == label
        turn[members] = np.arange(members.sum())
    return shuffled[turn.argsort(kind="stable")].tolist()


def hold_out(
    labels: Sequence[int], share: float, seed: int, groups: Sequence[int] | None = None
) -> tuple[list[int], list[int]]:
    """A stratified split: the rows to keep, and the rows of that share of each class.

    A class of one image is kept. Rows with equal `groups` count as one, and stay on one side.
    """
    groups = range(len(labels)) if groups is None else groups
    label_of: dict[int, int] = {}
    for group, label in zip(groups, labels, strict=True):
        label_of.setdefault(group, label)
    distinct, group_labels = list(label_of), list(label_of.values())
    quota = {label: max(n > 1, round(share * n)) for label, n in Counter(group_labels).items()}
    held = set()
    for i in balanced_order(group_labels, seed):
        if quota[group_labels[i]] > 0:
            quota[group_labels[i]] -= 1
            held.add(distinct[i])
    return partition([group in held for group in groups])


def partition(is_held: Sequence[bool]) -> tuple[list[int], list[int]]:
    """The rows that are kept, and the rows that are held out."""
    rows = range(len(is_held))
    return [row for row in rows if not is_held[row]], [row for row in rows if is_held[row]]


def load_dataset(name: str, split: str = "test", data_dir: str | Path | None = None) -> Dataset:
    """The "train" or "test" images of cifar10, cifar100 or a folder.

    A folder has one subfolder per class, either directly or within a training and a test folder.
    """
    if cifar := cifar_named(name):
        images, labels = read_cifar(cifar, split, data_dir)
        names = [f"{split} {row}" for row in range(len(images))]
        return Dataset(cifar.name, cifar.classes, images, labels, names)

    root = user_path(name)
    if not root.is_dir():
        raise InputError(
            f"{name} is not a data set with one class for each image. "
            "Use cifar10, cifar100 or a folder."
        )
    parts = split_folders(root) or {split: root}
    spelled = [class_name(folder.name) for part in parts.values() for folder in subfolders(part)]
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
        labels += [label_of[clean(class_name(folder.name))]] * len(files)
    if not images:
        raise InputError(f"The subfolders of {parts[split]} hold no images. Add some.")
    return Dataset(name, classes, images, labels, [str(path) for path in images])


def load_train_and_test(name: str, data_dir: str | Path | None = None) -> tuple[Dataset, Dataset]:
    """Both splits. A folder that has none gives about a fifth of its images to the test.

    No picture of a folder is in both. CIFAR keeps its standard splits, so that scores compare.
    """
    test = load_dataset(name, "test", data_dir)
    if cifar_named(name):
        return load_dataset(name, "train", data_dir), test
    from cliplab.data.copies import copy_groups  # SciPy is slow to import

    if not split_folders(user_path(name)):
        return split_by_file_name(dataclasses.replace(test, groups=copy_groups(test.images)))
    train = load_dataset(name, "train", data_dir)
    groups = copy_groups(train.images + test.images)
    train = dataclasses.replace(train, groups=groups[: len(train)])
    test = dataclasses.replace(test, groups=groups[len(train) :])
    # A group is numbered by its first row, and the training images come first.
    unseen, seen = partition([group < len(train) for group in groups[len(train) :]])
    if not unseen:
        raise InputError(f"Every test image of {name} is also a training image. Add new ones.")
    if seen:
        note(
            f"Left out of the test: {len(seen):,} of {len(test):,} images that are copies of "
            f"training images, such as {test.names[seen[0]]}."
        )
    return train, test.select(unseen)


def split_by_file_name(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """A hash of the file name picks the side, so adding other photos moves no earlier one.

    Copies follow the shortest name among them: "IMG_1 (1).jpg" goes where "IMG_1.jpg" is.
    """
    groups = dataset.groups or range(len(dataset))
    names = [Path(file).name for file in dataset.names]
    name_of: dict[int, str] = {}
    for row in sorted(range(len(names)), key=lambda row: (len(names[row]), names[row])):
        name_of.setdefault(groups[row], names[row])
    kept, held = partition([zlib.crc32(os.fsencode(name_of[group])) % 5 == 0 for group in groups])
    if not (kept and held):
        raise InputError(
            f"{dataset.name} has too few different images to split for training and a test. "
            "Add more."
        )
    return dataset.select(kept), dataset.select(held)


def cifar_named(name: str) -> Cifar | None:
    return CIFAR.get(name.lower().replace("-", ""))


def class_name(folder_name: str) -> str:
    """A folder called maple_tree holds the class "maple tree"."""
    return " ".join(folder_name.replace("_", " ").split()) or folder_name
