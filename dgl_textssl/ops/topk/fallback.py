"""Both passes in plain PyTorch, a block of pairs at a time. It draws the same noise as the kernels."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UnavailableError
from .. import philox
from ..arguments import is_capturing
from .problem import MAX_FUSED_K, Batch, Settings, TopK, check_values

BLOCK, GPU_BLOCK = 2**20, 2**26  # the pairs, or gathered entries, that exist at once


def forward(batch: Batch, settings: Settings) -> TopK:
    query = batch.query
    if is_capturing(query):
        raise UnavailableError(
            "The PyTorch fallback of select_topk waits for the GPU, so a CUDA graph cannot capture it. Use the fused "
            f"kernel, on float32 or half precision with k up to {MAX_FUSED_K}; `textssl doctor` says if it is built."
        )
    check_values(batch, settings.padded)
    index = query.new_full((len(query), settings.k), -1, dtype=torch.int64)
    with torch.autocast(query.device.type, enabled=False):
        for rows, sources in _select(batch, settings):
            index[rows, : sources.shape[1]] = sources
    score = torch.zeros_like(index, dtype=query.dtype)
    for rows in _row_blocks(index, query) if len(batch.key) else ():
        own, other = query[rows, None], F.embedding(index[rows].clamp(min=0), batch.key)
        score[rows] = -other.sub_(own).square_().sum(2) if settings.distance else other.mul_(own).sum(2)
    weight = score.masked_fill(index < 0, -torch.inf).softmax(1)
    return TopK(index, score.masked_fill(index < 0, 0), weight.masked_fill(index < 0, 0))


def backward(kept: tuple[Any, ...], distance: bool) -> tuple[Tensor, Tensor]:
    """The gradients of query and key. Autograd differentiates this for every back end's higher derivatives."""
    query, key, index, weight, grad_score, grad_weight = kept
    grad_weight = torch.zeros_like(weight) if grad_weight is None else grad_weight.masked_fill(index < 0, 0)
    grad = weight * (grad_weight - (weight * grad_weight).sum(1, keepdim=True))
    if grad_score is not None:
        grad = grad + grad_score.masked_fill(index < 0, 0)

    # Padding may hold NaN, so a row without sources is cleared and a missing source reads an added row of zeros.
    index, query = index.masked_fill(index < 0, len(key)), query.masked_fill(index[:, :1] < 0, 0)
    key = F.pad(key, (0, 0, 0, 1))
    grad_query, grad_key = [query[:0]], torch.zeros_like(key)
    for rows in _row_blocks(index, query):
        by_query, by_key = key[index[rows]], query[rows, None]  # the scores' derivatives
        if distance:
            by_query = 2 * (by_query - by_key)
            by_key = -by_query
        grad_query.append((grad[rows, :, None] * by_query).sum(1))
        grad_key = add_rows(grad_key, index[rows].flatten(), (grad[rows, :, None] * by_key).flatten(0, 1))
    return torch.cat(grad_query), grad_key[:-1]


