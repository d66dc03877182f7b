"""``textssl train``: fit a classifier, save it, and score it beside a linear baseline."""

import argparse
import os

from ..data import read_corpus
from .advice import advice
from .reading import DATA_HELP, add_reader_arguments, read_data, read_options
from .settings import add_classifier_arguments, checked_settings, new_classifier
from .terminal import say
from .train_scores import show_scores
from .training_data import training_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", required=True, metavar="MODEL", help="the folder to save the model in")
    add(
        "--overwrite",
        action="store_true",
        help="replace an earlier model, any file at --report, and an unfinished run unless resuming",
    )
    add("--resume", action="store_true", help="go on from the last whole epoch of an interrupted run")
    add("--no-baseline", dest="baseline", action="store_false", help="do not fit TF-IDF + SVM for comparison")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--report", metavar="FILE.html", help="write a page with learning curves, confusion matrix and mistakes")
    add_classifier_arguments(parser)
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings = checked_settings(args)

    from .destination import claimed, trained

    first = int(os.environ.get("RANK", 0)) == 0  # under torchrun, only this process writes or speaks
    with claimed(args, first) as destination:
        corpus = read_data(args) if first else read_corpus(args.data, read_options(args))
        data = training_data(args, corpus)
        for line in advice(corpus, args) if first else ():
            say(line)
        classifier = new_classifier(args, settings, data.node_columns)
        with trained(destination, args, classifier, data):
            if first:
                show_scores(args, classifier, data)
