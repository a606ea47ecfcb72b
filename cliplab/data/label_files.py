"""Files with one label or template on each line."""

import re
from pathlib import Path

from cliplab.console import note
from cliplab.data.lists import excerpt, parse_literal, split_list, texts_in, unquote
from cliplab.errors import InputError
from cliplab.files import read_text

MAX_FILE_BYTES = 20_000_000
OTHER_FORMATS = (".yaml", ".yml", ".toml", ".ini", ".xml", ".html", ".pbtxt", ".py")

COMMENT = re.compile(r"#+ |// |```|sep=")
EMPTY_ROW = re.compile(r'("",?)+|[-=]{3,}')  # as a CSV writer leaves it, or a title's underline
LIST_MARKER = re.compile(r"([-*•]|[0-9]+[.:)]|n[0-9]{8}) +")  # the last is a WordNet id
HEADER = re.compile(
    r"(labels?|class(es)?|categor(y|ies)|species|breeds?)([ _]?(names?|labels?))?:?", re.IGNORECASE
)

# A first line may be a title or a header if it matches one of these, and no label does.
TITLE_SIGNS = (
    r"(?i)\b(labels|classes|categories|species|breeds|list|data ?set|report|exported)\b",
    r"^(My|Our) |\b20[0-9]{2}$",
    r"(?i)^(\w+[ _])?(names?|types?|kinds?|tags?|items?|objects|keywords?)$",
    r":$",
)


def read_lines(path: Path, keep_quotes: bool = False) -> list[str]:
    """The items in a file, which has one on each line or holds a JSON list."""
    rows = read_rows(path)
    if items := texts_in(parse_literal("\n".join(rows).strip())):
        return items
    lines = single_column(path, [row for row in map(trim, rows) if row])
    return lines if keep_quotes else [unquote(line) for line in lines]


def read_label_file(path: Path) -> list[str]:
    """One label a line, below an optional header. The file may also hold a list or a dict."""
    rows = read_rows(path)
    lines = [row for row in map(trim, rows) if row]
    text = "\n".join(rows).strip()
    is_list = text.startswith("[") and (text.endswith("]") or "]" not in lines[0])
    if len(lines) == 1 or is_list or text.startswith("{"):
        return split_list(lines[0] if len(lines) == 1 else text)
    if line := next((line for line in lines if re.search(r"""[\[{]\s*(["'].*,|$)""", line)), None):
        raise InputError(f"{path} has more than a list, at {excerpt(line)}. Keep only the list.")
    # In a text file, "tench, Tinca tinca" is one label, unless every line looks like that.
    split = [bool(re.search("[,;|]", re.sub('"[^"]*"', "", line))) for line in lines]
    if all(split) or (any(split) and path.suffix.lower() == ".csv"):
        raise InputError(
            f"{path} seems to have several columns. Keep one, and put quotes around a label "
            "that holds a comma."
        )
    start = count_heading_lines(path, [unquote(trim(row)) for row in rows])
    return [unquote(line) for line in single_column(path, lines[start:])]


def read_rows(path: Path) -> list[str]:
    """The lines of the file, including empty ones but not comments."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB, too large for a list.")
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"{path} is not a text or JSON file. Write one with an item on each line.")
    rows = [row for row in read_text(path).splitlines() if not COMMENT.match(trim(row))]
    if not any(map(trim, rows)):
        raise InputError(f"{path} is empty. Write one item on each line.")
    return rows


def trim(row: str) -> str:
    """The line without spaces, and without the empty cells that a spreadsheet adds."""
    row = row.strip().strip(",;\t \xa0")
    return "" if EMPTY_ROW.fullmatch(row) else row


def single_column(path: Path, lines: list[str]) -> list[str]:
    """The lines without bullets or numbers, if each has one. Tabs between columns are refused."""
    if len(lines) > 1 and any("\t" in line for line in lines):
        raise InputError(f"{path} has several columns. Keep one, with an item on each line.")
    if len(lines) > 1 and all(line.startswith(f"{i} ") for i, line in enumerate(lines)):
        raise InputError(
            f"{path} has a number at the start of each line. Delete the numbers if they are ids, "
            "or else put quotes around each line."
        )
    if line := next((x for x in lines if x.startswith('"') and x.count('"') == 1), None):
        raise InputError(f"{path} has a quote that is not closed, in {excerpt(line)}. Close it.")
    if all(LIST_MARKER.match(line) for line in lines):
        return [LIST_MARKER.sub("", line, count=1) for line in lines]
    return lines


def count_heading_lines(path: Path, rows: list[str]) -> int:
    """How many of the lines with text are a title or a header. Refuse where that is unclear."""
    numbers = [number for number, row in enumerate(rows) if row]
    lines = [rows[number] for number in numbers]
    gaps = [i for i in range(1, len(lines)) if numbers[i] > numbers[i - 1] + 1]
    header = next((i for i, line in enumerate(lines[:-1][:3]) if HEADER.fullmatch(line)), None)

    if header is None:
        top = gaps[0] if len(gaps) == 1 and gaps[0] <= 3 and len(lines) > 2 else 1
        if (gaps == [1] and len(lines) > 2) or looks_like_title(lines[0], lines[top:], path):
            raise unclear(path, lines[0])
        return 0

    labels = lines[header + 1 :]
    has_title = header > 0 and (
        (header in gaps and len(gaps) < len(lines) - 1)
        or looks_like_title(lines[0], labels, path)
        or is_only_capital(lines[header], labels)
    )
    if header > 0 and not has_title:
        raise unclear(path, lines[header])
    note(f'{path}: "{lines[header]}" is taken as the header, and the labels start below it.')
    return header + 1


def looks_like_title(line: str, labels: list[str], path: Path) -> bool:
    """Whether a line differs from all of the labels below it in a way that titles do."""
    for sign in TITLE_SIGNS:
        if re.search(sign, line) and not any(re.search(sign, label) for label in labels):
            return True
    # "Farm animals" above "cow" and "pig" is suspect, but "German shepherd" is not.
    is_suspect = line.endswith("s") or len(line.split()) > 3 or path.suffix.lower() == ".csv"
    return is_suspect and len(labels) > 1 and is_only_capital(line, labels)


def is_only_capital(line: str, labels: list[str]) -> bool:
    """Whether the line starts with a capital letter, and none of the labels does."""
    return line[0].isupper() and not any(label[0].isupper() for label in labels)


def unclear(path: Path, line: str) -> InputError:
    return InputError(
        f"In {path}, {excerpt(line)} could be a label, or a title or header. Delete any title or "
        'header, and start the file with the line "label": every line below that is a label.'
    )
