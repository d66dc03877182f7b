"""A fitted model: all that prediction needs, and its saving. On a CPU, nothing here imports torch or scikit-learn."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from ..._devices import prediction_device
from ..._files import without_folder
from ..._forks import delaying_forks
from ...data.table import Layout
from ...errors import ModelError
from ...graphs.arrays import runs
from ...graphs.tokens import Tokens
from ...text import Tokenizer
from . import storage
from .calibration import Calibration, Parts
from .familiarity import Familiarity, Rarity, hashed_vectors
from .labels import Classes
from .resolve import given_names, upgrade
from .samples import Sample, as_samples, check_pairs, fingerprints
from .settings import Settings

Self = TypeVar("Self", bound="Predictor")
CHUNK_CHARACTERS = 1 << 21  # texts are turned into graphs this much at a time, which bounds memory
_SAVED_AS_THEY_ARE = ("preset", "seed", "history", "best_epoch", "fingerprints", "source", "sentence_vectors")


@dataclass
class Record:
    """How a model was trained. ``predates`` names the settings that did not exist when its run began,
    and ``given`` those that the user chose.

    ``layout`` has the columns that the texts came from, which the commands look for in later files. ``seen`` has the
    fingerprints of the labelled texts. Both are empty for a model of format 1. ``source`` is the name of the
    training file, without its folder. ``sentence_vectors`` says whether that part was used and what it gained, where
    training considered it.
    """

    preset: str
    seed: int
    data_digest: str
    class_weight: Any
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    validation_scores: dict[str, Any] | None = None
    predates: Sequence[str] = ()
    given: Sequence[str] | None = None
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    layout: Layout = field(default_factory=Layout)
    source: str | None = None
    sentence_vectors: dict[str, Any] | None = None
    seen: np.ndarray = field(default_factory=lambda: fingerprints([]))


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor(ABC):
    """A method's subclass adds its own fitted parts, and computes logits and vectors.

    ``weights`` is the network's ``state_dict``. ``calibration`` is a placeholder until training ends.
    Models before format 3 lack ``familiar``, and ``rarity`` is needed only where no encoder gives it vectors.
    ``device`` is the network's. A model that was loaded with ``automatic_device`` may have its encoder elsewhere.
    """

    kind: ClassVar[str]
    settings: Settings
    classes: Classes
    tokenizer: Tokenizer
    device: str
    record: Record
    weights: storage.Arrays
    calibration: Calibration = field(default_factory=lambda: Calibration({"graph": 1.0}))
    familiar: Familiarity | None = None
    rarity: Rarity | None = None
    automatic_device: bool = False
    pairs: bool = False  # whether it classifies pairs of texts

    @abstractmethod
    def _logits(self, samples: list[Sample]) -> Parts: ...

    @abstractmethod
    def _vectors(self, samples: list[Sample]) -> np.ndarray: ...

    @abstractmethod
    def _own_state(self) -> tuple[dict[str, Any], storage.Arrays]:
        """What to save of the subclass's own fields."""

    @classmethod
    @abstractmethod
    def _own_fields(cls, state: Mapping[str, Any], arrays: storage.Arrays, shared: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of ``_own_state``. ``shared`` has this class's other fields."""

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of :meth:`predict_proba`'s columns."""
        return self.classes.values

    @property
    def columns(self) -> list[str] | None:
        """The columns that the model reads beside the text, or None if it is of a kind that reads none."""
        return None

    @property
    def blank(self) -> Sample:
        """A sample with no words."""
        return Sample(("",) * (1 + self.pairs))

    def use_cache(self) -> None:  # noqa: B027
        """From here on, let any encoder share training's cache on disk, so that scoring encodes no text twice."""

    def samples(self, X: Any) -> list[Sample]:
        samples = as_samples(X, self.columns, self.record.layout)
        check_pairs(samples, self.pairs, f"the model was trained on {'pairs' if self.pairs else 'single texts'}")
        return samples

    def _in_chunks(self, function: Callable[[list[Sample]], Any], X: Any) -> list[Any]:
        samples = self.samples(X)
        lengths = np.array([sum(map(len, sample.texts)) + 64 for sample in samples], np.int64)
        with delaying_forks():
            return [function(samples[run]) for run in runs(lengths, CHUNK_CHARACTERS) or [slice(0)]]

    def logits(self, X: Any) -> Parts:
        """Each part's logits before calibration. The network's part is called ``"graph"``."""
        chunks = self._in_chunks(self._logits, X)
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def predict(self, X: Any) -> Any:
        """The texts' labels, in the type and form that training was given."""
        return self.decide(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, ``[texts, classes]``. A text gets the same ones in any batch."""
        return self.calibration.probabilities(self.logits(X))

    def decide(self, probabilities: np.ndarray) -> Any:
        return self.classes.decode(self.calibration.decide(np.asarray(probabilities)))

    def transform(self, X: Any) -> np.ndarray:
        return np.concatenate(self._in_chunks(self._vectors, X))

    def familiarity(self, X: Any) -> np.ndarray:
        """From 0 to 1: the share of held-out training texts that were less like the others than each text is."""
        if self.familiar is None:
            raise ModelError("This model was saved by a release without familiarity. Train it again to get that.")
        return np.concatenate(self._in_chunks(partial(self._familiarity, self.familiar), X))

    def _familiarity(self, familiar: Familiarity, samples: list[Sample]) -> np.ndarray:
        return familiar(self.text_vectors([sample.text for sample in samples]))

    def text_vectors(self, texts: list[str], training: bool = False) -> np.ndarray:
        """The unit vectors by which familiarity compares texts. ``training`` texts also set each word's rarity."""
        tokens = Tokens.of(texts, self.tokenizer)
        if training:
            self.rarity = Rarity.of(tokens)
        assert self.rarity is not None
        return self.rarity.text_vectors(tokens, self._word_vectors(tokens.words))

    def _word_vectors(self, words: list[str]) -> np.ndarray:
        return hashed_vectors(words)

    def was_trained_on(self, X: Any) -> np.ndarray:
        """For each text, whether it was among the labelled texts of training or validation."""
        return np.isin(fingerprints(as_samples(X, self.columns, self.record.layout)), self.record.seen)

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        storage.write(path, *self.state(), overwrite)

    def state(self) -> tuple[dict[str, Any], storage.Arrays]:
        """The saved form: plain JSON, and named arrays."""
        record, labels = self.record, self.classes.values.tolist()
        weights, scores = record.class_weight, record.validation_scores
        if isinstance(weights, Mapping):  # pairs, since JSON would turn a label into a string if it were a key
            weights = [[labels[self.classes.number(label)], float(weight)] for label, weight in weights.items()]
        own, arrays = self._own_state()
        settings = {name: without_folder(value) for name, value in self.settings.items() if name not in record.predates}
        state = {name: getattr(record, name) for name in _SAVED_AS_THEY_ARE} | {
            "model": self.kind,
            "settings": settings,
            "given": record.given,
            "data": record.data_digest,
            "layout": asdict(record.layout),
            "class_weight": weights,
            "classes": {"values": labels, "form": self.classes.form},
            "calibration": vars(self.calibration),
            "validation_scores": scores and scores | {"classes": list(scores["classes"].items())},
            "tokenizer": self.tokenizer.to_json(),
            "parts": own,
        }
        for name, part in ("familiar", self.familiar), ("rarity", self.rarity):
            arrays |= storage.nested(name, {} if part is None else asdict(part))
        return state, arrays | storage.nested("network", self.weights) | {"seen": record.seen}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved form, so it outlives changes to the fields."""
        return self.restore, (*self.state(), "auto" if self.automatic_device else self.device, self.tokenizer.words)

    @classmethod
    def restore(cls: type[Self], state: Mapping[str, Any], arrays: storage.Arrays, device: Any, words: Any) -> Self:
        """The inverse of :meth:`state`. ``words`` is the user's own tokeniser, if training had one."""
        settings = upgrade(cls.kind, state["settings"])
        weights, scores = state["class_weight"], state["validation_scores"]
        record = Record(
            **{name: state[name] for name in _SAVED_AS_THEY_ARE if name in state},
            data_digest=state["data"],
            class_weight=dict(weights) if isinstance(weights, list) else weights,
            validation_scores=scores and scores | {"classes": dict(scores["classes"])},
            predates=[name for name in settings if name not in state["settings"]],
            given=given_names(state),
            layout=Layout(**state.get("layout", {})),
            seen=arrays.get("seen", fingerprints([])),
        )
        automatic = device in (None, "auto")
        shared: dict[str, Any] = {
            "settings": settings,
            "classes": Classes.restore(**state["classes"]),
            "device": "cpu" if automatic else prediction_device(device, f"The device {device}"),
            "weights": storage.under("network", arrays),
            "tokenizer": Tokenizer.from_json(state["tokenizer"], words),
            "record": record,
            "calibration": Calibration(**state["calibration"]),
        }
        for name, kind in ("familiar", Familiarity), ("rarity", Rarity):
            if own := storage.under(name, arrays):
                shared[name] = kind(**own)
        parts = cls._own_fields(state["parts"], arrays, shared | {"device": "auto"} if automatic else shared)
        return cls(**shared, **parts, automatic_device=automatic)
