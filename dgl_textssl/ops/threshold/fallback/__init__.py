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
from ..problem import Batch, Picked, Saved, Settings, Upstream
from . import passes


def forward(batch: Batch, seed: Tensor, settings: Settings) -> tuple[Picked, Tensor, Saved]:
    if is_capturing(batch.query):
        raise UnavailableError(
            "The PyTorch fallback of select_edges waits for the GPU, so a CUDA graph cannot capture it. "
            "Use the fused kernel, on float32 or half precision; `textssl doctor` says whether it is built."
        )
    check_values(batch, settings)
    check_result_fits(batch, settings)
    seed = graph_seeds(seed, len(batch.graph_ptr) - 1)
    if settings.capacity is None:
        return passes.forward(batch, seed, settings)

    picked, edge_logit, saved = passes.forward(_as_plain(batch), F.pad(seed, (0, 1)), settings)
    check_capacity(len(picked.src), settings)
    room = (0, settings.capacity - len(picked.src))
    picked = Picked(*[F.pad(field, room, value=0 if field.is_floating_point() else -1) for field in picked])
    saved = saved._replace(rows=saved.rows[:, :-1].clone(), row_ptr=saved.row_ptr[:-1].clone())
    return picked, edge_logit.masked_fill(batch.dst < 0, 0), saved


def backward(
    batch: Batch, picked: Picked, saved: Saved, upstream: Upstream, settings: Settings
) -> tuple[Tensor, Tensor]:
    if settings.capacity is None:
        return passes.backward(batch, picked, saved, upstream, settings)
    if not saved.status[0]:
        return torch.full_like(batch.query, torch.nan), torch.full_like(batch.key, torch.nan)
    nodes = len(batch.query)
    picked = picked._replace(src=_as_loops(picked.src, nodes), dst=_as_loops(picked.dst, nodes))
    saved = saved._replace(rows=F.pad(saved.rows, (0, 1), value=1))
    grad_query, grad_key = passes.backward(_as_plain(batch), picked, saved, upstream, settings)
    return grad_query[:-1], grad_key[:-1]


def _as_plain(batch: Batch) -> Batch:
    """The padding nodes and one more become a last graph with a single group, and the padding edges loops in it."""
    nodes = len(batch.query)
    is_padding = torch.arange(nodes, device=batch.query.device) >= batch.graph_ptr[-1]
    query, key, group = (F.pad(each.masked_fill(is_padding, 0), (0, 1)) for each in (*batch[:2], batch.group))
    graph_ptr = F.pad(batch.graph_ptr, (0, 1), value=nodes + 1)
    return Batch(query, key, graph_ptr, group, _as_loops(batch.src, nodes), _as_loops(batch.dst, nodes))


def _as_loops(ids: Tensor, node: int) -> Tensor:
    return ids.masked_fill(ids < 0, node)
