"""Formats of one text a line: plain, fastText's, and a label followed by a space and the text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..streams import Lines
from ..table import Notes, ReadOptions, Row, Table
from .delimited import Dialect, read_records

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_OPENING_QUOTE = re.compile(r'^"(?=__label__[^\s"]+ )')  # doccano quotes a line as if it were a cell of CSV


def read_lines(lines: Lines, options: ReadOptions, notes: Notes) -> Table:
    replace(options, header=options.header or None).allow("plain lines", "encoding")  # --no-header is harmless
    notes.add("Read as plain lines, one text each")
    rows = (Row(f"line {lines.number}", {"text": line.removesuffix("\n")}) for line in lines)
    return Table(rows, ("text",), lines.stalled)


def is_fasttext(sample: Sequence[str]) -> bool:
    """Whether lines carry ``__label__`` words, other than as the cells of a table with a header or commas."""
    sample = [_OPENING_QUOTE.sub("", line) for line in sample]
    labels = [label for line in sample for label in _FASTTEXT_LABEL.findall(line)]
    first = next((line for line in sample if line.strip()), "")
    has_header = not _FASTTEXT_LABEL.search(first) and re.search(r"(?i)\blabels?\b", first) and len(first) < 60
    glued = sum(bool(re.search("[,;|].", label)) for label in labels)
    marked = sum(bool(re.match(r"\s*__label__\S", line) or re.search(r"\s__label__\S+\s*$", line)) for line in sample)
    return 10 * marked > len(sample) and 2 * glued < len(labels) and not has_header


def read_fasttext(lines: Lines, options: ReadOptions, notes: Notes) -> Table:
    def rows() -> Iterator[Row]:
        texts: Iterator[tuple[str, str]] = ((f"line {lines.number}", line) for line in lines)
        if any(map(_OPENING_QUOTE.match, lines.sample())):
            texts = ((place, ",".join(row)) for place, row in read_records(lines, Dialect(",", '"'), notes))
        for place, line in texts:
            labels = [label.rstrip(",") for label in _FASTTEXT_LABEL.findall(line)]
            text = _FASTTEXT_LABEL.sub("", line).partition(" __comment__")[0].strip()
            # fastText's own scripts write "__label__1 , text".
            yield Row(place, {"text": text.removeprefix(", "), "label": labels or None})

    replace(options, header=options.header or None).allow("fastText lines", "encoding")
    notes.add("Read as fastText lines")
    return Table(rows(), ("text", "label"), lines.stalled)


def split_label(line: str) -> list[str]:
    """The first word and the whole rest of the line."""
    return line.strip().split(maxsplit=1)


def starts_with_labels(sample: Sequence[str]) -> bool:
    """Whether a few first words come again and again, and do not look like the start of a sentence."""
    rows = [cells for line in sample if len(cells := split_label(line.lstrip('"'))) == 2]
    counts = Counter(label for label, _ in rows)
    recurring = sum(count for count in counts.values() if count > 1)
    if len(counts) < 2 or recurring < 0.9 * sum(bool(line.strip()) for line in sample):
        return False
    codes = sum(bool(re.search(r"[\d_]|\w:\w", label)) or (label.isupper() and len(label) > 1) for label, _ in rows)
    return max(codes, sum(text[0].isupper() for _, text in rows)) >= 0.8 * len(rows)
