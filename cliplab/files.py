"""Where cliplab keeps its own files, and how it reads and writes the user's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from cliplab.errors import InputError


def user_path(text: str | Path) -> Path:
    """A path as typed. No shell expands the ~ in --flag=~/photos."""
    return Path(os.path.expanduser(text))


def cache_folder() -> Path:
    """The folder for whatever can be computed again."""
    return user_path(os.environ.get("CLIPLAB_CACHE") or platformdirs.user_cache_dir("cliplab"))


def data_folder(given: str | Path | None) -> Path | None:
    """The user's folder of weights and data: the one given, or else CLIPLAB_DATA."""
    folder = given or os.environ.get("CLIPLAB_DATA")
    if folder and not user_path(folder).is_dir():
        raise InputError(f"The data folder {folder} does not exist. Check the path.")
    return user_path(folder) if folder else None


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, without a byte-order mark."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.")
    return text


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft to write to. It becomes `path` once it is whole, so a kill loses nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        draft.touch()
        usual = draft.stat().st_mode
        yield draft
        if draft.stat().st_mode != usual:  # safetensors leaves it readable by its owner alone
            draft.chmod(usual)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def refuse_existing(path: Path) -> None:
    """Stop before any work is done whose output would replace an earlier file."""
    if path.exists():
        raise InputError(f"{path} exists already, and nothing is overwritten. Name a new file.")


def check_new_folder(folder: Path) -> None:
    """Stop before any work is done whose output would mix with earlier files, or not fit."""
    if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} is not empty, and nothing is overwritten. Name a new folder.")
    check_writable(folder)


def check_writable(folder: Path) -> None:
    """Stop unless the folder takes new files, or can be made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that you can write to. Name another.")
