"""Words for a data set's classes, from a file with rows of `class,name`."""

import csv
import dataclasses
import re
from collections import Counter
from pathlib import Path

from cliplab.console import note
from cliplab.data.datasets import Dataset, class_name
from cliplab.data.label_files import read_rows
from cliplab.data.lists import parse_literal
from cliplab.data.skipping import some_of
from cliplab.data.tables import SEPARATORS, normalise_name
from cliplab.errors import InputError
from cliplab.tokenizer import clean

WORDNET_ID = re.compile(r"n[0-9]{8}")  # how ImageNet names its folders
HEADERS = {"class", "classes", "folder", "id", "label", "wnid", "synset"}
NAME_HEADERS = {"name", "names", "classname", "word", "words", "description"}


def class_words(classes: list[str], path: Path | None) -> list[str]:
    """The words for each class: those in the file, or else the class's own name."""
    given = read_class_names(path, classes) if path else {}
    words = [given.get(class_key(name), name) for name in classes]
    if unnamed := [word for word in words if WORDNET_ID.fullmatch(word)]:
        raise InputError(
            f"CLIP cannot read class names such as {unnamed[0]}. Give each of them words in "
            f"{path or '--class_names=FILE'}, in rows such as: n01440764,tench"
        )
    return words


def renamed(dataset: Dataset, words: list[str]) -> Dataset:
    """The data set with these words for its classes. Two that share a word stay two classes."""
    counts = Counter(map(clean, words))
    if shared := [word for word, count in counts.items() if count > 1]:
        note(f"Several classes are called {some_of(shared)}, so CLIP cannot tell them apart.")
    classes = [
        word if counts[clean(word)] == 1 else f"{word} ({name})"
        for word, name in zip(words, dataset.classes, strict=True)
    ]
    return dataclasses.replace(dataset, classes=classes)


def read_class_names(path: Path, classes: list[str]) -> dict[str, str]:
    """The words by `class_key`. Only rows that start with a class count, so a title is harmless."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    known = set(map(class_key, classes))
    words: dict[str, str] = {}
    unknown = []
    for row in rows_of(path, known):
        key, cells = class_key(row[0]), [" ".join(cell.split()) for cell in row[1:] if cell.strip()]
        if key not in known:
            unknown += [row[0]] if cells and not WORDNET_ID.fullmatch(key) else []
        elif len(cells) != 1:
            raise InputError(
                f"In {path}, the row of {row[0]} has {len(cells)} names. "
                "Give it one, in quotes if it holds a comma."
            )
        elif words.setdefault(key, cells[0]) != cells[0]:
            raise InputError(f"{path} has two names for {row[0]}. Keep one.")
    if not words:
        raise InputError(
            f"No row of {path} starts with a class of this data set. "
            f"Write rows of class,name such as: {classes[0]},some words"
        )
    if unknown:
        note(f"{path} has names for {some_of(unknown)}, which this data set has no class for.")
    return words


def rows_of(path: Path, known: set[str]) -> list[list[str]]:
    """The rows, class first, of a table, a JSON dict, or one of ImageNet's own lists."""
    lines = [line.strip() for line in read_rows(path) if line.strip()]
    if isinstance(mapping := parse_literal("\n".join(lines)), dict):
        # imagenet_class_index.json has "0": ["n01440764", "tench"].
        rows = [x if isinstance(x, list) and x else [key, x] for key, x in mapping.items()]
        if not all(isinstance(cell, str) for row in rows for cell in row):
            raise InputError(f'{path} must map each class to a text, as in {{"ray": "stingray"}}.')
        return [[str(cell).replace("_", " ") for cell in row] for row in rows]
    # ImageNet's text files have "n01440764 tench, Tinca tinca", of which the first name is used.
    synsets = [re.match(r"(n[0-9]{8})\s+([^,;|\"\s][^,]*)", line) for line in lines]
    if all(synsets):
        return [list(found.groups()) for found in synsets if found]
    try:
        tables = [split_rows(lines, separator, known) for separator in SEPARATORS]
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Write rows of class,name.") from None
    return max(tables, key=lambda rows: sum(class_key(row[0]) in known for row in rows))


def split_rows(lines: list[str], separator: str, known: set[str]) -> list[list[str]]:
    """The rows below any header. With a header, its two columns may stand anywhere."""
    rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    for number, row in enumerate(rows):
        if class_key(row[0]) in known:  # a header cannot come after this
            break
        names = [normalise_name(cell) for cell in row]
        ids = [i for i, name in enumerate(names) if name in HEADERS]
        ids.sort(key=lambda i: names[i] != "class")
        words = [i for i, name in enumerate(names) if name in NAME_HEADERS]
        if ids and words:
            padded = [cells + [""] * len(row) for cells in rows[number + 1 :]]
            return [[cells[ids[0]], cells[words[0]], *cells[len(row) :]] for cells in padded]
    return rows


def class_key(text: str) -> str:
    """What "Maple_Tree" and "maple tree" have in common."""
    return clean(class_name(text))
