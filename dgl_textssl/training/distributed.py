"""Training under ``torchrun``. With no process group, each function is that of a world of one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import distributed

from .._devices import resolve_device
from ..errors import InputError

T = TypeVar("T")

# Encoding a large corpus may take one process hours longer than another. One that dies is noticed at once all the same.
_HOST_TIMEOUT = timedelta(days=7)
_host_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@contextmanager
def joined(device_name: str) -> Iterator[None]:
    """Join the process group that ``torchrun`` describes in the environment, if it does."""
    device = resolve_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if size() > 1 else 0


def shard(rows: np.ndarray) -> np.ndarray:
    """This process's share of ``rows``. It may be empty."""
    return rows[rank() :: size()]


def total(values: list[float], device: torch.device) -> list[float]:
    """Each value summed over all processes."""
    if size() == 1:
        return values
    summed = torch.tensor(values, dtype=torch.float64, device=device)
    distributed.all_reduce(summed)
    return summed.tolist()


def _host_group() -> Any:
    """All processes, joined on the host, or None for a lone one.

    NCCL would send a Python object through the current GPU, which is ``cuda:0`` in every process unless the caller
    changed it, and would give up on a slower process after ten minutes.
    """
    if not (distributed.is_available() and distributed.is_initialized()) or size() == 1:
        return None
    world = distributed.group.WORLD
    if world not in _host_groups:
        _host_groups[world] = distributed.new_group(backend="gloo", timeout=_HOST_TIMEOUT)
    return _host_groups[world]


def from_first(value: T) -> T:
    """The first process's value, in every process."""
    box: list[Any] = [value]
    if (group := _host_group()) is not None:
        distributed.broadcast_object_list(box, group=group)
    return box[0]


def wait_for_all() -> None:
    """Call this after long work of a process's own, so that the next exchange's timeout does not cover it."""
    if (group := _host_group()) is not None:
        distributed.barrier(group)


def check_same(run: Mapping[str, Any]) -> None:
    """Raise in every process unless all were given the same ``run``. Each takes its share of rows by number."""
    if (group := _host_group()) is None:
        return
    runs: list[Any] = [None] * size()
    distributed.all_gather_object(runs, dict(run), group=group)
    for process, other in enumerate(runs):
        if names := [name for name, value in runs[0].items() if other.get(name) != value]:
            raise InputError(
                f"Processes 0 and {process} differ in their {', '.join(names)}. Give every process the whole data in "
                "the same order, with the same settings and seed: training splits each batch between them."
            )
