"""The checked texts, labels and weights of one run, with their digest and their folds."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...data.splits import duplicate_key, folds, holdout
from ...data.table import Layout, quoted
from ...errors import InputError
from ...text import Tokenizer
from .labels import Classes, as_given, as_labels, as_weights
from .plan import Plan, Request
from .samples import Sample, as_samples, check_pairs, texts_of
from .settings import HOLDOUT_SETTINGS

FOLDS = 5
Labels = tuple[Any, ...] | None


class Described(NamedTuple):
    """The labels that ``fit`` was given, with its ``descriptions`` of the classes."""

    labels: Any
    descriptions: Any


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


@dataclass(frozen=True)
class Dataset:
    """The first ``learnable`` samples came as ``X``. The others came as a validation set, and are never learned from.

    ``labelled``, ``train`` and ``val`` index the samples, and ``origin`` has each one's row in the caller's list.
    """

    samples: list[Sample]
    labels: list[Labels]
    origin: list[int]
    learnable: int
    classes: Classes
    targets: np.ndarray
    labelled: np.ndarray
    train: np.ndarray
    val: np.ndarray
    sample_weight: np.ndarray | None
    class_weight: np.ndarray | None
    layout: Layout
    fold_number: int = 0  # within cross-validation, from 1
    descriptions: tuple[str, ...] = ()  # one for each class, or none

    @property
    def pairs(self) -> bool:
        return len(self.samples[0].texts) == 2

    @property
    def validated(self) -> bool:
        return self.learnable < len(self.samples)

    def automatic_folds(self, request: Request, least_holdout: int, least_in_fold: int) -> int:
        """The default ``cv``: folds replace a holdout of few texts, if there are enough distinct texts to fill them."""
        if self.validated or request.given.keys() & set(HOLDOUT_SETTINGS) or len(self.val) >= least_holdout:
            return 0
        distinct = len({duplicate_key(self.samples[row].text) for row in self.labelled})
        return FOLDS if distinct >= FOLDS * least_in_fold else 0

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The caller's weights of these samples. Those of a validation set are 1."""
        return None if self.sample_weight is None else np.r_[self.sample_weight, np.ones(len(self.samples))][rows]

    def folds(self, plan: Plan) -> np.ndarray:
        """The fold of each labelled sample, from 0."""
        texts = [self.samples[row].text for row in self.labelled]
        return folds(texts, [self.labels[row] for row in self.labelled], plan.settings.cv, plan.seed)

    def fold(self, plan: Plan, number: int) -> Dataset:
        """With one fold held out, numbered from 1. Number 0 holds out nothing."""
        held = self.folds(plan) == number - 1
        return replace(self, train=self.labelled[~held], val=self.labelled[held], fold_number=number)

    def split(self, plan: Plan, probabilities: np.ndarray | None) -> Split:
        if plan.settings.cv:
            rows = [self.origin[row] for row in self.labelled]
            return Split(rows, rows, probabilities, self.folds(plan).tolist())
        return Split([self.origin[row] for row in self.train], [self.origin[row] for row in self.val], probabilities)

    def digest(self, request: Request, spell: Callable[[str], str]) -> str:
        """Identifies the data. Checkpoints and models store it, so the bytes that are hashed must never change."""
        weights = None if self.class_weight is None else self.class_weight.tolist()
        digest = hashlib.sha256(repr((self.learnable, weights)).encode())
        for sample, label, target in zip(self.samples, self.labels, self.targets, strict=True):
            if label and self.classes.form == "indicator":  # by the columns' numbers, whatever their names
                label = tuple(np.flatnonzero(target).tolist())
            digest.update(repr((*map(spell, sample.texts), label)).encode())
        if self.sample_weight is not None:
            digest.update(self.sample_weight.tobytes())
        if os.path.isfile(vectors := os.path.expanduser(request.settings.vectors)):
            with open(vectors, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        if request.tokenizer is not None:  # a function is identified by what it does
            split = Tokenizer(request.tokenizer, version=1).sentences
            digest.update(ascii([split(text) for text in texts_of(self.samples[:100])]).encode())
        return digest.hexdigest()


def read_dataset(
    request: Request, X: Any, y: Any, validation: Any, weights: Any, semi_supervised: bool = False, names: Any = ()
) -> Dataset:
    """From the arguments of ``fit``. A ``semi_supervised`` method keeps unlabelled texts, and takes rows but no pairs.

    ``names`` are classes even where no text has them.
    """
    columns = request.node_columns if semi_supervised else None
    samples = as_samples(X, columns)
    pairs = not semi_supervised and bool(samples) and len(samples[0].texts) == 2
    check_pairs(samples, pairs, "only TextSSL classifies pairs" if semi_supervised else "the first is not")
    layout = Layout(_column_name(X), _column_name(y), pair_column="text_pair" if pairs else None)
    y = as_given([None] * len(samples) if y is None else y)
    labels = as_labels(y, len(samples), Classes.restore(names, "single") if names else None)
    weights = None if weights is None else as_weights(weights, len(samples))
    if weights is not None:
        labels = [label if weight else None for label, weight in zip(labels, weights, strict=True)]
    classes = Classes.of(y, [*labels, tuple(names)])
    if scores := [label for label in classes.values.tolist() if isinstance(label, float) and not label.is_integer()]:
        raise InputError(
            f"Unknown label type: continuous. Labels such as {scores[0]} are scores, not classes. "
            "Round them, or pass them as strings to make each a class."
        )
    spellings = Counter(" ".join(label.split()) for label in classes.values.tolist() if isinstance(label, str))
    if alike := [label for label, count in spellings.items() if count > 1]:
        warnings.warn(f"Classes differ only in spaces: {quoted(alike)}. Strip the labels to merge them.", stacklevel=5)

    origin = [row for row, label in enumerate(labels) if label is not None or semi_supervised]
    if skipped := len(samples) - len(origin):
        lacking = "a label" if weights is None else "a label or a weight"
        warnings.warn(f"Skipped {skipped:,} texts without {lacking}.", stacklevel=5)
    samples = [samples[row] for row in origin]
    labels = [labels[row] for row in origin]
    labelled = np.flatnonzero([label is not None for label in labels])
    if weights is not None and len(labelled):
        weights = weights[origin] / weights[origin][labelled].mean()

    learnable, train, val = len(samples), labelled, labelled[:0]
    if validation is not None:
        for row, sample, label in _validation_rows(as_samples(validation[0], columns), validation[1], classes, pairs):
            origin.append(row)
            samples.append(sample)
            labels.append(label)
        val = np.arange(learnable, len(samples))
    elif fraction := request.settings.validation_fraction:
        texts = [samples[row].text for row in labelled]
        kept, held_out = holdout(texts, [labels[row] for row in labelled], fraction, request.seed)
        train, val = labelled[kept], labelled[held_out]
    targets = classes.encode(labels)
    scales = classes.weights(request.class_weight, targets[train])
    return Dataset(samples, labels, origin, learnable, classes, targets, labelled, train, val, weights, scales, layout)


def _validation_rows(samples: list[Sample], y: Any, classes: Classes, pairs: bool) -> list[tuple[int, Sample, Labels]]:
    """The validation texts that have a label to score on."""
    check_pairs(samples, pairs, "it is to validate a model of the other kind")
    known = set(classes.values.tolist())
    rows: list[tuple[int, Sample, Labels]] = [
        (row, samples[row], label)
        for row, label in enumerate(as_labels(y, len(samples), classes))
        if label is not None and (classes.multilabel or (len(label) == 1 and label[0] in known))
    ]
    found = {label for _, _, labels in rows for label in labels or ()}
    if unknown := sorted(found - known, key=str):
        message = f"The validation texts have labels that training lacks: {quoted(unknown)}."
        if found.isdisjoint(known):
            raise InputError(f"{message} Spell them as in training: {quoted(classes.values.tolist())}.")
        warnings.warn(f"{message} Those labels are left out of the scores.", stacklevel=6)
    if skipped := len(samples) - len(rows):
        warnings.warn(f"Skipped {skipped:,} validation texts without a label that training has.", stacklevel=6)
    return rows


def _column_name(values: Any) -> tuple[str, ...]:
    """The name of a data frame's column, if ``values`` is one."""
    return (name,) if isinstance(name := getattr(values, "name", None), str) else ()
