"""What turns a text into a document node: its features, and its links to the graph's other nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._forks import cached_property
from ..._progress import Advance, silent
from ...graphs.arrays import owners
from ...graphs.sparse import Csr
from ...graphs.tokens import Tokens
from ...text import STOP_WORDS, Encoder, Tokenizer, restore_encoder
from ...text.rows import unit_length
from ..common.samples import Sample, cells_of, texts_of
from ..common.settings import Settings
from ..common.storage import Arrays, nested, under
from ..common.tfidf import tf_idf
from .entities import Entities, incidence, sentences_of
from .graph import DOCUMENT, ENTITY, TOPIC, Features, Links, nearest
from .topics import top_topics

NAME_WORDS = 6
CELL_WEIGHT = 2.0  # of a category among a document's features, where its TF-IDF has length 1
_ARRAYS = ("topics", "table", "centre", "pool", "pool_words")


def column_type(column: str) -> str:
    return f"column {column}"


def text_vectors(
    texts: Sequence[str],
    words: Csr,
    encoder: Encoder | None,
    table: np.ndarray,
    advance: Advance = silent,
    cache: bool = False,
) -> np.ndarray:
    """The ``encoder``'s vectors, or else sums of ``table``'s word vectors, weighted by the TF-IDF ``words``."""
    if encoder is None:
        return unit_length(words @ table)
    return encoder.text_features(list(map(str, texts)), advance, cache=cache)


def centred(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Unit vectors. A text without a vector keeps its zeros."""
    return unit_length(vectors - centre * vectors.any(1, keepdims=True))


@dataclass(frozen=True)
class Vocabulary:
    words: list[str]
    idf: np.ndarray

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def is_content(self) -> np.ndarray:
        return np.array([word not in STOP_WORDS and word[0].isalpha() for word in self.words], bool)

    def counts(self, tokens: Tokens) -> Csr:
        word = np.array([self.numbers.get(word, -1) for word in tokens.words], np.int64)[tokens.ids]
        return Csr.counting(owners(tokens.token_ptr)[word >= 0], word[word >= 0], (len(tokens), len(self.words)))

    def tf_idf(self, counts: Csr) -> Csr:
        return tf_idf(counts, self.idf)

    def content(self, counts: Csr) -> Csr:
        """Without the stop words and numbers, which would fill every topic."""
        data = counts.data * self.is_content[counts.indices]
        return Csr.of(data, owners(counts.indptr), counts.indices, counts.shape)


