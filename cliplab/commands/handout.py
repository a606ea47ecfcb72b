"""Write the students' project: the same files, with a TODO in place of each answer."""

import shlex

from cliplab.commands import flags
from cliplab.commands.shell import command
from cliplab.course.exercises import graded
from cliplab.course.handout import write_handout


@command
def main() -> None:
    parser = flags.Parser(__doc__)
    parser.add_argument("folder", type=flags.path, help="a new or empty folder")
    flags.add_labs_flag(parser, "the labs to leave open; the others come solved")
    args = parser.parse_args()
    write_handout(args.folder, args.labs)
    print(f"Wrote a project with {len(graded(args.labs))} exercises. Read its README.md, and run:")
    print(f"  cd {shlex.quote(str(args.folder.resolve()))}\n  uv run python test.py")
