"""A corpus, divided into what a classifier's ``fit`` takes."""

import argparse
from dataclasses import dataclass, replace
from typing import Any

from ...classifiers.common.samples import Sample, as_samples
from ...data import Corpus
from ...errors import InputError
from . import hgat
from .settings import check_settings
from .terminal import say

Part = tuple[list[Any], list[Any]]  # samples, and their labels


def rows_in(corpus: Corpus, split: str, labelled: bool = True) -> list[int]:
    splits = corpus.splits or ["train"] * len(corpus.texts)
    return [i for i, name in enumerate(splits) if name == split and not (labelled and corpus.labels[i] is None)]


def take(part: Part, rows: list[int]) -> Part:
    return [part[0][i] for i in rows], [part[1][i] for i in rows]


@dataclass(frozen=True)
class TrainingData:
    """``samples`` has one for each row of ``corpus``. ``given`` and ``validation`` are the arguments of ``fit``."""

    corpus: Corpus
    samples: list[Sample]
    given: Part
    validation: Part | None
    node_columns: list[str]

    def labelled(self, split: str) -> Part:
        return take((self.samples, self.corpus.labels), rows_in(self.corpus, split))


def samples_for(args: argparse.Namespace, corpus: Corpus) -> tuple[list[Sample], list[str]]:
    """What ``--model`` takes of each row, and the file's own names for HGAT's node columns."""
    if args.model != "hgat":
        return as_samples(corpus.inputs), []
    if corpus.second_texts is not None:
        raise InputError("HGAT takes single texts. Leave --model out to classify pairs, or pass --pair-column none.")
    columns = hgat.node_columns(corpus, args.node_column)
    return hgat.with_columns(corpus, columns), columns


def training_data(args: argparse.Namespace, corpus: Corpus) -> TrainingData:
    if not rows_in(corpus, "train", labelled=args.classes is None):
        raise InputError(f"{args.data} has no labelled training text. See 'textssl inspect', --classes and suggest.")
    if args.cv and corpus.splits and "val" in corpus.splits:
        say("With --cv, the texts of the val split are used for training and for the folds")
        corpus = replace(corpus, splits=["train" if split == "val" else split for split in corpus.splits])
    check_settings(args, corpus.second_texts is not None, validated=bool(rows_in(corpus, "val")))
    samples, columns = samples_for(args, corpus)
    extra = [samples[row] for row in hgat.unlabelled_rows(corpus, args.seed)] if args.model == "hgat" else []
    texts, labels = take((samples, corpus.labels), rows_in(corpus, "train", labelled=False))
    validation = take((samples, corpus.labels), rows) if (rows := rows_in(corpus, "val")) else None
    return TrainingData(corpus, samples, (texts + extra, labels + [None] * len(extra)), validation, columns)
