"""A classifier's scores, laid out for reading."""

from collections.abc import Iterator
from typing import Any

from ...data.table import quoted
from ...report.scores import TITLES, commonest, headlines, level_rows
from .terminal import format_table, printable

WIDE_INTERVAL = 0.08
_CHANGES = 10  # fixed answers that are shown, and broken ones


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
        for label, row in (commonest(scores["classes"]) if "cut_offs" in scores else scores["classes"]).items()
    ]
    table = format_table([["Class", "Precision", "Recall", "F1", "Texts"], *classes])
    if len(classes) < len(scores["classes"]):
        table += f"\nThese are the commonest of {len(scores['classes']):,} classes; --json lists all."
    totals = [["Documents", f"{scores['documents']:,}"]]
    for key in headlines(scores):
        totals.append([TITLES[key], f"{scores[key]:.2%}"])
        if f"{key}_interval" in scores:
            totals.append(["Its 95% interval", format_interval(scores)])
    return f"{table}\n\n{format_table(totals)}"


def format_levels(scores: dict[str, Any]) -> str:
    """What each value of ``predict --min-confidence`` would do, or with several labels, of ``--cut-off``."""
    if "cut_offs" in scores:
        return format_table([["--cut-off", "Answered", "Precision", "Recall"], *level_rows(scores["cut_offs"])])
    return format_table([["--min-confidence", "Answered", "Accuracy of the answers"], *level_rows(scores["coverage"])])


def _format_class_changes(classes: dict[str, Any]) -> str:
    """The classes in order of their change in F1, the worst first. Of very many, only those at both ends."""
    rows = []
    for label, row in sorted(classes.items(), key=lambda item: item[1]["difference"]):
        figures = [f"{100 * row[side]['f1']:.1f}" if row[side] else "no class" for side in ("was", "now")]
        rows.append([label, f"{row['support']:,}", *figures, f"{100 * row['difference']:+.1f}"])
    if len(rows) > 3 * _CHANGES:
        rows[2 * _CHANGES : -_CHANGES] = [["... --json lists all", "", "", "", ""]]
    return format_table([["Class", "Texts", "F1 was", "F1 now", "Difference"], *rows])


def comparison_lines(against: dict[str, Any], model: str, other: str) -> Iterator[str]:
    def verdict(title: str, found: dict[str, Any]) -> str:
        low, high = found["interval"]
        better = f"{model if low > 0 else other} is better" if low * high > 0 else "These texts cannot tell them apart"
        return printable(
            f"{title}: {100 * found['difference']:+.2f} points, "
            f"with a 95% interval of {100 * low:+.2f} to {100 * high:+.2f}. {better}."
        )

    for kind, changes in against["changes"].items():
        rows = [[x["text"], x["row"], *(quoted(x[key]) for key in ("label", "was", "now"))] for x in changes[:_CHANGES]]
        yield format_table([[f"{kind.capitalize()}: {len(changes):,}", "Row", "Label", "Was", "Now"], *rows])
    yield _format_class_changes(against["classes"])
    yield verdict(f"{TITLES[against['measure']]} against {other}", against)
    if shared := against["shared"]:
        yield verdict(f"On the {shared['documents']:,} texts of the classes that both models know", shared)
