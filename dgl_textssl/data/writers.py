"""Rows out, as CSV, JSON Lines or a workbook, in which a user's text stays text."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, time
from functools import partial
from typing import IO, Any

from ..errors import InputError, LimitError
from . import limits
from .predictions import FORMULA, INNER_FORMULA
from .table import cell_text, quoted

Batches = Iterable[list[dict[str, Any]]]

_NUMBER = re.compile(r"[-+](\d+([.,]\d*)?([eE][-+]?\d+)?)?")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _cells(row: dict[str, Any], names: Sequence[str]) -> list[Any]:
    if late := sorted(row.keys() - names):
        raise InputError(f"the field {quoted(late)} came after the header was written; pass --format jsonl to keep it")
    return [row.get(name) for name in names]


def write_csv(
    file: IO[bytes],
    names: Sequence[str],
    batches: Batches,
    escape: Callable[[str], str] = str,
    delimiter: str = ",",
    for_excel: bool = False,
) -> None:
    """With ``for_excel``, CSV for the Excel that saved an input with this ``delimiter``."""
    delimiter = ";" if delimiter == ";" else ","
    line_end = "\r\n" if for_excel else "\n"

    def cell(value: Any) -> str:
        text = escape(cell_text(value))
        if re.match(FORMULA, text) and not _NUMBER.fullmatch(text):  # signed numbers need no guard
            text = "'" + text
        if for_excel:
            text = re.sub(rf"(?<=[;,\n]){INNER_FORMULA}", "'", text)
        # Excel parts cells with semicolons in the countries that write a decimal comma.
        return text.replace(".", ",") if delimiter == ";" and isinstance(value, float) else text

    def write(rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            line = io.StringIO()
            csv.writer(line, delimiter=delimiter).writerow(map(cell, row))  # its CRLF has a lone CR quoted too
            file.write((line.getvalue()[:-2] + line_end).encode(errors="replace"))
        file.flush()

    if for_excel:
        file.write(codecs.BOM_UTF8)  # which tells Excel that it is UTF-8
    write([names])
    for batch in batches:
        write(_cells(row, names) for row in batch)


def write_jsonl(file: IO[bytes], names: Sequence[str], batches: Batches) -> None:
    for batch in batches:
        rows = json.loads(json.dumps(batch, default=cell_text), parse_constant=lambda _: None)  # JSON has no NaN
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        file.write(_UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode())
        file.flush()


def write_xlsx(file: IO[bytes], names: Sequence[str], batches: Batches) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any, number: int) -> Any:
        is_number = isinstance(value, int | float) and abs(value) < 1e15  # Excel keeps 15 digits
        if is_number or (isinstance(value, date | time) and getattr(value, "tzinfo", None) is None):
            return value
        text = cell_text(value).encode(errors="replace").decode()
        text = _UNSAFE_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(text) > limits.CELL_CHARACTERS:
            raise LimitError(f"row {number} has a cell over Excel's {limits.CELL_CHARACTERS:,} characters; write CSV")
        typed = openpyxl.cell.WriteOnlyCell(sheet, text)
        typed.data_type = "s"  # or a leading "=" would make it a formula
        return typed if text else None

    try:
        sheet.append([cell(name, 1) for name in names])
        for number, row in enumerate((row for batch in batches for row in batch), 2):
            if number > limits.SHEET_ROWS:
                raise LimitError(f"a sheet holds only {limits.SHEET_ROWS:,} rows; write CSV or JSON Lines instead")
            sheet.append([cell(value, number) for value in _cells(row, names)])
    except BaseException:
        sheet.close()  # left open, it prints a traceback when it is collected
        raise
    book.save(file)


WRITERS: dict[str, Callable[..., None]] = {
    "csv": write_csv,
    "excel-csv": partial(write_csv, for_excel=True),
    "jsonl": write_jsonl,
    "xlsx": write_xlsx,
}
