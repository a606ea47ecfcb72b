"""The process in which one submission runs. It is never told the expected outputs."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import torch

from cliplab.course import checks
from cliplab.course.exercises import EXERCISES


def run_job(folder: Path) -> None:
    """Read job.json, and write a file for each exercise as soon as it is done."""
    os.chdir(folder)
    for stream in (0, 1, 2):  # what a submission prints must not mix with the grades
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    torch.set_num_threads(1)
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    checks.LOAD_SECONDS = 15  # so that a file which never loads leaves time for the others
    stuck: dict[str, checks.Outcome] = {}
    for exercise in (EXERCISES[name] for name in job["exercises"]):
        source = job["sources"][exercise.file]
        outcome = stuck.get(exercise.file) or checks.attempt(exercise, source, job["seed"])
        if f"after {checks.LOAD_SECONDS} s" in outcome.error:
            stuck[exercise.file] = outcome
        # The student's own check words the feedback. It has no say in the points.
        feedback = outcome.error
        if not feedback.startswith("TimeoutError"):
            result = checks.check(exercise, job["sources"])
            feedback = result.message and f"{result.status}: {result.message}"
        report = json.dumps({"outcome": asdict(outcome), "feedback": feedback})
        (folder / f"{exercise.name}.json").write_text(report, encoding="utf-8")
