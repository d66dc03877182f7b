"""A folder of texts, of class folders, or of one file or folder for each split."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from .._files import holds_model, is_our_page
from ..errors import InputError
from . import names
from .formats import read_table, suffix
from .streams import NotTextError, read_text
from .table import Notes, ReadOptions, Row, Table, blaming, joined, quoted

_TABLES = {"csv", "tsv", "json", "jsonl", "ndjson", "xlsx", "parquet", "arff"}
_NOT_TEXT = {"pdf", "doc", "docx", "odt", "rtf", "png", "jpg", "jpeg", "gif", "zip", "xlsx", "parquet"}
_LITTER = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"}
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}


def _is_litter(path: Path) -> bool:
    """Whether the system, an editor or a training run left this file or folder."""
    is_saved = path.suffix in (".checkpoint", ".safetensors", ".lock") or (path.is_dir() and holds_model(path))
    return is_saved or is_our_page(path) or path.name.startswith((".", "~$")) or path.name in _LITTER


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's subfolders and files."""
    paths = sorted(path for path in folder.iterdir() if not _is_litter(path))
    return [path for path in paths if path.is_dir()], [path for path in paths if not path.is_dir()]


def _files(folder: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) not in above:  # a link back to a parent
        folders, files = _entries(folder)
        yield from files
        for inner in folders:
            yield from _files(inner, above | {real})


class _Folder:
    def __init__(self, root: Path, options: ReadOptions, notes: Notes, labelled: bool) -> None:
        self.root, self.options, self.notes, self.labelled = root, options, notes, labelled

    def place(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def skip(self, paths: list[Path], why: str) -> None:
        for path in paths:
            self.notes.count(f"Files {why}, skipped", self.place(path))

    def _document(self, path: Path) -> str | None:
        if suffix(path.name) == "parquet" and "=" in path.parent.name:
            raise InputError("it is partitioned Parquet, which is not read; save it as one Parquet file")
        if path.is_file() and suffix(path.name) not in _NOT_TEXT:
            with blaming(self.place(path)), suppress(NotTextError), path.open("rb") as stream:
                text = read_text(stream, self.options.encoding, own := Notes())
                self.notes.count(f"Files in the encoding {own.encoding}", self.place(path))
                return text
        return None

    def documents(self, paths: Iterable[Path], fields: dict[str, str]) -> Iterator[Row]:
        for path in paths:
            if (text := self._document(path)) is None:
                self.skip([path], "that are not plain text")
                continue
            if suffix(path.name) in _TABLES:
                self.notes.count("Tables that were each read as one text", self.place(path))
            yield Row(self.place(path), {"file": self.place(path), "text": text, **fields})

    def table(self, path: Path, stack: ExitStack) -> Table:
        stream = stack.enter_context(path.open("rb"))
        return read_table(stream, path.name, self.options, self.notes, stack, self.labelled)

    def classes(self, folder: Path, fields: dict[str, str]) -> Iterator[Row]:
        folders, files = _entries(folder)
        if folders and self.labelled:
            self.skip(files, "outside the class folders")
        else:
            yield from self.documents(files, fields)
        for inner in folders:
            label = "" if inner.name.casefold() in _UNLABELLED else inner.name
            yield from self.documents(_files(inner), {**fields, "label": label})


def _split_files(files: list[Path], splits: dict[Path, str], labelled: bool) -> dict[Path, str]:
    """The files that each hold a split, as ``train.csv``, ``train/part-1.parquet`` and ``news.train`` do."""
    parts = {path: split for path in files if (split := names.split_in(path.name))}
    parts |= {path: split for folder, split in splits.items() for path in _files(folder)}
    tables = {path: split for path, split in parts.items() if suffix(path.name) in _TABLES}
    if len({suffix(path.name) for path in tables}) > 1:
        raise InputError(f"it holds splits in several formats ({quoted([path.name for path in tables])}); keep one")
    lines = {path: parts[path] for path in files if path in parts and any(map(names.split_name, path.name.split(".")))}
    is_split = len(lines) > 1 and "train" in lines.values()
    is_parallel = len(set(splits.values())) > 1 or (is_split and any(names.is_label(path.name) for path in parts))
    if labelled and is_parallel and not tables:
        raise InputError(
            f"its splits hold plain files ({quoted(sorted({path.name for path in parts}))}), and texts are not matched "
            "with a file of labels; save each split as a table of text and label, or give it a folder for each class"
        )
    return tables or (lines if is_split else {})


def _refuse_table_options(options: ReadOptions) -> None:
    options.allow("one text a file", "encoding")
    options.refuse("the data is read as one text a file", "input_format")


def read_folder(root: Path, options: ReadOptions, notes: Notes, labelled: bool) -> Table:
    if holds_model(root):
        raise InputError("it is a saved model, not data; check the order of the arguments")
    reader = _Folder(root, options, notes, labelled)
    folders, files = _entries(root)
    splits = {folder: split for folder in folders if (split := names.split_in(folder.name))}
    # A folder called "dev" or "test" is a split if it holds class folders, and may be a class if it does not.
    nested = [split for folder, split in splits.items() if _entries(folder)[0]]
    if nested and ("train" in nested or len(nested) == len(folders)):
        _refuse_table_options(options)
        notes.add("Read as a folder for each split, with a folder for each class")
        reader.skip([*files, *(folder for folder in folders if folder not in splits)], "and folders of no split")
        rows = (row for folder, split in splits.items() for row in reader.classes(folder, {"split": split}))
        return Table(rows, ("file", "text", "split", "label"))
    if parts := _split_files(files, splits if 2 * len(splits) > len(folders) else {}, labelled):
        notes.add(f"Read as a file for each split: {quoted([path.name for path in parts])}")
        reader.skip([path for path in _files(root) if path not in parts], "of no split")
        paths = sorted(parts, key=lambda path: parts[path] != "train")
        return Table(joined((reader.place(p), parts[p], partial(reader.table, p)) for p in paths))
    if not folders and (tables := [path.name for path in files if suffix(path.name) in _TABLES]):
        raise InputError(f"it holds tables ({quoted(tables)}); name one of them, or call them train, val and test")
    _refuse_table_options(options)
    notes.add("Read as one text a file, with a folder for each class" if folders else "Read as one text a file")
    return Table(reader.classes(root, {}), ("file", "text", "label") if folders else ("file", "text"))
