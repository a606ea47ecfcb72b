"""From what the user typed, such as "flickr8k", to the table of one split."""

import hashlib
import os
from pathlib import Path

from cliplab.console import note
from cliplab.data.named import flickr8k
from cliplab.data.named.daquar import DAQUAR
from cliplab.data.named.fairface import FAIRFACE
from cliplab.data.named.flickr8k import FLICKR8K
from cliplab.data.named.source import Source, write_split
from cliplab.data.named.voc import VOC2007
from cliplab.errors import InputError
from cliplab.files import cache_folder, data_folder, private_cache_folder

SOURCES = {source.name: source for source in (FLICKR8K, DAQUAR, VOC2007, FAIRFACE)}


def find_table(given: Path, source: Source, split: str, data_dir: str | Path | None) -> Path:
    """The table for a file, a folder, the source's name, or a split of it such as flickr8k/dev."""
    if given.name.lower() in flickr8k.ZIPS and given.is_file():
        given = given.parent
    elif given.is_file():
        return given
    elif not given.is_dir() and given.name in source.files:
        given, split = given.parent, given.name
    if given.is_dir() and (table := table_in(given, source, split)):
        return table
    if str(given).lower() == source.name:
        return named_table(source, split, data_dir)
    cause = f"has no {split}.csv" if given.is_dir() else "is not a file"
    raise InputError(f"{given} {cause}. Check the path, or use {source.name}.")


def table_in(folder: Path, source: Source, split: str) -> Path | None:
    """The split's table in a folder of the user's, which is never written to."""
    if (table := folder / f"{split}.csv").is_file():
        return table
    if source.name != FLICKR8K.name or not flickr8k.is_own_copy(folder):
        return None
    key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:12]
    table = private_cache_folder() / "data" / f"flickr8k-{key}" / table.name
    zips = [path for path in folder.iterdir() if path.name.lower() in flickr8k.ZIPS]
    changed = max(max(x.stat().st_mtime, x.stat().st_ctime) for x in (folder, *zips))
    if len(zips) == len(flickr8k.ZIPS) and table.is_file() and table.stat().st_mtime > changed:
        return table  # unpacking takes a while, and listing a folder does not
    return write_split(table, source.columns, flickr8k.read_own_copy(folder, split), [folder])


def named_table(source: Source, split: str, data_dir: str | Path | None = None) -> Path:
    """The table in the data folder or in the cache. It is downloaded on first use."""
    given = data_folder(data_dir)
    if given and (table := table_in(given / source.name, source, split)):
        return table
    if not (table := cache_folder() / "data" / source.name / f"{split}.csv").is_file():
        download_split(source, split, private_cache_folder() / "data", data_dir)
    return table


def download_split(source: Source, split: str, folder: Path, data_dir: str | Path | None) -> Path:
    """Write NAME/SPLIT.csv and its images into the folder."""
    note(source.terms)
    files = [file.fetch(data_dir) for file in source.files[split]]
    table = folder / source.name / f"{split}.csv"
    return write_split(table, source.columns, source.read(files), files)
