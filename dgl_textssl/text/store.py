"""The disk cache of computed vectors and parsed vector files. It may fail at any time without harm."""

import hashlib
import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from .. import __version__
from .._cache import cache_folder
from .vector_file import Table, pack_table, read_vector_file, unpack_table

_SMALLEST_CACHED = 5_000_000
_PAGE_BYTES = 16384
_MAX_BYTES = 8 << 30


class Store:
    """Bytes by key, in one SQLite file, whose transactions survive other processes and ``kill -9``.

    A cache that cannot be read is empty, and one that is full or cannot be written forgets. No connection outlives
    a call, so a store may be pickled, and used from any thread or after a fork.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def _path(self) -> Path:
        return cache_folder("vectors").absolute() / f"{self.name}.sqlite"

    def get(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Those of ``keys`` that are stored, with their values. Reading creates no file or folder."""
        with (
            suppress(sqlite3.Error, OSError, RuntimeError),  # the last where the user has no home
            closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", timeout=10, uri=True)) as connection,
        ):
            for start in range(0, len(keys), 900):  # older SQLite takes 999 parameters
                part = keys[start : start + 900]
                query = f"SELECT key, value FROM entries WHERE key IN ({','.join('?' * len(part))})"
                yield from connection.execute(query, part).fetchall()

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Store all of ``entries`` or none."""
        entries = list(entries)
        with suppress(sqlite3.Error, OSError, OverflowError):
            try:
                self._write(entries)
            except sqlite3.DatabaseError as error:
                if type(error) is sqlite3.DatabaseError:  # damaged; busy, full and read-only are subclasses
                    self._path.unlink()
                    self._write(entries)

    def _write(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=10)) as connection, connection:
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            connection.execute(f"PRAGMA max_page_count = {_MAX_BYTES // _PAGE_BYTES}")
            connection.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)")
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)


def read_table(path: Path, member: str | None = None) -> Table:
    """What :func:`read_vector_file` returns, without the parsing if the file has not changed."""
    status = path.stat()
    if status.st_size < _SMALLEST_CACHED:
        return read_vector_file(path, member)
    identity = (path.resolve(), member, status.st_size, status.st_mtime_ns, status.st_ctime_ns, __version__)
    cached = cache_folder("vectors") / f"table-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}.safetensors"
    with suppress(OSError, SafetensorError):
        if table := unpack_table(load_file(cached)):
            return table

    table = read_vector_file(path, member)
    partial = cached.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        with suppress(OSError, SafetensorError):
            cached.parent.mkdir(parents=True, exist_ok=True)
            save_file(pack_table(*table), partial)
            os.replace(partial, cached)
    finally:
        with suppress(OSError):
            partial.unlink()
    return table
