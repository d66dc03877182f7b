"""Finding the texts whose labels are likeliest to be wrong."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._torch_state import building
from ..data.splits import duplicate_key
from ..errors import InputError
from .common.calibration import calibrate
from .common.estimator import TextClassifier
from .common.labels import one_hot
from .common.run import Run
from .common.settings import HOLDOUT_SETTINGS
from .textssl.classifier import TextSSLClassifier

FOLDS = 3


class Finding(NamedTuple):
    """One labelled text. With several labels a text, labels are lists, and a probability is that of a whole list."""

    row: int  # in X, from 0
    label: Any
    suggested_label: Any
    label_probability: float
    suggested_probability: float
    conflicts: list[int]  # for each other label that a duplicate of the text has, the first such row


def audit(X: Any, y: Any, classifier: TextClassifier | None = None) -> list[Finding]:
    """Rank labelled texts from the likeliest wrong label to the likeliest right one.

    Each text is predicted by a model that did not learn from it or from a duplicate of it. The texts are ranked by
    that model's probability of their own label, which confident learning (Northcutt et al., 2021) calls
    self-confidence.

    Parameters
    ----------
    X, y
        As for ``fit``.
    classifier : TextSSLClassifier or HGATClassifier, optional
        Gives the settings, and is not changed. Its ``cv`` is the number of folds, 3 by default.

    Returns
    -------
    list of named tuples
        ``row`` (from 0), ``label``, ``suggested_label``, ``label_probability``, ``suggested_probability`` and
        ``conflicts``, the rows of duplicates with another label. ``pandas.DataFrame`` takes the list as it is.

    Examples
    --------
    >>> texts = [f"{word} prices rose {day}" for word in ("oil", "wheat") for day in range(15)]
    >>> labels = ["grain"] + ["crude"] * 14 + ["grain"] * 15
    >>> first = audit(texts, labels, TextSSLClassifier(vectors="none", random_state=0))[0]
    >>> first.row, first.suggested_label
    (0, 'crude')
    """
    classifier = TextSSLClassifier(random_state=0) if classifier is None else classifier
    if not isinstance(classifier, TextClassifier):
        raise InputError(f"audit takes a TextSSLClassifier or an HGATClassifier; got {type(classifier).__name__}.")
    params = classifier.get_params(deep=False)
    with building():
        run = classifier.run_class(params | dict.fromkeys(HOLDOUT_SETTINGS) | {"cv": params["cv"] or FOLDS}, X, y)
        run.prepare()
        parts, priors, _ = run.cross_validate()
    classes, targets = run.classes, run.targets[run.labelled]
    calibration = calibrate(parts, priors, targets)
    calibration = replace(calibration, thresholds=[0.5] * len(calibration.thresholds))  # the likeliest set of labels
    probabilities = calibration.probabilities(parts)
    truth = one_hot(targets, len(classes))
    given = np.where(truth, probabilities, 1 - probabilities if classes.multilabel else 1).prod(1)
    labels, suggested = (
        [row if classes.multilabel else row[0] for row in classes.sets(decisions)]
        for decisions in (targets, calibration.decide(probabilities))
    )
    rows = [run.origin[row] for row in run.labelled]
    columns = rows, labels, suggested, given.tolist(), calibration.confidence(probabilities).tolist(), _conflicts(run)
    return sorted(map(Finding._make, zip(*columns, strict=True)), key=lambda finding: finding.label_probability)


def _conflicts(run: Run) -> list[list[int]]:
    first_rows: dict[str, dict[Any, int]] = defaultdict(dict)
    copies = [first_rows[duplicate_key(run.samples[row].text)] for row in run.labelled]
    for row, by_label in zip(run.labelled, copies, strict=True):
        by_label.setdefault(run.labels[row], run.origin[row])
    return [
        [other for label, other in by_label.items() if label != run.labels[row]]
        for row, by_label in zip(run.labelled, copies, strict=True)
    ]
