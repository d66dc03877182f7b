"""A heterograph as one list of edges, and the part of it that some nodes' outputs depend on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._dgl import DGLGraph
from ..errors import InputError
from .schema import edge_ends
from .structure import are_weights


def node_counts(graph: DGLGraph, types: Sequence[str]) -> tuple[list[int], list[int]]:
    """How many nodes of each type send and receive. Only in a block do the two differ."""
    sources, targets = (graph.num_src_nodes, graph.num_dst_nodes) if graph.is_block else (graph.num_nodes,) * 2
    return (
        [sources(name) if name in graph.ntypes else 0 for name in types],
        [targets(name) if name in graph.ntypes else 0 for name in types],
    )


def targets_come_first(block: DGLGraph) -> bool:
    """Whether each type's destination nodes are its first source nodes, as far as their counts and ids show."""
    from dgl import NID

    for name in block.dsttypes:
        if not (count := block.num_dst_nodes(name)):
            continue
        if name not in block.srctypes or block.num_src_nodes(name) < count:
            return False
        sources, targets = block.srcnodes[name].data.get(NID), block.dstnodes[name].data.get(NID)
        if sources is not None and targets is not None and not bool((sources[:count] == targets).all()):
            return False
    return True


@dataclass(frozen=True)
class Neighbourhoods:
    """The in-edges of some target nodes, self-loops included, sorted by target.

    Source nodes are numbered type after type, ``counts[t]`` of each. Target ``i`` is the source ``own[i]`` and has
    the edges ``ptr[i]:ptr[i + 1]``. ``weight`` is an edge's entry in A + I, and ``degree`` a source's row sum of it.
    """

    counts: list[int]
    own: Tensor
    ptr: Tensor
    src: Tensor
    dst: Tensor
    weight: Tensor
    degree: Tensor

    @classmethod
    def of(
        cls, graph: DGLGraph, types: Sequence[str], weights: Mapping[Any, Tensor] | None, device: torch.device
    ) -> Neighbourhoods:
        """All of a graph or a sampled block, whose node types must be among ``types``."""
        sources, targets = node_counts(graph, types)
        first_source = {name: sum(sources[:i]) for i, name in enumerate(types)}
        first_target = {name: sum(targets[:i]) for i, name in enumerate(types)}
        own = torch.cat([first_source[name] + torch.arange(n) for name, n in zip(types, targets, strict=True)])
        own = own.to(device)
        given = {graph.to_canonical_etype(name): value for name, value in (weights or {}).items()}
        parts = [(own[:0], own[:0], torch.ones(0, device=device))]
        for relation in filter(graph.num_edges, graph.canonical_etypes):
            src, dst = (ends.to(device, torch.int64) for ends in edge_ends(graph, relation))
            if torch.minimum(src, dst).min() < 0:
                raise InputError(f"An edge of {relation} has a negative node id. Build the graph again without it.")
            weight = given[relation].to(device).flatten() if relation in given else torch.ones_like(src).float()
            if len(weight) != len(src) or not are_weights(weight.float()):
                raise InputError(f"edge_weight for {relation} must hold {len(src)} finite numbers of at least 0.")
            parts.append((src + first_source[relation[0]], dst + first_target[relation[2]], weight))
        src, dst, weight = map(torch.cat, zip(*parts, strict=True))
        other = src != own[dst]  # each node gets one self-loop, whether or not the graph has it
        src, dst, weight = src[other], dst[other], weight[other]
        # A block lacks the in-edges of its outer nodes, so their out-edges stand in, as in DGL's GraphConv.
        degree = weight.new_ones(sum(sources)).index_add(0, src, weight)
        src, dst = torch.cat([own, src]), torch.cat([torch.arange(len(own), device=device), dst])
        weight = torch.cat([weight.new_ones(len(own)), weight])
        degree = degree.index_put((own,), weight.new_zeros(len(own)).index_add(0, dst, weight))
        dst, order = dst.sort(stable=True)
        ptr = torch.searchsorted(dst, torch.arange(len(own) + 1, device=device))  # bincount would wait for a GPU
        return cls(sources, own, ptr, src[order], dst, weight[order], degree)

    def node_types(self) -> Tensor:
        return torch.cat([self.src.new_full((count,), number) for number, count in enumerate(self.counts)])

    def around(self, targets: Tensor) -> tuple[Neighbourhoods, Tensor]:
        """The edges of ``targets`` alone, over only the sources that they reach; and those sources, in order."""
        starts, sizes = self.ptr[targets], self.ptr[targets + 1] - self.ptr[targets]
        ptr = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        dst = torch.repeat_interleave(sizes)
        edges = (starts - ptr[:-1])[dst] + torch.arange(len(dst), device=dst.device)
        reached = torch.zeros_like(self.degree, dtype=torch.bool).index_fill_(0, self.src[edges], True)
        number, sources = reached.cumsum(0) - 1, reached.nonzero()[:, 0]
        counts = [int(part.sum()) for part in reached.split(self.counts)]
        own, src = number[self.own[targets]], number[self.src[edges]]
        return Neighbourhoods(counts, own, ptr, src, dst, self.weight[edges], self.degree[sources]), sources
