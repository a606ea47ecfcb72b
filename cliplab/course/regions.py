"""An exercise's region: the lines from "# Exercise NAME:" to "# End of exercise." in a file."""

import re
import textwrap

from cliplab.course.exercises import EXERCISES

REGION = re.compile(
    r"^(?P<indent> *)# Exercise (?P<name>\w+):.*\n(?: *#(?! End of exercise| TODO).*\n)*"
    r"(?P<answer>(?:.*\n)*?) *# End of exercise",
    re.MULTILINE,
)


def find_region(source: str, name: str) -> re.Match[str] | None:
    """The exercise's region, or None if its marks have been deleted."""
    return next((region for region in REGION.finditer(source) if region["name"] == name), None)


def answer_lines(source: str, name: str) -> range:
    """The numbers of the lines between an exercise's instruction and its end mark."""
    region = find_region(source, name)
    if region is None:
        return range(0)
    first, end = (source.count("\n", 0, offset) + 1 for offset in region.span("answer"))
    return range(first, end)


def with_answer(source: str, name: str, answer: str) -> str:
    """The source with other code in one region."""
    region = find_region(source, name)
    if region is None:
        raise KeyError(f"no region is marked as exercise {name}")
    start, end = region.span("answer")
    return source[:start] + textwrap.indent(f"{answer.strip()}\n", region["indent"]) + source[end:]


def stub(name: str) -> str:
    """The code that stands in an open region. A notebook's own exercises have no flag."""
    check = f". Check: uv run python test.py --{EXERCISES[name].flag}" if name in EXERCISES else ""
    return f'# TODO: put your code in place of the next line.\n{todo_mark(name)}{check}")'


def todo_line(source: str, name: str) -> int | None:
    """The number of the stub's `raise` line, if it is still in the source."""
    lines = enumerate(source.split("\n"), start=1)
    return next((n for n, line in lines if line.lstrip().startswith(todo_mark(name))), None)


def todo_mark(name: str) -> str:
    return f'raise NotImplementedError("Exercise {name} is open'
