"""The list of exercises, and their marked regions in the real code."""

import re
import textwrap
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cliplab import ROOT

PACKAGE = Path(__file__).resolve().parents[1]
LABS = {
    1: "Build CLIP",
    2: "Beyond zero-shot",
    3: "Retrieval",
    4: "Training",
    5: "Looking inside",
    6: "Generation",
}

REGION = re.compile(
    r"^(?P<indent> *)# Exercise (?P<name>\w+):.*\n(?: *#(?! End of exercise| TODO).*\n)*"
    r"(?P<answer>(?:.*\n)*?) *# End of exercise",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Exercise:
    """One entry of exercises.toml."""

    name: str
    lab: int
    flag: str  # of test.py
    file: str
    points: int = 0
    hints: Sequence[str] = ()
    needs: Sequence[str] = ()
    without: Sequence[str] = ()  # functions that would do the whole exercise

    @property
    def path(self) -> Path:
        return project_path(self.file)


MANIFEST = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
EXERCISES = {name: Exercise(name, **entry) for name, entry in MANIFEST.items()}


def project_path(file: str) -> Path:
    """Where a file of the project is, in a checkout or in an installed wheel."""
    return PACKAGE.parent / file if file.startswith("cliplab/") else ROOT / file


def graded(labs: Collection[int]) -> list[Exercise]:
    """The exercises of these labs that carry points."""
    return [e for e in EXERCISES.values() if e.lab in labs and e.points]


def find_region(source: str, name: str) -> re.Match[str] | None:
    """The exercise's region, unless its marks are gone."""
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
    """What stands in an open region. A notebook's own exercises have no flag."""
    check = f". Check: uv run python test.py --{EXERCISES[name].flag}" if name in EXERCISES else ""
    return f'# TODO: put your code in place of the next line.\n{todo_mark(name)}{check}")'


def todo_mark(name: str) -> str:
    return f'raise NotImplementedError("Exercise {name} is open'
