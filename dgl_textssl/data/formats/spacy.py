"""spaCy's ``cats``: an object that gives each class a 1 or a 0."""

from collections.abc import Sequence
from typing import Any

from ...errors import InputError
from ..table import Export, Notes, Row, quoted, structured


def _cats(fields: dict[str, Any]) -> Any:
    if len(fields) == 2 and "cats" not in fields:  # spaCy's examples also come as [text, {"cats": {...}}]
        fields = next((value for value in fields.values() if isinstance(value, dict) and "cats" in value), fields)
    return structured(fields.get("cats"))


def read_spacy(rows: Sequence[Row], notes: Notes) -> Export | None:
    found = [cats if isinstance(cats := _cats(fields), dict) else {} for _, fields in rows]
    classes = list({name: None for cats in found for name in cats})
    if not classes:
        return None
    notes.add("Read as spaCy's cats")
    labels: list[list[str] | None] = []
    for (place, _), cats in zip(rows, found, strict=True):
        if scores := [value for value in cats.values() if value not in (0, 1, None)]:
            raise InputError(f"the cats at {place} hold {quoted(scores[:1])}, a score and not a label; use 0 or 1")
        chosen = [name for name, value in cats.items() if value]
        if len(classes) == 1:  # spaCy's way to write a yes-or-no question
            chosen = chosen or [f"not {classes[0]}"]
        labels.append(chosen if any(value is not None for value in cats.values()) else None)
    for (_, fields), label in zip(rows, labels, strict=True):
        fields["cats"] = label
    return Export(["cats"], multilabel=[] in labels)
