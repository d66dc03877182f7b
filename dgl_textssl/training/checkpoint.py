"""A training run's state after an epoch, in one safetensors file."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from .._files import check_writable, locked, write_atomically
from ..errors import ModelError, TextSSLError
from . import distributed

FORMAT = "dgl_textssl checkpoint"
VERSION = 1
Groups = Mapping[str, Mapping[str, Tensor]]
T = TypeVar("T")


def _digest(tensors: Mapping[str, Tensor], state: str) -> str:
    digest = hashlib.sha256(state.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """``run`` describes the data and settings, so that a job can tell whether the state is its own."""

    path: Path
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
            write_atomically(self.path, safetensors.torch.save(tensors, header), mode=0o600)
        except OSError as error:
            raise ModelError(f"Cannot write {self.path}: {error.strerror}. Fix that, then resume.") from error

    def restore(self) -> tuple[Groups, dict[str, Any]] | None:
        """What the last saved epoch left, or None for a fresh start."""
        found = _on_first(lambda: read_checkpoint(self.path))
        return None if found is None else (found[0], found[1]["state"])


def _on_first(function: Callable[[], T]) -> T:
    """Only the first process of ``torchrun`` touches the file. The others get its result, or its error."""
    result: Any = None
    if distributed.rank() == 0:
        try:
            result = function()
        except TextSSLError as error:
            result = error
    if isinstance(result := distributed.from_first(result), TextSSLError):
        raise result
    return result


def saved_run(path: Path, resume: bool) -> dict[str, Any]:
    """The ``run`` that the file was written with, which is empty for a fresh start."""
    if not resume and _on_first(path.exists):
        raise ModelError(f"{path} exists. Resume the run that it belongs to, or delete it to start again.")
    found = _on_first(lambda: read_checkpoint(path))
    return {} if found is None else found[1]["run"]


def read_checkpoint(path: Path) -> tuple[Groups, dict[str, Any]] | None:
    if not path.exists():
        return None
    damaged = ModelError(f"{path} is damaged or is no checkpoint. Delete it to start again.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if int(header["version"]) > VERSION:
            raise ModelError(f"{path} was written by a newer dgl_textssl. Upgrade it to resume.")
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


@contextmanager
def held(path: Path) -> Iterator[None]:
    """Keep every other run from the checkpoint at ``path``. Under ``torchrun``, the first process holds it for all."""
    with ExitStack() as stack:

        def lock() -> None:
            check_writable(path.parent)
            stack.enter_context(locked(path.resolve(), wait=0))

        _on_first(lock)
        yield


def discard(path: Path) -> None:
    check_is_ours(path)
    path.unlink(missing_ok=True)
