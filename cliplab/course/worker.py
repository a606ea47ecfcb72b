"""The process in which one submission runs. It is never told the expected outputs."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

READY = "ready"  # once this file exists, the imports are done, and the student's time starts


def run_job(project: Path) -> None:
    """Read job.json in the student's project, and write a report as each exercise is done."""
    os.chdir(project)
    for stream in (0, 1, 2):  # what a submission prints must not mix with the grades
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    os.environ["PYTHONBREAKPOINT"] = "0"  # a forgotten breakpoint() costs no points
    job = json.loads((project / "job.json").read_text(encoding="utf-8"))

    # The imports come after this line, so that they find the student's project.
    sys.path.insert(0, str(project))
    import torch

    from cliplab.course import attempts
    from cliplab.course.checks import check
    from cliplab.course.exercises import EXERCISES

    for lab in {EXERCISES[name].lab for name in job["exercises"]}:
        attempts.trials_of(lab)
    (project / READY).touch()
    torch.set_num_threads(1)
    attempts.LOAD_SECONDS = job["load_seconds"]
    sources = {file: (project / file).read_text(encoding="utf-8") for file in job["files"]}
    never_loads: dict[str, attempts.Outcome] = {}
    for exercise in (EXERCISES[name] for name in job["exercises"]):
        outcome = never_loads.get(exercise.file)
        outcome = outcome or attempts.attempt(exercise, sources[exercise.file], job["seed"])
        if f"after {attempts.LOAD_SECONDS} s" in outcome.error:
            never_loads[exercise.file] = outcome
        # The student's own check words the feedback. It has no say in the points.
        feedback = outcome.error
        if not feedback.startswith("TimeoutError"):
            result = check(exercise, sources)
            feedback = result.message and f"{result.status}: {result.message}"
        report = json.dumps({"outcome": asdict(outcome), "feedback": feedback})
        (project / f"{exercise.name}.json").write_text(report, encoding="utf-8")
