"""`python -m bench knn`: check and time the exact search on point clouds, and from few queries to many keys."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgl_textssl.ops import knn, knn_graph, select_topk

from . import measure, records
from .tables import figure, markdown, times
from .topk_knn_rivals import RIVALS, Task

OURS = "Ours"
TREES = ("torch_cluster", "DGL k-d tree", "SciPy k-d tree")


def _normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def tasks(shrink: int = 1) -> dict[str, tuple[Task, list[str]]]:
    """Each with the rivals that can do it. Where one kind of rival takes seconds, the other kind is the one to beat."""
    queries, keys = _normal(1, 1000 // shrink, 64), _normal(1, 30_000 // shrink, 64, seed=1)
    dense = ["matmul + topk", "FAISS"]
    return {
        "`knn_graph`, 16 x 1,024, d = 3, k = 20": (Task(_normal(16, 1024 // shrink, 3), None, 20), [*RIVALS]),
        "`knn_graph`, 16 x 1,024, d = 64, k = 20": (Task(_normal(16, 1024 // shrink, 64), None, 20), [*RIVALS]),
        "`knn_graph`, 1 x 100,000, d = 3, k = 20": (Task(_normal(1, 100_000 // shrink, 3), None, 20), [*TREES]),
        "`knn`, 1,000 x 30,000, d = 64, k = 8": (Task(keys, queries, 8), dense),
        "`select_topk`, the same by dot product": (Task(keys, queries, 8, dot=True), dense),
    }


def ours(task: Task) -> Tensor:
    (clouds, size), keys = task.keys.shape[:2], task.keys.flatten(0, 1)
    if task.queries is None:
        return knn_graph(keys, task.k, task.batch if clouds > 1 else None)[0].view(-1, task.k)
    queries = task.queries[0]
    if task.dot:
        return select_topk(queries, keys, [0, len(queries)], task.k, key_ptr=[0, size]).index
    return knn(keys, queries, task.k)[1].view(-1, task.k)


def check(name: str, task: Task, index: Tensor) -> None:
    """About 200 rows must have float64's neighbours, up to rounding and in any order."""
    keys, queries = task.keys.double(), task.rows.double()
    rows = torch.arange(0, queries.shape[1], max(len(index) // 200, 1))
    far = -queries[:, rows] @ keys.mT if task.dot else torch.cdist(queries[:, rows], keys)
    if task.queries is None:
        far[:, torch.arange(len(rows)), rows] = torch.inf
    local = index.view(len(keys), -1, task.k)[:, rows] - keys.shape[1] * torch.arange(len(keys))[:, None, None]
    wanted = far.topk(task.k, largest=False).values
    if not torch.allclose(far.gather(2, local).sort().values, wanted, rtol=0, atol=1e-4):
        sys.exit(f"{name} finds the wrong neighbours.")


def trial(task: Task, rivals: list[str], seconds: float) -> dict[str, Any]:
    row: dict[str, Any] = {}
    works = {}
    for name in OURS, *rivals:
        work = partial(RIVALS.get(name, ours), task)
        try:
            check(name, task, work())
            works[name] = work
        except measure.obstacles() as obstacle:
            row[name] = measure.skipped(obstacle)
    return {**measure.time_calls(works, torch.device("cpu"), seconds), **row}


def table(record: dict[str, Any]) -> str:
    names, rows, skipped = [OURS, *RIVALS], [], set()
    for title, row in record["tasks"].items():
        medians = {name: each["median"] for name, each in row.items() if "median" in each}
        rival = min((medians[name] for name in medians if name != OURS), default=None)
        rows.append(
            [title, *(figure(medians.get(name), 1e3) for name in names), times(rival and rival / medians[OURS])]
        )
        skipped |= {f"{name} is skipped: {each['skipped']}." for name, each in row.items() if "skipped" in each}
    return "\n\n".join([markdown(["Exact search, ms", *names, "Over the fastest other"], rows), *sorted(skipped)])


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench knn", description=__doc__)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS), help="none: only ours")
    parser.add_argument("--json", type=Path, help="default, for a full run: bench/results/knn.json")
    options, cpu = parser.parse_args(arguments), torch.device("cpu")
    record: dict[str, Any] = {**records.origin(cpu), "tasks": {}}
    for title, (task, able) in tasks().items():
        print(f"Timing {title} ...", file=sys.stderr)
        record["tasks"][title] = trial(task, [name for name in able if name in options.rivals], seconds=0.5)
    if options.json or options.rivals == list(RIVALS):
        records.write(options.json or records.default_path("knn", cpu), record)
    print(record["hardware"], table(record), sep="\n\n")
