"""Fitting the sentence part, and deciding on held-out texts whether it earns its size and its time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import linalg, special

from ..._threads import cpu_threads
from ..._torch_state import step_threads
from ...data.splits import duplicate_key
from ...text import Encoder, names_transformer
from ...text.rows import quantised
from ..common.calibration import Parts, calibrate
from ..common.dataset import Dataset
from ..common.familiarity import MOST_KEPT, MOST_RANKED, Familiarity, blocks
from ..common.fitting import Trained, progress
from ..common.labels import one_hot
from ..common.metrics import scores
from ..common.plan import Plan
from ..common.settings import SMALL_ENCODER, Settings
from .predictor import TextSSLPredictor
from .sentence import CLASS_EVIDENCE, SentencePart, centred_pool, kernel, opening

RIDGE = 0.1
LEAST_RIDGE = 0.01  # keeps the system solvable in float32, however often a text is repeated
PRIORS = {"graph": 0.35, "linear": 0.5}  # of the other parts, beside this one
AFFORDABLE = 1_500_000  # characters, which MiniLM encodes in about a minute on one core
SAMPLE = 600_000  # characters, on which a larger corpus is tried first
NEARLY_PERFECT = 0.97  # from this held-out score on, a larger corpus is not even tried
ENOUGH_TO_JUDGE = 200  # on fewer held-out texts, chance often hides the part's gain
LEAST_GAIN = 0.03  # the share that the part must remove of the held-out loss, or add to what the others removed


def sentence_encoder(settings: Settings, device: str) -> Encoder:
    """The transformer that the run uses anyway, if there is one."""
    name = SMALL_ENCODER if settings.encoder == "none" else settings.encoder
    name = settings.vectors if names_transformer(settings.vectors) else name
    return Encoder(name, device, version=settings.text_version).compact()


def _prior(data: Dataset) -> float:
    """The scores are probabilities, and the more classes share those, the further apart their logits lie."""
    return 2.5 * math.log(len(data.classes) + 1)


class _Ridge:
    """The factorised kernel of the samples ``rows``. Duplicates become one text, with their weights added."""

    def __init__(self, encoder: Encoder, data: Dataset, rows: np.ndarray, vectors: np.ndarray) -> None:
        numbers: dict[str, int] = {}
        keys = [duplicate_key(opening(data.samples[row].text)) for row in rows]
        self.encoder, self.data, self.rows = encoder, data, rows
        self.group = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        self.weights = np.ones(len(rows)) if data.sample_weight is None else data.sample_weight[rows]
        self.pool, _ = quantised(vectors[np.unique(self.group, return_index=True)[1]])
        _, directions = centred_pool(self.pool)
        gram = np.zeros((len(numbers), len(numbers)), np.float32)
        for block in blocks(np.arange(len(gram))):  # only one triangle is read
            gram[block, block[0] :] = kernel(directions[block], directions[block[0] :])
        gram[np.diag_indices(len(gram))] += (RIDGE / np.bincount(self.group, self.weights)).clip(LEAST_RIDGE, 1e6)
        self.factor = gram.T
        with step_threads():  # SciPy's threads would take several times as long on a busy machine
            torch.linalg.cholesky(torch.from_numpy(self.factor), out=torch.from_numpy(self.factor))

    def fit(self, count: int) -> tuple[SentencePart, np.ndarray]:
        """The part that learns from the first ``count`` rows alone, and its target for each text of the pool."""
        data, group, weights = self.data, self.group[:count], self.weights[:count]
        truth = one_hot(data.targets[self.rows[:count]], len(data.classes))
        shares = np.average(truth, 0, weights)
        targets = np.zeros((len(self.pool), len(shares)), np.float32)
        np.add.at(targets, group, (truth - shares) * (weights / np.bincount(group, weights)[group])[:, None])
        # The factor's leading block is the factor of the first texts, and zeros here leave the others out.
        half = linalg.solve_triangular(self.factor, targets, lower=True, check_finite=False)
        half[group.max() + 1 :] = 0
        weight = linalg.solve_triangular(self.factor, half, "T", lower=True, check_finite=False)
        # With one label a text the shares stay out: the other parts hold them, and a small sample's are mostly chance.
        bias = shares - 0.5 if data.classes.multilabel else np.zeros(len(shares))
        if data.class_weight is not None:
            bias += np.log(data.class_weight.clip(1e-9)) / _prior(data)
        return SentencePart(self.encoder, self.pool, weight.astype(np.float16), bias.astype(np.float32)), targets

    def finish(self) -> tuple[SentencePart, Familiarity]:
        """From all rows. The evidence for familiarity is the best score of each last text, held out in turn."""
        part, targets = self.fit(len(self.rows))
        # Held out, a text's error is its weight over the inverse's diagonal, whose end needs only the factor's corner.
        last = slice(-MOST_RANKED, None)
        inverse, _ = linalg.lapack.strtri(self.factor[last, last], lower=True)
        held_out = targets[last] - part.weight[last] / (inverse**2).sum(0)[:, None]
        return part, Familiarity.fit(part.pool, CLASS_EVIDENCE * held_out.max(1))


class _Trial:
    """The part's held-out logits, if only the ``learned`` and the ``scored`` samples are encoded."""

    def __init__(self, plan: Plan, data: Dataset, encoder: Encoder, learned: np.ndarray, scored: np.ndarray) -> None:
        self.data, self.encoder, self.rows = data, encoder, np.union1d(learned, scored)
        with progress(plan, data, "Sentence vectors") as advance:
            texts = [opening(data.samples[row].text) for row in self.rows]
            self.vectors = encoder.text_features(texts, advance, cache=True)
        self.logits = np.zeros((len(scored), len(data.classes)), np.float32)
        # With the holdout last, one factor serves both the trial and the model. Each fold needs its own.
        learned = learned[np.argsort(~np.isin(learned, data.train), kind="stable")]
        self.whole = None if plan.settings.cv else self.ridge(learned)
        for split in [data.fold(plan, number + 1) for number in range(plan.settings.cv)] or [data]:
            known = learned[np.isin(learned, split.train)]
            held = np.isin(scored, split.val)
            if len(known) and held.any():
                part, _ = (self.whole or self.ridge(known)).fit(len(known))
                self.logits[held] = part.scores(self.vectors[np.searchsorted(self.rows, scored[held])]) + part.bias

    def ridge(self, rows: np.ndarray) -> _Ridge:
        return _Ridge(self.encoder, self.data, rows, self.vectors[np.searchsorted(self.rows, rows)])


