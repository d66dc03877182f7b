"""Dropout, with or without a ReLU before it, in one pass and with no stored mask."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .features import kernel_for, run


def dropout(
    feat: Tensor, rate: float, relu: bool = False, backend: str = "auto", seed: Tensor | None = None, site: int = 0
) -> Tensor:
    """Zero each element of ``[N, F]`` with the chance ``rate``, and scale up the rest.

    The kernel's mask depends on ``site`` and the first element of ``seed``, an int64 tensor on the same device.
    Without a seed, and in the PyTorch twin, the noise follows torch's generator.
    """
    if rate and (kernel := kernel_for(backend, feat, "dropout")):
        noise = (seed_or_random(seed, feat), site, rate)
        return _Dropout.apply(kernel, feat.float().contiguous(), noise, relu).to(feat.dtype)
    return torch.nn.functional.dropout(feat.relu() if relu else feat, rate)


def seed_or_random(seed: Tensor | None, like: Tensor) -> Tensor:
    return torch.randint(2**62, (1,), device=like.device) if seed is None else seed


def _masked(ctx: Any, values: Tensor, gate: Tensor | None) -> Tensor:
    out = torch.empty_like(values)
    run(ctx.kernel, "dropout", values, gate, *values.shape, *ctx.noise, out)
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, feat: Tensor, noise: tuple[Tensor, int, float], relu: bool) -> Tensor:
        ctx.kernel, ctx.noise = kernel, noise
        out = _masked(ctx, feat, feat if relu else None)
        ctx.save_for_backward(out if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, _masked(ctx, grad.contiguous(), *ctx.saved_tensors), None, None
