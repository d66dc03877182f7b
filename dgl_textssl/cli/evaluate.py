"""``textssl evaluate``: a saved model's scores on labelled texts."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..data import Corpus, read_corpus
from ..data.labels import listed, match_classes
from ..data.table import quoted
from ..errors import InputError
from ..report.comparison import comparison_tables, verdicts
from ..report.files import check_page_path
from .common import hgat
from .common.classes import distinct
from .common.outputs import check_not_input, write_report
from .common.reading import (
    DATA_HELP,
    add_model_arguments,
    add_reader_arguments,
    file_rows,
    placeholder_doubt,
    read_options,
)
from .common.scores import format_levels, format_scores, too_few_to_decide
from .common.terminal import format_table, printable, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--against", metavar="OTHER", help="a model to compare with, on the same texts")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with scores from 0 to 1")
    parser.add_argument("--report", metavar="FILE.html", help="write a page: curves, confusion matrix and mistakes")
    parser.add_argument("--overwrite", action="store_true", help="let --report replace a file that is no such page")
    add_reader_arguments(parser)


def _rows_to_score(corpus: Corpus) -> list[int]:
    rows = [index for index, label in enumerate(corpus.labels) if label is not None]
    if corpus.splits is None:
        return rows
    if "test" not in corpus.splits:
        corpus.notes.append("There is no test split, so all labelled texts are scored")
        return rows
    if not (rows := [index for index in rows if corpus.splits[index] == "test"]):
        raise InputError("the test split has no labels; pass --split-column none to score the other texts")
    corpus.notes.append(f"Scoring the {len(rows):,} labelled texts of the test split")
    return rows


class _Test:
    """The model in ``folder``, and the file as it reads it: the texts to score, and their labels as it spells them."""

    def __init__(self, args: argparse.Namespace, folder: str) -> None:
        from ..classifiers.loading import load_predictor

        self.model = load_predictor(folder, args.device)
        self.corpus = corpus = read_corpus(args.data, read_options(args, self.model))
        rows = _rows_to_score(corpus)
        self.numbers = file_rows(corpus, rows)
        self.written = [listed(corpus.labels[index]) or [] for index in rows]
        if not self.model.classes.multilabel and any(len(row) != 1 for row in self.written):
            raise InputError(f"some texts have several labels or none, but {folder} gives one; check --label-column")
        classes = self.model.classes_.tolist()
        self.meaning = meaning = match_classes(distinct(self.written), classes, args.exact_labels)
        self.unknown = unknown = [label for label, name in meaning.items() if name not in classes]
        if unknown and len(unknown) == len(meaning):
            fault = f"{args.data} has no labels to score on, only {quoted(unknown)}"
            raise InputError(f"{fault}; {folder} knows {quoted(classes)}, so check --label-column")
        if not (args.exact_labels or corpus.multilabel) and (doubt := placeholder_doubt(unknown)):
            raise InputError(doubt)
        if unknown:
            corpus.notes.append(
                f"Labels that {folder} does not know, counted as errors: {quoted(unknown)}; it knows {quoted(classes)}"
            )
        self.true = [[meaning[label] for label in row] for row in self.written]
        samples = hgat.samples_of(corpus, self.model.columns)
        self.texts = [samples[index] for index in rows]
        self.shown = [corpus.texts[index] for index in rows]
        self.seen = int(self.model.was_trained_on(self.texts).sum())
        if self.seen:
            corpus.notes.append(f"{self.seen:,} of the {len(rows):,} texts were used in training, flattering {folder}")
        self.logits = self.model.logits(self.texts)
        self.probabilities = self.model.calibration.probabilities(self.logits)
        self.answers = self.model.classes.sets(self.model.calibration.decide(self.probabilities))


def _compare(test: _Test, other: _Test) -> dict[str, Any]:
    """A text is fixed if fewer of its labels are wrong or missing than with the other model, and broken if more are."""
    from ..classifiers.common.metrics import f1_difference, label_errors, scores

    answers = test.answers, other.answers
    now, was = label_errors(test.true, answers[0]), label_errors(other.true, answers[1])
    classes: dict[str, Any] = {label: {"difference": 0.0} for label in test.meaning}
    for side, sign, each, given in ("now", 1, test, answers[0]), ("was", -1, other, answers[1]):
        by_class = scores(each.true, given)["classes"]
        for label, name in each.meaning.items():
            own = dict(by_class[name])
            classes[label] |= {"support": own.pop("support"), side: None if label in each.unknown else own}
            classes[label]["difference"] += sign * own["f1"]
    changes: dict[str, list[dict[str, Any]]] = {"fixed": [], "broken": []}
    for ours, theirs, *values in zip(now[0], was[0], test.numbers, test.shown, test.written, *answers, strict=True):
        if ours != theirs:
            change = dict(zip(("row", "text", "label", "now", "was"), values, strict=True))
            changes["fixed" if ours < theirs else "broken"].append(change)
    unshared, shared = {*test.unknown, *other.unknown}, None
    if unshared and (rows := [row for row, labels in enumerate(test.written) if unshared.isdisjoint(labels)]):
        shared = {"documents": len(rows), **f1_difference(now[:, rows], was[:, rows])}
    return {
        "measure": "micro_f1" if test.model.classes.multilabel or other.model.classes.multilabel else "accuracy",
        **f1_difference(now, was),
        **{kind: len(listing) for kind, listing in changes.items()},
        "shared": shared,
        "classes": classes,
        "changes": changes,
    }


def run(args: argparse.Namespace) -> None:
    from ..classifiers.common import metrics

    if args.report is not None:
        check_page_path(args.report, args.overwrite)
        check_not_input(args.report, args.data)
    if args.against and (args.data == "-" or Path(args.data).is_fifo()):
        raise InputError("--against reads DATA once for each model, so give a file and not standard input or a pipe")
    test = _Test(args, args.model)
    other = _Test(args, args.against) if args.against else test
    if (test.numbers, test.written) != (other.numbers, other.written):
        raise InputError("the two models read different labels from this file; pass --label-column or --merge-rows")
    for note in dict.fromkeys(test.corpus.notes + other.corpus.notes):  # only now, so that a refusal stands alone
        say(note)
    scores = metrics.evaluate(test.model, test.logits, [tuple(dict.fromkeys(row)) for row in test.true])
    if test.seen:
        scores["seen_in_training"] = test.seen
    if args.against:
        scores["against"] = {"name": Path(args.against).resolve().name, **_compare(test, other)}
    scores["classes"] = {str(label): row for label, row in scores["classes"].items()}
    if args.json:
        print(json.dumps(scores, indent=2, default=lambda number: number.item()))
    else:
        blocks = [format_scores(scores), format_levels(scores)]
        if against := scores.get("against"):
            blocks += map(format_table, comparison_tables(against))
            blocks += map(printable, verdicts(against, args.model, args.against))
        print(*blocks, sep="\n\n")
    if warning := too_few_to_decide(scores):
        say(warning)
    if args.report is not None:
        subtitle = f"{len(test.texts):,} labelled texts of {Path(args.data).name}"
        labelled = test.texts, test.true if test.model.classes.multilabel else [row[0] for row in test.true]
        write_report(args, args.model, test.model, subtitle, scores, labelled, test.numbers, test.probabilities)
