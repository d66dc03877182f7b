"""The records of CSV and its kin, in which a quote may be only text.

Python's ``csv`` reads every well-formed record. A record that it refuses, or that would swallow lines which
are rows in their own right, is read again as one line whose stray quotes are part of the text.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from ...errors import InputError, LimitError
from .. import limits
from ..streams import Bytes, Lines
from ..table import Notes
from .header import Cells


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    padded: bool  # a space follows each delimiter

    def parse_record(self, first: str, lines: Iterator[str], taken: list[str], escape: str | None) -> Cells | None:
        """The well-formed record that starts with ``first``. Its further lines are added to ``taken``."""

        def feed() -> Iterator[str]:
            yield first
            size = len(first)
            for line in lines:
                taken.append(line)
                size += len(line)
                if size > limits.DOCUMENT_CHARACTERS:
                    return
                yield line

        style: Any = {"delimiter": self.delimiter, "quotechar": self.quote, "skipinitialspace": self.padded}
        before = csv.field_size_limit(limits.DOCUMENT_CHARACTERS)  # a global setting, so put it back
        try:
            return next(csv.reader(feed(), escapechar=escape, strict=True, **style))
        except csv.Error:
            return None
        finally:
            csv.field_size_limit(before)

    def split_line(self, line: str) -> Cells:
        """The cells of one line. A quote counts only where it encloses a whole cell."""
        line = line.removesuffix("\n")
        if not self.quote or self.quote not in line:
            return line.split(self.delimiter)
        quote, delimiter = self.quote, re.escape(self.delimiter)
        padding = " *" if self.padded else ""
        enclosed = re.compile(f"{padding}{quote}([^{quote}]*(?:{quote * 2}[^{quote}]*)*){quote} *(?={delimiter}|$)")
        cells, start = [], 0
        while start <= len(line):
            if match := enclosed.match(line, start):
                cell, end = match[1].replace(quote * 2, quote), match.end()
            else:
                end = found if (found := line.find(self.delimiter, start)) >= 0 else len(line)
                cell = line[start:end]
            cells.append(cell)
            start = end + 1
        return cells


class Records:
    """The records of a file. ``known`` are rows from its start; without them, all well-formed quoting is believed."""

    def __init__(self, lines: Lines, dialect: Dialect, notes: Notes, known: Sequence[Cells] | None = None) -> None:
        self.lines, self.dialect, self.notes = lines, dialect, notes
        self.checks_quotes = known is not None
        self.left_open = False  # whether a quote has run to the end of the lines
        widths = Counter(len(row) for row in known or () if row)
        self.width = max(widths, key=widths.__getitem__, default=0)
        whole = [row for row in known or () if len(row) == self.width]
        self.values = dict(enumerate(map(set, zip(*whole, strict=True))))

    def _are_rows(self, lines: list[str], cells: Cells | None) -> bool:
        """Whether ``lines``, which a quote joins into the one record ``cells``, each look like a row."""
        width = self.width or len(cells or ())
        rows = [self.dialect.split_line(line) for line in lines[:-1][:100] + lines[-1:] if line.strip()]
        if not self.checks_quotes or width < 2 or len(rows) < 2 or any(len(row) < width for row in rows):
            return False
        if (cells and len(cells) != width) or (self.dialect.delimiter == "\t" and {width} == set(map(len, rows))):
            return True
        for index, own in enumerate(cells or [""] * width):
            labels = set() if "\n" in own else {own, *self.values.get(index, ())} - {""}
            if sum(row[index] in labels or row[index - width] in labels for row in rows) >= 2:
                return True
        return False

    def _quoted(self, line: str, place: str) -> tuple[Cells | None, int]:
        """The record that starts with ``line``, or else None and the number of lines that must be read again."""
        wasted = 0
        for escape in (None, "\\") if "\\" + self.dialect.quote in line else (None,):
            taken: list[str] = []
            cells = self.dialect.parse_record(line, self.lines, taken, escape)
            if cells is not None and not (taken and self._are_rows([line, *taken], cells)):
                return cells, 0
            if sum(map(len, taken), len(line)) > limits.DOCUMENT_CHARACTERS and not self._are_rows(taken, None):
                raise LimitError(
                    f"the quoted text at {place} is longer than the limit of {limits.DOCUMENT_CHARACTERS:,} "
                    "characters; split it, or pass --quote none if that quote is only text"
                )
            self.left_open |= bool(taken) and cells is None and self.dialect.quote not in taken[-1]
            self.lines.put_back(taken)
            wasted += len(taken)
        return None, wasted

    def __iter__(self) -> Iterator[tuple[str, Cells]]:
        reread = 0
        for line in self.lines:
            place = f"line {self.lines.number}"
            if line.startswith("```") and re.fullmatch(r"```\w*\s*", line):  # as a chat program fences a table
                self.notes.count("Markdown fences, skipped", place)
            elif not self.dialect.quote or self.dialect.quote not in line:
                yield place, self.dialect.split_line(line) if line.strip(" \n") else []
            else:
                cells, wasted = self._quoted(line, place)
                reread += wasted
                if reread > 10 * self.lines.number + 5 * 10**5 and reread > 20 * wasted > 0:  # quadratic time ahead
                    raise InputError(f"its quotes do not pair up, from {place} on; pass --quote none")
                if cells is None:
                    self.notes.count("Rows with a stray quote, kept as part of the text", place)
                yield place, cells or self.dialect.split_line(line)


def parse_sample(sample: Sequence[str], dialect: Dialect) -> tuple[list[Cells], list[Cells]]:
    """All rows of a sample, and those that are sure: after a quote that stays open may come one long text."""
    lines = Lines(Bytes(BytesIO()), "utf-8", Notes())
    lines.put_back(sample)
    lines.number = 0
    records = Records(lines, dialect, Notes())
    rows = [(cells, records.left_open) for _, cells in records]
    return [cells for cells, _ in rows], [cells for cells, is_open in rows if not is_open]
