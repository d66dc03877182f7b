"""``textssl evaluate``: a saved model's scores on labelled texts."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..data import Corpus, read_corpus
from ..data.labels import match_classes
from ..data.table import quoted
from ..errors import InputError
from ..report import check_page_path
from .common.outputs import check_not_input, write_report
from .common.reading import DATA_HELP, add_model_arguments, add_reader_arguments, file_rows, load_model, read_options
from .common.scores import format_coverage, format_scores, too_few_to_decide
from .common.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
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
    rows = [index for index in rows if corpus.splits[index] == "test"]
    if not rows:
        raise InputError("the test split has no labels; pass --split-column none to score the other texts")
    corpus.notes.append(f"Scoring the {len(rows):,} labelled texts of the test split")
    return rows


def _as_classes(corpus: Corpus, rows: list[int], model: Any, exact: bool) -> list[Any]:
    """The file's labels in the model's own spelling and shape."""
    lists = [[label] if isinstance(label, str) else label for label in map(corpus.labels.__getitem__, rows)]
    if not model.multilabel_ and any(len(row) != 1 for row in lists):
        raise InputError("some texts have several labels or none, but the model gives one; check --label-column")
    classes = model.classes_.tolist()
    meaning = match_classes(sorted({label for row in lists for label in row}), classes, exact)
    known = set(classes)
    unknown = [label for label, name in meaning.items() if name not in known]
    if unknown:
        corpus.notes.append(
            f"Labels that the model does not know, counted as errors: {quoted(unknown)}; it knows {quoted(classes)}"
        )
    lists = [[meaning[label] for label in row] for row in lists]
    return lists if model.multilabel_ else [row[0] for row in lists]


def run(args: argparse.Namespace) -> None:
    if args.report is not None:
        check_page_path(args.report, args.overwrite)
        check_not_input(args.report, args.data)
    model = load_model(args)
    corpus = read_corpus(args.data, read_options(args, model.predictor_))
    rows = _rows_to_score(corpus)
    labels = _as_classes(corpus, rows, model, args.exact_labels)
    for note in corpus.notes:  # only now, so that a refusal above is the one line that the user sees
        say(note)
    samples: list[Any] = corpus.inputs
    if columns := getattr(model, "node_columns", None):
        from .common import hgat

        hgat.tell_missing(columns, list(corpus.columns))
        samples = hgat.with_columns(corpus, columns)
    texts = [samples[index] for index in rows]
    scores = model.evaluate(texts, labels)
    if seen := int(model.predictor_.was_trained_on(texts).sum()):
        scores["seen_in_training"] = seen
        say(f"{seen:,} of the {len(texts):,} texts were used in training, so the scores flatter the model on those")
    scores["classes"] = {str(label): row for label, row in scores["classes"].items()}
    if args.json:
        print(json.dumps(scores, indent=2, default=lambda number: number.item()))
    else:
        print(format_scores(scores), format_coverage(scores["coverage"]), sep="\n\n")
    if warning := too_few_to_decide(scores):
        say(warning)
    if args.report is not None:
        subtitle = f"{len(texts):,} labelled texts of {Path(args.data).name}"
        write_report(args, args.model, model, subtitle, scores, (texts, labels), file_rows(corpus, rows))
