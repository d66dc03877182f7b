"""Features of words in their sentences, and of whole texts, from a frozen transformer."""

from __future__ import annotations

import copy
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .._forks import cached_property
from .._progress import Advance, silent
from ..errors import InputError
from . import hub
from .pooling import Pooling
from .store import Store, fill
from .tokenizer import Span, checked_texts
from .transformer import Arrays, Transformer, content_hash
from .words import TEXT_VERSION

# Texts are encoded and cached in groups: large enough to fill batches of equal length, small enough to lose.
_GROUP_CHARACTERS = 400_000
_CLOSING = re.compile(r" ?[^\w\s]{1,4}(?!\w)")

Item = TypeVar("Item")
Sentence = tuple[str, list[tuple[int, int]]]


class Encoder:
    """A frozen transformer from the Hugging Face hub or a folder.

    Its methods read and write the disk cache only with ``cache=True``, as in training.

    Parameters
    ----------
    name : str
        The model's name on the hub, or its folder. A leading ``hf:`` is allowed.
    device : str
        Where the model runs. Results are NumPy arrays either way.
    carry : bool
        Whether :meth:`state` and pickles hold the weights, configuration and tokeniser, or only a name and a hash.
    version : int
        The version of the text rules. Older ones ignore some of sentence-transformers' settings.
    """

    pooling = Pooling()  # also that of an encoder that was pickled without one

    def __init__(self, name: str, device: str = "cpu", *, carry: bool = True, version: int = TEXT_VERSION) -> None:
        model = Transformer.open(str(name).removeprefix("hf:"), str(device), carry, version)
        self._model = model
        if version > 1:
            if model.revision is not None:
                hub.fetch_modules(model.name, model.folder)
            self.pooling = Pooling.read(model.folder, model.name, version)

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the features, wherever the files are."""
        return content_hash([self._model.identity, content_hash(*self.pooling.state())], {})

    @property
    def transformer(self) -> Transformer:
        return self._model

    @property
    def dim(self) -> int:
        """The number of a word's features."""
        return self._model.dim

    @cached_property
    def text_dim(self) -> int:
        """The number of a text's features, which pooling modes and dense layers may change."""
        return self.pooling.project(np.zeros((0, len(self.pooling.modes) * self.dim), np.float32)).shape[1]

    @property
    def window(self) -> int:
        """The most pieces of text that one pass takes."""
        return self._model.window(self.pooling.longest)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """The arguments of :func:`restore_encoder`."""
        state, arrays = self._model.state()
        state["pooling"], dense = self.pooling.state()
        return state, arrays | {f"pooling/{name}": array for name, array in dense.items()}

    def tuned(self, module: Any) -> Encoder:
        """This encoder with the weights of ``module``, which came from ``transformer.module()``. It carries them."""
        encoder = copy.copy(self)
        encoder._model = self._model.tuned(module)
        return encoder

    def compact(self) -> Encoder:
        """This encoder with 8-bit weights, which it carries. Its features differ a little."""
        encoder = copy.copy(self)
        encoder._model = self._model.compact()
        return encoder

    def word_features(
        self,
        texts: Sequence[str],
        spans: Sequence[Sequence[Sequence[Span]]],
        progress: Advance | None = None,
        *,
        cache: bool = False,
    ) -> list[np.ndarray]:
        """For each text, float16 ``[words, dim]``: the mean state of each word's pieces within its sentence.

        ``spans[i]`` is ``Tokenizer.spans(texts[i])``. A sentence runs from its first span to its last, so
        drop stop words from the result rather than from the spans. ``progress(done, total)`` counts texts.
        """
        texts = checked_texts(texts)
        if len(spans) != len(texts):
            raise InputError(f"There are {len(texts)} texts but spans for {len(spans)}. Give the spans of each text.")
        features = []
        for group in _groups(texts, progress or silent):
            sentences, places = [], []
            for index in group:
                rows = np.empty((sum(map(len, spans[index])), self.dim), np.float16)
                features.append(rows)
                for words in filter(None, spans[index]):
                    sentences.append(written_sentence(texts[index], words))
                    places.append(rows[: len(words)])
                    rows = rows[len(words) :]
            self._fill(places, sentences, "context", self._encode_sentences, cache)
        return features

    def text_features(
        self, texts: Sequence[str], progress: Advance | None = None, *, cache: bool = False
    ) -> np.ndarray:
        """Float32 ``[len(texts), text_dim]``: all of a text's states, pooled, at length 1. Zeros for a blank text."""
        texts = checked_texts(texts)
        features = np.empty((len(texts), self.text_dim), np.float32)
        for group in _groups(texts, progress or silent):
            places = [features[index] for index in group]
            self._fill(places, [texts[index] for index in group], "texts", self._encode_texts, cache)
        return features

    def _fill(
        self,
        places: list[np.ndarray],
        items: list[Item],
        kind: str,
        encode: Callable[[list[Item]], Iterable[np.ndarray]],
        cache: bool,
    ) -> None:
        keys = [hashlib.blake2b(ascii(item).encode(), digest_size=16).digest() for item in items]
        store = Store(f"{kind}-{self.fingerprint}") if cache else None
        fill(places, keys, lambda part: encode([items[index] for index in part]), store, per_save=len(keys) or 1)

    def text_windows(self, text: str) -> list[tuple[list[int], int]]:
        """The passes that a text's vector takes: equal windows, each behind the prompt. A blank text has none.

        Each has its pieces, without the special ones, and the number of leading states that pooling skips.
        """
        text = text.strip()
        if not text:
            return []
        pooling = self.pooling
        text = pooling.prompt + text
        encoding = self._model.tokenizer.encode(text.lower() if pooling.lower_case else text)
        prompt_end = len(pooling.prompt.rstrip())
        prompted = sum(start < prompt_end for start, _ in encoding.offsets) if prompt_end else 0
        skipped = 0
        if prompted and not pooling.include_prompt:
            skipped = len(self._model.tokenizer.frame[0]) + prompted
        prompt, ids = encoding.ids[:prompted], encoding.ids[prompted:]
        count = math.ceil(len(ids) / max(self.window - prompted, 1))
        return [(prompt + ids[i * len(ids) // count : (i + 1) * len(ids) // count], skipped) for i in range(count)]

    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        """The pooled states of a text's windows are averaged by length."""
        pooling = self.pooling
        windows, owners = [], []
        skipped = 0
        for index, text in enumerate(texts):
            for ids, skipped in self.text_windows(text):  # noqa: B007 (all texts have one prompt)
                windows.append(ids)
                owners.append(index)
        sums = np.zeros((len(texts), len(pooling.modes) * self.dim), np.float32)
        lengths = np.zeros((len(texts), 1), np.float32)
        for batch, states in self._model.run(windows):
            rows = [owners[window] for window in batch]
            np.add.at(sums, rows, pooling.pool(states, skipped) * states.shape[1])
            np.add.at(lengths, rows, states.shape[1])
        return pooling.project(sums / lengths.clip(1)) * (lengths > 0)

    def sentence_windows(self, sentence: Sentence) -> Iterator[tuple[list[int], slice, np.ndarray, np.ndarray]]:
        """The passes that a sentence from :func:`written_sentence` takes.

        Each has its pieces, the words that it answers for, and for each of those words its first piece and the one past
        its last. The special pieces are not counted.
        """
        text, words = sentence
        encoding = self._model.tokenizer.encode(text)
        if ids := encoding.ids:
            first, last = _piece_ranges(encoding.offsets, words)
            for start, stop, owned in _windows(len(ids), self.window, first):
                yield ids[start:stop], owned, first[owned] - start, np.minimum(last[owned], stop) - start

    def _encode_sentences(self, sentences: list[Sentence]) -> list[np.ndarray]:
        features = [np.zeros((len(words), self.dim), np.float16) for _, words in sentences]
        windows, targets = [], []
        for sentence, rows in zip(sentences, features, strict=True):
            for ids, owned, first, last in self.sentence_windows(sentence):
                windows.append(ids)
                targets.append((rows[owned], first, last))
        opening = len(self._model.tokenizer.frame[0])
        for batch, states in self._model.run(windows):
            for window, pieces in zip(batch, states[:, opening:], strict=True):
                rows, first, last = targets[window]
                position = np.arange(len(pieces))
                member = ((position >= first[:, None]) & (position < last[:, None])).astype(np.float32)
                rows[...] = np.clip(member @ pieces / member.sum(axis=1, keepdims=True), -65504, 65504)
        return features


def restore_encoder(state: dict[str, Any], arrays: Mapping[str, np.ndarray], device: str = "cpu") -> Encoder:
    """The inverse of :meth:`Encoder.state`. A model that is not carried is looked for only when it must run."""
    encoder = Encoder.__new__(Encoder)
    encoder._model = Transformer.restore(state, arrays, str(device))
    dense = {name.removeprefix("pooling/"): arrays[name] for name in arrays if name.startswith("pooling/")}
    encoder.pooling = Pooling(**state.get("pooling", {}), arrays=dense)
    return encoder


def _groups(texts: list[str], progress: Advance) -> Iterator[range]:
    if texts:
        progress(0, len(texts))
    start = characters = 0
    for stop, text in enumerate(texts, 1):
        characters += len(text) + 20  # an empty text costs something too
        if characters >= _GROUP_CHARACTERS or stop == len(texts):
            yield range(start, stop)
            start, characters = stop, 0
            progress(stop, len(texts))


def written_sentence(text: str, words: Sequence[Span]) -> Sentence:
    """A sentence as it is written, with its closing marks, and the offsets of its words in it."""
    position = 0
    for _, start, end in words:
        if not position <= start < end <= len(text):
            break
        position = start
    else:
        begin, end = words[0][1], max(end for _, _, end in words)
        closing = _CLOSING.match(text, end)
        return text[begin : closing.end() if closing else end], [(a - begin, b - begin) for _, a, b in words]

    # A user's tokeniser gave a word that is not in the text, so its words stand in for the sentence.
    offsets = []
    position = 0
    for word, _, _ in words:
        offsets.append((position, position + len(word)))
        position += len(word) + 1
    return " ".join(word for word, _, _ in words), offsets


def _piece_ranges(pieces: list[tuple[int, int]], words: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the first piece that overlaps it and the one past the last; the nearest if none does."""
    starts, ends = np.maximum.accumulate(np.array(pieces), axis=0).T
    word_starts, word_ends = np.array(words).T
    first = np.minimum(np.searchsorted(ends, word_starts, side="right"), len(pieces) - 1)
    return first, np.maximum(np.searchsorted(starts, word_ends), first + 1)


def _windows(pieces: int, width: int, first: np.ndarray) -> Iterator[tuple[int, int, slice]]:
    """Overlapping windows, each with the words that it answers for: those that start well inside it."""
    if pieces <= width:
        yield 0, pieces, slice(None)
        return
    margin = width // 8
    core = width - 2 * margin
    for inner in range(0, pieces, core):
        low, high = np.searchsorted(first, (inner, inner + core))
        if low < high:
            start = max(0, min(inner - margin, pieces - width))
            yield start, start + width, slice(low, high)
