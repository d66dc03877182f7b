"""How good predictions are."""

from collections.abc import Collection, Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from .calibration import Parts
from .predictor import Predictor

BINS = 15
MIN_CONFIDENCES = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
CUT_OFFS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
Labels = Sequence[Collection[Hashable]]


def scores(true: Labels, predicted: Labels) -> dict[str, Any]:
    """Accuracy and F1 from each text's labels. Macro F1 is over the labels that are true or predicted somewhere."""
    labels = sorted(dict.fromkeys(chain(*true, *predicted)), key=str)
    # Two spare columns, since scikit-learn takes a matrix with fewer for something other than sets of labels.
    binarizer = MultiLabelBinarizer(classes=[*labels, object(), object()], sparse_output=True).fit([])
    matrices = binarizer.transform(true), binarizer.transform(predicted)
    columns = [column[:-2].tolist() for column in precision_recall_fscore_support(*matrices, zero_division=0)]
    return {
        "accuracy": float(accuracy_score(*matrices)),
        "macro_f1": sum(columns[2]) / max(len(labels), 1),
        "micro_f1": float(f1_score(*matrices, average="micro", zero_division=0)),
        "documents": len(true),
        "classes": {
            label: {"precision": precision, "recall": recall, "f1": f1, "support": int(support)}
            for label, precision, recall, f1, support in zip(labels, *columns, strict=True)
        },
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
    """What each cut-off on a label's probability gives, of ``total`` true labels, if it beats the lower ones."""
    levels: list[dict[str, float]] = []
    for least in CUT_OFFS:
        given = probabilities >= least
        found = int(present[given].sum())
        precision = found / max(int(given.sum()), 1)
        if precision > (levels[-1]["precision"] if levels else 0):
            answered = float(given.any(1).mean())
            levels.append({"cut_off": least, "answered": answered, "precision": precision, "recall": found / total})
    return levels


def f1_difference(errors: Any, sizes: Any) -> dict[str, Any]:
    """One model's micro F1 less another's, with its paired 95% interval. With one label a text, that is accuracy.

    Both arguments are ``[2 models, texts]``: a text's wrong and missing labels, and its true and given ones together.
    The interval is the delta method's. As in Bonett and Price's for two proportions, it first adds a fixed and a broken
    text, so that a handful of changes proves nothing.
    """
    ours, theirs = np.sum(errors, 1) / np.sum(sizes, 1)
    errors = np.hstack([errors, 2 * np.eye(2)])
    sizes = np.hstack([sizes, np.full((2, 2), 2)])
    rates = errors.sum(1) / sizes.sum(1)
    influence = (errors - rates[:, None] * sizes) / sizes.sum(1, keepdims=True)
    ends = rates[1] - rates[0] + np.array([-1.96, 1.96]) * np.linalg.norm(influence[1] - influence[0])
    return {"difference": float(theirs - ours), "interval": ends.clip(-1, 1).tolist()}


def evaluate(predictor: Predictor, parts: Parts, true: list[Any]) -> dict[str, Any]:
    """All the figures for texts with the logits ``parts`` and the labels ``true``."""
    classes, probabilities = predictor.classes, predictor.calibration.probabilities(parts)
    predicted = classes.sets(predictor.calibration.decide(probabilities))
    result = scores(true, predicted)
    right = np.array([set(a) == set(b) for a, b in zip(true, predicted, strict=True)])
    result["accuracy_interval"] = list(map(float, binomtest(right.sum(), len(right)).proportion_ci(method="wilson")))
    result["coverage"] = coverage(predictor.calibration.confidence(probabilities), right)
    if classes.multilabel:
        present = classes.encode(true)
        ranked = np.take_along_axis(present, (-probabilities).argsort(1, kind="stable"), 1)
        result |= {f"precision_at_{k}": float(ranked[:, :k].mean()) for k in (1, 3, 5) if k < len(classes)}
        result["cut_offs"] = cut_offs(probabilities, present, sum(map(len, true)))
        confidence, correct = probabilities.ravel(), present.ravel()
    else:
        confidence, correct = probabilities.max(1), probabilities.argmax(1) == classes.encode(true)
    result["calibration_error"] = calibration_error(confidence, correct)
    if len(parts) > 1:
        alone = parts["graph"] > 0 if classes.multilabel else parts["graph"].argmax(1)
        result["graph_accuracy"] = scores(true, classes.sets(alone))["accuracy"]
    return result
