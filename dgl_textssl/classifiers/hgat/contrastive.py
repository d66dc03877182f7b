"""Tuning the encoder on a few labels, so that texts of one class get a cosine of 1 and others of 0.

The loss is SetFit's (Tunstall et al., 2022). It is taken over all pairs of a batch, which cost no further pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._progress import Advance
from ...errors import TrainingError
from ...text import Encoder
from ...text.rows import unit_length
from ...training.loop import seeded
from ...training.objective import Objective
from ...training.steps import Diverged, Steps
from ...training.task import Schedule, Task
from ..common.estimates import seconds_to_encode
from ..common.settings import Settings

RATE_TIMES_WIDTH = 0.015  # the default learning rate: SetFit's 2e-5 for BERT's base size, more for narrower encoders
ANCHORS = 8  # a batch has so many texts, and for each one another that shares a label
STEPS_PER_TEXT, MIN_STEPS, MAX_STEPS = 2, 40, 500
MAX_PIECES = 128  # tuning reads no more of a text, which bounds a step's memory
PASSES = 2  # the shorter and the longer half of a batch are padded apart
STEP_COST = 4  # a text in a step takes about so many times as long as encoding it


@dataclass(frozen=True)
class Labelled:
    """``truth`` is ``[texts, classes]``, of zeros and ones. A text is drawn in proportion to its ``weight``."""

    texts: Sequence[str]
    truth: np.ndarray
    weight: np.ndarray

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """The rows of one batch. A text that is alone in its class is its own partner, under another dropout."""
        count = min(ANCHORS, int(np.count_nonzero(self.weight)))
        anchors = rng.choice(len(self.texts), count, replace=False, p=self.weight / self.weight.sum())
        chances = (self.truth[anchors] @ self.truth.T > 0) * self.weight
        chances[np.arange(count), anchors] = 1e-9 * self.weight[anchors]
        return np.r_[anchors, [rng.choice(len(row), p=row / row.sum()) for row in chances]]


def pair_loss(vectors: Tensor, likeness: Tensor) -> Tensor:
    """The squared error of the unit ``vectors``' cosines. Like pairs count as much as the more numerous unlike ones."""
    errors = (vectors @ vectors.T - likeness).square()
    like = (likeness > 0).fill_diagonal_(False)
    return sum(
        ((errors * kind).sum() / kind.sum().clamp(min=1) for kind in (like, likeness == 0)), errors.new_zeros(())
    )


def embed(encoder: Encoder, module: Any, windows: Sequence[tuple[list[int], int]]) -> Tensor:
    """Unit vectors of ``Encoder.text_windows`` from the states of ``module``, before any dense layer."""
    before, after = encoder.transformer.tokenizer.frame
    pieces = [[*before, *ids[:MAX_PIECES], *after] for ids, _ in windows]
    lengths = np.array([len(each) for each in pieces])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, module.config.pad_token_id or 0)
    ids[mask] = np.concatenate(pieces)
    weights = np.zeros((len(pieces), len(encoder.pooling.modes), mask.shape[1]), np.float32)
    for row, length, (_, skipped) in zip(weights, lengths, windows, strict=True):
        row[:, :length] = encoder.pooling.weights(length, skipped)
    inputs = [torch.from_numpy(x).to(module.device) for x in (ids, mask.astype(np.int64), weights)]
    states = module(input_ids=inputs[0], attention_mask=inputs[1]).last_hidden_state
    return functional.normalize((inputs[2] @ states.float()).float().flatten(1))


def steps_for(texts: int) -> int:
    return min(max(STEPS_PER_TEXT * texts, MIN_STEPS), MAX_STEPS)


def seconds_for(encoder: Encoder, texts: Sequence[str], labelled: int) -> float:
    """An estimate of tuning on ``labelled`` of the ``texts`` and then encoding them all."""
    return seconds_to_encode(encoder, texts) * (1 + STEP_COST * 2 * ANCHORS * steps_for(labelled) / len(texts))


class PairObjective(Objective):
    """``targets`` has each text's classes as a unit vector, and a model's output is the texts' unit vectors."""

    def loss(self, logits: Tensor, target: Tensor, present: Tensor | None = None) -> Tensor:
        return len(logits) * pair_loss(logits, target @ target.T)


def tuned(encoder: Encoder, labelled: Labelled, settings: Settings, seed: int, advance: Advance) -> Encoder:
    """A tuned copy of ``encoder``. Blank texts, and those whose set of labels is empty, are left out."""
    windows = [next(iter(encoder.text_windows(text)), ([], 0)) for text in labelled.texts]
    lengths = np.array([len(ids) for ids, _ in windows])
    labelled = Labelled(labelled.texts, labelled.truth, labelled.weight * (lengths > 0) * labelled.truth.any(1))
    if not labelled.weight.any():
        return encoder
    device = torch.device(encoder.transformer.device)
    module = encoder.transformer.module().to(device).train()
    module.get_input_embeddings().requires_grad_(False)  # so that the pieces of unlabelled texts still fit the others
    rng = np.random.default_rng(seed)
    batches = [labelled.draw(rng) for _ in range(steps_for(len(windows)))]
    order = np.concatenate([rows[np.argsort(lengths[rows], kind="stable")] for rows in batches])

    def vectors(rows: np.ndarray) -> Tensor:
        return torch.cat([embed(encoder, module, [windows[row] for row in part]) for part in np.split(rows, PASSES)])

    objective = PairObjective(unit_length(labelled.truth))
    task = Task(module, lambda rows, _: (vectors(rows), None), vectors, objective, order, order[:0], encoder=module)
    rate = settings.encoder_learning_rate or RATE_TIMES_WIDTH / encoder.dim
    schedule = Schedule(1, len(batches[0]), rate, decay=True, precision=settings.precision, encoder_learning_rate=rate)
    try:
        with seeded(device, seed), torch.enable_grad():
            Steps(task, schedule, device).run(order, 0, seed, lambda done: advance(done, len(batches)))
    except Diverged:
        raise TrainingError("Tuning the encoder diverged. Lower encoder_learning_rate, or train in fp32.") from None
    return encoder.tuned(module)
