"""Shields the classifiers from the state in which the host program keeps torch."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch

from ._forks import FIRST_PROCESS
from ._native import cpu_module
from ._threads import cpu_threads
from .errors import LimitError

FREE_THE_GPU = "Free it (nvidia-smi shows what holds it), or use the device cpu."


@contextmanager
def explaining_gpu_memory(remedy: str = FREE_THE_GPU) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # of torch's allocator, the driver, cuBLAS or cuDNN
        if not re.search("out of memory|_ALLOC_FAILED", str(error)):
            raise
        raise LimitError(f"The GPU ran out of memory. {remedy}") from error


def survive_fork() -> None:
    """OpenMP's threads do not survive a fork, and a child that waited for them would hang. So it uses one thread."""
    if os.getpid() != FIRST_PROCESS and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


@contextmanager
def step_threads(most: int | None = None) -> Iterator[None]:
    """For a long run of small ops: the caller takes at ``most`` so many threads, which spin only on idle cores.

    Do not nest it: each watcher would take the other's sleeping threads for a busy machine.
    """
    with ExitStack() as stack:
        if most and most < (before := cpu_threads()):
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(most)
            with ThreadPoolExecutor(1) as other:  # the last call also sets the number that new threads begin with
                other.submit(torch.set_num_threads, before)
        if module := cpu_module():
            stack.callback(module.CoreSharing(torch.get_num_threads()).close)
        yield


@contextmanager
def inference(device: str) -> Iterator[None]:
    """No gradients, and full precision even inside the caller's autocast."""
    survive_fork()
    with torch.no_grad(), torch.autocast(torch.device(device).type, enabled=False), explaining_gpu_memory():
        yield


@contextmanager
def building() -> Iterator[None]:
    """For making or training a network: in float32, and outside inference mode, whose tensors autograd refuses."""
    survive_fork()
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), explaining_gpu_memory():
            yield
    finally:
        if dtype != torch.float32:
            torch.set_default_dtype(dtype)
