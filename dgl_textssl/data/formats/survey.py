"""The further header rows of survey exports.

Qualtrics writes each column's id, then its question, then ``{"ImportId": ...}``. SurveyMonkey writes the question,
and below it the option or the kind of answer.
"""

from collections.abc import Sequence

from .. import names
from .header import Cells, column, is_number, recurs, repeats


def _is_import_ids(row: Cells) -> bool:
    return any(cell.lstrip("{\"' ").startswith("ImportId") for cell in row)


def _is_questions(header: Cells, row: Cells, below: Sequence[Cells]) -> bool:
    if "Open-Ended Response" in row:
        return True
    cells = [(cell, name, column(below, at)) for at, (cell, name) in enumerate(zip(row, header, strict=False)) if cell]
    if any(row[len(header) :]) or any(is_number(cell) or recurs(cell, values) for cell, _, values in cells):
        return False
    restated = sum(names.fold(cell) == names.fold(name) for cell, name, _ in cells)  # "Start Date" below "StartDate"
    over_numbers = sum(len(cell) > 4 and len(values) > 2 and all(map(is_number, values)) for cell, _, values in cells)
    asks = any(
        cell.endswith("?") and " " in cell and repeats(values) and "?" not in "".join(values)
        for cell, _, values in cells
    )
    return asks or restated + over_numbers > 1


def extra_header_rows(header: Cells, body: Sequence[Cells]) -> int:
    """How many rows at the start of ``body`` still belong to the header."""
    for index, row in enumerate(body[:2]):
        if _is_import_ids(row):
            return index + 1
    return int(bool(body) and _is_questions(header, body[0], body[1:]))
