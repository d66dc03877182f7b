"""`python -m bench knn`: check and time the exact search on point clouds, and from few queries to many keys."""

import argparse
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgl_textssl.ops import knn, knn_graph, nearest, select_topk

from . import measure, records
from .tables import figure, markdown, times
from .topk_knn_rivals import GPU_RIVALS, INEXACT, RIVALS, Task

OURS, DENSE = "Ours", "`nearest`"
TREES = ("torch_cluster", "DGL k-d tree", "SciPy k-d tree")
GPU_SHAPES = (  # clouds, points, features, k
    (32, 1024, 3, 20),
    (32, 1024, 64, 20),
    (32, 2048, 128, 40),
    (512, 50, 64, 16),
    (128, 196, 192, 9),
    (1, 10_000, 64, 8),
    (1, 100_000, 3, 20),
    (1, 100_000, 64, 16),
    (1, 100_000, 384, 10),
)
LEAST_RECALL = 0.9  # of an inexact rival


def _normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def tasks(shrink: int = 1) -> dict[str, tuple[Task, list[str]]]:
    """Each with the rivals that can do it. Where one kind of rival takes seconds, the other kind is the one to beat."""
    queries, keys = _normal(1, 1000 // shrink, 64), _normal(1, 30_000 // shrink, 64, seed=1)
    brute = ["matmul + topk", "FAISS"]
    return {
        "`knn_graph`, 16 x 1,024, d = 3, k = 20": (Task(_normal(16, 1024 // shrink, 3), None, 20), [*RIVALS]),
        "`knn_graph`, 16 x 1,024, d = 64, k = 20": (Task(_normal(16, 1024 // shrink, 64), None, 20), [*RIVALS]),
        "`knn_graph`, 1 x 100,000, d = 3, k = 20": (Task(_normal(1, 100_000 // shrink, 3), None, 20), [*TREES]),
        "`knn`, 1,000 x 30,000, d = 64, k = 8": (Task(keys, queries, 8), brute),
        "`select_topk`, the same by dot product": (Task(keys, queries, 8, dot=True), brute),
    }


def gpu_tasks(device: torch.device, shrink: int = 1) -> dict[str, tuple[Task, list[str]]]:
    """The shapes of DGCNN, ParticleNet and Vision GNN, and single large graphs."""
    found = {}
    for clouds, size, width, k in GPU_SHAPES:
        points = _normal(max(clouds // shrink, 1), max(size // shrink, k + 1), width).to(device)
        found[f"`knn_graph`, {clouds} x {size:,}, d = {width}, k = {k}"] = Task(points, None, k), [*GPU_RIVALS]
    return found


def dense(task: Task) -> Tensor:
    return nearest(task.keys, task.k)[0]


def ours(task: Task) -> Tensor:
    (clouds, size), keys = task.keys.shape[:2], task.keys.flatten(0, 1)
    if task.queries is None:
        return knn_graph(keys, task.k, task.batch if clouds > 1 else None)[0].view(-1, task.k)
    queries = task.queries[0]
    if task.dot:
        return select_topk(queries, keys, [0, len(queries)], task.k, key_ptr=[0, size]).index
    return knn(keys, queries, task.k)[1].view(-1, task.k)


def check(name: str, task: Task, index: Tensor) -> float:
    """About 200 rows must have float64's neighbours, up to rounding and in any order. Returns the share found."""
    keys, queries = task.keys.double(), task.rows.double()
    clouds, size = queries.shape[:2]
    rows = torch.arange(0, size, max(clouds * size // 200, 1), device=keys.device)
    far = -queries[:, rows] @ keys.mT if task.dot else torch.cdist(queries[:, rows], keys)
    if task.queries is None:
        far[:, torch.arange(len(rows)), rows] = torch.inf
    first = 0 if index.dim() == 3 else keys.shape[1] * torch.arange(clouds, device=keys.device)[:, None, None]
    found = far.gather(2, index.view(clouds, size, task.k)[:, rows].long() - first).sort().values
    wanted = far.topk(task.k, largest=False).values
    recall = float((found <= wanted[..., -1:]).double().mean())
    if not (recall >= LEAST_RECALL if name in INEXACT else torch.allclose(found, wanted, rtol=0, atol=1e-4)):
        sys.exit(f"{name} finds the wrong neighbours.")
    return recall


def trial(task: Task, others: Mapping[str, Callable[[Task], Tensor]], seconds: float) -> dict[str, Any]:
    row: dict[str, Any] = {}
    works, recall, device = {}, {}, task.keys.device
    for name, search in {OURS: ours, **others}.items():
        try:
            recall[name] = check(name, task, search(task))
            works[name] = partial(search, task)
        except measure.obstacles() as obstacle:
            row[name] = measure.skipped(obstacle)
    timings = measure.time_calls(works, device, seconds, slow=0.05 if device.type == "cuda" else 1)
    return {**{name: {**timing, "recall": recall[name]} for name, timing in timings.items()}, **row}


def table(record: dict[str, Any]) -> str:
    names = list(dict.fromkeys(name for row in record["tasks"].values() for name in row))
    rows, remarks, recall = [], set(), []
    for title, row in record["tasks"].items():
        medians = {name: each["median"] for name, each in row.items() if "median" in each}
        rival = min((medians[name] for name in medians if name not in (OURS, DENSE)), default=None)
        leads = [times(rival and rival / medians[name]) for name in (OURS, DENSE) if name in names]
        rows.append([title, *(figure(medians.get(name), 1e3) for name in names), *leads])
        remarks |= {f"{name} is skipped: {each['skipped']}." for name, each in row.items() if "skipped" in each}
        recall += [row[name]["recall"] for name in INEXACT if name in medians]
    if recall:
        remarks.add(f"FlashLib found {min(recall):.1%} to {max(recall):.1%} of the true neighbours.")
    head = ["Exact search, ms", *names, "Over the fastest other", *[f"{DENSE} over it"] * (DENSE in names)]
    return "\n\n".join([markdown(head, rows), *sorted(remarks)])


def _compile_side_by_side(searches: list[partial[Tensor]]) -> None:
    """Triton takes seconds for each shape. An error is left for the trial, which meets it again."""
    with ThreadPoolExecutor() as pool:
        for search in searches:
            pool.submit(search)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench knn", description=__doc__)
    parser.add_argument("--device", type=torch.device, default=measure.default_device(), help="default: a GPU if any")
    parser.add_argument("--rivals", nargs="*", choices=[*RIVALS | GPU_RIVALS], help="default: all; none: only ours")
    parser.add_argument("--json", type=Path, help="default, for a full run: bench/results/knn.json or knn-cuda.json")
    options = parser.parse_args(arguments)
    device = measure.use(options.device)
    on_gpu = device.type == "cuda"
    all_tasks, rivals = (gpu_tasks(device), GPU_RIVALS) if on_gpu else (tasks(), RIVALS)
    chosen = rivals if options.rivals is None else options.rivals
    if unable := set(chosen) - set(rivals):
        parser.error(f"{' and '.join(sorted(unable))} cannot run on {device.type}; choose among {', '.join(rivals)}")
    _compile_side_by_side(
        [partial(rivals[name], task) for task, _ in all_tasks.values() for name in INEXACT if name in chosen]
    )
    record: dict[str, Any] = {**records.origin(device), "tasks": {}}
    for title, (task, able) in all_tasks.items():
        print(f"Timing {title} ...", file=sys.stderr)
        others = ({DENSE: dense} if on_gpu else {}) | {name: rivals[name] for name in able if name in chosen}
        record["tasks"][title] = trial(task, others, seconds=0.05 if on_gpu else 0.5)
    if options.json or options.rivals is None:
        records.write(options.json or records.default_path("knn", device), record)
    print(record["hardware"], table(record), sep="\n\n")
