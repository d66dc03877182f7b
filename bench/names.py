"""Classes from their names, and the rows to label next. Finished runs are kept, so the command can be stopped at will.

Texts are encoded once and then read from the cache, in prediction too, so the times leave encoding out.
"""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dgl_textssl import HGATClassifier, suggest
from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
from dgl_textssl.data import read_corpus
from dgl_textssl.text import Encoder

from .piles import DESCRIPTIONS, UNCACHED, always_cache, piles
from .runs import Figures, Ledger, add_ledger_arguments, peak_megabytes
from .tables import percent, print_table

TEST_ONLY = ("r8",)  # its texts are long
ENTAILED = {"tagmynews": 100, "mr": 100}
PILE = 2000
ROUNDS = (3, 7, 10, 10)  # labels for each class


class Pile:
    """A corpus without its labels. Three quarters of its test texts are ``scored``."""

    def __init__(self, name: str) -> None:
        corpus = read_corpus(name)
        splits, self.rows = np.array(corpus.splits), np.arange(len(corpus.texts))
        self.texts, self.labels = np.array(corpus.texts, object), np.array(corpus.labels)
        self.classes = {label: DESCRIPTIONS.get(name, {}).get(label) for label in sorted(set(corpus.labels))}
        self.wordings = [text or label.replace("_", " ") for label, text in self.classes.items()]
        if name in TEST_ONLY:
            self.rows = self.rows[splits == "test"]
        self.scored = self.rows[(splits[self.rows] == "test") & (self.rows % 4 > 0)]
        always_cache()

    def accuracy(self, model: HGATClassifier, rows: np.ndarray) -> float:
        return model.score(self.texts[rows], self.labels[rows])

    def sample(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.scored)[:count]


def _names(name: str, seed: int) -> Figures:
    pile, encoder = Pile(name), Encoder(SMALL_ENCODER).compact()
    encoder.text_features(list(pile.texts[pile.rows]))
    in_float32 = Encoder(SMALL_ENCODER).text_features  # the rival gets the encoder at its best
    cosines = in_float32(list(pile.texts[pile.rows])) @ in_float32(pile.wordings).T
    nearest = np.array(list(pile.classes))[cosines.argmax(1)] == pile.labels[pile.rows]
    new = pile.scored[seed % 10 :: 10]
    inside = np.setdiff1d(pile.rows, new)
    start = time.process_time()
    model = HGATClassifier(random_state=seed, device="cpu").fit(pile.texts[inside], descriptions=pile.classes)
    figures = {"cpu_seconds": time.process_time() - start, "nearest": nearest[np.isin(pile.rows, pile.scored)].mean()}
    figures |= {"inside": pile.accuracy(model, np.setdiff1d(pile.scored, new)), "new": pile.accuracy(model, new)}
    if name in ENTAILED:
        figures["sample"] = pile.accuracy(model, pile.sample(ENTAILED[name]))
    UNCACHED(encoder, ["the first call loads the model"])
    start = time.process_time()
    UNCACHED(encoder, list(pile.texts[pile.sample(100)]))
    return figures | {"seconds_a_text": (time.process_time() - start) / 100}


def _entailment(name: str) -> Figures:
    from transformers import pipeline

    pile, model = Pile(name), pipeline("zero-shot-classification", "facebook/bart-large-mnli", device="cpu")
    rows, start = pile.sample(ENTAILED[name]), time.process_time()
    answers = model(list(pile.texts[rows]), pile.wordings, batch_size=len(pile.wordings))
    found = [list(pile.classes)[pile.wordings.index(answer["labels"][0])] for answer in answers]
    return {"sample": np.mean(found == pile.labels[rows]), "seconds_a_text": (time.process_time() - start) / len(rows)}


def _labelling(name: str, seed: int) -> Figures:
    """The corpus's own labels answer for the user, on a pile that ``seed`` draws. Other texts are scored."""
    pile = Pile(name)
    order = np.random.default_rng(seed).permutation(pile.rows)
    texts, truth = pile.texts[order[:PILE]], pile.labels[order[:PILE]]
    scored, count = order[PILE:][np.isin(order[PILE:], pile.scored)][:1500], len(pile.classes)

    def only(rows: Sequence[int]) -> np.ndarray:
        return np.where(np.isin(np.arange(PILE), rows), truth, None)

    def accuracy(rows: Sequence[int], **described: Any) -> float:
        model = HGATClassifier(cv=0, validation_fraction=0, random_state=seed, device="cpu")
        return pile.accuracy(model.fit(texts, only(rows), **described), scored)

    suggested: list[int] = []
    for more in ROUNDS:
        suggested += suggest(texts, only(suggested), more * count)
    figures = {"names": accuracy([], descriptions=pile.classes)}
    for each in ROUNDS[0], sum(ROUNDS):
        for how, rows in ("random", range(each * count)), ("suggested", suggested[: each * count]):
            figures[f"{how} {each}"] = accuracy(rows)
            figures[f"names and {how} {each}"] = accuracy(rows, descriptions=pile.classes)
    return figures


