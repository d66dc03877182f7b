"""The nodes' first features in one pass: word lookup, word dropout, sentence positions and dropout."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .dropout import seed_or_random
from .features import kernel_for, run


def embed(
    table: Tensor,
    word: Tensor | None,
    position: Tensor | None,
    group: Tensor | None,
    extra: Tensor | None,
    *,
    word_rate: float,
    rate: float,
    bias: Tensor | None = None,
    seed: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """``dropout(table[word] + bias + position[group] + extra)``, less the first two with the chance ``word_rate``.

    Without ``word``, the table has a row for each node. Groups past the last row of ``position`` take that row.
    The kernel trusts ``word`` to lie within the table. ``seed`` is as for :func:`dropout`.
    """
    if group is None:
        position = None
    if kernel := kernel_for(backend, table, "embedding"):
        indices = [None if x is None else x.long().contiguous() for x in (word, group)]
        noise = (seed_or_random(seed, table) if word_rate or rate else None, word_rate, rate)
        terms = [None if x is None else x.float().contiguous() for x in (table, bias, position, extra)]
        return _Embed.apply(kernel, indices, noise, *terms)
    table = table if bias is None else table + bias
    feat = table if word is None else table.index_select(0, word)
    if word_rate:
        feat = feat * (torch.rand(len(feat), 1, device=feat.device) >= word_rate)
    if extra is not None:
        feat = feat + extra
    if position is not None and group is not None:
        feat = feat + position.index_select(0, group.clamp(0, len(position) - 1))
    return torch.nn.functional.dropout(feat, rate)


class _Embed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, indices: Any, noise: Any, *terms: Any) -> Tensor:
        table, _, position, _ = terms
        ctx.kernel, ctx.words, ctx.positions = kernel, len(table), 0 if position is None else len(position)
        out = table.new_empty(len(table if indices[0] is None else indices[0]), table.shape[1])
        ctx.embedding = (*indices, *out.shape, ctx.positions, *noise)
        run(kernel, "embed_forward", *ctx.embedding, *terms, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.contiguous()
        rows = grad.new_empty(ctx.words + 1 + ctx.positions, grad.shape[1])
        grad_extra = torch.empty_like(grad) if ctx.needs_input_grad[6] else None
        run(ctx.kernel, "embed_backward", *ctx.embedding, ctx.words, grad, rows, grad_extra)
        grads = rows[: ctx.words], rows[ctx.words], rows[ctx.words + 1 :], grad_extra
        return None, None, None, *(x if need else None for x, need in zip(grads, ctx.needs_input_grad[3:], strict=True))
