"""Compares a family of kernels with its twin, so that a wrong kernel is found before it touches a user's data."""

from concurrent.futures import Future
from contextlib import ExitStack
from threading import Thread

import torch
from torch import Tensor

from .._native import cpu_module
from ..errors import UnavailableError
from . import backends
from .kernels import CpuKernel, CudaKernel
from .trials import TRIALS

# A float may be off by this share of itself, plus a tenth of this share of the largest value beside it.
TOLERANCE = 1e-3


def fault(kernel: backends.Kernel, family: str, device: torch.device) -> str | None:
    """None if the family's kernels give what their twin gives on its fixed batch, else what went wrong.

    The twin of a CUDA kernel is the CPU kernel, and the twin of that is the PyTorch fallback.
    """
    verdict: Future[str | None] = Future()

    def compare() -> None:
        try:
            verdict.set_result(_compare(kernel, family, device))
        except BaseException as error:
            verdict.set_exception(error)

    with ExitStack() as stack:
        # A program may forbid waits for the GPU in all its threads, and the error would pass for the kernel's.
        if device.type == "cuda" and (mode := torch.cuda.get_sync_debug_mode()):
            torch.cuda.set_sync_debug_mode(0)
            stack.callback(torch.cuda.set_sync_debug_mode, mode)
        # Autocast, inference mode, checkpoints, transforms and tracers all belong to the caller's thread, so a new
        # thread is free of them. A pool would refuse to work once the main thread has returned.
        Thread(target=compare).start()
        return verdict.result()


def report(name: str) -> None:
    """Check every family on one device, and print a line for each. It begins early, so that a crash has a name."""
    device = torch.device(name)
    kernel = backends.kernel_on(device)
    if isinstance(kernel, str):
        raise UnavailableError(kernel)
    for family in TRIALS:
        print(family, end=" ", flush=True)
        print(fault(kernel, family, device) or "passed", flush=True)


def _compare(kernel: backends.Kernel, family: str, device: torch.device) -> str | None:
    module = cpu_module()
    twin = CpuKernel(module) if module and isinstance(kernel, CudaKernel) else None
    trial = TRIALS[family]
    # The fallback's dropout draws from torch's generator, so only two kernels can agree on a mask.
    drops = twin is not None
    # Backward stays on this thread, since the caller may be the one on which autograd would run it.
    with torch.autograd.set_multithreading_enabled(False):
        with backends.on_trial(twin), torch.random.fork_rng([], enabled=twin is None):
            wanted = list(trial(torch.device("cpu"), drops))
        try:
            with backends.on_trial(kernel):
                # A trial stops at its first wrong result, before a backward pass could follow wrong indices.
                for (name, found), (_, right) in zip(trial(device, drops), wanted, strict=True):
                    if not _agree(found.detach().cpu(), right.detach()):
                        return f"gave a wrong {name}"
        except torch.cuda.OutOfMemoryError:  # says nothing of the kernel
            raise
        except (RuntimeError, ValueError) as error:
            return f"failed ({' '.join(str(error).split())[:200]})"
    return None


def _agree(found: Tensor, right: Tensor) -> bool:
    if found.shape != right.shape or not right.is_floating_point():
        return torch.equal(found, right)
    return torch.allclose(found, right, rtol=TOLERANCE, atol=TOLERANCE / 10 * float(right.abs().max()))
