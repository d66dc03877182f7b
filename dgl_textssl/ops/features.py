"""Calling the kernels of ``csrc/common/features.h``, which a model runs between its matrix products."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import backends
from .cuda import CudaKernel


def kernel_for(feat: Tensor, fused: bool, atomic: bool = False) -> Any:
    """The ``CpuKernel`` or ``CudaKernel`` if it may and can take ``feat.float()``, else None.

    ``atomic`` marks a kernel whose sums have no fixed order on a GPU. It stands aside for the PyTorch twin under
    ``torch.use_deterministic_algorithms(True)``.
    """
    if not fused or feat.dtype == torch.float64 or torch.compiler.is_compiling() or not (feat.is_cpu or feat.is_cuda):
        return None
    kernel = backends.kernel_on(feat.device)
    if atomic and isinstance(kernel, CudaKernel) and torch.are_deterministic_algorithms_enabled():
        return None
    return None if isinstance(kernel, str) else kernel


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def run(kernel: Any, name: str, *arguments: Any) -> None:
    """Run a kernel on the device of its tensors, which must be contiguous. None is a null pointer."""
    like = next(argument for argument in arguments if isinstance(argument, Tensor))
    kernel.run(name, like, *[address(x) if x is None or isinstance(x, Tensor) else x for x in arguments])


def twin_gradients(twin: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> list[Tensor | None]:
    """A kernel's backward pass through its PyTorch twin, so that the result can be differentiated again."""
    # Views, since one input may derive from another and only the direct paths count here.
    views = [x.view_as(x) for x in inputs]
    wanted = [view for view in views if view.requires_grad]
    found = iter(torch.autograd.grad(twin(*views), wanted, grad, create_graph=True))
    return [next(found) if view.requires_grad else None for view in views]
