"""The linear path: a support vector machine on TF-IDF, with each term scaled by what it tells of the class.

The terms are words, pairs of words, the words of the first sentence (often a title), and stems.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._forks import cached_property
from ..._native import cpu_module
from ..._threads import in_threads
from ...graphs.sparse import Csr
from ...graphs.tokens import Tokens
from ..common.labels import one_hot
from ..common.storage import Arrays
from ..common.tfidf import inverse_document_frequency, tf_idf

if TYPE_CHECKING:
    from scipy import sparse

MAX_WEIGHTS = 20_000_000  # where terms x classes is more, each class keeps only its largest weights
MAX_TERMS = 10_000_000  # the rarest go first
STEM_LETTERS = 5
RELEVANCE_POWER = 0.4
TERMS_PER_SMOOTHING = 25
TOLERANCE = 1e-2  # of the SVM's margins
# A term's key is its kind << 60, the number of a pair's second word << 30, and its word's or stem's number.
WORD, PAIR, LEAD, STEM = range(4)
KIND_WEIGHTS = np.array([1.0, 0.5, 1.0, 0.7])
PAIR_MARKS = ("<", ">", "=")  # of a word in the first text, in the second, and in both
_CSR = ("data", "indices", "indptr")


def _stem(word: str) -> str | None:
    return word[:STEM_LETTERS] + "*" if len(word) >= STEM_LETTERS else None


def marked(tokens: Tokens) -> Tokens:
    """Each pair as one document, in which a word's mark says whether it is in both texts, or else in which one.

    A mark is as long as a stem, so the linear path's stems count the words that have each mark.
    """
    text = np.repeat(np.arange(len(tokens)), np.diff(tokens.token_ptr))
    count = len(tokens.words)
    shared = np.isin((text ^ 1) * count + tokens.ids, text * count + tokens.ids)
    keys, ids = np.unique(np.where(shared, 2, text % 2) * count + tokens.ids, return_inverse=True)
    words = [PAIR_MARKS[key // count] * STEM_LETTERS + tokens.words[key % count] for key in keys.tolist()]
    return Tokens(words, ids, tokens.sentence_ptr, tokens.document_ptr[::2])


def _numbered(tokens: Tokens, numbers: Mapping[Any, int]) -> np.ndarray:
    """For each of ``tokens.words``, its own number and its stem's. 0 is unknown."""
    terms = tokens.words, map(_stem, tokens.words)
    return np.array([list(map(numbers.get, each, repeat(0))) for each in terms], np.int64).T.copy()


