"""Chooses a back end for each pass of ``select_topk``, and declares its operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, UnavailableError
from .. import backends, operators
from ..arguments import as_ids, check_fits
from . import approximate, fallback, fused
from .problem import MAX_FUSED_K, Batch, Kept, Settings, TopK, check_end

BYTES_PER_SOURCE = 32  # the result, its gradients and the working copy

# In this file `outputs` are score, weight and index, in that order because opcheck wants a float first.


def select(batch: Batch, settings: Settings) -> TopK:
    score, weight, index = operators.select(SELECTOR, *batch[:7], *settings[:4], *batch[7:], *settings[4:])
    return TopK(index, score, weight)


def _read(arguments: Sequence[Any]) -> tuple[Batch, Settings]:
    """Undoes the order in :func:`select`. The dispatcher leaves off trailing arguments that are at their defaults."""
    return Batch(*arguments[:7], *arguments[11:13]), Settings(*arguments[7:11], *arguments[13:])


def _kernel(backend: str, query: Tensor, k: int) -> backends.Kernel | None:
    if k <= MAX_FUSED_K:
        return backends.choose(backend, query, "select_topk")
    if backend == "fused":
        raise UnavailableError(f"The fused kernels take k up to {MAX_FUSED_K}, not {k}. Pass backend='auto'.")
    return None


def _exact(batch: Batch, settings: Settings) -> TopK:
    kernel = _kernel(settings.backend, batch.query, settings.k)
    return fallback.forward(batch, settings) if kernel is None else fused.forward(kernel, batch, settings)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    (query, key, *given), settings = _read(arguments)
    if not settings.padded:
        check_end("graph_ptr", given[0], query.shape[0])
        check_end("key_ptr", given[-2], key.shape[0])
    ids = [None if each is None else as_ids(each, query.device) for each in given]
    batch = Batch._make([query.contiguous(), key.contiguous(), *ids])
    cause = f"k asks for {settings.k:,} sources for each of {query.shape[0]:,} nodes"
    remedy = "Lower k: a node has no more sources than its graph has nodes."
    check_fits(query.shape[0] * settings.k * BYTES_PER_SOURCE, query.device, cause, remedy)
    try:
        top = _exact(batch, settings) if settings.search == "exact" else approximate.forward(batch, settings, _exact)
    except InputError:
        if settings.raises:
            raise
        top = _failed(batch, settings.k)
    return top.score, top.weight, top.index


def _failed(batch: Batch, k: int) -> TopK:
    """What the CUDA kernel returns for a refused batch: NaN, with each node as its own source, or the last key."""
    index, score, weight = TopK.empty(batch.query, k)
    own = torch.arange(len(index), device=index.device).clamp(max=len(batch.key) - 1)
    return TopK(index.copy_(own[:, None]), score.fill_(torch.nan), weight.fill_(torch.nan))


def _backward(kept: Kept, backend: str, distance: bool = False) -> tuple[Tensor, Tensor]:
    kernel = _kernel(backend, kept.query, kept.source.shape[1])
    return fallback.backward(kept, distance) if kernel is None else fused.backward(kernel, kept, distance)


def _keep(arguments: Sequence[Any], outputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Settings]:
    batch, settings = _read(arguments)
    return (batch.query, batch.key, outputs[2], outputs[1]), settings


def _gradients(
    saved: Sequence[Tensor], settings: Settings, grads: Sequence[Any], opaque: bool
) -> tuple[Tensor, Tensor]:
    kept = Kept._make([*saved, *grads[:2]])
    if opaque:
        return torch.ops.dgl_textssl.select_topk_backward(*kept, settings.backend, settings.distance)
    return _backward(kept, "torch" if torch.is_grad_enabled() else settings.backend, settings.distance)


def _select_op_shapes(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    top = TopK.empty(arguments[0], _read(arguments)[1].k)
    return top.score, top.weight, top.index


def _backward_op(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _backward(Kept(*arguments[:6]), *arguments[6:])


def _backward_op_shapes(query: Tensor, key: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), key.new_empty(key.shape)


_BATCH = "Tensor query, Tensor key, Tensor graph_ptr, Tensor? group, Tensor src, Tensor dst, Tensor? seed"
_SETTINGS = "SymInt k, float noise, str backend, bool raises"
_OPTIONAL = "Tensor? key_ptr=None, Tensor? key_group=None, bool distance=False, str search='exact'"
_KEPT = "Tensor query, Tensor key, Tensor index, Tensor weight, Tensor? grad_score, Tensor? grad_weight"

SELECTOR = operators.Selector("select_topk", 3, _forward, _keep, _gradients)
operators.define_selector(
    SELECTOR,
    f"({_BATCH}, {_SETTINGS}, {_OPTIONAL}, bool padded=True, int spare=0) -> (Tensor, Tensor, Tensor)",
    _select_op_shapes,
)
operators.define(
    f"select_topk_backward({_KEPT}, str backend, bool distance=False) -> (Tensor, Tensor)",
    _backward_op,
    _backward_op_shapes,
)
