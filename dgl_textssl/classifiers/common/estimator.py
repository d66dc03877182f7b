"""The scikit-learn face of both classifiers. A ``Job`` trains, and the ``Predictor`` that it returns does the rest."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import TransformerTags
from sklearn.utils.validation import check_is_fitted

from ..._old_pickles import PREDICTOR_FIELDS, RECORD_FIELDS
from ..._tensors import weights_of
from ...errors import InputError
from ...training import distributed
from . import metrics
from .dataset import Described, Split
from .explanation import Explanation
from .fitting import Method
from .job import Job
from .labels import as_labels, as_weights, refuse_placeholders
from .predictor import Predictor, Record
from .samples import Sample

Self = TypeVar("Self", bound="TextClassifier")


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """Those that all methods have."""

    preset: str = "default"
    vectors: str | os.PathLike[str] | None = None
    encoder: str | None = None
    finetune: bool | None = None
    encoder_learning_rate: float | None = None
    carry_encoder: bool | None = None
    text_version: int | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    decay: bool | None = None
    patience: int | None = None
    monitor: str | None = None
    validation_fraction: float | None = None
    cv: int | None = None
    label_smoothing: float | None = None
    precision: str | None = None
    hidden: int | None = None
    layers: int | None = None
    dropout: float | None = None
    stop_words: str | None = None
    min_count: int | None = None
    residual: bool | None = None
    class_weight: str | Mapping[Any, float] | None = None
    tokenizer: Callable[[str], Iterable[str]] | None = None
    device: str | torch.device = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False


class TextClassifier(Parameters, ClassifierMixin, TransformerMixin, BaseEstimator):
    """``fit`` leaves the model in ``predictor_``, and the rows that it used in ``split_``. Both are internal."""

    method: Method
    predictor_class: ClassVar[type[Predictor]]
    _explain: ClassVar[Callable[..., Explanation]]
    predictor_: Predictor
    split_: Split

    @classmethod
    def from_predictor(cls: type[Self], predictor: Predictor, device: Any = "auto") -> Self:
        """A fitted estimator with the parameters that ``predictor`` was given."""
        record = predictor.record
        params = {"preset": record.preset, "class_weight": record.class_weight, "random_state": record.seed}
        params |= {"node_columns": predictor.columns} if predictor.columns else {}
        params |= {name: predictor.settings[name] for name in record.given or ()}
        self = cls(**params, tokenizer=predictor.tokenizer.words, device=device)
        self.predictor_ = predictor
        return self

    def fit(
        self: Self,
        X: Any,
        y: Any = None,
        *,
        descriptions: Mapping[Any, str | None] | None = None,
        validation: tuple[Any, Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        sample_weight: Any = None,
        exact_labels: bool = False,
        meanwhile: Callable[[Predictor, Split], None] | None = None,
    ) -> Self:
        """Learn from texts ``X`` and labels ``y``.

        Parameters
        ----------
        X : list, array or column of str
            Or, for TextSSL, ``(first text, second text)`` pairs.
        y : list, array or column
            A label for each text; or for several labels, a list for each text or a matrix of 0 and 1.
            None, NaN and the empty string mean unlabelled.
        descriptions : dict, optional
            For HGAT: every class with a few words about it, or None where its name says enough. ``y`` may be None.
        validation : (texts, labels), optional
            Chooses the epoch and calibrates the probabilities. By default a share of ``X`` is held out.
        checkpoint : path, optional
            A file that receives the run's state after an epoch, as often as is worth the time.
        resume : bool
            Go on from ``checkpoint`` if it exists. The result is that of an unbroken run.
        sample_weight : list, array or column, optional
            Weighs each text in the loss, the choice of epoch and the calibration. Only the ratios matter.
            A text of weight 0 counts as unlabelled.
        exact_labels : bool
            Take -1 and ``"NA"`` as classes. Without this they are refused where they seem to mark unlabelled texts.
        meanwhile : callable, optional
            Internal: the command's rivals. It runs only if the steps leave a core idle, and its errors are dropped.
        """
        if resume and (checkpoint is None or self.random_state is None):
            raise InputError("To resume, pass checkpoint= and the random_state of the run that wrote it.")
        job = Job(self, X, y if descriptions is None else Described(y, descriptions), validation, sample_weight)
        if not exact_labels and descriptions is None:
            refuse_placeholders(job.data.classes)
        self.predictor_, self.split_ = job.fit(None if checkpoint is None else Path(checkpoint), resume, meanwhile)
        return self

    def _fitted(self) -> Predictor:
        check_is_fitted(self)  # its error is also an AttributeError, so hasattr works on the properties below
        return self.predictor_

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of :meth:`predict_proba`'s columns."""
        return self._fitted().classes.values

    @property
    def multilabel_(self) -> bool:
        return self._fitted().classes.multilabel

    @property
    def settings_(self) -> dict[str, Any]:
        return dict(self._fitted().settings)

    @property
    def history_(self) -> list[dict[str, float]]:
        return self._fitted().record.history

    @property
    def best_epoch_(self) -> int:
        return self._fitted().record.best_epoch

    @property
    def validation_scores_(self) -> dict[str, Any] | None:
        return self._fitted().record.validation_scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, ``[texts, classes]``. A text gets the same ones in any batch."""
        return self._fitted().predict_proba(X)

    def familiarity(self, X: Any) -> np.ndarray:
        """For each text, from 0 to 1: the share of held-out texts that were less like the training texts than it is.

        A text that belongs to none of the classes scores near 0. Of those that do belong, about 5% score below 0.05.
        """
        return self._fitted().familiarity(X)

    def decide(self, probabilities: np.ndarray) -> Any:
        """The labels that :meth:`predict` gives for these rows of :meth:`predict_proba`."""
        return self._fitted().decide(probabilities)

    def predict(self, X: Any) -> Any:
        """The texts' labels, in the type and form that :meth:`fit` was given."""
        return self.decide(self.predict_proba(X))

    def explain(self, text: str | tuple[str, str] | Mapping[str, Any], *, label: Any = None) -> Explanation:
        """What each word of one text adds to its predicted class, or to ``label``, and the graph that was used.

        The result has ``data``, ``graph``, ``html`` and ``save(path)``, and a notebook displays it as a page.
        ``text`` may be a row: a dict with the model's text columns, or ``"text"``, and any ``node_columns``.
        """
        predictor = self._fitted()
        if not isinstance(text, str | Mapping | Sample) and not (predictor.pairs and isinstance(text, tuple | list)):
            raise InputError(f"explain takes one string, got {type(text).__name__}. Call it once for each text.")
        return type(self)._explain(predictor, predictor.samples([text])[0], label)

    def transform(self, X: Any) -> np.ndarray:
        """The graph model's vector of each document."""
        return self._fitted().transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of :meth:`transform`."""
        width = self._fitted().transform([self.predictor_.blank]).shape[1]
        return np.array([f"{self.predictor_.kind}{i}" for i in range(width)], dtype=object)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        X = list(X) if isinstance(X, Iterator) else X
        return self.fit(X, y, **options).transform(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled texts whose labels are all right."""
        count = len(X := self._fitted().samples(X))
        samples, true, rows = self._labelled(X, y)
        predicted = self.predictor_.classes.sets(self.predictor_.calibration.decide(self.predict_proba(samples)))
        right = [set(a) == set(b) for a, b in zip(true, predicted, strict=True)]
        return float(
            np.average(right, weights=None if sample_weight is None else as_weights(sample_weight, count)[rows])
        )

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """Accuracy, macro and micro F1, calibration error and figures for each class, over the labelled texts.

        ``accuracy_interval`` is the range in which the accuracy on all such texts lies, at 95% confidence.
        Where a linear model is blended in, ``graph_accuracy`` is that of the graph model alone. ``coverage`` lists,
        for each ``min_confidence``, the share of texts ``answered`` with at least that and the ``accuracy`` on them.
        """
        samples, true, _ = self._labelled(X, y)
        return metrics.evaluate(self.predictor_, self.predictor_.logits(samples), true)

    def _labelled(self, X: Any, y: Any) -> tuple[list[Sample], list[Any], list[int]]:
        samples = self._fitted().samples(X)
        labels = as_labels(y, len(samples), self.predictor_.classes)
        rows = [row for row, label in enumerate(labels) if label is not None]
        if not rows:
            raise InputError("There is no labelled text to score. Give labels, or use predict.")
        return [samples[row] for row in rows], [labels[row] for row in rows], rows

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write the model to the folder ``path``, atomically. It may replace a model, but never anything else."""
        predictor = self._fitted()
        if distributed.rank() == 0:
            predictor.save(path, overwrite)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model in its saved form, so it names no internal class."""
        state = {name: value for name, value in vars(self).items() if name not in ("predictor_", "split_")}
        if (predictor := vars(self).get("predictor_")) is not None:
            device = "auto" if state["device"] in (None, "auto") else predictor.device
            state["saved"] = (*predictor.state(), device, predictor.tokenizer.words)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:
            state = self._from_first_release(state)
        self.__dict__.update({name: value for name, value in state.items() if name != "saved"})
        if "saved" in state:
            self.predictor_ = self.predictor_class.restore(*state["saved"])

    def _from_first_release(self, state: dict[str, Any]) -> dict[str, Any]:
        """Version 0.1.0 pickled the fitted parts themselves. Turn them into what ``__getstate__`` gives."""
        parts = {new: state[old] for old, new in PREDICTOR_FIELDS.items() if old in state}
        parts["weights"] = weights_of(parts.pop("network"))
        record = Record(**{new: state[old] for old, new in RECORD_FIELDS.items()})
        predictor = self.predictor_class(record=record, **parts)
        fitted = {*PREDICTOR_FIELDS, *RECORD_FIELDS, "_validation_rows", "_validation_probabilities"}
        kept = {name: value for name, value in state.items() if name not in fitted - {"preset", "class_weight"}}
        return kept | {"saved": (*predictor.state(), str(predictor.device), predictor.tokenizer.words)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags
