"""The two terms of a training loss: the labels' cross-entropy, and the regulariser of Eq. 12."""

from typing import Any

import torch
from torch import Tensor

from .features import kernel_for, run, twin_gradients

SCRATCH = 256  # 2 kMostParts of csrc/common/features.h


def mean_entropy(logit: Tensor, src: Tensor, dst: Tensor, backend: str = "auto") -> Tensor:
    """The mean of ``-p log p``, with ``p = sigmoid(logit)``, over the edges that are neither loops nor padding."""
    if kernel := kernel_for(backend, logit, "entropy"):
        return _Loss.apply(kernel, mean_entropy, *(x.contiguous() for x in (logit.float(), src.long(), dst.long())))
    counted = src != dst
    # From the logit, which stays finite where p itself rounds to 0 or 1.
    return (logit.sigmoid() * torch.nn.functional.softplus(-logit) * counted).sum() / counted.sum().clamp(min=1)


def cross_entropy(logits: Tensor, target: Tensor, weight: Tensor, constants: Tensor, backend: str = "auto") -> Tensor:
    """The sum over the rows, each with its ``weight``. ``csrc/common/features.h`` describes ``constants``."""
    if kernel := kernel_for(backend, logits, "entropy"):
        return _Loss.apply(kernel, cross_entropy, *(x.contiguous() for x in (logits, target.long(), weight, constants)))
    shift, of_label, of_others = constants
    wanted = torch.where(target[:, None] == torch.arange(len(shift), device=target.device), of_label, of_others)
    return -(logits - shift).log_softmax(1).flatten() @ (wanted * weight[:, None]).flatten()


class _Loss(torch.autograd.Function):
    """Runs the kernel that has the name of ``op``. It writes the derivative beside the value."""

    @staticmethod
    def forward(ctx: Any, kernel: Any, op: Any, scores: Tensor, *others: Tensor) -> Tensor:
        value, derivative = scores.new_empty(()), torch.empty_like(scores)
        run(kernel, op.__name__, scores, *others, *scores.shape, scores.new_empty(SCRATCH), value, derivative)
        ctx.op = op
        ctx.save_for_backward(derivative, scores, *others)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        derivative, *inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, None, *twin_gradients(lambda *views: ctx.op(*views, "torch"), inputs, grad)
        return None, None, derivative * grad, *[None] * (len(inputs) - 1)
