"""Writing files so that a crash or a full disk leaves the earlier version whole, and writers take turns."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from .errors import ModelError, UnavailableError

PARTIAL = ".partial-"
LOCK = ".textssl.lock"
WAIT_SECONDS = 120.0
PAGE_OPENING = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="textssl">'
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def holds_model(folder: Path) -> bool:
    """Whether ``folder`` is a saved model. Every format version opens its manifest with the format's name."""
    try:
        with open(folder / "model.json", "rb") as file:
            return b'"dgl_textssl model"' in file.read(200)
    except OSError:
        return False


def is_our_page(path: Path) -> bool:
    """Whether ``path`` is a report or an explanation that this library wrote."""
    if path.suffix.lower() not in (".html", ".htm") or not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(PAGE_OPENING)) == PAGE_OPENING.encode()


def check_writable(folder: Path, refusal: type[Exception] = ModelError) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise refusal(f"Cannot write in {folder}: {error.strerror}. Choose another path.") from error


def without_folder(value: Any) -> Any:
    """An absolute path, perhaps behind ``hf:``, becomes ``./NAME``, which cannot name a hub model. All else stays."""
    path = Path(str(value).removeprefix("hf:"))
    return f"{'hf:' if value.startswith('hf:') else ''}./{path.name}" if path.is_absolute() else value


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}{PARTIAL}{secrets.token_hex(4)}")


def _remove_partials(path: Path) -> None:
    with suppress(PermissionError):  # a folder that cannot be listed, or another user's file
        for other in path.parent.iterdir():
            if other.name.startswith(f".{path.name[:100]}{PARTIAL}"):
                if other.is_dir():
                    shutil.rmtree(other)
                else:
                    other.unlink()


@contextmanager
def locked(path: Path, wait: float = WAIT_SECONDS) -> Iterator[None]:
    """The sole right to write ``path``. A thread may nest it, and the system releases it when a process dies.

    Any partial file of ``path`` that its new holder finds was left by a killed writer, and is removed.
    """
    from filelock import FileLock, Timeout

    file = path.parent.resolve(strict=True) / f".{path.name[:100]}{LOCK}"
    lock = FileLock(file, is_singleton=True, fallback_to_soft=False)  # a soft lock would outlive a killed holder
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise UnavailableError(
            f"Another run is writing {path} right now. Wait for it to end, stop it, or choose another path."
        ) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise UnavailableError(
            f"Cannot write {path} safely, because its file system has no working locks ({error.strerror}). "
            "Write to a local disk and copy the result, or have the share mounted with locking."
        ) from error
    try:
        if lock.lock_counter == 1:
            _remove_partials(path)
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # safe while the lock is held: a waiting filelock notices, and makes a new file
                file.unlink()
        lock.release()


@contextmanager
def replacing(path: Path, wait: float = WAIT_SECONDS, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path`` only once it is whole. ``mode`` applies if ``path`` is new."""
    if path.exists() and not path.is_file():  # a device or a named pipe
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = partial_name(path)
    with locked(path, wait):
        try:
            first_mode = 0o600 if path.exists() else mode & 0o666
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
                if path.exists():
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """After a crash at any moment, ``path`` holds either its old content or all of the new."""
    with replacing(path, mode=mode) as file:
        file.write(content)
