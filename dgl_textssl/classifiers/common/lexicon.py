"""Which words become nodes, and the input that each one gives the network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._forks import cached_property
from ..._progress import Advance, silent
from ..._threads import one_blas_thread
from ...graphs.tokens import Tokens
from ...text import NEGATIONS, STOP_WORDS, WordVectors, restore_vectors
from .settings import Settings
from .storage import Arrays, nested, under

INPUT_LENGTH = 3.0  # of normalised input vectors; at 1 the network takes more epochs to the same accuracy
LONG_TEXT = 40  # the mean number of words from which stop words cost more than they tell


def _half_whitening(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the covariance to the power -1/4, shrunk where there are few vectors to estimate it from."""
    count, dim = vectors.shape
    mean = vectors.sum(0) / (count + 1)
    centred = vectors - mean
    with one_blas_thread():
        values, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    values = values.clip(0) + (values.mean() or 1) * dim / (count + dim)
    return mean, ((axes * values**-0.25) @ axes.T).astype(np.float32)


def _whitened(vectors: np.ndarray, whitening: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    """A word without a vector keeps its zeros."""
    if whitening is None:
        return vectors
    result = (vectors - whitening[0]) @ whitening[1]
    lengths = np.sqrt(np.einsum("ij,ij->i", result, result))
    result *= (vectors.any(1) / lengths.clip(1e-12))[:, None]
    return result


def stray_marks(tokens: Tokens, rows: np.ndarray, settings: Settings) -> set[str]:
    """The mark "!", if it is rare in the documents ``rows``: a model would take it for a sign of their classes."""
    if settings.stop_words != "auto" or settings.text_version < 3:
        return set()
    count = tokens.counts(rows)[tokens.words.index("!")] if "!" in tokens.words else 0
    return {"!"} if count < min(len(rows) / 10, 100) else set()


@dataclass(frozen=True)
class Lexicon:
    """``table`` has a row for each of ``words``. Without ``source`` it has no columns: the network learns vectors."""

    words: list[str]
    dropped: frozenset[str]
    table: np.ndarray
    source: WordVectors | None
    whitening: tuple[np.ndarray, np.ndarray] | None

    @classmethod
    def fit(
        cls,
        tokens: Tokens,
        rows: np.ndarray,
        source: WordVectors | None,
        settings: Settings,
        seed: int,
        advance: Advance = silent,
        saved: bool = True,
    ) -> "Lexicon":
        """From the training documents ``rows`` alone. A lexicon that is ``saved`` needs no transformer afterwards."""
        counts = {word: n for word, n in zip(tokens.words, tokens.counts(rows).tolist(), strict=True) if n}
        dropped = {word for word, n in counts.items() if n < settings.min_count} | stray_marks(tokens, rows, settings)
        if settings.stop_words == "drop":
            dropped |= STOP_WORDS
        elif settings.stop_words == "auto" and sum(counts.values()) >= LONG_TEXT * len(rows):
            dropped |= STOP_WORDS - NEGATIONS
        words = [word for word in counts if word not in dropped]
        if settings.text_version > 3:  # the order of first use would spell out the first training texts
            words.sort()
        if source is None:
            return cls(words, frozenset(dropped), np.zeros((len(words), 0), np.float16), None, None)
        table = source.lookup(words, advance, cache=True)
        if saved:
            source = source.for_prediction(words, table, advance)
        known = table.any(1)
        whitening = _half_whitening(table[known]) if settings.whiten else None
        table = _whitened(table, whitening)
        # A training word that the vectors lack gets a random one, so that the network can tell it from others.
        spread = table[known].std() if known.any() else source.dim**-0.5
        table[~known] = np.random.default_rng(seed).normal(0, spread, ((~known).sum(), source.dim))
        return cls(words, frozenset(dropped), table.astype(np.float16), source, whitening)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    def inputs(self, words: list[str], cache: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Which of ``words`` become nodes, and each one's vector, or else its embedding's row (0 if unseen)."""
        rows = np.array([self._rows.get(word, -1) for word in words], np.int64)
        keep = np.array([word not in self.dropped for word in words], bool)
        if self.source is None:
            return keep, rows + 1
        vectors = np.zeros((len(words), self.table.shape[1]), np.float32)
        vectors[rows >= 0] = self.table[rows[rows >= 0]]
        unseen = np.flatnonzero(keep & (rows < 0))
        if len(unseen):
            vectors[unseen] = _whitened(self.source.lookup([words[i] for i in unseen], cache=cache), self.whitening)
        return keep, vectors

    def state(self) -> tuple[dict[str, Any], Arrays]:
        source, arrays = self.source.state() if self.source is not None else (None, {})
        arrays = nested("source", arrays) | {"table": self.table}
        if self.whitening is not None:
            arrays["mean"], arrays["whitening"] = self.whitening
        return {"words": self.words, "dropped": sorted(self.dropped), "source": source}, arrays

    @classmethod
    def restore(cls, state: Mapping[str, Any], arrays: Arrays) -> "Lexicon":
        source = restore_vectors(state["source"], under("source", arrays)) if state["source"] else None
        whitening = (arrays["mean"], arrays["whitening"]) if "mean" in arrays else None
        return cls(state["words"], frozenset(state["dropped"]), arrays["table"], source, whitening)
