"""What the training loop is given: a model with its data, and a schedule."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from .objective import Objective

# A batch's logits, and a penalty that is added to the loss once for each of its texts.
Forward = tuple[Tensor, Tensor | None]


class StaticBatches(Protocol):
    """Batches that the device gathers itself, padded to a few fixed shapes, so that a step can be captured."""

    def plan(self, batches: Sequence[np.ndarray], slots: int) -> None:
        """Take the rows of each step of the coming epoch. No step has more than ``slots``."""

    def load(self, step: int) -> Hashable | None:
        """See that this step's data are on the device. Return its bucket, or None where it fits none."""

    def forward(self, bucket: Any, step: Tensor, seeds: Tensor) -> Forward:
        """Run the model on the batch whose number the device holds in ``step``, with ``slots`` rows of logits."""


@dataclass(frozen=True)
class Task:
    """``forward(rows, seeds)`` runs the model in training, and ``logits(rows)`` in ``eval()``.

    ``seeds`` holds at least one int64 for each row, on the device. With ``static``, steps use those batches
    wherever they can, and ``forward`` elsewhere. ``encoder`` is a pretrained part of ``model``, with a rate of its own.
    """

    model: nn.Module
    forward: Callable[[np.ndarray, Tensor], Forward]
    logits: Callable[[np.ndarray], Tensor]
    objective: Objective
    train: np.ndarray
    val: np.ndarray
    penalty_weight: float = 1.0
    static: StaticBatches | None = None
    encoder: nn.Module | None = None


@dataclass(frozen=True)
class Schedule:
    """``monitor`` is ``"loss"``, ``"accuracy"`` or ``"last"``; ``patience`` 0 never stops early.

    With ``average``, what is validated and kept is a running mean of the parameters over about the
    last fifth of the steps so far. That mean varies little by chance, so a lucky early epoch rarely wins.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    decay: bool = False
    patience: int = 0
    monitor: str = "last"
    precision: str = "fp32"
    average: bool = False
    encoder_learning_rate: float | None = None
    backend: str = "auto"
