"""The steps of one epoch. The host queues them without waiting, and reads their losses every ``CHECK_EVERY``.

All that differs between steps stands in a table on the device, and a counter there says which row to use. So a static
step needs nothing from the host, and can be replayed as a CUDA graph. An eager step gets its batch from the host,
in its exact shape. Both draw the same noise, so they differ only by rounding.
"""

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Variable

from .._tensors import to_device
from ..errors import UnavailableError
from ..ops.adam import Adam
from . import distributed
from .capture import CaptureFailed, CudaGraphs, ReplayDiffers
from .task import Forward, Schedule, Task

CHECK_EVERY = 50
WARM_UP = 0.1  # the share of the steps over which an encoder's rate rises, while the new layers are still random
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# A step's floats. The first three are Adam's. From PRESENT on stands each text's weight, and 0 for each free slot.
LEARNING_RATE, ENCODER_RATE, AVERAGE_WEIGHT, LOSS_SCALE, PENALTY_SCALE, PENALTY_WEIGHT, PRESENT = range(7)


class Diverged(Exception):
    """A loss or a parameter stopped being finite."""


class Steps:
    """Under ``torchrun`` each batch is split between the processes, so they take a lone process's steps.

    If a capture fails, ``must_capture`` raises. Otherwise, and wherever a first replay is wrong, there is a warning,
    and the later steps are eager.
    """

    def __init__(self, task: Task, schedule: Schedule, device: torch.device, must_capture: bool = False) -> None:
        self.task, self.schedule, self.device, self.must_capture = task, schedule, device, must_capture
        self.objective, self.static = replace(task.objective, backend=schedule.backend), task.static
        self.graphs = CudaGraphs(device) if device.type == "cuda" else None
        self.count = math.ceil(len(task.train) / schedule.batch_size)
        self.slots = math.ceil(math.ceil(len(task.train) / self.count) / distributed.size())
        trained = [parameter for parameter in task.model.parameters() if parameter.requires_grad]
        pretrained = set(() if task.encoder is None else task.encoder.parameters())
        # An encoder goes without L2, which under Adam would soon erase the weights that have small gradients.
        groups = [x for x in trained if x not in pretrained], [x for x in trained if x in pretrained]
        self.update = Adam(groups, schedule.weight_decay, schedule.average, torch.zeros(self.count, device=device))
        self.scaler: Any = torch.amp.GradScaler(device.type, enabled=schedule.precision == "fp16")
        self.tables: list[Tensor] = []  # on the host: each step's floats, seeds and targets
        self.table = torch.empty(0, dtype=torch.uint8, device=device)  # their bytes side by side
        self.batches: list[np.ndarray] = []

    def run(self, order: np.ndarray, epoch: int, seed: int, advance: Callable[[int], None]) -> float:
        """Train on the rows ``order``, and return their summed loss. ``advance`` is told the steps queued so far."""
        self.plan(order, epoch, seed)
        total, start, redo = 0.0, 0, False
        while start < self.count:
            stop = start + 1 if redo else min(start + CHECK_EVERY, self.count)
            for step in range(start, stop):
                self.take(step, eager=redo)
                advance(step + 1)
            losses = self.update.losses[start:stop].tolist()
            finite = next((i for i, loss in enumerate(losses) if not math.isfinite(loss)), len(losses))
            total, start = total + sum(losses[:finite]), start + finite
            # A static step also gives NaN where its learned edges overflow. No update has taken effect since then.
            if start < stop and (redo or self.scaler.is_enabled()):
                raise Diverged
            if redo := start < stop:
                self.update.rewind(start)
        return total

    def plan(self, order: np.ndarray, epoch: int, seed: int) -> None:
        """Fill the table for one epoch, in place, since a captured step knows it by address."""
        whole = np.array_split(order, self.count)
        self.batches = [distributed.shard(batch) for batch in whole]
        present = np.arange(self.slots) < np.array([len(batch) for batch in self.batches])[:, None]
        rows = np.zeros(present.shape, np.int64)
        rows[present] = np.concatenate(self.batches)
        step = epoch * self.count + np.arange(self.count)
        floats = np.zeros((self.count, (PRESENT + self.slots) // 2 * 2 + 2), np.float32)  # so that int64s can follow
        decayed = self.schedule.decay * step / (self.count * self.schedule.epochs)
        floats[:, LEARNING_RATE] = self.schedule.learning_rate * (1 - decayed)
        warmed = np.minimum(1, (step + 1) / (WARM_UP * self.count * self.schedule.epochs))
        floats[:, ENCODER_RATE] = (self.schedule.encoder_learning_rate or 0) * (1 - decayed) * warmed
        floats[:, AVERAGE_WEIGHT] = 5 / (step + 5)
        floats[:, LOSS_SCALE] = [1 / len(batch) for batch in whole]
        floats[:, PENALTY_WEIGHT] = self.task.penalty_weight * present.sum(1)
        floats[:, PENALTY_SCALE] = floats[:, PENALTY_WEIGHT] * floats[:, LOSS_SCALE]
        row_weight = self.objective.row_weight
        floats[:, PRESENT : PRESENT + self.slots] = present if row_weight is None else present * row_weight[rows]
        seeds = np.random.default_rng([seed, epoch, distributed.rank() + 1]).integers(2**62, size=present.shape)
        self.tables = [torch.from_numpy(table) for table in (floats, seeds, self.objective.targets[rows])]
        table = to_device(torch.cat([table.flatten(1).view(torch.uint8) for table in self.tables], 1), self.device)
        self.table.resize_as_(table).copy_(table)
        self.update.rewind(0)
        if self.static is not None:
            self.static.plan(self.batches, self.slots)

    def take(self, step: int, eager: bool = False) -> None:
        """Queue one step of the planned epoch. ``step`` must be the number that the device's counter has reached."""
        bucket = None if eager or self.static is None else self.static.load(step)
        try:
            shared = self._eager(self.batches[step]) if bucket is None else self._static(bucket)
        except CaptureFailed as error:
            self._stop_capturing(error)
            shared = self._eager(self.batches[step])
        if shared is not None:  # outside the graph, since the processes may be in different buckets
            torch.distributed.all_reduce(shared)  # a GPU queues the sum, and the host does not wait
            self._apply(self.update.split(shared[:-1]), shared[-1], self._current()[0])

    def release(self) -> None:
        """Destroy the captured steps, and do not leave that to the garbage collector."""
        if self.graphs is not None:
            self.graphs.release()

    def _stop_capturing(self, error: CaptureFailed) -> None:
        if isinstance(error, ReplayDiffers):
            cause = f"The first replay of a captured step differed from the eager step in the {error}, and was undone."
        else:
            cause = f"The training step could not be captured as a CUDA graph ({error})."
            if self.must_capture:
                raise UnavailableError(f"{cause} Train with capture=False (--no-capture).") from error
        warnings.warn(f"{cause} Training goes on with the slower eager step.", RuntimeWarning, stacklevel=2)
        self.static = None
        self.release()

    def _eager(self, rows: np.ndarray) -> Tensor | None:
        return self._step(partial(self.task.forward, rows), len(rows))

    def _static(self, bucket: Hashable) -> Tensor | None:
        assert self.static is not None
        step = partial(self._step, partial(self.static.forward, bucket, self.update.counter), self.slots)
        state = self.update.state if distributed.size() == 1 else dict  # otherwise the update lies outside the graph
        return step() if self.graphs is None else self.graphs.run(bucket, step, state)

    def _current(self) -> list[Tensor]:
        """This step's floats, seeds and targets, in one launch."""
        parts = self.table.index_select(0, self.update.counter)[0].split([x.nbytes // len(x) for x in self.tables])
        return [part.view(like.dtype).view(like.shape[1:]) for part, like in zip(parts, self.tables, strict=True)]

    def _step(self, forward: Callable[[Tensor], Forward], rows: int) -> Tensor | None:
        """A whole step. Under ``torchrun`` it stops before the update, and returns the gradients and the loss."""
        floats, seeds, targets = self._current()
        parameters, precision = self.update.parameters, PRECISIONS[self.schedule.precision]
        try:
            with torch.autocast(self.device.type, precision, enabled=precision != torch.float32, cache_enabled=False):
                logits, penalty = forward(seeds)
            loss = self.objective.loss(logits, targets[:rows], floats[PRESENT : PRESENT + rows])
        except FloatingPointError:  # the other processes still need this one's part
            loss, penalty = parameters[0].sum() * math.nan, None
        terms = (loss, penalty) if penalty is not None and penalty.requires_grad else (loss,)
        factors = self.scaler.scale(floats[LOSS_SCALE : LOSS_SCALE + len(terms)]).unbind()
        # This is the call that torch.autograd.grad makes, after it has imported SymPy to compare the factors' shapes.
        found = Variable._execution_engine.run_backward(terms, factors, False, False, tuple(parameters), True)
        gradients = [torch.zeros_like(x) if grad is None else grad for x, grad in zip(parameters, found, strict=True)]
        loss = loss.detach() if penalty is None else loss.detach().addcmul(penalty.detach(), floats[PENALTY_WEIGHT])
        if distributed.size() > 1:
            return torch.cat([part.flatten() for part in (*gradients, loss)])
        self._apply([gradient.contiguous() for gradient in gradients], loss, floats)
        return None

    def _apply(self, gradients: list[Tensor], loss: Tensor, floats: Tensor) -> None:
        for parameter, gradient in zip(self.update.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.scaler.unscale_(self.update)
        self.scaler.step(self.update, gradients, loss, floats, self.schedule.backend)
        self.scaler.update()
        for parameter in self.update.parameters:
            parameter.grad = None
