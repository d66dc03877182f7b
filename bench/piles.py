"""Piles of every size and balance: HGAT from names and a few labels, against the better of two simple rivals."""

import argparse
import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dgl_textssl import HGATClassifier, load_predictor
from dgl_textssl.classifiers.baseline import name_scores
from dgl_textssl.data import read_corpus
from dgl_textssl.text import Encoder

from .runs import Figures

DESCRIPTIONS = json.loads((Path(__file__).parent / "descriptions.json").read_text())
KINDS = {
    "Few subjects": ("agnews", "tagmynews", "snippets", "r8"),
    "Many classes": ("banking77", "clinc150"),
    "Sentiment": ("mr",),
}
UNTOUCHED = ("clinc150", "r8")  # the teacher's rules and constants were chosen on the others
BALANCES = {0: "as they come", 70: "one class 70%", 90: "one class 90%"}
LABELS = (0, 3, 10)  # for each class, as far as the pile has them
SCORED, FEWEST_SCORED = 600, 300
UNCACHED = Encoder.text_features


class Run(NamedTuple):
    corpus: str
    size: int
    percent: int
    labels: int
    lead: float


def always_cache() -> None:
    """Texts are then encoded once, however many models score them."""
    Encoder.text_features = lambda self, texts, progress=None, cache=True: UNCACHED(self, texts, progress, cache=True)


def draw(labels: np.ndarray, size: int, percent: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a pile, and other rows to score. The largest class has ``percent`` of both, unless that is 0."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(labels != "oos"))  # CLINC150's texts of no class
    if percent:
        names, counts = np.unique(labels[rows], return_counts=True)
        is_large = labels[rows] == names[counts.argmax()]
        total = min(size + SCORED, counts.max() * 100 // percent)
        large = total * percent // 100
        rows = rng.permutation(np.r_[rows[is_large][:large], rows[~is_large][: total - large]])
    return rows[:size], rows[size : size + SCORED]


def _cell(name: str, size: int, percent: int, encoder: str) -> Figures:
    """Empty where the corpus has too few texts of one class."""
    corpus = read_corpus(name)
    texts, truth = np.array(corpus.texts, object), np.array(corpus.labels, object)
    pile, new = draw(truth, size, percent)
    if len(new) < FEWEST_SCORED:
        return {}
    always_cache()
    warnings.simplefilter("ignore")  # of classes that a small pile lacks
    classes = {label: DESCRIPTIONS.get(name, {}).get(label) for label in sorted(set(truth) - {"oos"})}
    figures, in_float32 = {}, Encoder(encoder).text_features  # the rivals get the encoder at its best
    for each in LABELS:
        known = np.concatenate([pile[truth[pile] == label][:each] for label in classes])
        labels = np.where(np.isin(pile, known), truth[pile], None)
        classifier = HGATClassifier(encoder=encoder, cv=0, random_state=0, device="cpu")
        with tempfile.TemporaryDirectory() as folder:
            classifier.fit(texts[pile], labels, descriptions=classes).save(folder)
            model = load_predictor(folder, "cpu")
        figures[f"ours {each}"] = np.mean(model.predict(texts[new]) == truth[new])
        names = model.descriptions, list(classes)
        rivals = name_scores(in_float32, names, (texts[known], truth[known]), (texts[new], truth[new]))
        figures["nearest"], figures[f"regression {each}"] = (scores["accuracy"] for scores in rivals)
    return figures


def _runs(args: argparse.Namespace) -> Iterator[Run]:
    corpora = args.corpora or [name for names in KINDS.values() for name in names]
    for size, name, percent in product(args.sizes, corpora, BALANCES):
        key = {"table": "piles", "data": name, "texts": size, "largest": percent, "encoder": args.encoder}
        found = args.ledger.recorded(key, _cell, name, size, percent, args.encoder)
        for each in LABELS if found else ():
            lead = found[f"ours {each}"] - max(found["nearest"], found[f"regression {each}"])
            yield Run(name, size, percent, each, round(100 * lead, 2))


def _summary(runs: list[Run]) -> str:
    leads = [run.lead for run in runs]
    return f"{np.mean(leads):+.1f} ({min(leads):+.1f})"


def piles(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    runs = list(_runs(args))
    groups = {}
    for kind, corpora in KINDS.items():
        own = [run for run in runs if run.corpus in corpora]
        groups[f"**{kind}**"] = own
        if any(run.percent for run in own):
            for percent, title in BALANCES.items():
                groups[f"{kind}, {title}"] = [run for run in own if run.percent == percent]
    groups |= {f"Piles of {size:,}": [run for run in runs if run.size == size] for size in args.sizes}
    groups["Untouched corpora"] = [run for run in runs if run.corpus in UNTOUCHED]
    groups["**All**"] = runs
    yield "Lead: mean (worst)", *(f"{each} labels a class" for each in LABELS), "All", "Runs above -2"
    for title, own in groups.items():
        if own:
            by_labels = (_summary([run for run in own if run.labels == each]) for each in LABELS)
            yield title, *by_labels, _summary(own), f"{sum(run.lead > -2 for run in own)} of {len(own)}"
