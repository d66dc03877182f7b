"""Every setting, declared once: its meaning, its range, and its value for each model under each preset.

To add one, declare it here with ``before=``, and add it to the estimator's fields. Its flag, checks
and saving follow from the declaration. ``resolve.py`` finds its value, and ``rules.py`` says when it has no effect.
"""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Generic, NoReturn, TypeVar

from ...errors import InputError

PRESET_NAMES = ("default", "paper", "accurate")
SMALL_ENCODER, LARGE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
HOLDOUT_SETTINGS = ("validation_fraction", "monitor", "patience")
ABSENT: Any = object()
T = TypeVar("T")


@dataclass(frozen=True)
class Setting(Generic[T]):
    """``both``, or else ``textssl`` and ``hgat``, give the value for each model that has the setting, through
    :func:`by_preset` if it varies. None leaves the value to the data. ``pairs`` is the value for pairs of texts.

    ``before`` reproduces the behaviour of releases without the setting, and ``formerly`` lists the defaults of earlier
    releases. Saved models and resumed runs need these two.
    """

    kind: type[T]
    help: str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()
    exclusive: tuple[float, ...] = ()  # the bounds that are themselves out of range
    both: Any = ABSENT
    textssl: Any = ABSENT
    hgat: Any = ABSENT
    before: Any = ABSENT
    pairs: Any = ABSENT
    formerly: tuple[Any, ...] = ()
    automatic: bool = False  # whether a bool may also be "auto"

    def __get__(self, settings: Any, owner: Any = None) -> T:
        """Gives the attribute its type. A value in ``settings`` takes precedence."""
        raise AttributeError("This model has no such setting.")

    def checked(self, name: str, value: Any) -> Any:
        """The value as a plain ``kind``, so that it can be saved as JSON."""
        if self.automatic and value == "auto":
            return "auto"
        if self.kind is str:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            valid = isinstance(value, str) and (not self.choices or value in self.choices)
            expected = f"one of {', '.join(self.choices)}" if self.choices else "a string"
        elif self.kind is bool:
            valid, expected = value in (True, False), "'auto', True or False" if self.automatic else "True or False"
        else:
            valid = isinstance(value, Integral if self.kind is int else Real) and math.isfinite(float(value))
            valid = valid and self.low <= value <= self.high and value not in self.exclusive
            expected = "a whole number" if self.kind is int else "a number"
            expected += f" {'above' if self.low in self.exclusive else 'of at least'} {self.low}"
            if self.high < math.inf:
                expected += f" and {'below' if self.high in self.exclusive else 'at most'} {self.high}"
        if not valid:
            raise InputError(f"{name} must be {expected}; got {value!r}.")
        return self.kind(value)  # type: ignore[call-arg]


def is_small_encoder(name: str) -> bool:
    """Whether this is the default encoder, the only one whose accuracy in 8 bits was measured."""
    return name.removeprefix("hf:") == SMALL_ENCODER


def by_preset(default: Any, **others: Any) -> dict[str, Any]:
    """A preset that is not named has the default's value."""
    return {"default": default, **others}


def _share(text: str, **values: Any) -> Setting[float]:
    return Setting(float, text, high=1, exclusive=(1,), **values)


_VECTORS = by_preset(f"hf:{SMALL_ENCODER}", paper="glove")
_NOT_IN_PAPER = by_preset(True, paper=False)


