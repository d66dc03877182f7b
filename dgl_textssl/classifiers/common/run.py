"""One call of ``fit``: the checked settings and data, and the steps of training that both methods share."""

from __future__ import annotations

import copy
import hashlib
import os
import secrets
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..._devices import resolve_device
from ..._progress import duration, progress
from ...data.splits import folds, holdout
from ...data.table import Layout, quoted
from ...errors import InputError
from ...text import Encoder, Tokenizer, WordVectors, open_vectors
from ...training import distributed
from ...training.checkpoint import Checkpoint, differences
from ...training.loop import Trainer, best_epoch
from ...training.objective import Objective
from ...training.task import Schedule, Task
from .calibration import Parts, calibrate
from .fingerprints import fingerprints
from .labels import Classes, as_given, as_labels, as_weights
from .metrics import evaluate
from .predictor import Predictor, Record
from .samples import Sample, as_samples, check_pairs, texts_of
from .settings import predated, resolve

_VALIDATED = ("val_loss", "val_accuracy")


@dataclass(frozen=True)
class Split:
    """The rows of ``X`` that a run trained on, and those that it validated on: of the validation set, or of ``X``.

    ``probabilities`` are those of the validation rows, from before the linear path was refitted on them.
    After cross-validation both lists have all labelled rows, and ``folds`` has the fold of each.
    """

    train: list[int]
    validation: list[int]
    probabilities: np.ndarray | None  # a saved model does not keep them
    folds: list[int] | None = None


