"""``search="approximate"``: the exact search within overlapping k-means cells of each large graph.

A query searches its nearest cell. A key joins several, as many as a sample of the queries needs to meet nearly all of
its exact sources. The cells are then the graphs of an exact call, so a row needs no merge and holds no source twice.
"""

import warnings
from collections.abc import Callable, Iterator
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
ROUNDS = 4  # of k-means
MAX_COPIES = 24  # of a key
SAMPLE = 256  # queries
WANTED = 0.96  # of their exact sources; the point above 95% allows for the sample's error
WARN_BELOW = 0.85
BLOCK = 2**15  # rows that are copied at once

Exact = Callable[[Batch, Settings], TopK]


def forward(batch: Batch, settings: Settings, exact: Exact) -> TopK:
    if is_capturing(batch.query):
        raise UnavailableError("search='approximate' waits for the GPU, so a CUDA graph cannot capture it.")
    check_values(batch, settings.padded)
    group, key_group = batch.groups()
    batch = batch._replace(group=group, key_ptr=batch.source_ptr, key_group=key_group)
    top = TopK.empty(batch.query, settings.k)
    top.index.fill_(-1)
    large = torch.minimum(batch.graph_ptr.diff(), batch.source_ptr.diff()) >= LARGE
    for number in large.nonzero()[:, 0].tolist():
        rows, keys = (slice(*ptr[number : number + 2].tolist()) for ptr in (batch.graph_ptr, batch.source_ptr))
        inside = (batch.dst >= rows.start) & (batch.dst < rows.stop)
        graph = _one_graph(batch.query[rows], batch.key[keys])._replace(
            group=group[rows],
            key_group=key_group[keys],
            src=batch.src[inside] - keys.start,
            dst=batch.dst[inside] - rows.start,
            seed=None if batch.seed is None else philox.graph_seeds(batch.seed, len(large))[number],
        )
        for queries, (index, score, weight) in _search_cells(graph, settings, exact):
            top.index[rows][queries] = index.where(index < 0, index + keys.start)
            top.score[rows][queries], top.weight[rows][queries] = score, weight
    # Left are small graphs, and nodes with too few candidates in their cell, such as one that holds only their group.
    left = (top.index[:, -1] < 0).nonzero()[:, 0]
    if len(left):
        top.index[left], top.score[left], top.weight[left] = exact(_some_queries(batch, left), settings)
    return top


def _one_graph(query: Tensor, key: Tensor) -> Batch:
    graph_ptr, key_ptr = torch.tensor([[0, len(query)], [0, len(key)]], device=query.device)
    return Batch(query, key, graph_ptr, None, graph_ptr[:0], graph_ptr[:0], None, key_ptr)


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


def _drawn(among: int, count: int) -> Tensor:
    """Always the same sample, so that a graph always gets the same cells."""
    return torch.randperm(among, generator=torch.Generator().manual_seed(count), device="cpu")[:count]


def _choose_cells(graph: Batch, settings: Settings, exact: Exact) -> tuple[Tensor, Tensor]:
    """The ``[queries, 1]`` and ``[keys, copies]`` cells of one graph. For dot products they are cones."""

    def nearest(points: Tensor, count: int) -> Tensor:
        return exact(_one_graph(points, centres), settings._replace(k=count, spare=0)).index

    query, key = graph.query, graph.key
    cells = round(CELLS_PER_ROOT * len(key) ** 0.5)
    points = key[_drawn(len(key), cells * KEYS_PER_CENTRE)]
    points = points if settings.distance else F.normalize(points)
    centres = points[:cells]
    for _ in range(ROUNDS):
        cell = nearest(points, 1)[:, 0]
        shifts = add_rows(torch.zeros_like(centres), cell, points - centres[cell])
        centres = centres + shifts / cell.bincount(minlength=cells).clamp(min=1)[:, None]
        centres = centres if settings.distance else F.normalize(centres)

    sample = _drawn(len(query), SAMPLE).sort().values.to(query.device)
    sources = exact(_some_queries(graph, sample), settings).index
    wanted = nearest(query[sample], 1).expand_as(sources)[sources >= 0]
    met = nearest(key[sources[sources >= 0]], min(MAX_COPIES, cells)) == wanted[:, None]
    recall = met.float().mean(0).cumsum(0)  # by the number of copies
    if recall[-1] < WARN_BELOW:
        warnings.warn(
            f"search='approximate' finds only about {round(float(recall[-1]), 1):.0%} of the exact sources here, since "
            "they do not lie in their queries' k-means cells. Pass search='exact' if you need them all.",
            RuntimeWarning,
            stacklevel=2,
        )
    key_cells = nearest(key, int((recall[:-1] < WANTED).sum()) + 1)
    return key_cells[:, :1] if query.is_set_to(key) else nearest(query, 1), key_cells


def _search_cells(graph: Batch, settings: Settings, exact: Exact) -> Iterator[tuple[Tensor, TopK]]:
    """Blocks of one graph's queries, each with its result."""
    query_cells, key_cells = _choose_cells(graph._replace(seed=None), settings._replace(noise=0.0), exact)
    # A code is a cell in the high half and a node in the low half. Sorted, the codes list each cell's nodes in order.
    query_codes, key_codes = (
        (cells << 32 | torch.arange(len(cells), device=cells.device)[:, None]).flatten().sort().values
        for cells in (query_cells, key_cells)
    )
    cells = torch.arange(int(query_cells.max()) + 2, device=query_cells.device) << 32
    query_ptr, key_ptr = torch.searchsorted(query_codes, cells), torch.searchsorted(key_codes, cells)

    # An existing edge matters if its source has a copy in its destination's cell.
    cell = query_cells[graph.dst, 0] << 32
    src = torch.searchsorted(key_codes[:-1], cell | graph.src)
    matters = key_codes[src] == cell | graph.src
    dst, order = torch.searchsorted(query_codes, (cell | graph.dst)[matters]).sort()
    src, edge_ptr = src[matters][order], torch.searchsorted(dst, query_ptr)

    group, key_group = graph.groups()
    cuts = ((query_ptr + key_ptr)[1:] // BLOCK).unique_consecutive(return_counts=True)[1].cumsum(0)
    for first, end in pairwise([0, *cuts.tolist()]):
        queries = query_codes[query_ptr[first] : query_ptr[end]] & philox.MASK
        keys = key_codes[key_ptr[first] : key_ptr[end]] & philox.MASK
        block = Batch(
            query=graph.query.index_select(0, queries),
            key=graph.key.index_select(0, keys),
            graph_ptr=query_ptr[first : end + 1] - query_ptr[first],
            key_ptr=key_ptr[first : end + 1] - key_ptr[first],
            group=group[queries],
            key_group=key_group[keys],
            src=src[edge_ptr[first] : edge_ptr[end]] - key_ptr[first],
            dst=dst[edge_ptr[first] : edge_ptr[end]] - query_ptr[first],
            seed=None if graph.seed is None else graph.seed ^ cells[first:end],
        )
        top = exact(block, settings)
        yield queries, top._replace(index=F.pad(keys, (0, 1), value=-1)[top.index])