def add_rows(sums: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """In place and in a fixed order, which each of these two keeps on its own device only."""
    return sums.index_put_((index,), rows, accumulate=True) if sums.is_cuda else sums.index_add_(0, index, rows)


def _row_blocks(index: Tensor, query: Tensor) -> list[slice]:
    step = max((GPU_BLOCK if query.is_cuda else BLOCK) // (index.shape[1] * query.shape[1]), 1)
    return [slice(start, start + step) for start in range(0, len(query), step)]


def _graph_blocks(heights: list[int], widths: list[int], pairs: int) -> Iterator[tuple[slice, int, int]]:
    """Runs of graphs that fit in a block when padded to their most queries and keys. A large graph is alone."""
    start = height = width = 0
    for graph, (queries, keys) in enumerate(zip(heights, widths, strict=True)):
        if (graph + 1 - start) * max(height, queries, 1) * max(width, keys, 1) > pairs:
            yield slice(start, graph), height, width
            start, height, width = graph, 0, 0
        height, width = max(height, queries), max(width, keys)
    yield slice(start, len(heights)), height, width


def _padded(offsets: Tensor, graphs: slice, size: int) -> tuple[Tensor, Tensor]:
    """``[graphs, size]`` node numbers, and which are real. The others repeat their graph's last node."""
    node = offsets[graphs, None] + torch.arange(size, device=offsets.device)
    end = offsets[1:][graphs, None]
    return node.minimum(end - 1).clamp(min=0), node < end


class _Distances:
    """Minus the squared distances within ``[graphs, points, d]``. Unless ``exact``, it scales both sides in place."""

    def __init__(self, queries: Tensor, keys: Tensor, exact: bool) -> None:
        self.queries, self.keys, self.is_exact = queries, keys, exact
        if not exact:  # a power of two brings each graph near MAX_VALUE, so that no square vanishes
            largest = torch.maximum(queries.abs().amax((1, 2), True), keys.abs().amax((1, 2), True))
            largest.clamp_(min=torch.finfo(keys.dtype).tiny * 2**52)
            zoom = largest.frexp().mantissa / largest * 2**49
            centre = keys.mul_(zoom).mean(1, keepdim=True).double()
            self.left, self.right = queries.mul_(zoom) - centre, keys - centre
            self.own, self.other = (-side.square().sum(2, keepdim=True) for side in (self.left, self.right))

    def exact(self, rows: Tensor) -> Tensor:
        return torch.cdist(self.queries[:, rows], self.keys, compute_mode="donot_use_mm_for_euclid_dist").square().neg()

    def estimates(self, rows: Tensor) -> Tensor:
        """By a product in float64, which is many times faster, but loses digits far from the centre."""
        if self.is_exact:
            return self.exact(rows)
        return (self.own[:, rows] + self.other.mT).baddbmm_(self.left[:, rows], self.right.mT, alpha=2).to(self.keys)

    def error(self, rows: Tensor, estimates: Tensor) -> Tensor | float:
        """Twice their bound. A key is no further from the centre than its query is, plus their distance."""
        return 0.0 if self.is_exact else -(2**-47) * (self.keys.shape[2] + 2) * (self.own[:, rows] + estimates)


def _select(batch: Batch, settings: Settings) -> Iterator[tuple[slice, Tensor]]:
    """Ranges of nodes, each with its nodes' sources."""
    query, graph_ptr, key_ptr = batch.query, batch.graph_ptr, batch.source_ptr
    offsets, (group, key_group) = graph_ptr.tolist(), batch.groups()
    seed = None if batch.seed is None else philox.graph_seeds(batch.seed, len(offsets) - 1)
    dst, order = batch.dst.sort()
    src, edge_ptr = batch.src[order], torch.searchsorted(dst, torch.arange(len(query) + 1, device=dst.device)).cpu()
    pairs = GPU_BLOCK if query.is_cuda else BLOCK
    for graphs, height, width in _graph_blocks(graph_ptr.diff().tolist(), key_ptr.diff().tolist(), pairs):
        if not height or not width:
            continue
        node, real = _padded(graph_ptr, graphs, height)
        source, real_source = _padded(key_ptr, graphs, width)
        queries, keys, first, ragged = query[node], batch.key[source], key_ptr[graphs], not real_source.all()
        distances = _Distances(queries, keys, exact=seed is not None or query.is_mps) if settings.distance else None
        step = max(pairs // width, 1)
        for start in range(0, height, step):
            rows = torch.arange(start, min(start + step, height), device=query.device)
            values = distances.estimates(rows) if distances else queries[:, rows] @ keys.mT
            if seed is not None:
                values.add_(_gumbel(rows, width, seed[graphs], query.dtype), alpha=settings.noise)
            if batch.group is not None:
                values.masked_fill_(group[node[:, rows], None] == key_group[source][:, None], -torch.inf)
            elif batch.key_ptr is None:
                values.diagonal(start, 1, 2).fill_(-torch.inf)
            if ragged:
                values.masked_fill_(~real_source[:, None], -torch.inf)

            graph, row = real[:, rows].nonzero(as_tuple=True)  # of the nodes `done`, in their order
            done = slice(offsets[graphs.start] + start, offsets[graphs.start] + start + len(row))
            edges = slice(int(edge_ptr[done.start]), int(edge_ptr[done.stop]))
            place = dst[edges] - done.start
            values[graph[place], row[place], src[edges] - first[graph[place]]] = -torch.inf
            best = _best(values, settings.k, rows, distances)[graph, row]
            yield done, best.where(best < 0, best + first[graph, None])


def _gumbel(row: Tensor, columns: int, seed: Tensor, dtype: torch.dtype) -> Tensor:
    """``[graphs, rows, columns]`` of -log(-log u). Four neighbouring columns share a counter."""
    counter = torch.arange((columns + 3) // 4, device=row.device)
    words = philox.words(counter, row[:, None], philox.TOPK_STREAM, seed[:, None, None]).flatten(2)[..., :columns]
    u, not_u = philox.uniform(words, dtype)
    return torch.where(u < 0.5, u.log(), not_u.neg_().log1p_()).neg_().log_().neg_()


def _best(values: Tensor, k: int, rows: Tensor, distances: _Distances | None) -> Tensor:
    """The columns of each row's k largest values, ties going to the lower column, and -1 in place of minus infinity."""
    best, column = values.topk(min(k + 1, values.shape[-1]))
    error = distances.error(rows, best[..., 1:]) if distances else 0
    close = (best[..., :-1] - best[..., 1:] <= error) & (best[..., 1:] > -torch.inf)  # topk breaks ties as it likes
    if close.any():
        if distances:  # where the estimates are less precise than their type
            again = (close & (error > -torch.finfo(best.dtype).eps * best[..., 1:])).any(2).any(0)
            values[:, again] = distances.exact(rows[again]).masked_fill_(values[:, again] == -torch.inf, -torch.inf)
        tied = close.any(2)
        column[tied] = values[tied].sort(descending=True, stable=True).indices[:, : column.shape[-1]]
    return column.masked_fill_(best == -torch.inf, -1)[..., :k]
