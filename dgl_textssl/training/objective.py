"""The loss and the accuracy of logits against labels, for one label a text or several."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Objective:
    """``targets`` holds a class number for each row, or with several labels a boolean row for each."""

    targets: np.ndarray
    class_weight: np.ndarray | None = None
    smoothing: float = 0.0
    row_weight: np.ndarray | None = None  # its mean is about 1 over the training rows, and 1 over the validation rows
    _on_device: dict[torch.device, tuple[Tensor, ...]] = field(default_factory=dict, init=False, repr=False)

    def loss(self, logits: Tensor, target: Tensor, present: Tensor | None = None) -> Tensor:
        """The sum over the rows, so that the shards of a batch add up. ``present`` weighs them; 0 is padding."""
        logits = logits.float()
        classes, weight, of_label, of_others = self._constants(logits)
        if target.ndim == 2:
            # Spread as thinly as over classes, or the many absent labels would drown a rare present one.
            soft = target * (1 - self.smoothing) + self.smoothing / target.shape[1]
            rows = None if present is None else present[:, None]
            return functional.binary_cross_entropy_with_logits(logits, soft, rows, pos_weight=weight, reduction="sum")
        if self.class_weight is not None:
            # Shifted logits have the optimum of a weighted loss, where one rare text would swamp its batch.
            logits = logits - weight.log()
        # Cross-entropy written out, since torch's own takes twice the launches once labels are smoothed.
        factor = torch.where(target[:, None] == classes, of_label, of_others)
        factor = factor if present is None else factor * present[:, None]
        return logits.log_softmax(1).flatten() @ factor.flatten()

    def _constants(self, logits: Tensor) -> tuple[Tensor, ...]:
        """The classes' numbers and weights, and minus the smoothed target of a text's own class and of the others."""
        if logits.device not in self._on_device:
            count = logits.shape[1]
            weight = np.ones(count) if self.class_weight is None else self.class_weight
            # The smoothing is spread so that it comes out even once the shift is gone.
            share = np.zeros(count) if self.targets.ndim == 2 else self.smoothing / weight / (1 / weight).sum()
            floats = torch.from_numpy(np.stack([weight, self.smoothing - 1 - share, -share])).to(logits)
            self._on_device[logits.device] = (torch.arange(count, device=logits.device), *floats)
        return self._on_device[logits.device]

    def totals(self, logits: Tensor, rows: np.ndarray) -> list[float]:
        """The summed loss of the texts ``rows``, and how many have all their labels right. It waits for a GPU once."""
        scores, target = logits.detach().cpu(), torch.from_numpy(self.targets[rows])
        right = scores.argmax(1) == target if target.ndim == 1 else ((scores > 0) == target).all(1)
        if self.row_weight is None:
            return [self.loss(scores, target).item(), int(right.sum())]
        weight = torch.from_numpy(self.row_weight[rows]).float()
        return [self.loss(scores, target, weight).item(), weight[right].sum().item()]
