"""Guesses the delimiter and the quote of a text file, or finds that it is no table."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from ...errors import InputError
from .. import names
from ..streams import Lines
from ..table import Notes, ReadOptions, Table
from .delimited import Dialect, read_records
from .grid import grid_table, reach
from .header import Cells, find_start, named_header, repeats
from .lines import read_lines, split_label, starts_with_labels

DELIMITERS = {"tab": "\t", "bar": "|", "semicolon": ";", "comma": ","}  # those that are rare in prose win a tie
QUOTES = {"double": '"', "single": "'", "none": ""}
_NONE, _EVEN_ROWS, _CLASSES, _HEADER = range(4)  # the evidence that lines were split at the right mark, weakest first


def _dialect(text: str, mark: str, options: ReadOptions) -> Dialect:
    """Quotes are double, unless single ones enclose more cells, are seldom left open, and are of some use."""
    spaced = text.count(mark + " ")  # in a file that is not padded, each row has a delimiter without a space
    padded = 2 * (text.count(mark) - spaced - 1) < min(spaced, text.count("\n")) and mark + '"' not in text
    start, end = f"(?:^|(?<={re.escape(mark)}))", f"(?={re.escape(mark)}|$)"
    cell = re.compile(rf"""{start} ?('[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*"){end}""", re.MULTILINE)
    cells = cell.findall(text := re.sub(r"\\'(?=\w)", "", text))
    single = [cell[1:-1] for cell in cells if cell[0] == "'"]
    unclosed = re.findall(f"{start}'", cell.sub("", text), re.MULTILINE)
    of_use = 2 * len(single) >= text.count("\n") - 1 or not {mark, "\n", "'"}.isdisjoint("".join(single))
    is_single = 2 * len(single) > len(cells) and len(single) >= 4 * len(unclosed) and of_use
    return Dialect(mark, QUOTES[options.quote or ("single" if is_single else "double")], padded)


def _is_tight(row: Cells) -> bool:
    """In prose a space follows each comma, except in numbers."""
    return any(right[:1] != " " and not (left[-1:].isdigit() and right[:1].isdigit()) for left, right in pairwise(row))


def _evidence(rows: list[Cells], delimiter: str, options: ReadOptions, expected: bool) -> tuple[int, float]:
    """The best evidence, and the share of rows of the usual width. Less is needed where a table is ``expected``."""
    rows = [row for row in rows if any(map(str.strip, row))] or [[""]]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    even = count / len(rows) if width > 1 else 0.0
    index = named_header([list(map(str.strip, row)) for row in rows], options)
    if index is not None and len(header := rows[index]) > 1:
        is_plain = all(map(names.is_known, header)) or (_is_tight(header) and len(rows) > 1 and even > 0.5)
        has_text = options.column_names or options.text_columns or any(map(names.is_text, header))
        if (expected and (_is_tight(header) or even > 0.5)) or (is_plain and has_text):
            return _HEADER, even
    wide = [row for row in rows if len(row) > 1]
    tight = len(wide) if delimiter == "\t" else sum(_is_tight(row) or row[0].isdigit() for row in wide)
    has_ids = all(row[0].strip().isdigit() for row in rows[1:])
    if len(wide) >= max(2, 0.8 * len(rows) - 2) and (expected or tight >= 0.9 * len(rows)):
        ends = [[row[side] for row in wide] for side in ((0, 1, -1) if has_ids else (0, -1))]
        if any(map(repeats, [*ends, *(zip(*wide, strict=False) if even > 0.8 else ())])):
            return _CLASSES, even
    is_strict = even == 1 and len(rows) > 2 and (delimiter != "," or has_ids or find_start(rows, options)[1])
    is_even = even > 0.7 and tight >= 0.7 * len(rows) and (expected or is_strict)
    return (_EVEN_ROWS, even) if is_even else (_NONE, 0.0)


def _given_delimiter(lines: Lines, options: ReadOptions) -> str | None:
    given = {**DELIMITERS, "\\t": "\t", "pipe": "|", "space": " "}.get(options.delimiter or "", options.delimiter)
    given = given or ("\t" if options.input_format == "tsv" else None)
    if hint := re.match(r'"?sep=(.)"?[,; \t]*\n', lines.start(), re.IGNORECASE):  # Excel's own way to say it
        given = given or hint[1]
        next(lines)
    if given is not None and re.search("^[a-z]{2,}$|[\"'\r\n\\\\\0]", given):
        raise InputError(f"--delimiter must be the mark itself or one of {', '.join(DELIMITERS)}, not {given!r}")
    return given


def _is_label_then_text(sample: list[str], rows: list[Cells], evidence: int, options: ReadOptions) -> bool:
    """Lines that are parted by spaces are a table only if they have a header or quote their texts."""
    is_table = evidence == _HEADER or 2 * sum(line.strip()[-1:] == '"' for line in sample) >= len(sample)
    return not is_table and ("1" in options.label_columns or repeats([row[0] for row in rows if row]))


def read_delimited(lines: Lines, options: ReadOptions, notes: Notes, kind: str, labelled: bool) -> Table:
    """The table in ``lines``, which may have one column. ``kind`` is the stated format or the extension."""
    options.allow("text", "encoding", "delimiter", "quote", "header", "header_rows")
    given = _given_delimiter(lines, options)
    sample = lines.sample()
    if len(sample) == 1 and re.fullmatch(r"(?i)\W*text\W*|\S*[,;|\t]\S*\s*", sample[0][:200]):
        sample = lines.sample(at_least=2)  # on a slow pipe, only the next line shows whether this is a header
    sample = [line if len(line) < 20_000 else line[:10_000] + line[-10_000:] for line in sample]
    text = "".join(sample)
    declared = kind in ("csv", "tsv", "tab", "psv")
    marks = [given] if given else [mark for mark in DELIMITERS.values() if mark in text or mark == ","]
    dialects = [_dialect(text, mark, options) for mark in marks]
    trials = {each: [cells for _, cells in read_records(Lines(sample), each, Notes())] for each in dialects}
    grades = {each: _evidence(trials[each], each.delimiter, options, declared or labelled) for each in trials}
    usual = "\t" if kind in ("tsv", "tab") else ","
    dialect = max(grades, key=lambda each: (grades[each], each.delimiter == usual and not grades[each][1]))
    evidence, _ = grades[dialect]
    is_named = len(sample) > 1 and names.bare(sample[0]) in ("text", *map(names.bare, options.column_names))
    unquote = options.quote or (not given and (declared or is_named or options.header or options.header_rows))
    texts: Iterator[tuple[str, str]] = ((f"line {lines.number}", line) for line in lines)
    if unquote:
        records = read_records(lines, dialect, notes)
        texts = ((place, dialect.delimiter.join(row[: reach(row)])) for place, row in records)
    may_have_labels = labelled or (options.remembered and options.remembered.width == 2)
    if (given == " " and _is_label_then_text(sample, trials[dialect], evidence, options)) or (
        may_have_labels and not (given or evidence) and starts_with_labels(sample)
    ):
        notes.add("Read as a label, a space and the text; --input-format lines keeps each line whole")
        return grid_table(((place, split_label(line)) for place, line in texts), options, notes, stalled=lines.stalled)
    if given or evidence or (not is_named and (options.label_columns or set(options.text_columns) - {"1", "text"})):
        word = next((word for word, mark in DELIMITERS.items() if mark == dialect.delimiter), repr(dialect.delimiter))
        notes.add(f"Read as a table; delimiter: {word}" + ("; single quotes" if dialect.quote == "'" else ""))
        records = read_records(lines, dialect, notes, checked=not options.quote)
        return grid_table(records, options, notes, dialect.delimiter, lambda: lines.stalled(blank_counts=False))
    if unquote:
        return grid_table(((place, [line]) for place, line in texts), options, notes, stalled=lines.stalled)
    return read_lines(lines, options, notes)
