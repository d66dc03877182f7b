"""The tables of docs/accuracy.md, for any corpora. Finished runs are kept, so the command can be stopped at will."""

import argparse
import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dgl_textssl.data import read_corpus
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Tokenizer

from .runs import Ledger, add_ledger_arguments
from .tables import percent, print_table

# For each table, the rows: a title, what it changes (None for the SVM), and the figure to show.
Row = tuple[str, dict[str, Any] | None, str]
ALONE = {"linear": False, "sentence_vectors": False}
PAPER = {"preset": "paper", "patience": 20}
PAPER_BY_CORPUS = {
    "mr": {"stop_words": "keep", "min_count": 1},
    "r52": {"hidden": 256, "temperature": 0.1},
    "ohsumed": {"hidden": 256, "temperature": 0.01},
}
TABLES: dict[str, list[Row]] = {
    "main": [
        ("TF-IDF + SVM", None, "accuracy"),
        ("Default", {}, "accuracy"),
        ("its graph model alone", {}, "graph_accuracy"),
        ("Default's macro F1", {}, "macro_f1"),
        ("Default's calibration error", {}, "calibration_error"),
    ],
    "paper": [("`--preset paper`", PAPER, "accuracy")],
    "graphs": [
        ("word co-occurrence", {"graph": "cooccurrence", "threshold": 1, "reg_weight": 0, **ALONE}, "graph_accuracy"),
        ("disjoint", {"threshold": 1, "reg_weight": 0, **ALONE}, "graph_accuracy"),
        ("complete", {"threshold": 0, "reg_weight": 0, **ALONE}, "graph_accuracy"),
        ("random", {"graph": "random", "reg_weight": 0, **ALONE}, "graph_accuracy"),
        ("learned", {"reg_weight": 0, **ALONE}, "graph_accuracy"),
        ("learned, with regulariser", {}, "graph_accuracy"),
    ],
    "pairs": [
        ("TF-IDF + SVM", None, "accuracy"),
        *(
            (f"{title}{suffix}", settings, figure)
            for title, settings in {
                "no edges": {"k": 0, "threshold": 1, "reg_weight": 0},
                "random edges": {"k": 0, "graph": "random", "reg_weight": 0},
                "the paper's sampler": {"k": 0},
                "top-k (the default)": {},
            }.items()
            for suffix, figure in (("", "accuracy"), (", graph alone", "graph_accuracy"), (", AUC", "auc"))
        ),
    ],
    "finetune": [
        ("`--preset accurate`", {"preset": "accurate"}, "accuracy"),
        ("its graph model alone", {"preset": "accurate"}, "graph_accuracy"),
        ("its encoder with a linear head", {"preset": "accurate", "linear_head": True}, "accuracy"),
    ],
    "temperatures": [
        (f"temperature {value:g}", {} if value == 0.5 else {"temperature": value, **ALONE}, "graph_accuracy")
        for value in (0.01, 0.1, 0.2, 0.5, 1.0)
    ],
    "options": [
        ("all options", {}, "graph_accuracy"),
        ("`--no-whiten`", {"whiten": False, **ALONE}, "graph_accuracy"),
        ("`--no-positions`", {"positions": False, **ALONE}, "graph_accuracy"),
        ("`--no-residual`", {"residual": False, **ALONE}, "graph_accuracy"),
        ("`--readout sum`", {"readout": "sum", **ALONE}, "graph_accuracy"),
        ("`--word-dropout 0`", {"word_dropout": 0, **ALONE}, "graph_accuracy"),
        ("`--label-smoothing 0`", {"label_smoothing": 0, **ALONE}, "graph_accuracy"),
        ("`--no-decay --no-average`", {"decay": False, "average": False, **ALONE}, "graph_accuracy"),
    ],
}
SHARES = (0.025, 0.1, 0.25, 0.5, 1.0)


def _statistics(data: str) -> list[str]:
    corpus = read_corpus(data)
    splits = np.array(corpus.splits or ["train"] * len(corpus.texts))
    train, test = np.flatnonzero(splits == "train"), np.flatnonzero(splits == "test")
    tokens = Tokens.of(corpus.texts, Tokenizer().fit([corpus.texts[i] for i in train]))
    classes = np.unique([str(label) for label in corpus.labels], return_counts=True)[1]
    seen, tested = tokens.counts(train) > 0, tokens.counts(test) > 0
    return [
        Path(data).name,
        f"{len(train):,} / {len(test):,}",
        f"{len(classes)} ({classes.max() / classes.min():.1f})",
        f"{len(tokens.words):,}",
        f"{len(tokens.ids) / len(tokens):.1f}",
        f"{tokens.document_ptr[-1] / len(tokens):.2f}",
        f"{(tested & ~seen).sum() / max(tested.sum(), 1):.1%}",
    ]


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench accuracy", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="+", choices=[*TABLES, "shares", "statistics"])
    add("--data", nargs="+", default=["mr", "r8", "r52", "ohsumed", "20ng"], help="benchmarks' names, or files")
    add("--seeds", type=int, default=3)
    add("--share", type=float, default=1.0, help="of the training texts; above 1, their number")
    add("--set", nargs="+", type=_setting, default=[], metavar="NAME=VALUE", help="such as preset=paper hidden=256")
    add_ledger_arguments(parser, "accuracy")
    args = parser.parse_args(argv)
    ledger = Ledger(args.results, not args.show)

    def cell(data: str, share: float, changes: dict[str, Any] | None, figure: str) -> str:
        if changes is PAPER:
            changes = PAPER | PAPER_BY_CORPUS.get(data, {})
        settings = None if changes is None else dict(args.set) | changes
        runs = [ledger.figures(data, share, seed, settings) for seed in range(1 if settings is None else args.seeds)]
        return percent(runs, figure, 2)

    names = [Path(data).name.split(".")[0] for data in args.data]
    for table in args.tables:
        if table == "statistics":
            head = ["", "Train / test", "Classes (imbalance)", "Vocabulary", "Words", "Sentences", "New words in test"]
            print_table(chain([head], map(_statistics, args.data)))
        elif table == "shares":
            columns = [
                ({}, "micro_f1"),
                ({}, "graph_accuracy"),
                (None, "micro_f1"),
                ({}, "macro_f1"),
                (None, "macro_f1"),
            ]
            for name, data in zip(names, args.data, strict=True):
                head = [f"Share of {name}", "Micro F1", "graph alone", "SVM", "Macro F1", "SVM"]
                print_table(
                    chain([head], ([f"{share:g}", *(cell(data, share, *c) for c in columns)] for share in SHARES))
                )
        else:
            rows = ([title, *(cell(data, args.share, *row) for data in args.data)] for title, *row in TABLES[table])
            print_table(chain([["Test texts, %", *names]], rows))
