"""The steps of training that both methods share: the loop, cross-validation and calibration."""

import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import fields
from typing import Any, NamedTuple, Protocol

import numpy as np

from ... import _progress
from ...data.splits import duplicate_key
from ...graphs.tokens import Tokens
from ...text import Tokenizer, unsuited
from ...text.rows import quantised
from ...training import distributed
from ...training.checkpoint import Checkpoint
from ...training.loop import Trainer, best_epoch
from ...training.objective import Objective
from ...training.task import Schedule, Task
from .calibration import Parts, calibrate
from .dataset import Dataset, Split
from .familiarity import MOST_KEPT, Familiarity
from .metrics import evaluate
from .plan import Plan, Request
from .predictor import Predictor, Record
from .samples import fingerprints, texts_of
from .settings import Settings

_VALIDATED = ("val_loss", "val_accuracy")


class Trained(NamedTuple):
    """An uncalibrated model, each part's logits for the validation texts, and each part's prior weight in the blend."""

    predictor: Predictor
    logits: Parts
    priors: Mapping[str, float]


class Method(Protocol):
    """A method's module ``train.py``."""

    def read(self, request: Request, X: Any, y: Any, validation: Any, sample_weight: Any) -> Dataset:
        """Check the arguments of ``fit``."""

    def digest(self, request: Request, data: Dataset, spell: Callable[[str], str]) -> str:
        """As :meth:`Dataset.digest`, with any further input that the method reads."""

    def derive(self, request: Request, data: Dataset, settings: Settings) -> dict[str, Any]:
        """The settings that are left to the data and the device, with their values."""

    def prepare(self, plan: Plan, data: Dataset) -> Any:
        """Learn what needs no label, which all folds then share."""

    def train(self, plan: Plan, data: Dataset, prepared: Any, checkpoint: Checkpoint | None) -> Trained:
        """Learn from ``data.train``, and score ``data.val``."""

    def complete(self, plan: Plan, data: Dataset, trained: Trained) -> Trained:
        """Add any part that is chosen on the held-out logits, once those of all folds are known."""


def fit(method: Method, plan: Plan, data: Dataset, checkpoint: Checkpoint | None) -> tuple[Predictor, Split]:
    """A calibrated model, with its scores on the texts that were held out."""
    cv = plan.settings.cv
    data = data.fold(plan, 0) if cv else data
    prepared = method.prepare(plan, data)
    trained = method.train(plan, data, prepared, checkpoint)
    record = trained.predictor.record
    record.seen = np.unique(fingerprints(data.samples[row] for row in (*data.train, *data.val)))
    if cv:
        folded, curves = cross_validate(method, plan, data, prepared)
        trained = trained._replace(logits=folded.logits)
        for epoch, figures in zip(record.history, curves, strict=False):
            epoch |= figures
    predictor, logits, priors = method.complete(plan, data, trained)
    predictor.familiar = predictor.familiar or _familiarity(plan, data, predictor)
    scored = data.labelled if cv else data.val
    predictor.calibration = calibrate(logits, priors, data.targets[scored], data.weights_of(scored))
    if len(scored):
        record.validation_scores = evaluate(predictor, logits, data.classes.sets(data.targets[scored]))
    return predictor, data.split(plan, predictor.calibration.probabilities(logits))


def _familiarity(plan: Plan, data: Dataset, predictor: Predictor) -> Familiarity:
    rows = np.random.default_rng(plan.seed).permutation(data.learnable)[:MOST_KEPT]
    distinct = {duplicate_key(data.samples[row].text): data.samples[row].text for row in rows}
    pool, _ = quantised(predictor.text_vectors(list(distinct.values()), training=True))
    return Familiarity.fit(pool)


def cross_validate(method: Method, plan: Plan, data: Dataset, prepared: Any) -> tuple[Trained, list[dict[str, float]]]:
    """The last fold's model, with each labelled text's logits from the fold that held it out; and their mean curves."""
    found, curves, rows = [], [], []
    for number in range(1, plan.settings.cv + 1):
        fold = data.fold(plan, number)
        predictor, logits, priors = method.train(plan, fold, prepared, None)
        found.append(logits)
        curves.append(predictor.record.history)
        rows.append(fold.val)
    order = np.argsort(np.concatenate(rows))
    sizes = [len(held_out) for held_out in rows]
    means = [
        {name: float(np.average([row[name] for row in epoch], weights=sizes)) for name in _VALIDATED}
        for epoch in zip(*curves, strict=False)
    ]
    joined = {name: np.concatenate([logits[name] for logits in found])[order] for name in priors}
    return Trained(predictor, joined, priors), means


def fit_tokenizer(plan: Plan, data: Dataset) -> Tokenizer:
    """A run's first step, so it also warns of vectors that do not suit the texts, before anything is encoded."""
    texts = texts_of(data.samples[: data.learnable])
    tokenizer = Tokenizer(plan.tokenizer, version=plan.settings.text_version).fit(texts)
    if plan.vectors is None:
        return tokenizer
    sample = Tokens.of([text[:1000] for text in texts[:: 1 + len(texts) // 1000]], tokenizer)
    counts = dict(zip(sample.words, np.bincount(sample.ids).tolist(), strict=True))
    if message := unsuited(plan.vectors, counts):
        warnings.warn(message, stacklevel=2)
    return tokenizer


def predictor_fields(plan: Plan, data: Dataset) -> dict[str, Any]:
    """The arguments that every kind of predictor takes from the plan and the data."""
    record = Record(
        plan.preset,
        plan.seed,
        plan.digest,
        plan.class_weight,
        predates=plan.predates,
        given=list(plan.given),
        fingerprints=plan.fingerprints,
        layout=data.layout,
    )
    return {"settings": plan.settings, "classes": data.classes, "device": str(plan.device), "record": record}


def objective(plan: Plan, data: Dataset) -> Objective:
    weight = data.weights_of(np.arange(len(data.samples)))
    if weight is not None and len(data.val):
        weight[data.val] /= weight[data.val].mean()
    return Objective(data.targets, data.class_weight, plan.settings.label_smoothing, weight)


def optimise(
    plan: Plan, data: Dataset, task: Task, checkpoint: Checkpoint | None, record: Record, **overrides: Any
) -> None:
    """Run the training loop on the schedule that the settings and ``overrides`` give, and ``record`` its course."""
    if data.fold_number:  # early stopping would bias the score
        overrides |= {"monitor": "last", "patience": 0}
    values = plan.settings | overrides
    schedule = Schedule(**{field.name: values[field.name] for field in fields(Schedule) if field.name in values})
    distributed.wait_for_all()
    with progress(plan, data, "Training") as advance:
        trainer = Trainer(task, schedule, plan.seed, plan.device, must_capture=plan.capture != "auto")
        record.history = trainer.run(checkpoint, advance)
    record.best_epoch = best_epoch(record.history, schedule.monitor) + 1


def announce(plan: Plan, data: Dataset, work: str, seconds: Callable[[], float]) -> None:
    """Say how long the encoder's ``work`` should take: once, and only where progress is shown."""
    is_first = data.fold_number == (1 if plan.only_folds else 0)
    if is_first and plan.encoder is not None and plan.verbose and distributed.rank() == 0:
        estimate = _progress.duration(seconds())
        print(f"{work} {plan.encoder.transformer.name} should take about {estimate}.", file=sys.stderr)


def progress(plan: Plan, data: Dataset, title: str) -> AbstractContextManager[_progress.Advance]:
    if data.fold_number:
        title += f", fold {data.fold_number} of {plan.settings.cv}"
    return _progress.progress(title, plan.verbose and distributed.rank() == 0)
