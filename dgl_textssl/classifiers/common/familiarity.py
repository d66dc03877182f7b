"""How like the training texts a text is: its mean cosine with the nearest of them, ranked among their own."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..._forks import cached_property
from ...graphs.arrays import owners
from ...graphs.sparse import Csr
from ...graphs.tokens import Tokens
from ...text.rows import unit_length
from .tfidf import tf_idf

MOST_KEPT = 16_384  # training texts whose vectors a model holds
MOST_RANKED = 2_000  # the last of those, each of which is compared with all the others
NEAREST = 5
BLOCK = 512  # texts that are compared at a time, which bounds memory
HASHED_BITS = 512


def blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK] for start in range(0, len(rows) or 1, BLOCK)]


def _keys(words: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(word.encode()) for word in words], np.int64)


def hashed_vectors(words: list[str]) -> np.ndarray:
    """Signs that follow from the spelling, so that any two words are nearly orthogonal."""
    digests = b"".join(hashlib.shake_128(word.encode()).digest(HASHED_BITS // 8) for word in words)
    return np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, HASHED_BITS) - np.float32(0.5)


@dataclass(frozen=True)
class Rarity:
    """The sorted hashes of the training words, and how often each occurred."""

    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, tokens: Tokens) -> Rarity:
        keys = _keys(tokens.words)
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], np.bincount(tokens.ids, minlength=len(keys))[order])

    def text_vectors(self, tokens: Tokens, word_vectors: np.ndarray) -> np.ndarray:
        """Where there is no encoder: the sum of a text's word vectors, in which rare words weigh most."""
        keys = _keys(tokens.words)
        place = np.searchsorted(self.keys, keys)
        seen = np.where(np.append(self.keys, -1)[place] == keys, np.append(self.counts, 0)[place], 0)
        weights = np.log((self.counts.sum() + 2) / (seen + 1))
        counts = Csr.counting(owners(tokens.token_ptr), tokens.ids, (len(tokens), len(keys)))
        return unit_length(tf_idf(counts, weights) @ word_vectors)


@dataclass(frozen=True)
class Familiarity:
    """``pool`` has the int8 vectors of distinct training texts, and ``ranked`` their sorted scores.

    A ``bonus`` is any further evidence on each text, which is added to its score.
    """

    pool: np.ndarray
    ranked: np.ndarray

    @classmethod
    def fit(cls, pool: np.ndarray, bonus: np.ndarray | float = 0.0) -> Familiarity:
        vectors = unit_length(pool.astype(np.float32))
        scores = []
        for rows in blocks(np.arange(len(pool))[-MOST_RANKED:]):
            cosines = vectors[rows] @ vectors.T
            cosines[np.arange(len(rows)), rows] = -1  # each text is held out in turn
            scores.append(_nearness(cosines))
        return cls(pool, np.sort(np.concatenate(scores) + bonus))

    @cached_property
    def _vectors(self) -> np.ndarray:
        return unit_length(self.pool.astype(np.float32))

    def __call__(self, vectors: np.ndarray, bonus: np.ndarray | float = 0.0) -> np.ndarray:
        """From 0 to 1 for each unit vector. A blank text has 0."""
        scores = np.concatenate([_nearness(block @ self._vectors.T) for block in blocks(vectors)]) + bonus
        return np.searchsorted(self.ranked, scores) / len(self.ranked) * vectors.any(1)


def _nearness(cosines: np.ndarray) -> np.ndarray:
    count = max(min(NEAREST, cosines.shape[1] - 1), 1)
    return np.partition(cosines, -count, axis=1)[:, -count:].mean(1)
