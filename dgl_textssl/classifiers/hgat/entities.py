"""The graph's entities, from whichever source: the texts that mention them, and their features."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ..._forks import cached_property
from ...graphs.arrays import offsets
from ...graphs.sparse import Csr
from ...graphs.tokens import Tokens
from ...text import Tokenizer
from ...text.rows import unit_length
from ..common.storage import Arrays
from .annotations import Annotations
from .linker import Document, Linker, imitate, mine


def incidence(rows: Sequence[Sequence[int] | np.ndarray], width: int) -> Csr:
    """``[rows, width]`` with 1 at the places that each row lists."""
    ptr = offsets(np.fromiter(map(len, rows), np.int64, len(rows)))
    places = np.fromiter(chain.from_iterable(rows), np.int64, ptr[-1])
    return Csr(np.ones(len(places), np.float32), places, ptr, (len(rows), width))


def sentences_of(tokens: Tokens) -> list[Document]:
    words = np.array(tokens.words, object)[tokens.ids].tolist()
    sentences = [words[start:stop] for start, stop in pairwise(tokens.sentence_ptr.tolist())]
    return [sentences[start:stop] for start, stop in pairwise(tokens.document_ptr.tolist())]


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest(), "big")


@dataclass(frozen=True)
class Entities:
    """A text that was annotated keeps its entities, by its digest. Any other is linked by its words."""

    linker: Linker
    digests: np.ndarray
    annotated: Csr

    @classmethod
    def fit(
        cls, texts: Sequence[str], members: Sequence[Document], found: Annotations, source: str, tokenizer: Tokenizer
    ) -> Entities:
        """``members`` are the first of ``texts``, and they alone decide which entities there are."""
        if not found.mentions:
            linker = mine(members) if source == "corpus" else Linker([], {})
            return cls(linker, np.zeros(0, np.int64), incidence([], len(linker.titles)))
        spots = {spot for mentions in found.mentions for spot, _ in mentions or ()}
        words = {spot: tuple(chain.from_iterable(tokenizer.sentences(spot))) for spot in spots}
        known = {row: mentions for row, mentions in enumerate(found.mentions) if mentions is not None}
        rows = [row for row in known if row < len(members)]
        linker = imitate(
            [members[row] for row in rows], [[(words[s], title) for s, title in known[row]] for row in rows]
        )
        number = {title: entity for entity, title in enumerate(linker.titles)}
        linked = [sorted({number[title] for _, title in mentions if title in number}) for mentions in known.values()]
        return cls(linker, np.array([_digest(texts[row]) for row in known], np.int64), incidence(linked, len(number)))

    @cached_property
    def _annotated_rows(self) -> dict[int, int]:
        return {digest: row for row, digest in reversed(list(enumerate(self.digests.tolist())))}

    def link(self, texts: Sequence[str], documents: Sequence[Document]) -> Csr:
        ptr, rows = self.annotated.indptr, []
        for text, document in zip(texts, documents, strict=True):
            row = self._annotated_rows.get(_digest(text)) if len(self.digests) else None
            rows.append(self.linker.link(document) if row is None else self.annotated.indices[ptr[row] : ptr[row + 1]])
        return incidence(rows, len(self.linker.titles))

    def embeddings(self, given: Mapping[str, np.ndarray], embed: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        """Unit vectors: the ``given`` ones, with zeros for an entity that has none, or else those of the titles."""
        titles = self.linker.titles
        if not (given and titles):
            return embed(titles)
        missing = np.zeros_like(next(iter(given.values())))
        return unit_length(np.stack([given.get(title, missing) for title in titles]))

    def state(self) -> tuple[dict[str, Any], Arrays]:
        spots = [[entity, *spot] for spot, entity in sorted(self.linker.spots.items())]
        arrays = {"digests": self.digests, "ptr": self.annotated.indptr, "entities": self.annotated.indices}
        return {"titles": self.linker.titles, "spots": spots}, arrays

    @classmethod
    def restore(cls, state: Mapping[str, Any], arrays: Arrays) -> Entities:
        linker = Linker(state["titles"], {tuple(spot): entity for entity, *spot in state["spots"]})
        rows = [arrays["entities"][start:stop] for start, stop in pairwise(arrays["ptr"])]
        return cls(linker, arrays["digests"], incidence(rows, len(linker.titles)))
