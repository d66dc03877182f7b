"""A fitted HGAT model. On any device, only its encoder computes on a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..common.calibration import Parts
from ..common.labels import Classes
from ..common.predictor import Predictor
from ..common.samples import Sample
from ..common.storage import Arrays, nested, under
from .forward import MessageCache, Output, forward
from .graph import DOCUMENT, ENTITY, TOPIC, Features, Links
from .reader import Reader, column_type
from .teacher import Teacher, teacher_inputs

_PLAIN = ("offset", "descriptions", "agreement", "survey")  # saved as they are; older models lack some


@dataclass(frozen=True)
class PoolSources:
    """For each text in the reader's pool: its row in the training data, from 1, and its target if it is labelled."""

    rows: np.ndarray
    targets: np.ndarray
    labelled: np.ndarray

    def describe(self, node: int, classes: Classes) -> dict[str, Any]:
        labels = classes.sets(self.targets[[node]])[0] if self.labelled[node] else None
        return {"row": int(self.rows[node]), "labels": labels}


@dataclass(eq=False, repr=False, kw_only=True)
class HGATPredictor(Predictor):
    """With one label a text, the ``teacher`` is a further part. With several, ``linear`` has the further parts, each a
    matrix for the text's vector, and ``offset`` is added to the network's logits.

    A model that learned from ``descriptions`` knows the ``agreement`` of its answers with the nearest of those, on the
    training texts. Its ``survey`` has each class's share and typical rows there, unless texts were held out.
    """

    kind = "hgat"
    reader: Reader
    cache: MessageCache
    sources: PoolSources | None = None  # older models lack them
    teacher: Teacher | None = None
    offset: float = 0.0
    linear: Arrays = field(default_factory=dict)
    descriptions: list[str] = field(default_factory=list)
    agreement: float | None = None
    survey: list[dict[str, Any]] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return list(self.reader.categories)

    def use_cache(self) -> None:
        self.reader = replace(self.reader, cache=not self.settings.finetune)

    def run(self, features: Features, links: Links) -> Output:
        return forward(self.weights, self.settings, self.cache, features, links)

    def _logits(self, samples: list[Sample]) -> Parts:
        features, links = self.reader.read(samples)
        parts = {name: features.dense @ matrix for name, matrix in self.linear.items()}
        if self.teacher:
            parts["teacher"] = self.teacher.logits(*teacher_inputs(features.dense, links, self.reader.pool))
        return {"graph": self.run(features, links).logits + self.offset, **parts}

    def _vectors(self, samples: list[Sample]) -> np.ndarray:
        return self.run(*self.reader.read(samples)).hidden

    def text_vectors(self, texts: list[str], training: bool = False) -> np.ndarray:
        if self.reader.encoder is None:
            return super().text_vectors(texts, training)
        return self.reader.encoder.text_features(list(map(str, texts)), cache=training and not self.settings.finetune)

    def _own_state(self) -> tuple[dict[str, Any], Arrays]:
        reader, arrays = self.reader.state()
        types = [DOCUMENT, TOPIC, ENTITY, *map(column_type, self.columns)]
        widths = [(name, len(self.weights[f"layers.0.weights.{number}"])) for number, name in enumerate(types)]
        state = {"reader": reader, "widths": widths} | {name: getattr(self, name) for name in _PLAIN}
        own = nested("sources", vars(self.sources) if self.sources else {}) | nested("linear", self.linear)
        own |= nested("teacher", vars(self.teacher) if self.teacher else {})
        return state, nested("reader", arrays) | nested("surroundings", self.cache.arrays()) | own

    @classmethod
    def _own_fields(cls, state: Mapping[str, Any], arrays: Arrays, shared: Mapping[str, Any]) -> dict[str, Any]:
        settings, device = shared["settings"], shared["device"]
        sources, teacher = under("sources", arrays), under("teacher", arrays)
        return {
            "reader": Reader.restore(state["reader"], under("reader", arrays), settings, shared["tokenizer"], device),
            "cache": MessageCache.restore(under("surroundings", arrays)),
            "sources": PoolSources(**sources) if sources else None,
            "teacher": Teacher(**teacher) if teacher else None,
            "linear": under("linear", arrays),
            **{name: state[name] for name in _PLAIN if name in state},
        }
