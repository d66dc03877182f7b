"""Print the tables of the docs and the README from bench/results, and write them into those pages."""

import argparse
import contextlib
import io
import re
from collections.abc import Callable
from typing import Any

from . import commands, job, layer, measure, predict, records, topk, topk_approximate, topk_knn
from .__main__ import main as bench
from .op import report as op_report
from .op import run as op
from .op.workloads import REAL
from .step import report as step_report
from .tables import markdown, times

PAGES = ("README.md", "docs/performance.md", "docs/accuracy.md", "docs/layer.md")
BLOCK = re.compile(r"(<!-- from bench/results: ([^\n]+) -->\n).*?(<!-- end -->)", re.S)
# Without 1 x 10,000, where the dense rivals take minutes and the fallback is the one to beat.
WORKLOADS = ("64 x 64", "64 x 200", "8 x 1,000", "1 x 100,000", *REAL)
OTHERS = ("fallback", *op_report.RIVALS)


def _op_table(record: dict[str, Any]) -> str:
    replayed = any("kernel captured" in row for row in record["workloads"].values())
    return "\n\n".join(op_report.comparison(record, "both", each) for each in ([True, False] if replayed else [False]))


# By the first word of a record's name.
TABLES: dict[str, Callable[[dict[str, Any]], str]] = {
    "op": _op_table,
    "topk": topk.tables,
    "knn": topk_knn.table,
    "approximate": topk_approximate.table,
    "layer": layer.table,
    "step": step_report.table,
    "predict": predict.table,
    "run": job.run_table,
    "commands": commands.table,
    "scale": job.scale_table,
}


def _card(record: dict[str, Any]) -> str:
    return " ".join(record["hardware"].split()[:2]).rstrip(",")


def _headline() -> str:
    gpu, cpu, rows = records.read("op-cuda"), records.read("op"), []
    for title, record, ours, others in [
        (f"{_card(gpu)}, captured", gpu, "kernel captured", (*OTHERS, *op_report.REPLAYED_RIVALS)),
        ("The same, eager", gpu, "kernel", OTHERS),
        ("Two CPU cores", cpu, "kernel", OTHERS),
    ]:
        ratios = {label: op_report.speed_up(row, others, ours=ours) for label, row in record["workloads"].items()}
        if missing := [real for real in REAL if real not in ratios]:
            raise SystemExit(f"The record for {title} lacks {', '.join(missing)}. Measure it with those corpora.")
        worst = min(ratios, key=ratios.__getitem__)
        rows.append([title, *(times(ratios[real]) for real in REAL), f"{times(ratios[worst])} ({worst})"])
    return markdown(["Speed-up over the strongest rival", *REAL, "Worst of all workloads"], rows)


def _knn_headline() -> str:
    gpu, rows = records.read("knn-cuda"), []
    for title, record in (_card(gpu), gpu), ("Two CPU cores", records.read("knn")):
        ratios = {}
        for task, row in record["tasks"].items():
            medians = {
                name: each["median"] for name, each in row.items() if "median" in each and name != topk_knn.DENSE
            }
            ours = medians.pop(topk_knn.OURS)
            if task.startswith("`knn"):
                ratios[task.partition(", ")[2]] = min(medians.values()) / ours
        ends = [extreme(ratios, key=ratios.__getitem__) for extreme in (max, min)]
        leads = f"{sum(ratio > 1 for ratio in ratios.values())} of {len(ratios)}"
        rows.append([title, leads, *(f"{times(ratios[task])} ({task})" for task in ends)])
    return markdown(["Speed-up over the strongest rival", "Shapes where we lead", "Best", "Worst"], rows)


def _shown(command: str) -> str:
    """A command that trains, and the tables that it prints from its recorded runs."""
    with contextlib.redirect_stdout(io.StringIO()) as tables, contextlib.redirect_stderr(io.StringIO()):
        bench([*command.split()[3:], "--show"])
    return f"`{command}`\n\n{tables.getvalue().strip()}"


def block(name: str) -> str:
    """What a page holds for one record: its table, then its machine, its commit and any other method than today's."""
    if name.startswith("python -m bench "):
        return _shown(name)
    if name == "headline":
        return _headline()
    if name == "knn-headline":
        return _knn_headline()
    if not (records.RESULTS / f"{name}.json").exists():
        return "*There is no record of this benchmark.*"
    record = records.read(name)
    caption = f"{record['hardware']}; commit {record['commit']}. {record.get('method', '')}".strip()
    return f"{TABLES[name.split('-')[0]](record)}\n\n*{caption}*"


def refreshed(text: str) -> str:
    return BLOCK.sub(lambda found: f"{found[1]}{block(found[2])}\n{found[3]}", text)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench page", description=__doc__)
    parser.add_argument(
        "--measure", nargs="+", choices=TABLES, default=[], help="first make these records again, on a GPU if any"
    )
    for name in parser.parse_args(arguments).measure:
        if name == "op":
            device = measure.default_device()
            workloads = WORKLOADS + ("8 x 4,000",) * (device.type == "cuda")
            op.main(["--passes", "both", "--json", str(records.default_path("op", device)), "--workloads", *workloads])
        else:
            bench(["job", name] if name in ("run", "scale") else [name])
    for page in PAGES:
        path = records.ROOT / page
        text = refreshed(path.read_text(encoding="utf-8"))
        path.write_text(text, encoding="utf-8")
        print(f"\n# {page}\n", *(found[0] + "\n" for found in BLOCK.finditer(text)), sep="\n")
