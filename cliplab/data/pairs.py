"""Images with captions, from a table with the columns image and caption."""

import random
from dataclasses import dataclass, field
from pathlib import Path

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
        """`count` of the images. A larger sample holds every smaller one."""
        order = list(range(len(self.images)))
        random.Random(seed).shuffle(order)
        return self.select(sorted(order[:count]))


def read_pairs(path: str | Path) -> Pairs:
    """The pairs in a table. Its image paths start from the table's own folder."""
    return pairs_from_rows(Path(path), read_table(Path(path), COLUMNS), answers=[])


def pairs_from_rows(path: Path, rows: list[tuple[int, list[str]]], answers: list[str]) -> Pairs:
    """For rows of the table at `path` that start with an image and a text."""
    ids: dict[Path, int] = {}
    id_of_cell: dict[str, int] = {}
    captions, image_ids = [], []
    for line, (cell, caption, *_) in rows:
        if cell not in id_of_cell:
            image = (path.parent / cell.replace("\\", "/")).resolve()
            if not image.is_file():
                raise InputError(
                    f"{path}, line {line}, names {image}, which does not exist. "
                    "Give each path from the table's own folder."
                )
            id_of_cell[cell] = ids.setdefault(image, len(ids))
        captions.append(caption)
        image_ids.append(id_of_cell[cell])
    return Pairs(list(ids), captions, image_ids, answers)