@dataclass(frozen=True)
class Reader:
    """``encoder``, ``table`` and ``centre`` make a text's vector, as in :func:`text_vectors` and :func:`centred`.

    ``pool`` has the vectors of the texts that it may be linked to, and ``pool_words`` their strongest words.
    With ``cache``, the encoder reads and writes training's cache on disk.
    """

    settings: Settings
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    entities: Entities
    categories: dict[str, list[str]]
    encoder: Encoder | None
    topics: np.ndarray
    table: np.ndarray
    centre: np.ndarray
    pool: np.ndarray
    pool_words: np.ndarray
    cache: bool = False

    def read(self, samples: Sequence[Sample]) -> tuple[Features, Links]:
        """The features of new texts and their links. Those to documents are by place in the pool."""
        texts = texts_of(samples)
        tokens = Tokens.of(texts, self.tokenizer)
        counts = self.vocabulary.counts(tokens)
        vectors = centred(self._vectors(texts, counts), self.centre)
        links = self.links(samples, tokens, counts, vectors)
        return self.features(counts, vectors, links), links

    def similarities(self, text: str) -> np.ndarray:
        """The cosine between ``text`` and each text of the pool."""
        return self._wide_pool @ centred(self.vectors([text]), self.centre)[0]

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Before they are centred."""
        return self._vectors(texts, self.vocabulary.counts(Tokens.of(texts, self.tokenizer)))

    def _vectors(self, texts: Sequence[str], counts: Csr) -> np.ndarray:
        return text_vectors(texts, self.vocabulary.tf_idf(counts), self.encoder, self._wide_table, cache=self.cache)

    @cached_property
    def _wide_table(self) -> np.ndarray:
        return self.table.astype(np.float32)

    @cached_property
    def _wide_pool(self) -> np.ndarray:
        return self.pool.astype(np.float32)

    def features(self, counts: Csr, vectors: np.ndarray, links: Links) -> Features:
        # As one edge among dozens, a category would be learned more slowly than the labelled texts are memorised.
        cells = [links[column_type(column)] for column in self.categories]
        own = Csr.beside([self.vocabulary.tf_idf(counts), *(replace(x, data=CELL_WEIGHT * x.data) for x in cells)])
        return Features.of(own, None if self.settings.encoder == "none" else vectors)

    @cached_property
    def _category_numbers(self) -> dict[str, dict[str, int]]:
        return {name: {value: i for i, value in enumerate(values)} for name, values in self.categories.items()}

    def links(self, samples: Sequence[Sample], tokens: Tokens, counts: Csr, vectors: np.ndarray) -> Links:
        links = {
            DOCUMENT: nearest(vectors, self._wide_pool, self.settings.neighbours),
            TOPIC: top_topics(self.vocabulary.content(counts), self.topics, self.settings.top_topics),
            ENTITY: self.entities.link(texts_of(samples), sentences_of(tokens)),
        }
        for column, numbers in self._category_numbers.items():
            rows = [[numbers[value]] if value in numbers else [] for value in cells_of(samples, column)]
            links[column_type(column)] = incidence(rows, len(numbers))
        return links

    def name(self, node_type: str, node: int) -> str:
        """For people: a topic's or a document's strongest words, an entity's title or a column's value."""
        if node_type in (DOCUMENT, TOPIC):
            words = self.pool_words[node] if node_type == DOCUMENT else np.argsort(-self.topics[node], kind="stable")
            return " ".join(self.vocabulary.words[word] for word in words[:NAME_WORDS] if word >= 0)
        names = {column_type(column): values for column, values in self.categories.items()}
        return (names | {ENTITY: self.entities.linker.titles})[node_type][node]

    def spans(self, text: str) -> dict[tuple[str, int], list[list[int]]]:
        """Where ``text`` mentions each entity, and where it has the words that each topic is likeliest to use."""
        found: dict[tuple[str, int], list[list[int]]] = {}
        for sentence in self.tokenizer.spans(text):
            words = [word for word, _, _ in sentence]
            for entity, first, stop in self.entities.linker.mentions(words):
                found.setdefault((ENTITY, entity), []).append([sentence[first][1], sentence[stop - 1][2]])
            for word, start, end in sentence if len(self.topics) else ():
                number = self.vocabulary.numbers.get(word)
                if number is not None and self.vocabulary.is_content[number]:
                    found.setdefault((TOPIC, int(self.topics[:, number].argmax())), []).append([start, end])
        return found

    def state(self) -> tuple[dict[str, Any], Arrays]:
        entities, arrays = self.entities.state()
        encoder, carried = self.encoder.state() if self.encoder else (None, {})
        state = {"words": self.vocabulary.words, "categories": list(self.categories.items())}
        own = {name: getattr(self, name) for name in _ARRAYS} | {"idf": self.vocabulary.idf}
        own |= nested("entities", arrays) | nested("encoder", carried)
        return state | {"entities": entities, "encoder": encoder}, own

    @classmethod
    def restore(
        cls, state: Mapping[str, Any], arrays: Arrays, settings: Settings, tokenizer: Tokenizer, device: str
    ) -> Reader:
        return cls(
            settings,
            tokenizer,
            Vocabulary(state["words"], arrays["idf"]),
            Entities.restore(state["entities"], under("entities", arrays)),
            dict(state["categories"]),
            restore_encoder(state["encoder"], under("encoder", arrays), device) if state["encoder"] else None,
            **{name: arrays[name] for name in _ARRAYS},  # type: ignore[arg-type]
        )
