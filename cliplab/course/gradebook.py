"""Grades as a spreadsheet, and in the forms that Gradescope takes."""

import json
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

from cliplab.course.grading import Grade, Limits
from cliplab.course.handout import project_files, with_prerequisites
from cliplab.data.tables import write_table
from cliplab.files import atomic

SETUP = """#!/usr/bin/env bash
set -eu
apt-get update
apt-get install -y python3-venv
python3 -m venv /autograder/uv
/autograder/uv/bin/pip install uv
/autograder/uv/bin/uv sync --compile-bytecode --project /autograder/source/project
"""

RUN = """#!/usr/bin/env bash
set -eu
cd "${{AUTOGRADER:-/autograder}}"
work=$(mktemp -d)
mkdir -p "$work/class" results
cp -r submission "$work/class/submission"
source/project/.venv/bin/cliplab grade "$work/class" --out="$work/grades" {flags}
cp "$work/grades/submission/results.json" results/results.json
"""


def write_grades(grades: Sequence[Grade], folder: Path) -> None:
    """grades.csv for the class, and STUDENT/results.json for each student."""
    exercises = [mark.exercise for mark in grades[0].marks]
    out_of = sum(exercise.points for exercise in exercises)
    header = ["student", "points", "out_of", *(exercise.name for exercise in exercises), "feedback"]
    rows = [
        [g.student, g.points, out_of, *(mark.points for mark in g.marks), feedback(g)]
        for g in grades
    ]
    for grade in grades:
        with atomic(folder / grade.student / "results.json") as draft:
            draft.write_text(json.dumps(gradescope_results(grade), indent=2), encoding="utf-8")
    write_table(folder / "grades.csv", header, rows)


def feedback(grade: Grade) -> str:
    """Each fault once, after the exercises that it cost."""
    cost: dict[str, list[str]] = {}
    for mark in grade.marks:
        if mark.feedback:
            cost.setdefault(" ".join(mark.feedback.split()), []).append(mark.exercise.name)
    return " | ".join(f"{', '.join(names)}: {fault}" for fault, names in cost.items())


def gradescope_results(grade: Grade) -> dict[str, object]:
    tests = [
        {
            "name": mark.exercise.name,
            "score": mark.points,
            "max_score": mark.exercise.points,
            "status": "passed" if mark.points else "failed",
            "output": mark.feedback,
            "output_format": "text",
            "visibility": "visible",
        }
        for mark in grade.marks
    ]
    return {"score": grade.points, "stdout_visibility": "hidden", "tests": tests}


def write_autograder(path: Path, labs: Collection[int], limits: Limits) -> None:
    """The zip to upload to Gradescope. It holds the solutions."""
    flags = (
        f"--labs={','.join(map(str, labs))} "
        f"--time_limit={limits.seconds} --memory_limit={limits.megabytes}"
    )
    with atomic(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, script in {"setup.sh": SETUP, "run_autograder": RUN.format(flags=flags)}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100755 << 16  # an executable file
            archive.writestr(entry, script)
        for name, content in project_files(labs, solved=with_prerequisites(labs)).items():
            archive.writestr(f"project/{name}", content)
