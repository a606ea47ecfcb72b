"""The embedding cache: one SQLite table of keys and bytes, shared by all commands.

SQLite's transactions make it safe from kills and from other processes. Whatever
else goes wrong, the work goes on without it.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import xxhash

from cliplab.console import note
from cliplab.errors import InputError
from cliplab.files import cache_folder, private_cache_folder

FILE_NAME = "embeddings-v1.sqlite"  # the number is the version of the format
SHEET_NAME = "last-search.jpg"
DEFAULT_LIMIT_MB = 2000
SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, day INTEGER, value BLOB);
    CREATE INDEX IF NOT EXISTS by_day ON entries (day);
"""
KEYS_PER_QUERY = 500
CHECKSUM_BYTES = 8


def limit_bytes() -> int:
    """How large the cache may grow."""
    text = os.environ.get("CLIPLAB_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise InputError(f"CLIPLAB_CACHE_MB is {text}. Set it to a whole number of megabytes.")
    return int(text) * 10**6


class Cache:
    """Bytes by key. Past the size limit, those unused for the most days are dropped."""

    def __init__(self, enabled: bool = True):
        self.path = cache_folder() / FILE_NAME
        self.limit = limit_bytes()
        self.readable = self.writable = enabled and self.limit > 0
        self.today = int(time.time() // 86400)

    def get(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The keys that are in the cache, each with its value. A damaged value counts as absent."""
        if not (self.readable and os.path.exists(self.path)):
            return
        stale = []
        with self.tolerate_failure(), self.connect() as database:
            for start in range(0, len(keys), KEYS_PER_QUERY):
                some = keys[start : start + KEYS_PER_QUERY]
                query = f"SELECT key, day, value FROM entries WHERE key IN ({'?,' * len(some)}NULL)"
                for key, day, stored in database.execute(query, some).fetchall():
                    if day != self.today:
                        stale.append((self.today, key))
                    value = stored[:-CHECKSUM_BYTES] if isinstance(stored, bytes) else b""
                    if stored == with_checksum(key, value):
                        yield key, value
            if stale and self.writable:
                database.executemany("UPDATE entries SET day = ? WHERE key = ?", stale)

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        """Store all of the entries, or none."""
        if not (self.writable and entries):
            return
        rows = [(key, self.today, with_checksum(key, value)) for key, value in entries.items()]
        with self.tolerate_failure(), self.connect() as database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
            while size_in_use(database) > self.limit:
                oldest = "SELECT rowid FROM entries ORDER BY day, rowid LIMIT 100"
                if not database.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})").rowcount:
                    break

    def clear(self) -> None:
        """Drop every entry, and give the space back."""
        if self.path.exists():
            with self.tolerate_failure(), self.connect() as database:
                database.execute("DELETE FROM entries")

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        private_cache_folder()
        if not self.path.exists():
            self.path.touch(mode=0o600)
        database = sqlite3.connect(self.path, timeout=30)
        try:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_day'").fetchall():
                database.executescript(SCHEMA)
            with database:
                yield database
        finally:
            database.close()

    @contextmanager
    def tolerate_failure(self) -> Iterator[None]:
        """If the cache fails within the block, say so once and go on without it."""
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:  # full, read-only or locked
            if self.writable:
                note(f"Cannot write to {self.path} ({error}), so new features are not kept.")
            self.writable = False
        except sqlite3.DatabaseError:
            note(f"{self.path} was damaged, so the cache starts again.")
            with suppress(OSError):
                self.path.unlink()
            self.readable = self.writable = not self.path.exists()


def with_checksum(key: bytes, value: bytes) -> bytes:
    """The value as it is stored. SQLite does not notice damage inside a value."""
    return value + xxhash.xxh3_64_digest(key + value)


def size_in_use(database: sqlite3.Connection) -> int:
    """The bytes that the file will have after this transaction."""
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
