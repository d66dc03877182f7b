"""The report on a model: its scores, confusion matrix, coverage, mistakes and learning curves."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product, starmap
from typing import Any

from markupsafe import Markup

from .comparison import comparison_card
from .markup import NOT_CALIBRATED, bar, card, distinct_names, inline_name, note, page, table, tag, truncate
from .mistakes import Outcome, mistakes_card
from .plots import Axis, Point, line_plot

MAX_CLASSES = 30  # in the confusion matrix, and in every table of a multi-label model
_MAX_PAIRS = 15  # in the list that replaces a matrix too wide for the screen
_HEADER_LENGTH = 24  # of a class's name in the matrix
_TITLES = {
    "micro_f1": "Micro F1",
    **{f"precision_at_{k}": f"Precision at {k}" for k in (1, 3, 5)},
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "graph_accuracy": "Graph model alone",
    "calibration_error": "Calibration error",
}
_SEVERAL_LABELS = {"accuracy": "Exact matches", "calibration_error": "Calibration error of top labels"}


def headlines(scores: Mapping[str, Any]) -> list[tuple[str, str, str | None]]:
    """The title, the value and any 95% interval of each score to show, the main one first.

    With one label a text, micro F1 is the accuracy. With several, the graph model's exact matches would mislead.
    """
    titles, hidden = (_TITLES | _SEVERAL_LABELS, "graph_accuracy") if "cut_offs" in scores else (_TITLES, "micro_f1")
    ends: dict[str, Any] = {key: scores.get(f"{key}_interval") for key in titles if key in scores and key != hidden}
    return [(titles[key], f"{scores[key]:.2%}", ends[key] and "{:.1%} to {:.1%}".format(*ends[key])) for key in ends]


def shown_classes(scores: Mapping[str, Any]) -> dict[Any, Mapping[str, float]]:
    """All classes, or with several labels a text, the commonest."""
    commonest = sorted(scores["classes"].items(), key=lambda item: -item[1]["support"])[:MAX_CLASSES]
    return dict(commonest) if "cut_offs" in scores else scores["classes"]


def level_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """The figures for each minimum confidence that answers a text, or with several labels, for each cut-off."""
    levels = [level.values() for level in scores.get("cut_offs", scores.get("coverage", ())) if level["answered"]]
    return [[f"{least:g}", *(f"{share:.1%}" for share in shares)] for least, *shares in levels]


def _headline(title: str, value: str, interval: str | None) -> Markup:
    return card(title, tag("b", value), interval and note("95% interval: ", tag("bdi", interval)))


def _rivals(scores: Mapping[str, Any]) -> Markup:
    ranked = sorted([("This model", scores), *scores["rivals"].items()], key=lambda row: -row[1]["micro_f1"])
    rows = [[name, f"{own['micro_f1']:.2%}", f"{own['macro_f1']:.2%}"] for name, own in ranked]
    head = ["Model", headlines(scores)[0][0], "Macro F1"]
    return card("Simple rivals, on the same texts", table(head, rows, "numbers"), id="rivals")


def _learning_curves(record: Any) -> Markup | None:
    def plot(axis: Axis, factor: float, **keys: str) -> Markup | None:
        series = {}
        for part, key in keys.items():
            values = enumerate((factor * row.get(key, math.nan) for row in record.history), 1)
            series[part] = [Point(i, value, f"Epoch {i}, {part}: {value:.4g}{axis.unit}") for i, value in values]
        return line_plot(series, Axis("epoch", min_step=1), axis, (record.best_epoch, "kept"))

    loss = plot(Axis("Loss"), 1, training="loss", validation="val_loss")
    plots = tag("div", loss, plot(Axis("Accuracy", "%"), 100, validation="val_accuracy"), class_="columns")
    caption = note(
        "These curves were recorded when the model was trained, on the training and validation texts of that run. "
        "They show the graph model alone. The training loss is measured with dropout on."
    )
    return card("Learning curves from training", plots, caption, id="curves") if loss else None


def _coverage(scores: Mapping[str, Any]) -> Markup | None:
    if not (rows := level_rows(scores)):
        return None
    if "cut_offs" in scores:
        cut_offs = table(["Cut-off", "Answered", "Precision", "Recall"], rows, "numbers")
        return card("What predict --cut-off gives", cut_offs, id="coverage")
    points = [
        Point(100 * x["answered"], 100 * x["accuracy"], "Confidence {} or more: {} answered, {} right".format(*row))
        for x, row in zip(scores["coverage"], rows, strict=False)
    ]
    plot = line_plot({"": points}, Axis("share of texts answered", "%", 0.1), Axis("Accuracy", "%", 0.1))
    columns = tag("div", plot, table(["Minimum confidence", "Answered", "Accuracy"], rows, "numbers"), class_="columns")
    caption = note(
        tag("code", "textssl predict --min-confidence P"),
        " answers only the texts whose confidence is at least P. Accuracy is measured on those texts.",
    )
    return card("Accuracy against the share of texts answered", columns, caption, id="coverage")


def _confused_pairs(errors: Counter[tuple[Any, Any]], names: Mapping[Any, Markup]) -> Markup:
    items = [
        tag("li", tag("b", f"{count:,}"), tag("span", names[true], " → ", names[predicted]))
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
    labels = [label for label, _ in class_errors.most_common(MAX_CLASSES)]
    labels.sort(key=lambda label: (isinstance(label, str), label))
    names = distinct_names(class_errors, _HEADER_LENGTH)

    def cell(true: Any, predicted: Any) -> Markup:
        count = counts[true, predicted]
        if not count:
            return tag("td")
        title = f"{count:,} of {support[true]:,} {truncate(true, 80)}, predicted as {truncate(predicted, 80)}"
        style = f"--share:{(count / support[true]) ** 0.5:.2f}"
        return tag("td", count, class_="right" if true == predicted else "wrong", style=style, title=title)

    head = tag("tr", tag("td"), (tag("th", tag("span", names[label]), scope="col") for label in labels))
    rows = [tag("tr", tag("th", names[true], scope="row"), (cell(true, b) for b in labels)) for true in labels]
    caption = "A row is a true label and a column a predicted one. Shading is the share of the row."
    if len(labels) < len(class_errors):
        caption += f" These are the {len(labels)} most confused of {len(class_errors):,} classes."
    grid = tag("table", tag("thead", head), tag("tbody", rows), style=f"--columns:{len(labels)}")
    matrix = tag("div", tag("div", grid, class_="scroll"), note(caption), id="matrix")
    # The matrix needs about 8 pixels for each character of its row headers and of its widest counts.
    digits = [max(2, *(len(str(counts[true, predicted])) for true in labels)) for predicted in labels]
    width = 8 * (max(len(names[label].striptags()) for label in labels) + sum(digits) + len(labels))
    switch = Markup("@container (width < %dpx) { #matrix { display: none } #pairs { display: block } }") % width
    pairs = _confused_pairs(errors, distinct_names(class_errors))
    return card("Confusion matrix", tag("style", switch), pairs, matrix, id="confusion")


def _confusion_by_label(outcomes: Sequence[Outcome], labels: Iterable[Any]) -> Markup:
    rows = []
    for label, name in distinct_names(labels).items():
        counts = Counter((label in outcome.true, label in outcome.predicted) for outcome in outcomes)
        rows.append([name, *(f"{counts[case]:,}" for case in product((True, False), (True, False)))])
    head = ["Label", "True positives", "False negatives", "False positives", "True negatives"]
    return card("Confusion matrix of each label", table(head, rows, "numbers by-class"), id="confusion")


def _classes(scores: Mapping[str, Any], outcomes: Sequence[Outcome]) -> Markup:
    """The confusion matrix, and each class's scores."""
    classes, total, confusion = shown_classes(scores), len(scores["classes"]), None
    if outcomes:
        confusion = _confusion_by_label(outcomes, classes) if "cut_offs" in scores else _confusion_matrix(outcomes)
    rows = []
    for name, row in zip(distinct_names(classes).values(), classes.values(), strict=True):
        precision, recall, f1 = (f"{row[key]:.1%}" for key in ("precision", "recall", "f1"))
        rows.append([name, precision, recall, (f1, bar(row["f1"], "for")), f"{row['support']:,}"])
    title = "Classes" if len(rows) == total else f"The commonest of {total:,} classes"
    grid = table(["Class", "Precision", "Recall", "F1", "Texts"], rows, "numbers by-class")
    return tag("div", confusion, card(title, grid, id="classes"), class_="columns wide" if total <= 10 else None)


def scores_page(
    title: str, subtitle: str, record: Any, scores: Mapping[str, Any] | None, outcomes: Sequence[Outcome]
) -> str:
    """``record`` is the model's record of training. Without ``scores``, from ``evaluate``, the page has only curves."""
    cards = []
    if scores:
        if seen := scores.get("seen_in_training"):
            subtitle += f". Training used {seen:,} of them, so the scores flatter the model on those."
        rivals = _rivals(scores) if scores.get("rivals") else None
        comparison = comparison_card(scores["against"]) if "against" in scores else None
        figures = tag("div", starmap(_headline, headlines(scores)), class_="headlines")
        cards = [figures, rivals, comparison, _classes(scores, outcomes), _coverage(scores)]
    main = tag("main", cards, mistakes_card(outcomes) if outcomes else None, _learning_curves(record))
    notes = note(subtitle), None if record.validation_scores else note(tag("b", NOT_CALIBRATED))
    heading = tag("header", tag("p", "textssl report", class_="kicker"), tag("h1", inline_name(title)), notes)
    return page(f"{title}: a report", heading, main, style="scores.css")
