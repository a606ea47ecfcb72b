"""Finding the training and the test folder of a data set, under the names that people give them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from cliplab.data.folders import is_hidden
from cliplab.data.images import IMAGE_SUFFIXES
from cliplab.errors import InputError

# Each list is in order of preference.
TRAIN_WORDS = ("train", "training")
TEST_WORDS = ("test", "testing", "val", "valid", "validation")
SPLIT_WORDS = (*TRAIN_WORDS, *TEST_WORDS, "pred", "predict", "prediction")
FILLER_WORDS = ("set", "data", "dataset", "split", "image", "images", "img", "imgs", "photos")
RUN_TOGETHER = re.compile(rf"\b({'|'.join(SPLIT_WORDS)})(?=({'|'.join(FILLER_WORDS)})\b)")


@dataclass(frozen=True)
class FolderName:
    """seg_train_set has the split word "train" and the subject {"seg"}."""

    split_word: str | None
    subject: frozenset[str]


def parse_name(folder: Path) -> FolderName:
    """Digits and punctuation separate words, and so does a capital letter as in TrainImages."""
    spaced = re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    words = RUN_TOGETHER.sub(r"\1 ", spaced).split()
    split_word = next((word for word in words if word in SPLIT_WORDS), None)
    return FolderName(split_word, frozenset(words) - {*SPLIT_WORDS, *FILLER_WORDS})


def split_folders(root: Path) -> dict[str, Path]:
    """The folders that hold the "train" and the "test" classes, or {} if `root` has no splits.

    Two folders are splits if their names differ only in the split word, and both have subfolders.
    So seg_train and seg_test are splits, and bullet_train and test_tube are classes.
    """
    names = {folder: parse_name(folder) for folder in subfolders(root)}
    pairs = [
        (train, test)
        for train in names
        if names[train].split_word in TRAIN_WORDS
        for test in names
        if names[test].split_word in TEST_WORDS and names[test].subject == names[train].subject
    ]
    if labelled := [pair for pair in pairs if all(subfolders(unwrap(side)) for side in pair)]:
        train, test = preferred_pair(labelled)
        return {"train": unwrap(train), "test": unwrap(test)}
    refuse_incomplete_splits(root, names)
    # Unpacking an archive often adds one wrapper folder around the splits.
    inside = [folder for folder in names if holds_images(folder)] or list(names)
    return split_folders(inside[0]) if len(inside) == 1 else {}


def preferred_pair(pairs: list[tuple[Path, Path]]) -> tuple[Path, Path]:
    """Plain names such as `train` come first, and `test` comes before `val`."""

    def rank(pair: tuple[Path, Path]) -> tuple[int, list[int]]:
        longer_names = sum(folder.name.lower() not in SPLIT_WORDS for folder in pair)
        return longer_names, [SPLIT_WORDS.index(parse_name(folder).split_word) for folder in pair]

    best, *others = sorted(pairs, key=rank)
    if others and rank(others[0]) == rank(best):
        tied = ", ".join(sorted({folder.name for folder in (*best, *others[0])}))
        raise InputError(
            f"{best[0].parent} has several training or test folders ({tied}). "
            "Rename the two that you want to train and test."
        )
    return best


def refuse_incomplete_splits(root: Path, names: dict[Path, FolderName]) -> None:
    """Stop where folders that look like splits would otherwise be read as classes."""
    for train, name in names.items():
        if name.split_word not in TRAIN_WORDS:
            continue
        others = [folder for folder in names if folder != train and names[folder].split_word]
        partners = [folder for folder in others if names[folder].subject == name.subject]
        inner = unwrap(train)
        classes = {folder.name for folder in subfolders(inner)}
        has_loose_images = any(map(has_image_suffix, visible(inner)))
        if classes and not has_loose_images and (partners or not name.subject):
            raise InputError(
                f"{root} has no test folder with classes in it. Pass --dataset={inner}. "
                f"If {train.name} is a class, put an image directly into it."
            )
        if any(holds_images(folder) for folder in names if not names[folder].split_word):
            continue  # it stands among ordinary classes
        with_same_classes = [
            f for f in others if classes & {each.name for each in subfolders(unwrap(f))}
        ]
        if doubtful := partners or with_same_classes:
            raise InputError(
                f"{train} and {doubtful[0].name} may be splits or classes. Splits need the names "
                "train and test, and one subfolder per class in each. Classes need other names."
            )


def unwrap(folder: Path) -> Path:
    """The inner folder of seg_train/seg_train or train/images, and otherwise the folder itself."""
    inside = subfolders(folder)
    if len(inside) == 1 and inside[0].name.lower() in (folder.name.lower(), *FILLER_WORDS):
        return inside[0]
    return folder


def holds_images(folder: Path) -> bool:
    """Whether a file in or below the folder is named like an image."""
    return any(has_image_suffix(Path(name)) for _, _, names in os.walk(folder) for name in names)


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not is_hidden(name)]
