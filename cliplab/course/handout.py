"""The students' project: this one, with the answers taken out."""

import json
from collections.abc import Collection
from pathlib import Path

from cliplab import ROOT
from cliplab.course.exercises import LABS, PACKAGE, REGION, graded, stub, with_answer
from cliplab.files import check_new_folder

ROOT_FILES = (
    *("model.py", "tokenizer.py", "clip_loader.py", "classify.py", "eval_cifar100.py", "test.py"),
    *("bpe_simple_vocab_16e6.txt.gz", "pyproject.toml", "LICENSE", "tools/wheel_hook.py"),
)
# Named by kind, so that an editor's backup or compiled code cannot carry an answer along.
MATERIAL = ("docs/*.md", "docs/images/*.*", "notebooks/lab*.ipynb", "photos/*.jpg")
PACKAGE_FILES = ("__init__.py", "__main__.py", "console.py", "errors.py", "files.py")
PACKAGE_KINDS = (".py", ".toml", ".json", ".html", ".md")
GITIGNORE = "__pycache__/\n.ipynb_checkpoints/\n.venv/\nruns/\nuv.lock\n*.safetensors\n"


def project_files(open_labs: Collection[int]) -> dict[str, bytes]:
    """The content of each file, by its path. Labs that are not open keep their solutions."""
    paths = [ROOT / name for name in ROOT_FILES]
    paths += [path for pattern in MATERIAL for path in ROOT.glob(pattern)]
    files = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths}

    paths = [PACKAGE / name for name in PACKAGE_FILES]
    for subpackage in PACKAGE.glob("*/__init__.py"):
        paths += [path for path in subpackage.parent.iterdir() if path.suffix in PACKAGE_KINDS]
    files |= {f"cliplab/{p.relative_to(PACKAGE).as_posix()}": p.read_bytes() for p in paths}
    for module in (name[:-3] for name in ROOT_FILES[:5]):
        files[f"cliplab/{module}.pyi"] = f"from {module} import *  # noqa: F403\n".encode()

    for exercise in graded(open_labs):
        source = files[exercise.file].decode().replace("\r\n", "\n")
        files[exercise.file] = with_answer(source, exercise.name, stub(exercise.name)).encode()
    for name in [name for name in files if name.endswith(".ipynb")]:
        is_open = any(name.startswith(f"notebooks/lab{lab}_") for lab in open_labs)
        files[name] = strip_notebook(files[name], is_open)

    listing = ", ".join(f"{lab} ({LABS[lab]})" for lab in sorted(open_labs))
    readme = files["cliplab/course/student_readme.md"]
    files["README.md"] = readme.replace(b"{labs}", listing.encode())
    files[".gitignore"] = GITIGNORE.encode()
    return files


def strip_notebook(content: bytes, is_open: bool) -> bytes:
    """The notebook without its outputs and, in an open lab, without its answers."""
    notebook = json.loads(content)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            source = "".join(cell["source"])
            for region in REGION.finditer(source) if is_open else ():
                source = with_answer(source, region["name"], stub(region["name"]))
            cell.update(source=source.splitlines(keepends=True), outputs=[], execution_count=None)
    return json.dumps(notebook, indent=1).encode()


def write_handout(folder: Path, open_labs: Collection[int]) -> None:
    """Write the project into a new or empty folder."""
    check_new_folder(folder)
    for name, content in project_files(open_labs).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():  # a hidden file, such as .gitignore, may be there
            path.write_bytes(content)
