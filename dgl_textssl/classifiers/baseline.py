"""The rivals that a model must beat: TF-IDF with a linear SVM, and sentence vectors with logistic regression."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits

from .._threads import in_threads
from ..graphs.sparse import Csr
from ..text import Tokenizer
from .common import metrics
from .common.labels import Classes, as_labels
from .common.samples import Sample, as_samples, texts_of
from .common.tfidf import inverse_document_frequency, tf_idf
from .textssl.linear import fit_svm

Encode = Callable[[list[str]], np.ndarray]
Split = Callable[[str], list[str]]
# From training samples, unseen ones, the targets and the number of classes: each variant's margins for the unseen.
Rival = Callable[[list[Sample], list[Sample], np.ndarray, int], Iterator[np.ndarray]]
# With several labels, the margins above which a label is given. At 0 alone, a rival would miss most of the rare ones.
CUT_OFFS = (0.0, -0.2, -0.4, -0.5, -0.6, -0.7, -0.8)


def _word_rules(texts: Sequence[str]) -> list[Split]:
    """scikit-learn's, and ours too for scripts in which its rule takes a sentence for a word or cuts words apart."""
    usual, sentences = CountVectorizer().build_analyzer(), Tokenizer().sentences
    sample = "".join(text[:200] for text in texts[:: 1 + len(texts) // 200])
    if sum(character > "\u052f" for character in sample) < len(sample) / 10:  # Latin, Greek and Cyrillic
        return [usual]
    return [usual, lambda text: list(chain(*sentences(text.lower())))]


def _numbered(texts: list[str], split: Split) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The distinct words; and for each running word, the number of its text and its own."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    found = [list(map(numbers.__getitem__, split(text))) for text in texts]
    text = np.repeat(np.arange(len(texts)), list(map(len, found)))
    return list(numbers), text, np.fromiter(chain.from_iterable(found), np.int64, len(text))


def _paired(rows: sparse.csr_matrix) -> sparse.csr_matrix:
    """A pair has each text's terms, their product and their absolute difference, and the two texts' overlap."""
    first, second = rows[::2], rows[1::2]
    shared = first.multiply(second)
    overlaps = [
        shared.sum(1),
        *(one.multiply(one).multiply(other > 0).sum(1) for one, other in ((first, second), (second, first))),
    ]
    return sparse.hstack([first / 2, second / 2, shared, abs(first - second), *map(sparse.csr_matrix, overlaps)], "csr")


def _svm(counts: sparse.csr_matrix, samples: list[Sample], targets: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """``counts`` has the terms of the texts of ``samples``, and then of the unseen. Without a term there is no SVM."""
    known = len(texts_of(samples))
    counts = counts[:, counts[:known].getnnz(0) > 0]
    if counts.shape[1]:
        rows = tf_idf(counts, inverse_document_frequency(counts[:known])).scipy()
        rows = rows if known == len(samples) else _paired(rows)
        unseen, fitted = rows[len(samples) :], fit_svm(rows[: len(samples)], targets, classes)
        yield np.stack([unseen @ weight + bias for weight, bias in fitted], axis=1)


def _on_words(samples: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """The features are those of ``TfidfVectorizer(sublinear_tf=True)``, which would spell out each 2-gram."""
    texts = texts_of(samples + unseen)
    for split in _word_rules(texts_of(samples)):
        words, text, word = _numbered(texts, split)
        alone = Csr.counting(text, word, (len(texts), len(words))).scipy()
        follows = np.flatnonzero(text[1:] == text[:-1])
        grams, gram = np.unique(word[follows] * len(words) + word[follows + 1], return_inverse=True)
        in_twos = Csr.counting(text[follows], gram, (len(texts), len(grams))).scipy()
        yield from _svm(alone, samples, targets, classes)
        yield from _svm(sparse.hstack([alone, in_twos], "csr"), samples, targets, classes)


def _on_characters(
    samples: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int
) -> Iterator[np.ndarray]:
    """No run crosses a space, so each distinct word is cut up once."""
    texts = texts_of(samples + unseen)
    words, text, word = _numbered(texts, str.split)
    if words:
        runs = CountVectorizer(analyzer="char_wb", ngram_range=(2, 5), dtype=np.float32).fit_transform(words)
        yield from _svm(Csr.counting(text, word, (len(texts), len(words))).scipy() @ runs, samples, targets, classes)


def _on_vectors(
    encode: Encode, samples: list[Sample], unseen: list[Sample], targets: np.ndarray, classes: int
) -> Iterator[np.ndarray]:
    vectors, unseen_vectors = encode(texts_of(samples)), encode(texts_of(unseen))

    def margins(strength: int) -> np.ndarray:
        model = LogisticRegression(C=strength)
        model = model if targets.ndim == 1 else OneVsRestClassifier(model)
        return 2 * model.fit(vectors, targets).predict_proba(unseen_vectors) - 1

    # NumPy's and SciPy's BLAS would take turns, each with a pool that spins through the other's turn. A warm start
    # would weaken the rival, since the last solution often passes for converged. The slowest fit starts first.
    with threadpool_limits(1, "blas"):
        return reversed(list(in_threads(margins, (100, 10, 1))))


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
