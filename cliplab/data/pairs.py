"""Images with captions, from a table with the columns image and caption."""

import os
import random
from dataclasses import dataclass, field
from pathlib import Path

from cliplab.data.named.find import find_table
from cliplab.data.named.flickr8k import FLICKR8K
from cliplab.data.skipping import report_skipped
from cliplab.data.tables import read_table
from cliplab.errors import InputError

IMAGE_NAMES = ("images", "imagepath", "imagename", "file", "filename", "filepath", "path", "photo")
COLUMNS = {"image": IMAGE_NAMES, "caption": ("captions", "text", "description", "comment")}


@dataclass(frozen=True)
class Pairs:
    """Caption i describes images[image_ids[i]]. An image may have several captions."""

    images: list[Path]
    captions: list[str]
    image_ids: list[int]
    answers: list[str] = field(default_factory=list)  # one for each caption, if those are questions

    def select(self, images: list[int]) -> "Pairs":
        """Only these images, with all of their captions."""
        new_id = {old: new for new, old in enumerate(images)}
        rows = [row for row, image in enumerate(self.image_ids) if image in new_id]
        return Pairs(
            [self.images[i] for i in images],
            [self.captions[row] for row in rows],
            [new_id[self.image_ids[row]] for row in rows],
            [self.answers[row] for row in rows if self.answers],
        )

    def sample(self, count: int | None, seed: int = 0) -> "Pairs":
        """A random `count` of the images. With one seed, a larger sample includes a smaller one."""
        order = list(range(len(self.images)))
        random.Random(seed).shuffle(order)
        return self.select(sorted(order[:count]))


def read_pairs(path: str | Path, split: str = "test", data_dir: str | Path | None = None) -> Pairs:
    """The pairs in a table, or in a split of "flickr8k". Image paths start from the table."""
    table = find_table(Path(path), FLICKR8K, split, data_dir)
    return pairs_from_rows(table, read_table(table, COLUMNS), answers=[])


def pairs_from_rows(path: Path, rows: list[tuple[int, list[str]]], answers: list[str]) -> Pairs:
    """Pairs from a table's rows, which start with an image and a text.

    An image that does not exist is listed, and left out with all of its rows.
    """
    ids: dict[Path, int] = {}
    id_of_cell: dict[str, int] = {}
    first_line: dict[Path, int] = {}
    folder = image_folder(path.parent, [cell for _, (cell, *_) in rows[:20]])
    for line, (cell, *_) in rows:
        if cell not in id_of_cell:
            image = Path(os.path.realpath(folder / cell.replace("\\", "/")))
            id_of_cell[cell] = ids.setdefault(image, len(ids))
            first_line.setdefault(image, line)
    missing = {
        i: f"{path}, line {first_line[image]}, names {image}, which does not exist."
        for image, i in ids.items()
        if not os.path.isfile(image)
    }
    if len(missing) == len(ids):
        raise InputError(
            f"{missing[0]} Nor does any other of its images. "
            "Give each path from the table's own folder."
        )
    report_skipped([InputError(message) for message in missing.values()], len(ids))
    captions = [cells[1] for _, cells in rows]
    pairs = Pairs(list(ids), captions, [id_of_cell[cells[0]] for _, cells in rows], answers)
    return pairs.select([i for i in ids.values() if i not in missing])


def image_folder(folder: Path, names: list[str]) -> Path:
    """The table's own folder or, as in Kaggle's downloads, the one called Images beside it."""
    places = (folder, folder / "Images", folder / "images")
    return next((x for x in places if any(os.path.isfile(x / name) for name in names)), folder)
