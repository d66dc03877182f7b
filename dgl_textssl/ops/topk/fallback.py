"""Both passes in plain PyTorch, a block of pairs at a time. It draws the same noise as the kernels."""

from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UnavailableError
from .. import philox
from ..arguments import is_capturing
from .problem import MAX_FUSED_K, Batch, Kept, Settings, TopK, check_values

BLOCK = 2**20  # the pairs, or gathered entries, that exist at once


def forward(batch: Batch, settings: Settings) -> TopK:
    query, key = batch.query, batch.key
    if is_capturing(query):
        raise UnavailableError(
            "The PyTorch fallback of select_topk waits for the GPU, so a CUDA graph cannot capture it. Use the fused "
            f"kernel, on float32 or half precision with k up to {MAX_FUSED_K}; `textssl doctor` says if it is built."
        )
    check_values(batch)
    top = TopK.empty(query, settings.k)
    top.index.fill_(-1)
    with torch.autocast(query.device.type, enabled=False):
        for rows, sources in _select(batch, settings):
            top.index[rows, : sources.shape[1]] = sources
    for rows in _row_blocks(top.index, query):
        missing = top.index[rows] < 0
        score = (query[rows, None] * key[top.index[rows]]).sum(2)
        top.score[rows] = score.masked_fill(missing, 0)
        top.weight[rows] = score.masked_fill(missing, -torch.inf).softmax(1).masked_fill(missing, 0)
    return top


def backward(kept: Kept) -> tuple[Tensor, Tensor]:
    """The gradients of query and key. Autograd differentiates this for every back end's higher derivatives."""
    query, key, index, weight, grad_score, grad_weight = kept
    grad_weight = torch.zeros_like(weight) if grad_weight is None else grad_weight.masked_fill(index < 0, 0)
    grad = weight * (grad_weight - (weight * grad_weight).sum(1, keepdim=True))
    if grad_score is not None:
        grad = grad + grad_score.masked_fill(index < 0, 0)

    # Padding may hold NaN, so a row without sources is cleared and a missing source reads an added row of zeros.
    query, key = query.masked_fill(index[:, :1] < 0, 0), F.pad(key, (0, 0, 0, 1))
    index = index.masked_fill(index < 0, len(query))
    grad_query, grad_key = [query[:0]], torch.zeros_like(key)
    for rows in _row_blocks(index, query):
        grad_query.append((grad[rows, :, None] * key[index[rows]]).sum(1))
        sources, terms = index[rows].flatten(), (grad[rows, :, None] * query[rows, None]).flatten(0, 1)
        if key.is_cuda:  # each of these two adds in a fixed order on its own device only
            grad_key = grad_key.index_put_((sources,), terms, accumulate=True)
        else:
            grad_key = grad_key.index_add_(0, sources, terms)
    return torch.cat(grad_query), grad_key[:-1]


def _row_blocks(index: Tensor, query: Tensor) -> list[slice]:
    step = max(BLOCK // (index.shape[1] * query.shape[1]), 1)
    return [slice(start, start + step) for start in range(0, len(query), step)]


def _graph_blocks(offsets: list[int]) -> Iterator[tuple[slice, int]]:
    """Runs of graphs that fit in a block when padded to their largest, each with that size. A large graph is alone."""
    start = largest = 0
    for graph, (first, end) in enumerate(pairwise(offsets)):
        if largest and (graph + 1 - start) * max(largest, end - first) ** 2 > BLOCK:
            yield slice(start, graph), largest
            start, largest = graph, 0
        if not largest:
            start = graph
        largest = max(largest, end - first)
    if largest:
        yield slice(start, len(offsets) - 1), largest


def _select(batch: Batch, settings: Settings) -> Iterator[tuple[slice, Tensor]]:
    """Ranges of nodes, each with its nodes' sources."""
    query, key, graph_ptr, group, src, dst, seed = batch
    offsets = graph_ptr.tolist()
    seed = None if seed is None else philox.graph_seeds(seed, len(offsets) - 1)
    dst, order = dst.sort()
    src, edge_ptr = src[order], torch.searchsorted(dst, torch.arange(len(query) + 1, device=dst.device)).cpu()
    for graphs, size in _graph_blocks(offsets):
        first, column = graph_ptr[graphs], torch.arange(size, device=query.device)
        node = first[:, None] + column  # [graphs, size]
        real = node < graph_ptr[1:][graphs, None]
        node = node.where(real, offsets[graphs.start])
        keys, groups = key[node].mT, node if group is None else group[node]
        step = max(BLOCK // size, 1)
        for start in range(0, size, step):
            rows = slice(start, start + step)
            values = query[node[:, rows]] @ keys
            if seed is not None:
                values.add_(_gumbel(column[rows], size, seed[graphs], query.dtype), alpha=settings.noise)
            values.masked_fill_((groups[:, rows, None] == groups[:, None]).logical_or_(~real[:, None]), -torch.inf)

            graph, row = real[:, rows].nonzero(as_tuple=True)  # of the nodes `done`, in their order
            done = slice(offsets[graphs.start] + start, offsets[graphs.start] + start + len(row))
            edges = slice(int(edge_ptr[done.start]), int(edge_ptr[done.stop]))
            place = dst[edges] - done.start
            values[graph[place], row[place], src[edges] - first[graph[place]]] = -torch.inf
            best = _best(values, settings.k)[graph, row]
            yield done, best.where(best < 0, best + first[graph, None])


def _gumbel(row: Tensor, columns: int, seed: Tensor, dtype: torch.dtype) -> Tensor:
    """``[graphs, rows, columns]`` of -log(-log u). Four neighbouring columns share a counter."""
    counter = torch.arange((columns + 3) // 4, device=row.device)
    words = philox.words(counter, row[:, None], philox.TOPK_STREAM, seed[:, None, None]).flatten(2)[..., :columns]
    u, not_u = philox.uniform(words, dtype)
    return torch.where(u < 0.5, u.log(), not_u.neg_().log1p_()).neg_().log_().neg_()


def _best(values: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest values, ties going to the lower column, and -1 in place of minus infinity."""
    best, column = values.topk(min(k + 1, values.shape[-1]))
    tied = ((best[..., 1:] == best[..., :-1]) & (best[..., 1:] > -torch.inf)).any(-1)  # topk breaks ties as it likes
    column[tied] = values[tied].sort(descending=True, stable=True).indices[:, : column.shape[-1]]
    return column.masked_fill_(best == -torch.inf, -1)[..., :k]
