import ast
import json
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import python

from cliplab import ROOT
from cliplab.course import checks
from cliplab.course.checks import BLOCKED, PASSED, TO_DO, WRONG, check
from cliplab.course.exercises import (
    EXERCISES,
    LABS,
    REGION,
    answer_lines,
    find_region,
    graded,
    stub,
    with_answer,
)
from cliplab.course.handout import write_handout

ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text())
MISTAKES = tomllib.loads((ROOT / "tools/mistakes.toml").read_text())
SOLUTION = {exercise.file: exercise.path.read_text() for exercise in EXERCISES.values()}
GRADED = [exercise.name for exercise in graded(LABS)]


def answering(name, answer):
    file = EXERCISES[name].file
    return check(EXERCISES[name], {**SOLUTION, file: with_answer(SOLUTION[file], name, answer)})


def solved(name):
    region = find_region(SOLUTION[EXERCISES[name].file], name)
    return re.sub(f"(?m)^{region['indent']}", "", region["answer"])


@pytest.fixture(scope="module")
def handout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handout")
    write_handout(folder, LABS)
    return folder


def test_the_solution_passes():
    ran = python("test.py")
    assert (ran.status, ran.out.count(PASSED)) == (0, len(EXERCISES))


def test_every_region_is_in_the_manifest():
    files = [*ROOT.glob("*.py"), *ROOT.glob("cliplab/**/*.py")]
    marked = [region["name"] for file in files for region in REGION.finditer(file.read_text())]
    assert sorted(marked) == sorted(GRADED)


def test_the_handout_imports_and_is_all_to_do(handout):
    ran = python("test.py", cwd=handout)
    assert ran.status == 1
    assert re.findall(r"--\w+ +(\w+) +TO DO", ran.out) == GRADED
    assert "Next: mlp" in ran.out


def test_classifying_too_early_names_the_todo(handout, tiny_file):
    ran = python("classify.py", "--image_path=photos", f"--model={tiny_file}", cwd=handout)
    line = answer_lines((handout / "model.py").read_text(), "mlp")[-1]
    assert ran.status == 1
    assert re.fullmatch(rf"model.py:{line} is still a TODO.*test.py --resattention\n", ran.err)


def test_an_installed_cliplab_refuses_a_students_tree(handout, run, monkeypatch):
    monkeypatch.chdir(handout / "photos")
    assert "uv run cliplab classify" in run("classify", "--image_path=cat.jpg").err


@pytest.mark.parametrize("name", GRADED)
def test_blanking_a_region_fails_its_own_check(name):
    assert answering(name, stub(name)).status == TO_DO
    assert answering(name, "pass").status == WRONG


def test_filling_in_teaching_order(handout):
    sources = {file: (handout / file).read_text() for file in SOLUTION}
    for name, exercise in EXERCISES.items():
        if exercise.points:
            assert check(exercise, sources).status == TO_DO
            sources[exercise.file] = with_answer(sources[exercise.file], name, solved(name))
        assert check(exercise, sources).status == PASSED
    assert sources == SOLUTION


def test_no_answer_is_left_in_the_handout(handout):
    answers = [solved(name) for name in GRADED]
    for notebook in ROOT.glob("notebooks/*.ipynb"):
        for cell in json.loads(notebook.read_text())["cells"]:
            answers += [region["answer"] for region in REGION.finditer("".join(cell["source"]))]
    lines = {ast.unparse(ast.parse(line.strip())) for a in answers for line in a.splitlines()}
    codes = {line.split(" = ", 1)[-1].replace(" ", "") for line in lines}
    for path in handout.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            text = path.read_text(errors="ignore").replace(" ", "")
            assert not [code for code in codes if len(code) > 20 and code in text], path
    assert not [
        name for name in (".git", "tests", "tools/mistakes.toml") if (handout / name).exists()
    ]


def test_labs_and_overwriting(run, tmp_path):
    assert run("handout", tmp_path / "two", "--labs=2").status == 0
    assert (tmp_path / "two/model.py").read_text() == SOLUTION["model.py"]
    assert "NotImplementedError" in (tmp_path / "two/cliplab/evaluate/probe.py").read_text()
    (tmp_path / "two/model.py").write_text("my work")
    assert "not empty" in run("handout", tmp_path / "two").err
    assert (tmp_path / "two/model.py").read_text() == "my work"


@pytest.mark.parametrize(("name", "answer"), ANSWERS["right"], ids=lambda x: x.split()[0])
def test_right_answers_in_other_styles(name, answer):
    result = answering(name, answer)
    assert result.status == PASSED, result.message


@pytest.mark.parametrize(("name", "answer", "words"), ANSWERS["wrong"], ids=lambda x: x[:12])
def test_wrong_answers(name, answer, words):
    result = answering(name, answer)
    assert result.status == WRONG
    assert words in result.message if words else "what happens when" not in result.message


@pytest.mark.parametrize("name", MISTAKES)
def test_each_recorded_mistake_gets_its_own_name(name):
    for when, code in MISTAKES[name].items():
        assert when in answering(name, code).message


@pytest.mark.parametrize("answer", ["x = self.nothing(x)", "x = x +* 2", "while True: pass"])
def test_a_crash_shows_the_students_line(answer, monkeypatch):
    monkeypatch.setattr(checks, "TRIAL_SECONDS", 1)
    result = answering("vit_output", answer)
    assert result.status == WRONG
    assert result.line == answer_lines(SOLUTION["model.py"], "vit_output")[0]
    assert answer in result.message


def test_an_endless_loop_ends_in_a_background_job(monkeypatch):
    monkeypatch.setattr(checks, "TRIAL_SECONDS", 0.2)
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert "endless" in answering("predict", "for _ in range(10**9): pass").message
    finally:
        signal.signal(signal.SIGINT, handler)


def test_an_earlier_exercise_blocks_a_later_one():
    sources = {"model.py": with_answer(SOLUTION["model.py"], "mlp", stub("mlp"))}
    statuses = [
        check(EXERCISES[n], sources).status for n in ("residual", "vit_output", "whole_vit")
    ]
    assert statuses == [BLOCKED, PASSED, BLOCKED]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("x * torch.sigmoid(1.702 * x)", "nn.functional.gelu(x)", "mlp"),
        (".triu(diagonal=1)", ".triu(diagonal=2)", "whole_clip"),
        ("x = self.ln_pre(x)", "self.ln_pre(x)", "whole_vit"),
    ],
)
def test_a_change_to_the_given_code_is_caught(old, new, name):
    sources = {"model.py": SOLUTION["model.py"].replace(old, new)}
    assert check(EXERCISES[name], sources).status == WRONG


def test_watching_and_hints(tmp_path):
    write_handout(tmp_path, [1])
    command = [sys.executable, "test.py", "--resattention", "--watch", "--hint=2"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as watcher:

        def report():
            return "".join(iter(watcher.stdout.readline, "Watching for a save. Ctrl+C stops.\n"))

        try:
            first = report()
            (tmp_path / "model.py").write_text(SOLUTION["model.py"])
            second = report()
        finally:
            watcher.kill()
    assert ("Hint 2" in first, "Hint 3" in first, PASSED in first) == (True, False, False)
    assert second.count(PASSED) == 2
