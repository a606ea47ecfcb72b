"""Where cliplab keeps its own files, and how it reads and writes the user's."""

import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from cliplab.errors import InputError

MAX_NAME_BYTES = 255  # the longest file name on the common file systems
WAITING = ".newer-"


def user_path(text: str | Path) -> Path:
    """The path with a leading ~ expanded, which no shell does in --flag=~/photos."""
    return Path(os.path.expanduser(text))


def cache_folder() -> Path:
    """The folder for whatever can be computed again."""
    return user_path(os.environ.get("CLIPLAB_CACHE") or platformdirs.user_cache_dir("cliplab"))


def private_cache_folder() -> Path:
    """The cache folder, created so that only its owner can read it. Call this before writing.

    An existing folder that CLIPLAB_CACHE names keeps its mode, because it may be shared on purpose.
    """
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.environ.get("CLIPLAB_CACHE"):
        with suppress(OSError):  # some file systems have no modes
            folder.chmod(0o700)
    return folder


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


def shorten_name(path: Path) -> Path:
    """The path with a file name that fits. A checksum of the whole name keeps cut names apart."""
    name = os.fsencode(path.name)
    if len(name) <= MAX_NAME_BYTES:
        return path
    stem, ending = path.stem, f"-{hashlib.sha256(name).hexdigest()[:12]}{path.suffix}"
    while stem and len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
        stem = stem[:-1]
    return path.with_name(stem + ending)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary file to write to. It is renamed to `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is short, and unique between threads. The suffix tells writers which format to use.
    draft = path.with_name(f".{os.urandom(8).hex()}{path.suffix[:16]}")
    try:
        draft.touch()
        usual_mode = draft.stat().st_mode
        yield draft
        if draft.stat().st_mode != usual_mode:  # safetensors lets only the owner read its files
            draft.chmod(usual_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a file that another program may have open, which Windows cannot replace.

    The new version then waits under a numbered name, where `newest` finds it.
    """
    older = waiting_versions(path)
    waiting = path.with_stem(f"{path.stem}{WAITING}{max(older, default=0) + 1}")
    with atomic(waiting) as draft:
        yield draft
    with suppress(PermissionError):
        for version in older.values():
            version.unlink()
        waiting.replace(path)


def newest(path: Path) -> Path:
    """The file, or its newer version that could not take its place."""
    versions = waiting_versions(path)
    return versions[max(versions)] if versions else path


def waiting_versions(path: Path) -> dict[int, Path]:
    pattern = f"{glob.escape(path.stem)}{WAITING}*{glob.escape(path.suffix)}"
    numbers = {each.stem.rpartition(WAITING)[2]: each for each in path.parent.glob(pattern)}
    return {int(number): each for number, each in numbers.items() if number.isdecimal()}


def refuse_existing(path: Path) -> None:
    """Stop if the output file exists. Call this before the work starts."""
    if path.exists():
        raise InputError(f"{path} exists already, and nothing is overwritten. Name a new file.")


def check_new_folder(folder: Path) -> None:
    """Stop unless the output folder is new or empty, and writable. Call this before the work."""
    if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} is not empty, and nothing is overwritten. Name a new folder.")
    check_writable(folder)


def check_writable(folder: Path) -> None:
    """Stop unless the folder is writable, or can be created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that you can write to. Name another.")
