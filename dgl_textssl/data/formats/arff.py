"""Weka's ARFF, through liac-arff."""

import re
from collections.abc import Iterator

import arff

from ...errors import InputError, TextSSLError
from ..streams import Lines
from ..table import Notes, ReadOptions, Row, Table

_DATE_TYPE = re.compile(r"""(?i)^(@attribute +(?:'[^']*'|"[^"]*"|\S+) +)date\b.*""")


def is_arff(start: str, extension: str) -> bool:
    return extension == "arff" or bool(re.match(r"(?i)\s*(%.*\n\s*)*@relation\s.*\n\s*[%@]", start))


def _for_library(line: str) -> str:
    """The format allows tabs and dates in declarations, and the library does not. A date is kept as it is written."""
    return _DATE_TYPE.sub(r"\1string", line.strip().replace("\t", " ")) if line.lstrip().startswith("@") else line


def read_arff(lines: Lines, options: ReadOptions, notes: Notes) -> Table:
    def rows() -> Iterator[Row]:
        try:
            relation = arff.load(map(_for_library, lines), return_type=arff.DENSE_GEN)
            names = [name for name, _ in relation["attributes"]]
            for values in relation["data"]:
                yield Row(f"line {lines.number}", dict(zip(names, values, strict=True)))
        except TextSSLError:  # an InputError is a ValueError too
            raise
        except (arff.ArffException, ValueError, OverflowError) as error:
            raise InputError(f"line {lines.number} is not valid ARFF ({type(error).__name__}); correct it") from None

    options.allow("ARFF", "encoding")
    notes.add("Read as ARFF")
    return Table(rows(), stalled=lambda: lines.stalled(blank_counts=False))
