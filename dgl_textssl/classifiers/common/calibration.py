"""From the logits of a model's parts to probabilities and decisions, fitted on validation data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..._threads import one_blas_thread
from .labels import one_hot

Parts = dict[str, np.ndarray]  # the logits of each part of a model, by its name
PRIOR_TEXTS = 10.0  # the priors count as this many validation texts, so they decide when there are very few
OWN_THRESHOLD_FROM = 10  # validation texts that a label needs for a threshold of its own


def _probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    if multilabel:
        return np.exp(-np.logaddexp(0, -logits))
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


@dataclass(frozen=True)
class Calibration:
    """``logits = sum(weights[part] * logits of part) + bias``. Only multi-label models have ``thresholds``."""

    weights: dict[str, float]
    bias: float = 0.0
    thresholds: list[float] = field(default_factory=list)

    def logits(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.add(sum(weight * parts[name].astype(np.float64) for name, weight in self.weights.items()), self.bias)

    def probabilities(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        return _probabilities(self.logits(parts), bool(self.thresholds))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Class numbers, or a boolean row for each text."""
        return probabilities >= np.array(self.thresholds) if self.thresholds else probabilities.argmax(1)

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """For each text, the probability that :meth:`decide` is right.

        With several labels, all must be rightly given or withheld, and they are taken to be independent.
        """
        if not self.thresholds:
            return probabilities.max(1)
        return np.where(self.decide(probabilities), probabilities, 1 - probabilities).prod(1)


def calibrate(
    parts: Mapping[str, np.ndarray],
    priors: Mapping[str, float],
    targets: np.ndarray,
    row_weight: np.ndarray | None = None,
) -> Calibration:
    """The non-negative weights of the greatest likelihood. With one part, that is temperature scaling."""
    from scipy.optimize import minimize

    multilabel = targets.ndim == 2
    stack = [parts[name].astype(np.float64) for name in priors]
    count, classes = stack[0].shape
    if not count:
        return Calibration(dict(priors), thresholds=[0.5] * classes * multilabel)
    truth = one_hot(targets, classes)
    # Platt's correction: without it, a validation set with no mistake would ask for certainty.
    truth = truth * (1 - 1 / (count + 2)) + 1 / (count + 2) / classes
    row = np.ones((count, 1)) if row_weight is None else row_weight[:, None] / row_weight.mean()
    start = np.array([*priors.values(), 0.0])
    spread = np.array([*priors.values(), 1.0])

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(x[:-1], stack, 1) + x[-1]
        normaliser = np.logaddexp(0, logits) if multilabel else np.logaddexp.reduce(logits, axis=1, keepdims=True)
        error = row * (_probabilities(logits, multilabel) - truth)
        deviation = (x - start) / spread
        value = (row * normaliser).sum() - (row * truth * logits).sum() + PRIOR_TEXTS * deviation @ deviation / 2
        gradient = np.array([*((error * part).sum() for part in stack), error.sum()]) + PRIOR_TEXTS * deviation / spread
        return value / count, gradient / count

    bounds = [(1e-3, None)] * len(stack) + [(None, None) if multilabel else (0, 0)]
    with one_blas_thread():
        *found, bias = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
    weights = dict(zip(priors, found, strict=True))
    if not multilabel:
        return Calibration(weights)
    probabilities = Calibration(weights, bias, [0.5] * classes).probabilities(parts)
    shared = _best_threshold(probabilities.ravel(), targets.ravel())
    thresholds = [
        _best_threshold(scores, present) if present.sum() >= OWN_THRESHOLD_FROM else shared
        for scores, present in zip(probabilities.T, targets.T, strict=True)
    ]
    return Calibration(weights, bias, thresholds)


def _best_threshold(scores: np.ndarray, present: np.ndarray) -> float:
    """The threshold with the best F1. A tie goes to the threshold nearest to 0.5."""
    cuts = np.array(sorted(np.arange(1, 19) / 20, key=lambda cut: abs(cut - 0.5)))
    f1 = [2 * (present & (scores >= cut)).sum() / max(present.sum() + (scores >= cut).sum(), 1) for cut in cuts]
    return float(cuts[np.argmax(f1)])
