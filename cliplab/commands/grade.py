"""`cliplab grade`: a class's grades, or Gradescope's autograder."""

import argparse
import json

from cliplab.console import note, printable
from cliplab.course.exercises import graded
from cliplab.course.gradebook import gradescope_results, write_autograder, write_grades
from cliplab.course.grading import Limits, grade_class
from cliplab.course.submissions import find_submissions
from cliplab.files import check_new_folder, refuse_existing
from cliplab.labs import require_present


def main(args: argparse.Namespace) -> None:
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