class Run(ABC):
    """The constructor checks an estimator's ``params`` and the data, and learns nothing. :meth:`fit` then trains.

    ``train`` and ``val`` index ``samples`` and ``targets``. The samples from ``given`` on came as a validation set,
    and must never be learned from.
    """

    predictor_class: ClassVar[type[Predictor]]
    uses_unlabelled: ClassVar[bool] = False
    takes_pairs: ClassVar[bool] = False
    columns: list[str] | None = None  # as for as_samples
    fold: tuple[int, int] | None = None  # for a run within cross-validation: its number from 1, and of how many

    def __init__(
        self, params: Mapping[str, Any], X: Any, y: Any, validation: Any = None, sample_weight: Any = None
    ) -> None:
        self.params, self.kind = params, self.predictor_class.kind
        samples = as_samples(X, self.columns)
        self.pairs = self.takes_pairs and bool(samples) and len(samples[0].texts) == 2
        self.settings = resolve(self.kind, params["preset"], params, self.pairs)
        self.device = resolve_device(params["device"])
        self.chosen_for_device: dict[str, Collection[Any]] = {}  # such settings, and what any device may choose
        self.seed = _seed_from(params["random_state"])
        self.checkpoint: Checkpoint | None = None
        self.tokenizer = Tokenizer(params["tokenizer"])
        if self.settings["cv"] and validation is not None:
            raise InputError("cv takes the place of a validation set. Pass one or the other.")
        self._read(samples, y, validation, sample_weight)
        self.targets = self.classes.encode(self.labels)
        self.class_weight = self.classes.weights(params["class_weight"], self.targets[self.train])
        self.record = Record(params["preset"], self.seed, self._digest(), params["class_weight"])
        self.record.layout = Layout(_column_name(X), _column_name(y), pair_column="text_pair" if self.pairs else None)

    @abstractmethod
    def _fit(self) -> tuple[Predictor, Parts, Mapping[str, float]]:
        """Train. Also return each part's logits for ``val``, and its prior weight in the blend."""

    def _read(self, samples: list[Sample], y: Any, validation: Any, sample_weight: Any) -> None:
        check_pairs(samples, self.pairs, "the first is not" if self.takes_pairs else "only TextSSL classifies pairs")
        y = as_given(y)
        labels = as_labels(y, len(samples))
        weights = None if sample_weight is None else as_weights(sample_weight, len(samples))
        if weights is not None:
            labels = [label if weight else None for label, weight in zip(labels, weights, strict=True)]
        self.classes = Classes.of(y, labels)
        # Each sample's row in the caller's X or validation set.
        self.origin = [row for row, label in enumerate(labels) if label is not None or self.uses_unlabelled]
        if skipped := len(samples) - len(self.origin):
            warnings.warn(
                f"Skipped {skipped:,} texts without a label{' or a weight' * (weights is not None)}.", stacklevel=5
            )
        self.samples, self.labels = [samples[row] for row in self.origin], [labels[row] for row in self.origin]
        self.given = len(self.samples)
        self.labelled = labelled = np.flatnonzero([label is not None for label in self.labels])
        self.sample_weight = None if weights is None else weights[self.origin] / weights[self.origin][labelled].mean()
        self.train, self.val = labelled, labelled[:0]
        if validation is not None:
            self._add_validation(validation[0], validation[1])
        elif fraction := self.settings["validation_fraction"]:
            kept, held_out = holdout(*self._texts_and_labels(), fraction, self.seed)
            self.train, self.val = labelled[kept], labelled[held_out]

    def _texts_and_labels(self) -> tuple[list[str], list[Any]]:
        return [self.samples[row].text for row in self.labelled], [self.labels[row] for row in self.labelled]

    def _add_validation(self, X: Any, y: Any) -> None:
        samples, known = as_samples(X, self.columns), set(self.classes.values.tolist())
        check_pairs(samples, self.pairs, "it is to validate a model of the other kind")
        for row, label in enumerate(as_labels(y, len(samples), self.classes)):
            if label is not None and (self.classes.multilabel or (len(label) == 1 and label[0] in known)):
                self.samples.append(samples[row])
                self.labels.append(label)
                self.origin.append(row)
        self.val = np.arange(self.given, len(self.samples))
        found = {label for labels in self.labels[self.given :] for label in labels or ()}
        if unknown := sorted(found - known, key=str):
            message = f"The validation texts have labels that training lacks: {quoted(unknown)}."
            if found.isdisjoint(known):
                raise InputError(f"{message} Spell them as in training: {quoted(self.classes.values.tolist())}.")
            warnings.warn(f"{message} Those labels are left out of the scores.", stacklevel=6)
        if skipped := len(samples) - len(self.val):
            warnings.warn(f"Skipped {skipped:,} validation texts without a label that training has.", stacklevel=6)

    def _digest(self) -> str:
        """Identifies the data. Checkpoints and models store it, so the bytes that are hashed must never change."""
        weights = None if self.class_weight is None else self.class_weight.tolist()
        digest = hashlib.sha256(repr((self.given, weights)).encode())
        for sample, label, target in zip(self.samples, self.labels, self.targets, strict=True):
            if label and self.classes.form == "indicator":  # by the columns' numbers, whatever their names
                label = tuple(np.flatnonzero(target).tolist())
            digest.update(repr((*sample.texts, label)).encode())
        if self.sample_weight is not None:
            digest.update(self.sample_weight.tobytes())
        if os.path.isfile(vectors := os.path.expanduser(self.settings["vectors"])):
            with open(vectors, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        if self.params["tokenizer"] is not None:  # a function is identified by what it does
            digest.update(
                ascii(
                    list(map(Tokenizer(self.tokenizer.words, version=1).sentences, texts_of(self.samples[:100])))
                ).encode()
            )
        return digest.hexdigest()

    def _keep_earlier_defaults(self, earlier: Mapping[str, Any]) -> None:
        """Keep the defaults of the run with the ``earlier`` settings, where another release or machine has others."""
        for name, choices in self.chosen_for_device.items():
            if earlier.get(name) in choices:
                self.settings[name] = earlier[name]
        old = predated(self.kind, earlier, self.params)
        self.settings |= old
        self.record.predates = list(old)

    def _identity(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.settings.items() if name not in self.record.predates}
        return {"model": self.kind, "data": self.record.data_digest, "seed": self.seed, **settings}

    def made_model(self, earlier: Predictor) -> bool:
        """Whether this is the very run that made ``earlier``."""
        record = earlier.record
        saved = {name: value for name, value in earlier.settings.items() if name not in record.predates}
        self._keep_earlier_defaults(saved)
        return (self.settings, self.seed, self.record.data_digest) == (
            earlier.settings,
            record.seed,
            record.data_digest,
        )

    def made_checkpoint(self, checkpoint: Path) -> bool:
        """Whether the file holds this very run. Other processes of ``torchrun`` take no part in the answer."""
        saved = Checkpoint(checkpoint, True, {}).read()[1]["run"]
        self._keep_earlier_defaults(saved)
        return not differences(saved, self._identity())

    def split(self, probabilities: np.ndarray | None) -> Split:
        if self.settings["cv"]:
            rows = [self.origin[row] for row in self.labelled.tolist()]
            return Split(rows, rows, probabilities, self._folds().tolist())
        train, val = ([self.origin[row] for row in rows.tolist()] for rows in (self.train, self.val))
        return Split(train, val, probabilities)

    def _folds(self) -> np.ndarray:
        return folds(*self._texts_and_labels(), self.settings["cv"], self.seed)

    def prepare(self) -> None:
        """Learn what needs no label, which all folds then share."""
        self.tokenizer = Tokenizer(self.tokenizer.words, version=self.settings["text_version"])
        self.tokenizer.fit(texts_of(self.samples[: self.given]))

    def cross_validate(self) -> tuple[Parts, Mapping[str, float], list[dict[str, float]]]:
        """The logits of each labelled text from a run that did not learn from it, and priors as for ``_fit``.

        Also each epoch's validation figures, averaged over the folds.
        """
        fold, count = self._folds(), self.settings["cv"]
        found, curves = [], []
        for number in range(count):
            run = copy.copy(self)
            run.train, run.val = self.labelled[fold != number], self.labelled[fold == number]
            run.fold, run.checkpoint, run.record = (number + 1, count), None, replace(self.record)
            _, parts, priors = run._fit()
            found.append(parts)
            curves.append(run.record.history)
        place = np.argsort(np.argsort(fold, kind="stable"))  # from the order of the folds back to that of the rows
        means = [
            {name: float(np.average([row[name] for row in epoch], weights=np.bincount(fold))) for name in _VALIDATED}
            for epoch in zip(*curves, strict=False)
        ]
        return {name: np.concatenate([parts[name] for parts in found])[place] for name in priors}, priors, means

    def check_same_everywhere(self, has_checkpoint: bool) -> None:
        """Under ``torchrun``, raise unless all processes run this. Each may keep its vectors in its own folder."""
        files = {name: os.path.basename(self.settings[name]) for name in ("vectors", "encoder")}
        distributed.check_same(self._identity() | files | {"checkpoint": has_checkpoint})

    def fit(self, checkpoint: str | os.PathLike[str] | None, resume: bool) -> tuple[Predictor, Split]:
        if checkpoint is not None:
            if saved := Checkpoint(Path(checkpoint), resume, {}).saved_run():
                self._keep_earlier_defaults(saved)
            self.checkpoint = Checkpoint(Path(checkpoint), resume, self._identity())
            self.checkpoint.check(saved)  # a wrong checkpoint is refused now, not after the preparation
        if self.settings["cv"]:
            self._folds()  # too many folds are refused before any training
            self.train, self.val = self.labelled, self.labelled[:0]
        self.prepare()
        predictor, parts, priors = self._fit()
        self.record.seen = np.unique(fingerprints(self.samples[row] for row in (*self.train, *self.val)))
        scored = self.labelled if self.settings["cv"] else self.val
        if self.settings["cv"]:
            parts, priors, curves = self.cross_validate()
            for epoch, figures in zip(self.record.history, curves, strict=False):
                epoch |= figures
        targets = self.targets[scored]
        predictor.calibration = calibrate(parts, priors, targets, self.weights_of(scored))
        self.record.validation_scores = evaluate(predictor, parts, self.classes.sets(targets)) if len(targets) else None
        return predictor, self.split(predictor.calibration.probabilities(parts))

    def open_vectors(self) -> WordVectors | None:
        return open_vectors(self.settings["vectors"], version=self.settings["text_version"])

    def open_encoder(self, name: str) -> Encoder:
        return Encoder(
            name, str(self.device), carry=self.settings["carry_encoder"], version=self.settings["text_version"]
        )

    def shared_fields(self) -> dict[str, Any]:
        """The arguments that every kind of predictor takes."""
        return {name: getattr(self, name) for name in ("settings", "classes", "tokenizer", "device", "record")}

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The caller's weights of these samples. Those of a validation set are 1."""
        return None if self.sample_weight is None else np.r_[self.sample_weight, np.ones(len(self.val))][rows]

    def task(self, network: Any, forward: Any, logits: Any, **options: Any) -> Task:
        weight = self.weights_of(np.arange(len(self.samples)))
        if weight is not None and len(self.val):
            weight[self.val] /= weight[self.val].mean()
        objective = Objective(self.targets, self.class_weight, self.settings["label_smoothing"], weight)
        return Task(network, forward, logits, objective, self.train, self.val, **options)

    def optimise(self, task: Task, must_capture: bool = False, **overrides: Any) -> None:
        """Run the training loop, on the schedule that the settings and ``overrides`` give."""
        names = {field.name for field in fields(Schedule)}
        overrides |= {"monitor": "last", "patience": 0} if self.fold else {}  # early stopping would bias the score
        schedule = Schedule(**{name: value for name, value in (self.settings | overrides).items() if name in names})
        distributed.wait_for_all()
        with self.progress("Training") as advance:
            history = Trainer(task, schedule, self.seed, self.device, must_capture).run(self.checkpoint, advance)
        self.record.history, self.record.best_epoch = history, best_epoch(history, schedule.monitor) + 1

    def announce(self, work: str, encoder: Encoder, seconds: Callable[[], float]) -> None:
        """Say how long the encoder's ``work`` should take: once, and only where progress is shown."""
        first_run = self.fold is None or (self.fold[0] == 1 and not self.record.history)  # an audit has only folds
        if first_run and self.params["verbose"] and distributed.rank() == 0:
            print(f"{work} {encoder.transformer.name} should take about {duration(seconds())}.", file=sys.stderr)

    def progress(self, title: str) -> Any:
        title += f", fold {self.fold[0]} of {self.fold[1]}" if self.fold else ""
        return progress(title, self.params["verbose"] and distributed.rank() == 0)


def _column_name(values: Any) -> tuple[str, ...]:
    """The name of a data frame's column, if ``values`` is one."""
    return (name,) if isinstance(name := getattr(values, "name", None), str) else ()


def _seed_from(random_state: Any) -> int:
    if random_state is None:
        return distributed.from_first(secrets.randbits(32))
    if isinstance(random_state, np.random.RandomState):
        return distributed.from_first(int(random_state.randint(2**31)))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise InputError(f"The seed (random_state) must be a whole number from 0 to 2**32 - 1; got {random_state!r}.")
    return int(random_state)
