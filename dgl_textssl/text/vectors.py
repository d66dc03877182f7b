"""Word vectors: from a table of words, from a table of word pieces, or from a transformer that encodes each word."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._forks import cached_property
from .._progress import Advance, silent
from ..errors import InputError, UnavailableError
from . import hub
from .pieces import PieceTokenizer
from .rows import quantised, unit_length
from .store import Store, cached_table, fill
from .transformer import Arrays, Transformer, content_hash, read_weights
from .vector_file import pack_table, read_vector_file, unpack_table
from .words import TEXT_VERSION

MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_GLOVE = ("stanfordnlp/glove", "glove.6B.zip")
_GLOVE_MEMBER = "glove.6B.300d.txt"
_WORDS_PER_SAVE = 4096
_WORDS_PER_SUM = 32  # whose pieces are summed by one small product
_MOST_FITTED_WORDS = 60_000
_RIDGE = 0.3
_RIDGE_STEPS = 6
MAX_TABLE_BYTES = 23_500_000  # of a subword table, at a byte a number: BERT's whole vocabulary at 768 features

# Shares of running words. An English encoder shatters up to 0.18 of medical titles or tweets, and 0.34 of French.
_LEAST_COVERED = 0.75
_MOST_UNKNOWN = 0.08
_MOST_SHATTERED = 0.28
_MULTILINGUAL_VOCABULARY = 100_000


class WordVectors(ABC):
    """A vector of length ``dim`` for any word."""

    dim: int

    @abstractmethod
    def lookup(self, words: Sequence[str], progress: Advance = silent, *, cache: bool = False) -> np.ndarray:
        """Float32 ``[len(words), dim]``, with zeros for a word that has no vector.

        ``progress(done, total)`` is called while words are being encoded, and not at all if none has to be.
        Only with ``cache`` is the disk cache read and written.
        """

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the vectors, wherever the files are."""
        return content_hash(*self.state())

    def for_prediction(self, words: Sequence[str], vectors: np.ndarray, progress: Advance = silent) -> WordVectors:
        """What a model stores for unseen words, if it was trained on ``words`` with these ``vectors``."""
        return self

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], Arrays]:
        """The arguments of :func:`restore_vectors`."""

    @abstractmethod
    def misfit(self, counts: Mapping[str, int]) -> str | None:
        """How the vectors fail words with these counts, if they do."""


class TableVectors(WordVectors):
    """The vectors of a file."""

    def __init__(self, words: list[str], table: np.ndarray) -> None:
        self.dim = table.shape[1]
        self._words = words
        self._table = table

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self._words, range(len(self._words)), strict=True))

    def lookup(self, words: Sequence[str], progress: Advance = silent, *, cache: bool = False) -> np.ndarray:
        rows = np.fromiter((self._rows.get(word, -1) for word in words), np.int64, len(words))
        vectors = self._table[rows].astype(np.float32)
        vectors[rows < 0] = 0
        return vectors

    def state(self) -> tuple[dict[str, Any], Arrays]:
        words = sorted(self._rows)  # a file that was trained on the user's texts may list words as those use them
        return {"kind": "table"}, pack_table(words, self._table[[self._rows[word] for word in words]])

    def misfit(self, counts: Mapping[str, int]) -> str | None:
        covered = sum(count for word, count in counts.items() if word in self._rows) / sum(counts.values())
        return f"they cover only {covered:.0%} of the words" if covered < _LEAST_COVERED else None


