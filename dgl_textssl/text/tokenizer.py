"""Text in, sentences of normalised words out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from ..errors import InputError, LimitError, ModelError
from . import punkt
from .sentences import ABBREVIATIONS, CLOSERS, DANGLING, OTHER_SCRIPTS, STARTERS, SentenceSplitter, wraps
from .words import TEXT_VERSION, ChunkWords, chunk_words, fold, word_spans

MAX_CHARACTERS = 100_000_000

Span = tuple[str, int, int]


class Rules(NamedTuple):
    """What the native scanner needs of a tokeniser: its word lists, and the rules for all that is not plain ASCII."""

    abbreviations: frozenset[str]
    bounds: Callable[[str], Iterator[tuple[int, int]]]
    stop_ends_sentence: Callable[[str, int, int], bool]
    chunk_words: ChunkWords
    wraps: Callable[[str, str], bool] = wraps
    has_other_marks: Callable[[str], Any] = OTHER_SCRIPTS.search
    starters: frozenset[str] = STARTERS
    dangling: frozenset[str] = DANGLING
    closers: str = CLOSERS


class Tokenizer:
    """Splits a text into sentences and those into case-folded words, in any script.

    Parameters
    ----------
    words : callable, optional
        Your own word tokeniser. It is given each sentence as it is written; what it returns is case-folded.
    version : int
        The version of the rules. A saved model keeps the one that it was trained with.

    Examples
    --------
    >>> Tokenizer().sentences("Dr. Lee didn't come. Why?")
    [['dr', 'lee', 'did', "n't", 'come'], ['why', '?']]
    """

    def __init__(self, words: Callable[[str], Iterable[str]] | None = None, *, version: int = TEXT_VERSION) -> None:
        if words is not None and not callable(words):
            raise InputError(f"The tokenizer must be a function from a sentence to its words, not {words!r}.")
        if version not in range(1, TEXT_VERSION + 1):
            raise InputError(f"The version of the text rules must be from 1 to {TEXT_VERSION}, not {version!r}.")
        self.words = words
        self._splitter = SentenceSplitter(version=version)

    @property
    def version(self) -> int:
        return self._splitter.version

    def rules(self) -> Rules:
        splitter = self._splitter
        return Rules(splitter.abbreviations, splitter.bounds, splitter.stop_ends_sentence, chunk_words(self.version))

    def fit(self, texts: Iterable[str]) -> Tokenizer:
        """Learn abbreviations from a sample of ``texts``. They move sentence ends, and never change a word."""
        self._splitter = SentenceSplitter(*punkt.learn(checked_texts(texts), self.version), self.version)
        return self

    def sentences(self, text: str) -> list[list[str]]:
        """The words of each sentence that has any."""
        if self.words is not None:
            return [[word for word, _, _ in sentence] for sentence in self.spans(text)]
        words_of = chunk_words(self.version)
        runs = (text[start:end].split() for start, end in self._splitter.bounds(_checked(text)))
        return [words for chunks in runs if (words := list(chain.from_iterable(map(words_of, chunks))))]

    def spans(self, text: str) -> list[list[Span]]:
        """The same words as :meth:`sentences`, each with its start and end in ``text``."""
        find = partial(word_spans, version=self.version) if self.words is None else self._hook_spans
        sentences = (list(find(text, start, end)) for start, end in self._splitter.bounds(_checked(text)))
        return [spans for spans in sentences if spans]

    def _hook_spans(self, text: str, start: int, end: int) -> Iterator[Span]:
        """The hook's words. One that is not in the text, such as a lemma, gets an empty span."""
        assert self.words is not None
        sentence = text[start:end].lstrip()
        start = end - len(sentence)
        sentence = sentence.rstrip()
        if not sentence:
            return
        tokens = self.words(sentence)
        if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
            raise InputError(f"The tokenizer returned {type(tokens).__name__}. It must return a list of words.")
        lowered = _lower(sentence)
        position = 0
        for token in tokens:
            if not isinstance(token, str):
                raise InputError(f"The tokenizer returned a word of type {type(token).__name__}. Return strings.")
            token = token.strip()
            if word := fold(token):
                # A bounded search keeps the time linear when no word is found.
                found = lowered.find(_lower(token), position, position + len(token) + 1000)
                if found < 0:
                    yield word, start + position, start + position
                else:
                    position = found + len(token)
                    yield word, start + found, start + position

    def to_json(self) -> dict[str, Any]:
        """What :meth:`from_json` needs. A hook is code, so only its presence is recorded."""
        return {
            "abbreviations": sorted(self._splitter.abbreviations - ABBREVIATIONS),
            "starters": sorted(self._splitter.starters - STARTERS),
            "custom_words": self.words is not None,
            "version": self.version,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any], words: Callable[[str], Iterable[str]] | None = None) -> Tokenizer:
        """The inverse of :meth:`to_json`. ``words`` is the hook that the tokeniser had, if any."""
        splitter = SentenceSplitter(state["abbreviations"], state["starters"], state.get("version", 1))
        had_hook = state["custom_words"]
        if had_hook and words is None:
            raise ModelError(
                "This model was trained with your own word tokeniser, and code is never saved. "
                "Pass the same function again: load(path, tokenizer=...)."
            )
        if words is not None and not had_hook:
            raise InputError("This model was trained with the built-in tokeniser. Load it without `tokenizer=`.")
        tokenizer = cls(words, version=splitter.version)
        tokenizer._splitter = splitter
        return tokenizer


def _lower(text: str) -> str:
    """Lower case of the same length."""
    return text.replace("İ", "i").lower()


def checked_texts(texts: Iterable[str]) -> list[str]:
    """``texts`` as a list, if each is a string within the limit."""
    if isinstance(texts, str):
        raise InputError("Expected a list of texts, not one string. Put it in a list.")
    return [_checked(text) for text in texts]


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"A text must be a string, not {type(text).__name__}. Use '' for a missing text.")
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"A text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it into several texts."
        )
    return text
