"""The batches on which every back end must follow the equations."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F


@dataclass
class Case:
    query: torch.Tensor
    key: torch.Tensor
    graph_ptr: torch.Tensor
    group: torch.Tensor | None
    edges: tuple[torch.Tensor, torch.Tensor]
    seed: torch.Tensor
    temperature: float = 0.5
    threshold: float = 0.5
    negative_slope: float = 0.2

    def run(self, select, **changes):
        return select(**{**{name: getattr(self, name) for name in FIELDS}, **changes})

    def with_gradients(self, dtype=torch.float32):
        query, key = (values.detach().to(dtype).clone().requires_grad_() for values in (self.query, self.key))
        return replace(self, query=query, key=key)


FIELDS = tuple(Case.__annotations__)  # torch 2.11 cannot compile a call of vars()


def batch(sizes, *, sentence=6, degree=3, spread=1.0, seed=0, **settings):
    """Sentences of equal length. Edges come in random order, and cross sentences, repeat and loop by chance."""
    random = torch.Generator().manual_seed(seed)
    sizes = torch.tensor(sizes, dtype=torch.int64)
    graph_ptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    nodes, graph = int(graph_ptr[-1]), torch.repeat_interleave(sizes)
    index = torch.arange(nodes) - graph_ptr[graph]
    dst = torch.randint(max(nodes, 1), (degree * nodes,), generator=random)
    near = (index[dst] + torch.randint(-4, 5, dst.shape, generator=random)) % sizes[graph[dst]]
    query, key = spread * torch.randn(2, nodes, generator=random)
    seeds = torch.randint(-(2**63), 2**63 - 1, sizes.shape, generator=random)
    group = index // sentence if sentence else None
    return Case(query, key, graph_ptr, group, (graph_ptr[graph[dst]] + near, dst), seeds, **settings)


def padded(case, nodes=5, edges=7):
    """With NaN nodes after the last graph, and edges (-1, -1) in the middle and at the end."""
    none = torch.full((edges,), -1)
    return _changed(
        case,
        query=lambda query: F.pad(query, (0, nodes), value=torch.nan),
        key=lambda key: F.pad(key, (0, nodes), value=torch.inf),
        group=lambda group: None if group is None else F.pad(group, (0, nodes)),
        edges=lambda both: tuple(torch.cat([ids[:3], none[:2], ids[3:], none[2:]]) for ids in both),
    )


def _changed(case, **changes):
    return replace(case, **{name: change(getattr(case, name)) for name, change in changes.items()})


def _sorted_edges(edges):
    order = edges[1].argsort(stable=True)
    return edges[0][order], edges[1][order]


def _lift(count, by):
    return lambda key: key + by * (torch.arange(len(key)) < count)


def _hub(case):
    """Every node is an in-neighbour of node 0, twice over, and of itself."""
    nodes = torch.arange(len(case.query))
    return replace(case, edges=(nodes.repeat(3), torch.cat([torch.zeros_like(nodes).repeat(2), nodes])))


_EXTREME_GROUPS = torch.tensor([2**63 - 1, -(2**63), 0, 2**32, -1])

CASES = {
    "no graphs": batch([]),
    "empty graphs": batch([0, 0, 9, 0, 4, 0]),
    "one node": batch([1]),
    "two words": batch([2], sentence=1, degree=0),
    "two words joined": batch([2, 2], sentence=2),
    "one sentence": batch([12], sentence=12),
    "no groups": batch([21, 3], sentence=None),
    "no edges": batch([21, 3], degree=0),
    "edges by dst": _changed(batch([30, 11]), edges=_sorted_edges),
    "loops, repeats and a hub": _hub(batch([40])),
    "groups in any order": _changed(
        batch([33, 18]), group=lambda group: _EXTREME_GROUPS[torch.arange(len(group)) ** 2 % 7 % 5]
    ),
    "around a vector": batch([3, 4, 5, 7, 8, 9, 15, 16, 17]),
    "around a warp": batch([31, 32, 33, 63, 64, 65]),
    "around a block": batch([255, 256, 257], sentence=20, degree=1),
    "around a scan": batch([513], sentence=100, degree=1),
    "temperature 0.01": batch([40, 20], temperature=0.01),
    "threshold 0": batch([45, 1, 6], threshold=0.0, spread=40),
    "threshold 0.02": batch([70], threshold=0.02, temperature=1.0),
    "threshold 0.8": batch([70], threshold=0.8, temperature=0.3),
    "threshold 1": batch([30, 2], threshold=1.0),
    "slope 0": batch([40], negative_slope=0.0),
    "slope 1": batch([40], negative_slope=1.0),
    "peaked": batch([60], spread=6),
    "tied": _changed(batch([60]), query=torch.round, key=torch.round),
    "all zero": batch([33], spread=0),
    "scores of 1e4": batch([40, 9], spread=1e4),
    "offsets of 1e4": _changed(batch([40]), query=lambda query: query - 1e4, key=lambda key: key + 1e4),
    "a key far above the rest": _changed(batch([40]), key=_lift(1, 200)),
    "a group far above the rest": _changed(batch([70], sentence=67), key=_lift(67, 150)),
    "a large group under one key": _changed(batch([70], sentence=69), key=lambda key: _lift(69, -0.5)(key / 100)),
}
