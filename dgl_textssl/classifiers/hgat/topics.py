"""Latent Dirichlet allocation by collapsed variational Bayes (CVB0; Asuncion et al., 2009).

Each step updates all documents at once with sparse products. scikit-learn's LDA loops over documents in Python,
which for short texts costs far more than the arithmetic.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..._progress import Advance, silent
from ...graphs.arrays import members, offsets, runs
from ...graphs.sparse import Csr

if TYPE_CHECKING:
    from scipy import sparse

DOCUMENT_PRIOR = 0.1
WORD_PRIOR = 0.1
FIT_STEPS = 60
INFERENCE_STEPS = 10
MOST_CELLS = 4_000_000  # words in documents x topics at a time; a larger corpus is sampled for fitting


def _summing(index: np.ndarray, counts: np.ndarray, size: int) -> sparse.csc_matrix:
    """The matrix that adds up weighted rows by ``index``."""
    from scipy import sparse

    return sparse.csc_matrix((counts, index, np.arange(len(index) + 1)), (size, len(index)))


def _normalised(rows: np.ndarray) -> np.ndarray:
    rows /= np.einsum("ij->i", rows)[:, None]
    return rows


def fit_topics(counts: sparse.csr_matrix, topics: int, seed: int, advance: Advance = silent) -> np.ndarray:
    """Each topic's distribution over words, ``[topics, words]``, from ``counts`` of ``[documents, words]``."""
    if not topics or not counts.nnz:
        return np.zeros((0, counts.shape[1]), np.float32)
    rng = np.random.default_rng(seed)
    order = rng.permutation(counts.shape[0])
    before = np.cumsum(np.diff(counts.indptr)[order]) - np.diff(counts.indptr)[order]
    cells = counts[np.sort(order[before * topics < MOST_CELLS])].astype(np.float32).tocoo()
    by_document = _summing(cells.row, cells.data, cells.shape[0])
    by_word = _summing(cells.col, cells.data, cells.shape[1])
    # A short text is mostly about one thing, so all its words start with the same preferences.
    share = _normalised(rng.random((cells.shape[0], topics), np.float32) ** 8 + 1e-3)[cells.row]
    for step in range(FIT_STEPS):
        of_word = by_word @ share
        update = (of_word + WORD_PRIOR)[cells.col] - share  # each word's own share is left out of its counts
        update *= (by_document @ share + DOCUMENT_PRIOR)[cells.row] - share
        update /= of_word.sum(0) + WORD_PRIOR * cells.shape[1]
        share = _normalised(update)
        advance(step + 1, FIT_STEPS)
    return _normalised(np.ascontiguousarray((by_word @ share).T) + WORD_PRIOR)


def top_topics(counts: Csr, distributions: np.ndarray, keep: int) -> Csr:
    """``[documents, topics]`` with 1 at each document's ``keep`` likeliest topics; none if it has no word.

    A row's arithmetic does not depend on the other rows, so its topics are the same in any batch.
    """
    documents, topics = counts.shape[0], len(distributions)
    keep, rows = min(keep, topics), np.flatnonzero(np.diff(counts.indptr))
    if not keep or not len(rows):
        return Csr.zeros(documents, topics)
    best = []
    for run in runs(np.diff(counts.indptr)[rows] * topics, MOST_CELLS // 4):
        cells, sizes = members(counts.indptr, rows[run])
        likelihood = distributions.T[counts.indices[cells]].astype(np.float64)
        starts, occurrences = offsets(sizes)[:-1], counts.data[cells, None]
        mixture = np.ones((len(sizes), topics))
        for _ in range(INFERENCE_STEPS):
            share = likelihood * mixture.repeat(sizes, axis=0)
            share /= share.sum(1, keepdims=True)
            mixture = np.add.reduceat(occurrences * share, starts) + DOCUMENT_PRIOR
        best.append(np.argsort(-mixture, axis=1, kind="stable")[:, :keep])
    return Csr.counting(rows.repeat(keep), np.concatenate(best).ravel(), (documents, topics))
