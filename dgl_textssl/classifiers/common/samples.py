"""What callers pass as texts, checked and turned into samples."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from ...data.columns import text_of
from ...data.table import Layout, cell_text, flatten, quoted
from ...errors import InputError


@dataclass(frozen=True, slots=True)
class Sample:
    """One thing to classify: its text or pair of texts, and the other cells of its row that the model uses."""

    texts: tuple[str, ...]
    fields: Mapping[str, str] = field(default_factory=dict)
    row: int | None = field(default=None, compare=False)  # in the user's file, from 1

    @classmethod
    def of(cls, text: str, cells: Mapping[str, Any], row: int | None = None) -> "Sample":
        """A missing cell becomes the empty string."""
        fields = {name: "" if is_missing(cell) else cell_text(cell).strip() for name, cell in cells.items()}
        return cls((text,), fields, row)

    @property
    def text(self) -> str:
        """A pair is shown as two paragraphs."""
        return "\n\n".join(self.texts)


def texts_of(samples: Iterable[Sample]) -> list[str]:
    """All texts in order, so two for each pair."""
    return [text for sample in samples for text in sample.texts]


def fingerprints(samples: Iterable[Sample]) -> np.ndarray:
    """A 64-bit hash of each sample, whatever its white space, by which a model recognises its training texts.

    Models store them, so the hashed bytes must never change.
    """
    texts = ("\n".join(" ".join(text.split()) for text in sample.texts) for sample in samples)
    digests = b"".join(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<i8")


def check_pairs(samples: Iterable[Sample], pairs: bool, because: str) -> None:
    """Raise unless all samples are pairs, or all are single texts."""
    for row, sample in enumerate(samples):
        if (len(sample.texts) == 2) != pairs:
            found, remedy = ("a single text", "(first, second)") if pairs else ("a pair", "one string")
            raise InputError(f"Item {row} is {found}, but {because}. Pass each item as {remedy}.")


def cells_of(samples: Iterable[Sample], column: str) -> list[str]:
    return [sample.fields.get(column, "") for sample in samples]


def is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    nan = isinstance(value, float | np.floating) and value != value
    return bool(value is None or nan or (pandas is not None and value is pandas.NA))


def unwrapped(values: Any) -> Any:
    """A torch tensor as a NumPy array, and an Arrow column or scalar as plain Python. Anything else stays as it is."""
    if hasattr(values, "detach"):
        array = np.array(values.tolist())  # NumPy has no bfloat16
        return array if array.ndim else array.item()
    if hasattr(values, "column_names") and hasattr(values, "to_pandas"):
        return values.to_pandas()
    return (
        values.to_pylist() if hasattr(values, "to_pylist") else values.as_py() if hasattr(values, "as_py") else values
    )


def as_list(values: Any, what: str) -> list[Any]:
    values = unwrapped(values)
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputError(f"The {what} must be a list, array or column; got {type(values).__name__}. Wrap one in [].")
    if getattr(values, "ndim", 1) == 2:
        table = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        return list(table[:, 0] if table.shape[1] == 1 else table)
    return list(values)


def as_samples(values: Any, columns: Sequence[str] | None = None, layout: Layout | None = None) -> list[Sample]:
    """Samples from strings, where a missing value is an empty text, or from pairs of strings.

    With ``columns`` or a fitted model's ``layout``, rows are accepted too, as dicts or in a data frame. The layout
    names their texts, and ``columns`` and ``id`` become fields.
    """
    values = unwrapped(values)
    names = list(getattr(values, "columns", ()))
    takes_rows = columns is not None or layout is not None
    if takes_rows and names:
        values = [dict(zip(names, cells, strict=True)) for cells in zip(*(values[name] for name in names), strict=True)]
    elif {"text", "text_pair"} <= set(names):
        values = values[["text", "text_pair"]]
    elif len(names) > 1:
        # A second column may as well be the labels, which a model of pairs would learn to copy.
        raise InputError(f"The table has the columns {quoted(names)}. Pass one column, or 'text' and 'text_pair'.")
    samples, kept = [], ["id", *(columns or ())]
    for row, item in enumerate(as_list(values, "texts")):
        if isinstance(item, Sample):
            samples.append(item)
        elif takes_rows and isinstance(item, Mapping):
            samples.append(_from_row(flatten(dict(item)), row, layout or Layout(), kept))
        elif layout and len(layout.text_columns) > 1:
            raise _needs_columns(f"The model reads several columns, and item {row} is not a row", layout)
        elif isinstance(item, tuple | list | np.ndarray) and len(item) == 2:
            samples.append(Sample(_pair(item, row), _NO_FIELDS))
        else:
            samples.append(Sample((_checked(item, row),), _NO_FIELDS))
    return samples


_NO_FIELDS: Mapping[str, str] = {}  # shared, since a corpus may have millions of plain texts


def _checked(text: Any, row: int) -> str:
    if isinstance(text, str):
        return text
    if not is_missing(text):
        raise InputError(f"Text {row} is of type {type(text).__name__}. Pass strings, or pairs of two strings.")
    return ""


def _pair(item: Any, row: int) -> tuple[str, ...]:
    texts = tuple(str(_checked(text, row)) for text in item)
    for which, text in zip(("first", "second"), texts, strict=True):
        if not text.strip() and any(map(str.strip, texts)):
            raise InputError(f"Pair {row} has no {which} text, and a pair needs both. Fill it in, or leave it out.")
    return texts


def _needs_columns(fault: str, layout: Layout) -> InputError:
    row = dict.fromkeys(filter(None, [*layout.text_columns, layout.pair_column]), "...")
    return InputError(f"{fault}. Pass a data frame, or dicts such as {row}, with None for an empty cell.")


def _from_row(cells: Mapping[str, Any], row: int, layout: Layout, kept: Sequence[str]) -> Sample:
    names, second = layout.text_columns, layout.pair_column
    if second and second not in cells and "text_pair" in cells:
        second = "text_pair"
    if len(names) < 2 and not any(name in cells for name in names):
        names = ["text"] if "text" in cells else [name for name in cells if name not in (*kept, second)]
        if len(names) != 1:
            raise InputError(f"Cannot tell which of the columns {quoted(list(cells))} holds the text. Name it 'text'.")
    if missing := [name for name in filter(None, [*names, second]) if name not in cells]:
        raise _needs_columns(f"Row {row} lacks {quoted(missing)}", layout)
    parts = [None if is_missing(cells[name]) else cells[name] for name in names]
    text = text_of(f"row {row}", parts) if len(parts) > 1 else _checked(parts[0], row)
    if second:
        return Sample(_pair((text, cells[second]), row), _NO_FIELDS)
    return Sample.of(text, {name: cells[name] for name in kept if name in cells})
