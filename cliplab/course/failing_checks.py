"""Tells a student when a command has run on a file with a wrong answer in it.

A file is checked once for each version of its text. The verdicts are kept in the project,
so that later commands only compare a digest.
"""

import contextlib
import hashlib
import io
import json
import os
import sys
from collections.abc import Collection

from cliplab.console import note_once
from cliplab.course.exercises import EXERCISES, Exercise
from cliplab.errors import InputError
from cliplab.files import atomic, read_text
from cliplab.project import BUNDLED, LABS, ROOT, module_name

VERDICTS = ROOT / "checks" / "__pycache__" / "verdicts.json"  # git ignores this folder


def warn_about_wrong_answers(also: Collection[str] = ()) -> None:
    """In a handout, name the first wrong exercise in the files that were imported or are `also`."""
    if ROOT == BUNDLED or (ROOT / "instructor").is_dir():
        return
    script = os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "")
    for file in dict.fromkeys(exercise.file for exercise in EXERCISES.values()):
        has_run = module_name(file) in sys.modules or file in (script, *also)
        name = ""
        with contextlib.suppress(InputError, OSError):  # test.py reports a file that is unreadable
            name = first_wrong_answer(file) if has_run else ""
        if name:
            note_once(
                f"Warning: {name} in {file} fails its check, so results may be wrong. "
                f"See: uv run python test.py --{EXERCISES[name].flag}"
            )
            return


def first_wrong_answer(file: str) -> str:
    """The name of the file's first exercise that is filled in and fails, or else ""."""
    exercises = [exercise for exercise in EXERCISES.values() if exercise.file == file]
    checks = LABS[exercises[0].lab].checks
    paths = (ROOT / file, checks / "trials.py", checks / "recorded.json")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    verdicts = {}
    with contextlib.suppress(OSError, ValueError):
        verdicts = json.loads(VERDICTS.read_bytes())
    if verdicts.get(file, [None])[0] != digest:
        verdicts[file] = [digest, run_quietly(exercises)]
        with contextlib.suppress(OSError), atomic(VERDICTS) as draft:
            draft.write_text(json.dumps(verdicts), encoding="utf-8")
    return verdicts[file][1]


def run_quietly(exercises: list[Exercise]) -> str:
    """Run the checks without the student's prints and breakpoints, and name the first failure."""
    from cliplab.course.checks import WRONG, check  # PyTorch is slow to import

    sources = {file: read_text(ROOT / file) for file in {exercise.file for exercise in exercises}}
    hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return next((e.name for e in exercises if check(e, sources).status == WRONG), "")
    finally:
        sys.breakpointhook = hook
