"""Calls into the extensions: on a CPU with torch's threads, and on a GPU in torch's current stream."""

from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import Tensor


class CpuKernel:
    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def run(self, name: str, like: Tensor, *arguments: Any) -> None:
        getattr(self.module, name)(*arguments, torch.get_num_threads())


class CudaKernel:
    """The extension on one GPU. ``faults`` holds the self-check's verdict on each family so far: None if it passed."""

    def __init__(self, module: ModuleType, card: str) -> None:
        self.module = module
        self.card = card
        self.faults: dict[str, str | None] = {}

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def queue(self, query: Tensor) -> tuple[AbstractContextManager[Any], tuple[int, int]]:
        """A guard that makes the query's device current, and the device's number with its current stream."""
        device = query.get_device()
        guard = nullcontext() if device == torch.cuda.current_device() else torch.cuda.device(device)
        # As Triton does: the public call builds a Stream object, which takes longer than a launch.
        return guard, (device, torch._C._cuda_getCurrentRawStream(device))

    def run(self, name: str, like: Tensor, *arguments: Any) -> None:
        """Queue one of the extension's functions on ``like``'s device."""
        guard, queue = self.queue(like)
        with guard:
            getattr(self.module, name)(*arguments, queue)


Kernel = CpuKernel | CudaKernel
