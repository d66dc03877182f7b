"""``search="approximate"``: the exact search within overlapping k-means cells of each large graph.

Each key joins its few nearest cells. Each query visits its best cells, as many as a sample of the queries needs to meet
nearly all of its exact sources there. The cells are the graphs of an exact call, and a query's lists are then merged.
"""

import warnings
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UnavailableError
from .. import philox
from ..arguments import is_capturing
from .fallback import add_rows
from .problem import Batch, Settings, TopK, check_values

LARGE = 8192  # queries, and keys, from which cells are faster than the exact search
CELLS_PER_ROOT = 1.5  # n keys get this many cells times sqrt(n), which balances choosing cells with searching them
KEYS_PER_CENTRE = 32  # that k-means reads
ROUNDS = 6  # of k-means
KEY_CELLS = 3
MAX_QUERY_CELLS = 8
SAMPLE = 256  # queries whose exact sources decide how many cells all visit
WANTED = 0.96  # of those sources; the point above 95% allows for the sample's error
WARN_BELOW = 0.85
BLOCK = 2**15  # rows that are copied at once

Exact = Callable[[Batch, Settings], TopK]


def forward(batch: Batch, settings: Settings, exact: Exact) -> TopK:
    if is_capturing(batch.query):
        raise UnavailableError("search='approximate' waits for the GPU, so a CUDA graph cannot capture it.")
    check_values(batch)
    large = (torch.minimum(batch.graph_ptr.diff(), batch.source_ptr.diff()) >= LARGE).nonzero()[:, 0].tolist()
    if not large:
        return exact(batch, settings)
    batch = _with_two_sets(batch)
    index, score, _ = TopK.empty(batch.query, settings.k)
    left = torch.ones(len(index), dtype=torch.bool, device=index.device)
    for number in large:
        rows = slice(*batch.graph_ptr[number : number + 2].tolist())
        keys = slice(*batch.source_ptr[number : number + 2].tolist())
        graph = _one_graph(batch, rows, keys)
        if batch.seed is None:
            found, score[rows] = _search(graph, settings, exact)
        else:
            seed = philox.graph_seeds(batch.seed, len(batch.graph_ptr) - 1)[number]
            shortlist = _search(graph, settings._replace(k=2 * settings.k, noise=0.0), exact)
            found, score[rows] = _sample(*shortlist, settings, seed)
        index[rows] = found.where(found < 0, found + keys.start)
        left[rows] = False
    if left.any():
        index[left], score[left], _ = exact(_some_queries(batch, left.nonzero()[:, 0]), settings)
    return TopK.of(index, score)


def _with_two_sets(batch: Batch) -> Batch:
    group, key_group = batch.groups()
    return batch._replace(group=group, key_ptr=batch.source_ptr, key_group=key_group)


def _one_graph(batch: Batch, rows: slice, keys: slice) -> Batch:
    query, key, (group, key_group) = batch.query[rows], batch.key[keys], batch.groups()
    inside = (batch.dst >= rows.start) & (batch.dst < rows.stop)
    src, dst = batch.src[inside] - keys.start, batch.dst[inside] - rows.start
    return Batch(query, key, _whole(query), group[rows], src, dst, None, _whole(key), key_group[keys])


def _whole(rows: Tensor) -> Tensor:
    return torch.tensor([0, len(rows)], device=rows.device)


def _some_queries(batch: Batch, rows: Tensor) -> Batch:
    """``rows`` are ascending."""
    kept = torch.isin(batch.dst, rows)
    return batch._replace(
        query=batch.query[rows],
        graph_ptr=torch.searchsorted(rows, batch.graph_ptr),
        group=batch.groups()[0][rows],
        src=batch.src[kept],
        dst=torch.searchsorted(rows, batch.dst[kept]),
    )


def _search(graph: Batch, settings: Settings, exact: Exact) -> tuple[Tensor, Tensor]:
    """The index and scores of one graph, without noise. Its samples are fixed, so the same graph gives the same."""

    def best_cells(rows: Tensor, centres: Tensor, count: int, distance: bool = True) -> Tensor:
        none = graph.src[:0]
        pairs = Batch(rows, centres, _whole(rows), None, none, none, None, _whole(centres))
        return exact(pairs, settings._replace(k=count, distance=distance)).index

    def drawn(rows: Tensor, count: int) -> Tensor:
        return torch.randperm(len(rows), generator=torch.Generator().manual_seed(count), device="cpu")[:count]

    cells = round(CELLS_PER_ROOT * len(graph.key) ** 0.5)
    points = graph.key[drawn(graph.key, cells * KEYS_PER_CENTRE)]
    centres = points[:cells]
    for _ in range(ROUNDS):
        cell = best_cells(points, centres, 1)[:, 0]
        shifts = add_rows(torch.zeros_like(centres), cell, points - centres[cell])
        centres = centres + shifts / cell.bincount(minlength=cells).clamp(min=1)[:, None]
    key_cells = best_cells(graph.key, centres, KEY_CELLS).int()

    sample = drawn(graph.query, SAMPLE).sort().values.to(centres.device)
    sources = exact(_some_queries(graph, sample), settings).index
    visited = best_cells(graph.query[sample], centres, MAX_QUERY_CELLS, settings.distance)
    visits = _visits_needed(visited, key_cells[sources], sources >= 0)
    query_cells = best_cells(graph.query, centres, visits, settings.distance).int()
    index, score = _merged(*_search_cells(graph, query_cells, key_cells, cells, settings, exact), settings.k)

    short = (index[:, -1] < 0).nonzero()[:, 0]  # such as a node whose cells hold only its own group
    if len(short):
        index[short], score[short], _ = exact(_some_queries(graph, short), settings)
    return index, score


