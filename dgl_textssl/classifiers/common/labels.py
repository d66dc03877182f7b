"""What callers pass as labels, checked and made plain."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...data.labels import placeholders
from ...data.limits import CLASSES
from ...data.table import quoted
from ...errors import InputError, LimitError
from .samples import as_list, is_missing, unwrapped

_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


def _composed(label: Any) -> Any:
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def _is_no_label(label: Any) -> bool:
    return is_missing(label) or (isinstance(label, str) and not label.strip())


def _is_blank(row: Any) -> bool:
    """Whether a row of a matrix of labels is an unlabelled text's: missing itself, or in every column."""
    return len(row) > 0 and all(map(is_missing, row)) if isinstance(row, _SEVERAL) else is_missing(row)


def is_indicator(values: Any) -> bool:
    """Whether labels come as scikit-learn's matrix of 0 and 1, with a column for each label."""
    if getattr(values, "ndim", 1) == 2:
        return values.shape[1] > 1
    values = [row for row in values if not _is_blank(row)]
    if not all(isinstance(row, list | tuple | np.ndarray) for row in values) or len({len(row) for row in values}) != 1:
        return False
    # Rows of one length with only 0 and 1 are a matrix. Read as lists of labels, they would all repeat or be alike.
    cells = [cell for row in values for cell in row]
    return len(cells) > len(values) and all(isinstance(cell, Real | np.bool_) and cell in (0, 1) for cell in cells)


def as_given(values: Any) -> Any:
    """Labels that can be read more than once, without torch's or Arrow's types."""
    values = unwrapped(values)
    if hasattr(values, "ndim"):
        return values
    return [row if isinstance(row, str) else unwrapped(row) for row in as_list(values, "labels")]


def _column_labels(matrix: Any, width: int, classes: "Classes | None") -> list[Any]:
    """The label of each column of a matrix of 0 and 1: its name in a data frame, or else its number."""
    names = list(getattr(matrix, "columns", ()))
    named = len(set(names)) == width and all(isinstance(name, str) for name in names)
    if classes is None:
        return names if named else list(range(width))
    known = classes.values.tolist()
    if named and isinstance(known[-1], str):
        return names
    if classes.form == "indicator" and len(known) == width:
        return known
    if width and (classes.form == "indicator" or isinstance(known[-1], str)):
        raise InputError(
            f"The labels are a matrix of {width} unnamed columns, and the model's classes are {quoted(known)}. "
            "Give the labels in the form that training had."
        )
    return list(range(width))


def as_labels(values: Any, count: int, classes: "Classes | None" = None) -> list[tuple[Any, ...] | None]:
    """Each text's labels, or None where it is unlabelled. A model's ``classes`` settle what nested lists are.

    Composed and decomposed spellings of a label become the model's spelling, or else the first one.
    """
    values = as_given(values)
    rows = as_list(values, "labels")
    if len(rows) != count:
        raise InputError(f"There are {count} texts and {len(rows)} labels. Give one for each text, None if unknown.")
    own = [] if classes is None else classes.values.tolist()
    exact, spellings = set(own), {_composed(label): label for label in own}

    def settled(label: Any) -> Any:
        label = label.item() if isinstance(label, np.generic) else label
        return label if not isinstance(label, str) or label in exact else spellings.setdefault(_composed(label), label)

    if (hasattr(values, "ndim") or classes is None or classes.form != "lists") and is_indicator(values):
        known = {i: row for i, row in enumerate(rows) if not _is_blank(row)}
        if not np.isin(list(known.values()), (0, 1)).all():
            raise InputError(
                "A matrix of labels must hold only 0 and 1, or a whole row of NaN for an unlabelled text. "
                "Otherwise pass a list of labels a text."
            )
        names = _column_labels(values, len(next(iter(known.values()), ())), classes)
        return [tuple(names[j] for j in np.flatnonzero(known[i])) if i in known else None for i in range(count)]
    labels: list[tuple[Any, ...] | None] = []
    for row in rows:
        if isinstance(row, _SEVERAL):
            labels.append(tuple(sorted({settled(label) for label in row if not _is_no_label(label)}, key=repr)))
        else:
            labels.append(None if _is_no_label(row) else (settled(row),))
    return labels


def as_weights(values: Any, count: int) -> np.ndarray:
    """A checked ``sample_weight``."""
    weights = np.asarray(as_list(values, "sample weights"))
    are_numbers = weights.shape == (count,) and weights.dtype.kind in "biuf"
    if not (are_numbers and (np.isfinite(weights) & (weights >= 0)).all()):
        raise InputError(f"sample_weight must hold a finite number of 0 or more for each of the {count} texts.")
    return weights.astype(np.float64)


def one_hot(targets: np.ndarray, classes: int) -> np.ndarray:
    """A boolean row for each text, from either form that :meth:`Classes.encode` gives."""
    return targets if targets.ndim == 2 else targets[:, None] == np.arange(classes)


