"""Prodigy's JSON Lines, in which ``answer`` says whether the annotator accepted, rejected or ignored each row."""

from collections.abc import Sequence

from ...errors import InputError
from ..predictions import input_names
from ..table import Export, Notes, Row, cell_text, quoted

_ANSWERS = ("accept", "reject", "ignore")


def read_prodigy(rows: Sequence[Row], notes: Notes) -> Export | None:
    answers = [cell_text(fields.get("answer")).strip().casefold() for _, fields in rows]
    known = sum(answer in _ANSWERS for answer in answers)
    if not known or (2 * known < sum(map(bool, answers)) and not any("_input_hash" in fields for _, fields in rows)):
        return None
    names = {was: name for name, was in input_names(list({n: None for _, row in rows for n in row})).items()}
    # The choice interface lists the chosen options under "accept". The binary one asks about the row's "label".
    columns = [names[name] for name in ("accept", "label") if name in names]
    if not columns:
        return None
    asked = {cell_text(fields.get(names.get("label", ""))).strip() for _, fields in rows} - {""}
    is_binary = "accept" not in names and len(asked) == 1
    notes.add("Read as Prodigy's annotations" + (f": yes or no to {min(asked)!r}" if is_binary else ""))
    for (place, fields), answer in zip(rows, answers, strict=True):
        if answer and answer not in _ANSWERS:
            raise InputError(f"{place} has the answer {quoted([answer])}; change it to accept, reject or ignore")
        if answer == "accept":
            if "accept" in names and "accept" not in fields:  # a binary row among rows of choices
                fields["accept"] = fields.get(columns[-1])
            continue
        fields.update(dict.fromkeys(columns))
        if answer == "ignore":
            fields["answer"] = None
        if answer and not (is_binary and answer == "reject"):
            notes.count(f"Rows whose answer is {answer!r}, left unlabelled", place)
    return Export(["answer"] if is_binary else columns[:1])