def _visits_needed(visited: Tensor, source_cells: Tensor, real: Tensor) -> int:
    """From the sample's ``[S, visits]`` cells, and the ``[S, k, cells]`` of its exact sources."""
    met = (visited[:, None, :, None] == source_cells[:, :, None]).any(3).cumsum(2) > 0
    recall = met[real].float().mean(0)
    if recall[-1] < WARN_BELOW:
        warnings.warn(
            f"search='approximate' finds only about {round(float(recall[-1]), 1):.0%} of the exact sources here, since "
            "they do not lie in their queries' k-means cells. Pass search='exact' if you need them all.",
            RuntimeWarning,
            stacklevel=2,
        )
    return min(int((recall < WANTED).sum()) + 1, len(recall))


def _by_cell(cells_of: Tensor, cells: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts the nodes' copies by cell: which copy stands at each place, each copy's place, and the cells' offsets."""
    ordered, copy = cells_of.flatten().sort(stable=True)
    place = torch.empty_like(copy).scatter_(0, copy, torch.arange(len(copy), device=copy.device))
    return copy, place.view(cells_of.shape), torch.searchsorted(ordered, torch.arange(cells + 1, device=copy.device))


def _search_cells(
    graph: Batch, query_cells: Tensor, key_cells: Tensor, cells: int, settings: Settings, exact: Exact
) -> tuple[Tensor, Tensor]:
    """Each query's lists from its cells, side by side. A missing source scores minus infinity."""
    query_copy, query_place, query_ptr = _by_cell(query_cells, cells)
    key_copy, key_place, key_ptr = _by_cell(key_cells, cells)
    edge, i, j = (query_cells[graph.dst][:, :, None] == key_cells[graph.src][:, None]).nonzero(as_tuple=True)
    dst, order = query_place[graph.dst[edge], i].sort()
    src, edge_ptr = key_place[graph.src[edge], j][order], torch.searchsorted(dst, query_ptr)

    group, key_group = graph.groups()
    index = query_cells.new_empty(len(query_copy), settings.k)
    score = graph.query.new_empty(index.shape)
    cuts = ((query_ptr + key_ptr)[1:] // BLOCK).unique_consecutive(return_counts=True)[1].cumsum(0)
    for first, end in pairwise([0, *cuts.tolist()]):
        rows, columns = query_ptr[first : end + 1], key_ptr[first : end + 1]
        copies, edges = query_copy[rows[0] : rows[-1]], slice(edge_ptr[first], edge_ptr[end])
        queries, keys = copies // query_cells.shape[1], key_copy[columns[0] : columns[-1]] // key_cells.shape[1]
        block = Batch(
            query=graph.query.index_select(0, queries),
            key=graph.key.index_select(0, keys),
            graph_ptr=rows - rows[0],
            key_ptr=columns - columns[0],
            group=group[queries],
            key_group=key_group[keys],
            src=src[edges] - columns[0],
            dst=dst[edges] - rows[0],
            seed=None,
        )
        top = exact(block, settings)
        index.index_copy_(0, copies, F.pad(keys.int(), (0, 1), value=-1).take(top.index))
        score.index_copy_(0, copies, top.score.masked_fill_(top.index < 0, -torch.inf))
    return index.view(len(query_cells), -1), score.view(len(query_cells), -1)


def _merged(index: Tensor, score: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best different sources of each row."""
    best = TopK.empty(score, k)
    for start in range(0, len(index), BLOCK):
        rows = slice(start, start + BLOCK)
        sources, order = index[rows].sort(dim=1)
        values = score[rows].gather(1, order)
        values[:, 1:].masked_fill_(sources[:, 1:] == sources[:, :-1], -torch.inf)
        best.score[rows], order = values.topk(k)
        best.index[rows] = sources.gather(1, order)
    return best.index.masked_fill_(best.score == -torch.inf, -1), best.score


def _sample(index: Tensor, score: Tensor, settings: Settings, seed: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's k best under the noise that the exact search would draw for the same pairs."""
    orders = []
    for rows in torch.arange(len(index), device=index.device).split(BLOCK // 8):
        noise = philox.gumbel(philox.pair_word(rows[:, None], index[rows], seed, philox.TOPK_STREAM), score.dtype)
        values = (score[rows] + settings.noise * noise).masked_fill(index[rows] < 0, -torch.inf)
        orders.append(values.topk(settings.k).indices)
    order = torch.cat(orders)
    return index.gather(1, order), score.gather(1, order)
