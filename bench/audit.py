"""How many randomly changed labels `audit` finds, beside cleanlab, and how well it estimates their number."""

import argparse
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy.special import log_softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from dgl_textssl import TextSSLClassifier, audit
from dgl_textssl.classifiers.audit import estimate_wrong
from dgl_textssl.classifiers.common.calibration import calibrate
from dgl_textssl.data import read_corpus

from .runs import Ledger, add_ledger_arguments
from .tables import percent, print_table

CHANGED, REVIEWED = 0.05, 0.075
RATES = (0.0, CHANGED, 0.2)
RANKINGS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
ROWS = {
    "audit": "`audit`",
    "cleanlab": "cleanlab's best ranking, on our probabilities",
    "cleanlab_tfidf": "cleanlab's best ranking, on TF-IDF + logistic regression",
}


def _sample(data: str, seed: int, size: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Texts, the numbers of their classes, and those with a share changed."""
    corpus, rng = read_corpus(data), np.random.default_rng(seed)
    rows = rng.permutation(len(corpus.texts))[:size]
    true = np.unique(np.array(corpus.labels)[rows], return_inverse=True)[1]
    return [corpus.texts[i] for i in rows], true, _changed(true, CHANGED, rng)


def _changed(true: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    labels, classes = true.copy(), true.max() + 1
    rows = rng.permutation(len(labels))[: round(rate * len(labels))]
    labels[rows] = (labels[rows] + rng.integers(1, classes, len(rows))) % classes
    return labels


def _audit(texts: list[str], labels: np.ndarray, classifier: TextSSLClassifier) -> tuple[list[Any], Any, Any]:
    """The findings, and the held-out logits and prior weights of the model's parts."""
    with mock.patch(f"{audit.__module__}.calibrate", wraps=calibrate) as spy:
        findings = audit(texts, labels, classifier)
    return findings, *spy.call_args.args[:2]


def _estimates(data: str, seed: int, size: int) -> dict[str, float]:
    """One audit serves every rate: the other rates change the labels that its held-out logits are judged against."""
    texts, true, audited = _sample(data, seed, size)
    _, parts, priors = _audit(texts, audited, TextSSLClassifier(random_state=seed))
    figures = {}
    for rate in RATES:
        labels = audited if rate == CHANGED else _changed(true, rate, np.random.default_rng(seed + 1))
        logits = calibrate(parts, priors, labels).logits(parts)
        estimate, changed = estimate_wrong(logits, labels), labels != true
        order = log_softmax(logits, axis=1)[np.arange(len(labels)), labels].argsort()
        counts = {
            "changed": changed,
            "disputed": logits.argmax(1) != labels,
            "found": changed[order[: estimate["stop"]]],
        }
        estimate |= {name: int(rows.sum()) for name, rows in counts.items()}
        figures |= {f"{name} {rate}": float(count) for name, count in estimate.items()}
    return figures


def _show_estimates(ledger: Ledger, corpora: Sequence[str], size: int, seeds: int) -> None:
    rows = [["Corpus", "Changed", "Disputed", "Estimate (90% range)", "Stop after", "Changed labels up to there"]]
    cells = "{changed:.0f}", "{disputed:.0f}", "{wrong:.0f} ({low:.0f} to {high:.0f})", "{stop:.0f}", "{found:.0f}"
    for data, seed in product(corpora, range(seeds)):
        key = {"data": Path(data).name, "texts": size, "seed": seed, "estimate": True}
        figures = ledger.recorded(key, _estimates, data, seed, size)
        for rate in RATES if figures else ():
            own = {name.split()[0]: value for name, value in figures.items() if name.endswith(f" {rate}")}
            rows.append([data, *(cell.format(**own) for cell in cells)])
    print_table(rows)


def _figures(data: str, seed: int, size: int) -> dict[str, float]:
    from cleanlab.rank import get_label_quality_scores

    texts, true, labels = _sample(data, seed, size)
    changed = np.flatnonzero(labels != true)

    def found(order: Sequence[int] | np.ndarray) -> float:
        return float(np.isin(changed, order[: round(REVIEWED * len(labels))]).mean())

    def cleanlab(probabilities: np.ndarray) -> float:
        return max(found(get_label_quality_scores(labels, probabilities, method=name).argsort()) for name in RANKINGS)

    classifier = TextSSLClassifier(random_state=seed)
    start = time.process_time()
    findings, parts, priors = _audit(texts, labels, classifier)
    middle = time.process_time()
    classifier.fit(texts, labels)
    figures = {
        "audit": found([each.row for each in findings]),
        "trainings": (middle - start) / (time.process_time() - middle),
    }
    features = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    linear = cross_val_predict(LogisticRegression(C=10), features, labels, cv=folds, method="predict_proba")
    return figures | {
        "cleanlab": cleanlab(calibrate(parts, priors, labels).probabilities(parts)),
        "cleanlab_tfidf": cleanlab(linear),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench audit", description=__doc__)
    add = parser.add_argument
    add("--data", nargs="+", default=["agnews", "r8"], help="benchmarks' names, or files")
    add("--texts", type=int, default=6000, help="the most to draw from each")
    add("--seeds", type=int, default=1)
    add("--estimate", action="store_true", help="check the estimate of the number of wrong labels instead")
    add_ledger_arguments(parser, "audit")
    args = parser.parse_args(argv)
    ledger, columns = Ledger(args.results, not args.show), []
    if args.estimate:
        _show_estimates(ledger, args.data, args.texts, args.seeds)
        return
    for data in args.data:
        keys = [{"data": Path(data).name, "texts": args.texts, "seed": seed} for seed in range(args.seeds)]
        columns.append(
            list(filter(None, (ledger.recorded(key, _figures, data, key["seed"], args.texts) for key in keys)))
        )
    rows = [[title, *(percent(runs, name, 1) for runs in columns)] for name, title in ROWS.items()]
    cost = [
        "Time of `audit`, in trainings",
        *(f"{max(run['trainings'] for run in runs):.1f}" if runs else "-" for runs in columns),
    ]
    print_table([["Changed labels found, %", *args.data], *rows, cost])
