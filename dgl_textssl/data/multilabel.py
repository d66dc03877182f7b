"""Several labels a text, in the forms that tables give them: 0/1 columns, a 0/1 list in a cell, columns of codes."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from ..errors import InputError
from . import names
from .labels import Label, label_key, listed, parse_label
from .table import Layout, Notes, quoted

_MARKS = {
    **dict.fromkeys(["1", "1.", "true", "yes", "x", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["0", "0.", "false", "no", "falsch", "faux", "falso"], False),
}


def _stem(name: str) -> str | None:
    """``code`` for a numbered name such as ``Code 2``."""
    return match[1] if (match := re.fullmatch(r"(\D+)\d+", names.bare(name))) else None


def label_group(candidates: Sequence[str], columns: Mapping[str, Sequence[str]]) -> list[str]:
    """The columns that hold the labels together, if the ``candidates`` are part of such a set."""
    keys = {name: [label_key(cell) for cell in cells] for name, cells in columns.items()}
    marked = [name for name in keys if any(keys[name]) and set(keys[name]) <= {"", "-1", *_MARKS}]
    if len(candidates) > 2 and set(candidates) <= set(marked):  # two could be a label and another fact
        return marked
    if (stem := _stem(candidates[0])) is None or (stem not in ("code", "theme") and not names.is_label(stem)):
        return []
    numbered = [name for name in keys if _stem(name) == stem]
    # Codes come from one list and are not repeated in a row, unlike levels of a hierarchy or annotators' votes.
    rows = [list(filter(None, row)) for row in zip(*map(keys.__getitem__, numbered), strict=True)]
    is_shared = any(set(keys[numbered[0]]) & set(keys[name]) - {""} for name in numbered[1:])
    is_codes = is_shared and 20 * sum(len(set(row)) < len(row) for row in rows) <= len(rows)
    return numbered if is_codes and set(candidates) <= set(numbered) else []


def _is_matrix(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows are meant as 0s and 1s: they hold nothing else, or a 0 or a 1 often stands twice in a row."""
    rows = [row for row in rows if set(row) != {"-1"}]
    marks = [[_MARKS[key] for key in row if key in _MARKS] for row in rows]
    only_marks = sum(map(len, marks)) == sum(bool(key) for row in rows for key in row)
    return only_marks or 10 * sum(len(set(row)) < len(row) for row in marks) > len(rows)


def _read_matrix(rows: list[list[str]], classes: Sequence[str], places: Sequence[str], notes: Notes) -> list[Label]:
    has_zeros = any(_MARKS.get(key) is False for row in rows for key in row)
    for place, row in zip(places, rows, strict=True):
        if set(row) == {"-1"}:
            notes.count("Rows of -1 throughout, left unlabelled", place)
            row.clear()
        if strays := [key for key in row if key and key not in _MARKS]:
            raise InputError(
                f"{place} has {quoted(strays[:1])} among labels of 0 and 1; correct it or check --label-column"
            )
        if row and len(row) != len(classes):
            raise InputError(f"{place} lists {len(row)} 0s and 1s where other rows list {len(classes)}; correct it")
        if has_zeros and any(row) and not all(row):
            notes.count("Rows with an empty cell among the 0s and 1s, which was read as 0", place)
    return [list(compress(classes, map(_MARKS.get, row))) if any(row) else None for row in rows]


def _read_columns(cells: Sequence[Sequence[Any]], layout: Layout, places: Sequence[str], notes: Notes) -> list[Label]:
    rows = [list(map(label_key, row)) for row in cells]
    if _is_matrix(rows) or any(set(column) - {""} == {"0", "1"} for column in zip(*rows, strict=True)):
        if layout.label_separator:
            raise InputError("--label-separator does not apply, since each label has a column of 0s and 1s")
        notes.add("Each of those columns is a class, which a 1 gives to the text")
        outer = {name.rpartition(".")[0] for name in layout.label_columns}  # the fields of one nested object
        classes = [name.rpartition(".")[2] if len(outer) == 1 else name for name in layout.label_columns]
        return _read_matrix(rows, classes, places, notes)
    notes.add("Each of those columns holds one of the text's labels")
    lists = [[listed(parse_label(cell, layout.label_separator)) or [] for cell in row] for row in cells]
    return [[label for labels in row for label in labels] or None for row in lists]


def read_labels(
    cells: Sequence[Sequence[Any]], layout: Layout, places: Sequence[str], notes: Notes
) -> tuple[list[Label], bool]:
    """The labels in each row's label ``cells``, and whether their form allows several a text."""
    if len(layout.label_columns) > 1:
        return _read_columns(cells, layout, places, notes), True
    labels = [parse_label(row[0], layout.label_separator) if row else None for row in cells]
    rows = [list(map(label_key, label)) if isinstance(label, list) else [] for label in labels]
    width = max(map(len, rows), default=0)
    is_square = all(len(row) == width for row, label in zip(rows, labels, strict=True) if label is not None)
    # Lists such as [0], [0, 1], [1] name the classes 0 and 1. Only a repeat shows that uneven lists are a matrix.
    has_repeat = any(len(set(row)) < len(row) for row in rows)
    if width > 1 and (is_square or has_repeat) and _is_matrix(rows):
        if strays := [place for place, label in zip(places, labels, strict=True) if isinstance(label, str)]:
            raise InputError(f"the label at {strays[0]} is not a list of 0s and 1s, as the others are; correct it")
        notes.add(f"Each label is a list of 0s and 1s, so the classes are its positions, 0 to {width - 1}")
        return _read_matrix(rows, list(map(str, range(width))), places, notes), True
    return labels, bool(layout.label_separator)