def _quality(data: Dataset, rows: np.ndarray, logits: Parts, priors: Mapping[str, float]) -> tuple[float, float]:
    """The summed log loss of the calibrated blend, and its micro F1, which with one label a text is the accuracy."""
    targets, weights = data.targets[rows], data.weights_of(rows)
    calibration = calibrate(logits, priors, targets, weights)
    chances = calibration.probabilities(logits)
    of_truth = np.where(one_hot(targets, len(data.classes)), chances, 1 - chances if targets.ndim == 2 else 1)
    loss = np.average(-np.log(of_truth.clip(1e-12)).sum(1), weights=weights) * len(rows)
    return float(loss), scores(data.classes.sets(targets), data.classes.sets(calibration.decide(chances)))["micro_f1"]


def _loss_of_guessing(data: Dataset, rows: np.ndarray) -> float:
    """The summed log loss of a model that knows only how common each class is."""
    shares = np.average(one_hot(data.targets[rows], len(data.classes)), 0, data.weights_of(rows)).clip(0, 1)
    absent = special.entr(1 - shares) if data.classes.multilabel else 0
    return float((special.entr(shares) + absent).sum()) * len(rows)


def _first(rows: np.ndarray, sizes: np.ndarray, characters: int) -> np.ndarray:
    return rows[np.cumsum(sizes[rows]) <= characters]


def with_sentence_part(plan: Plan, data: Dataset, trained: Trained) -> Trained:
    """Add the part, unless it is off, or is left to the data and is seen not to gain. The record says what it did."""
    predictor, settings = trained.predictor, plan.settings
    assert isinstance(predictor, TextSSLPredictor)
    automatic = settings.sentence_vectors == "auto"
    if not settings.sentence_vectors or (automatic and (data.pairs or not names_transformer(settings.vectors))):
        return trained
    scored = data.labelled if settings.cv else data.val
    choice: dict[str, Any] = {"used": False}
    predictor.record.sentence_vectors = choice
    priors = {name: PRIORS[name] for name in trained.priors} | {"sentence": _prior(data)}

    def gains(rows: np.ndarray, own: np.ndarray) -> bool:
        """On the scored samples ``rows``. The loss must also fall by a nat, which chance alone seldom gives."""
        others = {name: logits[np.searchsorted(scored, rows)] for name, logits in trained.logits.items()}
        before, choice["without"] = _quality(data, rows, others, trained.priors)
        after, choice["with"] = _quality(data, rows, others | {"sentence": own}, priors)
        choice.update(texts=len(rows), loss_ratio=after / max(before, 1e-9))
        removed = _loss_of_guessing(data, rows) - before
        return before - after > max(LEAST_GAIN * min(before, removed), 1)

    rng = np.random.default_rng(plan.seed)
    learned = rng.permutation(data.labelled)[:MOST_KEPT]
    sizes = np.array([len(opening(sample.text)) for sample in data.samples])
    characters = sizes[np.union1d(learned, scored)].sum()
    large = automatic and characters > AFFORDABLE
    if large and len(scored):
        choice["without"] = _quality(data, scored, trained.logits, trained.priors)[1]
    if large and (not len(scored) or choice["without"] >= NEARLY_PERFECT):
        return trained
    encoder = sentence_encoder(settings, str(plan.device))
    if large and characters > AFFORDABLE * cpu_threads():  # the 8-bit encoder runs on the CPU, whatever the device
        few = _first(rng.permutation(scored), sizes, SAMPLE // 3)
        trial = _Trial(plan, data, encoder, _first(learned, sizes, SAMPLE - SAMPLE // 3), few)
        if not gains(few, trial.logits):
            choice["sample"] = len(trial.rows)
            return trained
    trial = _Trial(plan, data, encoder, learned, scored)
    if len(scored) and not gains(scored, trial.logits) and automatic and len(scored) >= ENOUGH_TO_JUDGE:
        return trained
    choice["used"] = True
    if not plan.only_folds:
        predictor.sentence, predictor.familiar = (trial.whole or trial.ridge(learned)).finish()
    return Trained(predictor, trained.logits | {"sentence": trial.logits}, priors)