def _tags(path: str, seed: int, named: bool) -> Figures:
    """Trains on the first 1,200 texts and scores the last 1,000."""
    corpus = read_corpus(path)
    texts, labels = corpus.texts[:1200], corpus.labels[:1200]
    always_cache()
    descriptions = dict.fromkeys(tag for tags in labels for tag in tags) if named else None
    model = HGATClassifier(random_state=seed, device="cpu").fit(texts, labels, descriptions=descriptions)
    return {"micro_f1": model.evaluate(corpus.texts[-1000:], corpus.labels[-1000:])["micro_f1"]}


def _scale(count: int) -> Figures:
    """TagMyNews's titles, repeated. Only encoding gains from the copies, and its time is taken from a sample."""
    pile, encoder = Pile("tagmynews"), Encoder(SMALL_ENCODER).compact()
    encoder.text_features(list(pile.texts))
    UNCACHED(encoder, ["the first call loads the model"])
    start = time.process_time()
    UNCACHED(encoder, list(pile.texts[pile.sample(2000)]))
    encoded = time.process_time()
    HGATClassifier(random_state=0, device="cpu").fit(np.resize(pile.texts, count), descriptions=pile.classes)
    seconds = {"encoding_seconds": (encoded - start) * count / 2000, "other_seconds": time.process_time() - encoded}
    return seconds | {"megabytes": peak_megabytes()}


def _seeds(args: argparse.Namespace, function: Any, name: str, *more: Any) -> list[Figures]:
    key = {"table": function.__name__[1:], "data": Path(name).stem, "settings": list(more)}
    runs = (args.ledger.recorded(key | {"seed": seed}, function, name, seed, *more) for seed in range(args.seeds))
    return list(filter(None, runs))


def names(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    yield "Corpus", "Nearest name", "In the graph", "New texts", "Training, without encoding"
    for name in args.corpora or ["agnews", "tagmynews", "snippets", "banking77", "r8", "mr"]:
        if runs := _seeds(args, _names, name):
            seconds = np.median([run["cpu_seconds"] for run in runs])
            yield name, *(percent(runs, key, 1) for key in ("nearest", "inside", "new")), f"{seconds:.0f} s"


def entailment(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    yield "Corpus", "Texts", "BART", "HGAT on the same texts", "BART, a text", "MiniLM, a text"
    for name in filter(ENTAILED.get, args.corpora or ENTAILED):
        theirs = args.ledger.recorded({"table": "entailment", "data": name}, _entailment, name)
        if theirs and (ours := _seeds(args, _names, name)):
            times = (f"{1000 * run['seconds_a_text']:,.0f} ms" for run in (theirs, ours[0]))
            yield name, str(ENTAILED[name]), percent([theirs], "sample", 0), percent(ours, "sample", 0), *times


def labelling(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    runs = {name: _seeds(args, _labelling, name) for name in args.corpora or ["agnews", "tagmynews", "snippets"]}
    yield ["Labels a class", *runs]
    ways = "random", "suggested", "names and random", "names and suggested"
    for key in "names", *(f"{how} {each}" for each in (ROUNDS[0], sum(ROUNDS)) for how in ways):
        yield [key, *(percent(found, key, 1) for found in runs.values())]


def tags(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    yield "From", "Micro F1"
    for title, named in ("labels", False), ("labels and names", True):
        yield title, percent(_seeds(args, _tags, args.tags, named), "micro_f1", 1)


def scale(args: argparse.Namespace) -> Iterator[Sequence[str]]:
    yield "Texts", "Encoding", "All else", "Peak memory"
    if run := args.ledger.recorded({"table": "scale", "texts": 100_000}, _scale, 100_000):
        yield (
            "100,000",
            f"{run['encoding_seconds']:.0f} s",
            f"{run['other_seconds']:.0f} s",
            f"{run['megabytes']:,.0f} MB",
        )


TABLES = {table.__name__: table for table in (piles, names, entailment, labelling, tags, scale)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench names", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", default=["names"], help=f"of {', '.join(TABLES)}")
    add("--corpora", nargs="+", help="names of files in the folder TEXTSSL_DATA, in place of each table's own")
    cooking = os.path.join(os.environ.get("TEXTSSL_DATA", ""), "cooking.txt")
    add("--tags", default=cooking, help="the file for the tags table, with several labels a text")
    add("--sizes", nargs="+", type=int, default=[300, 1500, 4000], help="of the piles")
    add("--encoder", default=SMALL_ENCODER, help="for the piles")
    add("--seeds", type=int, default=3)
    add_ledger_arguments(parser, "names")
    args = parser.parse_args(argv)
    args.ledger = Ledger(args.results, not args.show)
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"there is no table {', '.join(sorted(unknown))}")
    for table in args.tables:
        print_table(TABLES[table](args))
