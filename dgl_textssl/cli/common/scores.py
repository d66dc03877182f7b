"""A classifier's scores, laid out for reading."""

from typing import Any

from .terminal import format_table

WIDE_INTERVAL = 0.08
_SHARES = {
    "accuracy": "Accuracy",
    "graph_accuracy": "Accuracy of the graph model alone",
    "macro_f1": "Macro F1",
    "micro_f1": "Micro F1",
    "calibration_error": "Calibration error",
}


def format_interval(scores: dict[str, Any]) -> str:
    return "{:.1%} to {:.1%}".format(*scores["accuracy_interval"])


def too_few_to_decide(scores: dict[str, Any]) -> str | None:
    """A warning, if the accuracy's interval is too wide to choose between models by it."""
    low, high = scores.get("accuracy_interval", (0, 0))
    if high - low <= WIDE_INTERVAL:
        return None
    return f"The sample is small (n = {scores['documents']:,}), so the true accuracy may be {format_interval(scores)}."


def format_scores(scores: dict[str, Any]) -> str:
    """The table of classes and then the totals, from what a classifier's ``evaluate`` returns."""
    classes = [
        [label, *(f"{100 * row[key]:.1f}" for key in ("precision", "recall", "f1")), f"{int(row['support']):,}"]
        for label, row in scores.get("classes", {}).items()
    ]
    totals = [[title, f"{scores[key]:.2%}"] for key, title in _SHARES.items() if scores.get(key) is not None]
    if "accuracy_interval" in scores:
        totals.insert(1, ["Its 95% interval", format_interval(scores)])
    if "documents" in scores:
        totals.insert(0, ["Documents", f"{scores['documents']:,}"])
    tables = [[["Class", "Precision", "Recall", "F1", "Texts"], *classes]] if classes else []
    return "\n\n".join(map(format_table, [*tables, totals]))


def format_coverage(levels: list[dict[str, float]]) -> str:
    """What each value of ``predict --min-confidence`` would do."""
    rows = [[f"{x['min_confidence']:g}", f"{x['answered']:.1%}", f"{x['accuracy']:.2%}"] for x in levels]
    return format_table([["--min-confidence", "Answered", "Accuracy of the answers"], *rows])
