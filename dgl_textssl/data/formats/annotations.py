"""The exports of labelling tools. Each reader puts plain labels into the rows that its tool wrote."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from ...errors import InputError
from ..labels import listed, parse_label
from ..names import bare
from ..predictions import input_names
from ..table import Notes, Row, cell_text, literal, quoted, structured

Rows = dict[int, Row]  # by their number in the file

_ANSWERS = ("accept", "reject", "ignore")
_ABOUT_ANNOTATION = {"annotator", "annotationid", "createdat", "updatedat", "leadtime"}


class Export(NamedTuple):
    label_columns: Sequence[str]  # one for each question that the annotators answered
    multilabel: bool = False


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _vote(place: str, question: str, answers: Iterable[Any], notes: Notes) -> Any:
    """The answer of more than half of those who gave one, or else None."""
    given = [(frozenset(listed(label) or ()), each) for each in answers if (label := parse_label(each)) is not None]
    votes = Counter(choice for choice, _ in given)
    winner = next((answer for choice, answer in given if 2 * votes[choice] > len(given)), None)
    if len(votes) > 1:
        outcome = "left unlabelled" if winner is None else "given the majority's label"
        notes.count(f"Tasks whose annotators disagree on {question!r}, {outcome}", place)
    return winner


def _vote_among_rows(rows: Rows, task: Sequence[str], questions: Sequence[str], notes: Notes) -> None:
    """Rows that agree in the columns ``task``, of which the first is an id, become one row."""
    tasks = defaultdict(list)
    for number, (_, fields) in rows.items():
        if cell_text(fields.get(task[0])):
            tasks[tuple(cell_text(fields.get(name)) for name in task)].append(number)
    for first, *later in (numbers for numbers in tasks.values() if len(numbers) > 1):
        judgements = [rows[first], *map(rows.pop, later)]
        for name in questions:
            rows[first].fields[name] = _vote(rows[first].place, name, (row.get(name) for _, row in judgements), notes)
        notes.count("Tasks with a row for each annotator, made one row", rows[first].place)


def _chosen(value: Any) -> list[str] | None:
    """The labels in one result of Label Studio's. A result with a ``start`` is about a span, not the whole text."""
    if not isinstance(value, dict) or "start" in value:
        return None
    chosen = value.get("choices", value.get("taxonomy", [value["rating"]] if "rating" in value else None))
    if not isinstance(chosen, list):
        return None
    return [" > ".join(map(cell_text, item)) if isinstance(item, list) else cell_text(item) for item in chosen]


def _label_studio_rows(rows: Rows, header: Sequence[str], notes: Notes) -> None:
    """The CSV and JSON-MIN exports have a row for each annotation. A cell is one choice, a result or a list of one."""
    named = {bare(name): name for name in header}
    if "annotationid" in named and "annotator" in named:
        for _, fields in rows.values():
            for name, cell in fields.items():
                value = structured(cell)
                if (chosen := _chosen(value[0] if isinstance(value, list) and len(value) == 1 else value)) is not None:
                    fields[name] = chosen
        questions = [name for name in header if bare(name) not in _ABOUT_ANNOTATION]
        _vote_among_rows(rows, [named.get("id", "id"), named.get("text", "text")], questions, notes)


def _label_studio(rows: Rows, header: Sequence[str], notes: Notes) -> Export | None:
    """A task's labels are in the results of its ``annotations``, which were ``completions`` before version 1.0."""
    tasks = [_objects(structured(row.get("annotations", row.get("completions")))) for _, row in rows.values()]
    if not any("result" in annotation for annotations in tasks for annotation in annotations):
        return None
    notes.add("Read as a Label Studio export")
    questions: dict[str, Any] = {}
    for (place, fields), annotations in zip(rows.values(), tasks, strict=True):
        kept = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        for _ in range(len(annotations) - len(kept)):
            notes.count("Cancelled annotations, skipped", place)
        answers = defaultdict(list)
        for annotation in [each for each in kept if each.get("ground_truth")] or kept:
            for result in _objects(annotation.get("result")):
                if (chosen := _chosen(result.get("value"))) is not None:
                    answers[f"annotations.{result.get('from_name')}"].append(sorted(chosen))
        for name in ("annotations", "completions", "predictions", "drafts"):
            fields.pop(name, None)
        if "data" in fields:
            fields["data"] = structured(fields["data"])
        fields.update({name: _vote(place, name, given, notes) for name, given in answers.items()})
        questions |= answers
    return Export(list(questions))


