"""Label Studio's exports: each task has its text under ``data`` and its labels in the results of ``annotations``."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ..table import Export, Notes, Row, cell_text, structured


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _chosen(value: Any) -> list[str] | None:
    """The labels in one result. A result with a ``start`` is about a span, not the whole text."""
    if not isinstance(value, dict) or "start" in value:
        return None
    chosen = value.get("choices", value.get("taxonomy", [value["rating"]] if "rating" in value else None))
    if not isinstance(chosen, list):
        return None
    return [" > ".join(map(cell_text, item)) if isinstance(item, list) else cell_text(item) for item in chosen]


def _agreed_labels(place: str, annotations: list[dict[str, Any]], notes: Notes) -> dict[str, list[str] | None]:
    """For each question, the ground truth if there is one, or else the answer of more than half the annotators."""
    kept = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    for _ in range(len(annotations) - len(kept)):
        notes.count("Cancelled annotations, skipped", place)
    votes: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for annotation in [each for each in kept if each.get("ground_truth")] or kept:
        for result in _objects(annotation.get("result")):
            if (chosen := _chosen(result.get("value"))) is not None:
                votes[f"annotations.{result.get('from_name')}"][tuple(sorted(chosen))] += 1
    agreed = {}
    for question, answers in votes.items():
        answer, count = answers.most_common(1)[0]
        agreed[question] = list(answer) if 2 * count > answers.total() else None
        if len(answers) > 1:
            outcome = "left unlabelled" if agreed[question] is None else "given the majority's label"
            notes.count(f"Tasks whose annotators disagree on {question!r}, {outcome}", place)
    return agreed


def _unwrap_choices(rows: Sequence[Row]) -> None:
    """The CSV and JSON_MIN exports write one choice as it is, and several as ``{"choices": [...]}``."""
    for _, fields in rows:
        for name, cell in fields.items():
            if isinstance(value := structured(cell), dict) and list(value) == ["choices"]:
                fields[name] = value["choices"]


def read_label_studio(rows: Sequence[Row], notes: Notes) -> Export | None:
    if any("annotation_id" in fields and "annotator" in fields for _, fields in rows):
        _unwrap_choices(rows)
    # Before version 1.0, annotations were called completions.
    tasks = [_objects(structured(row.get("annotations", row.get("completions")))) for _, row in rows]
    if not any("result" in annotation for annotations in tasks for annotation in annotations):
        return None
    notes.add("Read as a Label Studio export")
    questions: dict[str, Any] = {}
    for (place, fields), annotations in zip(rows, tasks, strict=True):
        labels = _agreed_labels(place, annotations, notes)
        questions |= labels
        for name in ("annotations", "completions", "predictions", "drafts"):
            fields.pop(name, None)
        if "data" in fields:
            fields["data"] = structured(fields["data"])
        fields.update(labels)
    return Export(list(questions))
