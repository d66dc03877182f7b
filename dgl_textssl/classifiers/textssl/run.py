"""Training TextSSL: the lexicon, the network, and then the linear path."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from ...errors import InputError
from ...graphs.tokens import Tokens
from ...training import distributed
from ...training.loop import seeded
from ...training.steps import PRECISIONS
from ...training.task import Forward
from ..common.calibration import Parts
from ..common.estimates import seconds_to_encode
from ..common.lexicon import Lexicon
from ..common.run import Run
from ..common.samples import texts_of
from ..common.settings import LARGE_ENCODER, SMALL_ENCODER
from .batches import Documents, documents_of
from .finetune import RATE_TIMES_WIDTH, EncodedDocuments, EncoderAndNetwork, Windows, fastest_precision
from .linear import LinearPath
from .predictor import TextSSLPredictor, build_network
from .static import StaticDocuments, why_not_static

LARGE_ENCODER_WORDS = 250_000  # a CPU does not tune the large encoder on a corpus with more words
FROZEN_HIDDEN = 256  # where the accurate preset leaves its encoder frozen, the network has more to learn


def default_epochs(texts: int, finetune: bool = False, pairs: bool = False) -> int:
    """A small corpus needs more passes for enough steps, and a large one has learned after few."""
    if finetune:
        return min(12, max(2, round(200 / math.sqrt(texts))))
    return min(60, max(3, math.ceil((300 if pairs else 900) / math.sqrt(texts))))


class TextSSLRun(Run):
    predictor_class = TextSSLPredictor
    takes_pairs = True

    def __init__(self, params: Mapping[str, Any], *data: Any) -> None:
        super().__init__(params, *data)
        settings, self.capture = self.settings, params["capture"]
        self._choose_for_device()
        if not isinstance(self.capture, bool | np.bool_) and self.capture != "auto":
            raise InputError(f"capture must be 'auto', True or False; got {self.capture!r}.")
        if self.capture != "auto" and self.capture and (cause := why_not_static(settings, self.device)):
            raise InputError(f"The step cannot be captured: {cause}. Change that, or leave capture at 'auto'.")

    def _choose_for_device(self) -> None:
        """On a large corpus a CPU can run the large encoder once, or tune the small one. The first scores higher."""
        settings, params = self.settings, self.params
        if settings["encoder"] == "auto":
            words = sum(len(text.split()) for text in texts_of(self.samples))
            affordable = self.device.type == "cuda" or words <= LARGE_ENCODER_WORDS
            accurate, asked = params["preset"] == "accurate", params["encoder_learning_rate"] is not None
            if accurate and params["finetune"] is None and not (asked or self.pairs):
                settings["finetune"], self.chosen_for_device["finetune"] = affordable, (True, False)
            large = affordable or (accurate and not settings["finetune"])
            settings["encoder"] = LARGE_ENCODER if large else SMALL_ENCODER
            self.chosen_for_device["encoder"] = LARGE_ENCODER, SMALL_ENCODER
            if accurate and params["hidden"] is None:
                self.chosen_for_device["hidden"] = settings["hidden"], FROZEN_HIDDEN
                settings["hidden"] = settings["hidden"] if settings["finetune"] else FROZEN_HIDDEN
        if params["precision"] is None and (settings["finetune"] or "finetune" in self.chosen_for_device):
            settings["precision"] = fastest_precision(self.device) if settings["finetune"] else "fp32"
            self.chosen_for_device["precision"] = PRECISIONS

    def _uses_static_step(self) -> bool:
        if self.capture != "auto":
            return bool(self.capture)
        if self.device.type != "cuda":  # padding costs a CPU more than it saves
            return False
        if cause := why_not_static(self.settings, self.device):
            warnings.warn(f"Training takes the slower eager step: {cause}.", RuntimeWarning, stacklevel=6)
        return cause is None

    def prepare(self) -> None:
        super().prepare()
        self.vectors = self.open_vectors()
        self.encoder = None if self.settings["encoder"] == "none" else self.open_encoder(self.settings["encoder"])
        with self.progress("Reading") as advance:
            self.tokens = Tokens.of(texts_of(self.samples), self.tokenizer, advance)

    def _fit(self) -> tuple[TextSSLPredictor, Parts, Mapping[str, float]]:
        settings, tokens, rows = self.settings, self.tokens, documents_of(self.train, self.pairs)
        with self.progress("Word vectors") as advance:
            lexicon = Lexicon.fit(tokens, rows, self.vectors, settings, self.seed, advance, saved=self.fold is None)
        with seeded(self.device, self.seed):
            network = build_network(settings, len(self.classes), lexicon, self.encoder, self.pairs)
        predictor = TextSSLPredictor(**self.shared_fields(), network=network, lexicon=lexicon, encoder=self.encoder)
        if (encoder := self.encoder) is not None and not settings["finetune"]:
            self.announce(
                "Encoding the texts with", encoder, lambda: seconds_to_encode(encoder, texts_of(self.samples))
            )
        with self.progress("Encoding") as advance:
            documents = predictor.documents(self.samples, tokens, advance, cache=True, encode=not settings["finetune"])
        if self.classes.multilabel:  # most labels are absent, which the network need not spend its first epochs on
            share = (self.targets[self.train].sum(0) + 1) / (len(self.train) + 2)
            network.classify.bias.data.copy_(torch.from_numpy(share).logit())
        if settings["finetune"]:
            parts = {"graph": self._finetune(predictor, documents)}
        else:
            if self.encoder is not None:
                network.standardise_context(documents.context_sample(self.train))
            regularise = settings["reg_weight"] > 0
            static = StaticDocuments(network, documents, regularise) if self._uses_static_step() else None
            parts = {"graph": self._train(network.to(self.device), documents, static=static)}
        if not settings["linear"]:
            return predictor, parts, {"graph": 1.0}
        tokens, labels = predictor.linear_tokens(tokens), (self.targets, len(self.classes))
        predictor.linear = LinearPath.fit(tokens, self.train, *labels, self.class_weight, self.sample_weight)
        parts["linear"] = predictor.linear.logits(tokens, self.val)
        if len(self.train) < self.given and self.fold is None:  # the held-out texts may now be learned from
            predictor.linear = LinearPath.fit(tokens, self.labelled, *labels, self.class_weight, self.sample_weight)
        return predictor, parts, {"graph": 1.0, "linear": 0.5} if self.pairs else {"graph": 0.7, "linear": 2.5}

    @property
    def epochs(self) -> int:
        """Every fold takes as many as the final run, so that their curves can be averaged."""
        texts = len(self.labelled if self.settings["cv"] else self.train)
        return self.settings["epochs"] or default_epochs(texts, self.settings["finetune"], self.pairs)

    def _finetune(self, predictor: TextSSLPredictor, documents: Documents) -> np.ndarray:
        """As ``_train``, and give ``predictor`` the tuned encoder."""
        encoder, network = predictor.encoder, predictor.network
        assert encoder is not None
        with self.progress("Pieces") as advance:
            windows = Windows.of(predictor, texts_of(self.samples), self.tokens, documents, advance)
        model = EncoderAndNetwork(encoder, network).to(self.device)
        live = EncodedDocuments(documents.corpus, documents.inputs, documents.pairs, windows, model)
        network.standardise_context(live.context_sample(self.train))
        runs = max(self.settings["cv"], 1) / distributed.size()  # the folds together learn from cv - 1 corpora
        self.announce(
            "Fine-tuning",
            encoder,
            lambda: live.seconds_for(self.train, self.settings["precision"]) * self.epochs * runs,
        )
        rate = self.settings["encoder_learning_rate"] or RATE_TIMES_WIDTH / encoder.dim
        logits = self._train(model, live, rate, encoder=model.encoder)
        predictor.encoder = encoder.tuned(model.encoder)
        return logits

    def _train(self, model: nn.Module, documents: Documents, rate: float | None = None, **options: Any) -> np.ndarray:
        """Train, and return the logits of the validation texts. ``rate`` is the encoder's."""
        regularise = self.settings["reg_weight"] > 0

        def forward(rows: np.ndarray, seeds: torch.Tensor) -> Forward:
            output = documents.run(model, rows, regularise, seeds)
            return output.logits, output.reg_loss if regularise else None

        def logits(rows: np.ndarray) -> torch.Tensor:
            return documents.collect(model, rows, "logits")

        task = self.task(model, forward, logits, penalty_weight=self.settings["reg_weight"], **options)
        self.optimise(task, must_capture=self.capture != "auto", epochs=self.epochs, encoder_learning_rate=rate)
        return logits(self.val).cpu().numpy()
