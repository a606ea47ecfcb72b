"""What is known of a named data set, and how its files become a table."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cliplab.console import progress
from cliplab.data.hub import HubFile
from cliplab.data.tables import write_table
from cliplab.data.web import WebFile
from cliplab.errors import InputError
from cliplab.files import atomic

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError)


@dataclass(frozen=True)
class Example:
    """One image with its rows, which leave out the image's own column."""

    name: str
    image: bytes | Path  # a file that is on the disk already is not copied
    rows: list[list[str]]


@dataclass(frozen=True)
class Source:
    name: str
    terms: str  # its authors and what they allow, which is shown before a download
    columns: Sequence[str]
    files: Mapping[str, Sequence[HubFile | WebFile]]  # what each split is made from
    read: Callable[[Sequence[Path]], Iterable[Example]]


def write_split(
    table: Path, columns: Sequence[str], examples: Iterable[Example], files: Sequence[Path]
) -> Path:
    """Write the images, and the table last: a split that has its table is whole."""
    rows = []
    try:
        with progress(f"Unpacking {table.parent.name}", 0, "image") as bar:
            for example in examples:
                if isinstance(example.image, Path):
                    cell = str(example.image.resolve())
                else:
                    cell = f"images/{example.name}"
                    with atomic(table.parent / cell) as draft:
                        draft.write_bytes(example.image)
                rows += [[cell, *row] for row in example.rows]
                bar.update()
        if not rows:
            raise ValueError("it holds no examples")
    except InputError:
        raise
    except (*DAMAGE, SyntaxError) as error:  # an XML file's fault is a SyntaxError
        raise InputError(
            f"{' or '.join(map(str, files))} is damaged, or is another file ({error}). "
            "Replace it with a fresh copy."
        ) from None
    write_table(table, ["image", *columns], rows)
    return table


def parquet_rows(files: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """The rows of Hugging Face's files, of which only a few are in memory at once."""
    import pyarrow.parquet  # slow to import

    for file in files:
        with pyarrow.parquet.ParquetFile(file) as table:
            for batch in table.iter_batches(64):
                yield from batch.to_pylist()
