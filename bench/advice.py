"""What HGAT gains over the default, on data at the edge of where `train` advises it."""

import argparse
from collections.abc import Sequence

import numpy as np

from dgl_textssl import HGATClassifier, TextSSLClassifier
from dgl_textssl.cli.common.advice import MANY_UNLABELLED
from dgl_textssl.cli.common.training_data import take
from dgl_textssl.data import read_corpus

from .runs import Figures, Ledger, add_ledger_arguments
from .tables import percent, print_table

LABELS = {"agnews": 200, "tagmynews": 140}


def _figures(data: str, size: int, seed: int) -> Figures:
    """Both models are scored on the texts that HGAT is given without their labels."""
    corpus = read_corpus(data)
    rows = np.random.default_rng(seed).permutation([i for i, label in enumerate(corpus.labels) if label]).tolist()
    others, labels = take((corpus.texts, corpus.labels), rows[:MANY_UNLABELLED])
    texts, known = take((corpus.texts, corpus.labels), rows[-size:])
    default = TextSSLClassifier(random_state=seed).fit(texts, known)
    advised = HGATClassifier(random_state=seed).fit(texts + others, known + [None] * len(others))
    scores = {"default": default.evaluate(others, labels), "advised": advised.evaluate(others, labels)}
    return {f"{name} {key}": found[key] for name, found in scores.items() for key in ("accuracy", "macro_f1")}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench advice", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    add_ledger_arguments(parser, "advice")
    args = parser.parse_args(argv)
    ledger, rows = Ledger(args.results, not args.show), [["Corpus", "Labels", "Default", "HGAT"]]
    for data, size in LABELS.items():
        keys = [{"flag": "--model hgat", "data": data, "labels": size, "seed": seed} for seed in range(args.seeds)]
        runs = [ledger.recorded(key, _figures, data, size, key["seed"]) for key in keys]
        figures = [percent(runs, f"{name} accuracy", 1) for name in ("default", "advised")]
        rows.append([data, f"{size:,}", *figures])
    print_table(rows)
