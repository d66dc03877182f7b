"""The default classifier beside what a user would write in five lines, from few labels and from all.

Finished runs are kept, so the command can be stopped at will.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import roc_auc_score

from dgl_textssl import TextSSLClassifier
from dgl_textssl.classifiers import baseline
from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
from dgl_textssl.cli.common.training_data import rows_in, take
from dgl_textssl.data import read_corpus
from dgl_textssl.data.splits import holdout
from dgl_textssl.text import Encoder

from .runs import Figures, Ledger, Part, add_ledger_arguments
from .tables import percent, print_table

CORPORA = ["tagmynews", "agnews", "mr", "ohsumed-titles", "banking77", "clinc150"]
SIZES = ["100", "500", "2000", "all"]
RIVALS = {"words": "SVM, words", "characters": "SVM, characters", "regression": "MiniLM + regression"}
TEST_TEXTS = 2000  # unless all labels are used on a corpus with a split of its own
SHORT_RUN = 500  # labels; a longer run gets one seed
MARKS = [".", "!", "?", ";", "…", "~", "🙂", " xx"]  # the last is made of letters, so no rule removes it
Cells = dict[tuple[str, str], list[Figures]]  # the runs for each corpus and number of labels


def _parts(data: str, size: str, seed: int) -> tuple[Part, Part | None, Part, list[str]]:
    """Training, validation and test texts, and the test texts of a class that the corpus never trains on.

    A corpus that is split for a few labels, or not at all, is tested on a fifth. Each seed has other training texts.
    """
    corpus = read_corpus(data)
    whole = corpus.texts, corpus.labels
    train, val, test = (rows_in(corpus, split) for split in ("train", "val", "test"))
    own_split = len(train) > len(test) / 2 > 0
    if not own_split:
        train, test = (rows.tolist() for rows in holdout(*whole, 0.2, 0))
    classes = {corpus.labels[row] for row in train}
    strange = [corpus.texts[row] for row in test if corpus.labels[row] not in classes]
    test = [row for row in test if corpus.labels[row] in classes]
    rng = np.random.default_rng(0)
    if size != "all":
        train = np.roll(rng.permutation(train), -seed * int(size))[: int(size)].tolist()
    if size == "all" and own_split:
        return take(whole, train), take(whole, val) if val else None, take(whole, test), strange
    sample = np.random.default_rng(0).permutation(test)[:TEST_TEXTS].tolist()
    return take(whole, train), None, take(whole, sample), strange


def _rivals(data: str, size: str, seed: int) -> Figures:
    train, _, test, _ = _parts(data, size, seed)
    encode = partial(Encoder(SMALL_ENCODER).text_features, cache=True)
    found = {
        "words": baseline.svm_scores(train, test),
        "characters": baseline.character_scores(train, test),
        "regression": baseline.regression_scores(encode, train, test),
    }
    return {name: scores["accuracy"] for name, scores in found.items() if scores}


def _default(data: str, size: str, seed: int) -> Figures:
    train, validation, (texts, labels), strange = _parts(data, size, seed)
    start = time.process_time()
    model = TextSSLClassifier(random_state=seed).fit(*train, validation=validation)
    figures = {"cpu_seconds": time.process_time() - start, "test_texts": len(texts)}
    predictor = model.predictor_
    if predictor.sentence is not None:  # every run has the same test texts
        predictor.sentence = replace(predictor.sentence, cache=True)
    scores = model.evaluate(texts, labels)
    figures |= {name: scores[name] for name in ("accuracy", "graph_accuracy", "calibration_error")}
    figures["sentence_vectors"] = float(predictor.sentence is not None)
    if strange:
        known = [True] * len(texts) + [False] * len(strange)
        figures["familiarity_auc"] = roc_auc_score(known, model.familiarity(texts + strange))
        figures["confidence_auc"] = roc_auc_score(known, model.predict_proba(texts + strange).max(1))
    return figures


def _marks(data: str, size: str, seed: int) -> Figures:
    """The share of answers that change when a mark is added to the end of each text."""
    train, validation, (texts, labels), _ = _parts(data, size, seed)
    model = TextSSLClassifier(random_state=seed).fit(*train, validation=validation)
    if model.predictor_.sentence is not None:
        model.predictor_.sentence = replace(model.predictor_.sentence, cache=True)
    answers = model.predict(texts)
    changed = {mark: float(np.mean(model.predict([text + mark for text in texts]) != answers)) for mark in MARKS}
    return changed | {"unmarked_accuracy": float(np.mean(answers == np.array(labels)))}


def _in_float32(data: str, size: str, seed: int) -> Figures:
    with mock.patch.object(Encoder, "compact", lambda encoder: encoder):
        return {"float32": _default(data, size, seed)["accuracy"]}


def _rivals_table(cells: Cells) -> None:
    rows = [["Corpus", "Labels", *RIVALS.values(), "Default", "Lead", "Graph alone", "Runs with the sentence part"]]
    leads = []
    for (name, size), runs in cells.items():
        mean = {figure: 100 * np.mean([run[figure] for run in runs]) for figure in runs[0]}
        leads.append(mean["accuracy"] - max(mean[rival] for rival in RIVALS))
        scores = [*(f"{mean[rival]:.1f}" for rival in RIVALS), percent(runs, "accuracy", 1), f"{leads[-1]:+.1f}"]
        used = f"{sum(run['sentence_vectors'] for run in runs):.0f} of {len(runs)}"
        rows.append([name, size, *scores, f"{mean['graph_accuracy']:.1f}", used])
    print_table(rows)
    if leads:
        print(f"The lead over the best rival is {np.mean(leads):+.1f} on average and {min(leads):+.1f} at worst.\n")


def _table_of(titles: dict[str, str], cells: Cells) -> None:
    """Some figures, for the runs that have them."""
    rows = [["Corpus", "Labels", *titles.values()]]
    for (name, size), runs in cells.items():
        if titles.keys() <= runs[0].keys():
            rows.append([name, size, *(percent(runs, figure, 1) for figure in titles)])
    print_table(rows)


TABLES = {
    "rivals": _rivals_table,
    "marks": partial(_table_of, {mark: f"`{mark}`" for mark in MARKS}),
    "familiarity": partial(_table_of, {"familiarity_auc": "AUC of familiarity, %", "confidence_auc": "Of confidence"}),
    "bits": partial(_table_of, {"accuracy": "Accuracy with the encoder in 8 bits, %", "float32": "In float32"}),
}
RUNS = {"default": _default, "rivals": _rivals, "marks": _marks, "float32": _in_float32}
NEEDS = {
    "rivals": ["default", "rivals"],
    "marks": ["marks"],
    "familiarity": ["default"],
    "bits": ["default", "float32"],
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench default", description=__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", default=["rivals", "familiarity"], choices=TABLES, help="the others need further runs")
    add("--data", nargs="+", default=CORPORA, help="benchmarks' names, or files")
    add("--labels", nargs="+", default=SIZES, choices=SIZES, help="how many training texts")
    add("--seeds", type=int, default=3, help=f"for up to {SHORT_RUN} labels")
    add_ledger_arguments(parser, "default")
    args = parser.parse_args(argv)
    ledger = Ledger(args.results, not args.show)
    models = dict.fromkeys(model for table in args.tables for model in NEEDS[table])
    cells: Cells = {}
    for size, data in product(args.labels, args.data):
        name = Path(data).name.split(".")[0]
        for seed in range(args.seeds if size != "all" and int(size) <= SHORT_RUN else 1):
            run = {"data": name, "labels": size, "seed": seed}
            found = [ledger.recorded(run | {"model": model}, RUNS[model], data, size, seed) for model in models]
            if all(found):
                cells.setdefault((name, size), []).append({k: v for figures in found for k, v in figures.items()})
    for table in args.tables:
        TABLES[table](cells)
