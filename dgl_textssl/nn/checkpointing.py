"""Turns a gradient that reentrant checkpointing would lose into an error.

Reentrant checkpointing runs its first pass without autograd, and reconnects only the tensors that the function
returns. Edge weights leave inside a graph, so they would come out as constants.
"""

from typing import NoReturn

import torch
from torch import Tensor

from ..errors import InputError


def in_reentrant_checkpoint() -> bool:
    # Inside an autograd.Function, unlike under no_grad, forward-mode differentiation is off as well.
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    return not (torch.is_inference_mode_enabled() or torch._C._is_fwd_grad_enabled())


def refuse_gradient(weight: Tensor) -> Tensor:
    """The same values, which raise if a backward pass reaches them."""
    leaf = weight.detach().requires_grad_()
    leaf.register_hook(_refuse)
    with torch.enable_grad():
        return leaf.clone()


def _refuse(_: Tensor) -> NoReturn:
    raise InputError(
        "Learned edges left a reentrant checkpoint inside a graph, which cuts their weights off from the "
        "selector's gradient. Call checkpoint(..., use_reentrant=False)."
    )
