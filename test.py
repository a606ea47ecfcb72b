"""Check your work. Nothing is downloaded.

    python test.py               your progress, and the next step
    python test.py --lab=2       one whole lab, in detail
    python test.py --vit         one part, in detail
    python test.py --vit --hint  with a hint; --hint=2 and --hint=3 say more
    python test.py --watch       again each time that you save

Each check runs your code on a tiny model with random weights. It compares the
result with recorded outputs of the solution, and of common mistakes.
"""

import argparse
import sys
import textwrap
import time
from itertools import groupby
from typing import TYPE_CHECKING

from cliplab.commands import flags
from cliplab.commands.error_handling import command, quick_imports
from cliplab.course.exercises import EXERCISES, Exercise
from cliplab.files import read_text
from cliplab.labs import require_present
from cliplab.project import LABS

if TYPE_CHECKING:
    from cliplab.course.checks import Result

COLOURS = {"PASSED": 32, "TO DO": 33, "WRONG": 31, "BLOCKED": 90}


def run_checks(exercises: list[Exercise]) -> list["Result"]:
    """The exercises' results, from the files as they are saved now."""
    with quick_imports():
        from cliplab.course.checks import check

    sources = {exercise.file: read_text(exercise.path) for exercise in exercises}
    return [check(exercise, sources) for exercise in exercises]


def headline(result: "Result") -> str:
    status = result.status
    if sys.stdout.isatty() and sys.platform != "win32":
        status = f"\033[{COLOURS[status]}m{status}\033[0m"
    return f"{result.exercise.name:15} {status}"


def details(result: "Result", hint: int) -> str:
    """The message, the place, and the hints that were asked for."""
    exercise = result.exercise
    lines = [result.message]
    if result.line:
        lines.append(f"See {exercise.file}:{result.line}.")
    if result.status != "BLOCKED":
        lines += [f"Hint {n}: {text}" for n, text in enumerate(exercise.hints[:hint], start=1)]
        if hint < len(exercise.hints):
            which, level = ("another", f"={hint + 1}") if hint else ("a", "")
            lines.append(f"For {which} hint: uv run python test.py --{exercise.flag} --hint{level}")
    return textwrap.indent("\n".join(lines), "    ")


def print_parts(results: list["Result"], hint: int) -> None:
    """Each result in detail. A fault that fails several checks is told once."""
    told = set()
    for result in results:
        print(headline(result))
        if result.status != "PASSED" and (result.message, result.line) not in told:
            print(details(result, hint))
            told.add((result.message, result.line))


def print_progress(results: list["Result"], hint: int) -> None:
    """Every status, the points so far, and the first thing to do."""
    for lab, group in groupby(results, key=lambda result: result.exercise.lab):
        of_lab = list(group)
        earned = sum(r.exercise.points for r in of_lab if r.status == "PASSED")
        out_of = sum(r.exercise.points for r in of_lab)
        print(f"Lab {lab}: {LABS[lab].title}, {earned} of {out_of} points")
        for result in of_lab:
            print(f"  --{result.exercise.flag:13} {headline(result)}")
    unfinished = [result for result in results if result.status != "PASSED"]
    if unfinished:
        print(f"\nNext: {headline(unfinished[0])}\n{details(unfinished[0], hint)}")
    else:
        print("\nAll pass. To see what now runs on your code: uv run cliplab --help")


def wait_for_save(exercises: list[Exercise], since: list[float]) -> None:
    print("\nWatching for a save. Ctrl+C stops.", flush=True)
    while (now := saved_at(exercises)) == since or 0 in now:
        time.sleep(0.2)
    time.sleep(0.1)  # let the editor finish writing
    print(f"\n{time.strftime('%H:%M:%S')} {'-' * 60}")


def saved_at(exercises: list[Exercise]) -> list[float]:
    """When each file was saved. An editor may remove it for a moment while it saves."""
    try:
        return [exercise.path.stat().st_mtime for exercise in exercises]
    except FileNotFoundError:
        return [0]


def parse_flags() -> argparse.Namespace:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    for flag, group in groupby(EXERCISES.values(), key=lambda exercise: exercise.flag):
        add(f"--{flag}", action="store_true", help=f"check {', '.join(e.name for e in group)}")
    add("--lab", type=flags.lab_numbers, default=[], help="check all of this lab, as in --lab=2")
    add("--hint", nargs="?", type=flags.positive, const=1, default=0, help="show this many hints")
    add("--watch", action="store_true", help="check again on each save")
    return parser.parse_args()


@command
def main() -> None:
    args = parse_flags()
    for number in args.lab:
        require_present(number)
    chosen = [e for e in EXERCISES.values() if e.lab in args.lab or getattr(args, e.flag)]
    exercises = chosen or list(EXERCISES.values())
    while True:
        since = saved_at(exercises)
        results = run_checks(exercises)
        (print_parts if chosen else print_progress)(results, args.hint)
        if not args.watch:
            sys.exit(0 if all(result.status == "PASSED" for result in results) else 1)
        wait_for_save(exercises, since)


if __name__ == "__main__":
    main()
