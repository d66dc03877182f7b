"""The loss and the accuracy of logits against labels, for one label a text or several."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..ops.entropy import cross_entropy


@dataclass(frozen=True)
class Objective:
    """``targets`` holds a class number for each row, or with several labels a boolean row for each."""

    targets: np.ndarray
    class_weight: np.ndarray | None = None
    smoothing: float = 0.0
    row_weight: np.ndarray | None = None  # its mean is about 1 over the training rows, and 1 over the validation rows
    backend: str = "torch"
    _on_device: dict[torch.device, Tensor] = field(default_factory=dict, init=False, repr=False)

    def loss(self, logits: Tensor, target: Tensor, present: Tensor) -> Tensor:
        """The sum over the rows, so that the shards of a batch add up. ``present`` weighs them; 0 is padding."""
        logits = logits.float()
        if logits.device not in self._on_device:
            self._on_device[logits.device] = torch.from_numpy(self._constants(logits.shape[1])).to(logits)
        constants = self._on_device[logits.device]
        if target.ndim == 1:
            return cross_entropy(logits, target, present, constants, self.backend)
        # Spread as thinly as over classes, or the many absent labels would drown a rare present one.
        soft = target * (1 - self.smoothing) + self.smoothing / target.shape[1]
        return binary_cross_entropy_with_logits(logits, soft, present[:, None], pos_weight=constants, reduction="sum")

    def _constants(self, classes: int) -> np.ndarray:
        """With several labels a text, their weights. Otherwise the ``constants`` of :func:`cross_entropy`."""
        weight = np.ones(classes) if self.class_weight is None else self.class_weight
        if self.targets.ndim == 2:
            return weight
        # Shifted logits have the optimum of a weighted loss, where one rare text would swamp its batch.
        # The smoothing is spread so that it comes out even once the shift is gone.
        share = self.smoothing / weight / (1 / weight).sum()
        return np.stack([np.log(weight), 1 - self.smoothing + share, share])

    def totals(self, logits: Tensor, rows: np.ndarray) -> list[float]:
        """The summed loss of the texts ``rows``, and how many have all their labels right. It waits for a GPU once."""
        scores, target = logits.detach().cpu(), torch.from_numpy(self.targets[rows])
        right = scores.argmax(1) == target if target.ndim == 1 else ((scores > 0) == target).all(1)
        weight = torch.from_numpy(np.ones(len(rows)) if self.row_weight is None else self.row_weight[rows]).float()
        return [self.loss(scores, target, weight).item(), weight[right].sum().item()]
