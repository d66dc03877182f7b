"""A training run's state after an epoch, in one safetensors file."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from .._files import check_writable, locked, write_atomically
from ..errors import ModelError, TextSSLError
from . import distributed

FORMAT = "dgl_textssl checkpoint"
VERSION = 1
Groups = Mapping[str, Mapping[str, Tensor]]


def _digest(tensors: Mapping[str, Tensor], state: str) -> str:
    digest = hashlib.sha256(state.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """``run`` describes the data and settings, so that no other run's state is taken up."""

    path: Path
    resume: bool
    run: Mapping[str, Any]

    def save(self, groups: Groups, state: Mapping[str, Any]) -> None:
        if distributed.rank():
            return
        tensors = {
            f"{group}/{name}": value.detach().cpu().clone(memory_format=torch.contiguous_format)
            for group, values in groups.items()
            for name, value in values.items()
        }
        text = json.dumps({"run": self.run, "state": state})
        header = {"format": FORMAT, "version": str(VERSION), "json": text, "sha256": _digest(tensors, text)}
        try:
            write_atomically(self.path, safetensors.torch.save(tensors, header))
        except OSError as error:
            raise ModelError(f"Cannot write {self.path}: {error.strerror}. Fix that, then resume.") from error

    def saved_run(self) -> dict[str, Any] | None:
        """The ``run`` that the file was written with, or None for a fresh start."""
        found = self._load()
        return None if found is None else found[1]["run"]

    def check(self, saved_run: Mapping[str, Any] | None) -> None:
        """Raise if the file belongs to another run."""
        if saved_run is not None and (changed := differences(saved_run, self.run)):
            raise ModelError(
                f"{self.path} belongs to a run with other {', '.join(changed)}. "
                "Repeat that run's data and settings, or delete the file to start again."
            )

    def restore(self) -> tuple[Groups, dict[str, Any]] | None:
        """What the last whole epoch left, or None for a fresh start."""
        if (found := self._load()) is None:
            return None
        self.check(found[1]["run"])
        return found[0], found[1]["state"]

    def _load(self) -> tuple[Groups, dict[str, Any]] | None:
        """Only the first process needs the file. The others get its content, or its error."""
        found: tuple[Groups, dict[str, Any]] | ModelError | None = None
        if distributed.rank() == 0:
            try:
                found = self.read() if self.path.exists() else None
            except ModelError as error:
                found = error
        found = distributed.from_first(found)
        if isinstance(found, ModelError):
            raise found
        return found

    def read(self) -> tuple[Groups, dict[str, Any]]:
        if not self.resume:
            raise ModelError(f"{self.path} exists. Resume the run that it belongs to, or delete it to start again.")
        damaged = ModelError(f"{self.path} is damaged or is no checkpoint. Delete it to start again.")
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                header = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if int(header["version"]) > VERSION:
                raise ModelError(f"{self.path} was written by a newer dgl_textssl. Upgrade it to resume.")
            if header["format"] != FORMAT or header["sha256"] != _digest(tensors, header["json"]):
                raise damaged
        except ModelError:
            raise
        except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
            raise damaged from error
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = value
        return groups, json.loads(header["json"])


def check_is_ours(path: Path) -> None:
    """Raise if something other than a checkpoint stands at ``path``."""
    if not os.path.lexists(path):
        return
    if path.is_file():
        with open(path, "rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if f'"format":"{FORMAT}"'.encode() in file.read(min(size, 1 << 26)):
                return
    raise ModelError(f"{path} is needed for the checkpoint but holds something else. Move it, or choose another path.")


def differences(saved_run: Mapping[str, Any], run: Mapping[str, Any]) -> list[str]:
    """The names under which the run of a checkpoint differs from ``run``."""
    current = json.loads(json.dumps(run))
    return [name for name in {**saved_run, **current} if saved_run.get(name, ...) != current.get(name, ...)]


@contextmanager
def held(path: Path) -> Iterator[None]:
    """Keep every other run from the checkpoint at ``path``. Under ``torchrun``, the first process holds it for all."""
    with ExitStack() as stack:
        refusal = None
        if distributed.rank() == 0:
            try:
                check_writable(path.parent)
                stack.enter_context(locked(path, wait=0))
            except TextSSLError as error:
                refusal = error
        if (refusal := distributed.from_first(refusal)) is not None:
            raise refusal
        yield


def discard(path: Path) -> None:
    check_is_ours(path)
    path.unlink(missing_ok=True)
