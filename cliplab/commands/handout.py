"""Write the students' project: the named labs, with a TODO in place of each answer.

cliplab handout ../my-clip --labs=1,2 --solved=1
"""

import shlex

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.course.exercises import graded
from cliplab.course.handout import write_handout


@command
def main() -> None:
    parser = flags.Parser(__doc__)
    parser.add_argument("folder", type=flags.path, help="a new or empty folder")
    add = parser.add_argument
    add("--labs", type=flags.lab_numbers, default="all", help="to release, as 1,2 (default: all)")
    add("--solved", type=flags.lab_numbers, default=[], help="to release with their answers")
    args = parser.parse_args()
    write_handout(args.folder, args.labs, args.solved)
    count = len(graded(set(args.labs) - set(args.solved)))
    print(f"Wrote a project with {count} open exercises. Read its README.md, and run:")
    print(f"  cd {shlex.quote(str(args.folder.resolve()))}\n  uv run python test.py")
