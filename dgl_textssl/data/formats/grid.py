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
        if count < 0.9 * len(rows):  # ragged, and even the shortest rows may hold a text that has spilled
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


def _rejoined(place: str, cells: list[Any], text: int, width: int, declared: int, delimiter: str) -> list[Any]:
    """A row that is too wide, with any parts of its ``text`` column joined. The header has ``declared`` cells."""
    shown = list(map(cell_text, cells))
    end = max(reach(cells), len(cells) - max(declared - width, 0), width)
    rest = text + 1 + end - width
    # In prose a space follows the comma, and between cells it does not.
    is_prose = rest > text + 1 and all(shown[at].startswith(" ") == (at < rest) for at in range(text + 1, end))
    if not is_prose:
        if reach(cells) <= width or len(cells) <= declared or not delimiter:
            return cells[: max(reach(cells), width)]
        if text < width - 1:
            raise InputError(
                f"{place} has {reach(cells)} cells where the table has {width} columns; "
                "put its text in double quotes, name every column, or pass the right --delimiter or --quote"
            )
    return [*cells[:text], (delimiter or ",").join(shown[text:rest]), *cells[rest:end]]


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
    if not has_header and options.header is None:  # a survey's header looks like data if the next row repeats it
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
    named = [at for at, name in enumerate(columns) if names.is_text(name)]
    whole = [row for row in body if 0 < reach(row) <= width] or body
    text = max(named or range(width), key=lambda at: sum(len(c) + 9 * c.count(" ") for c in column(whole, at)))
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
                if len(cells) > width:
                    if reach(cells) > width:
                        notes.count("Rows with too many cells, joined to their text or kept as further columns", place)
                    cells = _rejoined(place, cells, text, width, len(header or ()), delimiter)
                cells += [""] * (width - len(cells))
                keys = columns if len(cells) == width else _unique([*columns, *[""] * (len(cells) - width)])
                yield Row(place, dict(zip(keys, cells, strict=True)))

    return Table(rows(), columns, lambda: not length_hint(waiting) and stalled(), delimiter or ",")
