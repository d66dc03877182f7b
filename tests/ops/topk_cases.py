"""Batches for select_topk, and its definition on dense float64 matrices."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch

from dgl_textssl.ops import TopK, philox, select_topk
from dgl_textssl.ops.topk import Settings, select_best


def select_with(query, key, graph_ptr, k, *, key_ptr=None, group=None, edges=None, seed=None, **settings):
    """``select_topk`` with the settings that only the package's own callers have."""
    return select_best(query, key, graph_ptr, key_ptr, group, edges, seed, Settings(k, **settings))


@dataclass
class Case:
    query: torch.Tensor
    key: torch.Tensor
    graph_ptr: torch.Tensor
    group: torch.Tensor | None
    edges: torch.Tensor
    seed: torch.Tensor
    key_ptr: torch.Tensor | None = None  # with it, group is a pair
    distance: bool = False

    def run(self, select, k, **options):
        """``select`` is the fixture of that name."""
        own = {"group": self.group, "edges": self.edges, "seed": self.seed, "key_ptr": self.key_ptr, "padded": True}
        options = {"op": partial(select_with, distance=True) if self.distance else select_topk, **own, **options}
        return select(self.query, self.key, self.graph_ptr, k=k, **options)

    def with_gradients(self, dtype=torch.float32):
        query, key = (each.detach().to(dtype).requires_grad_() for each in (self.query, self.key))
        return replace(self, query=query, key=key)

    def alone(self, graph):
        first, end = self.graph_ptr[graph : graph + 2].tolist()
        edges = self.edges[:, (self.edges[1] >= first) & (self.edges[1] < end)] - first
        query, key, group = (each[first:end].detach() for each in (self.query, self.key, self.group))
        return Case(query, key, torch.tensor([0, end - first]), group, edges, self.seed[graph : graph + 1])


def plain(query, key, graph_ptr, op, **options):
    """Stands in for the ``select`` fixture where the default back end will do."""
    return op(query, key, graph_ptr, **options)


def batch(sizes, width=5, groups=4, degree=2, padding=0, seed=0):
    """Edges come shuffled, with loops, repeats and padding. Padding nodes hold NaN, and one key in 50 is an outlier."""
    generator = torch.Generator().manual_seed(seed)
    graph_ptr, nodes = torch.tensor([0, *sizes]).cumsum(0), sum(sizes)
    query, key = torch.randn(2, nodes + padding, width, generator=generator) / width**0.25
    key[::50] *= 4
    query[nodes:] = key[nodes:] = torch.nan
    group = torch.randint(groups, (len(query),), generator=generator) * 2**33 - 7 if groups else None
    parts = [torch.full((2, padding), -1)]
    for first, end in pairwise(graph_ptr.tolist()):
        parts.append(torch.randint(first, max(end, first + 1), (2, degree * (end - first)), generator=generator))
    edges = torch.cat(parts, 1)
    edges = edges[:, torch.randperm(edges.shape[1], generator=generator)]
    return Case(query, key, graph_ptr, group, edges, torch.randint(-(2**62), 2**62, (len(sizes),), generator=generator))


def two_sets(sizes, width=5, groups=4, padding=(0, 0), distance=False):
    """``sizes`` holds each graph's numbers of queries and of keys. Some of the queries' groups have no key."""
    queries = batch([each for each, _ in sizes], width, groups and groups + 1, 0, padding[0], seed=1)
    keys = batch([each for _, each in sizes], width, groups, 0, padding[1], seed=2)
    generator, parts = torch.Generator().manual_seed(3), [queries.edges]
    for graph, (rows, columns) in enumerate(sizes):
        ends = torch.randint(2**30, (2, 2 * rows if columns else 0), generator=generator)
        parts.append(
            torch.stack([ends[0] % columns + keys.graph_ptr[graph], ends[1] % rows + queries.graph_ptr[graph]])
        )
    group = (queries.group, keys.group) if groups else None
    edges = torch.cat(parts, 1).flip(1)
    return Case(queries.query, keys.key, queries.graph_ptr, group, edges, queries.seed, keys.graph_ptr, distance)


def scores(case, query, key):
    if not case.distance:
        return query @ key.T
    origin = key[:1].detach().sum(0)
    query, key = query - origin, key - origin
    return 2 * query @ key.T - query.square().sum(1, keepdim=True) - key.square().sum(1)


def ranked_values(case, noise):
    """``[N, M]`` of score plus noise, and minus infinity where the column is no candidate."""
    query, key = case.query.detach().double(), case.key.detach().double()
    values = torch.full((len(query), len(key)), -torch.inf, dtype=torch.float64)
    key_ptr = case.graph_ptr if case.key_ptr is None else case.key_ptr
    for graph, seed in enumerate(case.seed):
        rows, keys = (slice(*offsets[graph : graph + 2].tolist()) for offsets in (case.graph_ptr, key_ptr))
        block = scores(case, query[rows], key[keys])
        if noise:
            row, column = torch.arange(block.shape[0]), torch.arange(block.shape[1])
            words = philox.words(column // 4, row[:, None], philox.TOPK_STREAM, seed)[:, column, column % 4]
            block -= noise * (-(((words >> 1).double() + 0.5) / 2**31).log()).log()
        values[rows, keys] = block
    if case.key_ptr is None:
        group = torch.arange(len(query)) if case.group is None else case.group
        values[group[:, None] == group] = -torch.inf
    elif case.group is not None:
        values[case.group[0][:, None] == case.group[1]] = -torch.inf
    src, dst = case.edges[:, case.edges[0] >= 0]
    values[dst, src] = -torch.inf
    return values


def at(values, index, missing):
    """Each row's values at its index, and ``missing`` at -1."""
    return torch.nn.functional.pad(values, (1, 0), value=missing).gather(1, index + 1)


def best(values, k):
    """The k best values of each row and their columns, ties going to the lower one."""
    values, index = torch.nn.functional.pad(values, (0, k), value=-torch.inf).sort(stable=True, descending=True)
    return values[:, :k], index[:, :k].masked_fill(values[:, :k] == -torch.inf, -1)


def floats_at(case, index):
    """The result for a given index, by autograd."""
    missing = index < 0
    score = at(scores(case, case.query.nan_to_num(), case.key.nan_to_num()), index, 0)
    return TopK(index, score, score.masked_fill(missing, -1e300).softmax(1).masked_fill(missing, 0))


def gradients(case, top, fields=("score", "weight")):
    """Of a loss that weighs each slot by its place alone, so that it is the same for a graph in any batch."""
    factor = torch.arange(1, top.index.shape[1] + 1).sin()
    loss = sum((getattr(top, field) * factor).sum() for field in fields)
    return torch.autograd.grad(loss, (case.query, case.key), retain_graph=True)


def assert_right(select, case, k, noise=0.0):
    """The index must be float64's up to rounding, and the floats and gradients float64's for that index."""
    case, exact = case.with_gradients(), case.with_gradients(torch.float64)
    top, values = case.run(select, k, noise=noise), ranked_values(case, noise)
    found = at(values, top.index, -torch.inf)
    wanted_values, wanted_index = best(values, k)
    assert torch.equal(top.index < 0, wanted_index < 0) and (top.index >= -1).all()
    torch.testing.assert_close(found, wanted_values, rtol=0, atol=1e-5 * (1 + noise))
    wanted = floats_at(exact, top.index)
    close = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}
    torch.testing.assert_close(top, wanted, **close)
    torch.testing.assert_close(gradients(case, top), gradients(exact, wanted), **close)
    return top
