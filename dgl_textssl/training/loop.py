"""Adam over epochs, keeping the best one. Each epoch's randomness derives from the seed, so a run can resume."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from .._progress import Advance, silent
from ..errors import ModelError, TrainingError
from . import distributed
from .checkpoint import Checkpoint
from .steps import Diverged, Steps
from .task import Schedule, Task

WORK_PER_WRITE = 30  # between the first epoch and the last, checkpoints take at most one part in so many of the time


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Within the block, torch's randomness on the host and on ``device`` follows ``key``. Then it is as before."""
    seed = int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield


def best_epoch(history: list[dict[str, float]], monitor: str) -> int:
    """The index of the epoch to keep: the last one where there was nothing to validate on."""
    if monitor == "last" or "val_loss" not in history[0]:
        return len(history) - 1
    by_accuracy = monitor == "accuracy"
    return min(range(len(history)), key=lambda i: (-history[i]["val_accuracy"] * by_accuracy, history[i]["val_loss"]))


class Trainer:
    """One run. ``must_capture`` is as for ``Steps``."""

    def __init__(
        self, task: Task, schedule: Schedule, seed: int, device: torch.device, must_capture: bool = False
    ) -> None:
        self.task, self.schedule, self.seed, self.device = task, schedule, seed, device
        self.steps = Steps(task, schedule, device, must_capture)
        self.update = self.steps.update
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}

    def run(self, checkpoint: Checkpoint | None = None, advance: Advance = silent) -> list[dict[str, float]]:
        """Train, leave the model at its best epoch in ``eval()``, and return each epoch's figures."""
        if checkpoint:
            self._restore(checkpoint)
        due = 0.0  # the time from which another checkpoint is worth its writing
        try:
            while not self._finished():
                order = np.random.default_rng([self.seed, len(self.history)]).permutation(self.task.train)
                loss = self.epoch(order, advance)
                self.update.swap()  # what is validated and kept is the running mean
                self._record({"loss": loss} | self._validate())
                self.update.swap()
                if checkpoint and (monotonic() >= due or self._finished()):
                    due = self._save(checkpoint)
        except Diverged:
            self._give_up()
        finally:
            self.steps.release()
        self.task.model.load_state_dict(self.best)
        self.task.model.eval().zero_grad()
        return self.history

    def _finished(self) -> bool:
        done, patience = len(self.history), self.schedule.patience
        stale = done - 1 - best_epoch(self.history, self.schedule.monitor) if done else 0
        return done >= self.schedule.epochs or 0 < patience <= stale

    def _record(self, figures: dict[str, float]) -> None:
        sums = torch.stack([parameter.detach().sum() for parameter in self.update.parameters])
        if not all(map(math.isfinite, figures.values())) or not sums.isfinite().all():
            raise Diverged
        self.history.append({"epoch": len(self.history) + 1, **figures})
        if best_epoch(self.history, self.schedule.monitor) == len(self.history) - 1:
            self.best = {name: value.clone() for name, value in self.task.model.state_dict().items()}

    def _give_up(self) -> None:
        cause = f"The loss stopped being finite in epoch {len(self.history) + 1}"
        remedy = "Lower the learning rate, or train in fp32."
        if not self.history:
            raise TrainingError(f"{cause}, so there is no model. {remedy}")
        kept = best_epoch(self.history, self.schedule.monitor) + 1
        warnings.warn(f"{cause}. Training stopped and kept epoch {kept}. {remedy}", RuntimeWarning, stacklevel=2)

    def epoch(self, order: np.ndarray, advance: Advance = silent) -> float:
        """Take the next epoch's steps on the training rows in this order, and return their mean loss."""
        self.task.model.train()
        epoch, count = len(self.history), self.steps.count
        note = f"epoch {epoch + 1}/{self.schedule.epochs}"
        if self.history and "val_accuracy" in self.history[-1]:
            note += f", validation accuracy {self.history[-1]['val_accuracy']:.1%}"

        def report(done: int) -> None:
            advance(epoch * count + done, self.schedule.epochs * count, note)

        with seeded(self.device, self.seed, epoch, distributed.rank() + 1), torch.enable_grad():
            return self.steps.run(order, epoch, self.seed, report) / len(order)

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        if not len(self.task.val):
            return {}
        self.task.model.eval()
        rows = distributed.shard(self.task.val)
        try:
            sums = self.task.objective.totals(self.task.logits(rows), rows)
        except FloatingPointError:
            sums = [math.nan, 0]
        loss, correct = distributed.total(sums, self.device)
        return {"val_loss": loss / len(self.task.val), "val_accuracy": correct / len(self.task.val)}

    def _save(self, checkpoint: Checkpoint) -> float:
        """Write the checkpoint, and return the time at which the next one is due."""
        start = monotonic()
        groups = {"model": self.task.model.state_dict(), "best": self.best, **self.update.tensors()}
        checkpoint.save(groups, {"history": self.history, "scaler": self.steps.scaler.state_dict()})
        return start + WORK_PER_WRITE * (monotonic() - start)

    def _restore(self, checkpoint: Checkpoint) -> None:
        found = checkpoint.restore()
        if found is None:
            return
        groups, state = found
        try:
            self.task.model.load_state_dict(groups["model"])
        except RuntimeError as error:
            raise ModelError(
                f"{checkpoint.path} holds a network of another shape. Delete it to start again."
            ) from error
        for group, tensors in self.update.tensors().items():
            for name, saved in groups.get(group, {}).items():
                tensors[name].copy_(saved)
        self.steps.scaler.load_state_dict(state["scaler"])
        self.history, self.best = state["history"], dict(groups["best"])
