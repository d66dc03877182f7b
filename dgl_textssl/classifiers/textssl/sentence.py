"""The sentence part: kernel ridge regression on a sentence encoder's vector of the whole text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from ..._forks import cached_property
from ...text import Encoder, restore_encoder
from ...text.rows import unit_length
from ..common.familiarity import blocks
from ..common.storage import Arrays, nested, under

CHARACTERS = 1_000  # how much of a text is read: about the length that sentence encoders are trained on
SHARPNESS = 2.0  # the kernel is exp(SHARPNESS * (cosine - 1))
CLASS_EVIDENCE = 0.3  # the weight of the best class's score in a text's familiarity
# A closing mark would move the text's vector, so it is cut off. A saved model names the rule that it was trained with.
CLOSING_MARKS = {
    "punctuation": regex.compile(r"[\p{P}\p{S}\p{Cf}\p{Variation_Selector}\s]*", regex.REVERSE),
    "stops": regex.compile(r"[.! \t\r\n]*", regex.REVERSE),
}


def reading_end(text: str) -> int:
    """The offset in ``text`` at which the part stops reading."""
    return min(len(text) - len(text.lstrip()) + CHARACTERS, len(text))


def opening(text: str, closing_marks: str = "punctuation") -> str:
    """What the encoder reads of a text."""
    text = text.lstrip()[:CHARACTERS]
    return text.removesuffix(CLOSING_MARKS[closing_marks].match(text)[0])


def kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    values = rows @ columns.T
    values -= 1
    values *= SHARPNESS
    return np.exp(values, out=values)


@dataclass(frozen=True)
class SentencePart:
    """``pool`` has the int8 vectors of the training texts, and ``weight`` each one's vote for each class.

    The model saves the pool with its familiarity. ``cache`` is for scoring straight after training, and is not saved.
    """

    encoder: Encoder
    pool: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    closing_marks: str = "punctuation"
    cache: bool = False

    @cached_property
    def _wide(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return *centred_pool(self.pool), self.weight.astype(np.float32)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.text_features([opening(text, self.closing_marks) for text in texts], cache=self.cache)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """How far each class's probability is above its share of the training texts. Zeros for a blank text."""
        centre, pool, weight = self._wide
        scores = np.concatenate([kernel(unit_length(block - centre), pool) @ weight for block in blocks(vectors)])
        return scores * vectors.any(1, keepdims=True)

    def logits(self, texts: Sequence[str]) -> np.ndarray:
        return self.scores(self.vectors(texts)) + self.bias

    def state(self) -> tuple[dict[str, Any], Arrays]:
        encoder, arrays = self.encoder.state()
        state = {"encoder": encoder, "closing_marks": self.closing_marks}
        return state, nested("encoder", arrays) | {"weight": self.weight, "bias": self.bias}

    @classmethod
    def restore(cls, state: Mapping[str, Any], arrays: Arrays, pool: np.ndarray, device: str) -> SentencePart:
        encoder = restore_encoder(state["encoder"], under("encoder", arrays), device)
        return cls(encoder, pool, arrays["weight"], arrays["bias"], state.get("closing_marks", "stops"))


def centred_pool(pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the unit vectors, and their directions from it."""
    vectors = unit_length(pool.astype(np.float32))
    centre = vectors.mean(0)
    return centre, unit_length(vectors - centre)
