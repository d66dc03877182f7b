"""A fitted TextSSL model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._progress import Advance, silent
from ...graphs.packed import pack
from ...graphs.tokens import Tokens
from ...text import Encoder, restore_encoder
from ..common.calibration import Parts
from ..common.lexicon import Lexicon
from ..common.predictor import Predictor
from ..common.samples import Sample, texts_of
from ..common.storage import Arrays, nested, under
from .batches import Documents
from .linear import LinearPath
from .network import INPUT_LENGTH, TextSSL
from .pairs import PairNetwork, marked


def build_network(
    settings: Mapping[str, Any], classes: int, lexicon: Lexicon, encoder: Encoder | None, pairs: bool
) -> TextSSL:
    """An untrained network for these inputs."""
    vocabulary = len(lexicon.words) + 1 if lexicon.source is None else 0
    context_feats = 0 if encoder is None else encoder.dim
    kind = PairNetwork if pairs else TextSSL
    return kind(lexicon.table.shape[1], classes, settings, vocabulary=vocabulary, context_feats=context_feats)


@dataclass(eq=False, repr=False, kw_only=True)
class TextSSLPredictor(Predictor):
    kind = "textssl"
    network: TextSSL
    lexicon: Lexicon
    encoder: Encoder | None
    linear: LinearPath | None = None

    @property
    def pairs(self) -> bool:
        return isinstance(self.network, PairNetwork)

    def linear_tokens(self, tokens: Tokens) -> Tokens:
        """What the linear path reads: one document for each sample."""
        return marked(tokens) if self.pairs else tokens

    def tokens(self, samples: list[Sample]) -> Tokens:
        return Tokens.of(texts_of(samples), self.tokenizer)

    def documents(
        self, samples: list[Sample], tokens: Tokens, advance: Advance = silent, cache: bool = False, encode: bool = True
    ) -> Documents:
        """The samples' graphs, with the vectors of their words. Only training may ``cache`` features on disk.

        Without ``encode`` they lack the encoder's features, which fine-tuning computes in each step.
        """
        keep, inputs = self.lexicon.inputs(tokens.words)
        if self.lexicon.whitening is not None:
            inputs *= INPUT_LENGTH
        options: dict[str, Any] = {}
        if encode and (encoder := self.encoder) is not None:
            every_text = texts_of(samples)

            def context(start: int, stop: int) -> np.ndarray:
                texts = every_text[start:stop]
                features = encoder.word_features(texts, [self.tokenizer.spans(text) for text in texts], cache=cache)
                advance(stop, len(every_text))
                return np.concatenate(features)

            options = {"context": context, "context_feats": encoder.dim}
        sentences = self.settings["graph"] != "cooccurrence"
        corpus = pack(tokens, keep, window=self.settings["window"], sentences=sentences, **options)
        return Documents(corpus, torch.from_numpy(inputs).to(self.device), self.pairs)

    def _collect(self, samples: list[Sample], tokens: Tokens, field: str) -> np.ndarray:
        return self.documents(samples, tokens).collect(self.network, np.arange(len(samples)), field).cpu().numpy()

    def _logits(self, samples: list[Sample]) -> Parts:
        tokens = self.tokens(samples)
        parts = {"graph": self._collect(samples, tokens, "logits")}
        return parts if self.linear is None else parts | {"linear": self.linear.logits(self.linear_tokens(tokens))}

    def _vectors(self, samples: list[Sample]) -> np.ndarray:
        return self._collect(samples, self.tokens(samples), "documents")

    def _own_state(self) -> tuple[dict[str, Any], Arrays]:
        state: dict[str, Any] = {"pairs": self.pairs}
        arrays: Arrays = {}
        for name, part in ("lexicon", self.lexicon), ("linear", self.linear), ("encoder", self.encoder):
            state[name], own = (None, {}) if part is None else part.state()
            arrays |= nested(name, own)
        return state, arrays

    @classmethod
    def _own_fields(cls, state: Mapping[str, Any], arrays: Arrays, shared: Mapping[str, Any]) -> dict[str, Any]:
        lexicon = Lexicon.restore(state["lexicon"], under("lexicon", arrays))
        linear = LinearPath.restore(state["linear"], under("linear", arrays)) if state["linear"] else None
        encoder = (
            restore_encoder(state["encoder"], under("encoder", arrays), str(shared["device"]))
            if state["encoder"]
            else None
        )
        # A model that insisted on the kernel in training must still work where there is none.
        settings = shared["settings"] | {"backend": "torch" if shared["settings"]["backend"] == "torch" else "auto"}
        network = build_network(settings, len(shared["classes"]), lexicon, encoder, state.get("pairs", False))
        return {"lexicon": lexicon, "linear": linear, "encoder": encoder, "network": network}
