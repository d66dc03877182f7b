"""Ties the back ends into autograd and ``torch.compile``, by the route of ``threshold/library.py``."""

from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, UnavailableError
from .. import backends, operators
from ..arguments import as_ids, is_traced
from . import fallback, fused
from .problem import MAX_FUSED_K, Batch, Kept, Settings, TopK

# In this file `outputs` are score, weight and index, in that order because opcheck wants a float first.


def select(batch: Batch, settings: Settings) -> TopK:
    query, key = batch.query, batch.key
    if is_traced(query):
        score, weight, index = torch.ops.dgl_textssl.select_topk(*batch, *settings)
    elif torch.is_grad_enabled() and (query.requires_grad or key.requires_grad):
        score, weight, index = _Select.apply(query, key, batch[2:], settings, False)
    else:
        score, weight, index = _forward(batch, settings)
    return TopK(index, score, weight)


def _kernel(backend: str, query: Tensor, k: int) -> backends.Kernel | None:
    if k <= MAX_FUSED_K:
        return backends.choose(backend, query, "select_topk")
    if backend == "fused":
        raise UnavailableError(f"The fused kernels take k up to {MAX_FUSED_K}, not {k}. Pass backend='auto'.")
    return None


def _forward(batch: Batch, settings: Settings) -> tuple[Tensor, Tensor, Tensor]:
    query, key, *ids = batch
    ids = [None if each is None else as_ids(each, query.device) for each in ids]
    batch = Batch._make([query.contiguous(), key.contiguous(), *ids])
    kernel = _kernel(settings.backend, query, settings.k)
    try:
        top = fallback.forward(batch, settings) if kernel is None else fused.forward(kernel, batch, settings)
    except InputError:
        if settings.raises:
            raise
        top = _failed(query, settings.k)
    return top.score, top.weight, top.index


def _failed(query: Tensor, k: int) -> TopK:
    """What the CUDA kernel returns for a refused batch: NaN, with each node as its own source."""
    index, score, weight = TopK.empty(query, k)
    return TopK(index.copy_(torch.arange(len(query))[:, None]), score.fill_(torch.nan), weight.fill_(torch.nan))


def _backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    """Takes the fields of ``Kept``, then the back end's name."""
    kept = Kept(*arguments[:-1])
    kernel = _kernel(arguments[-1], kept.query, kept.source.shape[1])
    return fallback.backward(kept) if kernel is None else fused.backward(kernel, kept)


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, ids: tuple[Any, ...], settings: Settings, traced: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        if traced:
            with torch._C._AutoDispatchBelowAutograd():
                score, weight, index = torch.ops.dgl_textssl.select_topk(query, key, *ids, *settings)
        else:
            score, weight, index = _forward(Batch(query, key, *ids), settings)
        ctx.backend, ctx.traced = settings.backend, traced
        ctx.set_materialize_grads(False)
        # A tensor made under inference_mode, such as cached keys, cannot be saved as it is.
        ctx.save_for_backward(*[each.clone() if each.is_inference() else each for each in (query, key)], index, weight)
        return score, weight, index

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        kept = Kept._make([*ctx.saved_tensors, *grads[:2]])
        if torch.is_grad_enabled():  # under create_graph
            gradients = fallback.backward(kept)
        else:
            gradients = (torch.ops.dgl_textssl.select_topk_backward if ctx.traced else _backward)(*kept, ctx.backend)
        return *gradients, None, None, None


def _select_op(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    return _forward(Batch(*arguments[:7]), Settings(*arguments[7:]))


def _select_op_with_autograd(query: Tensor, key: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    return _Select.apply(query, key, arguments[:5], Settings(*arguments[5:]), True)


def _select_op_shapes(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    top = TopK.empty(arguments[0], Settings(*arguments[7:]).k)
    return top.score, top.weight, top.index


def _backward_op_shapes(query: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape)


_BATCH = "Tensor query, Tensor key, Tensor graph_ptr, Tensor? group, Tensor src, Tensor dst, Tensor? seed"
_SETTINGS = "SymInt k, float noise, str backend, bool raises"
_KEPT = "Tensor query, Tensor key, Tensor index, Tensor weight"
_GRADS = "Tensor? grad_score, Tensor? grad_weight"

operators.define(
    f"select_topk({_BATCH}, {_SETTINGS}) -> (Tensor, Tensor, Tensor)",
    _select_op,
    _select_op_shapes,
    _select_op_with_autograd,
)
operators.define(
    f"select_topk_backward({_KEPT}, {_GRADS}, str backend) -> (Tensor, Tensor)", _backward, _backward_op_shapes
)
