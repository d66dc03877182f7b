"""The op in plain PyTorch, for any device and for float64: the kernels' readable twin. Read ``passes.py`` first.

Its loops depend on the graphs' sizes and on the draws, so it waits for a GPU even when the call has a capacity.
This file takes any padding off before each pass, and puts it back after.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....errors import UnavailableError
from ...arguments import is_capturing
from ...philox import graph_seeds
from ..checks import check_capacity, check_result_fits, check_values
from ..problem import Batch, Picked, Settings, Upstream
from . import passes, second_order


def forward(batch: Batch, seed: Tensor, settings: Settings, saved: Tensor) -> tuple[Picked, Tensor]:
    if is_capturing(batch.query):
        raise UnavailableError(
            "The PyTorch fallback of select_edges waits for the GPU, so a CUDA graph cannot capture it. "
            "Use the fused kernel, on float32 or half precision; `textssl doctor` says whether it is built."
        )
    check_values(batch, settings)
    check_result_fits(batch, settings)
    plain = batch if settings.capacity is None else _unpadded(batch)
    picked, edge_logit, fields = passes.forward(plain, graph_seeds(seed, len(batch.graph_ptr) - 1), settings)
    saved[0] = 0
    for place, field in zip(_fields_in(saved, plain), fields, strict=True):
        place.copy_(field)
    if settings.capacity is None:
        return picked, edge_logit
    check_capacity(len(picked.src), settings)
    room = (0, settings.capacity - len(picked.src))
    picked = Picked(*[F.pad(field, room, value=0 if field.is_floating_point() else -1) for field in picked])
    return picked, edge_logit.new_zeros(len(batch.src)).masked_scatter_(batch.src >= 0, edge_logit)


def backward(
    batch: Batch, picked: Picked, saved: Tensor, upstream: Upstream, settings: Settings
) -> tuple[Tensor, Tensor]:
    """Under ``create_graph`` it serves every back end, and reads only the first byte of ``saved``."""
    if settings.capacity is not None and saved[0]:
        return torch.full_like(batch.query, torch.nan), torch.full_like(batch.key, torch.nan)
    nodes, counts = len(batch.query), (len(picked.src), len(picked.src), len(batch.src))
    grads = [batch.query.new_zeros(n) if grad is None else grad for grad, n in zip(upstream, counts, strict=True)]
    if settings.capacity is not None:
        new, old = picked.src >= 0, batch.src >= 0
        grads = [grads[0][new], grads[1][new], grads[2][old]]
        batch, picked = _unpadded(batch), Picked._make(field[new] for field in picked)
    if torch.is_grad_enabled() and len(batch.query):
        grad_query, grad_key = second_order.backward(batch, picked, grads, settings)
    else:
        grad_query, grad_key = passes.backward(batch, picked, _fields_in(saved, batch), grads, settings)
    padding = (0, nodes - len(batch.query))
    return F.pad(grad_query, padding), F.pad(grad_key, padding)


def _fields_in(saved: Tensor, batch: Batch) -> passes.Saved:
    nodes, edges, floats = len(batch.query), len(batch.src), batch.query.dtype
    sizes = [8 * edges, 3 * nodes * floats.itemsize, edges * floats.itemsize, edges]
    order, rows, score, inner = saved[8 : 8 + sum(sizes)].split(sizes)
    return passes.Saved(
        order.view(torch.int64), rows.view(floats).view(3, nodes), score.view(floats), inner.view(torch.bool)
    )


def _unpadded(batch: Batch) -> Batch:
    query, key, graph_ptr, group, src, dst = batch
    nodes, real = int(graph_ptr[-1]), src >= 0
    return Batch(query[:nodes], key[:nodes], graph_ptr, group[:nodes], src[real], dst[real])
