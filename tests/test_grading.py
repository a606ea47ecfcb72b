import csv
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from cliplab import ROOT
from cliplab.course.checks import recorded
from cliplab.course.exercises import with_answer
from cliplab.course.submissions import choose

MODEL, EVAL = ((ROOT / name).read_text() for name in ("model.py", "eval_cifar100.py"))
FULL, EVAL_POINTS = 23, 6


def submit(folder, model=MODEL, evaluation=EVAL):
    folder.mkdir(parents=True)
    for name, text in {"model.py": model, "eval_cifar100.py": evaluation}.items():
        if text is not None:
            (folder / name).write_text(text)


def test_a_class(run, tmp_path):
    room = tmp_path / "class"
    copied = (
        f"predicted = torch.tensor({recorded('predict')[''].outputs['predicted']['values']}).long()"
    )
    submit(room / "=perfect/nested")
    (room / "=perfect/nested/tokenizer.py").write_text("raise SystemExit")
    submit(room / "one wrong", with_answer(MODEL, "residual", "x = x + self.attention(x)"))
    submit(room / "syntax", MODEL + "\ndef (")
    submit(room / "missing", evaluation=None)
    submit(room / "exit", "import sys; sys.exit(0)\n" + MODEL)
    submit(room / "hard exit", evaluation="import os; os._exit(0)\n" + EVAL)
    submit(room / "endless", evaluation=with_answer(EVAL, "score", "while True: pass"))
    submit(room / "stuck", "while True: pass")
    submit(room / "deaf", evaluation="import time; time.sleep(99)")
    submit(room / "greedy", evaluation="hoard = [b'x' * 10**8 for _ in range(40)]\n" + EVAL)
    submit(room / "copied", evaluation=with_answer(EVAL, "predict", copied))
    (room / "zipped").mkdir()
    (room / "damaged.zip").write_text("PK")
    with zipfile.ZipFile(room / "zipped/lab1.zip", "w") as archive:
        archive.writestr("work/Model.py", "\ufeff" + MODEL.replace("\n", "\r\n"))
        archive.writestr("__MACOSX/model.py", "junk")

    out = tmp_path / "grades"
    ran = run("grade", room, "--labs=1", f"--out={out}", "--time_limit=30", "--memory_limit=1500")
    assert ran.status == 0
    with (out / "grades.csv").open(encoding="utf-8-sig") as file:
        rows = {row["student"]: row for row in csv.DictReader(file)}
    assert {student: int(row["points"]) for student, row in rows.items()} == {
        "'=perfect": FULL,
        "damaged": 0,
        "one wrong": FULL - 3,
        "endless": FULL - 1,
        "copied": FULL - 1,
        **dict.fromkeys(["syntax", "exit", "stuck"], EVAL_POINTS),
        **dict.fromkeys(["missing", "hard exit", "deaf", "greedy", "zipped"], FULL - EVAL_POINTS),
    }
    causes = {"deaf": "30 s", "greedy": "1500 MB", "missing": "missing", "copied": "new inputs"}
    assert all(cause in rows[student]["feedback"] for student, cause in causes.items())
    results = json.loads((out / "one wrong/results.json").read_text())
    assert results["score"] == sum(test["score"] for test in results["tests"]) == FULL - 3
    assert "not empty" in run("grade", room, f"--out={out}").err


def test_the_right_file_of_a_whole_project():
    names = ["p/cliplab/commands/probe.py", "p/cliplab/evaluate/probe.py", "p/.venv/probe.py"]
    assert choose(names, "cliplab/evaluate/probe.py") == names[1]


def test_the_gradescope_autograder(run, tmp_path):
    """Runs the zip's own script and code. This environment stands in for what setup.sh installs."""
    assert run("grade", f"--gradescope_zip={tmp_path / 'a.zip'}", "--labs=1").status == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert "setup.sh" in archive.namelist()
        archive.extractall(tmp_path / "source")
    project = tmp_path / "source/project"
    (project / ".venv").symlink_to(Path(sys.executable).parents[1])
    submit(tmp_path / "submission", evaluation=None)
    environment = {**os.environ, "AUTOGRADER": str(tmp_path), "PYTHONPATH": str(project)}
    subprocess.run(["bash", tmp_path / "source/run_autograder"], env=environment, check=True)
    assert (
        json.loads((tmp_path / "results/results.json").read_text())["score"] == FULL - EVAL_POINTS
    )
