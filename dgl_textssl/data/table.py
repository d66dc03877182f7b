"""What every format is read into, and the options that steer the reading."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from ..errors import InputError, TextSSLError
from .limits import SAMPLE_CHARACTERS, SAMPLE_ROWS

_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMAT_OPTIONS = ("encoding", "delimiter", "quote", "header", "header_rows", "sheet", "records")


@dataclass(frozen=True)
class Layout:
    """The columns that a corpus was read from, for a model to remember. ``Layout(**asdict(layout))`` survives JSON."""

    text_columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()
    label_separator: str | None = None
    pair_column: str | None = None
    width: int | None = None  # the number of columns, if the table had no header
    merge_rows: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what the reader would find by itself. Each is the command-line flag of the same name.

    Columns are given by name or by 1-based number. ``"none"`` ignores labels, splits or second texts. ``remembered``
    is no flag: it is the layout of a model's training file, which applies where no flag does and the file fits.
    """

    text_columns: Sequence[str] = ()
    label_column: str | Sequence[str] | None = None
    split_column: str | None = None
    label_separator: str | None = None
    exact_labels: bool = False
    input_format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    header: bool | None = None
    sheet: str | None = None
    pair_column: str | None = None
    header_rows: int | None = None
    merge_rows: bool = False
    records: str | None = None
    unlabelled: Sequence[str] = ()
    labels: Sequence[str] = ()  # further files of labels, to which the options on labels apply too
    remembered: Layout | None = None
    known_classes: Sequence[str] = ()  # the classes of the ``remembered`` model, and no flag

    def __post_init__(self) -> None:
        if self.header_rows is not None and (self.header_rows < 1 or self.header is False):
            raise InputError("--header-rows must be 1 or more, and cannot go with --no-header")

    def refuse(self, reason: str, *options: str) -> None:
        """Stop if any of ``options`` was given, since nothing would honour it."""
        for option in options:
            if (value := getattr(self, option)) not in (getattr(ReadOptions, option), []):
                flag = ("--no-" if value is False else "--") + option.replace("_", "-")
                raise InputError(f"{flag} does not apply, since {reason}; leave it out")

    def allow(self, kind: str, *options: str) -> None:
        """Each format's reader names the ``options`` that it honours. Those of other formats are refused."""
        self.refuse(f"the data is read as {kind}", *(option for option in _FORMAT_OPTIONS if option not in options))

    @property
    def label_columns(self) -> Sequence[str]:
        given = [self.label_column] if isinstance(self.label_column, str) else list(self.label_column or ())
        return [] if given == ["none"] else given

    @property
    def column_names(self) -> list[str]:
        """The names that a header is expected to hold."""
        known = self.remembered or Layout()
        wanted = [*self.text_columns, *self.label_columns, self.pair_column, *known.text_columns, *known.label_columns]
        return [name for name in (*wanted, known.pair_column) if name and name != "none" and not name.isdigit()]


class Row(NamedTuple):
    place: str  # where a person would look for it: "line 7", "row 7", a file's name
    fields: dict[str, Any]


@dataclass
class Table:
    """Rows that are read on demand. ``stalled()`` says whether the next one would have to be waited for."""

    rows: Iterator[Row]
    names: Sequence[str] = ()  # where the format states them; otherwise the rows' keys tell
    stalled: Callable[[], bool] = lambda: False
    delimiter: str = ","


class Notes:
    """One-line facts for the user. A fact about many rows is told once, with their number and the first."""

    def __init__(self) -> None:
        self._facts: dict[str, tuple[int, str] | None] = {}
        self.encoding: str | None = None  # of the last text that was decoded

    def add(self, fact: str) -> None:
        self._facts.setdefault(fact)

    def count(self, fact: str, place: str) -> None:
        number, first = self._facts.get(fact) or (0, place)
        self._facts[fact] = (number + 1, first)

    def take(self, counts: bool = True) -> list[str]:
        """Hand over and forget the facts so far. Leave the ``counts`` while they may still grow."""
        taken = {fact: tally for fact, tally in self._facts.items() if counts or tally is None}
        self._facts = {fact: tally for fact, tally in self._facts.items() if fact not in taken}
        return [f"{fact}: {tally[0]:,} (first: {tally[1]})" if tally else fact for fact, tally in taken.items()]


def cell_text(value: Any) -> str:
    """A typed cell as a person would write it. Missing values are empty and whole floats have no ``.0``."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def flatten(fields: dict[str, Any]) -> dict[str, Any]:
    """A record's values by name, those of nested objects as ``outer.inner``."""
    if dict not in map(type, fields.values()):
        return fields
    flat = {}
    for name, value in fields.items():
        inner = flatten(value) if isinstance(value, dict) else None
        flat.update({name: value} if inner is None else {f"{name}.{key}": item for key, item in inner.items()})
    return flat


def whole_characters(text: str) -> str:
    """``text`` without the halves of characters that JSON can hold and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def literal(text: str) -> Any:
    """The value that ``text`` spells in JSON or in Python, or else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of unknown backslash escapes
            return parse(text)
    return text


def structured(cell: Any) -> Any:
    """The object, or list of objects or lists, that a CSV cell spells. Any other cell stays as it is."""
    return literal(cell) if isinstance(cell, str) and cell.startswith(("{", "[{", "[[")) else cell


def take_rows(rows: Iterator[Any], stalled: Callable[[], bool], most: int = SAMPLE_ROWS) -> list[Any]:
    """The next ``(place, content)`` pairs: ``most`` of them, or fewer if they are long or the input stalls."""
    taken, size = [], 0
    for row in rows:
        taken.append(row)
        size += len(str(row[1]))
        if len(taken) >= most or size > 8 * SAMPLE_CHARACTERS or stalled():
            break
    return taken


def joined(parts: Iterable[tuple[str, str | None, Callable[[ExitStack], Table]]]) -> Iterator[Row]:
    """The rows of several tables, each given with its name and any split. Only a split may lack some columns."""
    first: set[str] = set()
    for name, split, open_table in parts:
        with blaming(name), ExitStack() as stack:
            table = open_table(stack)
            sample = take_rows(table.rows, table.stalled)
            found = set(table.names or (key for row in sample for key in row.fields if not split))
            if found != (first := first or found) and not (split and found < first):
                raise InputError(f"its columns ({quoted(sorted(found))}) are not the first table's; make them the same")
            for place, fields in chain(sample, table.rows):
                yield Row(f"{name}, {place}", fields | {"split": split} if split else fields)


def quoted(values: Sequence[Any], most: int = 8) -> str:
    """A few values for a message, each cut to a readable length."""
    shown = [repr(text if len(text) <= 40 else text[:37] + "...") for text in map(str, values[:most])]
    return ", ".join(shown) + (f" and {len(values) - most:,} more" if len(values) > most else "")


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Put the name of a file before the message of any refusal."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{'standard input' if source == '-' else source}: {error}") from None


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one refusal. Neither documents what that may be."""
    try:
        yield
    except (TextSSLError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"it is not a readable {kind} ({error}); save or fetch it again") from None
