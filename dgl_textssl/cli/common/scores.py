"""A classifier's scores, laid out for reading."""

from typing import Any

from ...report.scores import headlines, level_rows, shown_classes
from .terminal import format_table

WIDE_INTERVAL = 0.08


def too_few_to_decide(scores: dict[str, Any]) -> str | None:
    """A warning, if the main score's interval is too wide to choose between models by it."""
    key = "micro_f1" if "cut_offs" in scores else "accuracy"
    low, high = scores.get(f"{key}_interval", (0, 0))
    if high - low <= WIDE_INTERVAL:
        return None
    name = key.replace("_f1", " F1")
    return f"The sample is small (n = {scores['documents']:,}), so the true {name} may be {low:.1%} to {high:.1%}."


def format_scores(scores: dict[str, Any]) -> str:
    """The table of classes and then the totals, from what a classifier's ``evaluate`` returns."""
    classes = [
        [label, *(f"{100 * row[key]:.1f}" for key in ("precision", "recall", "f1")), f"{int(row['support']):,}"]
        for label, row in shown_classes(scores).items()
    ]
    table = format_table([["Class", "Precision", "Recall", "F1", "Texts"], *classes])
    if len(classes) < len(scores["classes"]):
        table += f"\nThese are the commonest of {len(scores['classes']):,} classes; --json lists all."
    totals = [["Documents", f"{scores['documents']:,}"]]
    for title, value, interval in headlines(scores):
        totals.append([title, value])
        if interval:
            totals.append(["Its 95% interval", interval])
    return f"{table}\n\n{format_table(totals)}"


def format_levels(scores: dict[str, Any]) -> str:
    """What each value of ``predict --min-confidence`` would do, or with several labels, of ``--cut-off``."""
    if "cut_offs" in scores:
        return format_table([["--cut-off", "Answered", "Precision", "Recall"], *level_rows(scores)])
    return format_table([["--min-confidence", "Answered", "Accuracy of the answers"], *level_rows(scores)])
