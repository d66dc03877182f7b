"""Eq. 12, the regulariser that draws the static edges' probabilities towards 0 or 1."""

from typing import Any

import torch
from torch import Tensor

from .features import kernel_for, run, twin_gradients


def mean_entropy(logit: Tensor, src: Tensor, dst: Tensor, backend: str = "auto") -> Tensor:
    """The mean of ``-p log p``, with ``p = sigmoid(logit)``, over the edges that are neither loops nor padding."""
    if kernel := kernel_for(backend, logit, "entropy"):
        return _Entropy.apply(kernel, logit.float().contiguous(), src.long().contiguous(), dst.long().contiguous())
    return _twin(logit, src, dst)


def _twin(logit: Tensor, src: Tensor, dst: Tensor) -> Tensor:
    counted = src != dst
    # From the logit, which stays finite where p itself rounds to 0 or 1.
    return (logit.sigmoid() * torch.nn.functional.softplus(-logit) * counted).sum() / counted.sum().clamp(min=1)


class _Entropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, logit: Tensor, src: Tensor, dst: Tensor) -> Tensor:
        terms = logit.new_empty(3, len(logit))
        run(kernel, "entropy_terms", logit, src, dst, len(logit), terms)
        total, count = terms[:2].sum(1)
        count = count.clamp(min=1)
        ctx.save_for_backward(logit, src, dst, terms[2], count)
        return total / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, derivative, count = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, *twin_gradients(_twin, inputs, grad)
        return None, derivative * (grad / count), None, None
