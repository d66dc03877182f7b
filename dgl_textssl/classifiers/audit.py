"""Finding the texts whose labels are likeliest to be wrong."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from .._torch_state import building, explaining_gpu_memory
from ..data.splits import duplicate_key
from ..errors import InputError
from .common.calibration import calibrate
from .common.dataset import Dataset
from .common.estimator import TextClassifier
from .common.fitting import cross_validate
from .common.job import Job, memory_advice
from .common.labels import one_hot
from .textssl.classifier import TextSSLClassifier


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
    return audit_and_estimate(X, y, classifier)[0]


def audit_and_estimate(X: Any, y: Any, classifier: TextClassifier | None) -> tuple[list[Finding], dict[str, int]]:
    """The findings and, with one label a text, what :func:`estimate_wrong` gives."""
    classifier = TextSSLClassifier(random_state=0) if classifier is None else classifier
    if not isinstance(classifier, TextClassifier):
        raise InputError(f"audit takes a TextSSLClassifier or an HGATClassifier; got {type(classifier).__name__}.")
    job = Job(classifier, X, y, only_folds=True)
    plan, data = job.plan(), job.data
    with building(), explaining_gpu_memory(memory_advice(plan)):
        folded, _ = cross_validate(job.method, plan, data, job.method.prepare(plan, data))
        _, parts, priors = job.method.complete(plan, data, folded)
    classes, targets = data.classes, data.targets[data.labelled]
    calibration = calibrate(parts, priors, targets)
    calibration = replace(calibration, thresholds=[0.5] * len(calibration.thresholds))  # the likeliest set of labels
    probabilities = calibration.probabilities(parts)
    truth = one_hot(targets, len(classes))
    given = np.where(truth, probabilities, 1 - probabilities if classes.multilabel else 1).prod(1)
    labels, suggested = (
        [row if classes.multilabel else row[0] for row in classes.sets(decisions)]
        for decisions in (targets, calibration.decide(probabilities))
    )
    rows = [data.origin[row] for row in data.labelled]
    columns = rows, labels, suggested, given.tolist(), calibration.confidence(probabilities).tolist(), _conflicts(data)
    findings = sorted(map(Finding._make, zip(*columns, strict=True)), key=lambda finding: finding.label_probability)
    return findings, {} if classes.multilabel else estimate_wrong(calibration.logits(parts), targets)


def estimate_wrong(logits: np.ndarray, targets: np.ndarray) -> dict[str, int]:
    """From held-out logits: how many labels are ``wrong``, a 90% range, and the rank at which a review should ``stop``.

    A label is taken to be right or, at some rate, any other class at random. Wrong labels make a model unsure, so the
    logits get a factor. The posterior of the two, on a grid, puts a dispute down to the model where that is unsure.
    """
    rates = np.linspace(0.001, 0.7, 200) ** 2
    own = np.array([softmax(x * logits, axis=1)[np.arange(len(targets)), targets] for x in np.geomspace(0.7, 8, 40)])
    other = (1 - own) / (logits.shape[1] - 1)
    posterior = softmax([np.log((1 - rate) * own + rate * other).sum(1) for rate in rates])
    low, middle, high = np.searchsorted(posterior.sum(1).cumsum(), [0.05, 0.5, 0.95])
    rate, factor = rates[middle], posterior[middle].argmax()
    chances = rate * other[factor] / ((1 - rate) * own[factor] + rate * other[factor])
    counts = np.rint(rates * len(targets)).astype(int).tolist()
    stop = max(int((chances >= 0.1).sum()), counts[high])
    return {"wrong": counts[middle], "low": counts[low], "high": counts[high], "stop": stop}


def _conflicts(data: Dataset) -> list[list[int]]:
    first_rows: dict[str, dict[Any, int]] = defaultdict(dict)
    copies = [first_rows[duplicate_key(data.samples[row].text)] for row in data.labelled]
    for row, by_label in zip(data.labelled, copies, strict=True):
        by_label.setdefault(data.labels[row], data.origin[row])
    return [
        [other for label, other in by_label.items() if label != data.labels[row]]
        for row, by_label in zip(data.labelled, copies, strict=True)
    ]
