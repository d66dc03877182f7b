"""Which device to compute on, and why a GPU cannot be used."""

from __future__ import annotations

import ctypes
import os
import warnings
from typing import TYPE_CHECKING

from ._install import needing_full
from .errors import InputError, UnavailableError

if TYPE_CHECKING:
    import torch

_CHOICES = "Use auto, cpu, cuda or cuda:N."


def prediction_device(name: str | torch.device, purpose: str) -> str:
    """As :func:`resolve_device`, but without importing torch for the CPU. ``purpose`` names what asks for it."""
    with needing_full(purpose):
        return "cpu" if name == "cpu" else str(resolve_device(name))


def resolve_device(name: str | torch.device | None) -> torch.device:
    """``"auto"`` is a GPU where one works. Under ``torchrun`` a bare ``"cuda"`` is this process's own."""
    import torch

    automatic = name is None or name == "auto"
    if automatic:
        name = "cuda" if torch.cuda.device_count() else "cpu"
    try:
        device = torch.device(name)  # type: ignore[arg-type]
    except (RuntimeError, TypeError):
        raise InputError(f"{name!r} is not a device. {_CHOICES}") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise InputError(f"The classifiers do not run on {device.type!r}. {_CHOICES}")
    index, count = device.index, torch.cuda.device_count()
    if index is None:
        index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device() if torch.cuda.is_initialized() else 0))
    if index >= count:
        raise UnavailableError(f"There is no cuda:{index}: torch sees {count} GPUs. Use cpu, or run `textssl doctor`.")
    problem = gpu_problem(index)
    if problem is None:
        return torch.device("cuda", index)
    # One of several processes must not leave its GPU: the others would wait for it on another back end.
    if not automatic or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UnavailableError(f"cuda:{index} cannot be used, because {problem}. Or use the device cpu.")
    warnings.warn(f"Using the CPU: cuda:{index} cannot be used, because {problem}.", RuntimeWarning, stacklevel=2)
    return torch.device("cpu")


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver supports, or None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
        return None
    return version.value // 1000, version.value % 1000 // 10


def gpu_problem(index: int) -> str | None:
    """None if torch computes on this GPU, else the cause and the remedy.

    ``torch.cuda.is_available()`` is true even for a GPU that torch has no code for, so this runs a kernel.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of the same faults, at length
        try:
            _run_a_kernel(index)
        except Exception as error:  # CUDA's start-up also raises AssertionError and DeferredCudaCallError
            return _diagnose(index, str(error).strip().partition("\n")[0].rstrip("."))
    return None


def _run_a_kernel(index: int) -> None:
    import torch

    torch.ones(1, device=torch.device("cuda", index)).item()


def _diagnose(index: int, message: str) -> str:
    import torch

    build, driver = f"torch {torch.__version__} is built for CUDA {torch.version.cuda}", driver_cuda()
    # Within one major version, a newer CUDA runs on an older driver.
    if driver and torch.version.cuda and driver[0] < int(torch.version.cuda.split(".")[0]):
        return (
            f"{build} and the NVIDIA driver supports only CUDA {driver[0]}.{driver[1]}: "
            f"update the driver, or install a torch built for CUDA {driver[0]}"
        )
    if "no kernel image" in message:
        major, minor = torch.cuda.get_device_capability(index)
        known = torch.cuda.get_arch_list()
        too_new = all(10 * major + minor > int("".join(filter(str.isdigit, name))) for name in known)
        return (
            f"it is sm_{major}{minor} and {build} with code for {', '.join(known)} only: "
            f"install a torch built for {'a newer' if too_new else 'an older'} CUDA"
        )
    return f"torch fails on it ({message}): check the driver and the GPU's free memory with nvidia-smi"
