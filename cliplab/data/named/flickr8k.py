"""Flickr8k: from Hugging Face, from the original zips, or from Kaggle's folder."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from cliplab.console import note_once
from cliplab.data.folders import files_below
from cliplab.data.hub import HubFile
from cliplab.data.named.source import Example, Source, parquet_rows
from cliplab.data.tables import read_table
from cliplab.errors import InputError

REVISION = "56f58c967835f7c508d684f36bd7897cca9d7634"
PARQUET_FILES = {
    "test": ["test-00000-of-00001-42a2661d12c73e48"],
    "dev": ["validation-00000-of-00001-7025a2b596f14b7b"],
    "train": ["train-00000-of-00002-2f8f6bfa852eac4b", "train-00001-of-00002-2173151d8cd6c7fb"],
}
ORIGINAL_CAPTIONS, KAGGLE_CAPTIONS = "flickr8k.token.txt", "captions.txt"
ZIPS = ("flickr8k_text.zip", "flickr8k_dataset.zip")

Files = dict[str, Path | zipfile.Path]  # by their names in lower case, wherever they lie


def read_parquet(files: Sequence[Path]) -> Iterator[Example]:
    for row in parquet_rows(files):
        content = row["image"]["bytes"]
        name = f"{hashlib.sha256(content).hexdigest()[:16]}.jpg"
        yield Example(name, content, [[row[f"caption_{i}"]] for i in range(5)])


def parquet_file(stem: str) -> HubFile:
    filename, place = f"data/{stem}.parquet", f"flickr8k/{stem}.parquet"
    return HubFile("jxie/flickr8k", filename, place, "dataset", REVISION)


FLICKR8K = Source(
    "flickr8k",
    "Flickr8k is by Hodosh, Young and Hockenmaier (2013), for research and education only.",
    ["caption"],
    {split: [*map(parquet_file, stems)] for split, stems in PARQUET_FILES.items()},
    read_parquet,
)


def is_own_copy(folder: Path) -> bool:
    """Whether the folder holds the original files, zipped or not, or Kaggle's."""
    names = {path.name.lower() for pattern in ("*", "*/*.txt") for path in folder.glob(pattern)}
    return bool(names & {ORIGINAL_CAPTIONS, KAGGLE_CAPTIONS, *ZIPS})


def read_own_copy(folder: Path, split: str) -> Iterator[Example]:
    with ExitStack() as open_zips:
        files: Files = {path.name.lower(): path for path in files_below(folder)}
        for path in [files[name] for name in ZIPS if name in files]:
            archive = open_zips.enter_context(zipfile.ZipFile(str(path)))
            members = {PurePosixPath(name).name.lower(): name for name in archive.namelist()}
            files = {key: zipfile.Path(archive, name) for key, name in members.items()} | files
        captions = read_captions(folder, files)
        names = names_in_split(split, list(captions), files)
        if missing := [name for name in names if name not in files]:
            raise InputError(
                f"{folder} lacks {len(missing):,} of Flickr8k's {split} images, such as "
                f"{missing[0]}. Put Flickr8k_Dataset.zip, or all of its photos, there."
            )
        for name in names:
            image = files[name]
            yield Example(
                name, image if isinstance(image, Path) else image.read_bytes(), captions[name]
            )


def read_captions(folder: Path, files: Files) -> dict[str, list[list[str]]]:
    """Each image's rows. The original file has lines of "NAME.jpg#0", a tab and a caption."""
    if ORIGINAL_CAPTIONS in files:
        lines = files[ORIGINAL_CAPTIONS].read_text(encoding="utf-8-sig").splitlines()
        rows = [line.split("\t", 1) for line in lines if line.strip()]
    elif isinstance(table := files.get(KAGGLE_CAPTIONS), Path):
        rows = [cells for _, cells in read_table(table, {"image": (), "caption": ()})]
    else:
        raise InputError(f"{folder} lacks Flickr8k's captions. Put Flickr8k_text.zip there.")
    captions: dict[str, list[list[str]]] = {}
    for name, caption in rows:
        captions.setdefault(name.partition("#")[0].lower(), []).append([caption.strip()])
    return captions


def names_in_split(split: str, names: list[str], files: Files) -> list[str]:
    if listed := files.get(f"flickr_8k.{split}images.txt"):
        return listed.read_text(encoding="utf-8-sig").lower().split()
    if any(f"flickr_8k.{other}images.txt" in files for other in PARQUET_FILES):
        raise InputError(
            f"This copy of Flickr8k lacks Flickr_8k.{split}Images.txt. "
            "Get it from Flickr8k_text.zip."
        )
    note_once(
        "This copy of Flickr8k does not list the standard splits. An eighth of it is used as "
        "the test and another as dev, so the figures will differ a little from published ones."
    )
    shuffled = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
    size = max(1, round(len(names) / 8)) if len(names) < 8000 else 1000
    parts = {"test": slice(size), "dev": slice(size, 2 * size), "train": slice(2 * size, None)}
    return sorted(shuffled[parts[split]])
