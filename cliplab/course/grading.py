"""Grading: each submission in a process of its own, compared with the solution on new inputs."""

import json
import multiprocessing
import secrets
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from cliplab.console import progress
from cliplab.course.attempts import Outcome, attempt, difference
from cliplab.course.checks import recorded
from cliplab.course.exercises import Exercise
from cliplab.course.handout import Files, code_files, with_prerequisites
from cliplab.course.submissions import Submission
from cliplab.course.worker import READY, run_job
from cliplab.defaults import GRADING_MEGABYTES, GRADING_SECONDS
from cliplab.errors import InputError
from cliplab.files import read_text

# Importing PyTorch is most of a submission's time. On Linux, one clean process does it for all.
PROCESSES: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
PROCESSES.set_forkserver_preload(["torch", "torch._dynamo", "numpy.random"])
START_SECONDS = 600
LOAD_SECONDS = 15  # so that a file which never loads leaves time for the others


@dataclass(frozen=True)
class Limits:
    seconds: int = GRADING_SECONDS
    megabytes: int = GRADING_MEGABYTES


@dataclass(frozen=True)
class Mark:
    exercise: Exercise
    points: int
    feedback: str


@dataclass(frozen=True)
class Grade:
    student: str
    marks: list[Mark]

    @property
    def points(self) -> int:
        return sum(mark.points for mark in self.marks)


def grade_class(
    submissions: Sequence[Submission], exercises: Sequence[Exercise], limits: Limits
) -> list[Grade]:
    """A grade for each submission. All get the same inputs, drawn afresh."""
    seed = 1 + secrets.randbelow(2**31)
    expected = {e.name: solution_outcome(e, seed) for e in exercises}
    given = code_files(with_prerequisites({exercise.lab for exercise in exercises}))
    for file in {exercise.file for exercise in exercises}:
        del given[file]  # the solution must not stand in for a file that a student left out

    def grade(submission: Submission) -> Grade:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(name)
            present = [e.name for e in exercises if e.file in submission.sources]
            job = {"seed": seed, "exercises": present, "load_seconds": LOAD_SECONDS}
            write_project(folder, given, submission, job)
            ending = run_worker(folder, limits) if present else ""
            marks = [mark(e, submission, folder, expected[e.name], ending) for e in exercises]
        return Grade(submission.student, marks)

    fit_in_memory = psutil.virtual_memory().available // (limits.megabytes * 10**6)
    pool = ThreadPoolExecutor(max(1, min(psutil.cpu_count(logical=False) or 1, fit_in_memory)))
    grades = []
    try:
        with progress("Grading", len(submissions), "student") as bar:
            for result in pool.map(grade, submissions):
                grades.append(result)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    return grades


def write_project(folder: Path, given: Files, submission: Submission, job: dict[str, Any]) -> None:
    """Write the temporary project that the worker runs in: the student's files, and the job."""
    own = {file: source.encode() for file, source in submission.sources.items()}
    description = json.dumps(job | {"files": list(own)}).encode()
    for name, content in (given | own | {"job.json": description}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def solution_outcome(exercise: Exercise, seed: int) -> Outcome:
    """What this project's own code gives, after making sure that it is the solution."""
    source = read_text(exercise.path)
    if difference(attempt(exercise, source), recorded(exercise.name)[""]):
        raise InputError(
            f"{exercise.path} does not pass {exercise.name}. Grade from a copy with the solutions."
        )
    return attempt(exercise, source, seed)


def run_worker(folder: Path, limits: Limits) -> str:
    """Run the job in the folder to its end or to a limit. Returns why results may be missing."""
    worker = PROCESSES.Process(target=run_job, args=(folder,))
    worker.start()
    family = set()
    try:
        wait_until_ready(worker, folder)
        deadline = time.monotonic() + limits.seconds
        while worker.is_alive():
            if time.monotonic() > deadline:
                return f"The submission ran past the limit of {limits.seconds} s."
            with suppress(psutil.Error):
                process = psutil.Process(worker.pid)
                running = [process, *process.children(recursive=True)]
                family.update(running)
                if sum(p.memory_info().rss for p in running) > limits.megabytes * 10**6:
                    return f"The submission used more than the limit of {limits.megabytes} MB."
            worker.join(0.05)
        return "The submission ended its process before this check was done."
    finally:
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        worker.kill()
        worker.join()


def wait_until_ready(worker: Any, folder: Path) -> None:
    """Under spawn, each worker imports PyTorch. That must cost no student time, or points."""
    deadline = time.monotonic() + START_SECONDS
    while worker.is_alive() and not (folder / READY).exists() and time.monotonic() < deadline:
        worker.join(0.05)
    if not (folder / READY).exists():
        raise InputError(
            "The grader's own process did not start, so nobody is graded. "
            "Close other programs, and check that `uv run python test.py` works."
        )


def mark(
    exercise: Exercise, submission: Submission, folder: Path, expected: Outcome, ending: str
) -> Mark:
    """All of the exercise's points if its outputs equal the solution's, and otherwise none."""
    if exercise.file in submission.faults:
        return Mark(exercise, 0, submission.faults[exercise.file])
    try:
        report = json.loads((folder / f"{exercise.name}.json").read_text(encoding="utf-8"))
        fault = difference(Outcome(**report["outcome"]), expected)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError):
        return Mark(exercise, 0, ending)
    if not fault:
        return Mark(exercise, exercise.points, "")
    return Mark(
        exercise, 0, report["feedback"] or f"It passes test.py, but not new inputs. {fault}"
    )