class Settings(Mapping[str, Any]):
    """The values of one model's settings, by attribute or by name. They never change: ``|`` makes new ones."""

    vectors = Setting(str, "word vectors: hf:NAME, glove, a text file of vectors, or none to learn them", both=_VECTORS)
    encoder = Setting(
        str,
        "a hub encoder that adds contextual features, auto or none; hgat: also words",
        textssl=by_preset("none", accurate="auto"),
        hgat=by_preset("auto", paper="none", accurate=LARGE_ENCODER),
    )
    finetune = Setting(
        bool,
        "train the encoder together with the graph model; hgat: before it, on pairs of labelled texts",
        both=by_preset(False, accurate=True),
        before=False,
    )
    encoder_learning_rate: Setting[float | None] = Setting(
        float,
        "Adam's rate for a fine-tuned encoder; by default it suits the encoder's width",
        exclusive=(0,),
        both=None,
        before=None,
    )
    carry_encoder = Setting(
        bool, "save the encoder inside the model, and not just its name and hash", both=True, before=False
    )
    compact_encoder = Setting(
        bool,
        "round the encoder to 8 bits, for a smaller and faster model; by default only frozen MiniLM",
        hgat=None,
        before=False,
    )
    text_version = Setting(
        int,
        "the rules for words and their vectors; 1 is those of release 0.1",
        low=1,
        high=4,
        both=4,
        before=1,
        formerly=(2, 3),
    )
    epochs: Setting[int | None] = Setting(
        int, "passes over the training texts", low=1, textssl=by_preset(None, paper=200), hgat=by_preset(30, paper=100)
    )
    batch_size = Setting(int, "documents in a step, over all processes", low=1, textssl=by_preset(32, paper=64))
    learning_rate = Setting(
        float, "Adam's rate", exclusive=(0,), textssl=by_preset(0.006, paper=0.001), hgat=by_preset(0.02, paper=0.005)
    )
    weight_decay = Setting(
        float, "L2 penalty on the parameters", textssl=by_preset(1e-05, paper=0.0), hgat=by_preset(0.0005, paper=5e-06)
    )
    decay = Setting(bool, "lower the rate linearly to 0", both=_NOT_IN_PAPER)
    average = Setting(bool, "validate and keep a running mean of the parameters", textssl=_NOT_IN_PAPER)
    patience = Setting(
        int,
        "stop after this many epochs without a better one; 0 never stops early",
        textssl=by_preset(12, paper=0),
        hgat=by_preset(0, paper=20),
    )
    monitor = Setting(
        str,
        "the validation figure that picks the best epoch",
        choices=("loss", "accuracy"),
        textssl="accuracy",
        hgat=by_preset("loss", paper="accuracy"),
    )
    validation_fraction = _share("share of the training texts held out where there is no validation split", both=0.1)
    cv = Setting(
        int,
        "score and calibrate by cross-validation with this many folds, and train on all texts; 0 holds texts out",
        high=100,
        textssl=by_preset(None, paper=0, accurate=0),
        hgat=by_preset(None, paper=0),
        before=0,
        formerly=(0,),
    )
    label_smoothing = _share(
        "share of each target spread over all classes", textssl=by_preset(0.1, paper=0.0), hgat=0.0
    )
    precision = Setting(
        str, "of matrix products in training, through autocast", choices=("fp32", "bf16", "fp16"), both="fp32"
    )
    hidden = Setting(int, "features of a node", low=1, high=8192, textssl=96, hgat=by_preset(64, paper=512))
    layers = Setting(int, "rounds of message passing", low=1, high=64, both=2)
    dropout = _share(
        "share of features zeroed in training",
        textssl=by_preset(0.3, paper=0.5),
        hgat=by_preset(0.3, paper=0.8),
        pairs=0.1,
    )
    k = Setting(
        int,
        "join each word to its k best matches in other sentences; 0 is the paper's sampler",
        high=64,
        textssl=0,
        pairs=4,
        before=0,
    )
    temperature = Setting(
        float, "of the Gumbel-softmax (tau), or with k of the softmax", low=1e-06, textssl=0.5, pairs=0.1
    )
    threshold = Setting(float, "for selecting an edge (T): 1 selects none and 0 all", high=1, textssl=0.5)
    reg_weight = Setting(float, "weight of the structure regulariser (lambda)", textssl=0.1)
    window = Setting(int, "words in the sliding window that makes static edges", low=2, high=64, textssl=3)
    graph = Setting(
        str,
        "edges between sentences: learned, random as a control, or one co-occurrence graph without sentences",
        choices=("learned", "random", "cooccurrence"),
        textssl="learned",
    )
    stop_words = Setting(
        str,
        "English stop words; auto drops all but negations from long texts",
        choices=("auto", "keep", "drop"),
        both=by_preset("auto", paper="drop"),
        pairs="keep",
    )
    min_count = Setting(
        int, "drop the words that training saw fewer times than this", low=1, textssl=by_preset(1, paper=5), hgat=None
    )
    whiten = Setting(bool, "centre, half-whiten and normalise the word vectors", textssl=_NOT_IN_PAPER)
    word_dropout = _share("share of words hidden in training", textssl=by_preset(0.3, paper=0.0), pairs=0.0)
    positions = Setting(bool, "tell each word its sentence's position", textssl=_NOT_IN_PAPER)
    residual = Setting(bool, "add the first features to the last; hgat: a node's own to each layer", both=_NOT_IN_PAPER)
    readout = Setting(
        str,
        "sum, or a gate followed by mean and max",
        choices=("sum", "gated"),
        textssl=by_preset("gated", paper="sum"),
    )
    linear = Setting(bool, "blend in a linear model on TF-IDF, weighted on validation", textssl=_NOT_IN_PAPER)
    sentence_vectors: Setting[bool | str] = Setting(
        bool,
        "blend in a model on the text's sentence vector; by default where held-out texts show a gain",
        textssl=by_preset("auto", paper=False, accurate=False),
        before=False,
        automatic=True,
    )
    backend = Setting(str, "the fused kernel or plain PyTorch", choices=("auto", "fused", "torch"), textssl="auto")
    entities = Setting(
        str,
        "corpus, a file of annotations, none, or tagme, which sends the texts to that service (TAGME_TOKEN)",
        hgat="corpus",
    )
    min_rho = Setting(float, "drop the annotations whose confidence is below this", high=1, hgat=0.1)
    tagme_language = Setting(str, "the Wikipedia that TAGME links to", choices=("en", "de", "it"), hgat="en")
    entity_threshold = Setting(float, "the cosine above which two entities join (delta)", high=1, hgat=0.5)
    topics = Setting(int, "LDA topics", high=1000, hgat=20)
    top_topics = Setting(int, "topics that a text joins (P)", low=1, hgat=2)
    neighbours = Setting(int, "the most similar texts that a text is linked to", high=100, hgat=by_preset(10, paper=0))
    adaptive_neighbours = Setting(
        bool,
        "drop the links between similar texts where the labels do not follow them",
        hgat=by_preset(False, accurate=True),
        before=False,
    )
    self_training = Setting(
        float, "weight of an unlabelled text's pseudo-label, where a true one has 1", hgat=by_preset(0.5, paper=0.0)
    )
    attention = Setting(str, "the levels of attention", choices=("dual", "type", "node", "none"), hgat="dual")
    attention_mix = Setting(
        float, "share of attention beside the normalised adjacency", high=1, hgat=by_preset(1.0, paper=0.1)
    )

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self).update(values)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("Settings never change. Make new ones with |.")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __or__(self, changes: Mapping[str, Any]) -> "Settings":
        return Settings({**self, **changes})


SETTINGS = {name: setting for name, setting in vars(Settings).items() if isinstance(setting, Setting)}


def _preset(model: str, preset: str) -> dict[str, Any]:
    values = {name: getattr(each, model) if each.both is ABSENT else each.both for name, each in SETTINGS.items()}
    return {
        name: value.get(preset, value["default"]) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not ABSENT
    }


PRESETS = {model: {preset: _preset(model, preset) for preset in PRESET_NAMES} for model in ("textssl", "hgat")}