def _argilla(rows: Rows, header: Sequence[str], notes: Notes) -> Export | None:
    """A record has ``responses`` by question or, if flattened, ``QUESTION.responses`` with a list of statuses."""
    flat = [name for name in header if name.endswith(".responses")]
    if "_server_id" not in header or not (flat or "responses" in header):
        return None
    notes.add("Read as an Argilla export; its suggestions are not labels")
    questions: dict[str, Any] = {}
    for place, fields in rows.values():
        nested = structured(fields.pop("responses", None))
        responses = {name: _objects(nested[name]) for name in nested} if isinstance(nested, dict) else {}
        for name in flat:
            cells = (literal(cell_text(fields.pop(column, None))) for column in (name, f"{name}.status"))
            given = zip_longest(*(cell if isinstance(cell, list) else [] for cell in cells))
            responses[name.removesuffix(".responses")] = [{"value": value, "status": status} for value, status in given]
        unmarked = "draft" if fields.get("status") == "pending" and fields.get("_server_id") else "submitted"
        for name, each in responses.items():
            answers = [one.get("value") for one in each if (one.get("status") or unmarked) == "submitted"]
            if len(answers) < len(each):
                notes.count(f"Records whose drafts or pending responses to {name!r} were skipped", place)
            questions[f"responses.{name}"] = fields[f"responses.{name}"] = _vote(place, name, answers, notes)
        if "fields" in fields:
            fields["fields"] = structured(fields["fields"])
    return Export(list(questions))


def _prodigy(rows: Rows, header: Sequence[str], notes: Notes) -> Export | None:
    """``answer`` says whether the annotator accepted, rejected or ignored the row."""
    answers = [cell_text(fields.get("answer")).strip().casefold() for _, fields in rows.values()]
    known = sum(answer in _ANSWERS for answer in answers)
    names = {was: name for name, was in input_names(header).items()}
    # The choice interface lists the chosen options under "accept". The binary one asks about the row's "label".
    columns = [names[name] for name in ("accept", "label") if name in names]
    if not known or not columns or (2 * known < sum(map(bool, answers)) and "_input_hash" not in names):
        return None
    asked = {cell_text(fields.get(names.get("label", ""))).strip() for _, fields in rows.values()} - {""}
    choices = ["accept"] if "accept" in names else []
    is_binary = not choices and len(asked) == 1
    notes.add("Read as Prodigy's annotations" + (f": yes or no to {min(asked)!r}" if is_binary else ""))
    for (place, fields), answer in zip(rows.values(), answers, strict=True):
        if answer and answer not in _ANSWERS:
            raise InputError(f"{place} has the answer {quoted([answer])}; change it to accept, reject or ignore")
        if answer == "ignore" or (answer == "reject" and not is_binary):
            notes.count(f"Rows whose answer is {answer!r}, which gives no label", place)
        fields["answer"] = None if answer == "ignore" else answer
        if choices:  # a binary row may stand among rows of choices
            fields["accept"] = fields.get("accept", fields.get(columns[-1])) if answer == "accept" else None
    _vote_among_rows(rows, ["_input_hash", "text", names.get("label", "")], ["answer", *choices], notes)
    has_no_class = False
    for _, fields in rows.values():
        if fields["answer"] != "accept":
            fields.update(dict.fromkeys(columns))
        elif parse_label(fields.get("accept")) == []:
            has_no_class |= "multiple" in cell_text(fields.get("config", fields.get("config.choice_style")))
    return Export(["answer"] if is_binary else columns[:1], multilabel=has_no_class)


def _cats(fields: dict[str, Any]) -> dict[str, Any]:
    if len(fields) == 2 and "cats" not in fields:  # spaCy's examples also come as [text, {"cats": {...}}]
        fields = next((value for value in fields.values() if isinstance(value, dict) and "cats" in value), fields)
    return cats if isinstance(cats := structured(fields.get("cats")), dict) else {}


def _spacy(rows: Rows, header: Sequence[str], notes: Notes) -> Export | None:
    """``cats`` gives each class a 1 or a 0. A class that it leaves out was not judged."""
    found = [_cats(fields) for _, fields in rows.values()]
    if not (classes := list({name: None for cats in found for name in cats})):
        return None
    notes.add("Read as spaCy's cats")
    for (place, fields), cats in zip(rows.values(), found, strict=True):
        if scores := [value for value in cats.values() if value not in (0, 1, None)]:
            raise InputError(f"the cats at {place} hold {quoted(scores[:1])}, a score and not a label; use 0 or 1")
        fields["cats"] = [name for name, value in cats.items() if value]
        if any(cats.get(name) is None for name in classes):
            fields["cats"] = fields["cats"] or None
            outcome = "read as 0" if fields["cats"] else "and no 1, left unlabelled"
            notes.count(f"Rows with missing cats, {outcome}", place)
        elif len(classes) == 1:  # spaCy's way to write a yes-or-no question
            fields["cats"] = fields["cats"] or [f"not {classes[0]}"]
    return Export(["cats"], multilabel=any(fields["cats"] == [] for _, fields in rows.values()))


def _doccano(rows: Rows, header: Sequence[str], notes: Notes) -> None:
    """A row that nobody annotated has an empty list of labels."""
    for place, fields in rows.values():
        if cell_text(fields.get("Comments")).startswith("[") and fields.get("label") in ([], "[]"):
            fields["label"] = None
            notes.count("Rows with doccano's [], left unlabelled (without 'Comments' they would have no class)", place)


def read_export(rows: Rows, notes: Notes) -> Export | None:
    """If a labelling tool wrote these rows, settle their labels, and say where they are if the format does."""
    header = list(dict.fromkeys(name for _, fields in rows.values() for name in fields))
    readers = (_label_studio_rows, _doccano, _label_studio, _argilla, _prodigy, _spacy)
    return next(filter(None, (read(rows, header, notes) for read in readers)), None)
