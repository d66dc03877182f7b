"""Where each node sits in its graph, and which group leads it."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..problem import Batch
from .pair import NO_KEY


class Seats(NamedTuple):
    """One entry for each node. A graph's leading group is the one that holds its largest key."""

    graph: Tensor
    first: Tensor  # the first node of its graph
    size: Tensor  # the size of its graph
    leads: Tensor  # whether it is in the leading group
    lead_top: Tensor  # the largest key of its graph
    rest_top: Tensor  # the largest key outside the leading group

    @classmethod
    def of(cls, batch: Batch) -> "Seats":
        key, sizes = batch.key, batch.graph_ptr.diff()
        graph = torch.repeat_interleave(sizes, output_size=len(key))

        def per_graph(values: Tensor, reduce: str) -> Tensor:
            return values.new_zeros(len(sizes)).scatter_reduce(0, graph, values, reduce, include_self=False)[graph]

        lead_top = per_graph(key, "amax")
        node = torch.arange(len(key), device=key.device)
        leader = per_graph(node.masked_fill(key != lead_top, len(key)), "amin")
        leads = batch.group == batch.group[leader]
        rest_top = per_graph(key.masked_fill(leads, NO_KEY), "amax")
        return cls(graph, batch.graph_ptr[graph], sizes[graph], leads, lead_top, rest_top)

    @property
    def other_top(self) -> Tensor:
        """The largest key in the other groups of each node's graph."""
        return torch.where(self.leads, self.rest_top, self.lead_top)
