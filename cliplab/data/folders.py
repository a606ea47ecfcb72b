"""Finding the files in a folder of photos."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from cliplab.console import note, progress
from cliplab.data.images import read_image
from cliplab.errors import InputError
from cliplab.files import user_path

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def is_hidden(name: str) -> bool:
    """Whether a file manager would leave this name out."""
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def find_files(path: str | Path) -> list[Path]:
    """The file itself, or the visible files in and below a folder, in order of name."""
    path = user_path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files = files_below(path)
    if not files:
        raise InputError(f"{path} holds no files. Choose a folder with images in it.")
    return files


def files_below(top: Path) -> list[Path]:
    """Linked folders are followed, but each folder is visited once."""
    files, visited = [], set()
    pending = [top]
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            note(f"Skipped: {folder} cannot be opened ({error.strerror}).")
            continue
        entries = [entry for entry in entries if not is_hidden(entry.name)]
        files += [folder / entry.name for entry in entries if entry.is_file()]
        pending += [folder / entry.name for entry in reversed(entries) if entry.is_dir()]
    return files


def picture_batches(
    files: Sequence[Path], count: int, side: int
) -> Iterator[dict[Path, Image.Image]]:
    """`count` pictures at a time, the large ones scaled down to about that short side.

    What cannot be read is listed and skipped, unless that is all.
    """
    found = False
    with progress("Images", len(files), "image") as bar:
        for start in range(0, len(files), count):
            batch = {}
            for file in files[start : start + count]:
                try:
                    picture = read_image(file, at_least=side)
                    batch[file] = picture.reduce(max(1, min(picture.size) // side))
                except InputError as error:
                    if len(files) == 1:
                        raise
                    note(f"Skipped: {error}")
            if batch:
                found = True
                yield batch
            bar.update(min(count, len(files) - start))
    if not found:
        raise InputError(f"None of the {len(files)} files is an image that can be read.")
