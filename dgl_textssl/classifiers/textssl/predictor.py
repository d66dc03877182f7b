"""A fitted TextSSL model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import util
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._forks import cached_property, no_fork
from ..._install import needing_full
from ..._native import cpu_module
from ..._progress import Advance, silent
from ..._threads import cpu_threads
from ...errors import LimitError, ModelError
from ...graphs.packed import PackedCorpus, pack
from ...graphs.tokens import Tokens
from ...text import STOP_WORDS, Encoder, restore_encoder
from ..common.calibration import Parts
from ..common.familiarity import Familiarity
from ..common.lexicon import INPUT_LENGTH, Lexicon
from ..common.predictor import Predictor
from ..common.samples import Sample, texts_of
from ..common.settings import Settings
from ..common.storage import Arrays, nested, under
from .linear import LinearPath, marked
from .sentence import CLASS_EVIDENCE, SentencePart

if TYPE_CHECKING:
    from .batches import Documents
    from .network import TextSSL

MAX_WORD_PAIRS = 100_000_000  # with k, each word of a pair's text is compared with each word of the other


class NotFinite(ModelError, FloatingPointError):
    """The graphs are our own, so the kernel can only refuse their scores. Training takes this for divergence."""

    def __str__(self) -> str:
        return "The network's scores are not finite, so its training diverged. Train again with a lower learning rate."


def build_network(settings: Settings, classes: int, lexicon: Lexicon, encoder: Encoder | None, pairs: bool) -> TextSSL:
    """An untrained torch network for these inputs."""
    from .network import TextSSL
    from .pairs import PairNetwork

    vocabulary = len(lexicon.words) + 1 if lexicon.source is None else 0
    context_feats = 0 if encoder is None else encoder.dim
    kind = PairNetwork if pairs else TextSSL
    return kind(lexicon.table.shape[1], classes, settings, vocabulary=vocabulary, context_feats=context_feats)


@dataclass(eq=False, repr=False, kw_only=True)
class TextSSLPredictor(Predictor):
    kind = "textssl"
    lexicon: Lexicon
    encoder: Encoder | None
    linear: LinearPath | None = None
    sentence: SentencePart | None = None

    @cached_property
    def _native_network(self) -> Any:
        """The twin of :attr:`network` in ``csrc/cpu/network.cpp``."""
        kernels = cpu_module()
        assert kernels is not None
        return kernels.Network(self.weights, self.settings)

    @cached_property
    def network(self) -> TextSSL:
        """The torch network, for a GPU, for explanations, and where the CPU kernels were not built."""
        with no_fork, needing_full("Predicting without the CPU kernels"):
            import torch

            from ..._torch_state import building
            from . import batches, pairs  # noqa: F401 (here, so that no fork cuts a later import of them short)

            # A model that insisted on the kernel in training must still work where there is none.
            settings = self.settings | {"backend": "torch" if self.settings.backend == "torch" else "auto"}
            with torch.random.fork_rng([]), building():
                network = build_network(settings, len(self.classes), self.lexicon, self.encoder, self.pairs)
                network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
                return network.to(self.device).eval()

    @cached_property
    def uses_torch(self) -> bool:
        asked = self.settings.backend == "torch" and util.find_spec("torch") is not None
        return asked or self.device != "cpu" or cpu_module() is None

    def use_cache(self) -> None:
        self.sentence = self.sentence and replace(self.sentence, cache=True)

    def linear_tokens(self, tokens: Tokens) -> Tokens:
        """What the linear path reads: one document for each sample."""
        return marked(tokens) if self.pairs else tokens

    def tokens(self, samples: list[Sample]) -> Tokens:
        return Tokens.of(texts_of(samples), self.tokenizer)

    def graphs(
        self, samples: list[Sample], tokens: Tokens, advance: Advance = silent, cache: bool = False, encode: bool = True
    ) -> tuple[PackedCorpus, np.ndarray]:
        """The samples' graphs, with the vectors of their words. Only training may ``cache`` features on disk.

        Without ``encode`` they lack the encoder's features, which fine-tuning computes in each step.
        """
        if self.pairs and self.settings.k:
            first, second = max(np.diff(tokens.token_ptr).reshape(-1, 2).tolist(), key=math.prod, default=(0, 0))
            if first * second > MAX_WORD_PAIRS:
                limit = f"their product may be at most {MAX_WORD_PAIRS:,}"
                raise LimitError(f"A pair's texts have {first:,} and {second:,} words, and {limit}. Shorten them.")
        keep, inputs = self.lexicon.inputs(tokens.words, cache)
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
        sentences = self.settings.graph != "cooccurrence"
        return pack(tokens, keep, window=self.settings.window, sentences=sentences, **options), inputs

    def documents(self, samples: list[Sample], tokens: Tokens, *options: Any, **named: Any) -> Documents:
        """:meth:`graphs`, as the torch network takes them."""
        import torch

        from .batches import Documents

        corpus, inputs = self.graphs(samples, tokens, *options, **named)
        return Documents(corpus, torch.from_numpy(inputs).to(self.device), self.pairs)

    def run(self, corpus: PackedCorpus, inputs: np.ndarray, edges: bool = False) -> dict[str, Any]:
        """Without torch: ``logits``, the vectors ``documents``, and any ``edges`` as (layer, dst, src, score)."""
        if self.lexicon.source is None:
            inputs = self.weights["project.weight"][inputs]
        try:
            return self._native_network.run(corpus, inputs, cpu_threads(), edges)
        except cpu_module().Refused as error:  # type: ignore[union-attr]
            raise NotFinite from error

    def _collect(self, samples: list[Sample], tokens: Tokens, field: str) -> np.ndarray:
        if not self.uses_torch:
            return self.run(*self.graphs(samples, tokens))[field]
        network = self.network
        from ..._torch_state import inference

        with inference(self.device):
            return self.documents(samples, tokens).collect(network, np.arange(len(samples)), field).cpu().numpy()

    def _logits(self, samples: list[Sample]) -> Parts:
        tokens = self.tokens(samples)
        parts = {"graph": self._collect(samples, tokens, "logits")}
        if self.linear is not None:
            parts["linear"] = self.linear.logits(self.linear_tokens(tokens))
        if self.sentence is not None:
            parts["sentence"] = self.sentence.logits(texts_of(samples))
        return parts

    @cached_property
    def _with_rare_words(self) -> Lexicon:
        """A new text's rare words have vectors, so for familiarity those that ``min_count`` drops need theirs."""
        return replace(self.lexicon, dropped=self.lexicon.dropped & {*STOP_WORDS, "!"})

    def _word_vectors(self, words: list[str]) -> np.ndarray:
        return super()._word_vectors(words) if self.lexicon.source is None else self._with_rare_words.inputs(words)[1]

    def text_vectors(self, texts: list[str], training: bool = False) -> np.ndarray:
        return self.sentence.vectors(texts) if self.sentence else super().text_vectors(texts, training)

    def _familiarity(self, familiar: Familiarity, samples: list[Sample]) -> np.ndarray:
        if self.sentence is None:
            return super()._familiarity(familiar, samples)
        vectors = self.sentence.vectors(texts_of(samples))
        return familiar(vectors, CLASS_EVIDENCE * self.sentence.scores(vectors).max(1))

    def _vectors(self, samples: list[Sample]) -> np.ndarray:
        return self._collect(samples, self.tokens(samples), "documents")

    def _own_state(self) -> tuple[dict[str, Any], Arrays]:
        state: dict[str, Any] = {"pairs": self.pairs}
        arrays: Arrays = {}
        for name in "lexicon", "linear", "encoder", "sentence":
            part = getattr(self, name)
            state[name], own = (None, {}) if part is None else part.state()
            arrays |= nested(name, own)
        return state, arrays

    @classmethod
    def _own_fields(cls, state: Mapping[str, Any], arrays: Arrays, shared: Mapping[str, Any]) -> dict[str, Any]:
        lexicon = Lexicon.restore(state["lexicon"], under("lexicon", arrays))
        linear = LinearPath.restore(state["linear"], under("linear", arrays)) if state["linear"] else None
        device = shared["device"]
        encoder = restore_encoder(state["encoder"], under("encoder", arrays), device) if state["encoder"] else None
        sentence = None
        if own := state.get("sentence"):
            sentence = SentencePart.restore(own, under("sentence", arrays), shared["familiar"].pool, device)
        parts = {"lexicon": lexicon, "linear": linear, "encoder": encoder, "sentence": sentence}
        return parts | {"pairs": state.get("pairs", False)}
