"""The results as Markdown tables, each target met or missed, and as a plot."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..tables import TIMING_HEAD, figure, markdown, times, timing_cells
from .workloads import SHAPES

Row = dict[str, Any]

RIVALS = ("padded", "compiled", "dgl")
REPLAYED_RIVALS = ("padded captured", "compiled captured", "compiled reduce-overhead")
NAMES = {
    "kernel": "Fused kernel",
    "fallback": "Our fallback",
    "padded": "Padded PyTorch",
    "compiled": "torch.compile",
    "dgl": "Stock DGL",
    "kernel captured": "Fused kernel, captured",
    "padded captured": "Padded PyTorch, captured",
    "compiled captured": "torch.compile, captured",
    "compiled reduce-overhead": "torch.compile, reduce-overhead",
}
PASSES = {"forward": "Forward", "both": "Forward + backward"}
THREADS_ON = "64 x 200"

# Our contender, some others, and the least speed-up over the fastest of them for each workload or for all (None).
SPEED_UPS: dict[str, list[tuple[str, tuple[str, ...], dict[str | None, float]]]] = {
    "cpu": [
        ("kernel", ("padded", "dgl"), {"64 x 64": 4, "64 x 200": 8, "8 x 1,000": 30, "1 x 10,000": 300}),
        ("kernel", ("compiled",), {None: 1}),
        ("kernel", ("fallback",), {None: 3}),
    ],
    "cuda": [("kernel captured", (*RIVALS, *REPLAYED_RIVALS), {"64 x 200": 3, "8 x 4,000": 10})],
}


def speed_up(row: Row, others: Sequence[str], which: str = "both", ours: str = "kernel") -> float | None:
    """Of ``ours`` over the fastest of ``others``."""
    seconds = [row[name][which] for name in others if which in row.get(name, {})]
    return min(seconds) / row[ours][which] if seconds and which in row.get(ours, {}) else None


def _present(results: dict[str, Any], names: Sequence[str], field: str) -> list[str]:
    """Those of ``names`` that have ``field`` for some workload."""
    rows = results["workloads"].values()
    return [name for name in names if any(row.get(name, {}).get(field) is not None for row in rows)]


def comparison(results: dict[str, Any], which: str = "both", replayed: bool = False) -> str:
    """One pass in milliseconds, with the kernel's speed-up over the fastest of all the other contenders."""
    eager = ("fallback", *RIVALS)
    ours, shown, others = ("kernel", eager, eager)
    if replayed:
        ours, shown, others = "kernel captured", REPLAYED_RIVALS, (*eager, *REPLAYED_RIVALS)
    names = _present(results, (ours, *shown), which)
    last = "Speed-up" if len(_present(results, others, which)) == 1 else "Over the fastest other"
    rows = [
        [
            label,
            *(figure(row.get(name, {}).get(which), 1e3) for name in names),
            times(speed_up(row, others, which, ours)),
        ]
        for label, row in results["workloads"].items()
    ]
    return markdown([f"{PASSES[which]}, ms", *(NAMES[name] for name in names), last], rows)


def _targets(results: dict[str, Any], passes: list[str]) -> Iterator[list[str]]:
    def verdict(target: str, ratios: list[float], met: bool) -> list[str]:
        return [target, *map(times, ratios), "met" if met else "MISSED"]

    rows = results["workloads"]
    for ours, others, floors in SPEED_UPS[results["device"]]:
        against = " or ".join(NAMES[name] for name in others) if len(others) < 3 else "any rival, both captured"
        for workload, floor in floors.items():
            chosen = [row for name, row in rows.items() if workload in (None, name)]
            ratios = [[ratio for row in chosen if (ratio := speed_up(row, others, which, ours))] for which in passes]
            if all(ratios):
                least = [min(each) for each in ratios]
                yield verdict(f"{workload or 'Every row'}: at least {floor}x {against}", least, min(least) >= floor)
    if results["device"] != "cpu":
        return
    for name in "1 x 100,000", "1 x 100,000, one group":
        if name in rows and "1 x 10,000" in rows:
            growth = [rows[name]["kernel"][which] / rows["1 x 10,000"]["kernel"][which] for which in passes]
            yield verdict(f"{name}: at most 20x the time of 1 x 10,000", growth, max(growth) <= 20)
        if name in rows and (peak := rows[name]["kernel"]["bytes"]) is not None:
            cells = [""] * (len(passes) - 1) + [f"{figure(peak, 1e-6)} MB"]
            yield [f"{name}: under 100 MB", *cells, "met" if peak < 1e8 else "MISSED"]
    if gain := list(results.get("thread_gain", {}).values()):
        yield verdict(f"{THREADS_ON}: two threads at least 1.6x one", gain, min(gain) >= 1.6)


