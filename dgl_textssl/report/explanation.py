"""The page that explains one prediction. ``docs/explain.md`` describes the data that it is made from."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from .attention import attention_card
from .markup import NOT_CALIBRATED, bar, card, css_classes, inline_name, note, page, percent, tag
from .passages import choose_passages, passages_html
from .plots import scatter_plot

MAX_EDGES = 20_000
LONG_TEXT = 150  # a text of this many words is set closer, under an overview
_TOP_WORDS = 6
_LEAST_TOTAL = 0.005  # a smaller total would be listed as 0.00
_FEW_ROWS = 5  # this many rows or fewer stand far apart, with room for their arcs
_LAYER_COLOURS = 4

Data = Mapping[str, Any]


def _shades(values: Sequence[float]) -> list[float]:
    """From -1 to 1. The largest 1% saturate, so that one outlier does not make all other words pale."""
    sizes = sorted(filter(None, map(abs, values)), reverse=True) or [1]
    full = sizes[len(sizes) // 100]
    return [round(math.copysign(min(abs(value) / full, 1) ** 0.7, value), 2) for value in values]


def top_words(data: Data, values: Sequence[float]) -> list[tuple[str, float, list[int]]]:
    """Each distinct word with the sum of its occurrences' values and their indices, from the highest sum down."""
    occurrences = defaultdict(list)
    for i, word in enumerate(data["words"]):
        occurrences[word["word"]].append(i)
    totals = [(word, sum(values[i] for i in indices), indices) for word, indices in occurrences.items()]
    return sorted(totals, key=lambda row: -row[1])


def _heading(data: Data) -> Markup:
    percents = {row["label"]: percent(row["probability"]) for row in data["classes"]}
    predicted = [tag("span", inline_name(label), " ", tag("small", percents[label])) for label in data["predicted"]]
    words = data["words"]
    counts = {"word": len(words), "sentence": words[-1]["sentence"] + 1 if words else 0}
    if "edges" in data:
        counts["learned edge"] = len(data["edges"])
    facts = [f"1 {noun}" if count == 1 else f"{count:,} {noun}s" for noun, count in counts.items()]
    notes = note(" · ".join(facts)), None if data["calibrated"] else note(tag("b", NOT_CALIBRATED))
    kicker = tag("p", f"{data['model']} predicts", class_="kicker")
    return tag("header", kicker, tag("h1", predicted or "No label"), notes)


def _probabilities(data: Data, explained: Sequence[Data]) -> Markup:
    """A class whose shading is on the page is a button. The others are folded away, unless they are predicted."""
    numbers = {each["label"]: number for number, each in enumerate(explained)} if data["words"] else {}
    first: list[Markup] = []
    rest: list[Markup] = []
    for rank, row in enumerate(data["classes"]):
        label, probability = row["label"], row["probability"]
        predicted = label in data["predicted"]
        threshold = tag("small", f"threshold {row['threshold']:.0%}") if "threshold" in row else None
        figure = tag("span", threshold, percent(probability))
        cells = inline_name(label), figure, bar(probability, "for" if predicted else "")
        entry = tag("button" if label in numbers else "div", cells, value=numbers.get(label), class_="class")
        (first if label in numbers or predicted or rank < len(explained) else rest).append(entry)
    how = note("To shade the words for one of these, explain it with --label.") if numbers else None
    more = tag("details", tag("summary", f"{len(rest):,} more"), rest, how) if rest else None
    hint = note("Click a class to shade the words for it.") if len(numbers) > 1 else None
    return card("Probabilities", first, more, hint, id="classes")


def _word_button(word: str, total: float, indices: Sequence[int], shown: Mapping[int, int]) -> Markup:
    name = tag("span", inline_name(word, 30), tag("small", f" ×{len(indices):,}") if len(indices) > 1 else None)
    positions = ",".join(str(shown[i]) for i in indices if i in shown)
    return tag("button", name, tag("span", _signed(total)), data_words=positions or None)


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−")


