"""A small reader for each known format, and the choice among them.

``dialect``, ``header`` and ``grid`` guess the shape of a table that does not declare it.
"""

import re
from contextlib import ExitStack
from pathlib import PurePath
from typing import Any

from ...errors import InputError
from ..predictions import read_back
from ..streams import Lines, decode, open_bytes, seekable
from ..table import Notes, ReadOptions, Table
from .arff import is_arff, read_arff
from .dialect import read_delimited
from .jsons import is_json, read_json
from .lines import is_fasttext, read_fasttext, read_lines
from .parquet import read_parquet

FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet", "fasttext", "lines", "arff")
_BINARY = {"xlsx": b"PK\x03\x04", "parquet": b"PAR1\x15"}
_YAML = "YAML, which is not read; save it as JSON or CSV, or pass --input-format"
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file; save it as xlsx without a password, or as CSV",
    rb"%PDF-|\{\\rtf": "a PDF or RTF document; save it as plain text",
    rb"(?s).{257}ustar[ \0]": "a tar archive; unpack it and name the folder",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "packed in a format other than gz, bz2 or xz; unpack it",
    rb"version https://git-lfs": "a Git LFS pointer, not the data; run 'git lfs pull'",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype html)": "a web page or XML; save it as CSV, or pass --input-format",
    rb"ARROW1\0|SQLite format 3\0|Obj\x01": "an Arrow, SQLite or Avro file; save it as Parquet or CSV",
    # Comments and keys, and then a list of mappings or a mapping of lists.
    rb"(\xef\xbb\xbf)?((#.*|---\r?|[\w-]+:.*|\r?)\n)*( *- [\w-]+:.*\n +[\w-]+:|[\w-]+:\r?\n +- )": _YAML,
}


def suffix(name: str) -> str:
    """The extension that tells the format, without a dot: ``csv`` for ``data.CSV.gz``."""
    return PurePath(re.sub(r"\.(gz|bz2|xz)$", "", name.lower())).suffix[1:]


def _read_text(lines: Lines, extension: str, options: ReadOptions, notes: Notes, labelled: bool) -> Table:
    kind = options.input_format
    if kind in ("json", "jsonl") or (kind is None and is_json(lines.start(), extension)):
        return read_json(lines, options, notes, labelled)
    if kind is None and extension in ("yml", "yaml"):
        raise InputError(f"it is {_YAML}")
    if kind == "arff" or (kind is None and is_arff(lines.start(), extension)):
        return read_arff(lines, options, notes)
    if kind == "fasttext" or (kind is None and is_fasttext(lines.sample())):
        return read_fasttext(lines, options, notes)
    if kind == "lines":
        return read_lines(lines, options, notes)
    return read_back(read_delimited(lines, options, notes, kind or extension, labelled))


def read_table(stream: Any, name: str, options: ReadOptions, notes: Notes, stack: ExitStack, labelled: bool) -> Table:
    """The table in a binary ``stream``. Unless it is ``labelled``, it is for ``predict`` and a pipe is read live."""
    content = open_bytes(stream, live=not labelled and not stream.seekable())
    for magic, remedy in _UNREAD.items():
        if options.input_format is None and re.match(magic, content.head[:4096]):
            raise InputError(f"it is {remedy}")
    kind = next((kind for kind, magic in _BINARY.items() if content.head.startswith(magic)), options.input_format)
    if options.input_format not in (None, kind):
        raise InputError(f"its format is {kind}, not {options.input_format}; leave out --input-format")
    if kind == "xlsx":
        from .workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(seekable(content, stack), options, notes, stack)
    if kind == "parquet":
        return read_parquet(seekable(content, stack), options)
    lines = Lines(decode(content, options.encoding, notes), content if content.live else None)
    return _read_text(lines, suffix(name), options, notes, labelled)
