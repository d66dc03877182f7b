"""How many randomly changed labels `audit` finds, beside cleanlab."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from dgl_textssl import TextSSLClassifier, audit
from dgl_textssl.classifiers.common.calibration import calibrate
from dgl_textssl.classifiers.common.fitting import cross_validate
from dgl_textssl.data import read_corpus

from . import records
from .runs import Ledger
from .tables import percent, print_table

CHANGED, REVIEWED = 0.05, 0.075
RANKINGS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
ROWS = {
    "audit": "`audit`",
    "cleanlab": "cleanlab's best ranking, on our probabilities",
    "cleanlab_tfidf": "cleanlab's best ranking, on TF-IDF + logistic regression",
}


def _figures(data: str, seed: int, size: int) -> dict[str, float]:
    from cleanlab.rank import get_label_quality_scores

    corpus, rng = read_corpus(data), np.random.default_rng(seed)
    rows = rng.permutation(len(corpus.texts))[:size]
    texts, (classes, labels) = (
        [corpus.texts[i] for i in rows],
        np.unique(np.array(corpus.labels)[rows], return_inverse=True),
    )
    changed = rng.permutation(len(labels))[: round(CHANGED * len(labels))]
    labels[changed] = (labels[changed] + rng.integers(1, len(classes), len(changed))) % len(classes)

    def found(order: Sequence[int] | np.ndarray) -> float:
        return float(np.isin(changed, order[: round(REVIEWED * len(labels))]).mean())

    def cleanlab(probabilities: np.ndarray) -> float:
        return max(found(get_label_quality_scores(labels, probabilities, method=name).argsort()) for name in RANKINGS)

    classifier, kept = TextSSLClassifier(random_state=seed), []
    start = time.process_time()
    with mock.patch(f"{audit.__module__}.cross_validate", lambda *run: kept.append(cross_validate(*run)) or kept[0]):
        findings = audit(texts, labels, classifier)
    middle = time.process_time()
    classifier.fit(texts, labels)
    figures = {
        "audit": found([each.row for each in findings]),
        "trainings": (middle - start) / (time.process_time() - middle),
    }
    parts, priors, _ = kept[0]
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
    add("--results", type=Path, default=records.RESULTS / "audit.jsonl")
    add("--show", action="store_true", help="train nothing; show the runs that are recorded")
    args = parser.parse_args(argv)
    ledger, columns = Ledger(args.results, not args.show), []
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
