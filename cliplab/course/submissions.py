"""Finding each student's exercise files in a folder of submissions."""

import os
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cliplab.console import note
from cliplab.data.folders import is_hidden
from cliplab.errors import InputError

MAX_FILE_BYTES = 1_000_000


@dataclass(frozen=True)
class Submission:
    student: str
    sources: dict[str, str]  # the text of each exercise file that was found
    faults: dict[str, str]  # why each of the others was not


def find_submissions(folder: Path, files: Collection[str]) -> list[Submission]:
    """One per subfolder or zip file. A folder that holds an exercise file is itself one."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds the submissions.")
    entries = [path for path in sorted(folder.iterdir()) if not is_hidden(path.name)]
    students = [path for path in entries if path.is_dir() or path.suffix.lower() == ".zip"]
    if any((folder / PurePosixPath(file).name).is_file() for file in files):
        others = [p for p in students if p.is_file() or any((p / f).is_file() for f in files)]
        if others:
            raise InputError(
                f"{folder} holds both exercise files and submissions such as {others[0].name}. "
                "Move the loose files into a folder for their student."
            )
        return [read_submission(folder.resolve(), files)]
    if not students:
        raise InputError(f"{folder} holds no submissions. Give each student a folder or a zip.")
    for path in sorted(set(entries) - set(students)):
        note(f"Not graded: {path} is neither a folder nor a zip file.")
    return [read_submission(path, files) for path in students]


def read_submission(path: Path, files: Collection[str]) -> Submission:
    """The exercise files, at any depth. Nothing else is read."""
    sources, faults = {}, {}
    for file in files:
        try:
            sources[file] = read_member(path, file)
        except (InputError, OSError, RuntimeError) as error:
            faults[file] = str(error)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            faults[file] = "The zip file is damaged."
    unique = path.is_dir() or path.with_suffix("").is_dir()
    return Submission(path.name if unique else path.stem, sources, faults)


def read_member(path: Path, file: str) -> str:
    """The text of one exercise file in a folder or a zip."""
    if path.is_dir():
        names = []
        for folder, subfolders, members in os.walk(path):
            subfolders[:] = [name for name in subfolders if is_students_own(name)]
            found = (Path(folder, name) for name in members)
            # A link could point at the solution.
            names += [p.relative_to(path).as_posix() for p in found if not p.is_symlink()]
        zips = [name for name in names if name.lower().endswith(".zip")]
        if len(zips) == 1 and not any(name.endswith(".py") for name in names):  # as Moodle has it
            return read_member(path / zips[0], file)
        with (path / choose(names, file)).open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    else:
        with (
            zipfile.ZipFile(path) as archive,
            archive.open(choose(archive.namelist(), file)) as zipped,
        ):
            content = zipped.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{file} is larger than 1 MB.")
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def is_students_own(name: str) -> bool:
    return not is_hidden(name) and name != "site-packages"


def choose(names: list[str], file: str) -> str:
    """The name that stands for an exercise file: the one nearest the top."""
    wanted = PurePosixPath(file).name
    parts = {name: name.replace("\\", "/").split("/") for name in names}
    matches = [
        n for n, p in parts.items() if p[-1].lower() == wanted and all(map(is_students_own, p))
    ]
    # A whole project may have other files of that name, such as cliplab/model.py.
    matches = [name for name in matches if "/".join(parts[name]).lower().endswith(file)] or matches
    matches.sort(key=lambda name: len(parts[name]))
    if not matches:
        raise InputError(f"{file} is missing.")
    if len(matches) > 1 and len(parts[matches[0]]) == len(parts[matches[1]]):
        raise InputError(f"Both {matches[0]} and {matches[1]} could be {file}. Keep one.")
    return matches[0]
