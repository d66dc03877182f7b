"""Messages for a terminal, where users' text must not act as a control sequence."""

import re
import sys
import unicodedata
from collections.abc import Sequence

# C0 and C1 controls but for tab and line feed, the marks that reorder what follows, and halves of characters.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SEQUENCE = re.compile("[\x05\x07\x08\x0e\x0f\x1b\x90\x98\x9b\x9d-\x9f]")


def printable(text: object) -> str:
    """``text`` with each control character spelled out, as ``\\x1b``. Tabs and line feeds stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def without_sequences(text: str) -> str:
    """For data on its way down a pipe: spells out only the controls that a terminal would obey."""
    return _SEQUENCE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: object) -> None:
    """Tell the user something on standard error, which keeps standard output for results."""
    print(printable(message), file=sys.stderr, flush=True)


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.category(char) in ("Mn", "Me", "Cf") else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Rows in aligned columns, the first to the left and the others to the right."""
    cells = [[printable(" ".join(str(cell).split())) for cell in row] for row in rows]
    cells = [[cell if len(cell) <= 60 else cell[:57] + "..." for cell in row] for row in cells]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first, *rest in cells:
        right = (" " * (2 + width - _width(cell)) + cell for cell, width in zip(rest, widths[1:], strict=True))
        lines.append((first + " " * (widths[0] - _width(first)) + "".join(right)).rstrip())
    return "\n".join(lines)
