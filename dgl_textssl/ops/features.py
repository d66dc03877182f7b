"""Calling the kernels of ``csrc/common/features.h``, which a model runs between its matrix products."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import backends
from .arguments import is_traced


def kernel_for(backend: str, feat: Tensor, family: str) -> backends.Kernel | None:
    """``backends.choose``, except that a tracer gets the PyTorch twin, which it can follow."""
    return None if is_traced(feat) else backends.choose(backend, feat, family)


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
