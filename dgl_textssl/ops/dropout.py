"""Dropout, with or without a ReLU before it, in one pass and with no stored mask."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .features import kernel_for, run


def dropout(
    feat: Tensor,
    rate: float,
    relu: bool = False,
    backend: str = "auto",
    seed: Tensor | None = None,
    site: int = 0,
    plus: Tensor | None = None,
) -> Tensor:
    """Zero each element of ``[N, F]`` with the chance ``rate``, scale up the rest, and add ``plus`` of the same shape.

    The kernel's mask depends on ``site`` and the first element of ``seed``, an int64 tensor on the same device.
    Without a seed, and in the PyTorch twin, the noise follows torch's generator.
    """
    if rate and (kernel := kernel_for(backend, feat, "dropout")):
        terms = [None if x is None else x.float().contiguous() for x in (feat, plus)]
        out = _Dropout.apply(kernel, (seed_or_random(seed, feat), site, rate), relu, *terms)
        return out.to(feat.dtype) if plus is None else out
    feat = torch.nn.functional.dropout(feat.relu() if relu else feat, rate)
    return feat if plus is None else feat + plus


def seed_or_random(seed: Tensor | None, like: Tensor) -> Tensor:
    return torch.randint(2**62, (1,), device=like.device) if seed is None else seed


def _masked(ctx: Any, values: Tensor, gate: Tensor | None, plus: Tensor | None = None) -> Tensor:
    out = torch.empty_like(values)
    run(ctx.kernel, "dropout", values, gate, *values.shape, *ctx.noise, plus, out)
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, noise: Any, relu: bool, feat: Tensor, plus: Tensor | None) -> Tensor:
        ctx.kernel, ctx.noise = kernel, noise
        out = _masked(ctx, feat, feat if relu else None, plus)
        ctx.save_for_backward((out if plus is None else feat) if relu else None)  # the next layer keeps `out` anyway
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_feat = _masked(ctx, grad.contiguous(), *ctx.saved_tensors)
        return None, None, None, grad_feat, grad if ctx.needs_input_grad[4] else None