class SubwordVectors(WordVectors):
    """A word's vector is the sum of its pieces' rows, scaled to length 1, as in model2vec.

    Row i is ``codes[i] * scales[i]``. Eight-bit codes halve the size of float16, and turn a row by under a degree.
    """

    def __init__(self, tokenizer: PieceTokenizer, codes: np.ndarray, scales: np.ndarray) -> None:
        self.dim = codes.shape[1]
        self._tokenizer = tokenizer
        self._codes = codes
        self._scales = scales

    @classmethod
    def read(cls, folder: Path, name: str) -> SubwordVectors:
        """A model2vec model. Its pieces may share rows through a ``mapping``, and have ``weights``."""
        try:
            tokenizer = PieceTokenizer.from_json((folder / "tokenizer.json").read_text(encoding="utf-8"))
            arrays = read_weights(folder / hub.WEIGHTS)
            table = next(arrays[key] for key in hub.STATIC_TABLES if key in arrays)
            table = table[arrays.get("mapping", np.arange(len(table)))[np.arange(len(tokenizer))]].astype(np.float32)
            if "weights" in arrays:
                table *= arrays["weights"][: len(table), None]
        except Exception as error:  # tokenizers and safetensors raise plain Exception
            raise InputError(f"The vectors {name} are damaged ({hub.first_line(error)}). Fetch them again.") from error
        table[list(tokenizer.unknown_ids)] = 0
        return cls(tokenizer, *quantised(table))

    def lookup(self, words: Sequence[str], progress: Advance = silent, *, cache: bool = False) -> np.ndarray:
        vectors = np.zeros((len(words), self.dim), np.float32)
        for start in range(0, len(words), _WORDS_PER_SUM):
            part = words[start : start + _WORDS_PER_SUM]
            pieces, owner = self._tokenizer.spell_all(part)
            shares = (owner == np.arange(len(part))[:, None]) * self._scales[pieces]
            vectors[start : start + len(part)] = unit_length(shares @ self._codes[pieces].astype(np.float32))
        return vectors

    def for_prediction(self, words: Sequence[str], vectors: np.ndarray, progress: Advance = silent) -> WordVectors:
        tokenizer, kept = self._tokenizer.pruned(words, MAX_TABLE_BYTES // self.dim)
        return SubwordVectors(tokenizer, self._codes[list(kept)], self._scales[list(kept)])

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"kind": "subwords"}, {"tokenizer": self._tokenizer.packed, "codes": self._codes, "scales": self._scales}

    @property
    def fingerprint(self) -> str:
        """From the tokeniser's text, since builds of zlib pack it differently."""
        return content_hash(self._tokenizer.to_json(), {"codes": self._codes, "scales": self._scales})

    def misfit(self, counts: Mapping[str, int]) -> str | None:
        return _spelling_misfit(self._tokenizer, counts)


class HubVectors(WordVectors):
    """The mean of a transformer's last states for the word alone, scaled to length 1."""

    _version = 1  # of vectors that were pickled without one

    def __init__(self, model: Transformer, version: int) -> None:
        self.dim = model.dim
        self._model = model
        self._version = version

    @property
    def fingerprint(self) -> str:
        return self._model.identity

    def lookup(self, words: Sequence[str], progress: Advance = silent, *, cache: bool = False) -> np.ndarray:
        prefix = self._model.tokenizer.word_prefix if self._version > 1 else ""

        def spell(row: int) -> list[int]:
            return self._model.tokenizer.encode(prefix + words[row]).ids[: self._model.window()]

        keys = [(prefix + word).encode(errors="surrogatepass") for word in words]
        return self._encode("words", keys, spell, progress, cache)

    def for_prediction(self, words: Sequence[str], vectors: np.ndarray, progress: Advance = silent) -> WordVectors:
        """A subword table: each piece encoded alone, adjusted to ``vectors``, and weighted by its number of letters."""
        if self._version == 1:
            return self
        tokenizer, kept = self._model.tokenizer.pruned(words, MAX_TABLE_BYTES // self.dim)
        keys = [b"%d" % piece for piece in kept]
        table = self._encode("pieces", keys, lambda row: [kept[row]], progress, cache=True)
        letters = np.array([len(piece.lstrip("#▁Ġ")) for piece in tokenizer.vocabulary()], np.float32).clip(0.1)
        _adjust_pieces(table, letters, *tokenizer.spell_all(words), vectors)
        table *= letters[:, None]
        return SubwordVectors(tokenizer, *quantised(table))

    def _encode(
        self, kind: str, keys: list[bytes], spell: Callable[[int], list[int]], progress: Advance, cache: bool
    ) -> np.ndarray:
        """A vector for each key: from the disk cache, or else from the pieces ``spell(row)``."""

        def compute(rows: list[int]) -> np.ndarray:
            found = np.zeros((len(rows), self.dim), np.float32)
            for batch, states in self._model.run([spell(row) for row in rows]):
                found[batch] = unit_length(states.mean(axis=1))
            return found

        vectors = np.empty((len(keys), self.dim), np.float32)
        store = Store(f"{kind}-{self.fingerprint}") if cache else None
        fill(vectors, keys, compute, store, _WORDS_PER_SAVE, progress)
        return vectors

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"kind": "hub", "version": self._version, **self._model.state()[0]}, {}

    def misfit(self, counts: Mapping[str, int]) -> str | None:
        return _spelling_misfit(self._model.tokenizer, counts)


