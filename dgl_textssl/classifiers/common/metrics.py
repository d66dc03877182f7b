"""How good predictions are."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from .calibration import Parts
from .predictor import Predictor

BINS = 15
MIN_CONFIDENCES = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
CUT_OFFS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_ENDS = NormalDist().inv_cdf(0.975) * np.array([-1, 1])  # of a 95% interval, in standard errors
Labels = Sequence[Collection[Hashable]]


def scores(true: Labels, predicted: Labels) -> dict[str, Any]:
    """Accuracy and F1 from each text's labels. Macro F1 is over the labels that are true or predicted somewhere."""
    texts = [(set(a), set(b)) for a, b in zip(true, predicted, strict=True)]
    support = Counter(label for a, _ in texts for label in a)
    given = Counter(label for _, b in texts for label in b)
    found = Counter(label for a, b in texts for label in a & b)
    classes = {
        label: {
            "precision": found[label] / max(given[label], 1),
            "recall": found[label] / max(support[label], 1),
            "f1": 2 * found[label] / (given[label] + support[label]),
            "support": support[label],
        }
        for label in sorted(support + given, key=str)
    }
    return {
        "accuracy": sum(a == b for a, b in texts) / len(texts),
        "macro_f1": sum(row["f1"] for row in classes.values()) / max(len(classes), 1),
        "micro_f1": 2 * found.total() / max(given.total() + support.total(), 1),
        "documents": len(texts),
        "classes": classes,
    }


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and being right, over ``BINS`` bins of equal width."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(confidence))


def coverage(confidence: np.ndarray, correct: np.ndarray) -> list[dict[str, float]]:
    """The share of texts that each minimum confidence lets through, and the accuracy on those.

    A level that answers no text, or the same texts as the one below it, is left out.
    """
    levels: dict[int, dict[str, float]] = {}
    for least in MIN_CONFIDENCES:
        answered = confidence.round(6) >= least  # rounded as predict writes and compares it
        if count := int(answered.sum()):
            level = {"min_confidence": least, "answered": count / len(correct)}
            levels.setdefault(count, level | {"accuracy": float(correct[answered].mean())})
    return list(levels.values())


def cut_offs(probabilities: np.ndarray, present: np.ndarray, total: int) -> list[dict[str, float]]:
    """Precision and recall at each cut-off that is more precise than the lower ones. ``total`` counts true labels."""
    levels: list[dict[str, float]] = []
    for least in CUT_OFFS:
        given = probabilities >= least
        found = int(present[given].sum())
        precision = found / max(int(given.sum()), 1)
        if precision > (levels[-1]["precision"] if levels else 0):
            answered = float(given.any(1).mean())
            levels.append({"cut_off": least, "answered": answered, "precision": precision, "recall": found / total})
    return levels


def wilson_interval(share: float, count: int) -> list[float]:
    """The 95% interval of a proportion. Importing SciPy's would take longer than all the rest of an evaluation."""
    added = _ENDS**2 / count
    ends = share + added / 2 + _ENDS * np.sqrt((share * (1 - share) + added / 4) / count)
    return abs(ends / (1 + added)).round(12).tolist()


def label_errors(true: Labels, predicted: Labels) -> np.ndarray:
    """``[2, texts]``: each text's wrong and missing labels, and its true and predicted ones together.

    Micro F1 is 1 less the ratio of the two rows' sums.
    """
    return np.array([(len({*a} ^ {*b}), len({*a}) + len({*b})) for a, b in zip(true, predicted, strict=True)]).T


def _linearised_f1(counts: np.ndarray, added_errors: Sequence[int]) -> tuple[float, np.ndarray]:
    """Micro F1 and each text's influence on it, for the delta method.

    Texts of one label, with ``added_errors`` each, are added first, so that a handful of texts proves nothing.
    """
    errors, sizes = np.hstack([counts, [added_errors, [2] * len(added_errors)]])
    rate = errors.sum() / sizes.sum()
    return 1 - rate, (rate * sizes - errors) / sizes.sum()


def f1_interval(counts: np.ndarray) -> list[float]:
    """The 95% interval of micro F1, from :func:`label_errors`. It adds four texts, as Agresti and Coull's does."""
    f1, influence = _linearised_f1(counts, [0, 0, 2, 2])
    return (f1 + _ENDS * np.linalg.norm(influence)).clip(0, 1).tolist()


def f1_difference(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """One model's micro F1 less another's, from their :func:`label_errors`. With one label a text, that is accuracy.

    The paired 95% interval adds a fixed and a broken text, as Bonett and Price's does for two proportions.
    """
    our_f1, our_influence = _linearised_f1(ours, [0, 2])
    their_f1, their_influence = _linearised_f1(theirs, [2, 0])
    ends = our_f1 - their_f1 + _ENDS * np.linalg.norm(our_influence - their_influence)
    difference = theirs[0].sum() / theirs[1].sum() - ours[0].sum() / ours[1].sum()
    return {"difference": float(difference), "interval": ends.clip(-1, 1).tolist()}


def evaluate(predictor: Predictor, parts: Parts, true: list[Any]) -> dict[str, Any]:
    """All the figures for texts with the logits ``parts`` and the labels ``true``."""
    classes, probabilities = predictor.classes, predictor.calibration.probabilities(parts)
    decisions = predictor.calibration.decide(probabilities)
    predicted = classes.sets(decisions)
    result = scores(true, predicted)
    counts = label_errors(true, predicted)
    right = counts[0] == 0
    result["accuracy_interval"] = wilson_interval(right.mean(), len(right))
    result["coverage"] = coverage(predictor.calibration.confidence(probabilities), right)
    if classes.multilabel:
        present = classes.encode(true)
        ranked = np.take_along_axis(present, (-probabilities).argsort(1, kind="stable"), 1)
        result |= {f"precision_at_{k}": float(ranked[:, :k].mean()) for k in (1, 3, 5) if k < len(classes)}
        result["cut_offs"] = cut_offs(probabilities, present, sum(map(len, true)))
        result["micro_f1_interval"] = f1_interval(counts)
        # Most labels are rightly near 0 for any text, and would hide the error of those that a user sees.
        seen = decisions | (probabilities == probabilities.max(1, keepdims=True))
        confidence, correct = probabilities[seen], present[seen]
    else:
        confidence, correct = probabilities.max(1), right
    result["calibration_error"] = calibration_error(confidence, correct)
    if len(parts) > 1:
        alone = parts["graph"] > 0 if classes.multilabel else parts["graph"].argmax(1)
        result["graph_accuracy"] = scores(true, classes.sets(alone))["accuracy"]
    return result
