"""Questions about images, from a table with the columns image, question and answer."""

from pathlib import Path

from cliplab.data.named.daquar import DAQUAR
from cliplab.data.named.find import find_table
from cliplab.data.pairs import IMAGE_NAMES, Pairs, pairs_from_rows
from cliplab.data.tables import read_table
from cliplab.errors import InputError

COLUMNS = {"image": IMAGE_NAMES, "question": ("questions",), "answer": ("answers",)}


def read_questions(
    path: str | Path, split: str = "test", data_dir: str | Path | None = None
) -> Pairs:
    """Pairs whose captions are the questions, from a table or from a split of "daquar"."""
    path = find_table(Path(path), DAQUAR, split, data_dir)
    rows = read_table(path, COLUMNS)
    answers = [answer_set(cells[2]) for _, cells in rows]
    if "" in answers:
        raise InputError(f"{path}, line {rows[answers.index('')][0]}, has no answer. Fill it in.")
    return pairs_from_rows(path, rows, answers)


def answer_set(text: str) -> str:
    """Normalise an answer, which may be a set: "Table, desk_lamp" becomes "desk lamp, table"."""
    parts = {" ".join(part.replace("_", " ").lower().split()) for part in text.split(",")}
    return ", ".join(sorted(parts - {""}))
