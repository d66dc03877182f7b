"""Excel workbooks, through openpyxl."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO, Any

import openpyxl

from ...errors import InputError, LimitError
from .. import limits, names
from ..streams import check_expansion
from ..table import Notes, ReadOptions, Row, Table, cell_text, parsing, quoted
from .grid import grid_table
from .header import named_header

_FORMULA = re.compile(r"=.{0,200}?(?:\w\(|\b\$?[A-Z]{1,3}\$?\d)")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')


class _Workbook:
    def __init__(self, file: IO[bytes], stack: ExitStack, notes: Notes) -> None:
        self.file, self.stack, self.notes = file, stack, notes
        self.book = self._load(data_only=False)

    def _load(self, data_only: bool) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which do not matter here
            book = openpyxl.load_workbook(self.file, read_only=True, data_only=data_only, keep_links=False)
        self.stack.callback(book.close)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # many programs state a sheet's size wrongly
        return book

    def _merges(self, sheet: Any) -> dict[int, list[tuple[int, int]]]:
        """For each row, the (column, last row) of the merged cells that start in it. Streaming openpyxl skips them."""
        merges: dict[int, list[tuple[int, int]]] = {}
        with sheet._get_source() as source:
            tail = b""
            while chunk := source.read(2**20):
                for cells in _MERGE.findall(tail + chunk):
                    column, first, _, last = openpyxl.utils.range_boundaries(cells.decode())
                    merges.setdefault(first, []).append((column - 1, last))
                tail = chunk[-50:]
        return merges

    def _value(self, cell: Any) -> Any:
        if isinstance(cell.value, str):
            return openpyxl.utils.escape.unescape(cell.value)
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
        return cell.value

    def _result(self, formula: Any, saved: Any, place: str) -> Any:
        if saved.value is not None or saved.data_type != "n":
            return self._value(saved)
        if isinstance(formula.value, str) and not _FORMULA.match(formula.value):
            return formula.value  # a text that begins with "=", which some programs write as a formula
        self.notes.count("Formulas without a saved result, read as empty (save the workbook in Excel)", place)
        return None

    def grid(self, sheet: Any) -> Iterator[tuple[str, list[Any]]]:
        """The sheet's values up to its last filled row. A cell that is merged downwards fills its rows."""
        results = None  # the same rows with the formulas' saved results, opened at the first formula
        at = given = 0  # the last row that was taken from results, and the last that was yielded
        with parsing("workbook"):
            merges = self._merges(sheet)
            spans: dict[int, tuple[int, Any]] = {}
            for number, cells in enumerate(sheet.iter_rows(), 1):
                if number > limits.SHEET_ROWS:
                    raise LimitError(f"its sheet has more than Excel's {limits.SHEET_ROWS:,} rows; save it as CSV")
                place, values = f"row {number}", list(map(self._value, cells))
                if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
                    results = results or self._load(data_only=True)[sheet.title].iter_rows()
                    saved, at = next(islice(results, number - at - 1, None)), number
                    for index in formulas:
                        values[index] = self._result(cells[index], saved[index], place)
                if not any(cell_text(value).strip() for value in values):
                    continue
                for column, last in merges.get(number, ()):
                    spans[column] = (last, values[column] if column < len(values) else None)
                for column, (last, value) in spans.items():
                    if number <= last:
                        values += [None] * (column + 1 - len(values))
                        values[column] = value
                yield from ((f"row {empty}", [None]) for empty in range(given + 1, number))
                yield place, values
                given = number

    def choose(self, options: ReadOptions) -> list[Any]:
        sheets = self.book.worksheets
        titles = [sheet.title for sheet in sheets]
        if options.sheet is not None:
            for spellings in (titles, map(str.casefold, titles), map(str, range(1, len(titles) + 1))):
                for sheet, spelling in zip(sheets, spellings, strict=True):
                    if spelling in (options.sheet, options.sheet.casefold()):
                        return [sheet]
            raise InputError(f"--sheet {options.sheet!r} is not one of its sheets, which are {quoted(titles, 20)}")
        grades = {}
        for sheet in sheets if len(sheets) > 1 else ():
            rows = [[cell_text(value).strip() for value in row] for _, row in islice(self.grid(sheet), 50)]
            header = named_header(rows, options)
            has_text = header is not None and any(map(names.is_text, rows[header]))
            is_wide = sum(sum(map(bool, row)) > 1 for row in rows) > 2
            grades[sheet] = (bool(rows), sheet.sheet_state == "visible", has_text, has_text or is_wide)
        best = [sheet for sheet, grade in grades.items() if grade == max(grades.values())] or sheets
        if len(best) > 1 and grades[best[0]][0] and not all(names.split_name(sheet.title) for sheet in best):
            raise InputError(f"the data could be in the sheets {quoted([s.title for s in best])}; choose with --sheet")
        if len(sheets) > 1:
            self.notes.add(f"Sheet: {quoted([sheet.title for sheet in best])} of {quoted(titles)}; --sheet picks one")
        return best


def read_workbook(file: IO[bytes], options: ReadOptions, notes: Notes, stack: ExitStack) -> Table:
    """One sheet, or those that are named after the splits."""
    options.allow("a workbook", "sheet", "header", "header_rows")
    with parsing("workbook"):
        archive = zipfile.ZipFile(file)
        if not (books := [name for name in archive.namelist() if re.fullmatch(r"xl/workbook\d*\.xml", name)]):
            raise InputError("it is a zip archive but no xlsx workbook; unpack it, or save it as xlsx or CSV")
        if b"purl.oclc.org/ooxml/spreadsheetml" in archive.open(books[0]).read(2048):
            raise InputError("it is a Strict Open XML workbook, which is not read; save it as a plain Excel workbook")
        check_expansion(file.seek(0, 2), sum(member.file_size for member in archive.infolist()))
        workbook = _Workbook(file, stack, notes)
        sheets = workbook.choose(options)
    tables = {sheet.title: grid_table(workbook.grid(sheet), options, notes) for sheet in sheets}
    if len(tables) == 1:
        return tables.popitem()[1]
    return Table(
        Row(f"{title}, {place}", {"split": title, **fields})
        for title, table in tables.items()
        for place, fields in table.rows
    )
