"""Says why a kernel is missing, and chooses a back end for each call."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .. import _native
from ..errors import UnavailableError
from .kernels import CpuKernel, CudaKernel, Kernel

_ATOMIC = ("messages", "embedding")  # the families whose sums have no fixed order on a GPU
_trial = threading.local()
_fault: Callable[[Kernel, str, torch.device], str | None]

# Loaded at once, so that the module sees every fork from here on.
_cpu = _native.load("cpu")
_cpu_kernel = _cpu if isinstance(_cpu, str) else CpuKernel(_cpu)


@functools.cache
def _cuda_kernel(device: int) -> Kernel | str:
    """The kernel for one GPU, or why there is none. Nothing touches CUDA until this is called."""
    if torch.version.hip:
        return "it is written for NVIDIA GPUs and this torch is for ROCm: pass backend='torch'"
    module = _native.load("cuda")
    if isinstance(module, str):
        return module
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return "this torch is a CPU build: on a machine with an NVIDIA GPU, install a CUDA build of torch"
        return "torch finds no GPU: check the NVIDIA driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
    with torch.cuda.device(device):
        return module.probe(device) or CudaKernel(module, f"cuda:{device} ({torch.cuda.get_device_name(device)})")


def kernel_on(device: torch.device) -> Kernel | str:
    """The kernel for the CPU or a GPU, or why there is none."""
    return _cpu_kernel if device.type == "cpu" else _cuda_kernel(device.index)


def status() -> dict[str, str | None]:
    """For "cpu" and "cuda": None if the fused kernel is usable, else one line with the cause and the remedy."""
    device = torch.cuda.current_device() if torch.cuda.is_available() else 0
    kernels = {"cpu": _cpu_kernel, "cuda": _cuda_kernel(device)}
    return {kind: kernel if isinstance(kernel, str) else None for kind, kernel in kernels.items()}


def check_with(fault: Callable[[Kernel, str, torch.device], str | None]) -> None:
    """The package names the self-check here, since that calls the ops and so cannot be imported from below them."""
    global _fault
    _fault = fault


@contextmanager
def on_trial(kernel: Kernel | None) -> Iterator[None]:
    """Within the block every op on this thread uses ``kernel``, unchecked, or with None its fallback."""
    _trial.kernel = kernel
    try:
        yield
    finally:
        del _trial.kernel


def checked_kernel(device: torch.device, family: str) -> Kernel | str:
    """As :func:`kernel_on`. A family of CUDA kernels must first pass the self-check, once on each device."""
    kernel = kernel_on(device)
    if not isinstance(kernel, CudaKernel):
        return kernel
    if family not in kernel.faults:
        if kernel.is_capturing():  # the check waits for the GPU, and the fallback would too
            _warn_once(f"The {family} kernel is captured before its self-check. Call it once outside the capture.")
            return kernel
        kernel.faults[family] = _fault(kernel, family, device)
    if fault := kernel.faults[family]:
        return f"{family} {fault} in its self-check on {kernel.card}: please report this with `textssl doctor`'s output"
    return kernel


def choose(backend: str, tensor: Tensor, family: str) -> Kernel | None:
    """The kernel that an op's ``backend`` argument asks for, or None for its PyTorch fallback."""
    if hasattr(_trial, "kernel"):
        return _trial.kernel
    if backend == "torch":
        return None
    if tensor.dtype == torch.float64 or not (tensor.is_cpu or tensor.is_cuda):
        if backend == "fused":
            raise UnavailableError(
                f"There is no fused kernel for {tensor.dtype} on {tensor.device.type}. "
                "Use float32 or half precision on the CPU or CUDA, or pass backend='auto'."
            )
        return None
    kernel = checked_kernel(tensor.device, family)
    if family in _ATOMIC and isinstance(kernel, CudaKernel) and torch.are_deterministic_algorithms_enabled():
        return None
    if not isinstance(kernel, str):
        return kernel
    problem = f"The fused {tensor.device.type.upper()} kernel is unavailable, because {kernel}."
    if backend == "fused":
        raise UnavailableError(problem)
    _warn_once(f"{problem} The slower PyTorch fallback is in use.")
    return None


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
