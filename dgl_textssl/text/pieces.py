"""A hub model's own tokeniser, which spells words and texts in pieces, in a form that a model can store."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from .._forks import cached_property

_SURROGATES = re.compile("[\ud800-\udfff]")


class PieceTokenizer:
    """``packed`` is a compressed ``tokenizer.json``, which is parsed on first use.

    It encodes one string at a time. The library's batch calls would start threads, which a fork does not survive.
    """

    def __init__(self, packed: np.ndarray) -> None:
        self.packed = packed

    @classmethod
    def from_json(cls, text: str) -> PieceTokenizer:
        tokenizer = cls(np.frombuffer(bytearray(zlib.compress(text.encode(), 1)), np.uint8))
        tokenizer.encode("")  # a damaged file fails here, where the caller knows its name
        return tokenizer

    def to_json(self) -> str:
        return zlib.decompress(self.packed.tobytes()).decode()

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = Tokenizer.from_str(self.to_json())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a text is text
        return tokenizer

    def encode(self, text: str) -> Any:
        """The ``tokenizers.Encoding`` of a text, without special pieces."""
        return self._tokenizer.encode(_SURROGATES.sub("\ufffd", text), add_special_tokens=False)

    def spell(self, word: str) -> list[int]:
        """The pieces that a word has in the middle of a sentence."""
        return self.encode(self.word_prefix + word).ids

    def spell_all(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """As :meth:`spell` for many words: all their pieces, and the word that each belongs to."""
        written = [self.word_prefix + _SURROGATES.sub("\ufffd", word) for word in words]
        encoding = self._tokenizer.encode(written, is_pretokenized=True, add_special_tokens=False)
        return np.array(encoding.ids, np.int64), np.array(encoding.word_ids, np.int64)

    @cached_property
    def word_prefix(self) -> str:
        """A space for byte-level BPE, which makes the space before a word a part of the word's first piece."""
        return " " if self.encode(" a").tokens[:1] in (["Ġa"], ["Ġ"]) else ""

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special pieces before and after a text."""
        probe = self._tokenizer.encode("a")
        inside = [index for index, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: inside[0]], probe.ids[inside[-1] + 1 :]

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def vocabulary(self) -> list[str]:
        """Each piece's string, by id."""
        return [self._tokenizer.id_to_token(index) or "" for index in range(len(self))]

    @cached_property
    def unknown_ids(self) -> set[int]:
        """The piece that stands for what the vocabulary cannot spell, if there is one."""
        model = json.loads(self.to_json())["model"]
        return {model.get("unk_id"), self._tokenizer.token_to_id(model.get("unk_token") or "")} - {None}

    def pruned(self, words: Iterable[str], limit: int) -> tuple[PieceTokenizer, Sequence[int]]:
        """A tokeniser of at most ``limit`` pieces that suit ``words``, and the id that each of its pieces has here.

        First come the pieces of ``words`` and single characters, so that any word can still be spelled. Then come the
        pieces in the alphabet of ``words``, lowest id first, since vocabularies list their commonest pieces first.
        """
        if len(self) <= limit:
            return self, range(len(self))
        pieces = self.vocabulary()
        used = {piece for word in words for piece in self.spell(word)}
        alphabet = {character for piece in used for character in pieces[piece]}

        def rank(piece: int) -> tuple[bool, bool, bool]:
            essential = piece in used or len(pieces[piece].removeprefix("##")) == 1
            return piece not in self.unknown_ids, not essential, not alphabet.issuperset(pieces[piece])

        kept = sorted(sorted(range(len(pieces)), key=rank)[:limit])
        spec = json.loads(self.to_json()) | {"added_tokens": [], "post_processor": None, "padding": None}
        model = spec["model"]
        if isinstance(model["vocab"], list):  # Unigram: pairs of a piece and its score
            kept = [piece for piece in kept if piece < len(model["vocab"])]
            model["vocab"] = [model["vocab"][piece] for piece in kept]
            model["unk_id"] = None if model.get("unk_id") is None else kept.index(model["unk_id"])
        else:
            model["vocab"] = {pieces[piece]: row for row, piece in enumerate(kept)}
        if "merges" in model:
            mark = model.get("continuing_subword_prefix") or ""
            merges = []
            for merge in model["merges"]:
                left, right = merge.split(" ") if isinstance(merge, str) else merge
                if {left, right, left + right.removeprefix(mark)} <= model["vocab"].keys():
                    merges.append(merge)
            model["merges"] = merges
        return PieceTokenizer.from_json(json.dumps(spec, ensure_ascii=False)), kept
