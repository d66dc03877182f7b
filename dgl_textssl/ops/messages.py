"""Eq. 6-7: each node's own features beside the normalised sums of its neighbours', ready for one product."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .features import address, kernel_for, run, twin_gradients


def gather_messages(feat: Tensor, kinds: Sequence[tuple[Tensor, Tensor, Tensor]], backend: str = "auto") -> Tensor:
    """``[h | t | m]`` from features ``[N, F]`` and each kind of edges as int64 ``src``, ``dst`` and a weight.

    The first kind includes each node itself. Degrees run over all kinds and have no gradient.
    An edge (-1, -1) is padding.
    """
    if kernel := kernel_for(backend, feat, "messages"):
        device, typed = feat.device, [(src.long(), dst.long(), weight.float()) for src, dst, weight in kinds]
        parts = [part.to(device).contiguous() for kind in typed for part in kind]
        return _Gather.apply(kernel, feat.float().contiguous(), *parts).to(feat.dtype)
    return _twin(feat, *(part for kind in kinds for part in kind))


def _twin(feat: Tensor, *parts: Tensor) -> Tensor:
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    kinds = [(src.clamp(min=0), dst.clamp(min=0), weight * (dst >= 0)) for src, dst, weight in triples]
    dtype = torch.promote_types(feat.dtype, torch.float32)  # a hub's sum needs more than half precision
    degree = torch.ones(feat.shape[0], dtype=dtype, device=feat.device)
    for _, dst, weight in kinds:
        degree.index_add_(0, dst, weight.detach().to(dtype))
    norm = degree.rsqrt()[:, None]
    scaled, blocks = feat * norm, [feat]
    # A compiler saves the memory by itself, and torch 2.11's loses the gradient of a Function that works in place.
    spread = _spread if torch.compiler.is_compiling() else _Spread.apply
    for kind, (src, dst, weight) in enumerate(kinds):
        total = spread(scaled, src, dst, weight.to(dtype))
        blocks.append(((total if kind else total + scaled) * norm).to(feat.dtype))
    return torch.cat(blocks, dim=1)


def _spread(feat: Tensor, src: Tensor, dst: Tensor, weight: Tensor) -> Tensor:
    """:class:`_Spread` for a compiler. On a CPU, expanded indices reach torch's scatter, which beats atomic sums."""
    src, dst = (ids[:, None].expand(-1, feat.shape[1]) for ids in (src, dst))
    return torch.zeros_like(feat).scatter_add(0, dst, feat.gather(0, src) * weight[:, None])


class _Spread(torch.autograd.Function):
    """``out[dst] += weight * feat[src]``. Autograd's own version would keep ``[E, F]`` for the backward pass."""

    @staticmethod
    def forward(ctx: Any, feat: Tensor, src: Tensor, dst: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(feat, src, dst, weight)
        return torch.zeros_like(feat).index_add_(0, dst, feat.index_select(0, src).mul_(weight[:, None]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        feat, src, dst, weight = ctx.saved_tensors
        grad_weight = (feat[src] * grad[dst]).sum(1) if ctx.needs_input_grad[3] else None
        return _Spread.apply(grad, dst, src, weight), None, None, grad_weight


def _edge_lists(parts: Sequence[Tensor], grad_weights: Sequence[Tensor | None]) -> list[tuple[int, ...]]:
    kinds = zip(parts[::3], parts[1::3], parts[2::3], grad_weights, strict=False)
    return [(*map(address, kind), min(map(Tensor.numel, kind[:3]))) for kind in kinds]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, feat: Tensor, *parts: Tensor) -> Tensor:
        nodes, width = feat.shape
        out, degrees = feat.new_empty(nodes, width * (1 + len(parts) // 3)), feat.new_empty(nodes)
        run(kernel, "gather_forward", feat, nodes, width, _edge_lists(parts, [None] * len(parts)), degrees, out)
        ctx.kernel = kernel
        ctx.save_for_backward(degrees, feat, *parts)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        degrees, feat, *parts = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, *twin_gradients(_twin, [feat, *parts], grad)
        grad_feat = torch.empty_like(feat)
        grads = [torch.empty_like(x) if need else None for x, need in zip(parts, ctx.needs_input_grad[2:], strict=True)]
        kinds = _edge_lists(parts, grads[2::3])
        run(ctx.kernel, "gather_backward", feat, *feat.shape, kinds, degrees, grad.contiguous(), grad_feat)
        return None, grad_feat, *grads
