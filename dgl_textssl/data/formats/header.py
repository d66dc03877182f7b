"""Where a table starts and which rows are its header, judged from its first rows of stripped cells."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median

from .. import names
from ..table import ReadOptions

Cells = list[str]

_TITLE_ROWS = 30
_WIDEST = 50  # columns that are compared
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")
_DATE = r"(19|20)\d\d[-/.](0?\d|1[012])|\d\d?([-/. ]\w+[-/. ]|, )(19|20)\d\d|\d\d?/\w+/\d\d"
_TIME = re.compile(rf"(^|[\d,] |\dT)\d+:\d\d|\b({_DATE})\b")  # a time after a word, as in "at 7:30", is prose


def is_time(cell: str) -> bool:
    """Whether a cell is a date or a time of day. The names of a day and a month are all the words that it may have."""
    return len(cell) <= 40 and bool(_TIME.search(cell)) and len(re.findall(r"[^\W\d]{4,}", cell)) <= 2


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or is_time(cell)


def filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def column(rows: Sequence[Cells], index: int) -> Cells:
    return [row[index] for row in rows if row and index < len(row) and row[index]]


def repeats(values: Sequence[str]) -> bool:
    """Whether values look like classes: short, and most of them seen more than once."""
    counts = Counter(value.strip().casefold() for value in values)
    return 2 * sum(count for value, count in counts.items() if count > 1 and 0 < len(value) <= 100) > len(values)


def recurs(cell: str, values: Cells) -> bool:
    """Whether a cell comes again among the classes below it, as a label does and a column's name does not."""
    return cell.casefold() in map(str.casefold, values) and repeats([cell, *values])


def _known_names(row: Cells, below: Sequence[Cells], given: set[str]) -> Cells:
    known = [(at, cell) for at, cell in enumerate(row[:_WIDEST]) if names.is_known(cell) or names.bare(cell) in given]
    is_usual = sorted(map(names.bare, row[:3])) == ["label", "text"]  # a header, even above a text that is "text"
    others = [] if is_usual else [other for other in below if other != row]
    return [cell for at, cell in known if not recurs(cell, column(others, at))]


def _is_header(row: Cells, below: Sequence[Cells], given: set[str]) -> bool:
    """Whether a row holds names that we know or the user gave, or else is unlike the rows below it."""
    has_sentence = any(cell.endswith((".", "!")) and len(cell.split()) > 3 for cell in row)
    known = [] if has_sentence else _known_names(row, below, given)
    if len(known) > 1 or any(names.is_text(cell) or names.bare(cell) in given for cell in known):
        return True
    if row in (["0", "1"], ["", "0", "1"], ["0", "1", "2"], ["", "0", "1", "2"]):  # as pandas numbers them
        return True
    below = [other for other in below if other != row]
    pairs = [(cell, values) for at, cell in enumerate(row[:_WIDEST]) if cell and (values := column(below, at))]
    if not pairs or row[-1] in column(below, -1) or any(is_number(cell) or recurs(cell, v) for cell, v in pairs):
        return bool(known) and not pairs
    text, texts = max(pairs, key=lambda pair: median(map(len, pair[1])))
    is_brief = len(text.split()) <= 3 and len(text) <= 30 and not text.endswith((".", "!", "?", "。"))
    stands_out = is_brief and 2 * len(text) < median(map(len, texts))
    if len(pairs) == 1:
        return stands_out and names.is_text(text)
    over_classes = sum(repeats(values) for _, values in pairs)
    over_numbers = any(len(values) > 1 and all(map(is_number, values)) for _, values in pairs)
    has_names = bool(known) or any(map(names.is_label, row))
    return has_names or over_numbers or stands_out or over_classes >= (1 if is_brief else 2)


def named_header(rows: Sequence[Cells], options: ReadOptions) -> int | None:
    """The index of the header with the most known names. It is wider than the titles above it, or mostly known."""
    given = set(map(names.bare, options.column_names))
    counts = {}
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        known = _known_names(row, rows[index + 1 :], given)
        is_first = all(filled(above) < filled(row) for above in rows[:index])
        is_clear = len(known) > max(1, filled(row) / 2) and any(map(names.is_text, known))
        is_title = filled(row) == 1 and names.bare("".join(row)) not in ("text", *given)
        if known and (is_first or is_clear) and not is_title and _is_header(row, rows[index + 1 :], given):
            counts[index] = (any(map(names.is_text, known)), len(known))
    return max(counts, key=counts.__getitem__, default=None)


def find_start(rows: Sequence[Cells], options: ReadOptions) -> tuple[int, bool]:
    """The index of the table's first row, and whether that is a header."""
    if options.header is False:
        return 0, False
    if (named := named_header(rows, options)) is not None:
        return named, True
    usual = int(median(filled(row) for row in rows if any(row)))
    start = next(index for index, row in enumerate(rows) if filled(row) >= min(2, usual))
    after_gap = [at for at in range(start + 1, min(len(rows), 8)) if not any(rows[at - 1]) and filled(rows[at]) > 1]
    for index in (*after_gap[:1], start):  # a block of titles often ends in an empty row
        if _is_header(rows[index], rows[index + 1 :], set()):
            return index, True
    if options.header or options.header_rows:
        return start, True
    # Without a header, a narrow first row may be a text that lacks its label. A title is set off or marked.
    is_set_off = start > 0 and (not any(rows[start - 1]) or rows[start - 1][0].startswith("# "))
    return start if is_set_off and usual > 1 else 0, False


def _is_questions(header: Cells, row: Cells, below: Sequence[Cells]) -> bool:
    """Below the header, Qualtrics writes each column's question, and SurveyMonkey the option or kind of answer."""
    if "Open-Ended Response" in row:
        return True
    cells = [(cell, name, column(below, at)) for at, (cell, name) in enumerate(zip(row, header, strict=False)) if cell]
    if any(row[len(header) :]) or any(is_number(cell) or recurs(cell, values) for cell, _, values in cells):
        return False
    restated = sum(names.bare(cell) == names.bare(name) for cell, name, _ in cells)  # "Start Date" below "StartDate"
    over_numbers = sum(len(cell) > 4 and len(values) > 2 and all(map(is_number, values)) for cell, _, values in cells)
    asks = any(
        cell.endswith("?") and " " in cell and repeats(values) and "?" not in "".join(values)
        for cell, _, values in cells
    )
    return asks or restated + over_numbers > 1


def extra_header_rows(header: Cells, body: Sequence[Cells]) -> int:
    """How many rows at the start of ``body`` still belong to the header."""
    for index, row in enumerate(body[:2]):
        if any(cell.lstrip("{\"' ").startswith("ImportId") for cell in row):  # the last that Qualtrics writes
            return index + 1
    return 1 if body and _is_questions(header, body[0], body[1:]) else 0
