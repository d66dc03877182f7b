"""Where a command writes: never over what it reads, and a table in the format that was asked for."""

import argparse
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any

from ..._files import is_our_page, replacing
from ...data.writers import WRITERS
from ...errors import InputError
from ...report.files import write_page
from .terminal import printable, say, without_sequences

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}


def _identity(file: Path | IO[Any]) -> tuple[int, int] | None:
    """The same for every name, link and open stream of one plain file. A pipe or a terminal has none."""
    with suppress(OSError, ValueError):
        found = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        if stat.S_ISREG(found.st_mode):
            return found.st_dev, found.st_ino
    return None


def _files(source: str) -> Iterator[Path | IO[Any]]:
    path = Path(os.path.expanduser(source))
    yield sys.stdin if source == "-" else path
    if source != "-" and path.is_dir():
        for depth in "*", "*/*", "*/*/**/*":  # a class or a split may be a link, which ** alone would not follow
            yield from filterfalse(is_our_page, path.glob(depth))


def check_not_input(out: str | os.PathLike[str] | None, source: str, model: str | None = None) -> None:
    """Raise if the file ``out``, or standard output for None, is ``source``, a file in it, or part of ``model``."""
    written = _identity(sys.stdout if out is None else Path(os.path.expanduser(out)))
    if written is None:
        return
    name = "standard output" if out is None else os.fspath(out)
    if written in map(_identity, _files(source)):
        raise InputError(f"{name} is the input, or part of it; write to another file, outside any folder that is read")
    if model and written in map(_identity, [Path(model, "model.json"), *Path(model).glob("weights-*.safetensors")]):
        raise InputError(f"{name} is part of the model; write to another file")


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="where to write (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace a file")
    parser.add_argument("--format", choices=list(WRITERS), help="default: by the extension of --out, else csv")


def table_format(args: argparse.Namespace, model: str | None = None) -> str:
    """The output's format, once it is sure that writing will destroy nothing."""
    args.out = None if args.out == Path("-") else args.out
    check_not_input(args.out, args.data, model)
    if args.out is None:
        if args.format == "xlsx" and sys.stdout.isatty():
            raise InputError("a workbook cannot be shown in a terminal; pass --out FILE.xlsx")
        return args.format or "csv"
    if args.out.is_dir() or not args.out.parent.is_dir():
        raise InputError(f"--out {args.out} must be a file in a folder that exists")
    if args.out.is_file() and not args.overwrite:
        raise InputError(f"{args.out} exists; pass --overwrite to replace it")
    extension = args.out.suffix.lower()
    if not args.format and extension not in (*_SUFFIXES, "", ".txt"):
        raise InputError(f"cannot write {extension} files; end --out in .csv, .jsonl or .xlsx, or pass --format")
    return args.format or _SUFFIXES.get(extension, "csv")


def opened(args: argparse.Namespace) -> AbstractContextManager[IO[bytes]]:
    """``--out``, which appears only once it is whole, or standard output."""
    return replacing(args.out, wait=0) if args.out else nullcontext(sys.stdout.buffer)


def table_writer(args: argparse.Namespace, kind: str, delimiter: str, encoding: str | None) -> Callable[..., None]:
    """One of ``WRITERS``. ``delimiter`` and ``encoding`` are the input's."""
    write = WRITERS[kind]
    if kind.endswith("csv") and args.out is None:  # a pipe may end in a terminal too
        write = partial(write, escape=printable if sys.stdout.isatty() else without_sequences)
    if kind == "csv" and args.out and (delimiter == ";" or encoding == "utf-8-sig"):
        say("To open the output in the Excel that saved the input, pass --format excel-csv")
    return partial(write, delimiter=delimiter) if kind == "excel-csv" else write


def write_report(args: argparse.Namespace, folder: str, model: Any, *content: Any) -> None:
    """``--report``, for the ``model`` in ``folder``. ``content`` is what ``report_page`` takes after the title."""
    from ...classifiers.common.report import report_page

    write_page(args.report, report_page(model, Path(folder).resolve().name, *content), args.overwrite)
    say(f"Wrote {args.report}.")
