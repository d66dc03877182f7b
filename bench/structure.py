"""Where learned edges help and where they do not. Finished runs are kept, so the command can be stopped at will."""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from dgl_textssl import EdgeSelector, TextSSLClassifier

from . import records, structure_graphs
from .runs import Ledger, parts
from .tables import percent, print_table

EDGES = ("none", "random", "nearest", "sampler", "top-k")
# For each graph: its file, whether its own edges are used, the seeds that choose a setting, and those of the result.
GRAPHS = {
    "cora-features": ("cora", False, 1, 5),
    "cora": ("cora", True, 1, 3),
    "texas": ("texas", True, 3, 10),
    "wisconsin": ("wisconsin", True, 3, 10),
    "actor": ("actor", True, 1, 3),
    "blogcatalog": ("blogcatalog", True, 1, 2),
}
# Every kind of edges gets the same grid.
GRID = [{"network": name, "weight_decay": decay} for name, decay in product(("joint", "propagate"), (5e-4, 5e-3))]
CORPORA = ("r8", "ohsumed")
SHORT_RUN = {"linear": False, "epochs": 4, "hidden": 64}
TEXT_SETTINGS: dict[str, dict[str, Any]] = {
    "none": {"k": 0, "threshold": 1, "reg_weight": 0},
    "random": {"k": 0, "graph": "random", "reg_weight": 0},
    "nearest": {"k": 4},
    "sampler": {"k": 0},
    "top-k": {"k": 4},
}


def _graph_cell(ledger: Ledger, folder: Path, name: str, edges: str) -> str:
    file, with_edges, tuning, seeds = GRAPHS[name]

    def run(options: dict[str, Any], seeds: range) -> dict[str, float]:
        key = {"data": name, "edges": edges, "seeds": list(seeds), **options}
        arguments = str(folder / f"{file}.npz"), with_edges, edges, options, seeds
        return ledger.recorded(key, structure_graphs.figures, *arguments) or {}

    trials = [run(options, range(tuning)) for options in GRID]
    best = int(np.argmax([sum(trial.get(f"val {seed}", 0) for seed in range(tuning)) for trial in trials]))
    found = trials[best] | run(GRID[best], range(tuning, seeds))
    return percent([{"test": value} for key, value in found.items() if key.startswith("test")], "test", 1)


def _text_figures(data: str, edges: str, seed: int, settings: dict[str, Any]) -> dict[str, float]:
    reset = EdgeSelector.reset_parameters

    def reset_and_freeze(selector: EdgeSelector) -> None:
        reset(selector)
        selector.requires_grad_(False).noise = 0.0

    (train, test), start = parts(data), time.process_time()
    with mock.patch.object(EdgeSelector, "reset_parameters", reset_and_freeze if edges == "nearest" else reset):
        model = TextSSLClassifier(random_state=seed, **settings).fit(*train)
    seconds = time.process_time() - start
    return {"val": (model.validation_scores_ or {})["accuracy"], "test": model.score(*test), "cpu_seconds": seconds}


def _text_cell(ledger: Ledger, data: str, edges: str, seeds: int) -> str:
    settings = SHORT_RUN | TEXT_SETTINGS[edges]
    keys = [{"data": data, "edges": edges, "seed": seed, "settings": settings} for seed in range(seeds)]
    return percent([ledger.recorded(key, _text_figures, data, edges, key["seed"], settings) for key in keys], "test", 1)


def _rows(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    ledger = Ledger(args.results, not args.show)
    yield "Test accuracy, %", *EDGES
    for name in args.data:
        if name in GRAPHS:
            yield name, *(_graph_cell(ledger, args.graphs, name, edges) for edges in EDGES)
        else:
            yield name, *(_text_cell(ledger, name, edges, args.text_seeds) for edges in EDGES)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench structure", description=__doc__)
    add, names = parser.add_argument, [*GRAPHS, *CORPORA]
    add("--data", nargs="+", choices=names, default=names, metavar="NAME", help=f"any of {', '.join(names)}")
    graphs = Path(os.environ.get("TEXTSSL_DATA", ""), "graphs")
    add("--graphs", type=Path, default=graphs, help="a folder of NAME.npz; default: graphs in TEXTSSL_DATA")
    add("--text-seeds", type=int, default=2)
    add("--results", type=Path, default=records.RESULTS / "structure.jsonl")
    add("--show", action="store_true", help="train nothing; show the runs that are recorded")
    args = parser.parse_args(argv)
    for path in (args.graphs / f"{GRAPHS[name][0]}.npz" for name in args.data if name in GRAPHS):
        if not (args.show or path.is_file()):
            parser.error(f"{path} is missing. bench/README.md describes the file; name its folder with --graphs.")
    print_table(_rows(args))
