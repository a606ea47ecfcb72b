"""Grade a folder with one subfolder or zip file per student.

This runs the students' code with your rights. It is no sandbox.
"""

import json

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.console import note, printable
from cliplab.course.exercises import graded
from cliplab.course.gradebook import gradescope_results, write_autograder, write_grades
from cliplab.course.grading import Limits, grade_class
from cliplab.course.submissions import find_submissions
from cliplab.files import check_new_folder, refuse_existing
from cliplab.labs import require_present


@command
def main() -> None:
    parser = flags.Parser(__doc__)
    job = parser.add_mutually_exclusive_group(required=True).add_argument
    job("folder", nargs="?", type=flags.path, help="the submissions")
    job("--gradescope_zip", type=flags.path, help="write Gradescope's autograder here instead")
    add = parser.add_argument
    add("--labs", type=flags.lab_numbers, required=True, help="the labs to grade, as 1,2")
    add("--out", type=flags.path, default="grades", help="a new folder (default: grades)")
    add("--time_limit", type=flags.positive, default=Limits.seconds, help="seconds each (60)")
    add("--memory_limit", type=flags.positive, default=Limits.megabytes, help="MB each (2000)")
    add("--json", action="store_true", help="print one JSON document")
    args = parser.parse_args()

    for number in args.labs:
        require_present(number)
    limits = Limits(args.time_limit, args.memory_limit)
    if args.gradescope_zip:
        refuse_existing(args.gradescope_zip)
        write_autograder(args.gradescope_zip, args.labs, limits)
        print(f"Wrote {args.gradescope_zip}. It holds the solutions, so keep it from students.")
        return

    exercises = graded(args.labs)
    submissions = find_submissions(args.folder, {exercise.file for exercise in exercises})
    check_new_folder(args.out)
    grades = grade_class(submissions, exercises, limits)
    write_grades(grades, args.out)
    if args.json:
        print(json.dumps({grade.student: gradescope_results(grade) for grade in grades}))
    else:
        out_of = sum(exercise.points for exercise in exercises)
        for grade in grades:
            print(f"{grade.points:3} of {out_of}  {printable(grade.student)}")
    note(f"Wrote {args.out / 'grades.csv'}, and a results.json for each student.")
