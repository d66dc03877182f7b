"""A corpus as integers: words, sentences and documents."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from .._native import cpu_module
from .._progress import Advance, silent
from ..text.tokenizer import Tokenizer, checked_texts
from .arrays import Spool, members, offsets, runs

CHUNK_TOKENS = 1 << 16  # small enough for the work on one chunk to stay in cache
_TEXTS_PER_SCAN = 256


class PythonScanner:
    """The twin of the native ``Scanner``, for a user's own word tokeniser and for machines without a compiler."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._numbers: dict[str, int] = defaultdict(count().__next__)

    def scan(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each token's word, the tokens in each sentence, and the sentences in each text."""
        documents = list(map(self._tokenizer.sentences, texts))
        sentences = list(chain.from_iterable(documents))
        ids = np.fromiter(map(self._numbers.__getitem__, chain.from_iterable(sentences)), np.int32)
        return ids, np.fromiter(map(len, sentences), np.int64), np.fromiter(map(len, documents), np.int64)

    def words(self) -> list[str]:
        """All words so far, in order of appearance."""
        return list(self._numbers)


@dataclass(frozen=True)
class Tokens:
    """``ids`` index ``words``; ``sentence_ptr`` cuts them into sentences, and ``document_ptr`` cuts those."""

    words: list[str]
    ids: np.ndarray
    sentence_ptr: np.ndarray
    document_ptr: np.ndarray

    @classmethod
    def of(
        cls, texts: Iterable[str], tokenizer: Tokenizer, advance: Advance = silent, *, native: bool = True
    ) -> "Tokens":
        module = cpu_module() if native and tokenizer.words is None else None
        scanner = module.Scanner(tokenizer.rules()) if module else PythonScanner(tokenizer)
        texts = checked_texts(texts)
        spools = ids, sentences, documents = Spool(np.int32), Spool(np.int64), Spool(np.int64)
        for start in range(0, len(texts), _TEXTS_PER_SCAN):
            for spool, piece in zip(spools, scanner.scan(texts[start : start + _TEXTS_PER_SCAN]), strict=True):
                spool.append(piece)
            advance(min(start + _TEXTS_PER_SCAN, len(texts)), len(texts))
        return cls(scanner.words(), ids.finish(), offsets(sentences.finish()), offsets(documents.finish()))

    def __len__(self) -> int:
        return len(self.document_ptr) - 1

    @property
    def token_ptr(self) -> np.ndarray:
        """Cuts ``ids`` into documents."""
        return self.sentence_ptr[self.document_ptr]

    def chunks(self, rows: np.ndarray | None = None) -> Iterable["Tokens"]:
        """The documents ``rows``, or all, in order and in parts of bounded size."""
        if rows is None and len(self) and len(self.ids) + len(self) <= CHUNK_TOKENS:
            yield self
            return
        rows = np.arange(len(self)) if rows is None else rows
        for run in runs(np.diff(self.token_ptr)[rows] + 1, CHUNK_TOKENS):
            sentences, per_document = members(self.document_ptr, rows[run])
            positions, per_sentence = members(self.sentence_ptr, sentences)
            yield Tokens(self.words, self.ids[positions], offsets(per_sentence), offsets(per_document))

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """How often each word occurs in the documents ``rows``."""
        total = np.zeros(len(self.words), np.int64)
        for chunk in self.chunks(rows):
            np.add.at(total, chunk.ids, 1)
        return total
