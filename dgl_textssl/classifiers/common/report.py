"""A classifier's record and its answers on labelled texts, as a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...report.mistakes import Outcome
from ...report.scores import scores_page
from .labels import as_labels
from .predictor import Predictor


def _outcomes(
    predictor: Predictor, texts: Sequence[Sequence[str]], labels: Any, rows: Sequence[int], chances: np.ndarray
) -> list[Outcome]:
    true = [row or () for row in as_labels(labels, len(texts), predictor.classes)]
    decisions = predictor.calibration.decide(chances)
    confidence = chances.max(1)
    if predictor.classes.multilabel:
        wrong = decisions != predictor.classes.encode(true)
        confidence = (np.where(decisions, chances, 1 - chances) * wrong).max(1)
    predicted = predictor.classes.sets(decisions)
    return [Outcome(*row) for row in zip(texts, true, predicted, confidence.tolist(), rows, strict=True)]


def report_page(
    predictor: Predictor,
    title: str,
    subtitle: str,
    scores: Mapping[str, Any] | None,
    labelled: tuple[Any, Any],
    rows: Sequence[int],
    probabilities: np.ndarray | None = None,
) -> str:
    """``scores`` are those of the ``labelled`` texts, which are predicted afresh unless ``probabilities`` are given.

    ``rows`` are those texts' rows in the user's file.
    """
    outcomes = []
    if scores:
        samples = predictor.samples(labelled[0])
        chances = predictor.predict_proba(samples) if probabilities is None else probabilities
        outcomes = _outcomes(predictor, [sample.texts for sample in samples], labelled[1], rows, chances)
    return scores_page(title, subtitle, predictor.record, scores, outcomes)
