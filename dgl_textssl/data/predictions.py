"""Recognises what ``predict`` and ``audit`` wrote, so that a model's guesses are never taken for true labels.

``predict`` appends ``label`` and ``probability``, and renames an input column of such a name to ``input_label``.
``audit`` keeps the input's names and appends ``suggested_label`` with its probabilities.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from .table import Row, Table

# Where CSV gets an apostrophe, which stops a spreadsheet from running a cell: at the start, and inside the cell
# wherever an Excel that expects the other delimiter would start a new one.
FORMULA = r"(?='*(?:[\t\r]|[\s\x00-\x1f]*[=+\-@＝＋－＠]))"
INNER_FORMULA = r"""(?='*"*[=+\-@])"""
_GUARD = re.compile(rf"^'{FORMULA}|(?<=[;,\n])'{INNER_FORMULA}")
_ANSWER = r"(label|probability|probabilities|familiarity)(_\d+)?"
_AUDIT = re.compile(r"row|suggested_(label|probability)|label_probability|conflicts_with_rows")


def _is_predicted(names: Sequence[str]) -> bool:
    has_probability = any(
        left == "label" and right in ("probability", "probabilities", "label_1") for left, right in pairwise(names)
    )
    return has_probability or ("label" in names and "input_label" in map(str.casefold, names))


def input_names(names: Sequence[str]) -> dict[str, str]:
    """For each column that came from the user's own file, the name that it had there. The others hold guesses."""
    own = {name: name for name in names}
    while True:  # an output may have been the input of another run
        if "suggested_label" in own.values():
            own = {name: was for name, was in own.items() if not _AUDIT.fullmatch(was)}
        elif _is_predicted(list(own.values())):
            own = {
                name: re.sub(f"(?i)^input_(?=(input_)*{_ANSWER}$)", "", was)
                for name, was in own.items()
                if not re.fullmatch(_ANSWER, was)
            }
        else:
            return own


def read_back(table: Table) -> Table:
    """A table of CSV, without the apostrophes that guard its cells if it is our own output."""
    if len(input_names(table.names)) == len(table.names):
        return table
    names = [_GUARD.sub("", name) for name in table.names]
    rows = (
        Row(place, {name: _GUARD.sub("", cell) for name, cell in zip(names, fields.values(), strict=True)})
        for place, fields in table.rows
    )
    return replace(table, rows=rows, names=names)
