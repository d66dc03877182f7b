"""The rivals that a model must beat: TF-IDF with a linear SVM, and sentence vectors with logistic regression."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from ..text import Tokenizer
from .common import metrics
from .common.labels import Classes, as_labels
from .common.samples import Sample, as_samples, texts_of
from .textssl.linear import fit_svm

Encode = Callable[[list[str]], np.ndarray]
# From training samples, unseen ones, the targets and the number of classes: each variant's margins for the unseen.
Rival = Callable[[list[Sample], list[Sample], np.ndarray, int], Iterator[np.ndarray]]
# With several labels, the margins above which a label is given. At 0 alone, a rival would miss most of the rare ones.
CUT_OFFS = (0.0, -0.2, -0.4, -0.5, -0.6, -0.7, -0.8)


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


def _svm(features: Any, unseen: Any, targets: np.ndarray, classes: int) -> np.ndarray:
    return np.stack([unseen @ weight + bias for weight, bias in fit_svm(features, targets, classes)], axis=1)


def _on_words(samples: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    texts = texts_of(samples)
    for longest, words in product((1, 2), _word_rules(texts)):
        vectorizer = TfidfVectorizer(ngram_range=(1, longest), sublinear_tf=True, **words)
        try:
            features = vectorizer.fit_transform(texts)
        except ValueError:
            continue
        features = features if len(texts) == len(samples) else _features(vectorizer, samples)
        yield _svm(features, _features(vectorizer, unseen), targets, classes)


def _on_characters(
    samples: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int
) -> Iterator[np.ndarray]:
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    with suppress(ValueError):  # the texts are blank
        yield _svm(vectorizer.fit_transform(texts_of(samples)), _features(vectorizer, unseen), targets, classes)


def _on_vectors(
    encode: Encode, samples: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int
) -> Iterator[np.ndarray]:
    vectors, unseen_vectors = encode(texts_of(samples)), encode(texts_of(unseen))
    for strength in 1, 10, 100:
        model = LogisticRegression(C=strength)
        model = model if targets.ndim == 1 else OneVsRestClassifier(model)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of many classes, of labels that all texts have, and of slow convergence
            chances = model.fit(vectors, targets).predict_proba(unseen_vectors)
        yield 2 * chances - 1


def _on_names(
    encode: Encode, names: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int
) -> Iterator[np.ndarray]:
    yield encode(texts_of(unseen)) @ encode(texts_of(names))[targets.argsort()].T


def _predictions(rival: Rival, train: tuple[Any, Any], held_out: Any) -> list[list[list[Any]]]:
    """The labels that each variant of the rival gives the texts ``held_out``."""
    samples, unseen = as_samples(train[0]), as_samples(held_out)
    labels = as_labels(train[1], len(samples))
    if len(found := {label for row in labels for label in row or ()}) < 2:  # as in a small fold, or with --classes
        return [[[label]] * len(unseen) for label in found]
    classes = Classes.of(train[1], labels)
    variants = rival(samples, unseen, classes.encode(labels), len(classes))
    if classes.multilabel:
        return [classes.sets(margins > cut_off) for margins in variants for cut_off in CUT_OFFS]
    return [classes.sets(margins.argmax(1)) for margins in variants]


def _best(rival: Rival, splits: Sequence[tuple[Any, Any]]) -> dict[str, Any] | None:
    """The variant is chosen on the held-out texts themselves, which can only flatter the rival."""
    true = [row or () for texts, labels in splits[1::2] for row in as_labels(labels, len(texts))]
    by_fold = [_predictions(rival, train, held[0]) for train, held in zip(splits[::2], splits[1::2], strict=True)]
    results = [metrics.scores(true, list(chain(*variant))) for variant in zip(*by_fold, strict=False)]
    return max(results, key=lambda scores: scores["micro_f1"], default=None)


def svm_scores(*splits: tuple[Any, Any]) -> dict[str, Any] | None:
    """The scores of the better of 1-grams and 1-2-grams. None if training has no word or no label.

    ``splits`` are the training texts with their labels, then the held-out ones, and so on for any further folds.
    """
    return _best(_on_words, splits)


def character_scores(*splits: tuple[Any, Any]) -> dict[str, Any] | None:
    """As :func:`svm_scores`, on runs of 2 to 5 characters within words."""
    return _best(_on_characters, splits)


def regression_scores(encode: Encode, *splits: tuple[Any, Any]) -> dict[str, Any] | None:
    """As :func:`svm_scores`, for the best of three logistic regressions on the vectors that ``encode`` gives."""
    return _best(partial(_on_vectors, encode), splits)


def name_scores(encode: Encode, names: tuple[Any, Any], *splits: tuple[Any, Any]) -> list[dict[str, Any] | None]:
    """Of the nearest name, and of a regression that learns from the ``names`` too: descriptions with their classes."""
    alone, joined = list(splits), list(splits)
    alone[::2] = [names] * len(splits[::2])
    joined[::2] = [([*texts, *names[0]], [*labels, *names[1]]) for texts, labels in splits[::2]]
    return [_best(partial(_on_names, encode), alone), regression_scores(encode, *joined)]
