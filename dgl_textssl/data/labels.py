"""What counts as a label, and when two spellings are one class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..errors import LimitError
from . import limits
from .table import Notes, cell_text, literal, quoted, whole_characters

Label = str | list[str] | None

_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}|(-?\d+)\.0+")
_ITEM = r"""(?:'[^'\n]*'|"[^"\n]*"|-?\d{1,18}(?:\.0*)?|[Tt]rue|[Ff]alse)"""
_TUPLE = re.compile(r"""\(\s*(['"].*|(?:[01](?:\.0)?|True|False)(?:,\s*(?:[01](?:\.0)?|True|False))+)\s*\)""")
_PREFIX = re.compile(r"^__label__(?=.)|^'(?=[-=+@][^']*$)")  # fastText's prefix, or CSV's guard on a formula
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # the full-width forms of ASCII
_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n"}  # as R, Excel, pandas, SQL and Weka write it
_DOUBTFUL = {"none", "-"}  # these name a class as often as they mark a missing label


def _clean(value: Any) -> str:
    text = _PREFIX.sub("", cell_text(value).strip())
    return text if text.isascii() else unicodedata.normalize("NFC", whole_characters(text)).strip("\u200b\ufeff \xa0")


def _written_list(text: str) -> list[Any] | None:
    """The items of a list as pandas writes one into a cell: ``['a', 'b']``, ``['a' 'b']`` or ``(1, 0)``."""
    is_list = (text.startswith("[") and text.endswith("]")) or ("," in text and _TUPLE.fullmatch(text))
    if not is_list or re.sub(_ITEM, "", text[1:-1]).strip(", \n"):
        return None
    return [item if item.isalpha() else literal(item) for item in re.findall(_ITEM, text)]


def parse_label(value: Any, separator: str | None = None) -> Label:
    """A cell's label or labels. Only an empty cell is unlabelled: ``NA`` and ``None`` are names like any other."""
    if not isinstance(value, list):
        if not (text := _clean(value)):
            return None
        if (value := _written_list(text)) is None:
            if not separator:
                return text
            value = text.split(separator)
    return [label for label in map(_clean, value) if label]


def listed(label: Label) -> list[str] | None:
    return [label] if isinstance(label, str) else label


def label_key(label: Any) -> str:
    """What is left of a label without its case, its spacing and the ``.0`` of a whole number."""
    text = " ".join(_clean(label).translate(_NARROW).casefold().split())
    return (match[1] or match[2]) if (match := _WHOLE.fullmatch(text)) else text


def _unpadded(key: str) -> str:
    return (key.lstrip("0") or "0") if key.isdecimal() else key


def placeholders(classes: Iterable[Any]) -> list[Any]:
    """The classes that seem to mark unlabelled texts. The only negative number does, unless the scale mirrors it."""
    keys = {label: label_key(label) for label in classes}
    numbers = {int(key) for key in keys.values() if re.fullmatch(r"-?\d{1,18}", key)}
    lone = {str(n) for n in numbers if n < 0 and n != -max(numbers) and all(m == n or m >= 0 for m in numbers)}
    return [label for label, key in keys.items() if key in _MISSING or key in lone]


def _note_doubts(counts: Counter[str], notes: Notes) -> None:
    if doubtful := [label for label in counts if label.casefold() in _DOUBTFUL]:
        notes.add(f"Counted as a class: {quoted(doubtful)}; if such rows have no label, pass --unlabelled")
    cores = {label: _unpadded(re.sub(r"(?<=\D)[ _-]|[.!]$", "", label)) for label in counts}
    shared = Counter(cores.values())
    if alike := sorted(label for label, core in cores.items() if shared[core] > 1):
        notes.add(f"Labels that look alike but are different classes: {quoted(alike)}")
    for mark in ",;|":
        if joined := [each for each in counts if mark in each and counts.keys() & map(str.strip, each.split(mark))]:
            notes.add(f"Each of {quoted(joined, 3)} is one class; for several labels, pass --label-separator '{mark}'")


def hidden_splits(labels: Sequence[Label], splits: Sequence[str]) -> set[str]:
    """The splits whose one label is a placeholder that training lacks, as where a shared task hides its answers."""
    keys = {(split, label_key(label)) for label, split in zip(labels, splits, strict=True) if label is not None}
    sizes = Counter(split for split, _ in keys)
    marks = {*_MISSING, *_DOUBTFUL, "-1"}
    return {split for split, key in keys if sizes[split] == 1 and key in marks and ("train", key) not in keys}


def settle_labels(labels: list[Label], exact: bool, several: bool, notes: Notes) -> tuple[list[Label], bool]:
    """The labels in one spelling a class, and whether they are lists, as they are if any text has several."""
    lists = list(map(listed, labels))
    counts = Counter(label for row in lists for label in row or ())
    groups = defaultdict(list)
    for label in counts:
        groups[label if exact else label_key(label)].append(label)
    if len(groups) > limits.CLASSES:
        raise LimitError(
            f"it has {len(groups):,} different labels, and the limit is {limits.CLASSES:,} classes; "
            "check --label-column, and --label-separator if a text has several"
        )
    spelling = {}
    for key, group in groups.items():
        best = min(group, key=lambda label: (label != key or not key.isdecimal(), -counts[label], label != key, label))
        spelling.update(dict.fromkeys(group, best))
    if merged := [f"{label} -> {best}" for label, best in spelling.items() if label != best]:
        notes.add(f"Labels merged: {quoted(merged)}; --exact-labels keeps them apart")
    _note_doubts(Counter(spelling.values()), notes)
    lists = [row and list(dict.fromkeys(spelling[label] for label in row)) for row in lists]
    if several or any(row and len(row) > 1 for row in lists):
        return list(lists), True
    return [row[0] if row else None for row in lists], False


def match_classes(labels: Sequence[str], classes: Sequence[Any], exact: bool = False) -> dict[str, Any]:
    """For each of a file's labels, the model's class that it means. A label that means none stands for itself."""
    rules: list[Callable[[Any], str]] = [_clean, label_key, lambda label: _unpadded(label_key(label))]
    matched: dict[str, Any] = {}
    for rule in rules[: 1 if exact else None]:
        counts = Counter(map(rule, classes))
        known = {rule(name): name for name in classes if counts[rule(name)] == 1}
        for label in labels:
            if rule(label) in known:
                matched.setdefault(label, known[rule(label)])
    return {label: matched.get(label, label) for label in labels}
