"""Write cliplab/course/recorded.json from the solution and from tools/mistakes.toml.

Run it after changing a trial, an exercise or a mistake.
"""

import json
import tomllib
from pathlib import Path

from cliplab.course.checks import RECORDED, attempt
from cliplab.course.exercises import EXERCISES, with_answer
from cliplab.files import read_text

MISTAKES = tomllib.loads(read_text(Path(__file__).with_name("mistakes.toml")))


def main() -> None:
    rows = []
    for name, exercise in EXERCISES.items():
        solution = read_text(exercise.path)
        mistakes = MISTAKES.get(name, {})
        sources = {when: with_answer(solution, name, code) for when, code in mistakes.items()}
        for when, source in {"": solution, **sources}.items():
            found = attempt(exercise, source)
            rows.append({"of": name, "when": when, "error": found.error, "outputs": found.outputs})
    lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    RECORDED.write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
