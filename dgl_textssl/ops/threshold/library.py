"""Chooses a back end for each pass of ``select_edges``, and declares its operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError, LimitError
from .. import backends, operators
from ..arguments import as_ids, is_capturing, is_traced, shortage
from ..selection import Selection
from . import fallback, fused
from .checks import BYTES_PER_EDGE, refuse_batch_vector
from .problem import NEVER_SKIP, Batch, Picked, Settings, new_saved

# In this file `inputs` are the six fields of a Batch and then the seed, on any device and of any integer type.
# `outputs` are the existing edges' logits (opcheck wants a float first), the fields of Picked, and the saved bytes.


def select(inputs: Sequence[Tensor], settings: Settings) -> Selection:
    query = inputs[0]
    if query.is_mps:  # Apple's GPUs lack the float64 that the skip sampler needs
        on_cpu = select((query.cpu(), inputs[1].cpu(), *inputs[2:]), settings)
        return Selection._make(each.to(query.device) for each in on_cpu)
    if is_traced(query):
        outputs = torch.ops.dgl_textssl.select_edges(*inputs, *settings)
    else:
        outputs = operators.run(_EAGER, *_prepare(inputs, settings))
    return Selection(outputs[1], outputs[2], outputs[3], outputs[4], outputs[0])


def _prepare(tensors: Sequence[Tensor], settings: Settings) -> tuple[Sequence[Tensor], Settings]:
    """Bring the first six tensors into the form of a Batch."""
    query, key, graph_ptr, group, src, dst, *others = tensors
    device = query.device
    # Offsets on the host may show, without a wait, that no graph is large.
    if not query.is_cpu and graph_ptr.is_cpu and query.shape[0] >= settings.skip_from:
        offsets = graph_ptr.numpy()  # a third of torch's time, which counts beside a GPU
        if (offsets[1:] - offsets[:-1]).max(initial=0) < settings.skip_from:
            settings = settings._replace(skip_from=NEVER_SKIP)
    ids = as_ids(graph_ptr, device), as_ids(group, device), as_ids(src, device), as_ids(dst, device)
    return (query.contiguous(), key.contiguous(), *ids, *others), settings


def _forward(inputs: Sequence[Tensor], settings: Settings) -> Sequence[Tensor]:
    query, batch, capacity = inputs[0], Batch._make(inputs[:6]), settings.capacity
    if capacity is None:
        if is_capturing(query):
            raise InputError("Inside a CUDA graph select_edges cannot read its number of edges. Pass capacity.")
    elif memory := shortage(capacity * BYTES_PER_EDGE, query.device):
        raise LimitError(
            f"capacity asks for {capacity:,} edges, which need {memory}. Lower it to about twice the number of nodes."
        )
    if settings.raises:
        refuse_batch_vector(batch.graph_ptr, query.numel())
    kernel = backends.choose(settings.backend, query, "select_edges")
    saved = new_saved(query, batch.graph_ptr.numel(), batch.src.numel())
    problem = batch, as_ids(inputs[6], query.device), settings, saved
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


def _keep(inputs: Sequence[Tensor], settings: Settings, outputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Settings]:
    return (*inputs[:6], *outputs[1:6]), settings


def _backward(kept: Sequence[Tensor], settings: Settings, grads: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """``kept`` holds the fields of Batch and of Picked, and the saved bytes. A hook may have changed their layout."""
    kept = list(map(Tensor.contiguous, kept))
    batch, picked, saved = Batch._make(kept[:6]), Picked._make(kept[6:10]), kept[10]
    upstream = tuple([None if grad is None else grad.contiguous() for grad in (grads[3], grads[4], grads[0])])
    # Under create_graph, autograd must be able to follow the pass.
    if kernel := backends.choose("torch" if torch.is_grad_enabled() else settings.backend, batch.query, "select_edges"):
        return fused.backward(kernel, batch, picked, saved, upstream, settings)
    return fallback.backward(batch, picked, saved, upstream, settings)


def _op_outputs(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Programs that were exported by 0.2.0 read eleven outputs."""
    return [*outputs, *(outputs[-1].new_empty(0) for _ in range(5))]


def _read(arguments: Sequence[Any]) -> tuple[Sequence[Tensor], Settings]:
    return arguments[:7], Settings(*arguments[7:])


def _shapes(*arguments: Any) -> list[Tensor]:
    (query, _, graph_ptr, _, src, *_), settings = _read(arguments)
    count = torch.library.get_ctx().new_dynamic_size() if settings.capacity is None else settings.capacity
    picked = [query.new_empty(count, dtype=dtype) for dtype in (torch.int64, torch.int64, query.dtype, query.dtype)]
    return _op_outputs([query.new_empty(src.shape), *picked, new_saved(query, graph_ptr.shape[0], src.shape[0])])


_INPUTS = "Tensor query, Tensor key, Tensor graph_ptr, Tensor group, Tensor src, Tensor dst, Tensor seed"
_SETTINGS = "float temperature, float threshold, float slope, int skip_from, str backend, SymInt? capacity, bool raises"
_EAGER = operators.Selector(_forward, _keep, _backward)
# A traced program hands each pass the tensors as the caller gave them.
_TRACED = operators.Selector(
    lambda inputs, settings: _op_outputs(_forward(*_prepare(inputs, settings))),
    _keep,
    lambda kept, settings, grads: _backward(*_prepare(kept, Settings(*settings)), grads),
)
operators.define_selector("select_edges", f"({_INPUTS}, {_SETTINGS}) -> Tensor[]", _SETTINGS, _TRACED, _read, _shapes)
