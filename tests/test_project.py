"""The layout, the package and the notebooks."""

import ast
import json
import re
import shutil
import subprocess

import nbclient
import nbformat
import pytest
from conftest import python

from cliplab import ROOT

# A module may import from its own layer and from those before it.
LAYERS = [
    {"model", "tokenizer"},
    {"errors", "files", "console", "data", "towers"},
    {"clip_loader"},
    {"embed"},
    {"evaluate"},
    {"train", "explain"},
    {"generate"},
    {"commands", "course", "classify", "eval_cifar100", "test", "__init__", "__main__"},
]


def test_imports_run_one_way():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in [*ROOT.glob("*.py"), *ROOT.glob("cliplab/**/*.py")]:
        own = path.relative_to(ROOT).with_suffix("").parts[:2][-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("cliplab"):
                used = node.module.split(".")[1:2] or [
                    a.name for a in node.names if a.name != "ROOT"
                ]
                assert layer[own] > 0, path
                assert all(layer[name] <= layer[own] for name in used), path


def test_the_command_starts_without_pytorch():
    code = "import sys, cliplab.commands.cli; print('torch' in sys.modules)"
    assert python("-c", code).out == "False\n"


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_a_wheel_works_beside_another_model_py(tmp_path, tiny_file, photos):
    site, work = tmp_path / "site", tmp_path / "work"
    subprocess.run(["uv", "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["cliplab"]
    work.mkdir()
    for name in ("model.py", "tokenizer.py"):
        (work / name).write_text("raise SystemExit('the wrong file')")

    main = (
        f"from cliplab.commands.cli import *; assert ROOT == Path({str(site)!r}, 'cliplab'); main()"
    )
    arguments = ("classify", f"--image_path={photos[0]}", f"--model={tiny_file}", "--json")
    assert len(json.loads(python("-c", main, *arguments, cwd=work, PYTHONPATH=str(site)).out)) == 1
    assert python("-c", main, "handout", "mine", cwd=work, PYTHONPATH=str(site)).status == 0
    assert "Next: mlp" in python("test.py", cwd=work / "mine").out
    assert (work / "mine/docs/lab1.md").is_file()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_execute(path, monkeypatch, request, tmp_path):
    if "load_dataset" in path.read_text():
        monkeypatch.setenv("CLIPLAB_DATA", str(request.getfixturevalue("data")))
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert any(cell.get("outputs") for cell in notebook.cells)


def test_links_in_the_docs():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
