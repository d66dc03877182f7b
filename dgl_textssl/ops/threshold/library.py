"""Chooses a back end for each pass of ``select_edges``, and declares its operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, LimitError
from .. import backends, operators
from ..arguments import as_ids, check_fits, is_capturing, is_traced, refuse_batch_vector
from . import fallback, fused
from .checks import BYTES_PER_EDGE
from .fallback.second_order import differentiable_backward
from .problem import NEVER_SKIP, Batch, Picked, Saved, Settings, Upstream

# In this file `inputs` are the six fields of a Batch as the caller gave them, on any device and of any integer type,
# and `outputs` are the existing edges' logits (opcheck wants a float first), then the fields of Picked and of Saved.


def select(inputs: Sequence[Tensor], seed: Tensor, settings: Settings) -> Sequence[Tensor]:
    """The fields of a ``Selection``."""
    query, key, *ids = inputs
    if query.is_mps:  # Apple's GPUs lack the float64 that the skip sampler needs
        return [tensor.to(query.device) for tensor in select((query.cpu(), key.cpu(), *ids), seed, settings)]
    if not (query.is_cpu or is_traced(query)):  # one copy to the GPU serves both passes
        (query, key, *ids), settings = _prepare(inputs, settings)
    outputs = operators.select(SELECTOR, query, key, *ids, seed, *settings)
    return *outputs[1:5], outputs[0]


def _prepare(inputs: Sequence[Tensor], settings: Settings) -> tuple[Batch, Settings]:
    """The batch on query's device. Offsets on the host may show, without a wait, that no graph is large."""
    query, key, graph_ptr, group, src, dst = inputs
    device = query.device
    if graph_ptr.is_cpu and not query.is_cpu and query.shape[0] >= settings.skip_from:
        offsets = graph_ptr.numpy()  # a third of torch's time, which counts beside a GPU
        if (offsets[1:] - offsets[:-1]).max(initial=0) < settings.skip_from:
            settings = settings._replace(skip_from=NEVER_SKIP)
    ids = as_ids(graph_ptr, device), as_ids(group, device), as_ids(src, device), as_ids(dst, device)
    return Batch(query.contiguous(), key.contiguous(), *ids), settings


def _forward(*arguments: Any) -> Sequence[Tensor]:
    batch, settings = _prepare(arguments[:6], Settings(*arguments[7:]))
    device = batch.query.device
    if settings.capacity is not None:
        cause = f"capacity asks for {settings.capacity:,} edges"
        check_fits(settings.capacity * BYTES_PER_EDGE, device, cause, "Lower it to about twice the number of nodes.")
    elif is_capturing(batch.query):
        raise InputError("Inside a CUDA graph select_edges cannot read its number of edges. Pass capacity.")
    if settings.raises:
        refuse_batch_vector("graph_ptr", batch.graph_ptr, len(batch.query))
    kernel = backends.choose(settings.backend, batch.query, "select_edges")
    problem = batch, as_ids(arguments[6], device), settings
    try:
        picked, edge_logit, saved = fallback.forward(*problem) if kernel is None else fused.forward(kernel, *problem)
    except (InputError, LimitError):
        if settings.raises:
            raise
        return _failed(batch, settings)
    return edge_logit, *picked, *saved


def _failed(batch: Batch, settings: Settings) -> tuple[Tensor, ...]:
    """What the CUDA kernel returns for a refused batch or an overflow: NaN, on loops at node 0."""
    edge_logit, src, dst, score, prob, *saved = _empty_outputs(batch.query, batch.src, settings.capacity)
    node, nan = 0 if len(batch.query) else -1, torch.nan
    picked = src.fill_(node), dst.fill_(node), score.fill_(nan), prob.fill_(nan)
    return edge_logit.fill_(nan), *picked, *[field.zero_() for field in saved]


def _empty_outputs(query: Tensor, src: Tensor, count: Any) -> list[Tensor]:
    return [query.new_empty(src.shape), *Picked.empty(query, count), *Saved.empty(query, src.shape[0])]


def _backward(inputs: Sequence[Tensor], kept: Sequence[Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    """``kept`` holds the fields of Picked and of Saved. A saved-tensor hook may have changed their layout."""
    batch, settings = _prepare(inputs, Settings(*arguments[3:]))
    kept = [tensor.contiguous() for tensor in kept]
    picked, saved = Picked(*kept[:4]), Saved(*kept[4:])
    upstream = Upstream(*[None if grad is None else grad.contiguous() for grad in arguments[:3]])
    # Under create_graph. A failed call's gradients are NaN, and without nodes in a graph they are constant.
    if torch.is_grad_enabled() and saved.status[0] and batch.graph_ptr[-1]:
        return differentiable_backward(batch, picked, saved, upstream, settings)
    if kernel := backends.choose(settings.backend, batch.query, "select_edges"):
        return fused.backward(kernel, batch, picked, saved, upstream, settings)
    return fallback.backward(batch, picked, saved, upstream, settings)


def _keep(arguments: Sequence[Any], outputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Settings]:
    return (*arguments[:6], *outputs[1:]), Settings(*arguments[7:])


def _gradients(kept: Sequence[Tensor], settings: Settings, grads: Sequence[Any], opaque: bool) -> tuple[Tensor, Tensor]:
    backward = torch.ops.dgl_textssl.select_edges_backward if opaque else _backward
    return backward(kept[:6], kept[6:], grads[3], grads[4], grads[0], *settings)


def _select_op_shapes(*arguments: Any) -> list[Tensor]:
    capacity = Settings(*arguments[7:]).capacity
    count = torch.library.get_ctx().new_dynamic_size() if capacity is None else capacity
    return _empty_outputs(arguments[0], arguments[4], count)


def _backward_op_shapes(inputs: list[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    return inputs[0].new_empty(inputs[0].shape), inputs[0].new_empty(inputs[0].shape)


_INPUTS = "Tensor query, Tensor key, Tensor graph_ptr, Tensor group, Tensor src, Tensor dst, Tensor seed"
_GRADS = "Tensor? grad_score, Tensor? grad_prob, Tensor? grad_edge_logit"
_SETTINGS = "float temperature, float threshold, float slope, int skip_from, str backend, SymInt? capacity, bool raises"

SELECTOR = operators.Selector("select_edges", 5, _forward, _keep, _gradients)
operators.define_selector(SELECTOR, f"({_INPUTS}, {_SETTINGS}) -> Tensor[]", _select_op_shapes)
operators.define(
    f"select_edges_backward(Tensor[] inputs, Tensor[] kept, {_GRADS}, {_SETTINGS}) -> (Tensor, Tensor)",
    torch.no_grad()(_backward),
    _backward_op_shapes,
)
