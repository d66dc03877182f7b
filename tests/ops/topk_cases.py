"""Batches for select_topk, and its definition on dense float64 matrices."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch

from dgl_textssl.ops import TopK, philox, select_topk


@dataclass
class Case:
    query: torch.Tensor
    key: torch.Tensor
    graph_ptr: torch.Tensor
    group: torch.Tensor | None
    edges: torch.Tensor
    seed: torch.Tensor

    def run(self, select, k, **options):
        """``select`` is the fixture of that name."""
        options = {"op": select_topk, "group": self.group, "edges": self.edges, "seed": self.seed, **options}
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


def ranked_values(case, noise):
    """``[N, N]`` of score plus noise, and minus infinity where the column is no candidate."""
    query, key = case.query.detach().double(), case.key.detach().double()
    values = torch.full((len(query), len(query)), -torch.inf, dtype=torch.float64)
    for seed, (first, end) in zip(case.seed, pairwise(case.graph_ptr.tolist()), strict=True):
        block, column = query[first:end] @ key[first:end].T, torch.arange(end - first)
        if noise:
            words = philox.words(column // 4, column[:, None], philox.TOPK_STREAM, seed)[:, column, column % 4]
            block -= noise * (-(((words >> 1).double() + 0.5) / 2**31).log()).log()
        values[first:end, first:end] = block
    group = torch.arange(len(query)) if case.group is None else case.group
    values[group[:, None] == group] = -torch.inf
    src, dst = case.edges[:, case.edges[0] >= 0]
    values[dst, src] = -torch.inf
    return values


def best(values, k):
    """The k best values of each row and their columns, ties going to the lower one."""
    values, index = torch.nn.functional.pad(values, (0, k), value=-torch.inf).sort(stable=True, descending=True)
    return values[:, :k], index[:, :k].masked_fill(values[:, :k] == -torch.inf, -1)


def floats_at(case, index):
    """The result for a given index, by autograd."""
    missing = index < 0
    score = (case.query.nan_to_num() @ case.key.nan_to_num().T).gather(1, index.clamp(min=0)).masked_fill(missing, 0)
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
    found = values.gather(1, top.index.clamp(min=0)).masked_fill(top.index < 0, -torch.inf)
    wanted_values, wanted_index = best(values, k)
    assert torch.equal(top.index < 0, wanted_index < 0) and (top.index >= -1).all()
    torch.testing.assert_close(found, wanted_values, rtol=0, atol=1e-5 * (1 + noise))
    wanted = floats_at(exact, top.index)
    close = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}
    torch.testing.assert_close(top, wanted, **close)
    torch.testing.assert_close(gradients(case, top), gradients(exact, wanted), **close)
    return top
