"""HGAT's tables in docs/accuracy.md. Finished runs are kept, so the command can be stopped at will."""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from dgl_textssl import HGATClassifier
from dgl_textssl.classifiers.baseline import svm_scores
from dgl_textssl.classifiers.common.settings import LARGE_ENCODER, SMALL_ENCODER
from dgl_textssl.cli.common import hgat
from dgl_textssl.cli.common.training_data import rows_in, take
from dgl_textssl.data import Corpus, read_corpus
from dgl_textssl.text import Encoder

from . import setfit
from .runs import Figures, Ledger, add_ledger_arguments, peak_megabytes
from .tables import percent, print_table

CORPORA = ["agnews", "snippets", "ohsumed-titles", "tagmynews", "twitter", "mr"]
PAPER = {"preset": "paper"}
NO_GRAPH = {"topics": 0, "entities": "none", "neighbours": 0}

# For each table, its corpora and its rows: a title, the settings, and the figure to show.
TABLES: dict[str, tuple[list[str], list[tuple[str, dict[str, Any], str]]]] = {
    "main": (
        CORPORA,
        [
            ("TF-IDF + SVM", {"rival": "svm"}, "accuracy"),
            ("MiniLM + logistic regression", {"rival": "logistic"}, "accuracy"),
            ("HGAT, default", {}, "accuracy"),
            ("transductive", {}, "transductive_accuracy"),
            ("inductive", {}, "inductive_accuracy"),
            ("HGAT, `--preset paper`", PAPER, "accuracy"),
            ("transductive", PAPER, "transductive_accuracy"),
            ("inductive", PAPER, "inductive_accuracy"),
        ],
    ),
    "bits": (
        CORPORA,
        [("In 8 bits (the default)", {}, "accuracy"), ("In float32", {"compact_encoder": False}, "accuracy")],
    ),
    "tuning": (
        ["mr", "agnews"],
        [
            ("HGAT, default", {}, "accuracy"),
            ("with `--finetune`", {"finetune": True}, "accuracy"),
            ("SetFit, on MiniLM", {"rival": "setfit", "encoder": SMALL_ENCODER}, "accuracy"),
        ],
    ),
    "accurate": (
        ["twitter", "mr"],
        [
            ("mpnet + logistic regression", {"rival": "logistic", "encoder": LARGE_ENCODER}, "accuracy"),
            ("SetFit, on MiniLM", {"rival": "setfit", "encoder": SMALL_ENCODER}, "accuracy"),
            ("SetFit, on mpnet", {"rival": "setfit", "encoder": LARGE_ENCODER}, "accuracy"),
            ("HGAT, `--preset accurate`", {"preset": "accurate"}, "accuracy"),
            ("with `--no-finetune`", {"preset": "accurate", "finetune": False}, "accuracy"),
        ],
    ),
    "sources": (
        CORPORA,
        [
            ("neither", {**NO_GRAPH, "unlabelled": False}, "accuracy"),
            ("the graph, of the labelled texts only", {"unlabelled": False}, "accuracy"),
            ("the unlabelled texts, with no edge", NO_GRAPH, "accuracy"),
            ("both (the default)", {}, "accuracy"),
        ],
    ),
    "options": (
        ["agnews", "ohsumed-titles", "mr"],
        [
            ("default", {}, "accuracy"),
            ("`--self-training 0`", {"self_training": 0}, "accuracy"),
            ("`--neighbours 0`", {"neighbours": 0}, "accuracy"),
            ("`--topics 0 --entities none`", {"topics": 0, "entities": "none"}, "accuracy"),
            ("`--no-residual`", {"residual": False}, "accuracy"),
            ("`--encoder words`", {"encoder": "words"}, "accuracy"),
            ("`--vectors none`", {"vectors": "none"}, "accuracy"),
        ],
    ),
    "attention": (
        ["agnews-titles"],
        [
            *(
                (name, {**PAPER, "attention": name, "attention_mix": 1}, "accuracy")
                for name in ("type", "node", "dual")
            ),
            ("none", {**PAPER, "attention": "none"}, "accuracy"),
            ("dual, mixed 0.1 (the preset)", PAPER, "accuracy"),
        ],
    ),
    "entities": (
        ["agnews-titles"],
        [
            (f"{title}, {source}", preset | ({} if source == "corpus" else {"entities": source}), "accuracy")
            for title, preset in (("paper", PAPER), ("default", {}))
            for source in ("none", "corpus", "annotations")
        ],
    ),
}


def _corpus(name: str, seed: int) -> Corpus:
    """MR keeps 20 + 20 training labels a class, drawn by ``seed``."""
    corpus = read_corpus(name)
    if name == "mr":
        assert corpus.splits is not None
        labels, train = np.array(corpus.labels), np.array(corpus.splits) == "train"
        rng = np.random.default_rng(seed)
        for label in np.unique(labels):
            rows = rng.permutation(np.flatnonzero(train & (labels == label)))
            for row in rows[20:40]:
                corpus.splits[row] = "val"
            for row in rows[40:]:
                corpus.labels[row] = None
    return corpus


def _part(corpus: Corpus, split: str, labelled: bool = True) -> tuple[list[Any], list[Any]]:
    return take((hgat.with_columns(corpus, []), corpus.labels), rows_in(corpus, split, labelled))