@dataclass(frozen=True)
class Classes:
    """The classes in order. ``form`` is that of the labels and of the answers: single, lists or indicator."""

    values: np.ndarray
    form: str

    @classmethod
    def of(cls, given: Any, labels: Sequence[tuple[Any, ...] | None]) -> "Classes":
        """From the labels as given, and as :func:`as_labels` returned them."""
        found: Collection[Any]
        if is_indicator(given := as_given(given)):
            first = next((row for row in as_list(given, "labels") if not _is_blank(row)), ())
            found, form = _column_labels(given, len(first), None), "indicator"
        else:
            found = {label for row in labels for label in row or ()}
            form = "lists" if any(isinstance(row, _SEVERAL) for row in as_list(given, "labels")) else "single"
        if len(found) < 2:
            have = f"only the label {next(iter(found))!r}" if found else "no label"
            remedy = "Label texts of at least two classes (see suggest), or give HGATClassifier.fit descriptions=."
            raise InputError(f"The training texts have {have}. {remedy}")
        if len(found) > CLASSES:
            raise LimitError(f"There are {len(found):,} classes, over the limit of {CLASSES:,}. Are these labels?")
        odd = next((label for label in found if not isinstance(label, str | int | float)), None)
        if odd is not None:
            raise InputError(f"Labels must be strings, numbers or booleans; got {type(odd).__name__}. Convert them.")
        in_order = found if form == "indicator" else sorted(found, key=lambda label: (isinstance(label, str), label))
        return cls.restore(list(in_order), form)

    @classmethod
    def restore(cls, values: list[Any], form: str) -> "Classes":
        typed = np.array(values)
        exact = len(set(map(type, values))) == 1 and typed.tolist() == values  # NumPy would turn [1, "a"] into strings
        return cls(typed if exact else np.array(values, dtype=object), form)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def multilabel(self) -> bool:
        return self.form != "single"

    def number(self, label: Any) -> int:
        """The class that a caller names, in either Unicode spelling. A matrix's column may be named by its number."""
        names = self.values.tolist()
        for candidates, wanted in (names, label), (list(map(_composed, names)), _composed(label)):
            if wanted in candidates:
                return candidates.index(wanted)
        if self.form == "indicator" and label in range(len(names)):
            return int(label)
        raise InputError(f"The model has no class {label!r}. Name one of {quoted(names, 20)}.")

    def encode(self, labels: Sequence[tuple[Any, ...] | None]) -> np.ndarray:
        """Class numbers, -1 for an unknown class or none; or with several labels a boolean row for each text."""
        number = {label: i for i, label in enumerate(self.values.tolist())}
        if self.form == "single":
            return np.array([number.get(row[0], -1) if row else -1 for row in labels], np.int64)
        targets = np.zeros((len(labels), len(number)), bool)
        for target, row in zip(targets, labels, strict=True):
            target[[number[label] for label in row or () if label in number]] = True
        return targets

    def sets(self, decisions: np.ndarray) -> list[list[Any]]:
        """The labels of each text, from the form that :meth:`encode` gives."""
        if self.form == "single":
            return self.values[decisions, None].tolist()
        return [self.values[row].tolist() for row in decisions]

    def decode(self, decisions: np.ndarray) -> Any:
        if self.form == "single":
            return self.values[decisions]
        return decisions.astype(np.int64) if self.form == "indicator" else self.sets(decisions)

    def weights(self, class_weight: Any, targets: np.ndarray) -> np.ndarray | None:
        """A weight for each class, from scikit-learn's ``class_weight``."""
        if class_weight is None:
            return None
        if isinstance(class_weight, str) and class_weight == "balanced":
            counts = np.bincount(targets, minlength=len(self.values)) if targets.ndim == 1 else targets.sum(0)
            return counts.mean() / np.maximum(counts, 1)
        if isinstance(class_weight, Mapping) and class_weight:
            try:
                numbered = {self.number(label): weight for label, weight in class_weight.items()}
            except InputError as error:
                raise InputError(f"class_weight names a class that no text has. {error}") from None
            weights = np.array([numbered.get(number, 1) for number in range(len(self))])
            if weights.dtype.kind in "iuf" and np.isfinite(weights).all() and (weights > 0).all():
                return weights.astype(np.float64)
        raise InputError(f"class_weight must be None, 'balanced' or {{class: positive number}}; got {class_weight!r}.")


def refuse_placeholders(classes: Classes) -> None:
    """Stop if a class is more likely a mark of unlabelled texts, as -1 is in scikit-learn."""
    if not classes.multilabel and (found := placeholders(classes.values.tolist())):
        raise InputError(
            f"The label {found[0]!r} seems to mark unlabelled texts. "
            "Replace it with None, or pass exact_labels=True to fit if it is a class."
        )
