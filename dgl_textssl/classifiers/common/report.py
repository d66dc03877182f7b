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
        true = [row or () for row in as_labels(labelled[1], len(samples), predictor.classes)]
        chances = predictor.predict_proba(samples) if probabilities is None else probabilities
        decisions, confidence = predictor.calibration.decide(chances), chances.max(1)
        if predictor.classes.multilabel:
            wrong = decisions != predictor.classes.encode(true)
            confidence = (np.where(decisions, chances, 1 - chances) * wrong).max(1)
        texts = [sample.texts for sample in samples]
        outcomes = list(map(Outcome, texts, true, predictor.classes.sets(decisions), confidence.tolist(), rows))
    return scores_page(title, subtitle, predictor.record, scores, outcomes)
