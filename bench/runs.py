"""Training runs that are recorded as they finish, so that an experiment can stop and go on."""

import argparse
import hashlib
import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from dgl_textssl import TextSSLClassifier
from dgl_textssl.classifiers.baseline import svm_scores
from dgl_textssl.classifiers.common.samples import as_samples
from dgl_textssl.cli.common import training_data
from dgl_textssl.data import read_corpus
from dgl_textssl.data.splits import holdout

from . import linear_head, records
from .measure import default_device

Part = tuple[list[Any], list[Any]]
Figures = dict[str, float]


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    """Call in a process of its own, whose peak memory is then that of the call."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo", "nltk"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def parts(data: str, share: float = 1.0) -> tuple[Part, Part]:
    """A share of the training texts, and the test texts: a fixed fifth where the corpus has no split."""
    corpus = read_corpus(data)
    take = partial(training_data.take, (corpus.inputs, corpus.labels))
    if corpus.splits:
        train, test = (np.flatnonzero(np.array(corpus.splits) == name) for name in ("train", "test"))
    else:
        train, test = holdout(corpus.texts, corpus.labels, 0.2, 0)
    size = round(share * len(train)) if share <= 1 else int(share)
    return take(np.sort(np.random.default_rng(0).permutation(train)[:size])), take(test)


def _figures(scores: dict[str, Any]) -> Figures:
    kept = {name: value for name, value in scores.items() if isinstance(value, float)}
    return {"graph_accuracy": scores["accuracy"], **kept}


def _baseline(data: str, share: float) -> Figures:
    return _figures(svm_scores(*parts(data, share)) or {})


def _train(data: str, share: float, seed: int, settings: dict[str, Any]) -> Figures:
    train, test = parts(data, share)
    start, corpus = time.process_time(), read_corpus(data)
    if settings.get("linear_head"):
        return linear_head.figures(train, test, seed, settings) | {"cpu_seconds": time.process_time() - start}
    validation = training_data.take((corpus.inputs, corpus.labels), training_data.rows_in(corpus, "val"))
    model = TextSSLClassifier(random_state=seed, **settings).fit(
        *train, validation=validation if validation[0] else None
    )
    figures = {"cpu_seconds": time.process_time() - start, **_figures(model.evaluate(*test))}
    predictor, sample = model.predictor_, as_samples(test[0][:300])
    if predictor.pairs and len(model.classes_) == 2:
        figures["auc"] = roc_auc_score(test[1], model.predict_proba(test[0])[:, 1])
    with torch.no_grad():
        documents = predictor.documents(sample, predictor.tokens(sample))
        output = documents.run(predictor.network, np.arange(len(sample)))
    scores = torch.cat([torch.zeros(0), *(choice.score for choice in output.choices)])
    return figures | {
        "val_accuracy": (model.validation_scores_ or {}).get("accuracy", 0.0),
        "best_epoch": model.best_epoch_,
        "edges_per_node": len(scores) / len(output.nodes),
        "mean_score": scores.mean().nan_to_num().item(),
        "megabytes": peak_megabytes(),
    }


def _file_digests(args: Iterable[Any]) -> list[str]:
    """Of the files that a run's arguments or settings name, since a run's key holds only their names."""
    values = [value for arg in args for value in (arg.values() if isinstance(arg, dict) else [arg])]
    paths = [Path(value) for value in values if isinstance(value, str) and Path(value).is_file()]
    return [hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in paths]


def add_ledger_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    """The flags that give ``Ledger(args.results, not args.show)``."""
    parser.add_argument("--results", type=Path, default=records.RESULTS / f"{name}.jsonl")
    parser.add_argument("--show", "--no-run", action="store_true", help="train nothing; show what is recorded")


class Ledger:
    """A JSON Lines file with a row for each finished run, which names the code and the machine that made it.

    With ``run_missing``, a row counts only if today's code made it from today's files. Without, nothing is run and
    the latest row is shown. Either way, rows of other code are named on stderr.
    """

    def __init__(self, path: Path, run_missing: bool) -> None:
        self.path, self.run_missing = path, run_missing
        self.named: set[str] = set()

    def recorded(self, run: dict[str, Any], function: Callable[..., Figures], *args: Any) -> Figures | None:
        """The figures that are kept for ``run``, or else those of ``function(*args)``, which are then kept."""
        lines = self.path.read_text().splitlines() if self.path.exists() else ()
        rows = [row for row in map(json.loads, lines) if row["run"] == run]
        files = _file_digests(args)
        for row in reversed(rows):
            if row.get("code") == records.code_digest() and row.get("files", []) == files:
                return row["figures"]
        if rows and (commit := rows[-1].get("commit", "unknown")) not in self.named:
            self.named.add(commit)
            outcome = "are measured again" if self.run_missing else "are shown as recorded"
            print(f"Runs from other code or files (commit {commit}) {outcome}.", file=sys.stderr)
        if not self.run_missing:
            return rows[-1]["figures"] if rows else None
        found = {name: round(value, 4) for name, value in isolated(function, *args).items()}
        row = {"run": run, "figures": found, **records.origin(default_device()), "files": files}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        return found

    def figures(self, data: str, share: float, seed: int, settings: dict[str, Any] | None) -> Figures | None:
        """One TextSSL run's figures. Without ``settings``, the SVM baseline's."""
        named = settings and {name: Path(v).name if name == "vectors" else v for name, v in settings.items()}
        run = {"data": Path(data).name.split(".")[0], "share": share, "seed": seed, "settings": named}
        if settings is None:
            return self.recorded(run, _baseline, data, share)
        return self.recorded(run, _train, data, share, seed, settings)
