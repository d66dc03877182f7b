"""A selector's queries and keys from the nodes' features, by the kernels of ``csrc/common/scores.h``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .features import kernel_for, run, twin_gradients

MAX_ATTENTION_WIDTH = 256


def attention_terms(feat: Tensor, attention: Tensor, weight: Tensor, backend: str = "auto") -> Sequence[Tensor]:
    """Eq. 8's ``a . [W h_v || W h_j]`` as ``(a_1 W) h_v`` and ``(a_2 W) h_j``, with no ``W h`` in memory."""
    backend = backend if feat.shape[1] <= MAX_ATTENTION_WIDTH else "torch"
    return _call(("attention", _attention_twin, feat.shape[:1], ()), backend, feat, attention, weight)


def directions(
    feat: Tensor, mapped: Tensor, log_scale: Tensor, factor: float, backend: str = "auto"
) -> Sequence[Tensor]:
    """Queries and keys of the squared length ``factor * exp(log_scale)``, from features ``[N, F]`` of any scale.

    ``mapped`` has 2F entries a node. A key points along ``feat`` plus the last F, and a query along that plus the
    first F. A key of zeros points along an added axis, for a cosine of 0, and a query of zeros stays so.
    """
    spare = 4 - feat.shape[1] % 4  # the added axes; a GPU reads rows faster in fours
    shape = feat.shape[0], feat.shape[1] + spare
    return _call(("directions", _directions_twin, shape, (factor, spare)), backend, feat, mapped, log_scale)


def _attention_twin(feat: Tensor, attention: Tensor, weight: Tensor) -> Tensor:
    return (attention @ weight) @ feat.T


def _directions_twin(feat: Tensor, mapped: Tensor, log_scale: Tensor, factor: float, spare: int) -> Tensor:
    to_query, to_key = mapped.flatten(1).chunk(2, 1)
    rows = torch.stack([feat + to_key + to_query, feat + to_key])
    top = rows.detach().abs().amax(2, keepdim=True)
    added = torch.nn.functional.pad((top[1:] == 0).to(top.dtype), (0, spare - 1, 0, 0, 1, 0))
    rows = torch.cat([rows / top.masked_fill(top == 0, torch.inf), added], 2)
    return rows * (factor * log_scale.exp() / rows.square().sum(2, keepdim=True).clamp(min=0.5)).sqrt()


Call = tuple[str, Callable[..., Tensor], Sequence[int], tuple[float, ...]]  # kernel, twin, a result's shape, settings


def _call(call: Call, backend: str, feat: Tensor, *others: Tensor) -> Sequence[Tensor]:
    others = tuple(each.to(feat.dtype).contiguous() for each in others)
    if kernel := kernel_for(backend, feat, "scores"):
        return _Scores.apply(kernel, call, feat.contiguous(), *others)
    return call[1](feat, *others, *call[3]).unbind()


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, call: Call, feat: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
        name, _, shape, settings = call
        query, key = feat.new_empty(shape), feat.new_empty(shape)
        run(kernel, f"{name}_forward", feat, *others, *feat.shape, *settings, query, key)
        ctx.kernel, ctx.call = kernel, call
        ctx.save_for_backward(feat, *others)
        return query, key

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        name, twin, _, settings = ctx.call
        inputs = [each.contiguous() for each in ctx.saved_tensors]
        if torch.is_grad_enabled():
            return None, None, *twin_gradients(lambda *views: twin(*views, *settings), inputs, torch.stack(given))
        (nodes, width), given = inputs[0].shape, tuple(each.contiguous() for each in given)
        scratch, grads = inputs[0].new_empty(nodes + 1, width), [torch.empty_like(each) for each in inputs]
        run(ctx.kernel, f"{name}_backward", *inputs, nodes, width, *settings, *given, scratch, *grads)
        return None, None, *grads
