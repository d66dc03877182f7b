"""From gradients to new parameters, without a wait for the GPU: Adam, the running mean and the NaN guard."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from .task import Schedule


class Update:
    """Once a loss is not finite, no update takes effect until :meth:`clear`. So the host need not check each loss."""

    def __init__(
        self, model: nn.Module, schedule: Schedule, device: torch.device, encoder: nn.Module | None = None
    ) -> None:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        pretrained = set(() if encoder is None else encoder.parameters())
        groups: list[dict[str, Any]] = [{"params": [each for each in trained if each not in pretrained]}]
        if pretrained:  # without L2, which under Adam would soon erase the weights that have small gradients
            groups.append({"params": [each for each in trained if each in pretrained], "weight_decay": 0.0})
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.average = parameters_to_vector(self.parameters).detach() if schedule.average else None
        self.fused = device.type == "cuda" or torch.__version__ >= "2.4"
        self.optimizer = torch.optim.Adam(
            groups,
            schedule.learning_rate,
            weight_decay=schedule.weight_decay,
            fused=self.fused,
            capturable=device.type == "cuda",
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=schedule.precision == "fp16")
        self.nan_so_far, self.failed = torch.zeros((), device=device), torch.zeros((), device=device)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of a vector in the parameters' shapes."""
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view_as(parameter) for piece, parameter in zip(pieces, self.parameters, strict=True)]

    @torch.no_grad()
    def apply(self, gradients: Sequence[Tensor], loss: Tensor, rates: Sequence[Tensor], average_weight: Tensor) -> None:
        """``rates`` has the model's learning rate, and then the encoder's."""
        self.nan_so_far.add_(loss, alpha=0)
        torch.ne(self.nan_so_far, self.nan_so_far, out=self.failed)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate
        if self.scaler.is_enabled():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        elif self.fused:
            self.optimizer.found_inf = self.failed  # type: ignore[attr-defined]  # how GradScaler skips a step
            self.optimizer.step()
        elif not self.failed:
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
        if self.average is not None:
            weight = average_weight.addcmul(average_weight, self.failed, value=-1)
            self.average.lerp_(parameters_to_vector(self.parameters), weight)

    def clear(self) -> None:
        self.nan_so_far.zero_()

    def state(self) -> dict[str, list[Tensor]]:
        """All that :meth:`apply` changes, once it has run."""
        adam = [self.optimizer.state[parameter] for parameter in self.parameters]
        groups = {f"optimiser's {name}": [each[name] for each in adam] for name in adam[0]}
        groups |= {"parameters": self.parameters, "NaN guard": [self.nan_so_far, self.failed]}
        return groups if self.average is None else groups | {"running mean": [self.average]}

    def is_finite(self) -> bool:
        return bool(parameters_to_vector(self.parameters).isfinite().all())

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the model has the running mean of its parameters, if one is kept."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        if self.average is not None:  # by value, since a captured step knows the tensors by address
            current = parameters_to_vector(self.parameters)
            for parameter, mean in zip(self.parameters, self.split(self.average), strict=True):
                parameter.copy_(mean)
            self.average.copy_(current)

    def _averages(self) -> dict[str, Tensor]:
        return {} if self.average is None else {str(i): mean for i, mean in enumerate(self.split(self.average))}

    def tensors(self) -> dict[str, Mapping[str, Tensor]]:
        """Named groups of tensors, for a checkpoint."""
        groups = {f"adam{index}": state for index, state in self.optimizer.state_dict()["state"].items()}
        return groups | {"average": self._averages()}

    def restore(self, groups: Mapping[str, Mapping[str, Tensor]], scaler: dict[str, Any]) -> None:
        moments = {int(name[4:]): dict(values) for name, values in groups.items() if name.startswith("adam")}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        for name, mean in self._averages().items():
            mean.copy_(groups["average"][name])
        self.scaler.load_state_dict(scaler)
