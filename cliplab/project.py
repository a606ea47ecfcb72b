"""Finds the project whose code runs, and imports its files.

The project is the first folder on sys.path that holds cliplab's course.toml. Running a
script in that folder puts it on the path, and so does `uv sync`. Its files are imported
under their real names, so `import model` and `import cliplab.model` give one module.

An installed wheel has no project. It uses the copies in cliplab/bundled/, and adds no
top-level `model` that would clash with a user's own.
"""

import importlib
import importlib.util
import os
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from cliplab.errors import InputError

PACKAGE = Path(__file__).resolve().parent
BUNDLED = PACKAGE / "bundled"


def is_project(folder: Path) -> bool:
    """Whether the folder holds cliplab's course.toml, and not some other course's."""
    marker = folder / "course.toml"
    return os.path.isfile(marker) and b'course = "cliplab"' in marker.read_bytes()


ROOT = next((Path(entry).resolve() for entry in sys.path if is_project(Path(entry))), BUNDLED)
COURSE = tomllib.loads((ROOT / "course.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Lab:
    """One entry of course.toml."""

    number: int
    title: str
    files: list[str]
    needs: list[int]

    def __str__(self) -> str:
        return f"lab {self.number} ({self.title})"

    @property
    def checks(self) -> Path:
        return ROOT / "checks" / f"lab{self.number}"

    @property
    def is_present(self) -> bool:
        """A handout holds only the labs that have been released."""
        return (self.checks / "exercises.toml").is_file()


LABS = {int(number): Lab(int(number), **entry) for number, entry in COURSE["labs"].items()}


def module_name(file: str) -> str:
    """The name under which a file such as labs/lab2.py is imported."""
    name = file.removesuffix(".py").replace("/", ".")
    return f"cliplab.bundled.{name}" if ROOT == BUNDLED else name


def import_file(file: str) -> ModuleType:
    """Import one of the project's files. Refuse if Python would find another in its place."""
    name, path = module_name(file), ROOT / file
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy it from the handout again.")
    if is_from(sys.modules["__main__"], path):  # the file is running as a script already
        return sys.modules["__main__"]
    if ROOT != BUNDLED:
        if str(ROOT) not in sys.path:  # it was there as "", which a change of folder undoes
            sys.path.append(str(ROOT))
        refuse_hidden(name, path)
    return importlib.import_module(name)


def is_from(module: ModuleType, path: Path) -> bool:
    file = getattr(module, "__file__", None)
    return file is not None and Path(file).resolve() == path.resolve()


def refuse_hidden(name: str, path: Path) -> None:
    """Stop if `import name` would give any other file than `path`."""
    for module in dict.fromkeys([name.partition(".")[0], name]):  # "labs", then "labs.lab2"
        spec = importlib.util.find_spec(module)
        other = Path(spec.origin).resolve() if spec and spec.origin else None
        if other not in (None, path.resolve(), path.with_name("__init__.py")):
            raise InputError(
                f"{other} hides the project's {path}, because both are imported as {module}. "
                "Rename it, or run from another folder."
            )
