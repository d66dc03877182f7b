"""The report on a model: its scores, confusion matrix, coverage, mistakes and learning curves."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from .markup import bar, card, inline_name, note, page, table, tag, truncate
from .mistakes import Outcome, mistakes_card
from .plots import Axis, Point, line_plot

MAX_CLASSES = 30  # in the confusion matrix, and with several labels in any table
_MAX_PAIRS = 15  # in the list that replaces a matrix too wide for the screen
_HEADER_LENGTH = 24  # of a class's name in the matrix
TITLES = {
    "micro_f1": "Micro F1",
    **{f"precision_at_{k}": f"Precision at {k}" for k in (1, 3, 5)},
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "graph_accuracy": "Graph model alone",
    "baseline_accuracy": "TF-IDF + SVM baseline",
    "rival_accuracy": "Strongest simple rival",
    "calibration_error": "Calibration error",
}


def headlines(scores: Mapping[str, Any]) -> list[str]:
    """The keys of the scores to show, the main one first.

    With one label a text, micro F1 is the accuracy. With several, the graph model's exact matches would mislead.
    """
    hidden = "graph_accuracy" if "cut_offs" in scores else "micro_f1"
    return [key for key in TITLES if scores.get(key) is not None and key != hidden]


def commonest(classes: Mapping[Any, Mapping[str, float]]) -> dict[Any, Mapping[str, float]]:
    return dict(sorted(classes.items(), key=lambda item: -item[1]["support"])[:MAX_CLASSES])


def level_rows(levels: Sequence[Mapping[str, float]]) -> list[list[str]]:
    return [[f"{least:g}", *(f"{share:.1%}" for share in shares)] for least, *shares in (x.values() for x in levels)]


def _headlines(scores: Mapping[str, Any]) -> Markup:
    cards = []
    for key in headlines(scores):
        ends = scores.get(f"{key}_interval")
        interval = note("95% interval: ", tag("bdi", "{:.1%} to {:.1%}".format(*ends))) if ends else None
        cards.append(card(TITLES[key], tag("b", f"{scores[key]:.2%}"), interval))
    return tag("div", cards, class_="headlines")


def _learning_curves(history: Sequence[Mapping[str, float]], kept_epoch: int) -> Markup | None:
    def plot(axis: Axis, factor: float, **keys: str) -> Markup | None:
        series = {}
        for part, key in keys.items():
            values = enumerate((factor * row.get(key, math.nan) for row in history), 1)
            series[part] = [Point(i, value, f"Epoch {i}, {part}: {value:.4g}{axis.unit}") for i, value in values]
        return line_plot(series, Axis("epoch", min_step=1), axis, (kept_epoch, "kept"))

    loss = plot(Axis("Loss"), 1, training="loss", validation="val_loss")
    if loss is None:
        return None
    plots = tag("div", loss, plot(Axis("Accuracy", "%"), 100, validation="val_accuracy"), class_="columns")
    caption = note(
        "These curves were recorded when the model was trained, on the training and validation texts of that run. "
        "They show the graph model alone. The training loss is measured with dropout on."
    )
    return card("Learning curves from training", plots, caption, id="curves")


def _coverage(scores: Mapping[str, Any]) -> Markup | None:
    if "cut_offs" in scores:
        cut_offs = table(["Cut-off", "Answered", "Precision", "Recall"], level_rows(scores["cut_offs"]), "numbers")
        return card("What predict --cut-off gives", cut_offs, id="coverage")
    levels = [level for level in scores.get("coverage") or () if level["answered"]]
    if not levels:
        return None
    rows = level_rows(levels)
    points = [
        Point(100 * x["answered"], 100 * x["accuracy"], "Confidence {} or more: {} answered, {} right".format(*row))
        for x, row in zip(levels, rows, strict=True)
    ]
    plot = line_plot({"": points}, Axis("share of texts answered", "%", 0.1), Axis("Accuracy", "%", 0.1))
    columns = tag("div", plot, table(["Minimum confidence", "Answered", "Accuracy"], rows, "numbers"), class_="columns")
    caption = note(
        tag("code", "textssl predict --min-confidence P"),
        " answers only the texts whose confidence is at least P. Accuracy is measured on those texts.",
    )
    return card("Accuracy against the share of texts answered", columns, caption, id="coverage")


def _label_order(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _confused_pairs(errors: Counter[tuple[Any, Any]]) -> Markup:
    items = [
        tag("li", tag("b", f"{count:,}"), tag("span", inline_name(true), " → ", inline_name(predicted)))
        for (true, predicted), count in errors.most_common(_MAX_PAIRS)
    ]
    caption = "The commonest confusions, as true → predicted." if items else "No class was confused with another."
    return tag("div", tag("ul", items), note(caption, " A wider window shows the matrix."), id="pairs")


def _confusion_matrix(outcomes: Sequence[Outcome]) -> Markup:
    counts = Counter((outcome.true[0], outcome.predicted[0]) for outcome in outcomes)
    errors = Counter({pair: count for pair, count in counts.items() if pair[0] != pair[1]})
    support = Counter(outcome.true[0] for outcome in outcomes)
    class_errors: Counter[Any] = Counter()
    for pair in counts:
        class_errors.update(dict.fromkeys(pair, errors[pair]))
    labels = sorted((label for label, _ in class_errors.most_common(MAX_CLASSES)), key=_label_order)
    names = {label: inline_name(label, _HEADER_LENGTH) for label in labels}

    def cell(true: Any, predicted: Any) -> Markup:
        count = counts[true, predicted]
        if not count:
            return tag("td")
        title = f"{count:,} of {support[true]:,} {truncate(true, 80)}, predicted as {truncate(predicted, 80)}"
        style = f"--share:{(count / support[true]) ** 0.5:.2f}"
        return tag("td", count, class_="right" if true == predicted else "wrong", style=style, title=title)

    head = tag("tr", tag("td"), (tag("th", tag("span", name), scope="col") for name in names.values()))
    rows = [tag("tr", tag("th", names[true], scope="row"), (cell(true, b) for b in labels)) for true in labels]
    caption = "A row is a true label and a column a predicted one. Shading is the share of the row."
    if len(labels) < len(class_errors):
        caption += f" These are the {len(labels)} most confused of {len(class_errors):,} classes."
    grid = tag("table", tag("thead", head), tag("tbody", rows), style=f"--columns:{len(labels)}")
    matrix = tag("div", tag("div", grid, class_="scroll"), note(caption), id="matrix")
    # The matrix needs about 8 pixels for each character of its row headers and of its widest counts.
    digits = [max(2, *(len(str(counts[true, predicted])) for true in labels)) for predicted in labels]
    width = 8 * (max(len(truncate(label, _HEADER_LENGTH)) for label in labels) + sum(digits) + len(labels))
    switch = Markup("@container (width < %dpx) { #matrix { display: none } #pairs { display: block } }") % width
    return card("Confusion matrix", tag("style", switch), _confused_pairs(errors), matrix, id="confusion")


def _confusion_by_label(outcomes: Sequence[Outcome], labels: Iterable[Any]) -> Markup:
    true = Counter(label for outcome in outcomes for label in outcome.true)
    predicted = Counter(label for outcome in outcomes for label in outcome.predicted)
    found = Counter(label for outcome in outcomes for label in set(outcome.true) & set(outcome.predicted))
    rows = []
    for label in labels:
        counts = [found[label], true[label] - found[label], predicted[label] - found[label]]
        rows.append([inline_name(label), *(f"{count:,}" for count in [*counts, len(outcomes) - sum(counts)])])
    head = ["Label", "True positives", "False negatives", "False positives", "True negatives"]
    return card("Confusion matrix of each label", table(head, rows, "numbers by-class"), id="confusion")


def _class_scores(classes: Mapping[Any, Mapping[str, float]], total: int) -> Markup:
    rows = [
        [
            inline_name(label),
            *(f"{row[key]:.1%}" for key in ("precision", "recall")),
            (f"{row['f1']:.1%}", bar(row["f1"], "for")),
            f"{row['support']:,}",
        ]
        for label, row in classes.items()
    ]
    title = "Classes" if len(rows) == total else f"The commonest of {total:,} classes"
    return card(title, table(["Class", "Precision", "Recall", "F1", "Texts"], rows, "numbers by-class"), id="classes")


def scores_page(
    title: str,
    subtitle: str,
    *,
    history: Sequence[Mapping[str, float]],
    kept_epoch: int,
    scores: Mapping[str, Any] | None,
    outcomes: Sequence[Outcome],
    multilabel: bool,
) -> str:
    """``scores`` is what a classifier's ``evaluate`` returns. Without it, the page has only the curves."""
    cards = []
    if scores:
        if seen := scores.get("seen_in_training"):
            subtitle += f". Training used {seen:,} of them, so the scores flatter the model on those."
        classes = commonest(scores["classes"]) if multilabel else scores["classes"]
        confusion = None
        if outcomes:
            confusion = _confusion_by_label(outcomes, classes) if multilabel else _confusion_matrix(outcomes)
        side_by_side = "columns wide" if len(scores["classes"]) <= 10 else None
        tables = tag("div", confusion, _class_scores(classes, len(scores["classes"])), class_=side_by_side)
        mistakes = mistakes_card(outcomes) if outcomes else None
        cards = [_headlines(scores), tables, _coverage(scores), mistakes]
    main = tag("main", cards, _learning_curves(history, kept_epoch))
    heading = tag("header", tag("p", "textssl report", class_="kicker"), tag("h1", inline_name(title)), note(subtitle))
    return page(f"{title}: a report", heading, main, style="scores.css")
