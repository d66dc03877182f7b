"""What a user names as data: a file, a folder, standard input, a benchmark, or several of these."""

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..errors import InputError, LimitError
from . import limits, names
from .benchmarks import find_benchmark, without_label_leaks
from .folders import read_folder
from .formats import read_table
from .table import Notes, ReadOptions, Row, Table, joined

Source = str | os.PathLike[str]


def open_source(source: Source, options: ReadOptions, notes: Notes, labelled: bool, stack: ExitStack) -> Table:
    if source == "-":
        return read_table(sys.stdin.buffer, "", options, notes, stack, labelled)
    path = Path(source).expanduser()
    if is_benchmark := not path.exists():
        path = find_benchmark(str(source), notes)
    if path.is_dir():
        return read_folder(path, options, notes, labelled)
    check_size(path.stat().st_size if labelled else 0)
    table = read_table(stack.enter_context(path.open("rb")), path.name, options, notes, stack, labelled)
    return without_label_leaks(str(source), table, notes) if is_benchmark else table


def open_sources(sources: list[Source], options: ReadOptions, notes: Notes, stack: ExitStack) -> Table:
    """One table of all ``sources``. Several with names such as train and test are those splits."""
    openers = [partial(open_source, source, options, notes, True) for source in sources]
    if len(set(map(os.path.realpath, sources))) < len(sources):
        raise InputError("a file is given twice; name each one once")
    splits = [names.split_in(Path(source).name) for source in sources]
    are_splits = "train" in splits and len(set(splits) - {None}) > 1
    splits = [(split or "train") if are_splits else None for split in splits]
    return Table(joined(zip(map(str, sources), splits, openers, strict=True))) if openers[1:] else openers[0](stack)


def all_rows(table: Table, notes: Notes) -> dict[int, Row]:
    """The rows that hold anything, by their number."""
    rows, size = {}, 0
    for number, row in enumerate(table.rows):
        if all(value == "" for value in row.fields.values()):
            notes.count("Empty rows, skipped", row.place)
            continue
        rows[number] = row
        size += 200 + sum(60 + len(value if isinstance(value, str) else str(value)) for value in row.fields.values())
        check_size(size)
    if not rows:
        raise InputError("it holds no records; check that it is the right file")
    return rows


def check_size(size: int) -> None:
    if size > limits.CORPUS_BYTES:
        raise LimitError(f"it needs more than the limit of {limits.CORPUS_BYTES // 2**30} GiB of memory; use a sample")
