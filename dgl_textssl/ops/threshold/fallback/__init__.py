"""The op in plain PyTorch, for any device and for float64: the kernels' readable twin. Read ``passes.py`` first.

Its loops depend on the graphs' sizes and on the draws, so it waits for a GPU even when the call has a capacity.
This file runs the passes on a padded batch, by giving the padding a graph of its own in which nothing can happen.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....errors import UnavailableError
from ...arguments import is_capturing
from ...philox import graph_seeds
from ..checks import check_capacity, check_result_fits, check_values
from ..problem import Batch, Picked, Settings, Upstream
from . import passes


def forward(batch: Batch, seed: Tensor, settings: Settings, saved: Tensor) -> tuple[Picked, Tensor]:
    if is_capturing(batch.query):
        raise UnavailableError(
            "The PyTorch fallback of select_edges waits for the GPU, so a CUDA graph cannot capture it. "
            "Use the fused kernel, on float32 or half precision; `textssl doctor` says whether it is built."
        )
    check_values(batch, settings)
    check_result_fits(batch, settings)
    seed = graph_seeds(seed, len(batch.graph_ptr) - 1)
    if settings.capacity is not None:
        batch, seed = _as_plain(batch), F.pad(seed, (0, 1))
    picked, edge_logit, fields = passes.forward(batch, seed, settings)
    saved[0] = 0
    for place, field in zip(_fields_in(saved, batch), fields, strict=True):
        place.copy_(field)
    if settings.capacity is None:
        return picked, edge_logit
    check_capacity(len(picked.src), settings)
    room = (0, settings.capacity - len(picked.src))
    picked = Picked(*[F.pad(field, room, value=0 if field.is_floating_point() else -1) for field in picked])
    return picked, edge_logit.masked_fill(batch.dst == len(batch.query) - 1, 0)


def backward(
    batch: Batch, picked: Picked, saved: Tensor, upstream: Upstream, settings: Settings
) -> tuple[Tensor, Tensor]:
    if settings.capacity is None:
        return passes.backward(batch, picked, _fields_in(saved, batch), upstream, settings)
    if saved[0]:
        return torch.full_like(batch.query, torch.nan), torch.full_like(batch.key, torch.nan)
    nodes, batch = len(batch.query), _as_plain(batch)
    picked = picked._replace(src=_as_loops(picked.src, nodes), dst=_as_loops(picked.dst, nodes))
    grad_query, grad_key = passes.backward(batch, picked, _fields_in(saved, batch), upstream, settings)
    return grad_query[:-1], grad_key[:-1]


def _fields_in(saved: Tensor, batch: Batch) -> passes.Saved:
    nodes, edges, floats = len(batch.query), len(batch.src), batch.query.dtype
    sizes = [8 * edges, 3 * nodes * floats.itemsize, edges * floats.itemsize, edges]
    order, rows, score, inner = saved[8 : 8 + sum(sizes)].split(sizes)
    return passes.Saved(
        order.view(torch.int64), rows.view(floats).view(3, nodes), score.view(floats), inner.view(torch.bool)
    )


def _as_plain(batch: Batch) -> Batch:
    """The padding nodes and one more become a last graph with a single group, and the padding edges loops in it."""
    nodes = len(batch.query)
    is_padding = torch.arange(nodes, device=batch.query.device) >= batch.graph_ptr[-1]
    query, key, group = (F.pad(each.masked_fill(is_padding, 0), (0, 1)) for each in (*batch[:2], batch.group))
    graph_ptr = F.pad(batch.graph_ptr, (0, 1), value=nodes + 1)
    return Batch(query, key, graph_ptr, group, _as_loops(batch.src, nodes), _as_loops(batch.dst, nodes))


def _as_loops(ids: Tensor, node: int) -> Tensor:
    return ids.masked_fill(ids < 0, node)
