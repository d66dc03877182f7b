"""Results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Each row as soon as it is known. The first is the head."""
    for number, row in enumerate(rows):
        print("| " + " | ".join(row) + " |" + ("\n" + "|---" * len(row) + "|") * (number == 0), flush=True)
    print()


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of figures: every column but the first is aligned right."""
    lines = [head, ["---"] + ["---:"] * (len(head) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float | None, scale: float = 1) -> str:
    """About three digits."""
    if value is None:
        return "-"
    value *= scale
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 3 else 2}f}x"


TIMING_HEAD = ("Median", "Quartiles", "Host", "Device", "Calls")


def timing_cells(timing: Mapping[str, Any]) -> list[str]:
    """The cells under ``TIMING_HEAD``, in milliseconds."""
    median, low, high, host, device = (figure(timing[key], 1e3) for key in ("median", "low", "high", "host", "device"))
    return [median, f"{low} to {high}", host, device, str(timing["calls"])]


def percent(runs: Iterable[Mapping[str, float] | None], name: str, digits: int) -> str:
    """A figure's mean and standard deviation over the runs that have it."""
    values = 100 * np.array([run[name] for run in runs if run and name in run])
    if len(values) < 2:
        return f"{values[0]:.{digits}f}" if len(values) else "-"
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1):.{digits}f}"
