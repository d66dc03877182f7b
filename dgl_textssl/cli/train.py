"""``textssl train``: fit a classifier, save it, and score it beside simple rivals."""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

from ..classifiers.common import storage
from ..classifiers.common.samples import texts_of
from ..data import read_corpus
from ..errors import InputError
from ..report.files import check_page_path
from .common.advice import advice, chosen_model
from .common.classes import LABELS_HELP, in_classes, read_classes, with_labels
from .common.outputs import check_not_input
from .common.reading import DATA_HELP, add_reader_arguments, read_data, read_options
from .common.rivals import describe_choice
from .common.settings import add_classifier_arguments, check_settings, new_classifier
from .common.terminal import say
from .common.train_scores import fit_rivals_early, show_scores
from .common.training_data import TrainingData, training_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="DATA", help=f"{DATA_HELP}; several must have the same columns")
    add("--out", required=True, metavar="MODEL", help="the folder to save the model in")
    add(
        "--classes", metavar="FILE", help="a line for each class, NAME or NAME: DESCRIPTION, so that none needs a label"
    )
    add("--labels", action="append", default=[], metavar="FILE", help=LABELS_HELP)
    add(
        "--overwrite",
        action="store_true",
        help="replace an earlier model, any file at --report, and an unfinished run unless resuming",
    )
    add("--resume", action="store_true", help="go on from the last saved epoch of an interrupted run")
    add("--no-baseline", dest="baseline", action="store_false", help="do not fit simple rivals for comparison")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--report", metavar="FILE.html", help="write a page with learning curves, confusion matrix and mistakes")
    add_classifier_arguments(parser)
    add_reader_arguments(parser)
    parser.set_defaults(model=None)


def run(args: argparse.Namespace) -> None:
    args.data = ", ".join(args.sources)  # for messages
    is_pile = bool(args.classes or args.labels)
    if args.classes and args.model == "textssl":
        raise InputError("--classes trains HGAT; leave --model out")
    if args.classes:
        say("Training --model hgat: only it learns from the names of classes.")
    if args.model or args.classes or not args.labels:  # otherwise the data decide
        args.model = args.model or ("hgat" if args.classes else "textssl")
        check_settings(args)
    classes = read_classes(args.classes) if args.classes else None

    from ..classifiers.common.job import Destination
    from ..training import distributed
    from ..training.checkpoint import discard

    first = int(os.environ.get("RANK", 0)) == 0  # under torchrun, only this process writes or speaks
    if first and args.report is not None:
        check_page_path(args.report, args.overwrite, future_folder=Path(os.path.abspath(args.out)))
        for path in args.sources:
            check_not_input(args.report, path)
    destination = Destination(Path(args.out), args.overwrite, args.resume, first)
    with destination.claimed() as checkpoint:
        if first:
            corpus = read_data(args, args.sources, require_labels=not is_pile)
        else:
            corpus = read_corpus(args.sources, read_options(args), require_labels=not is_pile)
        corpus = with_labels(corpus, args)
        corpus = in_classes(corpus, classes, args) if classes else corpus
        if not args.model:
            args.model, reason = chosen_model(corpus, args, checkpoint)
            say(f"Training --model {args.model}: {reason}.")
        data = training_data(args, corpus)
        for line in advice(corpus, args) if first else ():
            say(line)
        classifier = new_classifier(args, data.node_columns)
        was_saved = args.resume and not args.overwrite and storage.is_model(destination.out)
        options: dict[str, Any] = {"descriptions": classes, "validation": data.validation}
        rivals: dict[str, Any] = {}
        meanwhile = partial(fit_rivals_early, data, rivals) if first and args.baseline else None
        try:
            with distributed.joined(args.device):
                is_restored = first and destination.recover(checkpoint, classifier, *data.given, **options)
                if must_fit := distributed.from_first(not is_restored):  # the reader has already judged the labels
                    options |= {"checkpoint": checkpoint, "resume": args.resume, "meanwhile": meanwhile}
                    classifier.fit(*data.given, **options, exact_labels=True)
            if first:
                _save(args, classifier, data, was_saved)
                show_scores(args, classifier, data, _source(args) or "standard input", rivals)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("run the same command with --resume to go on") from None
        if first and must_fit:  # last of all, so that a resumed run can still show its scores
            discard(checkpoint)


def _source(args: argparse.Namespace) -> str | None:
    return ", ".join(Path(os.path.abspath(path)).name for path in args.sources if path != "-") or None


def _save(args: argparse.Namespace, classifier: Any, data: TrainingData, was_saved: bool) -> None:
    predictor = classifier.predictor_
    if was_saved:
        say(f"This run had finished: its model is in {args.out}.")
    else:
        predictor.record.layout, predictor.record.source = data.corpus.layout, _source(args)
        classifier.save(Path(args.out).resolve(), overwrite=args.overwrite)
        say(f"Saved epoch {classifier.best_epoch_} of {len(classifier.history_)} in {args.out}.")
    if (agreement := getattr(predictor, "agreement", None)) is not None:
        say(f"It agrees with the nearest name on {agreement:.1%} of the training texts.")
    if choice := describe_choice(predictor, texts_of(data.given[0])):
        say(choice)
    predictor.use_cache()