def _word_lists(data: Data, explained: Sequence[Data], shown: Mapping[int, int]) -> Markup | None:
    panels = []
    for number, each in enumerate(explained):
        ranked = top_words(data, each["words"])
        supporting = [row for row in ranked[:_TOP_WORDS] if row[1] >= _LEAST_TOTAL]
        opposing = [row for row in reversed(ranked[-_TOP_WORDS:]) if row[1] <= -_LEAST_TOTAL]
        columns = []
        for side, rows in ("for", supporting), ("against", opposing):
            buttons = [_word_button(*row, shown) for row in rows]
            columns.append(tag("div", tag("h3", side, class_=f"key {side}"), buttons or note("none")))
        caption = "Log-odds of ", tag("b", inline_name(each["label"])), ", summed over a word's occurrences."
        parts = [inline_name(f"{part} {_signed(sum(values))}") for part, values in each["parts"].items()]
        by_part = note("All words, by part of the model: ", Markup(", ").join(parts)) if len(parts) > 1 else None
        panel = tag("div", columns, class_="top"), note(caption), by_part
        panels.append(tag("div", panel, data_class=number, hidden=number > 0))
    return card("Words that count most", panels, id="words") if data["words"] else None


def _vectors(data: Data, shown: Mapping[int, int], values: Sequence[float]) -> Markup | None:
    # The words that contribute most come last, so that their dots lie on top.
    nodes = [data["words"][i].get("node") for i in sorted(shown, key=lambda i: abs(values[i]))]
    places = {node: data["nodes"][node]["pca"] for node in nodes if node is not None}
    if len(places) < 2:
        return None
    caption = f"The first two principal components, with {sum(data['pca_variance']):.0%} of the variance."
    return card("Final word vectors", scatter_plot(places, 230), note(caption), id="vectors")


def _shading_legend(explained: Sequence[Data]) -> Markup:
    options = [tag("option", str(each["label"]), value=number) for number, each in enumerate(explained)]
    chooser = tag("select", options, id="class", aria_label="Class to shade the words for", autocomplete="off")
    return tag("span", tag("span", "against", tag("i", class_="ramp"), "for ", class_="muted"), chooser)


def _edge_controls(edges: Sequence[Data], layers: int) -> list[Markup]:
    # With autocomplete on, Back would restore the controls silently, after the script has drawn the arcs.
    def box(title: str, layer: int) -> Markup:
        tick = tag("input", type="checkbox", checked=layer > 0, data_layer=layer, autocomplete="off")
        colour = (layer - 1) % _LAYER_COLOURS + 1 if layer else 0
        return tag("label", tick, tag("span", title, class_=f"key line layer{colour}"))

    controls = [box(f"Layer {layer}", layer) for layer in range(1, layers + 1) if edges] + [box("Window", 0)]
    if edges:
        slider = tag("input", type="range", id="limit", min=0, aria_label="Number of arcs to draw", autocomplete="off")
        controls.append(tag("label", slider, tag("output", id="drawn")))
    return controls


def _notes(data: Data, shown: int, edges: int) -> Iterator[str]:
    words = data["words"]
    meaning = "deleting a word takes from" if "deleted_together" in data else "a word adds to"
    yield f"Shading is what {meaning} the class's log-odds."
    yield "Point at a word, or reach it with Tab and the arrow keys. A click or Enter pins it."
    if data.get("deleted_together", 1) > 1:
        yield f"This text is long, so its words were deleted {data['deleted_together']:,} at a time."
    if unread := sum(word["start"] >= data.get("sentence_part_end", math.inf) for word in words):
        yield f"The sentence part reads only the text's beginning, and not its last {unread:,} words."
    if shown < len(words):
        yield f"The page shows the {shown:,} words of the passages that count most; the data has them all."
    if data.get("edges"):
        way = "aligns words of the two texts" if "second_start" in data else "carries a message between sentences"
        yield f"An arc {way}. A higher score gives a wider arc, and a stronger outline to the word at its other end."
        if edges < len(data["edges"]):
            yield f"The page holds {edges:,} of the learned edges."
    elif "edges" in data:
        yield "No edge was learned." if words[-1]["sentence"] else "There is one sentence, so no edge to learn."
    if data.get("static_edges"):
        yield "Tick Window to see the fixed edges, which join the words that stand near each other."
    if any(word.get("node", 0) is None for word in words):
        yield "Grey words are not in the graph."


