"""Chooses a back end for each pass of ``select_topk``, and declares its operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, LimitError, UnavailableError
from .. import backends, operators
from ..arguments import as_ids, is_traced, shortage
from . import approximate, fallback, fused
from .problem import MAX_FUSED_K, Batch, Settings, TopK, check_end

BYTES_PER_SOURCE = 32  # the result, its gradients and the working copy

# In this file `outputs` are score, weight and index, in that order because opcheck wants a float first.


def select(batch: Batch, settings: Settings) -> TopK:
    if is_traced(batch.query):
        score, weight, index = torch.ops.dgl_textssl.select_topk(*batch[:7], *settings[:4], *batch[7:], *settings[4:])
    else:
        score, weight, index = operators.run(_SELECTOR, batch, settings)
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


def _forward(given: Batch, settings: Settings) -> tuple[Tensor, Tensor, Tensor]:
    query, key = given.query, given.key
    if not settings.padded:
        check_end("graph_ptr", given.graph_ptr, query.shape[0])
        check_end("key_ptr", given.key_ptr, key.shape[0])
    ids = [None if each is None else as_ids(each, query.device) for each in given[2:]]
    batch = Batch._make([query.contiguous(), key.contiguous(), *ids])
    if memory := shortage(query.shape[0] * settings.k * BYTES_PER_SOURCE, query.device):
        raise LimitError(
            f"k asks for {settings.k:,} sources for each of {query.shape[0]:,} nodes, which need {memory}. "
            "Lower k: a node has no more sources than its graph has nodes."
        )
    try:
        top = _exact(batch, settings) if settings.search == "exact" else approximate.forward(batch, settings, _exact)
    except InputError:
        if settings.raises:
            raise
        # What the CUDA kernel returns for a refused batch: NaN, with each node as its own source, or the last key.
        index, score, weight = TopK.empty(query, settings.k)
        own = torch.arange(len(query), device=query.device).clamp(max=len(key) - 1)
        top = TopK(index.copy_(own[:, None]), score.fill_(torch.nan), weight.fill_(torch.nan))
    return top.score, top.weight, top.index


def _keep(batch: Batch, settings: Settings, outputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], tuple[str, bool]]:
    return (batch.query, batch.key, outputs[2], outputs[1]), (settings.backend, settings.distance)


def _backward(kept: Sequence[Tensor], settings: tuple[str, bool], grads: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """A back end gets query, key, index, weight, and the gradients at score and weight, or None for an unused one."""
    backend, distance = settings
    given = *kept, *grads[:2]
    # Under create_graph, autograd must be able to follow the pass.
    kernel = _kernel("torch" if torch.is_grad_enabled() else backend, kept[0], kept[2].shape[1])
    return fallback.backward(given, distance) if kernel is None else fused.backward(kernel, given, distance)


def _shapes(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    top = TopK.empty(arguments[0], _read(arguments)[1].k)
    return top.score, top.weight, top.index


_SIGNATURE = (
    "(Tensor query, Tensor key, Tensor graph_ptr, Tensor? group, Tensor src, Tensor dst, Tensor? seed, "
    "SymInt k, float noise, str backend, bool raises, Tensor? key_ptr=None, Tensor? key_group=None, "
    "bool distance=False, str search='exact', bool padded=True, int spare=0) -> (Tensor, Tensor, Tensor)"
)
_SELECTOR = operators.Selector(_forward, _keep, _backward)
operators.define_selector("select_topk", _SIGNATURE, "str backend, bool distance", _SELECTOR, _read, _shapes)
