"""Label lists, as people type them or save them."""

import ast
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from cliplab.console import note
from cliplab.errors import InputError
from cliplab.files import read_text, user_path
from cliplab.tokenizer import clean

MAX_LABELS = 50_000
MAX_FILE_BYTES = 20_000_000
QUOTES = {"'": "'", '"': '"', "‘": "’", "“": "”"}  # noqa: RUF001
HEADER = re.compile(r"labels?|class(es|[ _]?names?)?|categor(y|ies)", re.IGNORECASE)
FILE_NAME = re.compile(r"[^,;\[]+\.(txt|csv|tsv|json)", re.IGNORECASE)


def parse_labels(text: str) -> list[str]:
    """The distinct labels in a typed list, or in the file that `text` names."""
    path = user_path(text)
    if os.path.isfile(path):
        return distinct_labels(read_label_file(path))
    if FILE_NAME.fullmatch(text):
        raise InputError(f"The label file {text} does not exist. Check the path.")
    return distinct_labels(split_list(text))


def distinct_labels(labels: Iterable[str]) -> list[str]:
    """Each label once, as first spelled. A duplicate would split its probability."""
    distinct: dict[str, str] = {}
    for label in labels:
        if label := " ".join(label.split()):
            distinct.setdefault(clean(label), label)
        if len(distinct) > MAX_LABELS:
            raise InputError(f"There are over {MAX_LABELS:,} labels, the limit. Use fewer.")
    if not distinct:
        raise InputError('There are no labels. Give some, as in --labels="a cat, a dog".')
    return list(distinct.values())


def read_label_file(path: Path) -> list[str]:
    """One label a line. A file may also hold a list as it would be typed."""
    lines = read_lines(path, keep_quotes=True)
    if len(lines) == 1 or (lines[0].startswith("[") and lines[-1].endswith("]")):
        return split_list(lines[0] if len(lines) == 1 else read_text(path))
    # In a text file, "tench, Tinca tinca" is one label, unless every line looks like that.
    split = [bool(re.search("[,;]", re.sub('"[^"]*"', "", line))) for line in lines]
    if all(split) or (any(split) and path.suffix.lower() == ".csv"):
        raise InputError(
            f"{path} seems to have several columns. Keep one, and put quotes around a label "
            "that holds a comma."
        )
    labels = [unquote(line) for line in lines]
    header = next((i for i, label in enumerate(labels[:3]) if HEADER.fullmatch(label)), None)
    if header is None:
        return labels
    note(f'{path}: "{labels[header]}" is taken as the header, and the labels start below it.')
    return labels[header + 1 :]


def read_lines(path: Path, keep_quotes: bool = False) -> list[str]:
    """The lines with text, less comments and what a spreadsheet adds."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is too large for a list of at most {MAX_LABELS:,} items.")
    lines = [cell for line in read_text(path).splitlines() if (cell := line.strip(",;\t \xa0"))]
    lines = [line for line in lines if not line.startswith(("# ", "```", "sep="))]
    if not lines:
        raise InputError(f"{path} is empty. Write one item on each line.")
    if len(lines) > 1 and any("\t" in line for line in lines):
        raise InputError(f"{path} has several columns. Keep one, with an item on each line.")
    return lines if keep_quotes else [unquote(line) for line in lines]


def split_list(text: str) -> list[str]:
    """The items of "['a', 'b']", "[a,b]", "a, b" or "a; b"."""
    text = text.strip().lstrip("\ufeff")
    if text[:1] + text[-1:] in ("[]", "()"):
        if items := python_strings(text):
            return items
        if text[0] == "[":
            text = text[1:-1]
    separator = next((mark for mark in ",;\t" if mark in text), ",")
    end = f"{separator}\n"
    # A quote closes an item only before a separator, so "'a dog's toy'" stays whole.
    quoted = "|".join(
        rf"{left}[^\n]*?{right}(?=\s*(?:[{end}]|$))" for left, right in QUOTES.items()
    )
    return [unquote(item.strip()) for item in re.findall(rf" *({quoted}|[^{end}]+)", text)]


def python_strings(text: str) -> list[str]:
    """The strings in a Python or JSON list, or none if the text is anything else."""
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return []
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return []
    # JSON writes an emoji as two escapes, which Python leaves apart.
    return [item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for item in items]


def unquote(item: str) -> str:
    """The item without the quotes around it."""
    if len(item) > 1 and QUOTES.get(item[0]) == item[-1]:
        return item[1:-1].replace('""', '"')
    return item