def _adjust_pieces(
    table: np.ndarray, letters: np.ndarray, pieces: np.ndarray, word: np.ndarray, vectors: np.ndarray
) -> None:
    """Change ``table`` so that the weighted mean of each ``word``'s ``pieces`` comes close to the word's own vector.

    This is a ridge regression, since "##itis" alone is not what it is at the end of a word. A piece may change if it
    continues some word, or is itself a training word. Unseen words of one piece therefore keep their vectors.
    """
    from scipy import sparse

    lengths = np.bincount(word, minlength=len(vectors))
    whole, rows = pieces[lengths[word] == 1], np.flatnonzero(lengths > 1)
    rows = rows[:: 1 + len(rows) // _MOST_FITTED_WORDS]
    pieces, ptr = pieces[np.isin(word, rows)], np.r_[0, lengths[rows].cumsum()]
    shares = letters[pieces] / np.repeat(np.add.reduceat(letters[pieces], ptr[:-1]), lengths[rows])
    mixture = sparse.csr_matrix((shares, pieces, ptr), (len(rows), len(table)))
    free = np.union1d(np.delete(pieces, ptr[:-1]), np.intersect1d(pieces, whole))
    movable = mixture[:, free]
    normal, pull = movable.T @ movable, movable.T @ (vectors[rows] - mixture @ table)
    # Steps scaled by the row sums of the normal matrix always converge, and a few come close enough.
    rate = 1 / (normal @ np.ones((len(free), 1), np.float32) + _RIDGE)
    change = np.zeros_like(pull)
    for _ in range(_RIDGE_STEPS):
        change += rate * (pull - normal @ change - _RIDGE * change)
    table[free] += change


def _spelling_misfit(tokenizer: PieceTokenizer, counts: Mapping[str, int]) -> str | None:
    total = unknown = shattered = 0
    for word, count in Counter(counts).most_common(2000):
        pieces = tokenizer.spell(word)
        total += count
        if not pieces or not tokenizer.unknown_ids.isdisjoint(pieces):
            unknown += count
        if len(pieces) > 1 and len(word) <= 3 * len(pieces):
            shattered += count
    if unknown > _MOST_UNKNOWN * total:
        return f"their encoder does not know the letters of {unknown / total:.0%} of the words"
    # A multilingual vocabulary splits words in every language, and was trained that way.
    if shattered > _MOST_SHATTERED * total and len(tokenizer) < _MULTILINGUAL_VOCABULARY:
        return f"their encoder breaks {shattered / total:.0%} of the words into short fragments"
    return None


def check_vectors(spec: str | os.PathLike[str]) -> None:
    """Raise what :func:`open_vectors` would, as far as that is known without a download or a long read."""
    if isinstance(spec, str) and spec.startswith("hf:"):
        hub.check_name(spec[3:])
    elif spec not in ("none", "glove"):
        read_vector_file(_file(spec), rows=20)


def open_vectors(
    spec: str | os.PathLike[str], *, version: int = TEXT_VERSION, device: str = "cpu"
) -> WordVectors | None:
    """The vectors named by ``"glove"``, ``"hf:NAME"`` or a text file's path. None for ``"none"``."""
    if spec == "none":
        return None
    if spec == "glove":
        if (archive := hub.fetch(*_GLOVE)) is None:
            raise UnavailableError(f"{_GLOVE[0]} no longer has {_GLOVE[1]}. Give the path of {_GLOVE_MEMBER} instead.")
        return TableVectors(*cached_table(archive, _GLOVE_MEMBER))
    if isinstance(spec, str) and spec.startswith("hf:"):
        if folder := hub.static_folder(hub.locate(spec[3:])):
            return SubwordVectors.read(folder, spec[3:])
        return HubVectors(Transformer.open(spec[3:], device, version=version), version)
    return TableVectors(*cached_table(_file(spec)))


def names_transformer(spec: str) -> bool:
    """Whether the vectors come from a model that can also encode whole texts."""
    return spec.startswith("hf:") and not hub.static_folder(hub.locate(spec[3:]))


def _file(spec: str | os.PathLike[str]) -> Path:
    choices = "Give 'glove', 'none', 'hf:NAME' for a hub model, or the path of a text file of vectors."
    path = os.path.expanduser(spec)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. If it holds a transformers or model2vec model, write hf:{path}.")
    if not os.path.isfile(path):
        raise InputError(f"There is no file of vectors at {path!r}. {choices}")
    return Path(path)


def restore_vectors(state: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> WordVectors:
    """The inverse of :meth:`WordVectors.state`. It touches neither the disk nor the network."""
    if state["kind"] == "hub":
        return HubVectors(Transformer.restore(state, {}), state.get("version", 1))
    if state["kind"] == "subwords":
        return SubwordVectors(PieceTokenizer(arrays["tokenizer"]), arrays["codes"], arrays["scales"])
    return TableVectors(*unpack_table(arrays))


def unsuited(vectors: WordVectors, word_counts: Mapping[str, int]) -> str | None:
    """A warning if the vectors do not suit a corpus with these word counts."""
    counts = {word: count for word, count in word_counts.items() if count > 0 and word[:1].isalpha()}
    if not counts or (misfit := vectors.misfit(counts)) is None:
        return None
    return (
        f"The word vectors do not suit these texts: {misfit}. "
        f"For languages other than English, use the vectors {MULTILINGUAL}."
    )
