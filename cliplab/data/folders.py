"""Finding the files in a folder of photos."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from cliplab.console import note, progress
from cliplab.data.images import read_image
from cliplab.data.skipping import report_skipped, some_of
from cliplab.errors import InputError
from cliplab.files import user_path

# Bins, snapshots and thumbnails. Plain words such as "trash" are not here: they may be classes.
HIDDEN_NAMES = {
    *("$recycle.bin", "system volume information", "found.000"),  # Windows
    *("thumbs.db", "ehthumbs.db", "desktop.ini"),
    *("__macosx", "network trash folder", "temporary items", "backups.backupdb"),  # macOS
    "lost+found",  # Linux
    *("#recycle", "#snapshot", "@eadir", "@sharesnap", "@tmp"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode", "network recycle bin"),  # QNAP
    *("~snapshot", "~snapshots", "trashbox", "files_trashbin", "files_versions"),  # other servers
    *("recently deleted", "captureone", "thmbnl"),  # photo apps and cameras
}
HIDDEN_IN_CAPITALS = {"RECYCLER", "RECYCLED"}  # the bins of older Windows
HIDDEN_SUFFIXES = (".lrdata", ".lrprev", ".lrcat-data", ".thm")  # previews of Lightroom and videos

# A library of Apple Photos, iPhoto, Aperture or Capture One has previews beside its originals.
LIBRARY_SUFFIXES = (".photoslibrary", ".photolibrary", ".aplibrary", ".cocatalog")
ORIGINALS = ("originals", "masters")


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name belongs to a system or an app, not to the user."""
    return (
        name.startswith(".")
        or name in HIDDEN_IN_CAPITALS
        or name.lower() in HIDDEN_NAMES
        or name.lower().endswith(HIDDEN_SUFFIXES)
    )


def find_files(path: str | Path) -> list[Path]:
    """The file itself, or the visible files in and below a folder, in order of name."""
    path = user_path(path)
    if os.path.isfile(path):
        return [path]
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. Name a file or a folder.")
    files = files_below(path)
    if not files:
        raise InputError(f"{path} holds no files. Choose a folder with images in it.")
    return files


def files_below(top: Path) -> list[Path]:
    """The visible files in and below a folder. Links are followed, but to each folder once."""
    files, broken, visited = [], [], set()
    pending = [top]
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        subfolders = []
        for entry in visible_entries(folder):
            try:
                if entry.is_symlink():
                    entry.stat()  # raises if the link leads nowhere, or to itself
                if entry.is_dir():
                    subfolders.append(folder / entry.name)
                elif entry.is_file():  # not a pipe, whose reader would wait for ever
                    files.append(folder / entry.name)
            except OSError:
                broken.append(entry.path)
        pending += reversed(subfolders)
    if broken:
        note(f"Skipped: broken links or unreadable entries: {some_of(broken)}.")
    return files


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """What the user keeps in a folder, in order of name."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        note(f"Skipped: {folder} cannot be opened ({error.strerror}).")
        return []
    if folder.suffix.lower() in LIBRARY_SUFFIXES:
        return [entry for entry in entries if entry.name.lower() in ORIGINALS]
    return [entry for entry in entries if not is_hidden(entry.name)]


def picture_batches(
    files: Sequence[Path], count: int, side: int
) -> Iterator[dict[Path, Image.Image]]:
    """Yield `count` pictures at a time. Large ones are scaled down to a short side near `side`.

    Files that cannot be read are skipped, and reported at the end. If all fail, this raises.
    """
    faults = []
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
                    faults.append(error.with_traceback(None))
            if batch:
                yield batch
            bar.update(min(count, len(files) - start))
    report_skipped(faults, len(files))
