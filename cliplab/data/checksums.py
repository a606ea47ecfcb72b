"""Checking a large file against its SHA-256 once, and remembering that it passed.

The record of a check holds the hash, and the file's size, modification time and inode number.
While those stay the same, the file is not read again. An edit or a copy changes them.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from cliplab.console import progress
from cliplab.files import atomic


def verify(path: Path, sha256: str) -> bool:
    """Whether the file has this SHA-256."""
    status = path.stat()
    record = {"sha256": sha256, "stamp": [status.st_size, status.st_mtime_ns, status.st_ino]}
    if record in read_records(path):
        return True
    if sha256_of(path) != sha256:
        return False
    for place in record_paths(path):
        with suppress(OSError):
            with atomic(place) as draft:
                draft.write_text(json.dumps(record), encoding="utf-8")
            break
    return True


def recorded_sha256(path: Path) -> str | None:
    """The hash that the file had when it was last checked, also on another machine."""
    return next((record["sha256"] for record in read_records(path)), None)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    megabytes = path.stat().st_size // 2**20 + 1
    with path.open("rb") as file, progress(f"Checking {path.name}", megabytes, "MB") as bar:
        while chunk := file.read(2**20):
            digest.update(chunk)
            bar.update()
    return digest.hexdigest()


def record_paths(path: Path) -> list[Path]:
    """A hidden file beside the checked one and, for read-only folders, one of the user's own.

    Neither is in cliplab's cache, so that clearing the cache does not slow the next start.
    """
    real = path.resolve()
    key = hashlib.sha256(os.fsencode(real)).hexdigest()
    own_folder = Path(platformdirs.user_state_dir("cliplab"), "verified")
    return [real.with_name(f".{real.name}.verified"), own_folder / key]


def read_records(path: Path) -> Iterator[dict]:
    for place in record_paths(path):
        try:
            record = json.loads(place.read_bytes())
        except (OSError, ValueError):
            continue
        if isinstance(record, dict) and "sha256" in record:
            yield record
