"""The records of CSV and its kin.

Python's ``csv`` reads each record strictly. Where it fails, or joins rows into a record of the wrong width,
the line is one row whose stray quote is part of the text.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...errors import InputError
from .. import limits
from ..streams import Lines, check_length
from ..table import Notes
from .header import Cells

_STAND_IN = "\udfff"  # for a delimiter of several characters, which csv does not take. No decoded text holds it.


class Dialect(NamedTuple):
    delimiter: str
    quote: str
    padded: bool = False  # a space follows each delimiter

    def parse_record(self, taken: list[str], lines: Lines, escape: str | None) -> Cells | None:
        """The well-formed record that starts with the one line in ``taken``, to which its further lines are added."""
        mark = self.delimiter if len(self.delimiter) == 1 else _STAND_IN

        def feed() -> Iterator[str]:
            size, place = 0, f"the quoted text at line {lines.number} (--quote none ignores its quote)"
            while taken[-1]:
                check_length(size := size + len(taken[-1]), place)
                yield taken[-1].replace(self.delimiter, mark)
                taken.append(next(lines, ""))

        style: Any = {"delimiter": mark, "quotechar": self.quote, "skipinitialspace": self.padded}
        before = csv.field_size_limit(limits.DOCUMENT_CHARACTERS)  # a global setting, so put it back
        try:
            cells = next(csv.reader(feed(), escapechar=escape, strict=True, **style), None)
        except csv.Error:
            return None
        finally:
            csv.field_size_limit(before)
        return cells and [cell.replace(mark, self.delimiter) for cell in cells]

    def split_line(self, line: str) -> Cells:
        """The cells of one line. A quote counts only where it encloses a whole cell."""
        line, quote, mark = line.removesuffix("\n"), self.quote, re.escape(self.delimiter)
        if not quote or quote not in line:
            return line.split(self.delimiter)
        enclosed = f"{' *' * self.padded}{quote}([^{quote}]*(?:{quote * 2}[^{quote}]*)*){quote} *"
        cells = re.findall(f"(?:{enclosed}|(.*?))(?:{mark}|\n)", line + "\n")
        return [inner.replace(quote * 2, quote) or plain for inner, plain in cells]


def read_records(lines: Lines, dialect: Dialect, notes: Notes, checked: bool = False) -> Iterator[tuple[str, Cells]]:
    """Each record with its place. If the records are ``checked``, quotes that can be read in two ways are refused."""
    widths: Counter[int] = Counter()  # of the records so far that have several cells
    reread, stray, joining = 0, "", ""  # the places of a stray quote, and of a quoted cell whose lines look like rows
    for line in lines:
        place, cells = f"line {lines.number}", None
        if line.startswith("```") and re.fullmatch(r"```\w*\s*", line):  # as a chat program fences a table
            notes.count("Markdown fences, skipped", place)
            continue
        if dialect.quote and dialect.quote in line:
            width = max(widths, key=widths.__getitem__, default=0)
            for escape in (None, "\\") if "\\" + dialect.quote in line else (None,):
                cells = dialect.parse_record(taken := [line], lines, escape)
                rows = (dialect.split_line(each) for each in taken[:5] if each.strip())
                are_rows = len(taken) > 1 and 1 < width <= min(map(len, rows))
                if cells and (len(cells) in widths or not are_rows):
                    break
                cells = None
                lines.put_back([each for each in taken[1:] if each])
                reread += len(taken)
            if cells is None:
                is_broken = checked and width and len(taken) > 1 and not are_rows
                if is_broken or reread > max(10 * lines.number + 5 * 10**5, 20 * len(taken)):  # bounds the rereading
                    raise InputError(f"the quote at {place} is not closed properly; correct it, or pass --quote none")
                notes.count("Rows with a stray quote, kept as part of the text", stray := place)
            elif are_rows and checked:
                notes.count("Quoted cells whose lines look like rows (--quote none parts them)", joining := place)
            if stray and joining:
                raise InputError(
                    f"{stray} has a stray quote, so the quotes from {joining} on may join several rows; "
                    "pass --quote none if they are only text, or else --quote double"
                )
        cells = cells or (dialect.split_line(line) if line.strip(" \n") else [])
        if len(cells) > 1:
            widths[len(cells)] += 1
        yield place, cells
