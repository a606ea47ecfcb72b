"""Finding the files in a folder of photos."""

import os
from pathlib import Path

from cliplab.console import note
from cliplab.errors import InputError

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def is_hidden(name: str) -> bool:
    """Whether a file manager would leave this name out."""
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def find_files(path: str | Path) -> list[Path]:
    """The file itself, or the visible files in and below a folder, in order of name."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files = []
    for folder, subfolders, names in os.walk(path, onerror=report_unreadable):
        subfolders[:] = sorted(name for name in subfolders if not is_hidden(name))
        parent = Path(folder)
        visible = (parent / name for name in sorted(names) if not is_hidden(name))
        files += [file for file in visible if not file.is_fifo()]  # reading a pipe never ends
    if not files:
        raise InputError(f"{path} holds no files. Choose a folder with images in it.")
    return files


def report_unreadable(error: OSError) -> None:
    note(f"Skipped: {error.filename} cannot be opened ({error.strerror}).")
