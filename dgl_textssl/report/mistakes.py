"""A report's list of mistakes: the most confident ones to read, and all of them to download."""

import base64
import codecs
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from ..data.writers import write_csv
from .markup import card, inline_name, note, percent, table, tag, truncate

FIRST_MISTAKES = 30
MAX_MISTAKES = 1000  # on the page; the download has no limit
_EXCERPT = 240
_CSV_COLUMNS = ["row", "label", "predicted", "confidence", "text", "text_pair"]


class Outcome(NamedTuple):
    """One labelled text and its prediction.

    ``confidence`` is the prediction's probability, or with several labels that of its most confident wrong decision.
    ``row`` is the text's row in the user's data. ``texts`` has the text, or the two of a pair.
    """

    texts: Sequence[str]
    true: Sequence[Any]
    predicted: Sequence[Any]
    confidence: float
    row: int = 0


def _labels(labels: Sequence[Any]) -> Any:
    return [tag("div", inline_name(label)) for label in labels] or tag("span", "none", class_="muted")


def _excerpt(text: str) -> Markup:
    if len(text) <= _EXCERPT:
        return tag("div", text, dir="auto")
    return tag("details", tag("summary", truncate(text, _EXCERPT)), truncate(text, 10_000), dir="auto")


def _table(mistakes: Sequence[Outcome]) -> Markup:
    rows = [
        [m.row, percent(m.confidence), _labels(m.true), _labels(m.predicted), map(_excerpt, m.texts)] for m in mistakes
    ]
    return table(["Row", "Confidence", "True", "Predicted", "Text"], rows, "mistakes")


def _download_link(mistakes: Sequence[Outcome]) -> Markup:
    rows = [
        (m.row, "|".join(map(str, m.true)), "|".join(map(str, m.predicted)), round(m.confidence, 4), *m.texts)
        for m in mistakes
    ]
    file = io.BytesIO()
    columns = _CSV_COLUMNS[: len(rows[0])]
    write_csv(file, columns, [[dict(zip(columns, row, strict=True)) for row in rows]])
    content = codecs.BOM_UTF8 + file.getvalue()  # Excel reads UTF-8 only after this mark
    address = f"data:text/csv;base64,{base64.b64encode(content).decode()}"
    return tag("a", f"Download all {len(rows):,} as CSV", href=address, download="mistakes.csv")


def mistakes_card(outcomes: Sequence[Outcome]) -> Markup:
    mistakes = sorted((o for o in outcomes if set(o.true) != set(o.predicted)), key=lambda o: -o.confidence)
    if not mistakes:
        return card("Mistakes", note("There is none."), id="mistakes")
    more = mistakes[FIRST_MISTAKES:MAX_MISTAKES]
    order = "The most confident come first, and often reveal a wrong label. Rows count from 1, without the header. "
    introduction = note(order, _download_link(mistakes))
    rest = tag("details", tag("summary", f"Show the next {len(more):,}"), _table(more), class_="rest") if more else None
    return card("Mistakes", introduction, _table(mistakes[:FIRST_MISTAKES]), rest, id="mistakes")
