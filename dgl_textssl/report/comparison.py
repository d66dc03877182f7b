"""Two models on the same texts, as the terminal and the report show them. ``against`` is ``evaluate``'s key."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from .markup import card, inline_name, table, tag

_LABELS = ("label", "was", "now")
_CHANGES = 10  # how many fixed answers are shown, and how many broken ones


def comparison_tables(against: Mapping[str, Any]) -> Iterator[list[list[Any]]]:
    """The fixed answers, the broken ones, and the classes by their change in F1. Each table begins with its head."""
    for kind, changes in against["changes"].items():
        rows = [[x["text"], x["row"], *(", ".join(map(repr, x[key])) for key in _LABELS)] for x in changes[:_CHANGES]]
        yield [[f"{kind.capitalize()}: {len(changes):,}", "Row", "Label", "Was", "Now"], *rows]
    rows = []
    for label, row in sorted(against["classes"].items(), key=lambda item: item[1]["difference"]):
        figures = [f"{100 * row[side]['f1']:.1f}" if row[side] else "no class" for side in ("was", "now")]
        rows.append([label, f"{row['support']:,}", *figures, f"{100 * row['difference']:+.1f}"])
    if len(rows) > 3 * _CHANGES:
        rows[2 * _CHANGES : -_CHANGES] = [["... --json lists all", "", "", "", ""]]
    yield [["Class", "Texts", "F1 was", "F1 now", "Difference"], *rows]


def verdicts(against: Mapping[str, Any], model: str, other: str) -> Iterator[str]:
    findings = {f"{'Micro F1' if against['measure'] == 'micro_f1' else 'Accuracy'} against {other}": against}
    if shared := against["shared"]:
        findings[f"On the {shared['documents']:,} texts of the classes that both models know"] = shared
    for title, found in findings.items():
        low, high = found["interval"]
        better = f"{model if low > 0 else other} is better" if low * high > 0 else "These texts cannot tell them apart"
        interval = f"a 95% interval of {100 * low:+.2f} to {100 * high:+.2f}"
        yield f"{title}: {100 * found['difference']:+.2f} points, with {interval}. {better}."


def comparison_card(against: Mapping[str, Any]) -> Markup:
    findings = [tag("p", tag("b", line)) for line in verdicts(against, "This model", against["name"])]
    legend = tag("p", "“Was” is the other model, ", inline_name(against["name"]), ". “Now” is this one.")
    tables = [
        table(head, ([inline_name(cell, 240) for cell in row] for row in rows), "numbers by-class")
        for head, *rows in comparison_tables(against)
    ]
    return card("Comparison", findings, legend, tables, id="against")