def _terms(tokens: Tokens, number: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each occurrence of a term: its key, its document and its first token."""
    word, stem = number[tokens.ids].T
    sentence = np.repeat(np.arange(len(tokens.sentence_ptr) - 1), np.diff(tokens.sentence_ptr))
    document = np.repeat(np.arange(len(tokens)), np.diff(tokens.token_ptr))
    following = np.append(word[1:] * (sentence[1:] == sentence[:-1]), 0)[: len(word)]
    leads = (sentence == tokens.document_ptr[document]) & (np.diff(tokens.document_ptr) > 1)[document]
    kinds = {WORD: word, PAIR: (word | following << 30) * (word * following > 0), LEAD: word * leads, STEM: stem}
    places = {kind: np.flatnonzero(values) for kind, values in kinds.items()}
    position = np.concatenate(list(places.values()))
    return np.concatenate([kinds[kind][at] | kind << 60 for kind, at in places.items()]), document[position], position


def _relevance(counts: sparse.csr_matrix, targets: np.ndarray, classes: int) -> np.ndarray:
    """How far the classes of the documents with each term are from those of all: a smoothed KL divergence.

    Long texts have many rare terms, and with few classes many of those fall into one class by chance. The SVM would
    lean on them, so the smoothing grows with the terms of a text for each class.
    """
    from scipy import sparse, special

    smoothing = max(2, counts.nnz / max(counts.shape[0], 1) / (TERMS_PER_SMOOTHING * classes))
    seen = (sparse.csr_matrix(one_hot(targets, classes).T, dtype=np.float64) @ counts.astype(bool)).tocoo()
    by_class, totals = np.bincount(seen.row, seen.data, classes), np.bincount(seen.col, seen.data, counts.shape[1])
    prior = ((by_class + 1) / (by_class.sum() + classes))[seen.row]
    # First as if no class had the term, which sums in closed form. Then the classes that have it are corrected.
    shrink = smoothing / (totals + smoothing)
    lacking = special.xlogy(shrink, shrink)
    having = special.rel_entr((seen.data / smoothing + prior) * shrink[seen.col], prior) - prior * lacking[seen.col]
    divergence = (lacking + np.bincount(seen.col, having, len(totals))).clip(0)
    return 0.1 + divergence / max((divergence * totals).sum() / max(totals.sum(), 1), 1e-6)


def _counts(tokens: Tokens, number: np.ndarray, keys: np.ndarray) -> Csr:
    """``[documents, keys]``, where ``keys`` is sorted."""
    shape = len(tokens), len(keys)
    if module := cpu_module():
        counts, columns, ptr = module.count_terms(tokens.ids, tokens.sentence_ptr, tokens.document_ptr, number, keys)
        return Csr(counts, columns, ptr, shape)
    key, document, _ = _terms(tokens, number)
    distinct, inverse = np.unique(key, return_inverse=True)  # sorted look-ups stay in cache
    column = np.searchsorted(keys, distinct)[inverse]
    known = np.append(keys, -1)[column] == key
    return Csr.counting(document[known], column[known], shape, np.float64)


@dataclass(frozen=True)
class LinearPath:
    words: list[str]
    keys: np.ndarray
    scale: np.ndarray
    weight: np.ndarray | Csr  # [terms, classes]
    bias: np.ndarray

    @classmethod
    def fit(
        cls,
        tokens: Tokens,
        rows: np.ndarray,
        targets: np.ndarray,
        classes: int,
        class_weight: np.ndarray | None,
        row_weight: np.ndarray | None = None,
        ignored: Collection[str] = (),
    ) -> LinearPath:
        """From the documents ``rows``, with ``targets`` and weights as an ``Objective`` has them."""
        from scipy import sparse

        words = [tokens.words[i] for i in np.flatnonzero(tokens.counts(rows)) if tokens.words[i] not in ignored]
        words = sorted({*words, *filter(None, map(_stem, words))})
        number = _numbered(tokens, {word: number for number, word in enumerate(words, 1)})
        keys, totals = np.unique(
            np.concatenate([_terms(chunk, number)[0] for chunk in tokens.chunks(rows)]), return_counts=True
        )
        totals[(keys >> 60 == PAIR) & (totals < 2)] = 0
        keys = np.sort(keys[np.argsort(-totals, kind="stable")[: min((totals > 0).sum(), MAX_TERMS)]])
        counts = sparse.vstack([_counts(chunk, number, keys).scipy() for chunk in tokens.chunks(rows)], "csr")
        relevance = _relevance(counts, targets[rows], classes) ** RELEVANCE_POWER
        scale = (inverse_document_frequency(counts) * KIND_WEIGHTS[keys >> 60] * relevance).astype(np.float32)
        row_weight = None if row_weight is None else row_weight[rows]
        dense, columns, bias = len(keys) * classes <= MAX_WEIGHTS, [], []
        features = tf_idf(counts, scale).scipy()
        del counts
        for weights, offset in fit_svm(features, targets[rows], classes, class_weight, row_weight):
            weights = weights.astype(np.float32)
            columns.append(weights if dense else _largest(weights, MAX_WEIGHTS // 2 // classes))
            bias.append(offset)
        weight = np.stack(columns, axis=1) if dense else Csr.like(sparse.vstack(columns).T.tocsr())
        return cls(words, keys, scale, weight, np.array(bias, np.float32))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, 1)}

    def logits(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        number = _numbered(tokens, self._numbers)
        products = [
            tf_idf(_counts(chunk, number, self.keys), self.scale) @ self.weight for chunk in tokens.chunks(rows)
        ]
        return np.concatenate([np.zeros((0, len(self.bias)), np.float32), *products]) + self.bias

    def contributions(self, tokens: Tokens, directions: np.ndarray) -> np.ndarray:
        """What each token of one document adds to the logits along each direction, ``[tokens, directions]``.

        A term's contribution is split equally between its occurrences, and a word pair's between its two words.
        """
        number = _numbered(tokens, self._numbers)
        key, _, position = _terms(tokens, number)
        known = np.isin(key, self.keys)
        key, position = key[known], position[known]
        column = np.searchsorted(self.keys, key)
        features = tf_idf(_counts(tokens, number, self.keys), self.scale).scipy().toarray()[0]
        weight = self.weight.scipy() if isinstance(self.weight, Csr) else self.weight
        halves = (features[column] / np.bincount(column)[column] / 2)[:, None] * (weight[column] @ directions.T)
        shares = np.zeros((len(tokens.ids), len(directions)))
        np.add.at(shares, position, halves)
        np.add.at(shares, position + (key >> 60 == PAIR), halves)
        return shares

    def state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {name: getattr(self, name) for name in ("keys", "scale", "bias")}
        if isinstance(self.weight, np.ndarray):
            return {"words": self.words}, arrays | {"weight": self.weight}
        return {"words": self.words}, arrays | {name: getattr(self.weight, name) for name in _CSR}

    @classmethod
    def restore(cls, state: Mapping[str, Any], arrays: Arrays) -> LinearPath:
        shape = len(arrays["keys"]), len(arrays["bias"])
        weight = arrays["weight"] if "weight" in arrays else Csr(**{name: arrays[name] for name in _CSR}, shape=shape)
        return cls(state["words"], arrays["keys"], arrays["scale"], weight, arrays["bias"])


def _largest(weights: np.ndarray, count: int) -> sparse.csr_matrix:
    """One sparse row with the ``count`` weights of the greatest size."""
    from scipy import sparse

    kept = np.sort(np.argpartition(-np.abs(weights), count)[:count])
    return sparse.csr_matrix((weights[kept], kept, [0, count]), (1, len(weights)))


def fit_svm(
    features: sparse.csr_matrix,
    targets: np.ndarray,
    classes: int,
    class_weight: np.ndarray | None = None,
    row_weight: np.ndarray | None = None,
) -> Iterator[tuple[np.ndarray, float]]:
    """For each class in turn, the weights and bias of a linear SVM against the rest."""
    module = cpu_module()
    solver = module and module.Svm(features.data, features.indices, features.indptr, features.shape[1])

    def fit(label: int) -> tuple[np.ndarray, float]:
        present = targets == label if targets.ndim == 1 else targets[:, label]
        if present.all() or not present.any() or not features.shape[1]:
            return np.zeros(features.shape[1]), 2 * present.mean() - 1
        costs = np.ones(len(present)) if row_weight is None else row_weight
        if class_weight is not None:
            costs = costs * (class_weight[targets] if targets.ndim == 1 else np.where(present, class_weight[label], 1))
        return solver.fit(present, costs, TOLERANCE) if solver else _liblinear(features, present, costs)

    return (in_threads if solver else map)(fit, range(classes))


def _liblinear(features: sparse.csr_matrix, present: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, float]:
    """The twin of ``csrc/text/svm.cpp``. Its random generator is shared by all threads, so only one may run it."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        svm = LinearSVC(dual=True, tol=TOLERANCE, random_state=0).fit(features, present, costs)
    return svm.coef_[0], svm.intercept_[0]
