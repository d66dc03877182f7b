"""Rows of cells, from a delimited file or a sheet, to a table with named columns and rows of one width."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from operator import length_hint
from typing import Any

from ...errors import InputError, LimitError
from .. import limits, names
from ..table import Notes, ReadOptions, Row, Table, cell_text, quoted, take_rows
from .header import Cells, column, extra_header_rows, find_start, repeats


def reach(cells: Sequence[Any]) -> int:
    """The number of cells up to the last one that holds something."""
    return next((index + 1 for index in reversed(range(len(cells))) if cell_text(cells[index]).strip()), 0)


def _width(header: Cells | None, body: Sequence[Cells]) -> int:
    """The number of real columns. Cells beyond them are remarks, or parts of a text that held the delimiter."""
    rows = [row for row in body if any(row)]
    if header is not None:
        width, most = reach(header), len(header)
    else:
        width = min((cells for cells in map(reach, rows) if cells > 1), default=1)
        most, count = Counter(map(len, rows)).most_common(1)[0]
        if count < 0.9 * len(rows):
            shortest = zip(*(row[:width] for row in rows if reach(row) == width), strict=True)
            if width > 2 and sum(not repeats(cells) and " " in "".join(cells) for cells in shortest) > 1:
                raise InputError("its rows differ in their number of cells; add a header, or put the texts in quotes")
            return width
    for index in range(width, min(most, limits.COLUMNS + 1)):
        cells = column(rows, index)
        if (repeats(cells) and len(cells) >= min(4, len(rows))) or (header is None and 2 * len(cells) > len(rows)):
            width = index + 1  # a column without a name
    return width


def _unique(header: Cells) -> list[str]:
    taken: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell or f"column {number}"
        while name in taken:
            name = f"{name} ({number})"
        taken[name] = None
    return list(taken)


def _has_row_numbers(header: Cells, body: Sequence[Cells]) -> bool:
    """R numbers its rows and gives that column no name."""
    firsts = column(body, 0)
    is_wider = all(len(row) == len(header) + 1 and row[0].isdigit() and row[-1] for row in body if row)
    return is_wider and len(set(firsts)) == len(firsts) > 2 and not names.is_id(header[0])


def _spill_joiner(
    header: Cells | None, body: Sequence[Cells], width: int, delimiter: str, notes: Notes
) -> Callable[[str, list[Any]], list[Any]]:
    """A function that gives a row's surplus cells back to its text, unless the row makes sense as it stands."""
    whole = [row for row in body if 0 < reach(row) <= width]
    named = [at for at, name in enumerate((header or [])[:width]) if names.is_text(name)]
    text = max(named or range(width), key=lambda at: sum(len(c) + 9 * c.count(" ") for c in column(whole or body, at)))
    unpadded = [row for row in whole if len(row) <= max(width, len(header or ()))]
    seen = [set(map(str.casefold, column(unpadded or whole, at))) for at in range(text + 1, width)]

    def fit(cells: Cells) -> int:
        return sum(cell.strip().casefold() in values for cell, values in zip(cells, seen, strict=False))

    def join(place: str, cells: list[Any]) -> list[Any]:
        shown, end = list(map(cell_text, cells)), reach(cells)
        is_prose = shown[text + 1].startswith(" ") and not fit(shown[text + 1 :])  # as in "Hello, world"
        if end <= width:  # empty cells are padding, unless prose stands in the label's place
            if not (is_prose and seen):
                return cells[:width]
            end = max(len(cells) - len((header or [])[width:]), width)
        rest = text + 1 + end - width
        after = shown[rest:end]
        is_valid = (not delimiter or len(cells) <= len(header or ())) and not (is_prose or fit(after))
        if is_valid or fit(shown[text + 1 :]) >= max(fit(after), 1):
            notes.count("Rows with cells beyond the last column, kept under their column's number", place)
            return cells[:end]
        has_prose = any(cell.startswith(" ") for cell in shown[text + 1 : rest])
        if after and not fit(after) and (not has_prose or after[-1].startswith(" ")):
            raise InputError(
                f"{place} has {end} cells where the table has {width} columns; "
                "put its text in double quotes, or pass the right --delimiter or --quote"
            )
        notes.count("Rows whose text spilled into further cells and was joined again", place)
        return [*cells[:text], (delimiter or ",").join(shown[text:rest]), *cells[rest:end]]

    return join


def grid_table(
    grid: Iterator[tuple[str, list[Any]]],
    options: ReadOptions,
    notes: Notes,
    delimiter: str = "",
    stalled: Callable[[], bool] = lambda: False,
) -> Table:
    """Name the cells of ``grid``'s ``(place, cells)`` pairs. A blank line has none, and a sheet no ``delimiter``."""
    while (sample := take_rows(grid, stalled)) and not any(reach(cells) for _, cells in sample):
        pass  # nothing but empty rows so far
    if not sample:
        return Table(iter(()))
    sample += islice(grid, max(0, (options.header_rows or 0) - len(sample)))
    shown = [[cell_text(cell).strip() for cell in cells] for _, cells in sample]
    start, has_header = find_start(shown, options)
    if not has_header and options.header is None:  # a survey's second row may repeat names, as data repeats labels
        has_header = extra_header_rows(shown[start], shown[start + 1 :]) > 0
    header = shown[start] if has_header else None
    body = shown[start + 1 :] if has_header else shown[start:]
    for (place, _), cells in zip(sample[:start], shown, strict=False):
        if any(cells):
            notes.count("Rows above the table, skipped", place)
    if header is None and options.header is None:
        notes.add("No header was found; if the first row is one, pass --header")
    elif header and options.header is None and not any(map(names.is_known, header)):
        notes.add(f"The header is {quoted(header)}; if that row is data, pass --no-header")
    if header is not None:
        extra = options.header_rows - 1 if options.header_rows else extra_header_rows(header, body)
        for (place, _), cells in zip(sample[start + 1 :], body[:extra], strict=False):
            notes.count("Further rows of the header, skipped (--header-rows sets their number)", place)
            header = [name or below for name, below in zip_longest(header, cells, fillvalue="")]
        body = body[extra:]
    if header and _has_row_numbers(header, body):
        header = ["", *header]
    width = _width(header, body)
    if width > limits.COLUMNS:
        raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} columns; check --delimiter")
    columns = _unique((header or [""] * width)[:width])
    join = _spill_joiner(header, body, width, delimiter, notes)
    waiting = iter(sample[len(sample) - len(body) :])

    def is_header(cells: list[Any]) -> bool:
        return header is not None and all(cell_text(a).strip() == b for a, b in zip(cells, header, strict=False))

    def rows() -> Iterator[Row]:
        for place, cells in chain(waiting, grid):
            if not cells and width > 1:
                notes.count("Blank lines, skipped", place)
            elif 1 < width <= len(cells) and is_header(cells):
                notes.count("Repeats of the header, skipped", place)
            else:
                if 0 < len(cells) < width and reach(cells):
                    notes.count("Rows with fewer cells than the table has columns", place)
                cells = join(place, cells) if len(cells) > width else cells + [""] * (width - len(cells))
                keys = columns if len(cells) == width else _unique([*columns, *[""] * (len(cells) - width)])
                yield Row(place, dict(zip(keys, cells, strict=True)))

    return Table(rows(), columns, lambda: not length_hint(waiting) and stalled(), delimiter or ",")
