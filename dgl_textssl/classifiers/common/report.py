"""A classifier's record and its answers on labelled texts, as a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...report.mistakes import Outcome
from ...report.scores import scores_page
from .labels import as_labels
from .predictor import Predictor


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
        true = [row or () for row in as_labels(labelled[1], len(samples), predictor.classes)]
        decisions = predictor.calibration.decide(chances)
        confidence = chances.max(1)
        if predictor.classes.multilabel:
            wrong = decisions != predictor.classes.encode(true)
            confidence = (np.where(decisions, chances, 1 - chances) * wrong).max(1)
        columns = [sample.texts for sample in samples], true, predictor.classes.sets(decisions), confidence.tolist()
        outcomes = [Outcome(*row) for row in zip(*columns, rows, strict=True)]
    return scores_page(
        title,
        subtitle,
        history=predictor.record.history,
        kept_epoch=predictor.record.best_epoch,
        scores=scores,
        outcomes=outcomes,
        multilabel=predictor.classes.multilabel,
    )
