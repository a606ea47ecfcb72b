"""`cliplab handout`: the students' project."""

import argparse
import shlex

from cliplab.course.exercises import graded
from cliplab.course.handout import write_handout


def main(args: argparse.Namespace) -> None:
    write_handout(args.folder, args.labs, args.solved)
    count = len(graded(set(args.labs) - set(args.solved)))
    print(f"Wrote a project with {count} open exercises. Read its README.md, and run:")
    print(f"  cd {shlex.quote(str(args.folder.resolve()))}\n  uv run python test.py")
