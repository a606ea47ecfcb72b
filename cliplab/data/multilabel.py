"""Multi-label data sets: a table with the columns image and labels."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cliplab.data.labels import distinct_labels
from cliplab.data.lists import split_list
from cliplab.data.named.find import find_table
from cliplab.data.named.voc import VOC2007
from cliplab.data.pairs import IMAGE_NAMES, Pairs, pairs_from_rows
from cliplab.data.tables import read_table
from cliplab.errors import InputError
from cliplab.files import user_path
from cliplab.tokenizer import clean

COLUMNS = {"image": IMAGE_NAMES, "labels": ("label", "tags", "classes", "objects")}


@dataclass(frozen=True)
class MultiLabel:
    """The captions of `pairs` are the cells of labels. An image may have several rows."""

    classes: list[str]  # all that the table names, even if a sample has none of some
    pairs: Pairs

    def present(self) -> Tensor:
        """Whether each image shows each class. [images, classes], of booleans."""
        column = {clean(name): i for i, name in enumerate(self.classes)}
        present = torch.zeros(len(self.pairs.images), len(self.classes), dtype=torch.bool)
        for image, cell in zip(self.pairs.image_ids, self.pairs.captions, strict=True):
            present.numpy()[image, [column[clean(label)] for label in labels_in(cell)]] = True
        return present


def is_multilabel(name: str) -> bool:
    path = user_path(name)
    is_table = path.suffix.lower() in (".csv", ".tsv") and not path.is_dir()
    return is_table or path.is_file() or name.lower() == VOC2007.name


def read_multilabel(name: str, data_dir: str | Path | None = None) -> MultiLabel:
    """A table, or "voc2007". An image with an empty cell shows none of the classes."""
    table = find_table(user_path(name), VOC2007, "test", data_dir)
    pairs = pairs_from_rows(table, read_table(table, COLUMNS, may_be_empty="labels"), answers=[])
    labels = sorted(label for cell in pairs.captions for label in labels_in(cell))
    if len(set(map(clean, labels))) < 2:
        raise InputError(
            f'{table} needs at least two different labels, in cells such as "cat, bed".'
        )
    return MultiLabel(distinct_labels(labels), pairs)


def labels_in(cell: str) -> list[str]:
    spaced = (label.replace("_", " ").strip() for label in split_list(cell.replace("|", ",")))
    return [label for label in spaced if label]
