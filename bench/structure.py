"""Where learned edges help and where they do not. Finished runs are kept, so the command can be stopped at will."""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from dgl_textssl import EdgeSelector, TextSSLClassifier
from examples import citation_graph as recipe

from . import structure_graphs
from .runs import Ledger, add_ledger_arguments, parts
from .tables import percent, print_table

# For each column: its edges, and what it tunes besides the network and its size, which every column tunes.
COLUMNS: dict[str, tuple[str, list[Any]]] = {
    "none": ("none", []),
    "random": ("random", []),
    "sampler": ("sampler", []),
    "nearest": ("nearest", []),
    "top-k": ("top-k", []),
    "nearest, tuned": ("nearest", [recipe.GATES]),
    "top-k, tuned": ("top-k", [recipe.GATES, recipe.SCORERS]),
}


class Row(NamedTuple):
    file: str
    tuning_seeds: int
    seeds: int
    own_edges: bool = True
    noise: int = 0


GRAPHS = {
    "cora-features": Row("cora", 1, 5, own_edges=False),
    "cora": Row("cora", 1, 3),
    "cora-noise-1": Row("cora", 1, 3, noise=1),
    "cora-noise-3": Row("cora", 1, 3, noise=3),
    "texas": Row("texas", 3, 10),
    "wisconsin": Row("wisconsin", 3, 10),
    "actor": Row("actor", 1, 3),
    "blogcatalog": Row("blogcatalog", 1, 2),
}
CORPORA = ("r8", "ohsumed")
SHORT_RUN = {"linear": False, "sentence_vectors": False, "epochs": 4, "hidden": 64}
TEXT_SETTINGS: dict[str, dict[str, Any]] = {
    "none": {"k": 0, "threshold": 1, "reg_weight": 0},
    "random": {"k": 0, "graph": "random", "reg_weight": 0},
    "nearest": {"k": 4},
    "sampler": {"k": 0},
    "top-k": {"k": 4},
}


def _graph_cell(ledger: Ledger, folder: Path, name: str, column: str) -> str:
    row, (edges, steps) = GRAPHS[name], COLUMNS[column]

    def run(options: dict[str, Any], seeds: range) -> dict[str, float]:
        if edges == "nearest" and options.get("gate") == 1:  # as without a gate, so the run is shared
            options = {option: value for option, value in options.items() if option != "gate"}
        key = {"data": name, "edges": edges, "seeds": list(seeds), **options}
        arguments = str(folder / f"{row.file}.npz"), row.own_edges, row.noise, edges, options, seeds
        return ledger.recorded(key, structure_graphs.figures, *arguments) or {}

    def validation_accuracy(**options: Any) -> float:
        return sum(value for key, value in run(options, range(row.tuning_seeds)).items() if key.startswith("val"))

    best = recipe.tune(validation_accuracy, [recipe.NETWORKS, *steps, recipe.SIZES])
    found = run(best, range(row.tuning_seeds)) | run(best, range(row.tuning_seeds, row.seeds))
    return percent([{"test": value} for key, value in found.items() if key.startswith("test")], "test", 1)


def _text_figures(data: str, edges: str, seed: int, settings: dict[str, Any]) -> dict[str, float]:
    reset = EdgeSelector.reset_parameters

    def reset_and_freeze(selector: EdgeSelector) -> None:
        reset(selector)
        selector.requires_grad_(False)

    (train, test), start = parts(data), time.process_time()
    with mock.patch.object(EdgeSelector, "reset_parameters", reset_and_freeze if edges == "nearest" else reset):
        model = TextSSLClassifier(random_state=seed, **settings).fit(*train)
    seconds = time.process_time() - start
    return {"val": (model.validation_scores_ or {})["accuracy"], "test": model.score(*test), "cpu_seconds": seconds}


def _text_cell(ledger: Ledger, data: str, edges: str, seeds: int) -> str:
    if edges not in TEXT_SETTINGS:
        return "-"
    settings = SHORT_RUN | TEXT_SETTINGS[edges]
    keys = [{"data": data, "edges": edges, "seed": seed, "settings": settings} for seed in range(seeds)]
    return percent([ledger.recorded(key, _text_figures, data, edges, key["seed"], settings) for key in keys], "test", 1)


def _rows(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    ledger = Ledger(args.results, not args.show)
    yield "Test accuracy, %", *COLUMNS
    for name in args.data:
        if name in GRAPHS:
            yield name, *(_graph_cell(ledger, args.graphs, name, column) for column in COLUMNS)
        else:
            yield name, *(_text_cell(ledger, name, column, args.text_seeds) for column in COLUMNS)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench structure", description=__doc__)
    add, names = parser.add_argument, [*GRAPHS, *CORPORA]
    add("--data", nargs="+", choices=names, default=names, metavar="NAME", help=f"any of {', '.join(names)}")
    graphs = Path(os.environ.get("TEXTSSL_DATA", ""), "graphs")
    add("--graphs", type=Path, default=graphs, help="a folder of NAME.npz; default: graphs in TEXTSSL_DATA")
    add("--text-seeds", type=int, default=2)
    add_ledger_arguments(parser, "structure")
    args = parser.parse_args(argv)
    for path in (args.graphs / f"{GRAPHS[name].file}.npz" for name in args.data if name in GRAPHS):
        if not (args.show or path.is_file()):
            parser.error(f"{path} is missing. bench/README.md describes the file; name its folder with --graphs.")
    print_table(_rows(args))
