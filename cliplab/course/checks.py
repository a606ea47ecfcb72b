"""Running a trial on a student's file, and saying what its outcome means."""

import _thread
import ast
import functools
import json
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from cliplab.course import trials
from cliplab.course.exercises import EXERCISES, Exercise, answer_lines, todo_mark

PASSED, TO_DO, WRONG, BLOCKED = "PASSED", "TO DO", "WRONG", "BLOCKED"
TOLERANCE = 1e-4  # at 1e-2, GELU would pass for QuickGELU
LOAD_SECONDS, TRIAL_SECONDS = 120, 10
RECORDED = Path(__file__).with_name("recorded.json")


@dataclass(frozen=True)
class Outcome:
    """What a trial gave: outputs, each as its shape, kind and values, or else an error."""

    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    error: str = ""
    line: int | None = None  # of the error, in the student's file


@dataclass(frozen=True)
class Result:
    exercise: Exercise
    status: str
    message: str = ""
    line: int | None = None


def attempt(exercise: Exercise, source: str, seed: int = 0) -> Outcome:
    """Run the exercise's trial on this text of its file."""
    module = sys.modules["submission"] = ModuleType("submission")
    module.__file__ = filename = f"<{exercise.file}>"
    try:
        with time_limit(LOAD_SECONDS):
            exec(compile(source, filename, "exec"), vars(module))
        with time_limit(TRIAL_SECONDS), torch.enable_grad():
            outputs = getattr(trials, exercise.name)(module, trials.Dice(seed))
    except SyntaxError as error:
        line = error.lineno if error.filename == filename else None
        where = "" if line else f" ({error.filename}:{error.lineno})"
        return Outcome(error=f"{type(error).__name__}: {error.msg}{where}", line=line)
    except (Exception, SystemExit) as error:
        # The last frame in the student's file, also of the error behind a time-out.
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == filename]
        return Outcome(error=f"{type(error).__name__}: {error}", line=lines[-1] if lines else None)
    return Outcome({name: plain(output) for name, output in outputs.items()})


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """End an endless loop, as Ctrl+C would."""
    late = threading.Event()

    def interrupt() -> None:
        late.set()
        _thread.interrupt_main()

    # A background job starts with Ctrl+C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, interrupt)
    timer.start()
    try:
        yield
    except KeyboardInterrupt as stop:
        if not late.is_set():
            raise
        raise TimeoutError(f"still running after {seconds} s. Is a loop endless?") from stop
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)


def plain(output: object) -> dict[str, Any]:
    """An output as JSON can hold it."""
    if not isinstance(output, Tensor):
        return {"kind": f"of the type {type(output).__name__}", "shape": [], "values": []}
    kind = "floats" if output.is_floating_point() else "whole numbers"
    kind = "booleans" if output.dtype == torch.bool else kind
    values = [float(f"{x:.7g}") for x in output.detach().flatten()[:10_000].tolist()]
    return {"kind": f"a tensor of {kind}", "shape": list(output.shape), "values": values}


def difference(found: Outcome, expected: Outcome, gradient: bool = True) -> str:
    """The first way in which two outcomes differ, or "" if they agree."""
    if found.error or expected.error:
        return "" if found.error == expected.error else found.error or "It raised no error."
    for name, want in expected.outputs.items():
        got = found.outputs[name]
        if got["kind"] != want["kind"]:
            return f"Expected {name} to be {want['kind']}, but it is {got['kind']}."
        if got["shape"] != want["shape"]:
            return f"Expected {name} to have the shape {want['shape']}, but it has {got['shape']}."
        a, b = torch.tensor(got["values"]), torch.tensor(want["values"])
        allowed = TOLERANCE * max([1, *b.nan_to_num(0, 0, 0).abs().tolist()])
        if torch.allclose(a, b, rtol=0, atol=allowed, equal_nan=True):
            continue
        if name != trials.GRADIENT:
            return f"The shape of {name} is right, but the values are not."
        if gradient:
            return (
                "The values are right, but the gradient is not, so training would fail.\n"
                "It is detached somewhere. Look for .detach(), .data, .item(), a new tensor or\n"
                "Parameter, or a function such as math.exp that gives a plain number."
            )
    return ""


@functools.cache
def recorded(name: str) -> dict[str, Outcome]:
    """The outcomes of the solution, under "", and of known mistakes, under what they do."""
    rows = json.loads(RECORDED.read_text(encoding="utf-8"))
    return {row["when"]: Outcome(row["outputs"], row["error"]) for row in rows if row["of"] == name}


def diagnose(exercise: Exercise, found: Outcome) -> str:
    """A sentence that names the mistake, or "" if it is not a known one."""
    for when, outcome in recorded(exercise.name).items():
        if when and not difference(found, outcome, gradient=False):
            return f"This is what happens when {when}."
    if not exercise.points:
        return "The exercises pass, so the given code around them has changed. Restore it."
    return ""


def forbidden_call(exercise: Exercise, source: str) -> str:
    """A complaint if the file uses a function that would do the exercise for the student."""
    if not exercise.without:
        return ""
    calls = [node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    used = {ast.unparse(function).split(".")[-1] for function in calls}
    names = used.intersection(exercise.without)
    return f"It works, but the exercise is to write it without {names.pop()}." if names else ""


def check(exercise: Exercise, sources: Mapping[str, str]) -> Result:
    """Where the exercise stands, given the text of each exercise file."""
    source = sources[exercise.file]
    lines = answer_lines(source, exercise.name)
    start = lines[0] if lines else None

    def blocked() -> Result | None:
        for need in (EXERCISES[name] for name in exercise.needs):
            if check(need, sources).status != PASSED:
                return Result(exercise, BLOCKED, f"First finish {need.name} (--{need.flag}).")
        return None

    if not exercise.points and (result := blocked()):
        return result
    found = attempt(exercise, source)
    fault = difference(found, recorded(exercise.name)[""])
    if not fault:
        complaint = forbidden_call(exercise, source)
        return Result(exercise, WRONG if complaint else PASSED, complaint, start)

    unreadable = found.error.startswith(("SyntaxError", "IndentationError", "TabError"))
    for number, text in enumerate(source.split("\n"), start=1):
        if text.lstrip().startswith(todo_mark(exercise.name)) and not unreadable:
            return Result(exercise, TO_DO, "Put your code in place of the `raise` line.", number)
    if found.error and found.line not in lines and not unreadable and (result := blocked()):
        return result
    if "inplace operation" in fault:
        fault = "Training needs the old values, so do not change a tensor in place, as += does."
    quoted = source.split("\n")[found.line - 1].strip() if found.line else ""
    parts = [fault, f"    {quoted}" if quoted else "", diagnose(exercise, found)]
    return Result(exercise, WRONG, "\n".join(filter(None, parts)), found.line or start)