def _strongest_edges(edges: Sequence[Data], nodes: set[int | None], strength: str) -> list[Data]:
    inside = (edge for edge in edges if edge["source"] in nodes and edge["target"] in nodes)
    return heapq.nlargest(MAX_EDGES, inside, key=lambda edge: edge[strength])


def _script_data(data: Data, explained: Sequence[Data], shown: Mapping[int, int]) -> dict[str, Any]:
    """Lists follow the words on the page. ``counts`` and ``totals`` cover a word's occurrences in the whole text."""
    counts = Counter(word["word"] for word in data["words"])
    nodes = [data["words"][i].get("node") for i in shown]
    terms = [data["words"][i]["word"] for i in shown]
    learned = _strongest_edges(data.get("edges", ()), set(nodes), "score")
    static = _strongest_edges(data.get("static_edges", ()), set(nodes), "weight")

    def on_page(values: Sequence[float]) -> list[float]:
        return [round(values[i], 4) for i in shown]

    def for_class(each: Data) -> dict[str, Any]:
        totals = {word: round(total, 4) for word, total, _ in top_words(data, each["words"])}
        return {
            "shades": on_page(_shades(each["words"])),
            "values": on_page(each["words"]),
            "parts": {part: on_page(values) for part, values in each["parts"].items()},
            "totals": [totals[term] for term in terms],
        }

    return {
        "nodes": nodes,
        "edges": [[edge["source"], edge["target"], edge["layer"], float(f"{edge['score']:.3g}")] for edge in learned],
        "window": [[edge["source"], edge["target"], 0, 0] for edge in static if edge["source"] < edge["target"]],
        "counts": [counts[term] for term in terms],
        "classes": list(map(for_class, explained)),
    }


def explanation_page(data: Data) -> str:
    words = data["words"]
    explained = [*data["contributions"], *data.get("alternatives", ())]
    weights = [max(map(abs, values)) for values in zip(*(each["words"] for each in explained), strict=True)]
    passages = choose_passages(words, weights)
    shown = {i: position for position, i in enumerate(i for passage in passages for i in passage)}
    script_data = _script_data(data, explained, shown)
    edges = script_data["edges"]
    long = len(words) >= LONG_TEXT
    controls = _edge_controls(edges, data["layers"]) if edges or script_data["window"] else None
    tools = [
        tag("div", _shading_legend(explained), controls, class_="controls") if words else None,
        tag("svg", id="overview", role="img", aria_label="The whole text") if long else None,
    ]
    spacing = css_classes(long=long, spaced=bool(edges) and not long, few=len(passages) <= _FEW_ROWS)
    text = tag(
        "section",
        tag("div", tools, class_="tools"),
        tag("div", tag("svg", id="arcs", aria_hidden="true"), passages_html(data, passages), id="text", class_=spacing),
        tag("div", id="tip", role="status", hidden=True),  # here, so that Tab leads from the text into it and back
        note(" ".join(_notes(data, len(shown), len(edges)))) if words else None,
    )
    main: list[Markup | None] = [text, attention_card(data, shown) if "neighbours" in data else None]
    side = [_probabilities(data, explained), _word_lists(data, explained, shown)]
    # Beside a long text the plot stays in view, and below a short one it has more room.
    (side if long else main).append(_vectors(data, shown, weights))
    title = f"{', '.join(map(str, data['predicted']))[:80] or 'No label'}: an explanation"
    body = _heading(data), tag("main", tag("div", main), tag("aside", side))
    return page(title, body, style="explanation.css", script="explanation.js", data=script_data)
