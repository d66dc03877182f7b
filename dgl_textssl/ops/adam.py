"""Adam, the running mean of the parameters and the NaN guard in one pass, without a wait for the GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.optim.adam import adam  # the classes of torch.optim import torch._dynamo, which takes as long as torch

from .features import address, kernel_for, run

_CONSTANTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Adam:
    """The first of the two ``groups`` of parameters has the L2 penalty ``decay``, and each has its own rate.

    Each step writes its loss into ``losses`` at ``counter``. Once a loss is not finite, no step takes effect until
    :meth:`rewind`. So the host need not check each loss.
    """

    _step_supports_amp_scaling = True  # so a GradScaler sets found_inf, and does not wait for its value
    found_inf: Tensor | None = None

    def __init__(self, groups: Sequence[Sequence[Tensor]], decay: float, average: bool, losses: Tensor) -> None:
        self.parameters, self.decayed, self.decay = [*groups[0], *groups[1]], len(groups[0]), decay
        self.param_groups = [{"params": self.parameters}]  # where a GradScaler looks for the gradients
        vector = parameters_to_vector(self.parameters).detach()
        self.mean, self.square = vector.new_zeros(2, len(vector))
        self.average = vector if average else None
        self.steps, self.failed = losses.new_zeros(len(self.parameters)), losses.new_zeros(())
        self.losses, self.counter = losses, losses.new_zeros(1, dtype=torch.int64)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of a vector in the parameters' shapes."""
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view_as(parameter) for piece, parameter in zip(pieces, self.parameters, strict=True)]

    @torch.no_grad()
    def step(self, gradients: list[Tensor], loss: Tensor, rates: Tensor, backend: str = "auto") -> None:
        """``rates`` begins with the groups' learning rates and this step's weight in the running mean."""
        if kernel := kernel_for(backend, self.mean, "adam"):
            pairs = [(address(x), address(grad), x.numel()) for x, grad in zip(self.parameters, gradients, strict=True)]
            guard = loss, self.found_inf, self.failed, self.losses, self.counter
            state = self.steps, loss.new_empty(2 * len(pairs)), self.mean, self.square, self.average
            return run(kernel, "adam_step", pairs, self.decayed, self.decay, rates, *guard, *state)
        self.losses.index_copy_(0, self.counter, loss[None])
        self.counter.add_(1)
        self.failed.masked_fill_(~loss.isfinite(), 1)
        skipped = self.failed if self.found_inf is None else self.failed.maximum(self.found_inf)
        if not (fused := loss.is_cuda or torch.__version__ >= "2.4") and skipped:
            return
        lists: Any = self.parameters, gradients, self.split(self.mean), self.split(self.square), [], list(self.steps)
        for part, rate, decay in (slice(self.decayed), rates[0], self.decay), (slice(self.decayed, None), rates[1], 0):
            options = {"lr": rate, "weight_decay": decay, "fused": fused, "found_inf": skipped if fused else None}
            adam(*(each[part] for each in lists), **options, **_CONSTANTS)  # type: ignore[arg-type, misc]
        if self.average is not None:
            self.average.lerp_(parameters_to_vector(self.parameters), rates[2] * (skipped == 0))

    def rewind(self, place: int) -> None:
        """Clear ``losses``, since a replay's check measures how far a step moves them, and go on at this place."""
        self.failed.zero_()
        self.losses.zero_()
        self.counter.fill_(place)

    def state(self) -> dict[str, list[Tensor]]:
        """All that :meth:`step` changes."""
        groups = {"loss": [self.losses], "counter": [self.counter], "guard": [self.failed], "steps": [self.steps]}
        groups |= {"first moments": [self.mean], "second moments": [self.square], "parameters": self.parameters}
        return groups if self.average is None else groups | {"running mean": [self.average]}

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """Views of the state for a checkpoint, under the names that torch's Adam gives them."""
        rows = enumerate(zip(self.steps, self.split(self.mean), self.split(self.square), strict=True))
        groups = {f"adam{i}": dict(zip(("step", "exp_avg", "exp_avg_sq"), row, strict=True)) for i, row in rows}
        means = [] if self.average is None else self.split(self.average)
        return groups | {"average": {str(i): mean for i, mean in enumerate(means)}}

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the parameters with their running mean, if one is kept."""
        if self.average is not None:  # by value, since a captured step knows the tensors by address
            current = parameters_to_vector(self.parameters)
            for parameter, mean in zip(self.parameters, self.split(self.average), strict=True):
                parameter.copy_(mean)
            self.average.copy_(current)