def tables(results: dict[str, Any]) -> str:
    rows, passes = results["workloads"], [which for which in PASSES if _present(results, ["kernel"], which)]
    parts = [f"Hardware: {results['hardware']}. Workloads are graphs x nodes, or a batch of real documents."]
    timings = [
        [f"{label}, {NAMES[name]}, {PASSES[which].lower()}", *timing_cells(timing)]
        for label, row in rows.items()
        for name in NAMES
        for which, timing in row.get(name, {}).get("timings", {}).items()
    ]
    parts.append(markdown(["Every timing, ms", *TIMING_HEAD], timings))
    if weighed := _present(results, list(NAMES), "bytes"):
        memory = [[label, *(figure(row[name].get("bytes"), 1e-6) for name in weighed)] for label, row in rows.items()]
        parts.append(markdown(["Peak MB beyond the inputs", *(NAMES[name] for name in weighed)], memory))
    parts += [comparison(results, which) for which in passes]
    parts += [comparison(results, which, True) for which in passes if _present(results, ["kernel captured"], which)]
    skipped: dict[tuple[str, str], list[str]] = {}
    for label, row in rows.items():
        for name in NAMES:
            if reason := row.get(name, {}).get("skipped"):
                skipped.setdefault((label, reason), []).append(NAMES[name])
    if skipped:
        lines = [f"- Not run on {label}: {'; '.join(who)} ({why})." for (label, why), who in skipped.items()]
        parts.append("\n".join(lines))
    if passes and (targets := list(_targets(results, passes))):
        parts.append(markdown(["Target", *(PASSES[which] for which in passes), ""], targets))
    return "\n\n".join(parts)


def plot(results: dict[str, Any], path: Path) -> None:
    """Throughput and peak memory of forward + backward against graph size, on the synthetic shapes."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print('No plot is drawn without matplotlib: pip install -e ".[bench]"', file=sys.stderr)
        return
    rows = {name: row for name, row in results["workloads"].items() if name in SHAPES}
    drawing = Figure(figsize=(11, 4.2), layout="constrained")
    speed, memory = drawing.subplots(1, 2)
    for (name, label), marker in zip(NAMES.items(), "osD^vPX*<", strict=True):
        style = {"label": label, "marker": marker, "linewidth": 3 if name.startswith("kernel") else 1.3}
        timed = [row for row in rows.values() if "both" in row.get(name, {})]
        if not timed:
            continue
        speed.plot([row["largest"] for row in timed], [row["nodes"] / row[name]["both"] for row in timed], **style)
        weighed = [row for row in timed if row[name]["bytes"]]
        memory.plot([row["largest"] for row in weighed], [row[name]["bytes"] / 1e6 for row in weighed], **style)
    for axes, title in (speed, "Nodes a second (higher is better)"), (memory, "Peak MB (lower is better)"):
        axes.set(xscale="log", yscale="log", title=title, xlabel="graphs x nodes a graph")
        axes.set_xticks([row["largest"] for row in rows.values()], list(rows), fontsize=7)
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    drawing.legend(*speed.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    drawing.suptitle(f"select_edges, forward + backward, on {results['hardware']}")
    path.parent.mkdir(parents=True, exist_ok=True)
    drawing.savefig(path, dpi=130)
