"""HGAT's two levels of attention: to each type of neighbour, and to each neighbour."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from .markup import bar, card, inline_name, note, tag

MAX_NEIGHBOURS = 12  # of one type, before the reader asks for more
_TITLES = {"document": "Documents", "topic": "Topics", "entity": "Entities"}

Data = Mapping[str, Any]


def _weight_cells(attention: Sequence[float], scale: float, colour: str) -> list[Markup]:
    return [tag("td", tag("div", bar(value / scale, colour), f"{value:.3f}")) for value in attention]


def _source(neighbour: Data) -> Markup | None:
    """A similar document's label and row, where the model stored them, and its similarity to the text."""
    facts: list[Any] = []
    if "row" in neighbour:
        labels = [tag("b", inline_name(label)) for label in neighbour["labels"] or ()]
        missing = "unlabelled" if neighbour["labels"] is None else "no label"
        facts += [labels or tag("i", missing), tag("span", f"row {neighbour['row']:,}")]
    if "similarity" in neighbour:
        facts.append(tag("span", f"similarity {neighbour['similarity']:.2f}"))
    return tag("div", facts, class_="source") if facts else None


def _type_rows(node_type: Data, members: Sequence[Data], word_starts: Sequence[int], scale: float) -> Markup:
    title = inline_name(_TITLES.get(node_type["type"], node_type["type"]))
    rows = [tag("tr", tag("th", title), _weight_cells(node_type["attention"], scale, "layer2"))]
    # Documents get nearly equal attention, so they go by similarity, after the text itself.
    ranked = sorted(members, key=lambda node: (-node.get("similarity", math.inf), -sum(node["attention"])))
    for rank, neighbour in enumerate(ranked):
        spans = (range(bisect_left(word_starts, a), bisect_left(word_starts, b)) for a, b in neighbour["spans"])
        words = ",".join(str(word) for span in spans for word in span)
        name = inline_name(neighbour["name"], 120)
        first = tag("td", _source(neighbour), tag("button", name) if words else name)
        weights = _weight_cells(neighbour["attention"], scale, "layer1")
        rows.append(tag("tr", first, weights, data_words=words or None, hidden=rank >= MAX_NEIGHBOURS))
    if not members:
        rows.append(tag("tr", tag("td", "none", class_="muted")))
    elif len(members) > MAX_NEIGHBOURS:
        rows.append(tag("tr", tag("td", tag("button", f"Show {len(members) - MAX_NEIGHBOURS:,} more", class_="more"))))
    return tag("tbody", rows)


def attention_card(data: Data, shown: Iterable[int]) -> Markup:
    """``shown`` has the indices of the words that are on the page."""
    neighbours = data["neighbours"]
    word_starts = [data["words"][i]["start"] for i in shown]
    largest = max(value for row in [*data["node_types"], *neighbours] for value in row["attention"])
    scale = max(math.ceil(10 * largest - 1e-6), 1) / 10
    groups = [
        _type_rows(node_type, [row for row in neighbours if row["type"] == node_type["type"]], word_starts, scale)
        for node_type in sorted(data["node_types"], key=lambda node_type: node_type["type"] == "document")
    ]
    legend = tag("span", "to the type", class_="key layer2"), " ", tag("span", "to the node", class_="key layer1")
    head = tag("thead", tag("tr", tag("th", legend), (tag("th", f"Layer {i + 1}") for i in range(data["layers"]))))
    notes = [
        f"All bars are on one scale, from 0 to {scale:g}.",
        "A topic or a document is named by its strongest words. Point at a topic or an entity to see its words.",
    ]
    if any("similarity" in row for row in neighbours):
        notes.append("Similarity is the cosine between a document's vector and this text's.")
    if any("row" in row for row in neighbours):
        notes.append(f"Rows are those of {data.get('source') or 'the training data'}, from 1 and without the header.")
    elif sum(row["type"] == "document" for row in neighbours) > 1:  # the first is the text itself
        notes.append("This model does not hold its documents' labels and rows. Train it again to see them.")
    return card("Attention", tag("div", tag("table", head, groups)), note(" ".join(notes)), id="attention")
