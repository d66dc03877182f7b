"""Chooses a back end for each pass of ``select_edges``, and declares its operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, LimitError
from .. import backends, operators
from ..arguments import as_ids, check_fits, fits, is_capturing, is_traced
from . import fallback, fused
from .checks import BYTES_PER_EDGE, refuse_batch_vector
from .fallback.second_order import differentiable_backward
from .problem import NEVER_SKIP, Batch, Picked, Settings, Upstream, new_saved

# In this file `inputs` are the six fields of a Batch as the caller gave them, on any device and of any integer type.
# `outputs` are the existing edges' logits (opcheck wants a float first), the fields of Picked, and the saved bytes.


def select(inputs: Sequence[Tensor], seed: Tensor, settings: Settings) -> Sequence[Tensor]:
    """The ``outputs``."""
    query = inputs[0]
    if query.is_mps:  # Apple's GPUs lack the float64 that the skip sampler needs
        return [each.to(query.device) for each in select((query.cpu(), inputs[1].cpu(), *inputs[2:]), seed, settings)]
    if is_traced(query):
        return torch.ops.dgl_textssl.select_edges(*inputs, seed, *settings)
    batch, settings = _prepare(inputs, settings)
    return operators.run(_EAGER, batch.query, batch.key, (batch, seed, settings))


def _prepare(inputs: Sequence[Tensor], settings: Settings) -> tuple[Batch, Settings]:
    """The batch on query's device. Offsets on the host may show, without a wait, that no graph is large."""
    query, key, graph_ptr, group, src, dst = inputs
    device = query.device
    if not query.is_cpu and graph_ptr.is_cpu and query.shape[0] >= settings.skip_from:
        offsets = graph_ptr.numpy()  # a third of torch's time, which counts beside a GPU
        if (offsets[1:] - offsets[:-1]).max(initial=0) < settings.skip_from:
            settings = settings._replace(skip_from=NEVER_SKIP)
    ids = as_ids(graph_ptr, device), as_ids(group, device), as_ids(src, device), as_ids(dst, device)
    return Batch(query.contiguous(), key.contiguous(), *ids), settings


def _forward(_query: Tensor, _key: Tensor, batch: Batch, seed: Tensor, settings: Settings) -> Sequence[Tensor]:
    query, capacity = batch.query, settings.capacity
    if capacity is None:
        if is_capturing(query):
            raise InputError("Inside a CUDA graph select_edges cannot read its number of edges. Pass capacity.")
    elif not fits(capacity * BYTES_PER_EDGE, query.device):
        cause = f"capacity asks for {capacity:,} edges"
        check_fits(capacity * BYTES_PER_EDGE, query.device, cause, "Lower it to about twice the number of nodes.")
    if settings.raises:
        refuse_batch_vector(batch.graph_ptr, query.numel())
    kernel = backends.choose(settings.backend, query, "select_edges")
    saved = new_saved(query, batch.graph_ptr.numel(), batch.src.numel())
    problem = batch, as_ids(seed, query.device), settings, saved
    try:
        picked, edge_logit = fallback.forward(*problem) if kernel is None else fused.forward(kernel, *problem)
    except (InputError, LimitError):
        if settings.raises or capacity is None:
            raise
        # What the CUDA kernel returns for a refused batch or an overflow: NaN, on loops at node 0.
        saved[0] = 1
        picked, edge_logit = Picked.empty(batch, capacity), query.new_full(batch.src.shape, torch.nan)
        for field in picked:
            field.fill_(torch.nan if field.is_floating_point() else min(len(query) - 1, 0))
    return edge_logit, *picked, saved


def _keep(arguments: Sequence[Any], outputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Settings]:
    return (*arguments[2], *outputs[1:]), arguments[4]


def _backward(
    kept: Sequence[Tensor], settings: Settings, grads: Sequence[Any], _: bool = False
) -> tuple[Tensor, Tensor]:
    """``kept`` holds the fields of Batch and of Picked, and the saved bytes. A hook may have changed their layout."""
    kept = list(map(Tensor.contiguous, kept))
    batch, picked, saved = Batch._make(kept[:6]), Picked._make(kept[6:10]), kept[10]
    upstream = Upstream._make([None if grad is None else grad.contiguous() for grad in (grads[3], grads[4], grads[0])])
    # Under create_graph. A failed call's gradients are NaN, and without nodes in a graph they are constant.
    if torch.is_grad_enabled() and not saved[0] and batch.graph_ptr[-1]:
        return differentiable_backward(batch, picked, upstream, settings)
    if kernel := backends.choose(settings.backend, batch.query, "select_edges"):
        return fused.backward(kernel, batch, picked, saved, upstream, settings)
    return fallback.backward(batch, picked, saved, upstream, settings)


_EAGER = operators.Selector("select_edges", 5, _forward, _keep, _backward)

# The operators take the inputs, the seed and the fields of Settings one by one.


def _op_outputs(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Programs that were exported by 0.2.0 read eleven outputs."""
    return [*outputs, *(outputs[-1].new_empty(0) for _ in range(5))]


def _forward_op(*arguments: Any) -> list[Tensor]:
    batch, settings = _prepare(arguments[:6], Settings(*arguments[7:]))
    return _op_outputs(_forward(batch.query, batch.key, batch, arguments[6], settings))


def _forward_op_shapes(*arguments: Any) -> list[Tensor]:
    query, _, graph_ptr, _, src, _ = arguments[:6]
    capacity = Settings(*arguments[7:]).capacity
    count = torch.library.get_ctx().new_dynamic_size() if capacity is None else capacity
    picked = [query.new_empty(count, dtype=dtype) for dtype in (torch.int64, torch.int64, query.dtype, query.dtype)]
    return _op_outputs([query.new_empty(src.shape), *picked, new_saved(query, graph_ptr.shape[0], src.shape[0])])


def _keep_op(arguments: Sequence[Any], outputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Settings]:
    return (*arguments[:6], *outputs[1:6]), Settings(*arguments[7:])


def _op_gradients(
    kept: Sequence[Tensor], settings: Settings, grads: Sequence[Any], opaque: bool
) -> tuple[Tensor, Tensor]:
    backward = torch.ops.dgl_textssl.select_edges_backward if opaque else _backward_op
    return backward(kept[:6], kept[6:], grads[3], grads[4], grads[0], *settings)


def _backward_op(inputs: Sequence[Tensor], kept: Sequence[Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    batch, settings = _prepare(inputs, Settings(*arguments[3:]))
    return _backward((*batch, *kept), settings, (arguments[2], None, None, *arguments[:2]))


def _backward_op_shapes(inputs: list[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    return inputs[0].new_empty(inputs[0].shape), inputs[0].new_empty(inputs[0].shape)


_INPUTS = "Tensor query, Tensor key, Tensor graph_ptr, Tensor group, Tensor src, Tensor dst, Tensor seed"
_GRADS = "Tensor? grad_score, Tensor? grad_prob, Tensor? grad_edge_logit"
_SETTINGS = "float temperature, float threshold, float slope, int skip_from, str backend, SymInt? capacity, bool raises"

_TRACED = operators.Selector("select_edges", 5, _forward_op, _keep_op, _op_gradients)
operators.define_selector(_TRACED, f"({_INPUTS}, {_SETTINGS}) -> Tensor[]", _forward_op_shapes)
operators.define(
    f"select_edges_backward(Tensor[] inputs, Tensor[] kept, {_GRADS}, {_SETTINGS}) -> (Tensor, Tensor)",
    torch.no_grad()(_backward_op),
    _backward_op_shapes,
)
