"""What ``textssl train`` says of a trained model: its scores beside simple rivals', and the report."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

from ..._native import cpu_module
from ...classifiers.common.settings import is_small_encoder
from ...report.scores import headlines
from . import hgat
from .classes import show_survey
from .outputs import write_report
from .reading import file_rows
from .rivals import FROM_NAMES, SVM, rival_scores
from .scores import format_scores, too_few_to_decide
from .terminal import printable, say
from .training_data import Part, TrainingData, rows_in, take

if TYPE_CHECKING:
    from ...classifiers.common.dataset import Split
    from ...classifiers.common.estimator import TextClassifier

_TITLES = {
    "test": "Test scores",
    "validation": "Validation scores (these texts also chose the epoch and weights)",
    "cross-validation": "Cross-validation scores (each text was held out in turn, and together they chose the weights)",
}


def _baseline_splits(split: Split, data: TrainingData) -> list[Part]:
    """The texts that the baseline learns from and is scored on, as ``svm_scores`` takes them."""
    if rows_in(data.corpus, "test"):
        return [data.labelled("train"), data.labelled("test")]
    if split.folds is None:
        return [take(data.given, split.train), take(data.validation or data.given, split.validation)]
    return [
        take(data.given, [row for row, fold in zip(split.train, split.folds, strict=True) if (fold == number) == held])
        for number in sorted(set(split.folds))
        for held in (False, True)
    ]


def fit_rivals_early(data: TrainingData, rivals: dict[str, Any], predictor: Any, split: Split) -> None:
    """Fill in ``rivals`` beside the steps, unless they need liblinear or torch, whose random states are shared."""
    is_scored = split.validation or rows_in(data.corpus, "test")
    if is_scored and cpu_module() and is_small_encoder(predictor.settings.vectors):
        rivals |= rival_scores(predictor, _baseline_splits(split, data))


def _print(name: str, scores: dict[str, Any], rivals: dict[str, dict[str, Any]], multilabel: bool) -> None:
    print(printable(f"{_TITLES[name]}\n\n{format_scores(scores)}\n"))
    if multilabel:
        print(f"{name.capitalize()} micro F1: {scores['micro_f1']:.2%}")
    else:
        print(f"{name.capitalize()} accuracy: {scores['accuracy']:.2%}" + hgat.describe_accuracies(scores))
    if seen := scores.get("seen_in_training"):
        print(f"Training used {seen:,} of these {scores['documents']:,} texts, so the score flatters the model.")
    if (folded := scores.get("cross_validation")) and not multilabel:
        _, accuracy, interval = headlines(folded)[0]
        print(f"Cross-validation accuracy: {accuracy} ({interval})")
    strongest = max(rivals, key=lambda rival: rivals[rival]["micro_f1"], default=None)
    for rival, own in rivals.items():
        if rival in (SVM, *FROM_NAMES, strongest):
            figure = f"micro F1 {own['micro_f1']:.2%}" if multilabel else f"{own['micro_f1']:.2%}"
            print(f"{rival} baseline: {figure} (macro F1 {own['macro_f1']:.2%})")
    if strongest and (gap := 100 * (rivals[strongest]["micro_f1"] - scores["micro_f1"])) >= 0.005:
        print(f"This model trails the best baseline by {gap:.2f} points on these {scores['documents']:,} texts.")


def show_scores(
    args: argparse.Namespace, classifier: TextClassifier, data: TrainingData, source: str, rivals: dict[str, Any]
) -> None:
    corpus, split, scores = data.corpus, classifier.split_, classifier.validation_scores_
    predictor: Any = classifier.predictor_
    if rows := rows_in(corpus, "test"):
        name, scores = "test", classifier.evaluate(*data.labelled("test"))
        if seen := int(predictor.was_trained_on(data.labelled("test")[0]).sum()):
            scores["seen_in_training"] = seen
        if split.folds:
            scores["cross_validation"] = classifier.validation_scores_
        if args.model == "hgat":
            scores |= hgat.accuracies(classifier, corpus, data.samples, args.seed)
    else:
        name = "cross-validation" if split.folds else "validation"
        pool = rows_in(corpus, "val") or rows_in(corpus, "train", labelled=False)
        rows = [pool[i] for i in split.validation]
    if scores and args.baseline and not rivals:
        rivals = rival_scores(predictor, _baseline_splits(split, data))
    survey = show_survey(getattr(predictor, "survey", []), data.given[0], args.json)
    if args.json:
        more = {"baseline": rivals.get(SVM), "rivals": rivals, "sentence_vectors": predictor.record.sentence_vectors}
        print(json.dumps({"split": name, **scores, **more, **survey} if scores else survey))
    elif scores:
        _print(name, scores, rivals, classifier.multilabel_)
    if not scores:
        say("No text was held out, so there is no score. Use 'textssl evaluate' on other texts.")
    elif warning := too_few_to_decide(scores):
        held_out = name == "validation" and data.validation is None
        say(f"{warning} --cv 5 scores on all labelled texts." if held_out else warning)
    if args.report is None:
        return
    subtitle = "No text was held out"
    if scores:
        scores = scores | {"rivals": rivals}
        subtitle = f"{len(rows):,} {name} texts of {source}"
        if name == "validation":
            subtitle += ", which also chose the epoch and weights"
        if name != "test" and split.probabilities is None:
            say("The report lists no mistakes, since a saved model does not keep its answers on the validation texts.")
            rows = []
    chances = None if name == "test" else split.probabilities
    labelled = take((data.samples, corpus.labels), rows)
    write_report(args, args.out, predictor, subtitle, scores, labelled, file_rows(corpus, rows), chances)
