"""Training's disk cache of computed vectors and parsed vector files. It may fail or be damaged without harm."""

import hashlib
import sqlite3
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from .. import __version__
from .._cache import cache_folder, make_private
from .._files import replacing
from .._progress import Advance, silent
from ..errors import UnavailableError
from .vector_file import Table, pack_table, read_vector_file, unpack_table

_SMALLEST_CACHED = 5_000_000
_PAGE_BYTES = 16384
_MAX_BYTES = 8 << 30
# UnicodeError comes from a message that quotes damaged bytes, and RuntimeError where the user has no home.
_FAILURES = (sqlite3.Error, OSError, UnicodeError, RuntimeError, OverflowError)


class Store:
    """Bytes by key, in one SQLite file, whose transactions survive other processes and ``kill -9``.

    An entry that fails its checksum is absent. A cache that cannot be read is empty, and one that is full or cannot
    be written forgets. No connection outlives a call, so a store may be pickled, and used from any thread.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        with suppress(*_FAILURES):  # even where this run finds all that it needs, and writes nothing
            self._path.parent.chmod(0o700)

    @property
    def _path(self) -> Path:
        return cache_folder("vectors").absolute() / f"{self.name}.sqlite"

    def get(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Those of ``keys`` that are stored, with their values. Reading creates no file or folder."""
        with (
            suppress(*_FAILURES),
            closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", timeout=10, uri=True)) as connection,
        ):
            for start in range(0, len(keys), 900):  # older SQLite takes 999 parameters
                part = keys[start : start + 900]
                marks = ",".join("?" * len(part))
                query = f"SELECT CAST(key AS BLOB), CAST(value AS BLOB), checksum FROM checked WHERE key IN ({marks})"
                for key, value, checksum in connection.execute(query, part).fetchall():
                    if None not in (key, value) and checksum == zlib.crc32(key + value):
                        yield key, value

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Store all of ``entries`` or none."""
        entries = list(entries)
        with suppress(*_FAILURES):
            try:
                self._write(entries)
            except (sqlite3.DatabaseError, UnicodeError) as error:
                # Busy, full and read-only are subclasses of DatabaseError, and no sign of damage.
                if type(error) in (sqlite3.DatabaseError, UnicodeDecodeError):
                    self._path.unlink()
                    self._write(entries)

    def _write(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        make_private(self._path.parent)
        with closing(sqlite3.connect(self._path, timeout=10)) as connection, connection:
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            connection.execute(f"PRAGMA max_page_count = {_MAX_BYTES // _PAGE_BYTES}")
            connection.execute("CREATE TABLE IF NOT EXISTS checked (key BLOB PRIMARY KEY, value BLOB, checksum INT)")
            rows = ((key, value, zlib.crc32(key + value)) for key, value in entries)
            connection.executemany("INSERT OR REPLACE INTO checked VALUES (?, ?, ?)", rows)


def fill(
    places: Sequence[np.ndarray] | np.ndarray,
    keys: Sequence[bytes],
    compute: Callable[[list[int]], Iterable[np.ndarray]],
    store: Store | None,
    per_save: int,
    progress: Advance = silent,
) -> None:
    """Write each key's array to its place: from ``store`` if it is there, or else from ``compute(indices)``.

    A key is computed once, however often it occurs, and ``per_save`` keys are computed and stored at a time.
    """
    chosen = {key: index for index, key in enumerate(keys)}
    missing = dict(chosen)
    if store:
        for key, value in store.get(sorted(chosen)):
            if key in missing:  # a damaged index may give a key twice
                places[missing.pop(key)].data.cast("B")[:] = value

    todo = list(missing.values())
    for start in range(0, len(todo), per_save):
        progress(start, len(todo))
        part = todo[start : start + per_save]
        for index, array in zip(part, compute(part), strict=True):
            places[index][...] = array
        if store:
            store.put((keys[index], places[index].tobytes()) for index in part)
    if todo:
        progress(len(todo), len(todo))

    for index, key in enumerate(keys):
        if chosen[key] != index:
            places[index][...] = places[chosen[key]]


def cached_table(path: Path, member: str | None = None) -> Table:
    """What :func:`read_vector_file` returns, without the parsing if the file has not changed."""
    status = path.stat()
    if status.st_size < _SMALLEST_CACHED:
        return read_vector_file(path, member)
    identity = (path.resolve(), member, status.st_size, status.st_mtime_ns, status.st_ctime_ns, __version__)
    cached = cache_folder("vectors") / f"table-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}.npz"
    with suppress(Exception), zipfile.ZipFile(cached) as archive, np.load(cached) as arrays:  # damage raises anything
        if archive.testzip() is None:
            return unpack_table(arrays)

    table = read_vector_file(path, member)
    with suppress(OSError, UnavailableError):
        make_private(cached.parent)
        with replacing(cached, wait=0) as file:
            np.savez(file, **pack_table(*table))  # type: ignore[arg-type]
    return table
