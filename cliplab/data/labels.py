"""The labels that a user gives: a typed list, or the name of a file."""

import os
import re
from collections.abc import Iterable

from cliplab.data.label_files import read_label_file
from cliplab.data.lists import split_at_separators, split_list, unquote
from cliplab.errors import InputError
from cliplab.files import user_path
from cliplab.tokenizer import clean

MAX_LABELS = 50_000

# Text of these forms is a path. "AC/DC", "St. Bernard" and "node.js" have none of them.
PATH_FORMS = (
    r"(?i)[^,;]+\.(txt|text|csv|tsv|jsonl?|names|labels|classes|li?st|ya?ml|xlsx?|md|dat)",
    r"(\.{0,2}|~|[A-Za-z]:)[/\\][^,;]*",  # starts as a path does
    r"[^,;]*[/\\][\w.-]+\.[a-z][a-z0-9]{0,5}",  # a folder, and a name with a suffix
    r"[^,;\\]+\\[^,;]*",  # a Windows separator
)


def parse_labels(text: str) -> list[str]:
    """The distinct labels in a typed list, or in the file that `text` names."""
    text = without_shell_quotes(text.strip())
    if "\0" not in text and os.path.isfile(path := user_path(text)):
        return distinct_labels(read_label_file(path))
    if looks_like_path(text):
        cause = "is not a file" if os.path.exists(user_path(text)) else "does not exist"
        raise InputError(
            f"No such file: the label file {text} {cause}. "
            "Check the path or, if it is a label, put it in square brackets."
        )
    return distinct_labels(split_list(text))


def without_shell_quotes(text: str) -> str:
    """Remove quotes around the whole argument. Windows' cmd passes single quotes on."""
    is_whole = text[1:2] in ("[", "{") or len(split_at_separators(text)) == 1
    return unquote(text) if is_whole else text


def looks_like_path(text: str) -> bool:
    """Whether the text is meant as a file's name, and not as a single label."""
    if text.startswith(("[", "{")) or not text.isprintable():
        return False
    in_a_folder = not re.search("[,;]", text) and os.path.isdir(os.path.dirname(text))
    return in_a_folder or any(re.fullmatch(form, text) for form in PATH_FORMS)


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
