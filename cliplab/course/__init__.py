"""The course: exercises, their checks, the handout and grading."""