def _rival(corpus: Corpus, name: str, encoder_name: str, seed: int) -> Figures:
    train, val, test = (_part(corpus, split) for split in ("train", "val", "test"))
    if name == "svm":
        return {"accuracy": (svm_scores(train, test) or {})["accuracy"]}
    encoder = Encoder(encoder_name)
    if name == "setfit":
        encoder = setfit.tuned(encoder, [sample.text for sample in train[0]], train[1], seed)
    learn, choose, score = (
        encoder.text_features([sample.text for sample in part[0]], cache=name != "setfit")
        for part in (train, val, test)
    )
    models = [LogisticRegression(C=c, max_iter=1000).fit(learn, train[1]) for c in (1, 10, 100)]
    return {"accuracy": max(models, key=lambda model: model.score(choose, val[1])).score(score, test[1])}


def _run(name: str, seed: int, settings: dict[str, Any]) -> Figures:
    """What ``textssl train --model hgat`` does with the corpus."""
    corpus, settings = _corpus(name, seed), dict(settings)
    if "rival" in settings:
        return _rival(corpus, settings["rival"], settings.get("encoder", SMALL_ENCODER), seed)
    unlabelled = settings.pop("unlabelled", True)
    texts, labels = _part(corpus, "train", labelled=not unlabelled)
    samples = hgat.with_columns(corpus, [])
    extra = [samples[row] for row in hgat.unlabelled_rows(corpus, seed)] if unlabelled else []
    model, start = HGATClassifier(random_state=seed, device="cpu", **settings), time.process_time()
    model.fit(texts + extra, labels + [None] * len(extra), validation=_part(corpus, "val"))
    figures = {"cpu_seconds": time.process_time() - start}
    model.predictor_.use_cache()
    figures |= hgat.accuracies(model, corpus, samples, seed)
    shares, sizes = ([figures[f"{way}ductive_{what}"] for way in ("trans", "in")] for what in ("accuracy", "documents"))
    return figures | {"accuracy": np.average(shares, weights=sizes), "megabytes": peak_megabytes()}


def _grow(times: int) -> Figures:
    """Snippets and copies of it in which each word is kept with a chance of 0.8. No encoder: it is linear anyway."""
    corpus, rng = read_corpus("snippets"), np.random.default_rng(0)
    texts, labels = _part(corpus, "train")
    others = [text for text, split in zip(corpus.texts, corpus.splits or (), strict=True) if split == "test"]
    others += [" ".join(word for word in text.split() if rng.random() < 0.8) for text in others * (times - 1)]
    model, start = HGATClassifier(vectors="none", random_state=0, device="cpu"), time.process_time()
    model.fit(texts + others, labels + [None] * len(others), validation=_part(corpus, "val"))
    figures = {"texts": len(texts + others), "cpu_seconds": time.process_time() - start, "megabytes": peak_megabytes()}
    return figures | {"val_accuracy": (model.validation_scores_ or {})["accuracy"]}


def _runs(args: argparse.Namespace, name: str, settings: dict[str, Any]) -> list[Figures]:
    named = dict(settings)
    if settings.get("preset") == "paper":
        settings, named["vectors"] = settings | {"vectors": args.paper_vectors}, Path(args.paper_vectors).name
    if settings.get("entities") == "annotations":
        if not (args.annotations or args.show):
            raise SystemExit("The entities table needs --annotations, the file of TAGME's output for the corpus.")
        settings = settings | {"entities": args.annotations}
    seeds = range(1 if "rival" in settings and name != "mr" else args.seeds)  # a rival varies only with MR's draw
    runs = (args.ledger.recorded({"data": name, "seed": n, "settings": named}, _run, name, n, settings) for n in seeds)
    return list(filter(None, runs))


def _table(args: argparse.Namespace, table: str) -> Iterator[Sequence[str]]:
    corpora, rows = TABLES[table]
    corpora = args.corpora or corpora
    yield ["Test accuracy, %", *corpora]
    for title, settings, figure in rows:
        yield [title, *(percent(_runs(args, name, settings), figure, 1) for name in corpora)]


def _scale(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    yield "Corpus", "Training, CPU time", "Peak memory"
    for title, settings in ("tagmynews", {}), ("tagmynews, `--preset paper`", PAPER):
        if runs := _runs(args, "tagmynews", settings):
            seconds, megabytes = (max(run[figure] for run in runs) for figure in ("cpu_seconds", "megabytes"))
            yield title, f"{seconds:.0f} s", f"{megabytes:,.0f} MB"
    for times in 1, 3, 10:
        if run := args.ledger.recorded({"data": "snippets", "times": times}, _grow, times):
            title = f"{times}x snippets ({run['texts']:,} texts), `--vectors none`"
            yield title, f"{run['cpu_seconds']:.0f} s", f"{run['megabytes']:,.0f} MB"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench hgat", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", default=["main"], help=f"of {', '.join(TABLES)} and scale")
    add("--corpora", nargs="+", help="names of files in the folder TEXTSSL_DATA, in place of each table's own")
    add("--seeds", type=int, default=3)
    add("--paper-vectors", default="glove", help="the word vectors of the paper's preset")
    add("--annotations", help="TAGME's output, for the entities table")
    add_ledger_arguments(parser, "hgat")
    args = parser.parse_args(argv)
    args.ledger = Ledger(args.results, not args.show)
    if unknown := set(args.tables) - {*TABLES, "scale"}:
        parser.error(f"there is no table {', '.join(sorted(unknown))}")
    for table in args.tables:
        print_table(_scale(args) if table == "scale" else _table(args, table))
