"""The rival that a model must beat: scikit-learn's TF-IDF and a linear SVM."""

from collections.abc import Sequence
from itertools import chain, product
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from ..text import Tokenizer
from .common import metrics
from .common.labels import Classes, as_labels
from .common.samples import Sample, as_samples, texts_of
from .textssl.linear import fit_svm


def _word_rules(texts: Sequence[str]) -> list[dict[str, Any]]:
    """scikit-learn's, and ours too for scripts in which its rule takes a sentence for a word or cuts words apart."""
    sample = "".join(text[:200] for text in texts[:: 1 + len(texts) // 200])
    if sum(character > "\u052f" for character in sample) < len(sample) / 10:  # Latin, Greek and Cyrillic
        return [{}]
    split = Tokenizer().sentences
    return [{}, {"tokenizer": lambda text: [word for words in split(text) for word in words], "token_pattern": None}]


def _features(vectorizer: TfidfVectorizer, samples: list[Sample]) -> sparse.csr_matrix:
    """A pair has each text's terms, their product and their absolute difference, and the two texts' overlap."""
    rows = vectorizer.transform(texts_of(samples))
    if rows.shape[0] == len(samples):
        return rows
    first, second = rows[::2], rows[1::2]
    shared = first.multiply(second)
    overlaps = [
        shared.sum(1),
        *(one.multiply(one).multiply(other > 0).sum(1) for one, other in ((first, second), (second, first))),
    ]
    return sparse.hstack([first / 2, second / 2, shared, abs(first - second), *map(sparse.csr_matrix, overlaps)], "csr")


def _predictions(train: tuple[Any, Any], held_out: Any) -> list[list[list[Any]]]:
    """The labels that each variant of the baseline gives the texts ``held_out``."""
    samples, unseen_samples = as_samples(train[0]), as_samples(held_out)
    labels = as_labels(train[1], len(samples))
    if len(found := {label for row in labels for label in row or ()}) == 1:  # a small fold may have a single class
        return [[list(found)] * len(unseen_samples)]
    classes, texts, results = Classes.of(train[1], labels), texts_of(samples), []
    targets = classes.encode(labels)
    for longest, words in product((1, 2), _word_rules(texts)):
        vectorizer = TfidfVectorizer(ngram_range=(1, longest), sublinear_tf=True, **words)
        try:
            features = vectorizer.fit_transform(texts)
        except ValueError:
            continue
        features = features if len(texts) == len(samples) else _features(vectorizer, samples)
        unseen = _features(vectorizer, unseen_samples)
        del vectorizer
        margins = np.stack([unseen @ w + b for w, b in fit_svm(features, targets, len(classes.values))], axis=1)
        results.append(classes.sets(margins.argmax(1) if targets.ndim == 1 else margins > 0))
    return results


def svm_scores(*splits: tuple[Any, Any]) -> dict[str, Any] | None:
    """The scores of the better of 1-grams and 1-2-grams. None if the texts hold no word.

    ``splits`` are the training texts with their labels, then the held-out ones, and so on for any further folds.
    The choice is made on the held-out texts themselves, which can only flatter the baseline.
    """
    true = [row or () for texts, labels in splits[1::2] for row in as_labels(labels, len(texts))]
    by_fold = [_predictions(train, held_out[0]) for train, held_out in zip(splits[::2], splits[1::2], strict=True)]
    results = [metrics.scores(true, list(chain(*variant))) for variant in zip(*by_fold, strict=False)]
    return max(results, key=lambda scores: scores["accuracy"], default=None)
