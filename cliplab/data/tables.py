"""CSV files, read as spreadsheets save them and written so that spreadsheets open them safely."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from cliplab.errors import InputError
from cliplab.files import atomic, read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines, to leave room for a title


def read_table(path: Path, columns: Mapping[str, Sequence[str]]) -> list[tuple[int, list[str]]]:
    """Each row's line number and wanted cells. `columns` gives other names for each column."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    text = read_text(path)
    try:
        skip, separator, header = find_header(text, columns)
    except (LookupError, csv.Error):
        raise InputError(
            f"{path} has no header with the columns {', '.join(columns)}. Add that line."
        ) from None
    places = [place_of(name, others, header, path) for name, others in columns.items()]
    width = max(i for i, name in enumerate(header) if name) + 1

    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * width
            where = f"{path}, line {skip + reader.line_num},"
            if not any(cells) or [tidy(cell) for cell in cells[:width]] == header[:width]:
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{where} has more cells than the header. "
                    f"Put quotes around text that holds {separator!r}."
                )
            for name, place in zip(columns, places, strict=True):
                if not cells[place]:
                    raise InputError(f"{where} has no {name}. Fill it in, or delete the line.")
            rows.append((skip + reader.line_num, [cells[place] for place in places]))
    except csv.Error as error:
        after = rows[-1][0] if rows else skip
        raise InputError(f"{path} has a stray quote after line {after} ({error}).") from None
    if not rows:
        raise InputError(f"{path} has no rows below its header. Add some.")
    return rows


def find_header(text: str, columns: Mapping[str, Sequence[str]]) -> tuple[int, str, list[str]]:
    """The number of the first line that names every column, its separator, and its names."""
    for number, line in enumerate(islice(io.StringIO(text), HEADER_WITHIN), start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [tidy(cell) for cell in cells]
            if all({name, *others} & set(names) for name, others in columns.items()):
                return number, separator, names
    raise LookupError


def place_of(name: str, others: Sequence[str], header: list[str], path: Path) -> int:
    """Which column it is. Its own name wins over the others."""
    places = [i for i, cell in enumerate(header) if cell == name]
    places = places or [i for i, cell in enumerate(header) if cell in others]
    if len(places) > 1:
        raise InputError(f"{path} has {len(places)} columns that could be {name}. Keep one.")
    return places[0]


def tidy(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return "".join(character for character in name.lower() if character.isalnum())


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A CSV file. The byte-order mark tells Excel that it is UTF-8."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        writer.writerows([as_text(cell) for cell in row] for row in rows)


def as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    if not isinstance(cell, str):
        return cell
    cell = cell.encode(errors="backslashreplace").decode()  # a file's name may not be Unicode
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
