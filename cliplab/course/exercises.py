"""The exercises of the labs that are in this project, from checks/labN/exercises.toml."""

import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cliplab.project import LABS, ROOT, Lab


@dataclass(frozen=True)
class Exercise:
    """One check. Without points, it tests a whole component and has no region to fill in."""

    name: str
    lab: int
    flag: str  # the flag of test.py that runs it
    file: str
    points: int = 0
    hints: Sequence[str] = ()
    needs: Sequence[str] = ()  # exercises that must pass before this one can
    without: Sequence[str] = ()  # library functions that would do the whole exercise

    @property
    def path(self) -> Path:
        return ROOT / self.file


def read_exercises(lab: Lab) -> list[Exercise]:
    entries = tomllib.loads((lab.checks / "exercises.toml").read_text(encoding="utf-8"))
    defaults = {"lab": lab.number, "file": lab.files[0]}
    return [Exercise(name, **(defaults | entry)) for name, entry in entries.items()]


EXERCISES = {
    exercise.name: exercise
    for lab in LABS.values()
    if lab.is_present
    for exercise in read_exercises(lab)
}


def graded(labs: Collection[int]) -> list[Exercise]:
    """The exercises of these labs that carry points."""
    return [exercise for exercise in EXERCISES.values() if exercise.lab in labs and exercise.points]
